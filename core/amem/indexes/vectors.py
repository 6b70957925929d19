"""Keeping notes' stored vectors in step with their text."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from amem.errors import EmbedderError
from amem.indexes.cache import Indexes
from amem.indexes.vectorizer import Vectorizer, stored_embedder
from amem.storage import queue
from amem.storage.database import Database, drop_property, settle_property
from amem.storage.rows import NoteRow, VectorRow
from amem.storage.scoped import ScopeData, in_pages

EMBED_BATCH = 512
_BULK = 64

logger = logging.getLogger("amem")


@dataclass(frozen=True)
class Vectors:
    db: Database
    vectorizer: Vectorizer
    indexes: Indexes
    retry_delay: float
    #: Keeps workers off a scope's jobs for the length of a block.
    without_workers: Callable[[str], AbstractContextManager[object]]

    def embed_and_store(self, scope: str, notes: Sequence[NoteRow]) -> None:
        """Embed outside any transaction, then keep the vectors of the notes that did not change meanwhile."""
        for page in in_pages(notes, EMBED_BATCH):
            identity = self.vectorizer.identity()
            matrices = self.vectorizer.embed_notes(page)
            with self.db.write(scope) as data:
                current = set(map(tuple, data.notes.values("id", "seq", "revision", id__in=[note.id for note in page])))
                rows = [
                    VectorRow(id=note.id, version=0, dimensions=matrix.shape[1], data=matrix.astype("<f4").tobytes())
                    for note, matrix in zip(page, matrices, strict=True)
                    if (note.id, note.seq, note.revision) in current
                ]
                self.vectorizer.check(settle_property(data.connection, "embedder", identity))
                data.vectors.delete(id__in=[row.id for row in rows])
                data.vectors.insert(rows)
                data.jobs.delete(kind="embed", target__in=[row.id for row in rows])
            self.indexes.note_change(scope)

    def embed_or_queue(self, scope: str, notes: Sequence[NoteRow]) -> None:
        try:
            # A worker would embed the same notes beside the caller, since it needs their vectors to link them.
            with self.without_workers(scope) if len(notes) >= _BULK else nullcontext():
                self.embed_and_store(scope, notes)
        except EmbedderError as error:
            with self.db.write(scope) as data:
                stored = [id for (id,) in data.notes.values("id", id__in=[note.id for note in notes])]
                queue.enqueue(data, "embed", stored, needs_llm=False, delay=self.retry_delay)
            logger.warning("notes are stored, but found by their words alone until they are embedded: %s", error)

    def embed_missing(self, scope: str, ids: Sequence[str]) -> None:
        with self.db.read(scope) as data:
            embedded = {id for (id,) in data.vectors.values("id", id__in=ids)}
            missing = data.notes.find(id__in=[id for id in ids if id not in embedded])
        self.embed_and_store(scope, missing)

    def check_embedder(self) -> None:
        """Load the model, and make sure that it is the store's."""
        self.vectorizer.identity()
        self.vectorizer.check(stored_embedder(self.db))

    def start_over(self) -> None:
        """Drop every vector and queue new ones. The old model's name goes last, so that a cut run can be repeated."""
        identity = self.vectorizer.identity()  # first, so that a model that does not load costs nothing
        for scope in self.db.scope_names():
            with self.db.write(scope) as data:
                discard(data, [id for (id,) in data.notes.values("id")])
                data.facts.set({"vector": None})
                queue.enqueue(data, "embed", [id for (id,) in data.facts.values("id")], needs_llm=False)
                data.scope.generation += 1
                data.save_scope("generation")
        with self.db.transaction(write=True) as connection:
            drop_property(connection, "embedder")
            settle_property(connection, "embedder", identity)


def discard(data: ScopeData, ids: Sequence[str]) -> None:
    """Drop vectors that were made from withdrawn text, and queue new ones."""
    data.vectors.delete(id__in=ids)
    queue.enqueue(data, "embed", ids, needs_llm=False)
