"""Facts and standing rules as candidates."""

import statistics
from dataclasses import dataclass, replace

import numpy as np

from amem._support.filters import Filters
from amem._support.ports import Floats, Mask
from amem.indexes.cache import ScopeView
from amem.retrieval import relevance, scoring, tuning
from amem.retrieval.candidate import Candidate, Piece, Reason
from amem.retrieval.candidates import top
from amem.retrieval.matching import Meaning, term_weights, word_scores
from amem.retrieval.query import Query
from amem.retrieval.scoring import Ranked
from amem.settings import Ranking
from amem.storage.facts import FactRow
from amem.text.tokens import count_tokens
from amem.text.words import fold, terms

_TYPICAL_OF_BEST = 10


@dataclass(frozen=True, repr=False)
class FactMatches:
    """How each of the scope's facts matches by its own text, by position."""

    shares: dict[str, Floats]
    scores: Floats
    evidence: Floats
    best: list[int]


def match(view: ScopeView, query: Query, meaning: Meaning | None, ranking: Ranking, wanted: int) -> FactMatches:
    index = view.facts
    matches = index.words.match(query.forms(view.catalog.vocabulary))
    cosines = np.full(len(index), np.nan, np.float32)
    if meaning:
        cosines = meaning.scale.common(index.cosines(meaning.whole))
    measured = {
        "meaning": scoring.meaning_feature(cosines, meaning),
        "words": word_scores(matches, term_weights(query, matches.rarity), len(index)),
    }
    shares = scoring.weigh(measured, ranking)
    scores = shares["meaning"] + shares["words"]
    has_terms = np.zeros((len(index), len(query.terms)), np.bool_)
    has_terms[matches.rows, matches.terms] = True
    readable = meaning.readable if meaning else 0.0
    evidence = relevance.evidence(cosines, readable, has_terms, matches.rarity, len(index.positions), ranking.floor)
    return FactMatches(shares, scores, evidence, top(scores, wanted).tolist())


def source_rows(view: ScopeView, matches: FactMatches) -> list[int]:
    """The notes that the best facts cite. They are scored too, and pass on what their surroundings earn."""
    index, rows = view.facts, view.catalog.rows
    facts = filter(None, (index.facts[position] for position in matches.best))
    return [rows[id] for fact in facts for id in fact.sources if id in rows]


class FactReader:
    def __init__(self, view: ScopeView, query: Query, matches: FactMatches, admitted: Mask, shown: Mask) -> None:
        """`admitted` and `shown` say of each note whether the filters admit it and whether the prompt has it."""
        self._view = view
        self._index = view.facts
        self._request = query.request
        self._matches = matches
        self._admitted = admitted
        self._shown = shown

    def rules(self) -> list[Candidate]:
        """The newest and most relevant first."""
        found = [self._candidate(position, {}) for position in self._index.rules]
        found = [rule for rule in found if rule.fact.project in (None, self._request.project)]
        by_age = sorted(found, key=lambda rule: (rule.source.at, rule.source.seq), reverse=True)
        claims = {rule: rule.score - tuning.RULE_AGE_COST * np.log1p(age) for age, rule in enumerate(by_age)}
        rules = sorted(found, key=claims.__getitem__, reverse=True)
        for rank, rule in enumerate(rules, 1):
            rule.rank = rank
            if self._request.asker and rule.source.speaker not in (None, self._request.asker):
                rule.barred = Reason.OTHERS_RULE
            elif rule.source.superseded_by:
                rule.barred = Reason.REPLACED_RULE
            elif any(other.barred is None and _restates(rule.fact, other.fact) for other in rules[: rank - 1]):
                rule.barred = Reason.REPEAT
        return rules

    def facts(self, ranked: Ranked | None, relevant: Mask | None, links: float, *, has_floor: bool) -> list[Candidate]:
        """Best first. `relevant` tells which of the `ranked` notes passed the floor. `links` scales that signal."""
        index, catalog = self._index, self._view.catalog
        notes = {} if ranked is None else {catalog.ids[row]: n for n, row in enumerate(ranked.rows.tolist())}
        positions = set(self._matches.best)
        for id in list(notes)[: len(positions)]:
            positions.update(index.citing(id))
        positions.update(index.positions[id] for id in self._request.explaining if id in index.positions)
        typical = 0.0 if ranked is None else _typical_surroundings(ranked)
        found: dict[str, Candidate] = {}
        waiting = sorted(positions)
        while waiting:
            position = waiting.pop()
            fact = index.facts[position]
            if fact is None or fact.id in found or (fact.kind == "rule" and self._request.rules):
                continue
            sources = [notes[id] for id in fact.sources if id in notes]
            candidate = found[fact.id] = self._candidate(position, self._borrowed(position, ranked, sources, typical))
            has_relevant_source = relevant is not None and any(map(relevant.item, sources))
            passes = self._matches.evidence.item(position) > 0 or has_relevant_source
            if candidate.barred is None and has_floor and not passes:
                candidate.barred = Reason.FLOOR
            related = [*fact.contradicts, fact.superseded_by]
            waiting += [index.positions[id] for id in related if id in index.positions]
        _lift_related(found, links)
        return _related(found)

    def _borrowed(self, position: int, ranked: Ranked | None, sources: list[int], typical: float) -> dict[str, float]:
        """What its best source earns beyond the fact's own match. With none, what the best notes typically do."""
        if ranked is None:
            return {}
        lead = tuning.DOUBTED_FACT_LEAD if self._index.fact(position).doubted else tuning.FACT_LEAD
        if not sources:
            return {"sources": typical + lead}
        best = min(sources)
        note_match = ranked.shares["meaning"].item(best) + ranked.shares["words"].item(best)
        toward = tuning.TOWARD_SOURCE * (note_match - self._matches.scores.item(position))
        return {"sources": ranked.scores.item(best) - note_match + toward + lead}

    def _candidate(self, position: int, borrowed: dict[str, float]) -> Candidate:
        fact = self._as_of(self._index.fact(position), self._request.filters)
        why = {name: share.item(position) for name, share in self._matches.shares.items()} | borrowed
        score = sum(why.values())
        return Candidate(
            source=fact,
            scope=self._view.data.scope.name,
            score=score,
            why={name: share for name, share in why.items() if share},
            pieces=[Piece(fact.text, count_tokens(fact.text), score)],
            text=fact.text,
            own_match=self._matches.scores.item(position),
            barred=self._barred(fact),
        )

    def _as_of(self, fact: FactRow, filters: Filters) -> FactRow:
        """A fact is current if what replaces it came after `as_of`, or may not be shown."""
        index = self._index
        newer = index.facts[index.positions[fact.superseded_by]] if fact.superseded_by in index.positions else None
        if fact.superseded_by and (newer is None or (filters.as_of and newer.at > filters.as_of)):
            return replace(fact, superseded_by=None)
        return fact

    def _barred(self, fact: FactRow) -> Reason | None:
        filters, rows = self._request.filters, self._view.catalog.rows
        sources = [rows[id] for id in fact.sources if id in rows]
        by_sources = bool(sources) and all(map(self._admitted.item, sources))
        if fact.project not in (None, self._request.project):
            return Reason.FILTER
        if not (by_sources or filters.admits(fact.at, None, fact.tags, fact.metadata)):
            return Reason.FILTER
        is_shown = bool(sources) and all(map(self._shown.item, sources))
        is_in_window = is_shown and fact.kind != "rule" and fact.author == "model"
        return Reason.WINDOW if is_in_window or fact.id in self._request.except_ids else None


