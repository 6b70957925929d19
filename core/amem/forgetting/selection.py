"""Which notes, messages and facts a call to `forget` takes."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from amem._support import validation
from amem._support.filters import Filters
from amem.conversation.calls import stored_memory_results
from amem.errors import InvalidInputError, NotFoundError
from amem.extraction import graph, records
from amem.forgetting.phrase import Phrase
from amem.forgetting.texts import fact_text, labels_of, message_text, revision_text
from amem.storage.facts import FactRow
from amem.storage.rows import MessageRow, NoteRow, digest
from amem.storage.scoped import ScopeData


@dataclass
class Matches:
    """What meets the criteria itself, without the rest of its turn."""

    notes: list[NoteRow]
    #: Their `seq`.
    messages: list[int]
    facts: list[FactRow]


@dataclass
class Doomed:
    notes: list[NoteRow]
    messages: list[MessageRow]
    #: Turns whose replies and tool traffic go, and with them what the model wrote to memory during them.
    turns: set[int]
    #: Those that are selected themselves. Others go because their sources do.
    facts: list[FactRow] = field(default_factory=list)


@dataclass(frozen=True)
class Selection:
    """Each criterion that is given narrows the selection."""

    ids: list[str] | None
    message_id: str | None
    phrase: Phrase | None
    filters: Filters
    also_turn: int | None
    #: Also take what quotes the selection.
    quotes: bool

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
        quotes: bool = False,
    ) -> "Selection":
        filters = Filters.checked(since, until, None, tags, thread, where)
        if ids is None and message_id is None and phrase is None and filters == Filters():
            raise InvalidInputError(
                "say what to forget: ids, a thread, a phrase or a filter; erase() forgets everything"
            )
        if message_id is not None and thread is None:
            raise InvalidInputError("a message is known by its thread and id, so message_id needs thread")
        if ids is not None:
            is_many = isinstance(ids, Iterable) and not isinstance(ids, str)
            ids = validation.batch(ids if is_many else [ids], "ids")
        return cls(
            ids,
            validation.optional_name(message_id, "message_id"),
            None if phrase is None else Phrase(validation.name(phrase, "phrase")),
            filters,
            also_turn,
            quotes,
        )

    @property
    def whole_thread(self) -> str | None:
        """The digest of the thread, if nothing narrows the selection further."""
        thread = self.filters.thread
        alone = self == Selection(None, None, None, Filters(thread=thread), None, self.quotes)
        return digest(thread) if thread is not None and alone else None

    @property
    def phrase_everywhere(self) -> Phrase | None:
        return self.phrase if self.ids is None and self.filters == Filters() else None

    def resolve(self, data: ScopeData) -> Doomed:
        requests = [] if self.also_turn is None else [self.also_turn]
        matched = self.matches(data)
        return replace(with_their_turns(data, matched.notes, [*requests, *matched.messages]), facts=matched.facts)

    def matches(self, data: ScopeData) -> Matches:
        found = (records.find(data, id) for id in self.ids or [])
        named = {fact.id: fact for fact in found if fact}
        facts = self._facts(data, named)
        notes = self._notes(data, None if self.ids is None else [id for id in self.ids if id not in named])
        if named:  # or they would be recalled from their sources
            notes += data.notes.find(id__in={id for fact in facts for id in fact.sources})
        return Matches(notes, self._messages(data), facts)

    def _facts(self, data: ScopeData, named: dict[str, FactRow]) -> list[FactRow]:
        """A fact has no thread. One that the caller never wrote or labeled is left to its sources."""
        if self.ids is not None:
            candidates = list(named.values())
        else:
            candidates = [fact for fact in data.facts.scan() if fact.author == "caller" or fact.tags or fact.metadata]
        return [
            fact
            for fact in candidates
            if self.filters.admits(fact.at, None, fact.tags, fact.metadata)
            and (self.phrase is None or self.phrase.found_in(fact_text(fact)))
        ]

    def _notes(self, data: ScopeData, ids: list[str] | None) -> list[NoteRow]:
        if self.message_id is not None:
            return []
        holding = set() if self.phrase is None else _held_in_history_or_document(data, self.phrase)
        candidates = data.notes.scan() if ids is None else [graph.require(data, id) for id in ids]
        return [
            note
            for note in candidates
            if self.filters.admits(note.at, note.thread, note.tags, note.metadata)
            and (self.phrase is None or note.id in holding or _holds(note, self.phrase))
        ]

    def _messages(self, data: ScopeData) -> list[int]:
        """Messages are matched by themselves too, since system messages and tool traffic have no notes."""
        filters = self.filters
        if self.ids is not None or filters.tags or filters.where:
            return []
        where = {} if filters.thread is None else {"thread": digest(filters.thread)}
        if self.message_id is not None and filters.thread is not None:
            where["id_digest"] = data.message_digest(filters.thread, self.message_id)
            if data.messages.first(**where) is None:
                raise NotFoundError("this thread has no message with that id")
        # A memory tool's result is derived text. It is blanked, and the turn that happened to look it up stays.
        copies = {row.seq for row in stored_memory_results(data)} if self.phrase_everywhere else set()
        return [
            row.seq
            for row in data.messages.scan("seq", None, **where)
            if row.seq not in copies
            and filters.admits_time(row.at.timestamp())
            and (self.phrase is None or self.phrase.found_in(message_text(row)))
        ]


def with_their_turns(data: ScopeData, notes: Collection[NoteRow], seqs: Iterable[int]) -> Doomed:
    """Assistants repeat what they are told, so a turn's replies go with any of its messages."""
    seeds = {*seqs, *(note.message for note in notes if note.message is not None)}
    messages = {row.seq: row for row in data.messages.scan(seq__in=seeds)}
    turns = {row.turn for row in messages.values() if row.role != "system"}
    messages |= {row.seq: row for row in data.messages.scan(turn__in=turns, role__not="user")}
    by_id = {note.id: note for note in notes}
    for note in data.notes.scan(turn__in=turns):
        if note.message is None or note.message in messages:
            by_id[note.id] = note
    living = [row for row in messages.values() if row.state != "forgotten"]
    return Doomed(sorted(by_id.values(), key=lambda note: note.seq), living, turns)


def _holds(note: NoteRow, phrase: Phrase) -> bool:
    """A passage is only a piece, so its content is matched with its document's."""
    return phrase.found_in(labels_of(note)) or (note.document is None and phrase.found_in(note.content))


def _held_in_history_or_document(data: ScopeData, phrase: Phrase) -> set[str]:
    holding = {revision.note for revision in data.revisions.scan() if phrase.found_in(revision_text(revision))}
    for document in data.documents.find():
        passages = list(data.notes.values("id", "content", order="seq", document=document.digest))
        holding.update(passages[position][0] for position in phrase.pieces_holding([text for _, text in passages]))
    return holding
