"""Which messages become notes, and with what text."""

from collections.abc import Collection
from typing import TypeAlias

from amem import validation
from amem.conversation.calls import Call, is_memory_result
from amem.conversation.sections import without_recalled
from amem.messages import Message
from amem.notes import writing
from amem.storage.rows import NoteRow

#: Whether tools' results become notes, or the names of the tools whose results do.
ToolNotes: TypeAlias = bool | Collection[str]


def note_of(message: Message, call: Call | None, *, thread: str, tool_notes: ToolNotes) -> NoteRow | None:
    """The note that a message makes, if any. `call` is the one that a tool's result answers, where it is known."""
    if message.role == "system" or is_memory_result(message, call):
        return None
    if message.role == "tool" and not tool_notes:
        return None
    text = without_recalled(message.text)[: validation.MAX_TEXT]
    if not text.strip():
        return None
    return writing.draft(
        text, speaker=message.name, role=message.role, at=message.at, thread=thread, metadata=message.metadata
    )
