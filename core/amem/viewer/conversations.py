"""Each thread in its order, with its tool work and its summary, as JSON values."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from amem._support.messages import block_text
from amem.storage.rows import MessageRow, NoteRow, ThreadRow, digest
from amem.viewer.data import call_text
from amem.viewer.snapshot import Snapshot


def describe(seen: Snapshot) -> list[dict[str, Any]]:
    """The threads that have anything on the page, the latest first."""
    threads = {thread.digest: thread for thread in seen.threads}
    messages: dict[str, list[MessageRow]] = defaultdict(list)
    for message in seen.messages:
        messages[message.thread].append(message)
    # Notes can be added to a thread without being messages of it.
    added: dict[str, list[NoteRow]] = defaultdict(list)
    for note in seen.notes:
        if note.thread and note.message is None:
            id = digest(note.thread)
            threads.setdefault(id, ThreadRow(digest=id, name=note.thread))
            added[id].append(note)
    note_of = {note.message: note for note in seen.notes if note.message is not None}
    described = [
        {
            "id": id,
            "name": thread.name,
            "summary": thread.summaries[-1]["text"] if thread.summaries else "",
            "extract": "\n".join(line["text"] for line in thread.excerpts),
            "notShown": seen.thread_lengths[id] - len(messages[id]),
            "entries": _entries(messages[id], added[id], note_of),
        }
        for id, thread in threads.items()
        if messages[id] or added[id]
    ]
    return sorted(described, key=_last_moment, reverse=True)


def _last_moment(thread: dict[str, Any]) -> datetime:
    return datetime.fromisoformat(thread["entries"][-1]["at"])


def _entries(
    messages: Sequence[MessageRow], added: Sequence[NoteRow], note_of: Mapping[int, NoteRow]
) -> list[dict[str, Any]]:
    """Messages keep the order of the transcript, whatever their times say."""
    entries = []
    tool_of_call: dict[str | None, str] = {}
    rows: list[Sequence[MessageRow | NoteRow]] = [messages, added]
    for row in heapq.merge(*rows, key=lambda row: row.at):
        entry: dict[str, Any] = {"at": row.at.isoformat(timespec="seconds"), "role": row.role}
        if isinstance(row, NoteRow):
            entry |= {"note": row.id, "speaker": row.speaker}
        else:
            entry |= _message(row, note_of.get(row.seq), tool_of_call)
        entries.append(entry)
    return entries


def _message(row: MessageRow, note: NoteRow | None, tool_of_call: dict[str | None, str]) -> dict[str, Any]:
    message = row.as_message()
    tool_of_call.update({call["id"]: call["name"] for call in message.tool_calls})
    entry: dict[str, Any] = {"state": row.state, "speaker": message.name}
    if row.role == "tool":
        entry["speaker"] = message.name or tool_of_call.get(message.tool_call_id)
    if note:
        entry["note"] = note.id
    # The page has the note's text already.
    if note is None or note.content != message.text:
        entry["text"] = message.text
    if message.tool_calls:
        entry["calls"] = [call_text(call) for call in message.tool_calls]
    if isinstance(message.content, list):
        others = [block for block in message.content if isinstance(block, dict) and block_text(block) is None]
        entry["attachments"] = [str(block.get("type", "attachment")) for block in others]
    return entry
