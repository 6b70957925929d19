"""Stores the notes and messages of an import, and counts what came of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from amem._support.messages import Message
from amem.conversation import transcript
from amem.extraction.writing import NoteWriter
from amem.storage.rows import NoteRow
from amem.storage.scoped import ScopeData

#: Takes the work done and its total, if that is known.
Progress: TypeAlias = Callable[[int, int | None], None]


@dataclass(kw_only=True, repr=False)
class Outcome:
    notes: int = 0
    messages: int = 0
    facts: int = 0
    rules: int = 0
    #: Notes, passages or facts that the scope held under the same key, with other text.
    replaced: int = 0
    #: Messages and facts that were left out because the scope had forgotten them.
    forgotten: int = 0
    threads: list[str] = field(default_factory=list)

    def add(self, writer: NoteWriter, data: ScopeData, drafts: Sequence[NoteRow]) -> list[NoteRow]:
        """Returns the notes that need vectors."""
        return self._counted(writer.store(data, drafts).changed) if drafts else []

    def record(
        self, writer: NoteWriter, data: ScopeData, thread: str, messages: Sequence[Message | None]
    ) -> list[NoteRow]:
        """Returns the notes that need vectors."""
        recorded = transcript.record(writer, data, thread, messages)
        self.messages += recorded.new_messages
        self.forgotten += sum(each is not None and each.state == "forgotten" for each in recorded.entries)
        self.threads.append(thread)
        return self._counted(recorded.notes)

    def _counted(self, changed: list[NoteRow]) -> list[NoteRow]:
        new = sum(note.revision == 0 for note in changed)
        self.notes += new
        self.replaced += len(changed) - new
        return changed
