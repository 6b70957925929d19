"""What is recalled for a turn: once for the user's message, and a little more after each tool result.

Within a tool loop, what the model has seen stays word for word, so that a provider's cache of it holds.
"""

from collections import OrderedDict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, tzinfo

from amem._support import validation
from amem._support.concurrency import fork_safe_lock
from amem._support.filters import Filters
from amem._support.messages import Message
from amem.conversation import sections
from amem.conversation.calls import is_memory_result
from amem.conversation.meter import MESSAGE_OVERHEAD
from amem.conversation.transcript import fingerprint
from amem.conversation.window import Item
from amem.retrieval.candidates import Gathered
from amem.retrieval.packing import Recalled
from amem.retrieval.query import Request
from amem.retrieval.retriever import Retriever
from amem.text import fields
from amem.text.speech import is_filler, without_thinking
from amem.types import Explanation

# In characters, of each end of a long text. A question often comes after the text that it is about.
_ENDS_OF_MESSAGE = 1000
_ENDS_OF_EARLIER_TURN = 300
_MESSAGES_LOOKED_BACK = 40
_ADDITION_TOKENS = 300
_SMALLEST_ADDITION = 50
# With tool notes on, this share of a recall budget waits for what the tools' results bring.
_SHARE_FOR_ADDITIONS = 0.1
_MOST_RESULTS_AT_ONCE = 4
# Below this budget, the date would take the room of a note.
_LEAST_BUDGET_FOR_DATE = 100
_TURNS_KEPT = 256


@dataclass(frozen=True, repr=False)
class Section:
    text: str = ""
    recalled: Recalled = field(default_factory=Recalled)


@dataclass(frozen=True, kw_only=True, repr=False)
class TurnRecall:
    #: Equal while the turn is the same; and while nothing has been withdrawn.
    turn: Hashable = None
    epochs: Hashable = None
    request: Request | None = None
    budget: int = 0
    first: Section = Section()
    #: By the fingerprint of each tool result that has been looked at. Most bring nothing.
    additions: dict[str, Section] = field(default_factory=dict)

    @property
    def sections(self) -> list[Section]:
        return [self.first, *self.additions.values()]

    def explanation(self, id: str) -> Explanation | None:
        found = [section.recalled.explanations[id] for section in self.sections if id in section.recalled.explanations]
        return next((each for each in found if each.shown), self.first.recalled.explanations.get(id))


class LatestRecalls:
    """The latest recall of each recent thread of this process."""

    def __init__(self) -> None:
        self._recalls: OrderedDict[Hashable, TurnRecall] = OrderedDict()
        self._lock = fork_safe_lock()

    def get(self, thread: Hashable) -> TurnRecall | None:
        return self._recalls.get(thread)

    def keep(self, thread: Hashable, recall: TurnRecall) -> None:
        with self._lock:
            self._recalls[thread] = recall
            self._recalls.move_to_end(thread)
            if len(self._recalls) > _TURNS_KEPT:
                self._recalls.popitem(last=False)


@dataclass(frozen=True, kw_only=True, repr=False)
class Asking:
    """How one prompt asks for memories."""

    scope: str
    also: Sequence[str] = ()
    timezone: tzinfo | None = None
    awaits_results: bool = False
    #: The caller's own query, in place of the conversation.
    query: str | None = None
    #: What the window shows may be recalled too.
    repeat: bool = False
    #: The thread's turns before the window, for a client that sends only the newest message.
    unsent: Sequence[Message] = ()
    #: Messages of this turn, such as a sub-agent's, which a tool's result must not bring back.
    meanwhile: Sequence[int] = ()
    #: Of the scope and of each in `also`.
    epochs: Hashable = None


