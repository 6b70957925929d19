"""Makes a prompt from a snapshot: shares one budget among system message, core memory, summary, recall and window.

Signed thinking needs care. Claude refuses a thinking block if anything before it differs from the prompt that produced
it. amem's prompt changes from turn to turn, so earlier turns' blocks are left out, which the API allows. The blocks of
the turn in progress must go back, so while a turn has any, its prompt is held: it only grows at the end.
"""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from amem._support.messages import Message
from amem.conversation import sections, summary, window
from amem.conversation.cache import Held, Section, TurnRecall
from amem.conversation.context import DEFAULT_RECALL_BUDGET, Context, Snapshot, in_order, with_additions
from amem.conversation.history import Conversation
from amem.conversation.recall import Recaller, result_key
from amem.conversation.recognition import fingerprint
from amem.conversation.window import Item, messages_of, turn_start
from amem.errors import BudgetError
from amem.types import Explanation, Recall

_UNBOUNDED = 10**9
# A longer summary is slow to rewrite, and recall serves detail better.
_LONGEST_SUMMARY = 1000
_SUMMARIES_CACHED = 4
_MOST_CREDENTIALS_SHOWN = 40
# For a held prompt. Claude's limit is 200,000 tokens or more, and an agent's default budget leaves 15% free.
_MOST_TOKENS_OVER_BUDGET = 16_000

logger = logging.getLogger("amem")


def context(conversation: Conversation, snapshot: Snapshot, *, cut: bool, is_capped: bool) -> Context:
    """The prompt for the next reply. It is composed afresh, unless signed thinking ties it to the turn's last one.

    With `cut`, a user message that is too long is cut. With `is_capped`, a held prompt may pass the budget only so far.
    """
    options, cache = conversation.options, conversation.cache
    messages = messages_of(snapshot.history or snapshot.items)
    start = turn_start(messages) or 0
    turn, earlier = messages[start:], start if snapshot.history else 0
    agent = (options.system, options.budget, options.recall_budget)
    held, is_thinking = cache.held.get(agent), _is_thinking(turn)
    began_elsewhere = is_thinking and held is None  # in another process
    prompt = Prompt(conversation, _without_thinking(snapshot, except_turn=began_elsewhere))
    result = None
    if is_thinking and held and _goes_on_from(held, turn, earlier, snapshot):
        result = prompt.extend(held.context, turn[len(held.turn) :], options.budget if is_capped else None)
    result = result or prompt.compose(cut=cut)
    cache.recall = prompt.recall
    if turn and not turn[-1].is_final_reply:
        cache.held = cache.held | {agent: Held(result, turn, earlier, snapshot.epochs)}
    return result


def page(conversation: Conversation) -> None:
    """Evict what no longer fits, unless signed thinking holds the turn's prompt."""
    snapshot = conversation.snapshot()
    messages = messages_of(snapshot.items)
    if not _is_thinking(messages[turn_start(messages) or 0 :]):
        Prompt(conversation, _without_thinking(snapshot)).page()


@dataclass(frozen=True, repr=False)
class Preview:
    """What a new conversation that opens with a query would be given."""

    #: The core memory and the recalled text, each in its tags.
    text: str
    recall: Recall
    explanations: dict[str, Explanation]
    #: The ids of the notes that are shown only in part.
    excerpted: frozenset[str]
    by_words_alone: bool


def preview(conversation: Conversation, query: str, ids: Collection[str]) -> Preview:
    """Recall for `query` in an empty conversation, and explain its candidates and the notes and facts in `ids`."""
    prompt = Prompt(conversation, conversation.snapshot(window=[Message(role="user", content=query)]))
    made = prompt.compose(cut=False)
    text = "\n\n".join(filter(None, [made.preamble, made.recalled]))
    recall = Recall(text, made.notes, conversation.options.meter.count(text), made.hits, made.facts)
    recalled = prompt.recall.first.recalled
    return Preview(
        text, recall, prompt.recaller.explain(prompt.recall, ids), recalled.excerpted, recalled.by_words_alone
    )


