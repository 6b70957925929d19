"""The fourth step: weighs the features into a score that is the sum of each signal's share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from amem._support.ports import Floats, Mask, Positions
from amem.indexes.cache import ScopeView
from amem.indexes.catalog import Role
from amem.indexes.sittings import NONE
from amem.retrieval import candidates, echoes, features, lifts, tuning
from amem.retrieval.candidates import top
from amem.retrieval.matching import Meaning, term_weights, word_scores
from amem.retrieval.query import Query
from amem.settings import Ranking
from amem.text.dates import asked_periods

_MOST_NOTES_OF_A_SITTING = 120


@dataclass(frozen=True, kw_only=True, repr=False)
class Ranked:
    """A scope's candidates, best first. Each array has a value for each of `rows`."""

    rows: Positions
    scores: NDArray[np.float64]
    shares: dict[str, Floats]
    features: dict[str, Floats]
    #: On the common scale; NaN for a note with no vector.
    cosines: Floats
    #: Which of the query's terms each has.
    has_terms: Mask
    #: For a superseded candidate's row, the row of its replacement, if the filters allow that one.
    replacements: dict[int, int]
    #: For each of the query's terms: the scope's terms that count as it, how rare it is, and its weight.
    forms: list[list[str]]
    rarity: Floats
    term_weights: Floats

    def why(self, position: int) -> dict[str, float]:
        shares = {name: share.item(position) for name, share in self.shares.items()}
        return {name: share for name, share in shares.items() if share}


def weigh(measured: dict[str, Floats], ranking: Ranking) -> dict[str, Floats]:
    """Each signal's share of the score."""
    shares: dict[str, Floats] = {}
    for name, feature in measured.items():
        signal, weight = tuning.WEIGHTS[name]
        share = np.float32(weight * getattr(ranking, signal)) * feature
        shares[signal] = shares[signal] + share if signal in shares else share
    return shares


def total(shares: dict[str, Floats]) -> NDArray[np.float64]:
    scores: NDArray[np.float64] = np.sum(list(shares.values()), axis=0, dtype=np.float64)
    return scores


