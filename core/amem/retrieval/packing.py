"""Fills one token budget with the profile and the rules, and then with the passages that are worth most per token."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

from amem._support.ports import TokenCounter
from amem.retrieval import rendering, standing
from amem.retrieval.candidates import Candidate, Gathered, Reason, worth
from amem.settings import Ranking
from amem.storage.rows import FactRow, NoteRow
from amem.text.passages import Passage
from amem.text.tokens import clip, count_tokens
from amem.text.words import statement, terms
from amem.types import Explanation, Hit, Recall

_SMALLEST_ENTRY = 4
_SMALLEST_EXCERPT = 15
# The tokens of the colon after a label, and of the mark that may stand before the line.
_LINE_MARKS = 2
# A fact repeats its sources if they have this share of its terms.
_REPEATED_TERMS = 0.7
# In log odds, what a note loses once a fact that cites it is shown, and a fact once its sources are.
_COVERED = 3.5
_POOR = 1.5

#: A candidate, and the place of one of its passages.
Part = tuple[Candidate, int]


@dataclass(frozen=True, kw_only=True, repr=False)
class Recalled:
    """The result of a recall, with the reasons behind it. `standing` and `timeline` are the parts of `recall.text`."""

    recall: Recall = field(default_factory=Recall)
    #: The profile and the rules, which do not depend on the query.
    standing: str = ""
    timeline: str = ""
    #: The rank, score and shares of each candidate, by id.
    scores: dict[str, tuple[int | None, float, dict[str, float]]] = field(default_factory=dict)
    #: Why each candidate, rule and pinned fact was shown or left out, by id.
    reasons: dict[str, Reason] = field(default_factory=dict)
    #: The ids of the notes that are shown only in part.
    excerpted: frozenset[str] = frozenset()
    by_words_alone: bool = False

    @cached_property
    def explanations(self) -> dict[str, Explanation]:
        found = {}
        for id, reason in self.reasons.items():
            rank, score, why = self.scores.get(id) or (None, 0.0, {})
            found[id] = Explanation(shown=reason.is_shown, rank=rank, score=score, why=why, reason=reason.value)
        return found


def assemble(scope: str, gathered: Sequence[Gathered], budget: int, count: TokenCounter, ranking: Ranking) -> Recalled:
    """Pack and render the gathered rules, profile and candidates within `budget`. `gathered[0]` is `scope`'s own."""
    request = gathered[0].request
    held = [fact for each in gathered for fact in each.standing]
    always = standing.Standing()
    if request.rules and held:
        always = standing.select(
            held, project=request.project, speaker=request.asker, now=request.now, budget=budget, count=count
        )
    offered = [candidate for each in gathered for candidate in each.candidates]
    restating = _restating(offered, [*always.facts, *(fact for fact in held if fact.id in request.except_ids)])

    room, allowance = budget - always.tokens - bool(always.text), max(each.allowance for each in gathered)
    packer = Packer(scope, int(min(room, allowance)), count, ranking, restating)
    packer.fill([each for each in offered if each.barred is None and each not in restating])
    # The packer only adds up estimates, so its last choices are undone until the rendered text fits the budget.
    while True:
        shown = packer.shown()
        timeline = rendering.timeline(shown, scope)
        text = "\n".join(filter(None, [always.text, timeline]))
        if (tokens := count(text)) <= budget or not packer.undo():
            break
    ids = {each.source.id for each in shown}
    earlier = standing.earlier_rules(
        [fact for fact in always.overflow if fact.id not in ids], budget - tokens - 1, count
    )
    if earlier.text and count(longer := "\n".join(filter(None, [always.text, earlier.text, timeline]))) <= budget:
        timeline, text, tokens = "\n".join(filter(None, [earlier.text, timeline])), longer, count(longer)
    stands = [*always.facts, *(earlier.facts if earlier.text in text else ())]

    lacking = Reason.BUDGET if room <= allowance else Reason.THRESHOLD
    reasons = {id: reason for each in gathered for id, reason in each.unranked.items()}
    reasons |= {each.source.id: each.barred or packer.reasons.get(each, lacking) for each in offered}
    reasons |= dict.fromkeys((fact.id for fact in always.overflow), Reason.RULES_FULL)
    reasons |= {each.source.id: packer.reasons[each] for each in shown}
    reasons |= dict.fromkeys([*(fact.id for fact in stands), *(each.source.id for each in restating)], Reason.STANDING)
    excerpted = frozenset(each.source.id for each in shown if packer.is_partial(each))
    reasons |= {id: Reason.PASSAGES for id in excerpted if reasons[id] is Reason.MATCH}
    notes = [*(each for each in offered if each in restating and each.barred is None and request.rules), *shown]
    hits = [
        Hit(each.source.as_note(each.scope), each.score, each.why) for each in notes if isinstance(each.source, NoteRow)
    ]
    facts = [fact.as_fact(scope) for fact in stands]
    facts += [each.source.as_fact(each.scope) for each in shown if isinstance(each.source, FactRow)]
    return Recalled(
        recall=Recall(text, [hit.note for hit in hits], tokens, sorted(hits, key=lambda hit: -hit.score), facts),
        standing=always.text,
        timeline=timeline,
        scores={each.source.id: (each.rank, each.score, each.why) for each in offered},
        reasons=reasons,
        excerpted=excerpted,
        by_words_alone=gathered[0].by_words_alone,
    )


