"""Keeping notes' stored vectors in step with their text."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

from amem.errors import EmbedderError
from amem.storage import queue
from amem.storage.database import drop_property, settle_property
from amem.storage.rows import NoteRow, VectorRow
from amem.storage.scoped import ScopeData, in_pages

if TYPE_CHECKING:
    from amem.engine import Engine

EMBED_BATCH = 512
_BULK = 64

logger = logging.getLogger("amem")


def embed_and_store(engine: "Engine", scope: str, notes: Sequence[NoteRow]) -> None:
    """Embed outside any transaction, then keep the vectors of the notes that did not change meanwhile."""
    for page in in_pages(notes, EMBED_BATCH):
        identity = engine.vectorizer.identity()
        matrices = engine.vectorizer.embed_notes(page)
        with engine.db.write(scope) as data:
            current = set(map(tuple, data.notes.values("id", "seq", "revision", id__in=[note.id for note in page])))
            rows = [
                VectorRow(id=note.id, version=0, dimensions=matrix.shape[1], data=matrix.astype("<f4").tobytes())
                for note, matrix in zip(page, matrices, strict=True)
                if (note.id, note.seq, note.revision) in current
            ]
            engine.vectorizer.check(settle_property(data.connection, "embedder", identity))
            data.vectors.delete(id__in=[row.id for row in rows])
            data.vectors.insert(rows)
            data.jobs.delete(kind="embed", target__in=[row.id for row in rows])
        engine.indexes.note_change(scope)


def embed_or_queue(engine: "Engine", scope: str, notes: Sequence[NoteRow]) -> None:
    try:
        # A worker would embed the same notes beside the caller, since it needs their vectors to link them.
        with engine.worker.keeping_out_of(scope) if len(notes) >= _BULK else nullcontext():
            embed_and_store(engine, scope, notes)
    except EmbedderError as error:
        with engine.db.write(scope) as data:
            stored = [id for (id,) in data.notes.values("id", id__in=[note.id for note in notes])]
            queue.enqueue(data, "embed", stored, needs_llm=False, delay=engine.settings.retry_delay)
        logger.warning("notes are stored, but found by their words alone until they are embedded: %s", error)


def embed_missing(engine: "Engine", scope: str, ids: Sequence[str]) -> None:
    with engine.db.read(scope) as data:
        embedded = {id for (id,) in data.vectors.values("id", id__in=ids)}
        missing = data.notes.find(id__in=[id for id in ids if id not in embedded])
    embed_and_store(engine, scope, missing)


def discard(data: ScopeData, ids: Sequence[str]) -> None:
    """Drop vectors that were made from withdrawn text, and queue new ones."""
    data.vectors.delete(id__in=ids)
    queue.enqueue(data, "embed", ids, needs_llm=False)


def start_over(engine: "Engine") -> None:
    """Drop every vector and queue new ones. The old model's name goes last, so an interrupted run can be repeated."""
    identity = engine.vectorizer.identity()  # first, so that a model that does not load costs nothing
    for scope in engine.db.scope_names():
        with engine.db.write(scope) as data:
            discard(data, [id for (id,) in data.notes.values("id")])
            data.scope.generation += 1
            data.save_scope("generation")
    with engine.db.transaction(write=True) as connection:
        drop_property(connection, "embedder")
        settle_property(connection, "embedder", identity)
