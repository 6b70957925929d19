"""Which notes, messages and facts a call to `forget` takes: those that it selects, their turns, and their repeats."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from amem._support.filters import Filters
from amem.conversation.transcript import stored_memory_results
from amem.errors import InvalidInputError, NotFoundError
from amem.extraction import graph, records
from amem.forgetting.phrases import Phrase
from amem.forgetting.traces import (
    Statements,
    Traces,
    fact_text,
    labels_of,
    message_text,
    revision_text,
    stems_in,
    words_in,
)
from amem.storage import transcripts
from amem.storage.rows import FactRow, MessageRow, NoteRow, digest
from amem.storage.scoped import ScopeData

# The roles of what was not said by a person.
_GENERATED = ("assistant", "tool")
# A word that people say in more places than this is a subject of its own, such as the name of a friend.
_MOST_OTHER_MENTIONS = 2
# A selection of up to this many texts was probably picked by hand, so even its shortest statements are traced.
_FEW_TEXTS = 3
_FEWEST_WORDS_WITH_A_MASK = 3


def is_generated(note: NoteRow) -> bool:
    """Whether the assistant or a tool said it, or the model saved it with a memory tool during a turn."""
    return note.role in _GENERATED or (note.turn is not None and note.message is None)


@dataclass
class Removal:
    """The notes, messages and facts that are to be removed."""

    notes: list[NoteRow]
    messages: list[MessageRow]
    #: Turns whose replies and tool traffic go, and with them what the model wrote to memory during them.
    turns: set[int]
    #: Facts that are selected themselves. Others go because their sources do.
    facts: list[FactRow] = field(default_factory=list)

    @property
    def first_seq(self) -> int:
        seqs = [*(note.seq for note in self.notes), *(row.seq for row in self.messages)]
        return min([*seqs, *(fact.seq for fact in self.facts)], default=0)


@dataclass(frozen=True)
class Selection:
    """The criteria of a call to `forget`. Each one that is given narrows the selection."""

    ids: list[str] | None = None
    message_id: str | None = None
    phrase: Phrase | None = None
    filters: Filters = field(default_factory=Filters)
    #: The turn in which the user asked to forget.
    also_turn: int | None = None
    #: Whether to also remove the user's own later repeats of the selected text.
    quotes: bool = False

    def __post_init__(self) -> None:
        if (self.ids, self.message_id, self.phrase, self.filters) == (None, None, None, Filters()):
            raise InvalidInputError(
                "say what to forget: ids, a thread, a phrase or a filter; erase() forgets everything"
            )
        if self.message_id is not None and self.filters.thread is None:
            raise InvalidInputError("a message is known by its thread and id, so message_id needs thread")

    @property
    def whole_thread(self) -> str | None:
        """The digest of the thread, if nothing narrows the selection further."""
        thread = self.filters.thread
        is_alone = thread is not None and self == Selection(filters=Filters(thread=thread), quotes=self.quotes)
        return digest(thread) if thread and is_alone else None

    @property
    def phrase_everywhere(self) -> Phrase | None:
        return self.phrase if self.ids is None and self.filters == Filters() else None

    def resolve(self, data: ScopeData) -> Removal:
        found = (records.find(data, id) for id in self.ids or [])
        named = {fact.id: fact for fact in found if fact}
        facts = [fact for fact in self.facts(data, named) if not self.phrase or self.phrase.found_in(fact_text(fact))]
        notes = self.notes(data, None if self.ids is None else [id for id in self.ids if id not in named])
        messages = self.messages(data)
        if phrase := self.phrase:
            notes = _holding(data, notes, phrase)
            messages = (row for row in messages if phrase.found_in(message_text(row)))
        # A named fact would otherwise be recalled from its sources.
        sources = data.notes.find(id__in={id for fact in facts for id in fact.sources if named})
        return replace(with_their_turns(data, [*notes, *sources], [row.seq for row in messages]), facts=facts)

    def facts(self, data: ScopeData, named: Mapping[str, FactRow]) -> Iterator[FactRow]:
        """The facts that match every criterion but the phrase.

        A derived fact is selected only by its id, or if it has tags or metadata. The others go when their sources do.
        """
        for fact in data.facts.scan() if self.ids is None else named.values():
            is_selectable = named or fact.author == "caller" or fact.tags or fact.metadata
            if is_selectable and self.filters.admits(fact.at, None, fact.tags, fact.metadata):
                yield fact

    def notes(self, data: ScopeData, ids: Sequence[str] | None) -> Iterator[NoteRow]:
        if self.message_id is None:
            for note in data.notes.scan() if ids is None else [graph.require(data, id) for id in ids]:
                if self.filters.admits(note.at, note.thread, note.tags, note.metadata):
                    yield note

    def messages(self, data: ScopeData) -> Iterator[MessageRow]:
        """The messages that match every criterion but the phrase.

        They are selected apart from notes, since some have no note, and a note's credentials are masked.
        """
        filters = self.filters
        if self.ids is not None or filters.tags or filters.where:
            return
        where: dict[str, Any] = {} if filters.thread is None else {"thread": digest(filters.thread)}
        if self.message_id is not None and filters.thread is not None:
            where = {"seq__in": transcripts.with_id(data, filters.thread, self.message_id)}
            if not where["seq__in"]:
                raise NotFoundError("this thread has no message with that id")
        # A memory tool's result is derived text. It is blanked, and the turn that happened to look it up stays.
        copies = {row.seq for row in stored_memory_results(data)} if self.phrase_everywhere else set()
        for row in data.messages.scan("seq", None, **where):
            if row.seq not in copies and filters.admits_time(row.at.timestamp()):
                yield row


def _holding(data: ScopeData, notes: Iterable[NoteRow], phrase: Phrase) -> Iterator[NoteRow]:
    held = {revision.note for revision in data.revisions.scan() if phrase.found_in(revision_text(revision))}
    # A note that has no message is stored only with its credentials masked. A mask alone would match them all.
    masked = data.mask(phrase.text)
    is_telling = masked != phrase.text and len(words_in(masked)) >= _FEWEST_WORDS_WITH_A_MASK
    spellings = [phrase, Phrase(masked)] if is_telling else [phrase]
    # A passage is only a piece, so its content is matched with its document's.
    for document in data.documents.find():
        passages = list(data.notes.values("id", "content", order="seq", document=document.digest))
        for spelling in spellings:
            held.update(passages[position][0] for position in spelling.pieces_holding([text for _, text in passages]))
    for note in notes:
        in_content = [] if note.document else spellings if note.message is None else [phrase]
        if note.id in held or phrase.found_in(labels_of(note)) or any(p.found_in(note.content) for p in in_content):
            yield note


def with_their_turns(data: ScopeData, notes: Collection[NoteRow], seqs: Iterable[int]) -> Removal:
    """The removal of these notes and messages with their turns' replies, since assistants repeat what they are told."""
    seeds = {*seqs, *(note.message for note in notes if note.message is not None)}
    messages = {row.seq: row for row in data.messages.scan(seq__in=seeds)}
    turns = {row.turn for row in messages.values() if row.role != "system"}
    messages |= {row.seq: row for row in data.messages.scan(turn__in=turns, role__not="user")}
    by_id = {note.id: note for note in notes}
    for note in data.notes.scan(turn__in=turns):
        if note.message is None or note.message in messages:
            by_id[note.id] = note
    living = [row for row in messages.values() if row.state != "forgotten"]
    return Removal(sorted(by_id.values(), key=lambda note: note.seq), living, turns)


