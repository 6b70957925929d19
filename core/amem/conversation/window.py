"""The window: what its messages cost, which turns stay in it, and how a turn that is too long is cut.

A paging policy chooses the turns that leave. `page` adds the rules that hold whatever the policy says.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from amem._support.messages import Message, as_json, block_text
from amem._support.ports import TokenCounter
from amem._support.validation import Amount, parse
from amem.errors import BudgetError, InvalidInputError
from amem.storage.rows import State
from amem.storage.transcripts import Entry
from amem.text.tokens import largest_fitting
from amem.text.words import terms

# A turn that must shed steps sheds enough for several more, so that the prompt's prefix seldom changes.
_TARGET_WITHIN_TURN = 0.7
# The least size of the turn to come, as a share of the window.
_PRESSURE_MARGIN = 0.2
_ATTACHMENT_CUT = "[attachment cut]"
# The role and the separators that chat formats put around each message.
_MESSAGE_OVERHEAD = 4
_MEDIA = ("image", "audio", "video", "file", "document")
_CUT = "\n[… {:,} characters cut …]\n"
_MOST_CHARACTERS_PER_TOKEN = 16
# A list that is cut keeps a few items however small the room, and one more for every few characters allowed.
_FEWEST_ITEMS = 10
_CHARACTERS_PER_ITEM = 4
# The names of the fields in which providers keep a model's reasoning encrypted. The model does not read those as text.
_OPAQUE_FIELDS = ("signature", "encrypted")
# Claude's search results are encrypted too, but the model reads them, and they are billed on every later turn.
_CHARACTERS_PER_ENCRYPTED_TOKEN = 4
_ARGUMENT_FIELDS = ("input", "args", "arguments")


@dataclass(frozen=True)
class Meter:
    """Counts what a message costs in a prompt."""

    count: TokenCounter
    #: Providers bill an image by its size in pixels, not by the length of its encoding.
    media_tokens: int

    def message(self, message: Message) -> int:
        blocks = [message.content] if isinstance(message.content, str) else message.content
        calls = [[call["id"], call["name"], call["args"]] for call in message.tool_calls]
        extras = {name: value for name, value in (message.model_extra or {}).items() if value}
        others = filter(None, (calls, _readable(extras), message.name, message.tool_call_id))
        return _MESSAGE_OVERHEAD + sum(map(self._block, blocks)) + sum(map(self.json, others))

    def section(self, text: str) -> int:
        """The tokens of one of amem's own sections, as a message. An empty one is not sent, and costs 0."""
        return self.count(text) + _MESSAGE_OVERHEAD if text else 0

    def json(self, value: object) -> int:
        return self.count(value if isinstance(value, str) else json.dumps(as_json(value), ensure_ascii=False))

    def cut(self, messages: Sequence[Message], budget: int) -> list[Message] | None:
        """The messages with their longest texts cut in the middle, visibly, so that they fit. None if they cannot."""

        def fits(length: int) -> bool:
            return sum(self.message(_cut_message(message, length)) for message in messages) <= budget

        length = largest_fitting(budget * _MOST_CHARACTERS_PER_TOKEN, fits)
        return None if length is None else [_cut_message(message, length) for message in messages]

    def uncuttable(self, messages: Sequence[Message]) -> int:
        """What the messages cost with their texts cut as far as can be."""
        return sum(self.message(_cut_message(message, 0)) for message in messages)

    def _block(self, block: str | dict[str, Any]) -> int:
        text = block_text(block)
        if text is not None:
            return self.count(text)
        assert isinstance(block, dict)
        is_media = any(kind in str(block.get("type") or list(block)) for kind in _MEDIA)
        if is_media:
            return self.media_tokens
        return self.json(_readable(block)) + _search_result_characters(block) // _CHARACTERS_PER_ENCRYPTED_TOKEN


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
    def state(self) -> State | None:
        return self.entry.state if self.entry else None

    @property
    def tokens(self) -> int:
        if self.counted is None:
            self.counted = self.meter.message(self.message)
        return self.counted

    def showing(self, message: Message) -> "Item":
        """A copy of this item that shows `message` instead."""
        return Item(message, self.meter, self.entry, 0 if self.counted == 0 else None)

    def without_thinking(self) -> "Item":
        if self._plain is None:
            plain = self.message.without_signed_thinking()
            self._plain = self if plain is self.message else self.showing(plain)
        return self._plain


#: A message, or a message that calls tools together with all their results.
Step: TypeAlias = list[Item]


@dataclass(frozen=True, eq=False)
class Turn:
    """A user message with the replies and tool traffic that follow it."""

    messages: tuple[Message, ...] = field(repr=False)
    tokens: int

    @property
    def text(self) -> str:
        return "\n".join(message.text for message in self.messages)

    @property
    def pinned(self) -> bool:
        """Whether any of its messages has `metadata={"pinned": True}`."""
        return any(message.metadata.get("pinned") is True for message in self.messages)


class PagingPolicy(Protocol):
    def __call__(self, queue: Sequence[Turn], budget: int, /) -> Iterable[Turn]:
        """The turns that leave a window of `budget` tokens. `queue` is oldest first.

        It must be pure, since it is also asked what it would do. Whatever it returns, the newest turn stays, and
        the oldest turns leave until the window fits.
        """


