"""The fifth step: fills a token budget with the pieces that are worth most per token."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from amem._support.ports import TokenCounter
from amem.retrieval import rendering, tuning
from amem.retrieval.candidate import Candidate, Piece, Reason
from amem.settings import Ranking
from amem.storage.facts import FactRow
from amem.text.tokens import clip
from amem.text.words import terms

_SMALLEST_ENTRY = 4
_SMALLEST_EXCERPT = 15
# The marks around a passage, and around a note whose neighbor is skipped.
_MARK_TOKENS = 1

#: A candidate, and the position of one of its pieces.
Part = tuple[Candidate, int]


@dataclass
class Packed:
    #: What was taken, step by step: a candidate and some of its pieces, by position.
    steps: list[tuple[Candidate, list[int]]] = field(default_factory=list)
    reasons: dict[Candidate, Reason] = field(default_factory=dict)


class Packer:
    def __init__(self, budget: int, count: TokenCounter, ranking: Ranking, own_scope: str) -> None:
        self.packed = Packed()
        self._budget = budget
        self._used = 0
        self._count = count
        self._ranking = ranking
        self._own_scope = own_scope
        self._taken: dict[Candidate, set[int]] = {}
        self._tokens_of: dict[Candidate, int] = {}
        self._headings: set[object] = set()
        self._passages: set[object] = set()
        self._shown_notes: dict[str, Candidate] = {}
        self._citing: dict[str, list[Candidate]] = {}

    @property
    def room(self) -> int:
        return self._budget - self._used

    def add_last_time(self, notes: Sequence[Candidate], *, is_vague: bool) -> None:
        share = tuning.SHARE_OF_LAST_TIME_WHEN_VAGUE if is_vague else tuning.SHARE_OF_LAST_TIME
        limit = max(int(share * self._budget), min(tuning.LEAST_FOR_LAST_TIME, self._budget // 2))
        opening, *closing = notes
        most = limit // 2 if closing else limit
        if not self._take_start(opening, most, Reason.LAST_TIME):
            self._take_excerpt(opening, 0, most, Reason.LAST_TIME)
        for candidate in closing:
            self._take_start(candidate, limit, Reason.LAST_TIME)

    def add_matches(self, candidates: Sequence[Candidate], allowance: int, *, has_floor: bool) -> None:
        """The best few, then the rest by score less a cost for length. Exact words come before any fact."""
        limit = min(self._used + allowance, self._budget)
        eligible = sorted((each for each in candidates if each.barred is None), key=lambda each: -each.score)
        notes = [each for each in eligible if not each.is_fact]
        # An errand's best notes only describe it again. What is asked for is found among its passages.
        sure = [each for each in notes[: tuning.SURE] if each is notes[0] or not each.in_errand]
        for candidate in sure:
            self._take_best(candidate, limit, is_first=candidate is notes[0])
        for candidate in sure:
            if candidate in self._taken:
                self._take_companions(candidate, limit)
        worth = self._worth(eligible)
        pieces = sorted(worth, key=worth.__getitem__, reverse=True)
        if has_floor and pieces:
            pieces = _strong(pieces, worth)
        for candidate in set(eligible) - {candidate for candidate, _ in pieces}:
            self.packed.reasons.setdefault(candidate, Reason.FLOOR)
        if len(notes) < len(eligible):
            exact = [(candidate, position) for candidate, position in pieces if not candidate.is_fact]
            is_errand = bool(notes) and notes[0].in_errand
            share = tuning.SHARE_OF_EXACT_WORDS_IN_ERRAND if is_errand else tuning.SHARE_OF_EXACT_WORDS
            self._fill(exact, min(int(share * self._budget), limit), patiently=True)
        self._fill(pieces, limit, patiently=True)
        self._fill(pieces, limit, patiently=False)
        if eligible and not any(each in self._taken for each in eligible):
            self._take_excerpt(eligible[0], _best(eligible[0]), limit, Reason.PASSAGES)

    def _worth(self, candidates: Sequence[Candidate]) -> dict[Part, float]:
        cost = self._ranking.brevity * tuning.LENGTH_COST
        return {
            (candidate, position): piece.score - cost * math.log(piece.tokens + tuning.LENGTH_FLOOR)
            for candidate in candidates
            for position, piece in enumerate(candidate.pieces)
            if not candidate.is_brief or position == _best(candidate)
        }

    def _fill(self, pieces: Iterable[Part], limit: int, *, patiently: bool) -> None:
        """`patiently` leaves for later what a fact stands in for, and more of a note that has had its share."""
        for candidate, position in pieces:
            if limit - self._used < _SMALLEST_ENTRY:
                return
            if position in self._taken.get(candidate, ()) or self._is_repeat(candidate, position):
                continue
            if patiently and self._tokens_of.get(candidate, 0) > tuning.SHARE_OF_ONE_NOTE * self._budget:
                continue
            if patiently and len(candidate.pieces) == 1 and self._is_stood_in_for(candidate):
                self.packed.reasons.setdefault(candidate, Reason.REPEAT)
                continue
            is_new = candidate not in self._taken
            if self._take(candidate, [position], limit, Reason.MATCH) and is_new:
                self._take_companions(candidate, limit)

    def _take_best(self, candidate: Candidate, limit: int, *, is_first: bool) -> None:
        positions = range(len(candidate.pieces))
        is_persons = getattr(candidate.source, "role", None) not in ("assistant", "tool")
        if is_first and is_persons and self._take(candidate, positions, limit, Reason.MATCH):
            return
        self._take(candidate, [_best(candidate)], limit, Reason.MATCH)

    def _take_companions(self, candidate: Candidate, limit: int) -> None:
        for other, reason in candidate.companions:
            if other in self._taken or self._is_stood_in_for(other):
                continue
            most = min(self._used + tuning.LONGEST_COMPANION, limit)
            # A long reply opens with courtesies, so it comes by its best passage.
            is_taken = self._take(other, range(len(other.pieces)), most, reason) or self._take(
                other, [_best(other)], most, reason
            )
            if is_taken and reason is Reason.NEWER:
                self._take_companions(other, limit)

    def _take_start(self, candidate: Candidate, limit: int, reason: Reason) -> bool:
        """All of it, or else as much of its start as fits."""
        positions = range(len(candidate.pieces))
        if self._take(candidate, positions, limit, reason):
            return True
        headings = {piece.parent for piece in candidate.pieces}  # each comes with its first item, or not at all
        for position in positions:
            if position not in headings and not self._take(candidate, [position], limit, reason):
                break
        return candidate in self._taken

    def _take_excerpt(self, candidate: Candidate, position: int, limit: int, reason: Reason) -> None:
        """For a budget that not even one passage fits."""
        best = candidate.pieces[position]
        room = (
            limit
            - self._used
            - self._heading_cost(candidate)
            - self._count(rendering.line(rendering.label(candidate), " …"))
        )
        text = clip(best.text, room, self._count)
        if room >= _SMALLEST_EXCERPT and text:
            marked = text if text.endswith("…") else f"{text} …"
            excerpt = replace(candidate, pieces=[Piece(marked, 0, best.score)], text=marked, is_fields=False)
            if self._take(excerpt, [0], limit, reason):
                self._taken[candidate] = set(range(len(candidate.pieces)))  # so that it does not stand twice

    def _take(self, candidate: Candidate, positions: Iterable[int], limit: int, reason: Reason) -> bool:
        """These pieces with those that they depend on, or nothing."""
        if candidate.replacement and not self._take_current(candidate, limit):
            return False
        taken = self._taken.get(candidate, set())
        new = sorted(_with_parents(candidate, positions) - taken)
        room = limit - self._used
        if sum(candidate.pieces[position].tokens for position in new) > 2 * room:
            return False  # no counter is that generous, so counting can be spared
        cost = self._cost(candidate, new)
        occasion = candidate.occasion
        if occasion and not taken and occasion not in self._taken and cost < room:
            most = min(self._used + tuning.LONGEST_COMPANION, limit - cost)
            is_told = self._take(occasion, [0], most, Reason.COMPANION)
            # A long opening is done without. One that only lacks room means that there is none for this either.
            if not is_told and occasion.pieces[0].tokens < tuning.LONGEST_OCCASION and self._used:
                return False
        cost += self._heading_cost(candidate)
        if cost > limit - self._used:
            return False
        self._used += cost
        self._record(candidate, new, cost, reason)
        return True

    def _take_current(self, past: Candidate, limit: int) -> bool:
        current = past
        while current.replacement:
            current = current.replacement
        if current in self._taken or self._is_repeat(current, 0):
            return True
        return self._take_start(current, limit, Reason.NEWER)

    def _record(self, candidate: Candidate, positions: list[int], cost: int, reason: Reason) -> None:
        if candidate not in self._taken:
            self.packed.reasons[candidate] = reason
            self._headings.add(rendering.heading_key(candidate))
        self._taken.setdefault(candidate, set()).update(positions)
        self._tokens_of[candidate] = self._tokens_of.get(candidate, 0) + cost
        self._passages.update(_passage_key(candidate, position) for position in positions)
        self.packed.steps.append((candidate, positions))
        if isinstance(candidate.source, FactRow):
            for id in candidate.source.sources:
                self._citing.setdefault(id, []).append(candidate)
        else:
            self._shown_notes[candidate.source.id] = candidate
            self._drop_repeating_facts(candidate)

    def _drop_repeating_facts(self, note: Candidate) -> None:
        for fact in self._citing.get(note.source.id, []):
            if fact in self._taken and self._is_repeat(fact, 0):
                del self._taken[fact]
                self._used -= self._tokens_of.pop(fact)
                self.packed.steps = [step for step in self.packed.steps if step[0] is not fact]
                self.packed.reasons[fact] = Reason.REPEAT

    def _cost(self, candidate: Candidate, positions: Sequence[int]) -> int:
        """Of these pieces, and if the candidate is new, of its line."""
        texts = [candidate.pieces[position].text for position in positions]
        cost = _MARK_TOKENS if candidate.before else 0
        if len(candidate.pieces) == 1 and candidate not in self._taken:
            return cost + self._count(rendering.line(rendering.label(candidate), texts[0], is_fact=candidate.is_fact))
        cost += 0 if candidate in self._taken else self._count(rendering.line(rendering.label(candidate), ""))
        return cost + sum(map(self._count, texts)) + _MARK_TOKENS * (len(texts) - 1)

    def _heading_cost(self, candidate: Candidate) -> int:
        if rendering.heading_key(candidate) in self._headings:
            return 0
        scope = None if candidate.scope == self._own_scope else candidate.scope
        return self._count(rendering.heading(candidate.source.at.date(), scope=scope))

    def _is_repeat(self, candidate: Candidate, position: int) -> bool:
        if isinstance(candidate.source, FactRow):
            is_repeat = self._says_nothing_new(candidate.source)
        else:
            is_repeat = len(candidate.pieces) > 1 and _passage_key(candidate, position) in self._passages
        if is_repeat and candidate not in self._taken:
            self.packed.reasons[candidate] = Reason.REPEAT
        return is_repeat

    def _says_nothing_new(self, fact: FactRow) -> bool:
        """A mark of being replaced or disputed is something new."""
        sources = [self._shown_notes[id] for id in fact.sources if id in self._shown_notes]
        if not sources or fact.superseded_by or fact.contradicts:
            return False
        shown = [source.pieces[position].text for source in sources for position in self._taken[source]]
        names = ["user assistant", *(source.source.speaker or "" for source in sources)]
        said = set(terms(fact.text)) - set(terms(" ".join(names)))
        return len(said.intersection(terms(" ".join(shown)))) >= tuning.REPEATED_TERMS * len(said)

    def _is_stood_in_for(self, note: Candidate) -> bool:
        citing = self._citing.get(note.source.id, ())
        facts = (each for each in citing if each in self._taken and not each.fact.doubted)
        return any(fact.own_match > note.own_match - tuning.STAND_IN_MARGIN for fact in facts)


def _strong(best_first: Sequence[Part], worth: dict[Part, float]) -> list[Part]:
    """An errand's lines pass the floor together, so most of them are no match."""
    least = worth[best_first[0]] - tuning.WORTH_RANGE
    best_of_sitting = {(each.scope, each.sitting): (each, position) for each, position in reversed(best_first)}
    least_own_match = tuning.RIVAL_SHARE_OF_MATCH * max(each.own_match for each, _ in best_first)
    rivals = {part for part in best_of_sitting.values() if part[0].own_match >= least_own_match}
    return [part for part in best_first if not part[0].in_errand or worth[part] >= least or part in rivals]


def _best(candidate: Candidate) -> int:
    return max(range(len(candidate.pieces)), key=lambda position: candidate.pieces[position].score)


def _with_parents(candidate: Candidate, positions: Iterable[int]) -> set[int]:
    needed: set[int] = set()
    for position in positions:
        current: int | None = position
        while current is not None and current not in needed:
            needed.add(current)
            current = candidate.pieces[current].parent
    return needed


def _passage_key(candidate: Candidate, position: int) -> object:
    """Equal for a passage that one sitting repeats under the same heading."""
    piece = candidate.pieces[position]
    parent = None if piece.parent is None else candidate.pieces[piece.parent].text
    return candidate.scope, candidate.sitting, parent, piece.text
