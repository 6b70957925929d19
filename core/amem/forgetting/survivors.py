"""What stays in a scope after forgetting: the words that it still says, and what quotes the forgotten text."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from amem.conversation.calls import stored_memory_results
from amem.extraction.revisions import CALLERS_CAUSES
from amem.forgetting.rarity import Rarity, rarity
from amem.forgetting.selection import Doomed
from amem.forgetting.texts import labels_of, message_text
from amem.forgetting.traces import passages, units
from amem.storage.scoped import ScopeData

#: What a quote is known by: a rare word, or a passage.
Mark: TypeAlias = str | tuple[str, ...]

# Passages overlap, so this is about seven words. Shorter ones, like "it was so much fun", recur by chance.
_PASSAGES_OF_A_QUOTE = 4


@dataclass
class Survivors:
    words: set[str] = field(default_factory=set)
    #: By `seq`, the notes and the tool traffic that repeat some of the forgotten text, and what they repeat.
    repeating_notes: dict[int, set[Mark]] = field(default_factory=dict)
    repeating_messages: dict[int, set[Mark]] = field(default_factory=dict)

    def quotes(self, first_seq: int) -> tuple[list[int], list[int]]:
        """The notes and messages that repeat what nothing had said before the forgotten text, stored at `first_seq`."""
        repeating = self.repeating_notes | self.repeating_messages
        known = {mark for seq, marks in repeating.items() if seq < first_seq for mark in marks}
        quoting = {seq for seq, marks in repeating.items() if _is_quote(marks - known)}
        return sorted(quoting & self.repeating_notes.keys()), sorted(quoting & self.repeating_messages.keys())

    def still_say(self, word: str, _text: str) -> bool:
        return word in self.words


def _is_quote(marks: set[Mark]) -> bool:
    return len(marks) >= _PASSAGES_OF_A_QUOTE or any(isinstance(mark, str) for mark in marks)


class _Quotable:
    def __init__(self, said: Iterable[str], speakers: Iterable[str]) -> None:
        self._origins: dict[str, str] = {}
        self._passages: set[tuple[str, ...]] = set()
        self._is_rare: dict[str, bool] = {}
        for text in said:
            found = units(text)
            self._origins |= dict.fromkeys(found, text)
            self._passages.update(passages(found))
        # People in a conversation name each other all the time.
        for word in units("\n".join(speakers)):
            self._origins.pop(word, None)

    def marks_in(self, found: list[str]) -> set[Mark]:
        shared = self._origins.keys() & found
        if not shared:
            return set()
        for word in shared - self._is_rare.keys():
            self._is_rare[word] = rarity(word, self._origins[word]) == Rarity.RARE
        return {*(word for word in shared if self._is_rare[word]), *self._passages.intersection(passages(found))}


def survey(data: ScopeData, doomed: Doomed, said: Iterable[str]) -> Survivors:
    """Read all that is not doomed. The results of memory tools are copies, and so are left out."""
    quotable = _Quotable(said, {speaker for (speaker,) in data.notes.values("speaker") if speaker})
    gone_notes = {note.id for note in doomed.notes}
    left_out = {row.seq for row in (*doomed.messages, *stored_memory_results(data))}
    survivors = Survivors()
    for note in data.notes.scan():
        if note.id not in gone_notes and note.message not in left_out:
            found = units(note.content)
            survivors.words.update(found, units(labels_of(note)))
            if marks := quotable.marks_in(found):
                survivors.repeating_notes[note.seq] = marks
    for id, content in data.revisions.values("note", "content", cause__in=CALLERS_CAUSES):
        if id not in gone_notes:
            survivors.words.update(units(content))
    for row in data.messages.scan():
        if row.seq not in left_out:
            found = units(message_text(row))
            survivors.words.update(found)
            is_traffic = row.role == "tool" or "tool_calls" in row.body
            marks = quotable.marks_in(found) if is_traffic else set()
            if marks:
                survivors.repeating_messages[row.seq] = marks
    return survivors
