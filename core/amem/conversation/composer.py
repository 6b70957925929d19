"""Shares one budget among the system message, blocks, summary, recalled notes and the window."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from amem.conversation import overflow, sections, window
from amem.conversation.context import DEFAULT_RECALL_BUDGET, Context, Options, Snapshot, in_order, with_additions
from amem.conversation.meter import MESSAGE_OVERHEAD
from amem.conversation.recalling import Asking, Recaller, TurnRecall
from amem.conversation.thinking import turn_start
from amem.conversation.transcript import fingerprint
from amem.conversation.window import Item
from amem.errors import BudgetError
from amem.retrieval.retriever import Retriever
from amem.storage.database import Database
from amem.types import Explanation

UNBOUNDED = 10**9
# A longer summary is slow to rewrite, and recall serves detail better.
_LONGEST_SUMMARY = 1000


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
        previous: TurnRecall | None,
    ) -> None:
        self._db = db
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
        asking = Asking(
            scope=scope,
            also=options.also,
            timezone=options.timezone,
            awaits_results=bool(options.tool_notes),
            query=snapshot.query,
            repeat=snapshot.repeat,
            unsent=snapshot.unsent,
            meanwhile=snapshot.meanwhile,
            epochs=snapshot.epochs,
        )
        self._recaller = Recaller(retriever, asking, min(self._recall_cap, self._room), previous)
        #: What `compose` recalled.
        self.recall = TurnRecall()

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
        if self._overflows(items, self._window_share) and self._overflows(items, self._free_for_window(items)):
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
        warning = sections.PRESSURE_WARNING if self._is_pressed(items, left) else ""
        if warning:
            left -= self._warning_room
        summary = self.summary(min(left, self._summary_share))
        preamble = self._preamble(summary)
        summary_tokens = self._cost(preamble) - self._cost(self._snapshot.blocks)
        self.recall = self._recaller.recall(items, min(left - summary_tokens, self._recall_cap))

        shown = [item.message for item in items]
        recalled = "\n".join(filter(None, [self.recall.first.text, warning]))
        additions = self._additions(items)
        sent = [self.recall.first, *(self.recall.additions[fingerprint(shown[position])] for position, _ in additions)]
        recalls = [section.recalled.recall for section in sent]
        recalled_tokens = self._cost(recalled) + sum(self._cost(text) for _, text in additions)
        return Context(
            messages=in_order(self._snapshot.system, preamble, shown, recalled, additions),
            tokens=self._pinned + summary_tokens + recalled_tokens + window.size(items),
            preamble=preamble,
            core_memory=self._snapshot.blocks,
            earlier=sections.summary(summary),
            summary=summary,
            recalled=recalled,
            additions=additions,
            notes=[note for recall in recalls for note in recall.notes],
            hits=[hit for recall in recalls for hit in recall.hits],
            facts=[fact for recall in recalls for fact in recall.facts],
            window=shown,
        )

    def add_to(self, context: Context) -> Context:
        """A prompt that is held word for word, with what the results at its end bring to mind."""
        self.recall = self._recaller.resume(self._snapshot.items, context.window, self._recall_cap)
        items = [Item(message, None, self._meter) for message in context.window]
        new = [addition for addition in self._additions(items) if addition not in context.additions]
        offset = len(context.messages) - len(context.window)
        return replace(
            context,
            messages=with_additions(context.messages, [(offset + position, text) for position, text in new]),
            additions=[*context.additions, *new],
            tokens=context.tokens + sum(self._cost(text) for _, text in new),
        )

    def beside_window(self, budget: int) -> str:
        """All that is not the window, as one text. Only the core blocks can make it pass `budget`."""
        count, blocks = self._meter.count, self._snapshot.blocks
        summary = self.summary(int((budget - count(blocks)) * self._options.shares.summary))
        preamble = self._preamble(summary)
        self.recall = self._recaller.recall(self._snapshot.items, min(budget - count(preamble), self._recall_cap))
        recalled = [sections.untagged(section.text) for section in self.recall.sections]
        return "\n".join(filter(None, [preamble, *recalled]))

    def explain(self, id: str) -> Explanation:
        items = self._snapshot.items
        asked = items[: turn_start([item.message for item in items]) + 1]
        summary_tokens = self._cost(sections.summary(self.summary(self._summary_share)))
        left = max(self._room - window.size(asked) - summary_tokens, self._recall_share)
        return self._recaller.explain(id, asked, items, min(left, self._recall_cap))

    def summary(self, budget: int) -> str:
        """Token counts do not add up exactly when texts are joined, so the fit is checked on the whole."""
        allowed = self._cost(self._snapshot.blocks) + budget
        if not self._shows_summary:
            return ""
        for room in range(budget - self._summary_wrapping, 0, -2):
            text = overflow.summary_text(self._snapshot.thread, room, self._meter.count)
            if self._cost(self._preamble(text)) <= allowed:
                return text
        return ""

    def _is_pressed(self, items: Sequence[Item], left: int) -> bool:
        if not self._warns or not items or self._budget == UNBOUNDED or left < self._warning_room:
            return False
        return window.under_pressure(items, self._free_for_window(items), self._options.policy)

    def _additions(self, items: Sequence[Item]) -> list[tuple[int, str]]:
        waiting = {result: section.text for result, section in self.recall.additions.items() if section.text}
        found = []
        for position in reversed(range(len(items))):
            message = items[position].message
            if not waiting or message.role == "user":
                break
            if fingerprint(message) in waiting:
                found.append((position, waiting.pop(fingerprint(message))))
        return found[::-1]

    def _free_for_window(self, items: Sequence[Item]) -> int:
        recalled = self._recaller.cost(self._recaller.recall(items, self._recall_share))
        summarized = self._cost(sections.summary(self.summary(self._summary_share)))
        return self._room - recalled - summarized - self._warning_room

    def _overflows(self, items: Sequence[Item], budget: int) -> bool:
        return self._options.budget is not None and window.overflows(items, budget, self._options.policy)

    def _preamble(self, summary: str) -> str:
        return "\n".join(filter(None, [self._snapshot.blocks, sections.summary(summary)]))

    def _cost(self, text: str) -> int:
        return self._meter.count(text) + MESSAGE_OVERHEAD if text else 0

    @cached_property
    def _summary_wrapping(self) -> int:
        return self._cost(sections.summary(" "))
