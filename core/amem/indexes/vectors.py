"""Keeps the stored vectors of notes and facts in step with their text."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from amem._support.ports import Floats
from amem.errors import EmbedderError
from amem.indexes.cache import Indexes
from amem.indexes.vectorizer import Vectorizer, stored_embedder
from amem.storage import queue
from amem.storage.database import Database, set_property, settle_property
from amem.storage.rows import NoteRow, VectorRow
from amem.storage.scoped import ScopeData, in_pages

T = TypeVar("T")
#: Why the embedder gave no vector, by the id of the note or fact.
Refusals: TypeAlias = dict[str, EmbedderError]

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

    def embed_notes(self, scope: str, notes: Sequence[NoteRow]) -> Refusals:
        def save(data: ScopeData, matrices: dict[str, Floats]) -> list[str]:
            current = set(map(tuple, data.notes.values("id", "seq", "revision", id__in=list(matrices))))
            ids = [id for id in matrices if (id, by_id[id].seq, by_id[id].revision) in current]
            data.vectors.delete(id__in=ids)
            data.vectors.insert(_row(id, matrices[id]) for id in ids)
            return ids

        by_id = {note.id: note for note in notes}
        return self._embed(scope, by_id, self.vectorizer.embed_notes, save)

    def embed_facts(self, scope: str, ids: Sequence[str]) -> Refusals:
        def save(data: ScopeData, vectors: dict[str, Floats]) -> list[str]:
            facts = [fact for fact in data.facts.find(id__in=vectors) if fact.text == texts[fact.id]]
            for fact in facts:
                fact.vector = vectors[fact.id].astype("<f4").tobytes()
            data.facts.save(facts, "vector")
            return [fact.id for fact in facts]

        with self.db.read(scope) as data:
            texts = dict(data.facts.values("id", "text", id__in=ids))
        return self._embed(scope, texts, self.vectorizer.embed, save)

    def _embed(
        self,
        scope: str,
        items: dict[str, T],
        embed: Callable[[list[T]], Iterable[Floats]],
        save: Callable[[ScopeData, dict[str, Floats]], list[str]],
    ) -> Refusals:
        """Embed items outside any transaction, and store their vectors. Returns those that the embedder refuses.

        `save` stores the vectors of the items that have not changed meanwhile, and returns their ids.
        """
        refused: Refusals = {}
        for page in in_pages(items.items(), EMBED_BATCH):
            identity = self.vectorizer.described()
            embedded, refused_now = self._embed_isolating_failures(embed, dict(page))
            refused |= refused_now
            with self.db.write(scope, durable=False) as data:  # if a power cut undoes it, the jobs redo it
                # The store's first vector records the model, and the later ones must match it.
                stored = settle_property(data.connection, "embedder", identity)
                self.vectorizer.check(stored)
                if "probe" not in stored:
                    set_property(data.connection, "embedder", identity)
                data.jobs.delete(kind="embed", target__in=save(data, embedded))
            self.indexes.note_change(scope)
        return refused

    def _embed_isolating_failures(
        self, embed: Callable[[list[T]], Iterable[Floats]], items: dict[str, T]
    ) -> tuple[dict[str, Floats], Refusals]:
        """Each item's vectors by its id, and the items that the embedder refuses. Raises if it works on no text."""
        embedded: dict[str, Floats] = {}
        refused: Refusals = {}
        suspected: set[str] = set()
        parts = [list(items)]
        while parts:
            ids = parts.pop()
            try:
                embedded.update(zip(ids, embed([items[id] for id in ids]), strict=True))
            except EmbedderError as error:
                self.vectorizer.require_working()
                if len(ids) > 1:
                    parts += [ids[len(ids) // 2 :], ids[: len(ids) // 2]]
                elif ids[0] in suspected:
                    refused[ids[0]] = error
                else:  # the fault may have been a passing one
                    suspected.add(ids[0])
                    parts.append(ids)
        return embedded, refused

    def embed_or_queue(self, scope: str, notes: Sequence[NoteRow]) -> None:
        try:
            # A worker would embed the same notes beside the caller, since it needs their vectors to link them.
            with self.without_workers(scope) if len(notes) >= _BULK else nullcontext():
                refused = self.embed_notes(scope, notes)
        except EmbedderError as error:
            refused = {note.id: error for note in notes}
        if refused:
            with self.db.write(scope) as data:
                self._queue(data, refused)

    def embed_facts_or_leave_queued(self, scope: str, ids: Sequence[str]) -> None:
        """Embed facts now. A failure is only logged, since each fact without a vector has an "embed" job already."""
        try:
            self.embed_facts(scope, ids)
        except EmbedderError as error:
            logger.warning("facts are stored, but found by their words alone until they are embedded: %s", error)

    def embed_missing(self, scope: str, ids: Sequence[str]) -> None:
        """Embed the notes that have no vector. Refused ones get their own jobs, so that they block no others."""
        with self.db.read(scope) as data:
            embedded = {id for (id,) in data.vectors.values("id", id__in=ids)}
            missing = data.notes.find(id__in=[id for id in ids if id not in embedded])
        if refused := self.embed_notes(scope, missing):
            with self.db.write(scope) as data:
                queued = {id for (id,) in data.jobs.values("target", kind="embed", target__in=list(refused))}
                self._queue(data, {id: error for id, error in refused.items() if id not in queued})

    def _queue(self, data: ScopeData, refused: Refusals) -> None:
        if stored := [id for (id,) in data.notes.values("id", id__in=list(refused))]:
            queue.enqueue(data, "embed", stored, needs_llm=False, delay=self.retry_delay)
            error = refused[stored[0]]
            logger.warning("notes are stored, but found by their words alone until they are embedded: %s", error)

    def check_embedder(self) -> None:
        """Load the model, and make sure that it is the store's."""
        self.vectorizer.identity()
        self.vectorizer.check(stored_embedder(self.db))

    def start_over(self) -> None:
        """Drop every vector and queue new ones. The old model's name goes last, so that a cut run can be repeated."""
        identity = self.vectorizer.described()  # first, so that a model that does not load costs nothing
        for scope in self.db.scope_names():
            with self.db.write(scope) as data:
                discard(data, [id for (id,) in data.notes.values("id")])
                data.facts.set({"vector": None})
                queue.enqueue(data, "embed", [id for (id,) in data.facts.values("id")], needs_llm=False)
                data.scope.generation += 1
                data.save_scope("generation")
        with self.db.transaction(write=True) as connection:
            set_property(connection, "embedder", identity)


def _row(id: str, matrix: Floats) -> VectorRow:
    return VectorRow(id=id, version=0, dimensions=matrix.shape[1], data=matrix.astype("<f4").tobytes())


def discard(data: ScopeData, ids: Sequence[str]) -> None:
    """Drop vectors that were made from text that is gone, and queue new ones."""
    data.vectors.delete(id__in=ids)
    queue.enqueue(data, "embed", ids, needs_llm=False)
