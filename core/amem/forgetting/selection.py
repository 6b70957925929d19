"""Which notes and messages a call to `forget` takes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from amem import validation
from amem.conversation.tool_specs import TOOL_NAMES
from amem.errors import InvalidInputError, NotFoundError
from amem.filters import Filters
from amem.forgetting.traces import Phrase, message_text, own_text
from amem.notes import graph
from amem.storage.rows import MessageRow, NoteRow, digest
from amem.storage.scoped import ScopeData


@dataclass
class Doomed:
    notes: list[NoteRow]
    messages: list[MessageRow]
    #: Turns whose replies and tool traffic go, and with them what the model wrote to memory during them.
    turns: set[int]


@dataclass(frozen=True)
class Selection:
    """Each criterion that is given narrows the selection."""

    ids: list[str] | None
    message_id: str | None
    phrase: Phrase | None
    filters: Filters
    also_turn: int | None

    @classmethod
    def checked(
        cls,
        *,
        ids: str | Iterable[str] | None = None,
        message_id: str | None = None,
        phrase: str | None = None,
        since: validation.When | None = None,
        until: validation.When | None = None,
        tags: Iterable[str] | None = None,
        thread: str | None = None,
        where: Mapping[str, Any] | None = None,
        also_turn: int | None = None,
    ) -> "Selection":
        filters = Filters.checked(since, until, None, tags, thread, where)
        if ids is None and message_id is None and phrase is None and filters == Filters():
            raise InvalidInputError(
                "say what to forget: ids, a thread, a phrase or a filter; erase() forgets everything"
            )
        if message_id is not None and thread is None:
            raise InvalidInputError("a message is known by its thread and id, so message_id needs thread")
        is_many = isinstance(ids, Iterable) and not isinstance(ids, str)
        return cls(
            None if ids is None else validation.batch(ids if is_many else [ids], "ids"),
            validation.optional_name(message_id, "message_id"),
            None if phrase is None else Phrase(validation.name(phrase, "phrase")),
            filters,
            also_turn,
        )

    @property
    def whole_thread(self) -> str | None:
        """The digest of the thread, if nothing narrows the selection further."""
        thread = self.filters.thread
        alone = self == Selection(None, None, None, Filters(thread=thread), None)
        return digest(thread) if thread is not None and alone else None

    @property
    def phrase_everywhere(self) -> Phrase | None:
        return self.phrase if self.ids is None and self.filters == Filters() else None

    def resolve(self, data: ScopeData) -> Doomed:
        notes = {note.id: note for note in self._notes(data)}
        seeds = {note.message for note in notes.values()} | {self.also_turn} | set(self._messages(data))
        messages = {row.seq: row for row in data.messages.scan(seq__in=seeds - {None})}
        # Assistants repeat what they are told, so a turn's replies go with any of its messages.
        turns = {row.turn for row in messages.values() if row.role != "system"}
        messages |= {row.seq: row for row in data.messages.scan(turn__in=turns, role__not="user")}
        notes |= {n.id: n for n in data.notes.scan(turn__in=turns) if n.message is None or n.message in messages}
        living = [row for row in messages.values() if row.place != "forgotten"]
        return Doomed(sorted(notes.values(), key=lambda note: note.seq), living, turns)

    def _notes(self, data: ScopeData) -> Iterable[NoteRow]:
        if self.message_id is not None:
            return []
        candidates = data.notes.scan() if self.ids is None else [graph.require(data, id) for id in self.ids]
        filters, phrase = self.filters, self.phrase
        revised = data.revisions.values("note", "content") if phrase else ()
        once_said = {id for id, content in revised if phrase and phrase.found_in(content)}
        return [
            note
            for note in candidates
            if filters.admits(note.at, note.thread, note.tags, note.metadata)
            and (phrase is None or note.id in once_said or phrase.found_in(own_text(note)))
        ]

    def _messages(self, data: ScopeData) -> Iterable[int]:
        """Messages are matched by themselves too, since system messages and tool traffic have no notes."""
        filters = self.filters
        if self.ids is not None or filters.tags or filters.where:
            return []
        where = {} if filters.thread is None else {"thread": digest(filters.thread)}
        if self.message_id is not None and filters.thread is not None:
            where["id_digest"] = data.message_digest(filters.thread, self.message_id)
            if data.messages.first(**where) is None:
                raise NotFoundError("this thread has no message with that id")
        return [
            row.seq
            for row in data.messages.scan("seq", None, **where)
            if filters.admits_time(row.at.timestamp())
            and (self.phrase is None or self.phrase.found_in(message_text(row)))
        ]


def recalled_results(messages: Iterable[MessageRow]) -> Iterable[tuple[MessageRow, bool]]:
    """Each message, and whether it is the result of a memory tool, and so a copy of other stored text."""
    own_calls: set[str] = set()
    for row in messages:
        own_calls.update(call["id"] for call in row.body.get("tool_calls", []) if call["name"] in TOOL_NAMES)
        is_own = row.body.get("name") in TOOL_NAMES or row.body.get("tool_call_id") in own_calls
        yield row, row.role == "tool" and is_own