def _restating(offered: Sequence[Candidate], stands: Sequence[FactRow]) -> set[Candidate]:
    """The candidates that are among these rules and pinned facts, or say nothing more than one of them."""
    said = {statement(fact.text) for fact in stands}
    return {each for each in offered if said and len(each.passages) == 1 and statement(each.passages[0].text) in said}


class Packer:
    """Chooses the passages that fit in `room` tokens. `elsewhere` are candidates that the prompt shows already."""

    def __init__(self, scope: str, room: int, count: TokenCounter, ranking: Ranking, elsewhere: set[Candidate]) -> None:
        self._scope, self._room, self._count, self._ranking, self._elsewhere = scope, room, count, ranking, elsewhere
        self.reasons: dict[Candidate, Reason] = {}
        self._steps: list[list[Part]] = []
        self._taken: dict[Candidate, set[int]] = {}
        self._headings: set[str] = set()
        self._said: set[object] = set()
        self._sessions_with_a_person: set[str | None] = set()
        self._by_id: dict[str, Candidate] = {}
        #: By note id, the log odds of the best shown fact that cites it.
        self._cited: dict[str, float] = {}
        self._clipped: set[Candidate] = set()
        self._count_once = cache(count)
        self._label = cache(rendering.label)
        self._heading = cache(partial(rendering.heading, own_scope=scope))

    def fill(self, candidates: Sequence[Candidate]) -> None:
        """Take passages greedily, by worth per token, until the room is used up.

        A passage is first queued by its own length, and again once its full cost is known.
        """
        ranking = self._ranking

        def entries(number: int) -> list[tuple[float, int, int, bool]]:
            each = candidates[number]
            return [(-worth(odds, each.tokens[at], ranking), number, at, False) for at, odds in each.log_odds.items()]

        queue = [entry for number in range(len(candidates)) for entry in entries(number)]
        heapq.heapify(queue)
        best = queue[0] if queue else None
        while queue and self._room >= _SMALLEST_ENTRY:
            _, number, place, is_costed = heapq.heappop(queue)
            candidate = candidates[number]
            if place in self._taken.get(candidate, ()) or self._tokens(candidate, place) > self._room:
                continue
            if self._is_repeat(candidate, place):
                if candidate not in self._taken:
                    self.reasons[candidate] = Reason.REPEAT
                continue
            parts = self._with_context(candidate, place)
            cost = self._cost(parts)
            value = worth(candidate.log_odds[place] - _COVERED * self._is_covered(candidate), cost, ranking)
            if not is_costed and queue and value < -queue[0][0]:
                heapq.heappush(queue, (-value, number, place, True))
            elif cost <= self._room:
                if candidate not in self._taken and len(candidate.log_odds) > 1:
                    for entry in entries(number):  # its label and context are now paid for
                        heapq.heappush(queue, entry)
                self._take(parts, cost)
        if best and not self._steps:
            self._take_excerpt(candidates[best[1]], best[2])

    def shown(self) -> dict[Candidate, set[int]]:
        """The chosen candidates in display order, each with the places of its chosen passages."""
        # A fact may have been taken before the notes that turned out to say all of it.
        facts = [
            each
            for each in self._taken
            if isinstance(each.source, FactRow) and self.reasons[each] is not Reason.CONTEXT
        ]
        repeats = {each for each in facts if self._has_its_sources(each) and self._is_repeat(each, 0)}
        self.reasons |= {each: Reason.REPEAT if each in repeats else Reason.MATCH for each in facts}
        kept = [each for each in self._taken if each not in repeats]
        return {each: self._taken[each] for each in rendering.in_order(kept, self._scope)}

    def undo(self) -> bool:
        """Remove the passage that was taken last, with its context. Returns False if nothing is left to remove."""
        if not self._steps:
            return False
        for candidate, place in self._steps.pop():
            self._taken[candidate].discard(place)
            if not self._taken[candidate]:
                del self._taken[candidate], self._by_id[candidate.source.id]
                self.reasons[candidate] = Reason.BUDGET
        return True

    def is_partial(self, candidate: Candidate) -> bool:
        return candidate in self._clipped or len(self._taken[candidate]) < len(candidate.passages)

    def _with_context(self, candidate: Candidate, place: int) -> list[Part]:
        """The passage, and the context not yet shown that it needs: its heading, question, correction and the like."""
        parts: list[Part] = []
        waiting = [(candidate, place)]
        following = candidate.passages[place + 1 : place + 2]
        if following and following[0].parent == place and not candidate.is_fields:
            waiting.append((candidate, place + 1))  # a heading says nothing without its first item
        while waiting:
            part = each, place = waiting.pop()
            if part in parts or place in self._taken.get(each, ()) or each in self._elsewhere:
                continue
            parts.append(part)
            if (parent := each.passages[place].parent) is not None:
                waiting.append((each, parent))
            if each not in self._taken:
                waiting += [(other, other.best_place) for other in each.needs]
                if each.question and each.session not in self._sessions_with_a_person:
                    waiting.append((each.question, 0))
        return parts

    def _cost(self, parts: Sequence[Part]) -> int:
        """The tokens that these passages would add, with the labels and headings that are not shown yet."""
        new = {candidate for candidate, _ in parts if candidate not in self._taken}
        labels = sum(self._count_once(self._label(candidate)) + _LINE_MARKS for candidate in new)
        headings = sum(map(self._count_once, set(map(self._heading, new)) - self._headings))
        return sum(self._tokens(*part) for part in parts) + labels + headings

    def _tokens(self, candidate: Candidate, place: int) -> int:
        """The tokens of a passage, plus one for the omission mark if its note has several passages."""
        own = (
            candidate.tokens[place] if self._count is count_tokens else self._count_once(candidate.passages[place].text)
        )
        return own + (len(candidate.passages) > 1)

    def _take(self, parts: list[Part], cost: int) -> None:
        self._room -= cost
        self._steps.append(parts)
        for candidate, place in parts:
            source = candidate.source
            if candidate not in self._taken:
                self.reasons[candidate] = Reason.MATCH if candidate is parts[0][0] else Reason.CONTEXT
                self._headings.add(self._heading(candidate))
                self._by_id[source.id] = candidate
            self._taken.setdefault(candidate, set()).add(place)
            self._said.add(_said(candidate, place))
            if isinstance(source, FactRow):
                odds = -math.inf if source.superseded_by else candidate.log_odds.get(0, -math.inf)
                self._cited |= {id: max(odds, self._cited.get(id, odds)) for id in source.sources}
            elif source.role == "user":
                self._sessions_with_a_person.add(candidate.session)

    def _take_excerpt(self, candidate: Candidate, place: int) -> None:
        """Take a passage clipped to fit, without its parent or its question. This is for when nothing else fits."""
        bare = replace(candidate, question=None, is_fields=False, passages=[Passage("")], tokens=[0])
        room = self._room - self._cost(self._with_context(bare, 0)) - self._count(" : …\n")
        whole = candidate.passages[place].text
        text = clip(whole, room, self._count)
        if text and (text == whole or room >= _SMALLEST_EXCERPT):
            if text != whole or len(candidate.passages) > 1:
                self._clipped.add(bare)
                text = text if text.endswith("…") else f"{text} …"
            bare.passages = [Passage(text)]
            self._take(self._with_context(bare, 0), room)

    def _has_its_sources(self, fact: Candidate) -> bool:
        """Whether all the notes that the fact cites are shown whole."""
        assert isinstance(fact.source, FactRow)
        return all(id in self._by_id and not self.is_partial(self._by_id[id]) for id in fact.source.sources)

    def _is_covered(self, candidate: Candidate) -> bool:
        source = candidate.source
        if isinstance(source, FactRow):
            return bool(source.sources) and all(id in self._by_id for id in source.sources)
        # A poor fact, which the model scores far below its source, cannot stand in for it.
        return len(candidate.passages) == 1 and self._cited.get(source.id, -math.inf) > candidate.log_odds[0] - _POOR

    def _is_repeat(self, candidate: Candidate, place: int) -> bool:
        fact = candidate.source
        if not isinstance(fact, FactRow):
            return len(candidate.passages) > 1 and _said(candidate, place) in self._said
        sources = [self._by_id[id] for id in fact.sources if id in self._by_id]
        if not sources or fact.superseded_by or candidate.has_expired or fact.contradicts:
            return False  # the mark on such a fact is itself something new
        shown = [source.passages[place].text for source in sources for place in self._taken[source]]
        names = ["user assistant", *(source.source.speaker or "" for source in sources)]
        said = set(terms(fact.text)) - set(terms(" ".join(names)))
        return len(said.intersection(terms(" ".join(shown)))) >= _REPEATED_TERMS * len(said)


def _said(candidate: Candidate, place: int) -> object:
    """A deduplication key for a passage: its session, its heading and its text."""
    passage = candidate.passages[place]
    parent = None if passage.parent is None else candidate.passages[passage.parent].text
    return candidate.session, parent, passage.text