def _restates(rule: FactRow, other: FactRow) -> bool:
    """One request, once in the user's words and once in a model's or the caller's."""
    if rule.author == other.author or set(rule.sources).isdisjoint(other.sources):
        return False
    shorter, longer = sorted((set(terms(rule.text)), set(terms(other.text))), key=len)
    return len(shorter & longer) >= tuning.REPEATED_TERMS * len(shorter)


def _typical_surroundings(ranked: Ranked) -> float:
    surroundings = ranked.scores - ranked.shares["meaning"] - ranked.shares["words"]
    best: list[float] = surroundings[:_TYPICAL_OF_BEST].tolist()
    return statistics.median(best) if best else 0.0


def _lift_related(found: dict[str, Candidate], weight: float) -> None:
    """A broad question needs the facts around its best matches, which share few of its words."""
    scores = {id: each.score for id, each in found.items() if each.barred is None}
    best_of_topic: dict[str, float] = {}
    for id, score in scores.items():
        topic = fold(found[id].fact.topic)
        best_of_topic[topic] = max(score, best_of_topic.get(topic, score))
    best_of_topic.pop("", None)
    for candidate in found.values():
        fact, score = candidate.fact, candidate.score
        linked = max((scores[id] for id in fact.links if id in scores), default=score)
        by_topic = tuning.TOWARD_TOPIC * (best_of_topic.get(fold(fact.topic), score) - score)
        lift = weight * max(by_topic, tuning.TOWARD_LINK * (linked - score))
        if candidate.barred is Reason.FLOOR and fold(fact.topic) in best_of_topic:
            candidate.barred = None
        if lift > 0:
            candidate.why["links"] = lift
            candidate.score += lift
            candidate.pieces[0].score = candidate.score


def _related(found: dict[str, Candidate]) -> list[Candidate]:
    for candidate in found.values():
        newer = found.get(candidate.fact.superseded_by or "")
        if newer and newer.barred in (None, Reason.FLOOR):
            candidate.replacement = newer
        others = (found[id] for id in candidate.fact.contradicts if id in found)
        candidate.companions = [(other, Reason.COMPANION) for other in others if other.barred in (None, Reason.FLOOR)]
    best_first = sorted(found.values(), key=lambda candidate: (-candidate.score, -candidate.source.seq))
    for rank, candidate in enumerate(best_first, 1):
        candidate.rank = rank
    return best_first
