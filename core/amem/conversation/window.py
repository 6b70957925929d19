"""The window: which turns stay in a prompt, and the rules that hold whatever the paging policy says."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from amem._support.messages import Message
from amem.conversation.meter import Meter
from amem.conversation.policies import PagingPolicy, Turn
from amem.errors import BudgetError, InvalidInputError
from amem.storage.transcripts import Entry

# A turn that must shed steps sheds enough for several more, so that the prompt's prefix seldom changes.
_TARGET_WITHIN_TURN = 0.7
# The least size of the turn to come, as a share of the window.
_PRESSURE_MARGIN = 0.2
_ATTACHMENT_CUT = "[attachment cut]"


@dataclass(slots=True, eq=False, repr=False)
class Item:
    """A message as a prompt shows it. Items are kept between prompts, so that each is counted only once."""

    message: Message
    meter: Meter
    #: What the transcript has of it, if anything.
    entry: Entry | None = None
    #: Its tokens, once they are counted. A message that the caller puts in the prompt itself has 0.
    counted: int | None = None
    _plain: "Item | None" = None

    @property
    def seq(self) -> int | None:
        return (self.entry.seq or None) if self.entry else None

    @property
    def tokens(self) -> int:
        if self.counted is None:
            self.counted = self.meter.message(self.message)
        return self.counted

    def showing(self, message: Message) -> "Item":
        """The same item with another text."""
        return Item(message, self.meter, self.entry, 0 if self.counted == 0 else None)

    def without_thinking(self) -> "Item":
        if self._plain is None:
            plain = self.message.without_signed_thinking()
            self._plain = self if plain is self.message else self.showing(plain)
        return self._plain


#: A message, or a message that calls tools together with all their results.
Step: TypeAlias = list[Item]


def turn_start(messages: Sequence[Message]) -> int | None:
    """The position of the user message that is being answered. A notice that middleware added after it is not one."""
    roles = [message.role for message in reversed(messages)]
    if "user" not in roles:
        return None
    latest = len(messages) - 1 - roles.index("user")
    for position in reversed(range(latest + 1)):
        message = messages[position]
        if message.is_final_reply:
            break
        if message.role == "user" and not message.transient:
            return position
    return latest


def messages_of(items: Iterable[Item]) -> list[Message]:
    return [item.message for item in items]


def size(items: Iterable[Item]) -> int:
    return sum([item.counted or item.tokens for item in items])


def _flat(steps: Iterable[Step]) -> list[Item]:
    return [item for step in steps for item in step]


def _turns(items: Sequence[Item]) -> list[list[Step]]:
    """Leaves out what no provider accepts: replies before any user message, and calls or results without partner."""
    steps: list[Step] = []
    unanswered: dict[str | None, list[Step]] = {}
    for item in items:
        if item.message.role != "tool":
            steps.append([item])
            for call in item.message.tool_calls:
                unanswered.setdefault(call["id"], []).append(steps[-1])
        elif unanswered.get(item.message.tool_call_id):
            unanswered[item.message.tool_call_id].pop().append(item)
    turns: list[list[Step]] = []
    for step in steps:
        first = step[0].message
        is_notice = first.transient and turns and not turns[-1][-1][0].message.is_final_reply
        if first.role == "user" and not is_notice:
            turns.append([step])
        elif turns and (len(step) > len(first.tool_calls) or step is steps[-1]):  # the last step's results may yet come
            turns[-1].append(step)
    return turns


def well_formed(items: Sequence[Item]) -> list[Item]:
    return [item for turn in _turns(items) for item in _flat(turn)]


def _queue(turns: Sequence[list[Step]]) -> list[Turn]:
    return [Turn(tuple(item.message for item in _flat(turn)), size(_flat(turn))) for turn in turns]


def _chosen(policy: PagingPolicy, queue: Sequence[Turn], budget: int) -> set[int]:
    """The positions of the turns that the policy sends away. Anything else that it returns is ignored."""
    if len(queue) < 2:
        return set()
    try:
        answer = policy(tuple(queue), budget)
        chosen = list(answer) if isinstance(answer, Iterable) else []
    except Exception as error:
        raise InvalidInputError(f"the paging policy raised {type(error).__name__}; the messages are stored") from error
    identities = set(map(id, chosen))
    return {position for position, turn in enumerate(queue[:-1]) if id(turn) in identities}


def overflows(items: Sequence[Item], budget: int, policy: PagingPolicy) -> bool:
    used = 0
    for item in reversed(items):  # stops early, so that a long history is not counted in full
        used += item.tokens
        if used > budget:
            return True
    return bool(_chosen(policy, _queue(_turns(items)), budget))


def under_pressure(items: Sequence[Item], budget: int, policy: PagingPolicy) -> bool:
    """Whether one more sizable turn would push something out."""
    queue = _queue(_turns(items))
    likely_sizes = [int(size(items) * _PRESSURE_MARGIN), *(turn.tokens for turn in queue[-2:])]
    coming = Turn((Message(role="user"),), max(likely_sizes))
    return size(items) + coming.tokens > budget or bool(_chosen(policy, [*queue, coming], budget))


def page(items: Sequence[Item], budget: int, policy: PagingPolicy) -> list[Item]:
    """What stays. Only the newest user message and the last step of its turn may still exceed the budget."""
    turns = _turns(items)
    if not turns:
        return []
    queue = _queue(turns)
    leaving = _chosen(policy, queue, budget)
    used = sum(turn.tokens for position, turn in enumerate(queue) if position not in leaving)
    for position, turn in enumerate(queue[:-1]):
        if used > budget and position not in leaving:
            leaving.add(position)
            used -= turn.tokens
    newest = turns[-1]
    if used > budget:
        while used > budget * _TARGET_WITHIN_TURN and len(newest) > 2:
            used -= size(newest.pop(1))
    return [item for position, turn in enumerate(turns) if position not in leaving for item in _flat(turn)]


def cut_to_fit(items: Sequence[Item], *budgets: int) -> list[Item]:
    """Cut the newest turn's messages to the first of `budgets` that allows it.

    The current step always stays, since a model that cannot see its call would make it again. If need be it keeps only
    its outline, and if even that is too much, it passes the budget.
    """
    meter, messages = items[0].meter, messages_of(items)
    outline = [messages[0], *map(_outline, messages[1:])]
    attempts = [(candidate, budget) for candidate in (messages, outline) for budget in budgets]
    if meter.uncuttable(messages[:1]) <= budgets[-1]:
        attempts.append((outline, meter.uncuttable(outline) + budgets[0]))
    for candidate, budget in attempts:
        cut = meter.cut(candidate, budget)
        if cut is not None:
            return [item if new is item.message else item.showing(new) for item, new in zip(items, cut, strict=True)]
    raise BudgetError(
        f"the newest message cannot be cut to the {budgets[-1]} tokens that the system message, core blocks and tool "
        "schemas leave (images and other attachments are never cut); raise the budget"
    )


def _outline(message: Message) -> Message:
    """Its text and the names of its calls, without attachments, reasoning or arguments."""
    if message.has_signed_thinking:
        return message
    content = message.text or (_ATTACHMENT_CUT if message.role == "tool" and message.content else "")
    calls = [{**call, "args": {}} for call in message.tool_calls]
    return message.model_copy(update={"content": content, "tool_calls": calls})