class Scorer:
    """Cheap features score every note and pick the candidates. Those that look at a note's surroundings score these."""

    def __init__(self, view: ScopeView, query: Query, meaning: Meaning | None, allowed: Mask, ranking: Ranking) -> None:
        self._view = view
        self._catalog = view.catalog
        self._query = query
        self._meaning = meaning
        self._allowed = allowed
        self._ranking = ranking
        self._barred = np.where(allowed, np.float32(0), np.float32(-np.inf))
        self._forms = query.forms(view.catalog.vocabulary) if ranking.words else [[] for _ in query.terms]
        self._matches = view.catalog.words.match(self._forms)
        self._term_weights = term_weights(query, self._matches.rarity)

    def rank(self, wanted: int, required: Sequence[int] = ()) -> Ranked:
        """`wanted` is the least number of candidates, and `required` are rows that must be among them."""
        catalog, ranking = self._catalog, self._ranking
        pool_size = max(tuning.POOL, wanted)
        everywhere = self._of_every_note()
        first = sum(weigh(everywhere, ranking).values(), self._barred)
        cosines = self._cosines(first, pool_size)
        everywhere["meaning"] = meaning_feature(cosines, self._meaning)
        first += weigh({"meaning": everywhere["meaning"]}, ranking)["meaning"]
        match = (
            tuning.MEANING_IN_MATCH * np.maximum(everywhere["meaning"], 0) + tuning.WORDS_IN_MATCH * everywhere["words"]
        )
        of_sittings = self._of_sittings(match, everywhere["meaning"], cosines)
        first += weigh(of_sittings, ranking)["sitting"][catalog.sitting]

        rows = self._candidates(first, match + everywhere["date"] + self._barred, pool_size)
        rows = np.concatenate([rows, np.array(required, np.intp)])
        rows = rows[(rows != NONE) & self._allowed[rows]]
        replacements = candidates.replacements(catalog, rows, self._allowed)
        rows = np.unique(np.concatenate([rows, np.array(list(replacements.values()), np.intp)]))

        measured = {name: feature[rows] for name, feature in everywhere.items()}
        window = candidates.surroundings(catalog, rows, self._allowed)
        nearby, has_terms = features.words_around(self._matches, self._term_weights, window, len(catalog))
        measured["words_nearby"] = np.maximum(nearby - measured["words"], 0) * (catalog.role[rows] == Role.OTHER)
        measured |= {name: feature[catalog.sitting[rows]] for name, feature in of_sittings.items()}
        measured["meaning_in_errand"] = measured["meaning"] * catalog.in_errand[rows]
        if self._query.codes and ranking.words:
            measured["code"] = self._codes(rows, measured["words"])
        if ranking.decay:
            now = float(catalog.moment[self._allowed].max())
            measured["faded"] = features.faded(catalog, rows, now, ranking.half_life_days)

        shares = weigh(measured, ranking)
        shares["neighbors"] -= lifts.excess_over_direct_matches(
            total(shares), shares["neighbors"], measured["words"] > 0
        )
        shares |= weigh({"linked": lifts.along_links(catalog, rows, total(shares))}, ranking)
        shares["superseded"] = lifts.to_replacements(rows, total(shares), replacements)
        scores = total(shares)
        order = np.lexsort((-catalog.moment[rows], -scores))
        return Ranked(
            rows=rows[order],
            scores=scores[order],
            shares={name: share[order] for name, share in shares.items()},
            features={name: feature[order] for name, feature in measured.items()},
            cosines=cosines[rows[order]],
            has_terms=has_terms[order],
            replacements=replacements,
            forms=self._forms,
            rarity=self._matches.rarity,
            term_weights=self._term_weights,
        )

    def _of_every_note(self) -> dict[str, Floats]:
        catalog, query, request = self._catalog, self._query, self._query.request
        today = request.filters.as_of.date() if request.filters.as_of else request.today
        asks_dates = self._ranking.date and not request.is_result
        periods = asked_periods(request.text, catalog.years, today) if asks_dates else []
        return {
            "words": word_scores(self._matches, self._term_weights, len(catalog)),
            "named": features.named(catalog, query.speakers),
            "date": features.date(catalog, periods),
            **features.roles(catalog, query),
            **features.salience(catalog),
        }

    def _cosines(self, first: Floats, pool_size: int) -> Floats:
        if self._meaning is None:
            return np.full(len(self._catalog), np.nan, np.float32)
        return self._meaning.scale.common(self._view.cosines(self._meaning.whole, lambda: top(first, pool_size)))

    def _of_sittings(self, match: Floats, meaning: Floats, cosines: Floats) -> dict[str, Floats]:
        """By each sitting's first row. An errand is found as a whole, and falls by how far it trails the best one."""
        catalog, allowed = self._catalog, self._allowed
        spoken = allowed & (catalog.role != Role.TOOL)
        words = features.sitting_words(catalog, self._query, self._matches, spoken)
        best = np.zeros(len(catalog), np.float32)
        np.maximum.at(best, catalog.sitting, match * spoken)
        of_any = {"sitting_words": words, "best_of_sitting": best}
        errands = np.unique(catalog.sitting[catalog.in_errand & allowed])
        if not len(errands) or self._query.asks_about_a_person:
            return of_any
        sizes = np.maximum(np.bincount(catalog.sitting, spoken, len(catalog)), 1)
        of_errands: dict[str, Floats] = {
            "errand_words": words,
            "errand_tool_words": features.sitting_words(catalog, self._query, self._matches, allowed & ~spoken),
            "errand_opening": meaning * allowed,
            "errand_meaning": (np.bincount(catalog.sitting, meaning * spoken, len(catalog)) / sizes).astype(np.float32),
            "errand_best": best,
        }
        totals = total(weigh(of_errands, Ranking()))
        # One that opened with the same question may have got no answer, so it only draws level with the best other one.
        others = errands[~echoes.in_any_words(catalog, self._query, cosines)[errands]]
        rivals = others if len(others) else errands
        leader = rivals[totals[rivals].argmax()]
        trails = catalog.in_errand & (totals <= totals[leader])
        return of_any | {
            name: ((feature - feature[leader]) * trails).astype(np.float32) for name, feature in of_errands.items()
        }

    def _candidates(self, first: Floats, match: Floats, pool_size: int) -> Positions:
        catalog = self._catalog
        pool = top(first, pool_size)
        seeds = top(match, tuning.SEEDS)
        linked = [other for row in pool[top(first[pool], tuning.LINK_SEEDS)] for other in catalog.links(row)]
        found = [pool, candidates.surroundings(catalog, seeds, self._allowed).ravel(), np.array(linked, np.intp)]
        in_chats = pool[catalog.role[pool] != Role.OTHER]
        sittings = dict.fromkeys(catalog.sitting[in_chats[np.argsort(-first[in_chats])]].tolist())
        for sitting in list(sittings)[: tuning.WHOLE_SITTINGS]:
            found.append(np.flatnonzero(catalog.sitting == sitting)[-_MOST_NOTES_OF_A_SITTING:])
        return np.concatenate(found)

    def _codes(self, rows: Positions, words: Floats) -> Floats:
        positions = {self._catalog.ids[rows[position]]: position for position in top(words, tuning.CODE_CANDIDATES)}
        feature = np.zeros(len(rows), np.float32)
        for id, content in self._view.data.notes.values("id", "content", id__in=positions):
            feature[positions[id]] = features.code(content, self._query.codes)
        return feature


def meaning_feature(cosines: Floats, meaning: Meaning | None) -> Floats:
    readable = np.float32(meaning.readable if meaning else 0)
    return np.where(np.isnan(cosines), np.float32(0), readable * (cosines - np.float32(tuning.USUAL_COSINE)))
