"""Which messages become notes, and with what text."""

from collections.abc import Collection, Iterable
from typing import TypeAlias

from amem._support import validation
from amem._support.messages import Message
from amem.conversation.calls import Call, as_noted, is_memory_result
from amem.conversation.sections import without_recalled
from amem.extraction import writing
from amem.storage.rows import NoteRow
from amem.text.speech import without_thinking

#: Whether tools' results become notes, or the names of the tools whose results do.
ToolNotes: TypeAlias = bool | Collection[str]

_NO_OUTPUT = "(no output)"


def note_of(message: Message, call: Call | None, *, thread: str, tool_notes: ToolNotes) -> NoteRow | None:
    """The note that a message makes, if any. `call` is the one that a tool's result answers, where it is known."""
    if message.role == "system" or is_memory_result(message, call):
        return None
    if message.role == "tool" and not _is_wanted(call["name"] if call else message.name, tool_notes):
        return None
    text = without_recalled(message.text)
    if message.role == "assistant":
        text = without_thinking(text)
    if call and not text.strip():
        text = _NO_OUTPUT  # that the call was made is worth remembering
    if not text.strip():
        return None
    note = writing.draft(
        text[: validation.MAX_TEXT],
        speaker=message.name,
        role=message.role,
        at=message.at,
        thread=thread,
        metadata=message.metadata,
    )
    note.call = as_noted(call)
    return note


def checked_tool_notes(tool_notes: object) -> ToolNotes:
    if isinstance(tool_notes, Iterable):
        return frozenset(validation.labels(tool_notes, "tool_notes"))
    return bool(tool_notes)


def _is_wanted(tool: str | None, tool_notes: ToolNotes) -> bool:
    return tool_notes if isinstance(tool_notes, bool) else tool in tool_notes
