"""Runs the steps up to packing on one scope, within one snapshot of it."""

from dataclasses import dataclass

import numpy as np

from amem._support.ports import Mask, Positions
from amem.indexes.cache import ScopeView
from amem.retrieval import candidates, companions, echoes, facts, relevance, results, shortlist, tuning
from amem.retrieval.candidate import Candidate, Gathered, Reason
from amem.retrieval.matching import Meaning
from amem.retrieval.query import Query
from amem.retrieval.scoring import Ranked, Scorer
from amem.settings import Ranking

_TOKENS_PER_CANDIDATE = 10
_TOKENS_PER_FACT = 15
_LEAST_FACTS = 20
_MOST_CANDIDATES = 5000


@dataclass(frozen=True)
class Gatherer:
    view: ScopeView
    query: Query
    meaning: Meaning | None
    ranking: Ranking
    budget: int

    def gather(self) -> Gathered:
        view, query, request = self.view, self.query, self.query.request
        admitted = candidates.admitted(request.filters, view.catalog, view.data)
        admitted &= view.catalog.visible_from(request.project)
        shown = candidates.in_prompt(request.filters, request.except_ids, view.catalog)
        allowed = admitted & ~shown
        if request.is_result:
            return results.gather(view, query, allowed, self.ranking, self.budget)
        matches = None
        if view.facts.positions:
            wanted = min(max(int(tuning.FACT_POOL * self.budget) // _TOKENS_PER_FACT, _LEAST_FACTS), _MOST_CANDIDATES)
            matches = facts.match(view, query, self.meaning, self.ranking, wanted)
        gathered = Gathered(
            by_words_alone=self.meaning is None, has_floor=not self._has_no_floor, is_vague=query.is_vague
        )
        ranked = relevant = None
        if allowed.any():
            wanted = min(self.budget // _TOKENS_PER_CANDIDATE, _MOST_CANDIDATES)
            cited = facts.source_rows(view, matches) if matches else []
            last_time = companions.last_conversation(view.catalog, allowed, request.asker) if request.last_time else []
            meant = self._meant_rows(last_time)
            scorer = Scorer(view, query, self.meaning, allowed, self.ranking)
            ranked = scorer.rank(wanted, [*cited, *meant, *self._explained_rows])
            relevant, gathered.need = self._judge(ranked)
            if meant:
                relevant = np.isin(ranked.rows, meant)
            self._read_notes(gathered, ranked, relevant, allowed, last_time)
        if matches:
            reader = facts.FactReader(view, query, matches, admitted, shown)
            gathered.facts = reader.facts(ranked, relevant, self.ranking.links, has_floor=not self._has_no_floor)
            gathered.rules = reader.rules() if request.rules else []
            need = 1.0 if self._has_no_floor else relevance.need(query, float(matches.evidence.max()), self._readable)
            gathered.need = max(gathered.need, need)
        gathered.notes += self._unranked(admitted, shown)
        return gathered

    def _meant_rows(self, last_time: list[int]) -> list[int]:
        """An opening with no terms at all, such as "Why was that?", can only be about the last conversation."""
        if not last_time or self.query.terms or not self.query.is_dangling:
            return []
        sitting = self.view.catalog.sitting
        rows: list[int] = np.flatnonzero(sitting == sitting[last_time[0]])[-tuning.POOL :].tolist()
        return rows

    def _judge(self, ranked: Ranked) -> tuple[Mask, float]:
        """Which notes pass the floor, and the share of the budget that the best of them earns."""
        catalog, floor = self.view.catalog, self.ranking.floor
        if self._has_no_floor:
            return np.ones(len(ranked.rows), np.bool_), 1.0
        found = relevance.evidence(
            ranked.cosines, self._readable, ranked.has_terms, ranked.rarity, len(catalog.rows), floor
        )
        best = float(found.max()) if self.query.leans or len(self.query.parts) == 1 else self._own_evidence(ranked)
        need = relevance.need(self.query, best, self._readable, is_dated=bool(ranked.features["date"].any()))
        return relevance.judge(catalog, ranked, found, self._readable, floor), need

    def _own_evidence(self, ranked: Ranked) -> float:
        """Of the message alone, so that a change of subject does not go on recalling the old one."""
        rows = ranked.rows[: tuning.WITNESSES].tolist()
        cosines = np.full(len(rows), np.nan, np.float32)
        if self.meaning:
            for row, chunks in self.view.vectors(rows).items():
                cosines[rows.index(row)] = self.meaning.of(chunks, self.meaning.message).max()
        own = len(self.query.parts[0].terms)
        has_terms, notes = ranked.has_terms[: len(rows), :own], len(self.view.catalog.rows)
        return float(
            relevance.evidence(cosines, self._readable, has_terms, ranked.rarity[:own], notes, self.ranking.floor).max()
        )

    @property
    def _readable(self) -> float:
        return self.meaning.readable if self.meaning else 0.0

    @property
    def _has_no_floor(self) -> bool:
        return not self.ranking.floor or self.query.asks_about_a_person

    def _read_notes(
        self, gathered: Gathered, ranked: Ranked, relevant: Mask, allowed: Mask, last_time: list[int]
    ) -> None:
        view, catalog = self.view, self.view.catalog
        bars = {
            Reason.FLOOR: ~relevant,
            Reason.FILLER: catalog.filler[ranked.rows] & ~ranked.has_terms.any(axis=1) & bool(self.ranking.floor),
            Reason.REPEAT: shortlist.repeats(catalog, ranked) | echoes.idle(catalog, self.query)[ranked.rows],
        }
        eligible = ~np.any(list(bars.values()), axis=0)
        chosen = shortlist.worth_reading(catalog, ranked, eligible, self.budget, self.ranking.brevity)
        beside = self._companions(ranked.rows[~bars[Reason.REPEAT]], chosen, allowed)
        occasions = {row: companions.occasion(catalog, row, allowed) for row in chosen}
        extra = [*last_time, *ranked.replacements.values(), *(row for row in occasions.values() if row is not None)]
        extra += [other for others in beside.values() for other, _ in others]
        found = shortlist.candidates_of(view, self.query, self.meaning, ranked, {*chosen, *extra}, self.budget)
        explained = {row for row in self._explained_rows if allowed[row]} - found.keys()
        found |= shortlist.candidates_of(view, self.query, None, ranked, explained, None)
        for row in found.keys() - set(chosen):
            position = found[row].rank - 1
            is_ranked = position < len(ranked.rows)
            found[row].barred = next((bar for bar, of in bars.items() if is_ranked and of[position]), Reason.RANK)
        for row, others in beside.items():
            found[row].companions = [(found[other], reason) for other, reason in others]
        for row, occasion in occasions.items():
            found[row].occasion = None if occasion is None else found[occasion]
        gathered.notes = sorted(found.values(), key=lambda candidate: candidate.rank)
        gathered.last_time = [found[row] for row in last_time]

    def _companions(self, rows: Positions, chosen: list[int], allowed: Mask) -> dict[int, list[tuple[int, Reason]]]:
        view = self.view
        beside = {
            row: [(other, Reason.COMPANION) for other in companions.of_exchange(view.catalog, row, allowed)]
            for row in chosen[: tuning.WITH_COMPANIONS]
        }
        if self.meaning:
            best = chosen[: tuning.WITH_COMPANIONS]
            later = companions.later_statements(view, rows, best, self.meaning.note_scale)
            for row, newer in later.items():
                beside.setdefault(row, []).append((newer, Reason.NEWER))
        return beside

    @property
    def _explained_rows(self) -> list[int]:
        rows = self.view.catalog.rows
        return [rows[id] for id in self.query.request.explaining if id in rows]

    def _unranked(self, admitted: Mask, shown: Mask) -> list[Candidate]:
        """The notes whose fate is asked for, and which could not be ranked."""
        rows = [row for row in self._explained_rows if shown[row] or not admitted[row]]
        scope = self.view.data.scope.name
        return [
            Candidate(
                source=note,
                scope=scope,
                score=0.0,
                why={},
                pieces=[],
                text="",
                barred=Reason.WINDOW if shown[row] else Reason.FILTER,
            )
            for row, note in shortlist.read_notes(self.view, rows, self.query.request.filters).items()
        ]
