"""Shares one budget among the system message, blocks, summary, recalled notes and the window."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from amem import validation
from amem.conversation import overflow, sections, window
from amem.conversation.meter import MESSAGE_OVERHEAD, Meter
from amem.conversation.policies import PagingPolicy
from amem.conversation.window import Item
from amem.errors import BudgetError, InvalidInputError
from amem.filters import Filters
from amem.messages import Message
from amem.retrieval.search import Retriever
from amem.storage.database import Database
from amem.storage.rows import ThreadRow
from amem.summaries.strategies import Strategy
from amem.types import Note, Recall

UNBOUNDED = 10**9
DEFAULT_RECALL_BUDGET = 1200
# A longer summary is slow to rewrite, and recall serves detail better.
_LONGEST_SUMMARY = 1000
_QUERY_HEAD = _QUERY_TAIL = 1000


@dataclass(frozen=True, kw_only=True)
class Shares:
    """The parts of the budget, after the system message and blocks, that summary and recall can count on.

    The window has the rest, and also what these two leave unused. Recall gets what the other two leave.
    """

    summary: float = 0.2
    recall: float = 0.3

    def __post_init__(self) -> None:
        if validation.amount(self.summary, "summary") + validation.amount(self.recall, "recall") > 1:
            raise InvalidInputError("the shares of summary and recall add up to more than 1")


@dataclass(frozen=True, kw_only=True)
class Context:
    """A prompt. `messages` is all of it; the other fields are its parts, for callers who place them themselves."""

    messages: list[Message]
    tokens: int
    #: The core blocks and the summary, as the text of a system message.
    preamble: str = field(repr=False)
    summary: str = field(repr=False)
    #: The recalled notes and any warning of memory pressure, as the text that stands before the latest user message.
    recalled: str = field(repr=False)
    notes: list[Note] = field(repr=False)
    window: list[Message] = field(repr=False)

    def to_openai(self) -> list[dict[str, Any]]:
        """For the Chat Completions API. Many chat templates allow only one system message and no two user messages
        in a row, so amem's own messages are joined to their neighbors."""
        shaped: list[dict[str, Any]] = []
        for previous, message in zip([None, *self.messages], self.messages, strict=False):
            current = message.to_openai()
            if previous and previous.role == message.role and (previous.transient or message.role == "system"):
                current["content"] = _joined(shaped.pop()["content"], current["content"])
            shaped.append(current)
        return shaped


def _joined(first: str | list[Any], second: str | list[Any]) -> str | list[Any]:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    parts = ([{"type": "text", "text": part}] if isinstance(part, str) else part for part in (first, second))
    return [block for part in parts for block in part]


@dataclass(frozen=True, kw_only=True)
class Options:
    budget: int | None
    system: str | None
    shares: Shares
    recall_budget: int | None
    policy: PagingPolicy
    summarizer: Strategy
    tool_schemas: Sequence[Mapping[str, Any]]
    tool_notes: bool
    meter: Meter


@dataclass
class Snapshot:
    """A conversation as read in one transaction."""

    system: list[Message]
    blocks: str
    thread: ThreadRow | None
    #: The messages that have not been evicted.
    items: list[Item]
    #: The caller's own history in full, when the window is drawn from that.
    history: list[Item] | None = None
    query: str | None = None
    repeat: bool = False


