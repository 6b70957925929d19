"""Signed thinking. Claude refuses a thinking block if anything before it differs from the prompt that produced it.

amem's prompt changes from turn to turn, so earlier turns' blocks are left out, which the API allows. The blocks of the
turn in progress must go back, so while a turn has any, its prompt is held: it only grows at the end.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from amem._support.messages import Message
from amem.conversation.context import Context, Epochs, Snapshot
from amem.conversation.meter import Meter
from amem.conversation.recognition import fingerprint
from amem.conversation.window import Item, messages_of, turn_start

# Claude's limit is 200,000 tokens or more, and the default budget of an agent leaves 15% of it free.
_MOST_TOKENS_OVER_BUDGET = 16_000


def is_in_progress(turn: Sequence[Message]) -> bool:
    """Whether the turn has signed thinking, and no final reply yet."""
    if not turn or turn[-1].is_final_reply:
        return False
    return any(message.has_signed_thinking for message in turn if not isinstance(message.content, str))


def stripped(snapshot: Snapshot, *, except_turn: bool = False) -> Snapshot:
    """The snapshot without signed thinking, or with only that of the latest turn."""
    if all(isinstance(item.message.content, str) for item in snapshot.history or snapshot.items):
        return snapshot

    def strip(items: list[Item]) -> list[Item]:
        end = (turn_start(messages_of(items)) or 0) if except_turn else len(items)
        plain = [(item, item.without_thinking()) for item in items[:end]]
        return [new for old, new in plain if new is old or new.message.content or new.message.tool_calls] + items[end:]

    return replace(snapshot, items=strip(snapshot.items), history=snapshot.history and strip(snapshot.history))


@dataclass(frozen=True)
class Held:
    """The latest prompt of a turn, with what it was made from."""

    context: Context
    #: The turn's messages so far.
    turn: Sequence[Message]
    #: How many messages the caller's history had before the turn.
    earlier: int
    epochs: Epochs

    def steps_since(self, turn: Sequence[Message], earlier: int, snapshot: Snapshot) -> list[Message] | None:
        """What the turn has gained since this prompt. None if the prompt must not be used again."""
        seen, steps = turn[: len(self.turn)], list(turn[len(self.turn) :])
        if len(seen) != len(self.turn) or not all(map(_says_the_same, seen, self.turn)):
            return None
        # A model that has just asked to forget something has it before it anyway, until its turn ends.
        asked_to_forget = any(call["name"] == "memory_forget" for step in steps for call in step.tool_calls)
        if (earlier != self.earlier or not snapshot.follows(self.epochs)) and not asked_to_forget:
            return None
        return steps


def _says_the_same(first: Message, second: Message) -> bool:
    return first is second or first == second or fingerprint(first) == fingerprint(second)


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