@dataclass(frozen=True, kw_only=True)
class FifoPolicy:
    """Once the window passes `trigger`, the oldest turns leave until it is within `target`.

    An int is a number of tokens, a float a share of the window's budget. The gap between the two keeps the prompt's
    prefix stable, and summary calls rare.
    """

    trigger: float = 1.0
    target: float = 0.7

    def __post_init__(self) -> None:
        for name, size in (("trigger", self.trigger), ("target", self.target)):
            if parse(Amount, size, name) > 1 and isinstance(size, float):
                raise InvalidInputError(f"{name} must be a whole number of tokens or a share up to 1.0")
        if type(self.trigger) is type(self.target) and self.target > self.trigger:
            raise InvalidInputError("target must not be above trigger")

    def __call__(self, queue: Sequence[Turn], budget: int, /) -> list[Turn]:
        trigger = _tokens(self.trigger, budget)
        target = min(_tokens(self.target, budget), trigger)
        size = sum(turn.tokens for turn in queue)
        if size <= trigger:
            return []
        leaving = []
        for turn in self._leaving_order(queue):
            if size <= target:
                break
            leaving.append(turn)
            size -= turn.tokens
        return leaving

    def _leaving_order(self, queue: Sequence[Turn]) -> Sequence[Turn]:
        return queue[:-1]


def _tokens(size: float, budget: int) -> float:
    return min(size * budget if isinstance(size, float) else size, budget)


@dataclass(frozen=True, kw_only=True)
class RelevancePolicy(FifoPolicy):
    """Like FIFO, but turns that share words with the newest one stay longer, and pinned turns longest."""

    def _leaving_order(self, queue: Sequence[Turn]) -> Sequence[Turn]:
        asked = set(terms(queue[-1].text))
        shared = [asked.intersection(terms(turn.text)) for turn in queue[:-1]]
        # A word that most turns have says little about any of them.
        doc_freq = {term: sum(term in each for each in shared) for term in asked}

        def priority(position: int) -> tuple[bool, float]:
            relevance = sum(1 / doc_freq[term] for term in shared[position])
            return queue[position].pinned, relevance + position / len(queue)

        return [queue[position] for position in sorted(range(len(shared)), key=priority)]


def checked_policy(policy: PagingPolicy | None) -> PagingPolicy:
    if policy is not None and (not callable(policy) or isinstance(policy, type)):
        raise InvalidInputError("policy must be a function or an object such as FifoPolicy()")
    return policy or FifoPolicy()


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
    """The items as turns of steps, without what no provider accepts: opening replies, and unpaired calls or results."""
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
    """The positions of the turns that the policy evicts. Anything else that it returns is ignored."""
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
    """Whether one more sizable turn would cause an eviction."""
    queue = _queue(_turns(items))
    likely_sizes = [int(size(items) * _PRESSURE_MARGIN), *(turn.tokens for turn in queue[-2:])]
    coming = Turn((Message(role="user"),), max(likely_sizes))
    return size(items) + coming.tokens > budget or bool(_chosen(policy, [*queue, coming], budget))


def page(items: Sequence[Item], budget: int, policy: PagingPolicy) -> list[Item]:
    """The items that stay in the window. Only the newest user message and its turn's last step may exceed `budget`."""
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
    """The message with its text and the names of its calls, without attachments, reasoning or arguments."""
    if message.has_signed_thinking:
        return message
    content = message.text or (_ATTACHMENT_CUT if message.role == "tool" and message.content else "")
    calls = [{**call, "args": {}} for call in message.tool_calls]
    return message.model_copy(update={"content": content, "tool_calls": calls})


def _search_result_characters(value: Any) -> int:
    if isinstance(value, dict):
        own = value.get("encrypted_content") if value.get("type") == "web_search_result" else None
        return len(own) if isinstance(own, str) else _search_result_characters(list(value.values()))
    return sum(map(_search_result_characters, value)) if isinstance(value, list) else 0


def _readable(value: Any) -> Any:
    """`value` without signatures and encrypted fields. Tool arguments are kept whole, whatever their names."""
    if isinstance(value, list):
        return [_readable(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "redacted_thinking":
        return {}
    return {
        name: item if name in _ARGUMENT_FIELDS else _readable(item)
        for name, item in value.items()
        if not any(word in str(name).lower() for word in _OPAQUE_FIELDS)
    }


def _cut_message(message: Message, length: int) -> Message:
    content = (
        _cut_strings(message.content, length)
        if isinstance(message.content, str)
        else [_cut_block(block, length) for block in message.content]
    )
    calls = [{**call, "args": _cut_strings(call["args"], length)} for call in message.tool_calls]
    if content == message.content and calls == message.tool_calls:
        return message
    return message.model_copy(update={"content": content, "tool_calls": calls})


def _cut_block(block: str | dict[str, Any], length: int) -> Any:
    if isinstance(block, str):
        return _cut_strings(block, length)
    text = block_text(block)
    if text is not None:
        return {**block, "text": _cut_strings(text, length)}
    if block.get("type") == "tool_use" and "input" in block:  # Anthropic repeats a call's arguments here
        return {**block, "input": _cut_strings(block["input"], length)}
    return block


def _cut_strings(value: Any, length: int) -> Any:
    """`value` with each long string and list in it cut separately, so that tool arguments stay valid JSON."""
    if isinstance(value, dict):
        return {key: _cut_strings(item, length) for key, item in value.items()}
    if isinstance(value, list):
        most = _FEWEST_ITEMS + length // _CHARACTERS_PER_ITEM
        rest = [f"[… {len(value) - most:,} items cut …]"] if len(value) > most else []
        return [_cut_strings(item, length) for item in value[:most]] + rest
    if not isinstance(value, str) or len(value) <= length + len(_CUT):
        return value
    tail = length // 3  # a question often comes after the text that it is about
    return value[: length - tail] + _CUT.format(len(value) - length) + value[len(value) - tail :]