class Prompt:
    """Makes one prompt.

    The system message, blocks and tool schemas are always shown. The room that they leave is split into shares for the
    summary, recall and the window, and each may use what the others leave. Where another component keeps the window,
    `recall_budget` takes the place of recall's share.
    """

    def __init__(self, conversation: Conversation, snapshot: Snapshot, recall_budget: int | None = None) -> None:
        self._conversation = conversation
        self._snapshot = snapshot
        self._options = options = conversation.options
        self._meter = meter = options.meter
        self._cost = meter.section
        self._blocks = sections.core_memory(snapshot.blocks)
        schemas = sum(map(meter.json, options.tool_schemas))
        self._fixed_tokens = schemas + sum(map(meter.message, snapshot.system)) + self._cost(self._blocks)
        self._room = (options.budget or _UNBOUNDED) - self._fixed_tokens
        warns = options.budget is not None and any("core_memory_append" in str(each) for each in options.tool_schemas)
        self._warning_room = self._cost(sections.PRESSURE_WARNING) + 1 if warns else 0
        cap = options.recall_budget
        if cap is None:
            cap = DEFAULT_RECALL_BUDGET if options.budget is None else _UNBOUNDED
        self._recall_cap = cap if options.shares.recall else 0
        share = int(self._room * options.shares.recall) if recall_budget is None else recall_budget
        self._recall_share = max(min(share, self._recall_cap), 0)
        self._summary_share = min(int(self._room * options.shares.summary), _LONGEST_SUMMARY)
        self._window_share = self._room - self._recall_share - self._summary_share - self._warning_room
        self._shows_summary = True
        most = max(min(self._recall_cap, self._room), self._recall_share)
        self.recaller = Recaller(conversation, snapshot, self._recall_share, most)
        #: What was recalled, once the prompt is made.
        self.recall = TurnRecall()

    def compose(self, *, cut: bool) -> Context:
        """Fit the window first, then the profile and the summary, and recall within what is left."""
        if self._room <= 0:
            raise BudgetError(
                f"the system message, core blocks and tool schemas take {self._fixed_tokens} tokens, and the budget is "
                f"{self._options.budget}; raise it or shorten them"
            )
        items, window_tokens = self._fitted(self.page(), cut)
        left = self._room - window_tokens
        if left < 0 and not cut:  # the user's message passes the budget, and the other parts keep their shares
            left = self._room - self._window_share
        warning = sections.PRESSURE_WARNING if self._is_pressed(items, left) else ""
        if warning:
            left -= self._warning_room
        core_memory = self._core_memory(items)
        standing_tokens = self._settled_tokens(items)
        summary_text, earlier = self._earlier(min(left - self._standing_room(), self._summary_share))
        preamble = _lines(core_memory, earlier)
        preamble_tokens = self._cost(preamble) - self._cost(self._blocks)
        self.recall = self.recaller.recall(items, min(left - preamble_tokens, self._recall_cap - standing_tokens))

        shown = messages_of(items)
        recalled = _lines(self.recall.first.text, warning)
        additions = self._additions(shown)
        found = self._contents([self.recall.first, *additions.values()])
        added = [(position, section.text) for position, section in additions.items()]
        recalled_tokens = self._cost(recalled) + sum(section.tokens for section in additions.values())
        return Context(
            messages=in_order(self._snapshot.system, preamble, shown, recalled, added),
            tokens=self._fixed_tokens + preamble_tokens + recalled_tokens + window_tokens,
            preamble=preamble,
            core_memory=core_memory,
            earlier=earlier,
            summary=summary_text,
            recalled=recalled,
            additions=added,
            notes=found.notes,
            hits=found.hits,
            facts=found.facts,
            window=shown,
        )

    def extend(self, held: Context, steps: Sequence[Message], budget: int | None) -> Context | None:
        """Extend a held prompt, unchanged, with the new `steps` and what their results recall. None if far too long."""
        results = [step for step in steps if step.role == "tool"]
        cut = None if budget is None else self._meter.cut(results, budget)
        if cut is not None:
            shortened = iter(cut)
            steps = [next(shortened) if step.role == "tool" else step for step in steps]
        tokens = held.tokens + sum(map(self._meter.message, steps))
        if budget is not None and tokens > budget + _MOST_TOKENS_OVER_BUDGET:
            return None
        shown = [*held.window, *steps]
        self.recall = self.recaller.resume(shown, self._recall_cap - self._standing_room())
        had = dict(held.additions)
        new = {at: section for at, section in self._additions(shown).items() if at not in had}
        offset = len(held.messages) - len(held.window)
        return replace(
            held,
            messages=with_additions([*held.messages, *steps], [(offset + at, each.text) for at, each in new.items()]),
            window=shown,
            additions=[*held.additions, *((at, section.text) for at, section in new.items())],
            tokens=tokens + sum(section.tokens for section in new.values()),
        )

    def beside_window(self, budget: int) -> Recall:
        """Core memory, summary and recall as one text, without the window. Only core blocks can exceed `budget`."""
        count, items = self._meter.count, self._snapshot.items
        core_memory = self._core_memory(items)
        _, earlier = self._earlier(int((budget - count(core_memory)) * self._options.shares.summary))
        preamble = _lines(core_memory, earlier)
        cap = self._recall_cap - (count(core_memory) - count(self._blocks))
        self.recall = self.recaller.recall(items, min(budget - count(preamble), cap))
        self._conversation.cache.recall = self.recall
        sent = self.recall.sections
        text = _lines(preamble, *(sections.untagged(section.text) for section in sent))
        return replace(self._contents(sent), text=text, tokens=count(text))

    def explain(self, id: str) -> Explanation:
        recall, items = self.recaller.previous, self._snapshot.items
        if recall is None or recall.request is None or not self._snapshot.follows(recall.epochs):
            asked = items[: (turn_start(messages_of(items)) or 0) + 1]
            free = self._room - window.size(asked) - self._cost(self._earlier(self._summary_share)[1])
            budget = min(max(free, self._recall_share), self._recall_cap)
            recall = self.recaller.recall(asked, budget - self._settled_tokens(asked))
        return self.recaller.explain(recall, [id])[id]

    def page(self) -> list[Item]:
        """Evict what must leave the window, and return what stays."""
        snapshot, history = self._snapshot, self._snapshot.history
        if self._room <= 0:
            return snapshot.items
        if history is not None and (len(snapshot.items) == len(history) or not self._overflows(history)):
            items, self._shows_summary = history, False
        else:
            items = window.well_formed(snapshot.items)
        # The window may borrow what summary and recall leave unused. When it must shrink, it shrinks to its own share.
        if self._overflows(items) and self._overflows(items, self._free_for_window(items)):
            items, self._shows_summary = window.page(items, self._window_share, self._options.policy), True
        if items is not history:
            staying = set(items)
            self.evict([item for item in snapshot.items if item not in staying])
        return items

    def evict(self, items: Sequence[Item]) -> None:
        if any(item.seq for item in items):
            budget = max(self._summary_share - self._cost(sections.summary(" ")), 0)
            self._snapshot.thread = self._conversation.evict(items, budget)

    def _fitted(self, items: list[Item], cut: bool) -> tuple[list[Item], int]:
        """The window, cut if its one turn is too long, and its tokens. Only with `cut` is the user's message cut."""
        tokens, room = window.size(items), self._room - self._standing_room()
        if tokens <= room or not items:
            return items, tokens
        question, share = items[0], max(self._window_share, 0)
        if cut:
            items = window.cut_to_fit(items, share, room)
        else:
            blank = question.showing(Message(role="user"))  # so that only the rest of the turn is cut
            items = [question, *window.cut_to_fit([blank, *items[1:]], share, room)[1:]]
        if items[0] is not question:
            logger.warning("The user's message is cut from %d tokens to fit the prompt's budget", question.tokens)
        return items, window.size(items)

    def _standing_room(self) -> int:
        """The tokens that the profile and rules take, at the prompt's head and beside the user's message together."""
        items = self._snapshot.items
        return self._settled_tokens(items) + self._cost(sections.recalled("", self.recaller.recent(items)))

    def _settled_tokens(self, items: Sequence[Item]) -> int:
        return self._cost(self._core_memory(items)) - self._cost(self._blocks)

    def _core_memory(self, items: Sequence[Item]) -> str:
        return sections.core_memory(self._snapshot.blocks, self.recaller.settled(items))

    def _earlier(self, budget: int) -> tuple[str, str]:
        """The summary's text, and its prompt section, which also lists the credentials that have left the window."""
        thread = self._snapshot.thread
        if not self._shows_summary or thread is None:
            return "", ""
        credentials = ""
        for line in (
            self._conversation.evicted_credentials()[:_MOST_CREDENTIALS_SHOWN] if self._snapshot.credentials else []
        ):
            longer = _lines(credentials or sections.CREDENTIALS_HEADING, line)
            credentials = longer if self._meter.count(longer) <= budget // 2 else credentials
        if not (thread.summaries or thread.excerpts or credentials):
            return "", ""
        cached = self._conversation.cache.derived.summaries
        key = (budget, credentials, *(part["text"] for part in (*thread.summaries[-1:], *thread.excerpts)))
        text = cached.get(key)
        if text is None:
            if len(cached) >= _SUMMARIES_CACHED:
                cached.clear()
            text = cached[key] = self._summary(budget, credentials)
        section = sections.summary(_lines(text, credentials))
        return (text, section) if text or self._cost(section) <= budget else ("", "")

    def _summary(self, budget: int, credentials: str) -> str:
        """The longest summary that fits. Token counts do not add up when texts are joined, so all of it is counted."""
        for room in range(budget - self._cost(sections.summary(f" {credentials}")), 0, -2):
            text = summary.summary_text(self._snapshot.thread, room, self._meter.count)
            if self._cost(sections.summary(_lines(text, credentials))) <= budget:
                return text
        return ""

    def _contents(self, sent: Sequence[Section]) -> Recall:
        """The notes and facts that these sections show, with the profile and rules."""
        standing = {fact.id: fact for fact in (*self.recaller.standing.facts, *sent[0].standing)}
        facts = [fact.as_fact(self._conversation.scope) for fact in standing.values()]
        parts = [section.recalled.recall for section in sent]
        return Recall(
            notes=[note for part in parts for note in part.notes],
            hits=[hit for part in parts for hit in part.hits],
            facts=facts + [fact for part in parts for fact in part.facts],
        )

    def _additions(self, messages: Sequence[Message]) -> dict[int, Section]:
        """What was recalled for the turn's tool results, by the position of each."""
        waiting, found = dict(self.recall.additions), {}
        call_ids = {call_id for call_id, _ in waiting}
        for position in reversed(range(len(messages))):
            message = messages[position]
            if not waiting or (message.role == "user" and not message.transient):
                break
            if message.role == "tool" and message.tool_call_id in call_ids and result_key(message) in waiting:
                found[position] = waiting.pop(result_key(message))
        return dict(reversed(found.items()))

    def _is_pressed(self, items: Sequence[Item], left: int) -> bool:
        """Whether the model should be warned that one more turn would push something out."""
        if not items or not 0 < self._warning_room <= left:
            return False
        return window.under_pressure(items, self._free_for_window(items), self._options.policy)

    def _free_for_window(self, items: Sequence[Item]) -> int:
        """The window's share, with what the summary and recall leave unused."""
        settled = self._settled_tokens(items)
        recalled = self.recaller.recall(items, self._recall_share - settled)
        summarized = self._cost(self._earlier(self._summary_share)[1])
        return self._room - settled - recalled.tokens - summarized - self._warning_room

    def _overflows(self, items: Sequence[Item], budget: int | None = None) -> bool:
        budget = self._window_share if budget is None else budget
        return self._options.budget is not None and window.overflows(items, budget, self._options.policy)