class Recaller:
    """Serves one prompt. It gathers once for each state of the window, and packs for each budget that is tried."""

    def __init__(self, retriever: Retriever, asking: Asking, most: int, previous: TurnRecall | None) -> None:
        self._retriever = retriever
        self._asking = asking
        self._most = most
        self._previous = previous
        self._gathered: dict[Hashable, list[Gathered]] = {}

    def recall(self, items: Sequence[Item], budget: int) -> TurnRecall:
        asked = max((position for position, item in enumerate(items) if item.message.role == "user"), default=None)
        turn = self._turn(None if asked is None else items[asked])
        steps = [] if asked is None else [item.message for item in items[asked + 1 :]]
        in_loop = bool(steps) and steps[-1].role == "tool"
        held = self._previous
        if in_loop and held and (held.turn, held.epochs) == (turn, self._asking.epochs) and self.cost(held) <= budget:
            found = held
        else:
            found = self._first(self._request(items, asked), budget, turn)
        return self._with_additions(found, items, steps, budget) if in_loop else found

    def resume(self, items: Sequence[Item], window: Sequence[Message], budget: int) -> TurnRecall:
        """The turn's recall so far, with what the results that end `window` bring."""
        if self._previous is None or window[-1].role != "tool":
            return self._previous or TurnRecall()
        return self._with_additions(self._previous, items, window, budget)

    def explain(self, id: str, up_to_request: Sequence[Item], items: Sequence[Item], budget: int) -> Explanation:
        latest = self._previous
        if latest is None or latest.request is None or latest.epochs != self._asking.epochs:
            latest = self.recall(up_to_request, budget)
        return latest.explanation(validation.name(id, "the id")) or self.explain_missed(latest, items, [id])[id]

    def explain_missed(self, recall: TurnRecall, items: Sequence[Item], ids: Collection[str]) -> dict[str, Explanation]:
        """`items` are the window as it is now, which may have gained a reply."""
        assert recall.request is not None
        shown = (*recall.request.filters.except_messages, *(item.seq for item in items if item.seq))
        request = replace(recall.request, filters=Filters(except_messages=shown))
        return self._retriever.explain_missed(self._asking.scope, request, recall.budget, ids, self._asking.also)

    def cost(self, recall: TurnRecall) -> int:
        return sum(self._cost(section.text) for section in recall.sections)

    def _request(self, items: Sequence[Item], asked: int | None) -> Request:
        asking = self._asking
        message = Message(role="user") if asked is None else items[asked].message
        before = [item.message for item in items[:asked]] if asked else []
        shown = items if asked is None or not asking.repeat else [items[asked]]
        now = message.at or datetime.now(UTC)
        is_new = all(is_filler(each.text) for each in before if each.role == "user")
        text = asking.query or ""
        earlier: tuple[str, ...] = ()
        if asking.query is None:
            text, earlier = _in_its_light(message, before or asking.unsent)
        return Request(
            text=_ends(text, _ENDS_OF_MESSAGE),
            filters=Filters(except_messages=tuple(item.seq for item in shown if item.seq)),
            earlier=earlier,
            asker=message.name,
            today=(now.astimezone(asking.timezone) if asking.timezone else now).date(),
            last_time=asked is not None and is_new and not message.delegated and asking.query != "",
        )

    def _turn(self, asked: Item | None) -> Hashable:
        message = asked and (asked.seq, fingerprint(asked.message))
        return message, self._asking.query, tuple(self._asking.also)

    def _first(self, request: Request, budget: int, turn: Hashable) -> TurnRecall:
        if self._asking.awaits_results:
            budget = min(budget, int(self._most * (1 - _SHARE_FOR_ADDITIONS)))
        today = request.today if budget >= _LEAST_BUDGET_FOR_DATE else None
        room = budget - self._cost(sections.recalled(" ", today=today))
        key = tuple(request.filters.except_messages)
        if room > 0 and key not in self._gathered:
            self._gathered[key] = self._retriever.gather(self._asking.scope, request, self._most, self._asking.also)
        while room > 0:
            recalled = self._retriever.assemble(self._asking.scope, self._gathered[key], room)
            text = sections.recalled(recalled.timeline, recalled.standing, today)
            excess = self._cost(text) - budget
            if excess <= 0:
                return TurnRecall(
                    turn=turn, epochs=self._asking.epochs, request=request, budget=room, first=Section(text, recalled)
                )
            room -= excess
        return TurnRecall(turn=turn, epochs=self._asking.epochs, request=request)

    def _with_additions(
        self, recall: TurnRecall, items: Sequence[Item], steps: Sequence[Message], budget: int
    ) -> TurnRecall:
        last_call = max((position for position, step in enumerate(steps) if step.tool_calls), default=0)
        calls = {call["id"]: call for call in steps[last_call].tool_calls}
        for result in steps[last_call + 1 :][:_MOST_RESULTS_AT_ONCE]:
            call = calls.get(result.tool_call_id)
            if fingerprint(result) not in recall.additions and not is_memory_result(result, call):
                section = self._addition(recall, items, result, budget - self.cost(recall))
                recall = replace(recall, additions=recall.additions | {fingerprint(result): section})
        return recall

    def _addition(self, recall: TurnRecall, items: Sequence[Item], result: Message, left: int) -> Section:
        room = min(left - self._cost(sections.recalled(" ")), _ADDITION_TOKENS)
        value = fields.parsed(result.text)
        text = _ends(result.text if value is None else " ".join(fields.values(value)), _ENDS_OF_MESSAGE)
        if room < _SMALLEST_ADDITION or not text.strip():
            return Section()
        request = Request(
            text=text,
            filters=Filters(except_messages=(*(item.seq for item in items if item.seq), *self._asking.meanwhile)),
            rules=False,
            is_result=True,
            except_ids=frozenset(note.id for section in recall.sections for note in section.recalled.recall.notes),
        )
        recalled = self._retriever.recall(self._asking.scope, request, room, self._asking.also)
        section = Section(sections.recalled(recalled.timeline), recalled)
        return section if self._cost(section.text) <= left else Section()

    def _cost(self, text: str) -> int:
        return self._retriever.count(text) + MESSAGE_OVERHEAD if text else 0


def _in_its_light(message: Message, before: Sequence[Message]) -> tuple[str, tuple[str, ...]]:
    """The message's text, and before it the last question, the last reply and the question before that."""
    text = sections.without_recalled(message.text)
    questions = [*_latest(before, "user"), "", ""]
    replies = [*_latest(before, "assistant"), ""]
    # "Thanks" needs no memory. "OK" after a question is an answer, and needs what the question did.
    if is_filler(text) and "?" not in replies[0]:
        return "", ()
    return text, (questions[0], replies[0], questions[1])


def _latest(messages: Sequence[Message], role: str) -> list[str]:
    """What that role said, newest first."""
    texts = (message.text for message in reversed(messages[-_MESSAGES_LOOKED_BACK:]) if message.role == role)
    said = (without_thinking(sections.without_recalled(text)) for text in texts)
    return [_ends(text, _ENDS_OF_EARLIER_TURN) for text in said if text.strip() and not is_filler(text)]


def _ends(text: str, characters: int) -> str:
    return f"{text[-characters:]}\n{text[:characters]}" if len(text) > 2 * characters else text
