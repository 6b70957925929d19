"""What stays in a scope after forgetting: the words that it still says, and what quotes the forgotten text."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from amem.conversation.calls import stored_memory_results
from amem.forgetting.rarity import Rarity, rarity
from amem.forgetting.selection import Doomed
from amem.forgetting.texts import labels_of, message_text
from amem.forgetting.traces import passages, units
from amem.notes.revisions import CALLERS_CAUSES
from amem.storage.scoped import ScopeData


@dataclass
class Survivors:
    words: set[str] = field(default_factory=set)
    #: Ids of the notes, and `seq` of the tool traffic, that repeat a passage or a rare word.
    quoting_notes: list[str] = field(default_factory=list)
    quoting_messages: list[int] = field(default_factory=list)

    def still_say(self, word: str, _text: str) -> bool:
        return word in self.words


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

    def is_quoted_in(self, found: list[str]) -> bool:
        shared = self._origins.keys() & found
        for word in shared - self._is_rare.keys():
            self._is_rare[word] = rarity(word, self._origins[word]) == Rarity.RARE
        if any(self._is_rare[word] for word in shared):
            return True
        return bool(shared) and not self._passages.isdisjoint(passages(found))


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
            if quotable.is_quoted_in(found):
                survivors.quoting_notes.append(note.id)
    for id, content in data.revisions.values("note", "content", cause__in=CALLERS_CAUSES):
        if id not in gone_notes:
            survivors.words.update(units(content))
    for row in data.messages.scan():
        if row.seq not in left_out:
            found = units(message_text(row))
            survivors.words.update(found)
            is_traffic = row.role == "tool" or "tool_calls" in row.body
            if is_traffic and quotable.is_quoted_in(found):
                survivors.quoting_messages.append(row.seq)
    return survivors
