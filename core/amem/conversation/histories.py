"""Which messages a prompt can draw on: those of the stored window, or those of a history that a framework resends."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from amem._support.messages import Message
from amem._support.ports import TokenCounter
from amem.conversation import editing, overflow, sections, transcript
from amem.conversation.context import Snapshot
from amem.conversation.meter import Meter
from amem.conversation.thinking import turn_start
from amem.conversation.transcript import Recorded
from amem.conversation.window import Item
from amem.indexes.sessions import LONGEST_PAUSE
from amem.storage import transcripts
from amem.storage.scoped import ScopeData
from amem.storage.transcripts import Entry

# An import may run beside the turn.
_MOST_MEANWHILE = 1000
_MESSAGES_LOOKED_BACK = 12


def stored(data: ScopeData, thread: str, meter: Meter) -> tuple[list[Message], list[Item]]:
    """The thread's system messages, and its window."""
    rows = transcripts.in_state(data, thread, "window")
    system = [row.as_message() for row in rows if row.role == "system"]
    items = [Item(_as_shown(row.as_message()), row.seq, meter) for row in rows if row.role != "system"]
    last = data.messages.first("-seq", thread=thread)
    if last and last.state == "forgotten" and last.role == "tool":
        items.append(Item(Message(role="user", content=sections.TURN_FORGOTTEN, transient=True), None, meter))
    return system, items


def resent(
    history: Sequence[Message], entries: Sequence[Entry | None], forgotten: Collection[int], meter: Meter
) -> tuple[list[Item], list[Item]]:
    """All of the history that may be shown, and the part of it that has not been evicted.

    `forgotten` has the positions of messages that were forgotten without this transcript knowing.
    """
    newest = turn_start(history)
    head = entries[newest] if entries else None
    # After time travel the newest turn may have been evicted long ago. It is what the model must answer.
    is_restored = head is not None and head.state != "window"
    everything: list[Item] = []
    remaining: list[Item] = []
    is_evicted = False
    for position in reversed(range(len(history))):
        message, entry = history[position], entries[position]
        is_forgotten = position in forgotten or (entry is not None and entry.state == "forgotten")
        if message.role == "system" or (is_forgotten and position < newest):
            continue
        if entry and transcript.SCRUBBED in entry.versions:
            message = message.model_copy(update={"content": transcript.SCRUBBED_TEXT})
        if entry:  # a message that is not stored goes with the one after it
            is_evicted = entry.state in transcripts.OUT_OF_WINDOW and not (is_restored and position >= newest)
        item = Item(message, entry.seq if entry else None, meter)
        everything.append(item)
        if not is_evicted or position == newest:
            remaining.append(item)
    return everything[::-1], remaining[::-1]


def just_before(data: ScopeData, thread: str, items: Sequence[Item]) -> list[Message]:
    """The turns that led to the first of `items`, if a client sends only the newest and they were moments ago."""
    if sum(item.message.role == "user" for item in items) != 1 or not items[0].seq:
        return []
    recent = data.messages.find("-seq", _MESSAGES_LOOKED_BACK, thread=thread, seq__below=items[0].seq)
    since = (items[0].message.at or datetime.now(UTC)) - timedelta(seconds=LONGEST_PAUSE)
    return [row.as_message() for row in reversed(recent) if row.state not in transcripts.HIDDEN and row.at > since]


def meanwhile(data: ScopeData, items: Sequence[Item]) -> list[int]:
    """The messages of any thread since the user's latest. A sub-agent's are in its tool's result already."""
    if not items:
        return []
    asked = items[turn_start([item.message for item in items])].seq
    if not asked:
        return []
    return [seq for (seq,) in data.messages.values("seq", order="seq", limit=_MOST_MEANWHILE, seq__above=asked)]


def entries_in(data: ScopeData, thread: str, history: Sequence[Message | None]) -> dict[int, Entry]:
    """By position, what the thread of this name knows of these messages by their ids."""
    ids = {position: each.id for position, each in enumerate(history) if each and each.id}
    digests = {position: data.message_digest(thread, id) for position, id in ids.items()}
    known = transcripts.entries_by_id(data, set(digests.values()))
    return {position: known[digest] for position, digest in digests.items() if digest in known}


def corrected(data: ScopeData, history: Sequence[Message], entries: Mapping[int, Entry]) -> list[Message]:
    """The history with the texts that `update` has given its messages. `entries` are by position."""
    edited = {entry.seq: position for position, entry in entries.items() if editing.is_corrected(entry)}
    current = list(history)
    for row in data.messages.find(seq__in=list(edited)):
        position = edited[row.seq]
        content = editing.with_text(history[position].content, row.as_message().text)
        current[position] = history[position].model_copy(update={"content": content})
    return current


def newly_stored(recorded: Recorded) -> list[int]:
    """The positions of the messages that the transcript did not have before."""
    newest_first = sorted(((entry.seq, n) for n, entry in enumerate(recorded.entries) if entry), reverse=True)
    return [position for _, position in newest_first[: recorded.new_messages]]


def without_thinking(snapshot: Snapshot, *, except_turn: bool = False) -> Snapshot:
    """The snapshot without signed thinking, or with only that of the latest turn."""
    items = snapshot.items if snapshot.history is None else snapshot.history
    if except_turn:
        items = items[: turn_start([item.message for item in items])]
    plain = {
        item: replace(item, message=item.message.without_signed_thinking())
        for item in items
        if item.message.has_signed_thinking
    }
    emptied = {item for item, new in plain.items() if not (new.message.content or new.message.tool_calls)}

    def changed(old: list[Item]) -> list[Item]:
        return [plain.get(item, item) for item in old if item not in emptied]

    history = None if snapshot.history is None else changed(snapshot.history)
    return replace(snapshot, items=changed(snapshot.items), history=history)


def keep_only(data: ScopeData, thread: str, entries: Sequence[Entry | None], count: TokenCounter) -> None:
    """Make these messages the whole conversation."""
    kept = {entry.seq: entry.state for entry in entries if entry}
    states = transcripts.states(data, thread).items()
    dropped = {seq: state for seq, state in states if seq not in kept and state not in transcripts.HIDDEN}
    transcripts.clear(data, dropped)
    transcripts.restore(data, [seq for seq, state in kept.items() if state in ("cleared", "replaced")])
    row = data.threads.first(digest=thread)
    if row and any(state in transcripts.OUT_OF_WINDOW for state in dropped.values()):
        row.excerpts = [excerpt for excerpt in row.excerpts if excerpt["seq"] not in dropped]
        overflow.fall_back(data, row, [], count)
        data.invalidate()


def _as_shown(message: Message) -> Message:
    return message.model_copy(update={"role": "user"}) if message.delegated else message
