"""Queries on a thread's messages, and every change of a message's state.

Unless a function says otherwise, `thread` is the digest of the thread's name.
"""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import type_coerce

from amem.storage import schema
from amem.storage.rows import MessageRow, State, digest
from amem.storage.scoped import PAGE, ScopeData

#: The thread of runs that name none. It holds many chats, whose message ids may repeat.
DEFAULT_THREAD = "default"
#: Not part of the conversation.
HIDDEN: tuple[State, ...] = ("forgotten", "cleared", "discarded", "withheld")
#: Out of the window, and so in the summary or the extract.
OUT_OF_WINDOW: tuple[State, ...] = ("evicted", "summarized")
LIVE: tuple[State, ...] = ("window", *OUT_OF_WINDOW)


@dataclass(slots=True)
class Entry:
    """What the transcript knows of a message, without its text."""

    seq: int
    role: str
    state: State
    #: The `seq` of the user's message that opened its turn.
    turn: int
    #: The fingerprint of each text that it has had, oldest first.
    versions: list[str]


#: A message of which only the hash of its id is left.
TOMBSTONED = Entry(0, "", "forgotten", 0, [])
_ENTRY_COLUMNS = ("seq", "role", "state", "turn", "versions")


def entry_of(row: MessageRow) -> Entry:
    return Entry(row.seq, row.role, row.state, row.turn, row.versions)


def entries_by_id(data: ScopeData, id_digests: set[str]) -> dict[str, Entry]:
    stored = data.messages.values("id_digest", *_ENTRY_COLUMNS, id_digest__in=id_digests)
    found = {id_digest: Entry(*rest) for id_digest, *rest in stored}
    return dict.fromkeys(data.tombstoned(id_digests - found.keys()), TOMBSTONED) | found


def holds_many_chats(name: str) -> bool:
    """Whether the thread of this name is the default thread, or a project's."""
    return name.partition(":")[0] == DEFAULT_THREAD


def with_id(data: ScopeData, name: str, message_id: str) -> list[int]:
    """The `seq` of each message that has this id, in the thread of this name."""
    found = {seq for (seq,) in data.messages.values("seq", id_digest=data.message_digest(name, message_id))}
    if holds_many_chats(name):
        bodies = data.messages.values("seq", "body", thread=digest(name))
        found |= {seq for seq, body in bodies if body.get("id") == message_id}
    return sorted(found)


def latest_entries(data: ScopeData, thread: str, limit: int, after: int = 0) -> list[Entry]:
    """The last `limit` messages after the `seq` given, oldest first, without system messages and discarded ones."""
    where = {"thread": thread, "role__not": "system", "state__not": "discarded", "seq__above": after}
    return _entries(data, "-seq", limit, **where)[::-1]


def instructions(data: ScopeData, thread: str) -> list[Entry]:
    """The system messages that are in force."""
    return _entries(data, "seq", None, thread=thread, role="system", state="window")


def open_request(data: ScopeData, thread: str) -> Entry | None:
    """The user's message that a reply would answer."""
    for values in data.messages.values(*_ENTRY_COLUMNS, order="-seq", limit=1, thread=thread, role="user"):
        if values.state not in ("cleared", "discarded"):
            return Entry(*values)
    return next(iter(_entries(data, "-seq", 1, thread=thread, role="user", state__in=LIVE)), None)


def is_answered(data: ScopeData, thread: str, request: int) -> bool:
    replies = data.messages.find(thread=thread, seq__above=request, turn=request, role="assistant")
    return any(row.as_message().is_final_reply for row in replies)


def current_turn(data: ScopeData, thread: str) -> int | None:
    """The `seq` of the user's message that is being answered. For a sub-agent, that is in its parent's thread."""
    for last in latest_entries(data, thread, 1):
        if last.role == "user" or last.turn != last.seq:
            return last.turn
    return None


def shown(data: ScopeData, thread: str) -> list[MessageRow]:
    """The whole conversation, oldest first. A late reply comes with its own turn."""
    ordered, latest_turn = [], 0
    for row in data.messages.scan("seq", thread=thread):
        if row.state not in HIDDEN:
            turn = latest_turn if row.role == "system" else row.turn
            latest_turn = max(latest_turn, turn)
            ordered.append((turn, row))
    return [row for _, row in sorted(ordered, key=lambda each: each[0])]


def results_holding(data: ScopeData, words: Collection[str]) -> list[MessageRow]:
    """The scope's latest tool results whose stored form has all of these words, newest first."""
    columns = schema.messages.c
    body = type_coerce(columns.body, schema.AnyText)
    # The database folds the case of ASCII letters alone, and the body is JSON.
    holds = [body.icontains(word, autoescape=True) for word in words if word.isascii() and word.isalnum()]
    return data.messages.matching(columns.role == "tool", columns.state.in_(LIVE), *holds, order="-seq", limit=PAGE)


def threads_awaiting_summary(data: ScopeData) -> list[str]:
    return list({thread for (thread,) in data.messages.values("thread", state="evicted")})


def replies_before(data: ScopeData, thread: str, seq: int | None, limit: int) -> list[MessageRow]:
    """The assistant's last messages before `seq`, or with None before the end. Oldest first."""
    before = {} if seq is None else {"seq__below": seq}
    return data.messages.find("-seq", limit, thread=thread, role="assistant", **before)[::-1]


def set_state(data: ScopeData, seqs: Collection[int], state: State) -> None:
    data.messages.set({"state": state}, seq__in=seqs)


def evict(data: ScopeData, seqs: Collection[int]) -> list[MessageRow]:
    """Move these messages out of the window, and return those that were still in it."""
    leaving = data.messages.find("seq", seq__in=seqs, state="window")
    set_state(data, [row.seq for row in leaving], "evicted")
    return leaving


def mark_summarized(data: ScopeData, seqs: Collection[int], step: int) -> None:
    data.messages.set({"state": "summarized", "summary_step": step}, seq__in=seqs)


def unsummarize(data: ScopeData, thread: str, after_step: int) -> None:
    """The messages of the later summaries wait for a summary again."""
    waiting = {"state": "evicted", "summary_step": 0}
    data.messages.set(waiting, thread=thread, state="summarized", summary_step__above=after_step)


def discard(data: ScopeData, seqs: Collection[int]) -> None:
    """Mark messages as abandoned. They give up their ids, so they are stored again if their branch comes back."""
    data.messages.set({"state": "discarded", "id_digest": None}, seq__in=seqs)


def forget(data: ScopeData, rows: Collection[MessageRow]) -> None:
    """Leave a placeholder of each message, and a tombstone of its id."""
    data.add_tombstones(row.id_digest for row in rows if row.id_digest)
    data.messages.set({"state": "forgotten", "body": {}, "versions": []}, seq__in=[row.seq for row in rows])


def drop_thread(data: ScopeData, thread: str) -> None:
    data.add_tombstones([id for (id,) in data.messages.values("id_digest", thread=thread) if id])
    data.messages.delete(thread=thread)
    data.threads.delete(digest=thread)
    data.jobs.delete(kind="summarize", target=thread)


def _entries(data: ScopeData, order: str, limit: int | None, **where: object) -> list[Entry]:
    return [Entry(*values) for values in data.messages.values(*_ENTRY_COLUMNS, order=order, limit=limit, **where)]
