"""What a turn recalls: the profile and rules, notes for the user's message, and a little more after each tool result.

Within a tool loop, what the model has seen stays word for word, so that a provider's cache of it holds.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property

from amem._support.filters import Filters
from amem._support.messages import Message
from amem.conversation import sections
from amem.conversation.cache import ResultKey, Section, TurnRecall
from amem.conversation.context import Snapshot
from amem.conversation.history import Conversation
from amem.conversation.transcript import is_memory_result
from amem.conversation.window import Item, messages_of, turn_start
from amem.retrieval import standing
from amem.retrieval.candidates import Gathered, Reason
from amem.retrieval.packing import Recalled
from amem.retrieval.query import Request
from amem.storage.rows import FactRow
from amem.text import fields
from amem.text.speech import is_filler, without_thinking
from amem.types import Explanation

# In characters, of each end of a long text. A question often comes after the text that it is about.
_ENDS_OF_MESSAGE = 1000
_ENDS_OF_EARLIER_TURN = 300
_MESSAGES_LOOKED_BACK = 40
_ADDITION_TOKENS = 300
_SMALLEST_ADDITION = 50
# An agent with tools and tool notes keeps this share of its recall budget for what the results bring.
_SHARE_FOR_ADDITIONS = 0.1
_MOST_RESULTS_AT_ONCE = 4
# Below this budget, the date would take the room of a note.
_LEAST_BUDGET_FOR_DATE = 100


def result_key(result: Message) -> ResultKey:
    return result.tool_call_id, result.text[:_ENDS_OF_EARLIER_TURN]


class Recaller:
    """Recalls for one prompt. It searches once for each state of the window, and packs for each budget that is tried.

    `least` is the recall budget that every turn of the thread can count on, and `most` the most that this one can have.
    """

    def __init__(self, conversation: Conversation, snapshot: Snapshot, least: int, most: int) -> None:
        self.conversation = conversation
        self.snapshot = snapshot
        self.least = least
        self.most = most
        self.retriever = conversation.engine.retriever
        self.scope = conversation.scope
        self.options = conversation.options
        #: What the thread's last prompt recalled.
        self.previous = conversation.cache.recall
        self._cost = self.options.meter.section
        self._question: Item | None = None
        self._gathered: dict[Hashable, list[Gathered]] = {}

    @cached_property
    def standing(self) -> standing.Standing:
        """The profile and rules to show. They are chosen for a fixed budget, so they stay the same between turns."""
        asked = self._asked(self.snapshot.items)
        message = Message(role="user") if asked is None else self.snapshot.items[asked].message
        return standing.select(
            self.snapshot.standing,
            project=self.snapshot.project,
            speaker=None if message.delegated else message.name,
            now=message.at or datetime.now(UTC),
            budget=self.least,
            count=self.retriever.count,
        )

    def settled(self, items: Sequence[Item]) -> str:
        """The part of the profile and rules that heads the prompt."""
        return standing.render(self._split(items)[0], self.least)

    def recent(self, items: Sequence[Item]) -> str:
        """The part of the profile and rules that goes with the user's message."""
        return standing.render(self._split(items)[1], self.least)

    def recall(self, items: Sequence[Item], budget: int) -> TurnRecall:
        """What the turn that ends `items` recalls. In a tool loop it is the last step's recall, with additions."""
        asked = self._asked(items)
        question = None if asked is None else items[asked].message
        turn = question and question.text, self.snapshot.query, self.snapshot.project, tuple(self.options.also)
        in_loop = asked is not None and items[-1].message.role == "tool"
        found = self.previous
        is_held = found and found.turn == turn and self.snapshot.follows(found.epochs) and found.tokens <= budget
        if not (found and in_loop and is_held and self._shows_recent(found, items)):
            found = replace(self._first(items, asked, budget), turn=turn)
        return self._with_additions(found, items, budget) if in_loop else found

    def resume(self, window: Sequence[Message], budget: int) -> TurnRecall:
        """The turn's recall so far, plus what is recalled for the tool results that end a held prompt's `window`."""
        if self.previous is None or window[-1].role != "tool":
            return self.previous or TurnRecall()
        return self._with_additions(self.previous, self.snapshot.items, budget, window)

    def explain(self, recall: TurnRecall, ids: Collection[str]) -> dict[str, Explanation]:
        """Why `recall` showed or left out each of its candidates, and the notes and facts with these ids."""
        found = dict(recall.first.recalled.explanations)
        for section in recall.additions.values():
            found |= {id: each for id, each in section.recalled.explanations.items() if each.shown}
        for fact in self.standing.overflow:
            if fact.id not in found or not found[fact.id].shown:
                found[fact.id] = Explanation(shown=False, rank=None, score=0.0, why={}, reason=Reason.RULES_FULL.value)
        for fact in (*self.standing.facts, *recall.first.standing):
            found[fact.id] = Explanation(shown=True, rank=None, score=0.0, why={}, reason=Reason.STANDING.value)
        if recall.request and (missed := set(ids) - found.keys()):
            # The window may have gained a reply since.
            shown = (*recall.request.filters.except_messages, *(item.seq for item in self.snapshot.items if item.seq))
            request = replace(recall.request, filters=Filters(except_messages=shown))
            found |= self.retriever.explain_missed(self.scope, request, recall.budget, missed, self.options.also)
        return found

    def _asked(self, items: Sequence[Item]) -> int | None:
        """The position of the user's message. It is looked for once, since a turn can have a thousand steps."""
        if self._question in items:
            return items.index(self._question)
        asked = turn_start(messages_of(items))
        self._question = None if asked is None else items[asked]
        return asked

    def _split(self, items: Sequence[Item]) -> tuple[list[FactRow], list[FactRow]]:
        """The standing facts that are older than the window, and the recent ones.

        Recent ones go with the user's message, and so do not change the prompt's prefix. They move to its head with
        the next eviction, which changes the prefix anyway.
        """
        facts = self.standing.facts
        start = next((item.seq for item in items if item.seq), None) if facts else None
        recent = [fact for fact in facts if start is not None and fact.seq > start]
        return [fact for fact in facts if start is None or fact.seq <= start], recent

    def _shows_recent(self, recall: TurnRecall, items: Sequence[Item]) -> bool:
        """Whether a cached recall shows exactly the recent pinned facts and rules that hold now."""
        overflow = {fact.id for fact in self.standing.overflow}
        shown = {fact.id for fact in recall.first.standing} - overflow
        return shown == {fact.id for fact in self._split(items)[1]}

    def _first(self, items: Sequence[Item], asked: int | None, budget: int) -> TurnRecall:
        """Recall notes, facts and recent rules for the user's message, within `budget`."""
        request, count = self._request(items, asked), self.retriever.count
        has_tools = self.options.tool_schemas or any(item.message.tool_calls for item in items)
        if self.options.tool_notes and has_tools:
            budget = min(budget, int(self.most * (1 - _SHARE_FOR_ADDITIONS)) - count(self.settled(items)))
        today = request.today if budget >= _LEAST_BUDGET_FOR_DATE else None
        recent, recent_text = self._split(items)[1], self.recent(items)
        room = budget - self._cost(sections.recalled(" ", recent_text, today))
        recalled = Recalled()
        while room > 0:
            recalled = self.retriever.assemble(self.scope, self._gather(request), room)
            excess = self._cost(sections.recalled(recalled.timeline, recent_text, today)) - budget
            if excess <= 0:
                break
            room, recalled = room - excess, Recalled()
        shown = {fact.id for fact in recalled.recall.facts}
        overflow = [fact for fact in self.standing.overflow if fact.id not in shown]
        earlier = standing.earlier_rules(overflow, room - recalled.recall.tokens - 2, count)
        rules = "\n".join(filter(None, [earlier.text, recent_text]))
        is_dated = recalled.timeline or any(fact.expires for fact in self.standing.facts)
        text = sections.recalled(recalled.timeline, rules, today if is_dated else None)
        first = Section(text, self._cost(text), recalled, [*earlier.facts, *recent])
        first = first if first.tokens <= budget else Section()
        return TurnRecall(epochs=self.snapshot.epochs, request=request, budget=max(room, 0), first=first)

    def _gather(self, request: Request) -> list[Gathered]:
        key = tuple(request.filters.except_messages)
        if key not in self._gathered:
            chat = self.conversation.temporary
            own = chat.gather(self.retriever, request, self.most) if chat else []
            if any(candidate.in_last_session for each in own for candidate in each.candidates):
                request = replace(request, last_time=False)  # a temporary chat goes on from its own turns
            self._gathered[key] = self.retriever.gather(self.scope, request, self.most, self.options.also) + own
        return self._gathered[key]

    def _request(self, items: Sequence[Item], asked: int | None) -> Request:
        snapshot, timezone = self.snapshot, self.options.timezone
        message = Message(role="user") if asked is None else items[asked].message
        recent = items[: asked or 0][-_MESSAGES_LOOKED_BACK:]
        before = [item.message for item in recent if item.state != "withheld" and not item.message.transient]
        shown = items if asked is None or not snapshot.repeat else [items[asked]]
        now = message.at or datetime.now(UTC)
        text, earlier = snapshot.query, ["", "", ""]
        if text is None:
            text, earlier = sections.without_recalled(message.text), _earlier_turns(before or snapshot.unsent)
            # "Thanks" needs no memory. "OK" after a question is an answer, and needs what the question did.
            if is_filler(text) and "?" not in earlier[1]:
                text, earlier = "", ["", "", ""]
        is_new = all(is_filler(each.text) for each in before if each.role == "user")
        return Request(
            text=self._query(text, _ENDS_OF_MESSAGE),
            filters=Filters(except_messages=(*(item.seq for item in shown if item.seq), *snapshot.replaced)),
            project=snapshot.project,
            earlier=tuple(self._query(each, _ENDS_OF_EARLIER_TURN) for each in earlier) if any(earlier) else (),
            asker=message.name,
            today=(now.astimezone(timezone) if timezone else now).date(),
            rules=False,
            last_time=asked is not None and is_new and not message.delegated and snapshot.query != "",
            except_ids=frozenset(fact.id for fact in self.standing.facts),
        )

    def _with_additions(
        self, recall: TurnRecall, items: Sequence[Item], budget: int, window: Sequence[Message] = ()
    ) -> TurnRecall:
        """After each tool call, look for memories that match its results."""
        window = window or messages_of(items[-_MESSAGES_LOOKED_BACK:])
        last_call = next((at for at in reversed(range(len(window))) if window[at].tool_calls), 0)
        calls = {call["id"]: call for call in window[last_call].tool_calls}
        results = {result_key(result): result for result in window[last_call + 1 :][:_MOST_RESULTS_AT_ONCE]}
        for key, result in results.items():
            if key not in recall.tried and not is_memory_result(result, calls.get(result.tool_call_id)):
                section = self._addition(recall, items, result, budget - recall.tokens)
                recall = replace(recall, additions=recall.additions | {key: section}) if section else recall
        return replace(recall, tried=set(results), epochs=self.snapshot.epochs)

    def _addition(self, recall: TurnRecall, items: Sequence[Item], result: Message, left: int) -> Section | None:
        room = min(left - self._cost(sections.recalled(" ")), _ADDITION_TOKENS)
        if room < _SMALLEST_ADDITION or recall.request is None:
            return None
        value = fields.parsed(result.text)
        text = self._query(result.text if value is None else " ".join(fields.values(value)), _ENDS_OF_MESSAGE)
        if not text.strip():
            return None
        shown = [each.recalled.recall for each in recall.sections]
        ids = {note.id for part in shown for note in part.notes} | {fact.id for part in shown for fact in part.facts}
        # What this turn has stored since is in the prompt, or as a sub-agent's work, in a tool's result.
        asked = items[self._asked(items) or 0].seq
        earlier = Filters(except_messages=recall.request.filters.except_messages, before_seq=asked)
        request = Request(
            text=text,
            filters=earlier,
            project=self.snapshot.project,
            rules=False,
            is_result=True,
            except_ids=recall.request.except_ids | ids,
        )
        recalled = self.retriever.recall(self.scope, request, room, self.options.also)
        text = sections.recalled(recalled.timeline)
        return Section(text, self._cost(text), recalled) if 0 < self._cost(text) <= left else None

    def _query(self, text: str, characters: int) -> str:
        """Both ends of a text, without credentials, since a query goes to the embedder and to traces."""
        # It is masked with a margin, so that a credential that the cut would split is still recognized.
        masked = self.conversation.engine.db.mask(_ends(text, 2 * characters), self.snapshot.credentials)
        return _ends(masked, characters, last_first=True)


def _earlier_turns(messages: Sequence[Message]) -> list[str]:
    """The user's last message, the reply to it and the user's message before that. Any may be empty."""

    def latest(role: str, wanted: int) -> list[str]:
        found: list[str] = []
        for message in reversed(messages):
            if message.role == role and len(found) < wanted:
                text = without_thinking(sections.without_recalled(message.text))
                found += [text] if text.strip() and not is_filler(text) else []
        return found + [""] * (wanted - len(found))

    questions = latest("user", 2)
    return [questions[0], *latest("assistant", 1), questions[1]]


def _ends(text: str, characters: int, *, last_first: bool = False) -> str:
    if len(text) <= 2 * characters:
        return text
    ends = [text[:characters], text[-characters:]]
    return "\n".join(reversed(ends) if last_first else ends)
