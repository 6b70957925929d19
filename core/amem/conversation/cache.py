"""What a process keeps of each recent thread, so that a step costs only what is new in it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from cachetools import LRUCache

from amem._support.concurrency import fork_safe_lock
from amem._support.messages import Message
from amem.conversation.credentials import Credentials
from amem.conversation.recall import TurnRecall
from amem.conversation.recognition import Prefix
from amem.conversation.thinking import Held
from amem.conversation.window import Item
from amem.storage.scoped import Mark

_THREADS_KEPT = 512


@dataclass(frozen=True, repr=False)
class History:
    """A history that has been recorded. The two lists run side by side."""

    given: Sequence[Message] = ()
    items: Sequence[Item] = ()

    def shared_start(self, messages: Sequence[Message], *, ids_may_change: bool) -> int:
        """How many of `messages` open this history too, and so are known without a look at the store."""
        first = next((position for position, each in enumerate(self.items) if each.seq), len(messages))
        if first >= len(messages):
            return 0
        has_same_ids = messages[first].id == self.given[first].id
        if not (has_same_ids or ids_may_change):
            return 0
        length = 0
        for old, new in zip(self.given, messages, strict=False):
            if old is not new and not (_says_the_same(old, new) and (old.id == new.id or not has_same_ids)):
                break
            length += 1
        if has_same_ids and messages[first].id:
            return length
        # People repeat themselves, so text alone identifies only a history of several turns, or a turn in progress.
        is_in_progress = has_same_ids and length > 0 and not messages[length - 1].is_final_reply
        has_turns = sum(each.role == "user" for each in messages) > 1
        return length if length > first + 1 and (has_turns or is_in_progress) else 0

    def start(self, messages: Sequence[Message], length: int) -> list[Item]:
        """The first items, showing the caller's own objects."""
        return [
            item if old is new else _with_message(item, old, new)
            for item, old, new in zip(self.items[:length], self.given, messages, strict=False)
        ]

    def prefix(self, messages: Sequence[Message], length: int) -> Prefix | None:
        """What recording needs to know of the first `length` messages."""
        said = [
            (position, item.entry)
            for position, item in enumerate(self.items[:length])
            if item.entry and item.message.role != "system"
        ]
        stored = [entry for _, entry in said if entry.seq]
        if not stored:
            return None
        requests = [
            entry for position, entry in said if messages[position].role == "user" and entry.role != "assistant"
        ]
        first, last = said[0][0], said[-1][0]
        return Prefix(
            first=stored[0],
            last=stored[-1],
            request=requests[-1] if requests else None,
            unanswered=messages[last] if said[-1][1].role == "user" else None,
            user_messages=len(requests),
            has_stable_ids=messages[first].id is not None and messages[first].id == self.given[first].id,
        )


@dataclass(repr=False)
class Derived:
    """What was worked out from a thread's rows. It holds until the scope forgets or edits something."""

    #: Changes with each such invalidation.
    version: Hashable = None
    #: The latest committed state that it was made from. A restored database does not follow from that.
    mark: Mark | None = None
    #: The state that was last found to follow from `mark`.
    checked: Mark | None = None
    history: History = History()
    #: The stored window, by `seq`.
    window: dict[int, Item] = field(default_factory=dict)
    credentials: Credentials = field(default_factory=Credentials)
    #: Rendered summaries, by all that each depends on.
    summaries: dict[Hashable, str] = field(default_factory=dict)


@dataclass(repr=False)
class ThreadCache:
    """Fields are replaced whole, so that concurrent calls need no lock."""

    derived: Derived = field(default_factory=Derived)
    recall: TurnRecall | None = None
    #: The latest prompt of the turn in progress, for each agent that works on the thread.
    held: dict[Hashable, Held] = field(default_factory=dict)


class ThreadCaches:
    def __init__(self) -> None:
        self._lock = fork_safe_lock()
        self._caches: LRUCache[Hashable, ThreadCache] = LRUCache(_THREADS_KEPT)

    def of(self, thread: Hashable) -> ThreadCache:
        with self._lock:
            return self._caches.get(thread) or self._caches.setdefault(thread, ThreadCache())


def _says_the_same(old: Message, new: Message) -> bool:
    return (
        old.content == new.content
        and old.role == new.role
        and old.tool_calls == new.tool_calls
        and old.tool_call_id == new.tool_call_id
        and old.name == new.name
        and old.transient == new.transient
        and old.delegated == new.delegated
    )


def _with_message(item: Item, old: Message, new: Message) -> Item:
    """An item may show other text than was given: a correction, or a note that forgotten text was removed."""
    shown = new if item.message is old else new.model_copy(update={"content": item.message.content})
    return Item(shown, item.meter, item.entry, item.counted)
