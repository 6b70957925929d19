"""Signed thinking. Claude refuses a thinking block if anything before it differs from the prompt that produced it.

amem's prompt changes from turn to turn, so earlier turns' blocks are left out, which the API allows. The blocks of the
turn in progress must go back, so while a turn has any, its prompt is held: it only grows at the end.
"""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from amem._support.concurrency import fork_safe_lock
from amem._support.messages import Message
from amem.conversation.context import Context
from amem.conversation.meter import Meter
from amem.conversation.transcript import fingerprint

# Claude's limit is 200,000 tokens or more, and the default budget of an agent leaves 15% of it free.
_MOST_TOKENS_OVER_BUDGET = 16_000
# Only turns that never got their reply stay behind.
_MOST_THREADS_HELD = 1000


def turn_start(messages: Sequence[Message]) -> int:
    """The position of the latest user message."""
    return max((position for position, message in enumerate(messages) if message.role == "user"), default=0)


def is_in_progress(messages: Sequence[Message]) -> bool:
    """Whether the latest turn has signed thinking, and no final reply yet."""
    turn = messages[turn_start(messages) :]
    is_answered = bool(turn) and turn[-1].is_final_reply
    return not is_answered and any(message.has_signed_thinking for message in turn)


@dataclass(frozen=True)
class Held:
    """The latest prompt of a turn, with what it was made from."""

    context: Context
    #: The fingerprints of the turn's messages so far.
    turn: list[str]
    #: How many messages the caller's history had before the turn.
    earlier: int
    #: Changes when the scope forgets something.
    epoch: Hashable

    def steps_since(self, turn: Sequence[Message], earlier: int, epoch: Hashable) -> list[Message] | None:
        """What the turn has gained since this prompt. None if the prompt must not be used again."""
        seen, steps = turn[: len(self.turn)], list(turn[len(self.turn) :])
        if earlier != self.earlier or list(map(fingerprint, seen)) != self.turn:
            return None
        # A model that has just asked to forget something has it before it anyway, until its turn ends.
        asked_to_forget = any(call["name"] == "memory_forget" for step in steps for call in step.tool_calls)
        if epoch != self.epoch and not asked_to_forget:
            return None
        return steps


def extended(context: Context, steps: Sequence[Message], meter: Meter, budget: int | None) -> Context | None:
    """The prompt with `steps` at its end. None if that would pass the budget by too much."""
    results = [step for step in steps if step.role == "tool"]
    cut = None if budget is None else meter.cut(results, budget)
    if cut is not None:
        shortened = iter(cut)
        steps = [next(shortened) if step.role == "tool" else step for step in steps]
    tokens = context.tokens + sum(map(meter.message, steps))
    if budget is not None and tokens > budget + _MOST_TOKENS_OVER_BUDGET:
        return None
    return replace(context, messages=[*context.messages, *steps], window=[*context.window, *steps], tokens=tokens)


class HeldPrompts:
    """The prompts of this process's turns in progress. One thread has several if several agents work on it."""

    def __init__(self) -> None:
        self._lock = fork_safe_lock()
        self._by_thread: OrderedDict[Hashable, dict[Hashable, Held]] = OrderedDict()

    def get(self, thread: Hashable, agent: Hashable) -> Held | None:
        with self._lock:
            return self._by_thread.get(thread, {}).get(agent)

    def keep(self, thread: Hashable, agent: Hashable, held: Held) -> None:
        with self._lock:
            self._by_thread.setdefault(thread, {})[agent] = held
            self._by_thread.move_to_end(thread)
            if len(self._by_thread) > _MOST_THREADS_HELD:
                self._by_thread.popitem(last=False)

    def release(self, thread: Hashable) -> None:
        with self._lock:
            self._by_thread.pop(thread, None)