def _is_thinking(turn: Sequence[Message]) -> bool:
    """Whether the turn has signed thinking, and no final reply yet."""
    if not turn or turn[-1].is_final_reply:
        return False
    return any(message.has_signed_thinking for message in turn if not isinstance(message.content, str))


def _without_thinking(snapshot: Snapshot, *, except_turn: bool = False) -> Snapshot:
    """The snapshot without signed thinking, or with only that of the latest turn."""
    if all(isinstance(item.message.content, str) for item in snapshot.history or snapshot.items):
        return snapshot

    def strip(items: list[Item]) -> list[Item]:
        end = (turn_start(messages_of(items)) or 0) if except_turn else len(items)
        plain = [(item, item.without_thinking()) for item in items[:end]]
        return [new for old, new in plain if new is old or new.message.content or new.message.tool_calls] + items[end:]

    return replace(snapshot, items=strip(snapshot.items), history=snapshot.history and strip(snapshot.history))


def _goes_on_from(held: Held, turn: Sequence[Message], earlier: int, snapshot: Snapshot) -> bool:
    """Whether the turn has only gained steps since the held prompt, and nothing in that has been forgotten."""
    if len(turn) < len(held.turn) or not all(map(_says_the_same, turn, held.turn)):
        return False
    # A model that has just asked to forget something has it before it anyway, until its turn ends.
    calls = [call for step in turn[len(held.turn) :] for call in step.tool_calls]
    asked_to_forget = any(call["name"] == "memory_forget" for call in calls)
    return asked_to_forget or (earlier == held.earlier and snapshot.follows(held.epochs))


def _says_the_same(first: Message, second: Message) -> bool:
    return first is second or first == second or fingerprint(first) == fingerprint(second)


def _lines(*texts: str) -> str:
    return "\n".join(filter(None, texts))
