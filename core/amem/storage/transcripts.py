"""The recurring questions about a thread's messages, and every change of a message's state.

A `thread` here is the digest of its name.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from amem.storage.rows import MessageRow, State
from amem.storage.scoped import ScopeData

#: No longer part of the conversation.
HIDDEN: tuple[State, ...] = ("forgotten", "cleared", "discarded")
#: Out of the window, and so in the summary or the extract.
OUT_OF_WINDOW: tuple[State, ...] = ("evicted", "summarized")


@dataclass(slots=True)
class Entry:
    """What the transcript knows of a message, without its text."""

    seq: int
    role: str
    state: State
    turn: int
    versions: list[str]


#: A message of which only the hash of its id is left.
TOMBSTONED = Entry(0, "", "forgotten", 0, [])
_ENTRY_COLUMNS = ("seq", "role", "state", "turn", "versions")


def entries_by_id(data: ScopeData, id_digests: set[str]) -> dict[str, Entry]:
    stored = data.messages.values("id_digest", *_ENTRY_COLUMNS, id_digest__in=id_digests)
    found = {id_digest: Entry(*rest) for id_digest, *rest in stored}
    return dict.fromkeys(data.tombstoned(id_digests - found.keys()), TOMBSTONED) | found


def latest_entries(data: ScopeData, thread: str, limit: int) -> list[Entry]:
    """Without system messages. Oldest first."""
    return _entries(data, "-seq", limit, thread=thread, role__not="system")[::-1]


def instructions(data: ScopeData, thread: str) -> list[Entry]:
    """The system messages that are in force."""
    return _entries(data, "seq", None, thread=thread, role="system", state="window")


def open_request(data: ScopeData, thread: str) -> Entry | None:
    """The user's message that a reply would answer."""
    found = _entries(data, "-seq", 1, thread=thread, role="user", state__not="cleared")
    return found[0] if found else None


def current_turn(data: ScopeData, thread: str) -> int | None:
    """The `seq` of the user's message that is being answered. For a sub-agent, that is in its parent's thread."""
    for last in latest_entries(data, thread, 1):
        if last.role == "user" or last.turn != last.seq:
            return last.turn
    return None


def shown(data: ScopeData, thread: str) -> Iterator[MessageRow]:
    """The whole conversation, oldest first."""
    return (row for row in data.messages.scan("seq", thread=thread) if row.state not in HIDDEN)


def states(data: ScopeData, thread: str) -> dict[int, State]:
    """The state of each message, by its `seq`."""
    return dict(data.messages.values("seq", "state", thread=thread))


def threads_awaiting_summary(data: ScopeData) -> list[str]:
    return list({thread for (thread,) in data.messages.values("thread", state="evicted")})


def in_state(data: ScopeData, thread: str, state: State, limit: int | None = None) -> list[MessageRow]:
    """Oldest first."""
    return data.messages.find("seq", limit, thread=thread, state=state)


def latest_in_state(data: ScopeData, thread: str, state: State, limit: int) -> list[MessageRow]:
    """Oldest first."""
    return data.messages.find("-seq", limit, thread=thread, state=state)[::-1]


def replies_before(data: ScopeData, thread: str, seq: int | None, limit: int) -> list[MessageRow]:
    """The assistant's last messages before `seq`, or with None before the end. Oldest first."""
    if seq is None:
        return data.messages.find("-seq", limit, thread=thread, role="assistant")[::-1]
    return data.messages.find("-seq", limit, thread=thread, role="assistant", seq__below=seq)[::-1]


def evict(data: ScopeData, seqs: Collection[int]) -> list[MessageRow]:
    """Returns those that were still in the window."""
    leaving = data.messages.find("seq", seq__in=seqs, state="window")
    _set_state(data, [row.seq for row in leaving], "evicted")
    return leaving


def mark_summarized(data: ScopeData, seqs: Collection[int], step: int) -> None:
    data.messages.set({"state": "summarized", "summary_step": step}, seq__in=seqs)


def unsummarize(data: ScopeData, thread: str, after_step: int) -> None:
    """The messages of the later summaries wait for a summary again."""
    waiting = {"state": "evicted", "summary_step": 0}
    data.messages.set(waiting, thread=thread, state="summarized", summary_step__above=after_step)


def mark_replaced(data: ScopeData, seqs: Collection[int]) -> None:
    _set_state(data, seqs, "replaced")


def clear(data: ScopeData, seqs: Collection[int]) -> None:
    _set_state(data, seqs, "cleared")


def restore(data: ScopeData, seqs: Collection[int]) -> None:
    _set_state(data, seqs, "window")


def forget(data: ScopeData, rows: Collection[MessageRow]) -> None:
    """Leave a placeholder of each, and a hash of its id."""
    data.add_tombstones(row.id_digest for row in rows if row.id_digest)
    data.messages.set({"state": "forgotten", "body": {}, "versions": []}, seq__in=[row.seq for row in rows])


def drop_thread(data: ScopeData, thread: str) -> None:
    data.add_tombstones([digest for (digest,) in data.messages.values("id_digest", thread=thread) if digest])
    data.messages.delete(thread=thread)
    data.threads.delete(digest=thread)
    data.jobs.delete(kind="summarize", target=thread)


def _entries(data: ScopeData, order: str, limit: int | None, **where: str) -> list[Entry]:
    return [Entry(*values) for values in data.messages.values(*_ENTRY_COLUMNS, order=order, limit=limit, **where)]


def _set_state(data: ScopeData, seqs: Collection[int], state: State) -> None:
    data.messages.set({"state": state}, seq__in=seqs)