class Composer:
    def __init__(
        self,
        db: Database,
        retriever: Retriever,
        scope: str,
        thread: str,
        options: Options,
        snapshot: Snapshot,
        *,
        has_model: bool,
    ) -> None:
        self._db = db
        self._retriever = retriever
        self._has_model = has_model
        self._scope = scope
        self._thread = thread
        self._options = options
        self._snapshot = snapshot
        self._meter = options.meter
        self._schemas = sum(map(self._meter.json, options.tool_schemas))
        self._warns = any("core_memory_append" in str(schema) for schema in options.tool_schemas)
        self._pinned = self._schemas + sum(map(self._meter.message, snapshot.system)) + self._cost(snapshot.blocks)
        self._budget = options.budget or UNBOUNDED
        self._room = self._budget - self._pinned
        self._warning_room = self._cost(sections.PRESSURE_WARNING) + 1 if self._warns else 0
        usual_cap = DEFAULT_RECALL_BUDGET if options.budget is None else UNBOUNDED
        cap = usual_cap if options.recall_budget is None else options.recall_budget
        self._recall_cap = cap if options.shares.recall else 0
        self._recall_share = min(int(self._room * options.shares.recall), self._recall_cap)
        self._summary_share = min(int(self._room * options.shares.summary), _LONGEST_SUMMARY)
        self._window_share = self._room - self._recall_share - self._summary_share - self._warning_room
        self._shows_summary = True
        self._recalls: dict[tuple[int, tuple[int, ...]], Recall] = {}

    def page(self) -> list[Item]:
        """Evict what must leave, and return what stays."""
        snapshot, policy = self._snapshot, self._options.policy
        if self._room <= 0:
            return snapshot.items
        if snapshot.history is None:
            items = window.well_formed(snapshot.items)
        elif len(snapshot.items) == len(snapshot.history) or not self._overflows(snapshot.history, self._window_share):
            items, self._shows_summary = snapshot.history, False
        else:
            items = window.well_formed(snapshot.items)
        # The window may borrow what summary and recall leave unused. When it must shrink, it shrinks to its own share.
        if self._overflows(items, self._window_share) and self._overflows(items, self._lent_to_window(items)):
            items, self._shows_summary = window.page(items, self._window_share, policy), True
        staying = set(items)
        self.evict([item.seq for item in snapshot.items if item.seq and item not in staying])
        return items

    def evict(self, seqs: list[int]) -> None:
        if not seqs:
            return
        with self._db.write(self._scope) as data:
            if thread := data.thread_named(self._thread):
                thread.summarizer = self._options.summarizer
                thread.summary_budget = max(self._summary_share - self._summary_wrapping, 0)
                overflow.evict(data, thread, seqs, self._meter.count, needs_llm=self._has_model)
            self._snapshot.thread = thread

    def compose(self) -> Context:
        if self._room <= 0:
            raise BudgetError(
                f"the system message, core blocks and tool schemas take {self._pinned} tokens, and the budget is "
                f"{self._budget}; raise it or shorten them"
            )
        items = self.page()
        if window.size(items) > self._room:
            items = window.cut_to_fit(items, max(self._window_share, 0), self._room)
        left = self._room - window.size(items)
        pressed = self._warns and items and self._budget != UNBOUNDED and left >= self._warning_room
        if pressed and (pressed := window.under_pressure(items, self._lent_to_window(items), self._options.policy)):
            left -= self._warning_room
        summary = self.summary(min(left, self._summary_share))
        preamble = self._preamble(summary)
        left -= self._cost(preamble) - self._cost(self._snapshot.blocks)
        recall = self._recall(items, min(left, self._recall_cap))
        recalled = "\n".join(filter(None, [sections.recalled(recall.text), sections.PRESSURE_WARNING * bool(pressed)]))

        shown = [item.message for item in items]
        latest = max((place for place, message in enumerate(shown) if message.role == "user"), default=len(shown))
        return Context(
            messages=[
                *self._snapshot.system,
                *_own("system", preamble),
                *shown[:latest],
                *_own("user", recalled),
                *shown[latest:],
            ],
            tokens=self._pinned
            - self._cost(self._snapshot.blocks)
            + self._cost(preamble)
            + self._cost(recalled)
            + window.size(items),
            preamble=preamble,
            summary=summary,
            recalled=recalled,
            notes=recall.notes,
            window=shown,
        )

    def summary(self, budget: int) -> str:
        """Token counts do not add up exactly when texts are joined, so the fit is checked on the whole."""
        allowed = self._cost(self._snapshot.blocks) + budget
        for room in range(budget - self._summary_wrapping, 0, -2) if self._shows_summary else ():
            text = overflow.summary_text(self._snapshot.thread, room, self._meter.count)
            if self._cost(self._preamble(text)) <= allowed:
                return text
        return ""

    def _recall(self, items: Sequence[Item], budget: int) -> Recall:
        latest = [item for item in items if item.message.role == "user"][-1:]
        asked = "".join(item.message.text for item in latest) if self._snapshot.query is None else self._snapshot.query
        items = latest if self._snapshot.repeat else items
        if len(asked) > _QUERY_HEAD + _QUERY_TAIL:
            asked = f"{asked[-_QUERY_TAIL:]}\n{asked[:_QUERY_HEAD]}"
        filters = Filters(except_messages=tuple(item.seq for item in items if item.seq))
        key = (budget, tuple(filters.except_messages))
        for room in range(budget - self._recall_wrapping, 0, -2) if asked.strip() and key not in self._recalls else ():
            recall = self._retriever.recall(self._scope, asked, room, filters)
            if self._cost(sections.recalled(recall.text)) <= budget:
                self._recalls[key] = recall
                break
        return self._recalls.setdefault(key, Recall())

    def _lent_to_window(self, items: Sequence[Item]) -> int:
        recalled = self._cost(sections.recalled(self._recall(items, self._recall_share).text))
        summarized = self._cost(sections.summary(self.summary(self._summary_share)))
        return self._room - recalled - summarized - self._warning_room

    def _overflows(self, items: Sequence[Item], budget: int) -> bool:
        return self._options.budget is not None and window.overflows(items, budget, self._options.policy)

    def _preamble(self, summary: str) -> str:
        return "\n".join(filter(None, [self._snapshot.blocks, sections.summary(summary)]))

    def _cost(self, text: str) -> int:
        return self._meter.count(text) + MESSAGE_OVERHEAD if text else 0

    @cached_property
    def _recall_wrapping(self) -> int:
        return self._cost(sections.recalled(" "))

    @cached_property
    def _summary_wrapping(self) -> int:
        return self._cost(sections.summary(" "))


def _own(role: str, text: str) -> list[Message]:
    return [Message(role=role, content=text, transient=True)] if text else []