def extended(data: ScopeData, removal: Removal, notes: Iterable[NoteRow], seqs: Iterable[int]) -> Removal:
    more = with_their_turns(data, [*removal.notes, *notes], [*(row.seq for row in removal.messages), *seqs])
    return replace(more, turns=more.turns | removal.turns, facts=removal.facts)


@dataclass(frozen=True)
class _Mention:
    """A note or a message that has words of the forgotten text."""

    seq: int
    note_id: str | None
    message: int | None
    role: str | None
    #: Stems of any forgotten text, of what was said, and of the forgotten statements that it says again.
    stems: set[str]
    said: set[str]
    restated: set[str]


class Mentions:
    """Where the words of forgotten text stand in the rest of a scope. Making this reads the whole scope."""

    def __init__(self, data: ScopeData, removal: Removal, texts: Sequence[str], said: Sequence[str]) -> None:
        """Scan the scope for the words of `texts`, all that is removed. `said` is the part that others may repeat."""
        self._removal = removal
        self._traces, self._said = Traces(texts), Traces(said)
        self._statements = Statements(said, however_short=len(said) <= _FEW_TEXTS)
        # People in a conversation name each other all the time.
        self._speakers = stems_in("\n".join({speaker for (speaker,) in data.notes.values("speaker") if speaker}))
        self._mentions: list[_Mention] = []
        gone = {note.id for note in removal.notes}
        for note in data.notes.scan():
            if note.id not in gone:
                role = "assistant" if is_generated(note) else note.role
                self._add(note.seq, note.id, note.message, role, note.content, labels_of(note))
        # The results of memory tools are only copies.
        left_out = {row.seq for row in (*removal.messages, *stored_memory_results(data))}
        for row in data.messages.scan():
            if row.seq not in left_out:
                self._add(row.seq, None, row.seq, row.role, message_text(row), "")

    def _add(self, seq: int, id: str | None, message: int | None, role: str | None, text: str, labels: str) -> None:
        if stems := self._traces.shared_with(f"{text}\n{labels}"):
            said = self._said.shared_with(text) - self._speakers
            restated = self._statements.restated_in(text) - self._speakers if said else set()
            self._mentions.append(_Mention(seq, id, message, role, stems, said, restated))

    def repeats(self, *, by_people_too: bool) -> tuple[list[str], list[int]]:
        """The ids of the later notes, and the `seq` of the later messages, that repeat what the forgotten text said.

        Repeats of the repeats stay, or one call could unravel a whole scope.
        """
        first_seq = self._removal.first_seq
        known = {stem for each in self._mentions if each.seq < first_seq for stem in each.stems}
        by_people = [each for each in self._mentions if each.note_id and each.role not in _GENERATED]
        elsewhere = Counter(stem for each in by_people for stem in each.said - each.restated)

        def is_repeat(mention: _Mention) -> bool:
            rare = self._said.rare(mention.said - known)
            if any(stem in rare or not elsewhere[stem] for stem in mention.restated - known):
                return True
            return any(by_people_too or elsewhere[stem] <= _MOST_OTHER_MENTIONS for stem in rare)

        later = (each for each in self._mentions if each.seq > first_seq and each.role != "system")
        found = [each for each in later if (by_people_too or each.role in _GENERATED) and is_repeat(each)]
        return [each.note_id for each in found if each.note_id], [each.message for each in found if each.message]

    def still_said(self) -> set[str]:
        return {stem for each in self._mentions for stem in each.stems}

    def quoting_notes(self) -> list[str]:
        """The ids of the notes that have a rare word of the text to forget, or say a part of it again."""
        return [e.note_id for e in self._mentions if e.note_id and (e.restated or self._said.rare(e.said))]
