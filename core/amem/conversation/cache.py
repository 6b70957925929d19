"""In-process caches for each recent thread, so that an agent's step processes only its new messages."""

from bisect import bisect_left
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter, indexOf, is_
from typing import TypeAlias

from cachetools import LRUCache

from amem._support.concurrency import fork_safe_lock
from amem._support.messages import Message
from amem.conversation.context import Context, Epochs
from amem.conversation.recognition import Prefix
from amem.conversation.transcript import Credentials
from amem.conversation.window import Item
from amem.retrieval.packing import Recalled
from amem.retrieval.query import Request
from amem.storage.rows import FactRow
from amem.storage.scoped import Mark
from amem.storage.transcripts import Entry

#: Tells a turn's tool results apart: the id of the call, and the start of the text.
ResultKey: TypeAlias = tuple[str | None, str]

_THREADS_KEPT = 512
# The fields in which two copies of one message agree.
_CONTENT = attrgetter("content", "role", "tool_calls", "tool_call_id", "name", "transient", "delegated")


@dataclass(frozen=True, repr=False)
class History:
    """The last history that was recorded: the caller's messages, and for each the item that a prompt shows."""

    given: Sequence[Message] = ()
    items: Sequence[Item] = ()
    #: The positions of the user's stored messages.
    requests: Sequence[int] = ()

    def identical(self, messages: Sequence[object]) -> int:
        """How many of `messages` are the very objects that open this history."""
        return indexOf(chain(map(is_, self.given, messages), [False]), False)

    def shared_start(self, messages: Sequence[Message], *, ids_may_change: bool) -> int:
        """How many of `messages` open this history too, and so are known without a look at the store."""
        first = self._first()
        if first is None or first >= len(messages):
            return 0
        has_same_ids = messages[first].id == self.given[first].id
        if not (has_same_ids or ids_may_change):
            return 0
        length = self.identical(messages)
        for old, new in zip(self.given[length:], messages[length:], strict=False):
            if _CONTENT(old) != _CONTENT(new) or (has_same_ids and old.id != new.id):
                break
            length += 1
        if has_same_ids and messages[first].id:
            return length if length > first else 0
        if length <= first + 1:
            return 0
        # People repeat themselves, so text alone identifies only a history of several turns, or a turn in progress.
        is_in_progress = has_same_ids and not messages[length - 1].is_final_reply
        return length if is_in_progress or sum(each.role == "user" for each in messages) > 1 else 0

    def prefix(self, messages: Sequence[Message], length: int) -> Prefix | None:
        """The `Prefix` that describes the first `length` messages, or None if none of them is stored dialogue."""
        first = self._first()
        last = next((at for at in reversed(range(length)) if _is_said(self.items[at])), None)
        head, end = (None if at is None else self.items[at].entry for at in (first, last))
        if first is None or last is None or head is None or end is None:
            return None
        requests = bisect_left(self.requests, length)
        return Prefix(
            first=head,
            last=end,
            request=self.items[self.requests[requests - 1]].entry if requests else None,
            unanswered=messages[last] if end.role == "user" else None,
            user_messages=requests,
            has_stable_ids=messages[first].id is not None and messages[first].id == self.given[first].id,
        )

    def continued(self, messages: Sequence[Message], length: int, rest: Sequence[Item]) -> "History":
        """A new history for `messages`: this one's first `length` items, rebound to the new objects, then `rest`."""
        same = min(self.identical(messages), length)
        equal = map(_with_message, self.items[same:length], self.given[same:length], messages[same:length])
        new = [length + at for at, item in enumerate(rest) if item.entry and _is_request(item.message, item.entry)]
        requests = [*self.requests[: bisect_left(self.requests, length)], *new]
        return History(messages, [*self.items[:same], *equal, *rest], requests)

    def until(self, length: int) -> "History":
        return History(self.given[:length], self.items[:length], self.requests[: bisect_left(self.requests, length)])

    def _first(self) -> int | None:
        return next((position for position, item in enumerate(self.items) if _is_said(item)), None)


@dataclass(repr=False)
class Derived:
    """Results cached from a thread's rows. They are valid until the scope forgets or edits something."""

    #: The cache key, which changes whenever the scope forgets or edits something.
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


@dataclass(frozen=True, repr=False)
class Section:
    """One `<memory>` section of a prompt."""

    text: str = ""
    #: The tokens of `text`, with the overhead of a message.
    tokens: int = 0
    recalled: Recalled = field(default_factory=Recalled)
    #: The pinned facts and rules in it.
    standing: Sequence[FactRow] = ()


@dataclass(frozen=True, kw_only=True, repr=False)
class TurnRecall:
    """What a turn has recalled so far. The steps of a tool loop reuse it."""

    #: Identifies the turn: the user's text, the query, the project and the shared scopes.
    turn: Hashable = None
    epochs: Epochs = ()
    request: Request | None = None
    budget: int = 0
    #: What was recalled for the user's message.
    first: Section = Section()
    #: What was recalled for each tool result, by `result_key`. Results that recalled nothing are absent.
    additions: dict[ResultKey, Section] = field(default_factory=dict)
    #: The keys of the latest results that were looked at.
    tried: Collection[ResultKey] = ()

    @property
    def sections(self) -> list[Section]:
        return [self.first, *self.additions.values()]

    @property
    def tokens(self) -> int:
        return sum(section.tokens for section in self.sections)


@dataclass(frozen=True)
class Held:
    """The latest prompt of a turn, with what it was made from."""

    context: Context
    #: The turn's messages so far.
    turn: Sequence[Message]
    #: How many messages the caller's history had before the turn.
    earlier: int
    epochs: Epochs


@dataclass(repr=False)
class ThreadCache:
    """All that is kept of one thread. Fields are replaced whole, so that concurrent calls need no lock."""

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


def _is_said(item: Item) -> bool:
    return item.seq is not None and item.message.role != "system"


def _is_request(message: Message, entry: Entry) -> bool:
    """Whether it is a user's own message. A delegated one is stored as the assistant's, and a tombstone has no role."""
    return message.role == "user" and entry.role != "assistant"


def _with_message(item: Item, old: Message, new: Message) -> Item:
    """The item for `new`, a copy of `old`. If it showed other text than `old`, such as a correction, it still does."""
    shown = new if item.message is old else new.model_copy(update={"content": item.message.content})
    return Item(shown, item.meter, item.entry, item.counted)
