"""Which call a tool's result answers, and whether it is a memory tool's."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from amem._support.messages import Message
from amem.conversation.tool_specs import TOOL_NAMES
from amem.storage import lookups, transcripts
from amem.storage.rows import MessageRow, NoteRow
from amem.storage.scoped import ScopeData

#: One of a message's `tool_calls`: its "id", "name" and "args".
Call: TypeAlias = dict[str, Any]

# A result follows its call closely, so the search among stored messages is bounded.
_REPLIES_SEARCHED = 50
_RESULTS_SEARCHED = 500


def is_memory_result(message: Message, call: Call | None) -> bool:
    """Such a result is a copy of text that is stored already. It is never indexed, summarized or searched."""
    if message.role != "tool":
        return False
    return message.name in TOOL_NAMES or (call is not None and call["name"] in TOOL_NAMES)


class Calls:
    """Follows one thread's messages in order, from the position `start` in its transcript."""

    def __init__(self, data: ScopeData, thread: str, start: int | None = None) -> None:
        self._data = data
        self._thread = thread
        self._start = start
        self._followed: dict[str | None, Call] = {}
        self._earlier: dict[str | None, Call] | None = None

    def follow(self, message: Message) -> Call | None:
        """Take in the next message, and return the call that it answers. Of calls that share an id, the latest."""
        self._followed.update({call["id"]: call for call in message.tool_calls})
        if message.role != "tool":
            return None
        call = self._followed.get(message.tool_call_id) or self._stored().get(message.tool_call_id)
        if call and message.tool_call_id is None and message.name not in (None, call["name"]):
            return None  # with no ids, only the names can tell calls apart
        return call

    def _stored(self) -> dict[str | None, Call]:
        if self._earlier is None:
            replies = transcripts.replies_before(self._data, self._thread, self._start, _REPLIES_SEARCHED)
            self._earlier = {call["id"]: call for row in replies for call in row.body.get("tool_calls", [])}
        return self._earlier


def answered_by(data: ScopeData, result: MessageRow) -> Call | None:
    """The call that a stored message answers."""
    return Calls(data, result.thread, result.seq).follow(result.as_message())


def as_noted(call: Call | None) -> dict[str, Any] | None:
    """What the note of a result keeps of its call."""
    return {"name": call["name"], "args": call["args"]} if call else None


def outdated_notes(data: ScopeData, edited: MessageRow) -> Iterator[tuple[NoteRow, dict[str, Any] | None]]:
    """`edited` is a message as it was. Yields each note that holds a call which it has lost, and what to hold now."""
    ids = {call["id"] for call in edited.body.get("tool_calls", [])}
    if not ids:
        return
    results = data.messages.find("seq", _RESULTS_SEARCHED, thread=edited.thread, role="tool", seq__above=edited.seq)
    for result in results:
        if result.body.get("tool_call_id") not in ids:
            continue
        note = data.notes.first(message=result.seq)
        call = as_noted(answered_by(data, result))
        if note and note.call != call:
            yield note, call


def with_origin(data: ScopeData, rows: Iterable[MessageRow]) -> Iterator[tuple[MessageRow, bool]]:
    """Each of `rows`, and whether it is a memory tool's result. They come in order, and skip no tool call."""
    threads: dict[str, Calls] = {}
    for row in rows:
        if row.thread not in threads:
            threads[row.thread] = Calls(data, row.thread, row.seq)
        if row.role == "tool" or "tool_calls" in row.body:
            message = row.as_message()
            yield row, is_memory_result(message, threads[row.thread].follow(message))
        else:
            yield row, False


def stored_memory_results(data: ScopeData, since_version: int = 0) -> list[MessageRow]:
    rows = lookups.tool_traffic(data, TOOL_NAMES, since_version)
    return [row for row, is_copy in with_origin(data, rows) if is_copy]
