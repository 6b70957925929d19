"""The part of `Scope` that stores, reads and edits notes, facts and documents."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any, TypeAlias

from amem._support import validation
from amem._support.concurrency import awaitable
from amem._support.validation import When
from amem.conversation import editing
from amem.extraction import documents, given, graph, paging, records, revisions, writing
from amem.jobs.engine import Engine
from amem.types import (
    Document,
    Fact,
    FactKind,
    Note,
    Revision,
)

#: An id does not tell which. With `Any` for `Fact`, code that handles only notes is checked and needs no `isinstance`.
NoteOrFact: TypeAlias = Note | Any


class Contents:
    def __init__(self, engine: Engine, id: str) -> None:
        self.id = id
        self._scope_id = id
        self._engine = engine

    def add(
        self,
        text: str,
        *,
        speaker: str | None = None,
        role: str | None = None,
        at: When | None = None,
        thread: str | None = None,
        project: str | None = None,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        keywords: Iterable[str] | None = None,
        tags: Iterable[str] | None = None,
        context: str | None = None,
    ) -> Note:
        """Store a note. It is durable and searchable on return; the model analyzes it later.

        `at` is when it was said. Adding a known `key` again changes nothing, or with other text corrects that note.
        The model leaves alone any `keywords`, `tags` or `context` that are given.
        """
        note = writing.draft(
            text,
            speaker=speaker,
            role=role,
            at=at,
            thread=thread,
            project=project,
            key=key,
            metadata=metadata,
            keywords=keywords,
            tags=tags,
            context=context,
        )
        return self._engine.writer.add(self.id, [note])[0].as_note(self.id)

    def add_many(self, items: Iterable[Mapping[str, Any] | str], *, revive: bool = True) -> list[Note]:
        """Store all of these or none. Each is a text, or a dict of `add`'s arguments.

        With `revive=False`, items whose key was forgotten are left out, as a caller that replays its input needs.
        """
        stored = self._engine.writer.add(self.id, writing.drafts(items), revive=revive)
        return [note.as_note(self.id) for note in stored]

    def get(self, id: str) -> NoteOrFact:
        """The `Note` or the `Fact` with this id."""
        with self._engine.db.read(self.id) as data:
            fact = records.find(data, id)
            return fact.as_fact(self.id) if fact else graph.require(data, id).as_note(self.id)

    def history(self, id: str) -> list[Revision]:
        """A note's or a fact's revisions, oldest first. The last is how it stands."""
        with self._engine.db.read(self.id) as data:
            fact = records.find(data, id)
            return records.history(fact) if fact else revisions.history(data, graph.require(data, id))

    def notes(
        self, limit: int | None = None, after: str | None = None, role: str | None = None, thread: str | None = None
    ) -> Iterator[Note]:
        """Notes in the order of storing. For the next page, pass the last one's id as `after`."""
        yield from paging.notes(self._engine.db, self.id, limit, after, role, thread)

    def add_fact(
        self,
        text: str,
        *,
        sources: str | Iterable[str] = (),
        kind: FactKind = "fact",
        topic: str | None = None,
        at: When | None = None,
        key: str | None = None,
        speaker: str | None = None,
        project: str | None = None,
        pinned: bool = False,
        expires: When | None = None,
        tags: Iterable[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Fact:
        """Store a fact, a standing rule or an outcome, which the model never rewrites.

        `sources` are the ids of the notes that it came from, and `at` and `speaker` are by default the first one's.
        Adding a known `key` with other text corrects that fact. A `pinned` fact stands in every prompt until it
        `expires`, and is then recalled as past.
        """
        fact = given.draft(
            text,
            sources=sources,
            kind=kind,
            topic=topic,
            at=at,
            key=key,
            speaker=speaker,
            project=project,
            pinned=pinned,
            expires=expires,
            tags=tags,
            metadata=metadata,
        )
        return given.add(self._engine.vectors, self.id, fact, self._engine.settings.max_revisions).as_fact(self.id)

    def facts(
        self,
        kind: FactKind | None = None,
        limit: int | None = None,
        after: str | None = None,
        *,
        held_back: bool = False,
    ) -> Iterator[Fact]:
        """The current facts in the order of storing. For the next page, pass the last one's id as `after`.

        With `held_back`, the facts that the model wrote and their sources do not bear out, which no prompt shows.
        """
        yield from paging.facts(self._engine.db, self.id, kind, limit, after, held_back=held_back)

    def profile(self, *, project: str | None = None) -> list[Fact]:
        """The pinned facts that hold now: all of them, or those that a conversation in `project` sees."""
        return paging.profile(self._engine.db, self.id, project)

    def update(
        self,
        id: str,
        *,
        text: str | None = None,
        tags: Iterable[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        pinned: bool | None = None,
        expires: When | EllipsisType | None = ...,
    ) -> NoteOrFact:
        """Change a note or a fact, and return it. What is given replaces the old value, and leaves a revision.

        A note's new text also replaces its message's, and all that was derived from the old text goes.
        A value's note takes only tags; `Values.put` changes the rest.
        Only a fact takes `pinned` and `expires`, and `expires=None` removes its end.
        """
        edit = editing.Edit.checked(text, tags, metadata, pinned, expires)
        return editing.update(self._engine.writer, self.id, id, edit)

    def supersede(self, id: str, *, by: str | None) -> Note:
        """Mark a note as replaced by a later one, or with `by=None` as current. The model never overrules this."""
        with self._engine.db.write(self.id) as data:
            return graph.supersede(data, id, by).as_note(self.id)

    def reinforce(self, id: str, *, at: When | None = None) -> None:
        """Strengthen a note, which slows its decay where `Ranking.decay` is on."""
        when = time.time() if at is None else validation.moment(at, "at").timestamp()
        with self._engine.db.write(self.id) as data:
            note = graph.require(data, id)
            graph.reinforce(note, when)
            data.notes.save([note], "strength", "reinforced_at")

    def add_document(
        self,
        text: str,
        *,
        key: str,
        title: str | None = None,
        project: str | None = None,
        at: When | None = None,
        tags: Sequence[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Document:
        """Store a long text as pages with a gist each. Changed text under a known `key` replaces that document."""
        return documents.add(
            self._engine.writer,
            self.id,
            text,
            key=key,
            title=title,
            project=project,
            at=at,
            tags=tags,
            metadata=metadata,
        )

    def document(self, key: str) -> Document:
        with self._engine.db.read(self.id) as data:
            return documents.describe(data, key)

    def documents(self) -> Iterator[Document]:
        with self._engine.db.read(self.id) as data:
            return iter([documents.describe(data, document.key) for document in data.documents.find("key")])

    def read_page(self, key: str, number: int) -> str:
        """The full text of a document's page, counted from 1."""
        with self._engine.db.read(self.id) as data:
            return documents.read_page(data, key, number)

    aadd = awaitable(add)
    aadd_many = awaitable(add_many)
    aadd_fact = awaitable(add_fact)
    aadd_document = awaitable(add_document)
    aprofile = awaitable(profile)
    aget = awaitable(get)
    ahistory = awaitable(history)
    aupdate = awaitable(update)
