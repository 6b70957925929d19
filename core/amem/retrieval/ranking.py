"""Combines the signals into a score that is the sum of their shares.

Cheap signals score every note and pick the candidates; those that look at a note's surroundings score only these.
"""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from amem.indexes.cache import ScopeView
from amem.indexes.catalog import NONE, Catalog
from amem.indexes.port import Closeness
from amem.notes.graph import MODEL_LINK_BONUS
from amem.ports import Floats, Mask, Positions
from amem.retrieval import relevance, signals
from amem.retrieval.query import Query
from amem.settings import Ranking
from amem.text.dates import asked_periods

# Fitted on chats between people, with one conversation left out at a time. `Ranking` scales them.
_WEIGHTS = {
    "meaning": 1.15,
    "words": 5.0,
    "neighbors": 5.5,
    "sitting": 0.45,
    "speaker": 4.2,
    "date": 2.1,
    "links": 0.9,
    "salience": 1.0,
    "decay": 2.0,
}
_WORDS_IN_MATCH = 2.5
_CODE_WEIGHT, _CODE_CANDIDATES = 6.0, 30
_MODEL_LINK_STRENGTH = 10.0
_SUPERSEDED, _LEAD = -0.5, 0.01
# Salience only tells notes apart once the scope has a vocabulary to be novel against.
_SALIENCE_NOTES = 30
_POOL, _SEEDS, _LINK_SEEDS = 150, 40, 20


@dataclass(frozen=True)
class Ranked:
    """Candidates, best first."""

    rows: Positions
    scores: NDArray[np.float64]
    shares: dict[str, Floats]
    #: For a superseded candidate's row, the row of its replacement, if the filters allow that one.
    replacements: dict[int, int]
    #: Which candidates are worth a place in a prompt.
    relevant: Mask

    def why(self, place: int) -> dict[str, float]:
        return {name: share for name, shares in self.shares.items() if (share := shares.item(place))}


def top(values: NDArray[np.floating], k: int) -> Positions:
    """The positions of the `k` largest finite values, in no order."""
    best = np.argpartition(values, -k)[-k:] if len(values) > k else np.arange(len(values))
    return best[values[best] > -np.inf]


def rank(
    view: ScopeView,
    query: Query,
    vector: Floats | None,
    *,
    trust: float,
    allowed: Mask,
    as_of: datetime | None,
    wanted: int,
    ranking: Ranking,
) -> Ranked:
    """`trust` is the share of the query that the embedder can read; `wanted` is the least number of candidates."""
    catalog, size = view.catalog, len(view.catalog)
    weight = {name: np.float32(tuned * getattr(ranking, name)) for name, tuned in _WEIGHTS.items()}
    pool_size = max(_POOL, wanted)
    barred = np.where(allowed, np.float32(0), np.float32(-np.inf))

    matches = catalog.words.match(query.terms if ranking.words else [])
    words = np.bincount(matches.rows, matches.scores, size).astype(np.float32)
    periods = asked_periods(query.text, catalog.years, (as_of or datetime.now(UTC)).date()) if ranking.date else []
    maturity = np.float32(len(catalog.rows) ** 2 / (len(catalog.rows) ** 2 + _SALIENCE_NOTES**2))
    everywhere = {
        "words": words,
        "speaker": signals.speaker(catalog, query),
        "date": signals.date(catalog, periods),
        "salience": (catalog.salience + catalog.opens) * maturity,
    }
    first = sum((weight[name] * signal for name, signal in everywhere.items()), barred)
    if vector is None or not trust or not ranking.meaning:
        closeness = Closeness(np.full(size, np.nan, np.float32), np.zeros(0, np.float32))
    else:
        closeness = view.closeness(vector, top(first, pool_size))
    meaning = everywhere["meaning"] = signals.meaning(closeness) * np.float32(trust)
    first += weight["meaning"] * meaning
    match = np.maximum(meaning, 0) + np.float32(_WORDS_IN_MATCH) * words

    pool = top(first, pool_size)
    seeds = top(match + everywhere["date"] + barred, _SEEDS)
    linked = [catalog.rows[id] for row in pool[top(first[pool], _LINK_SEEDS)] for id in catalog.links[row]]
    rows = np.concatenate([pool, signals.surroundings(catalog, seeds, allowed).ravel(), np.array(linked, np.intp)])
    rows, replacements = _with_replacements(catalog, rows[(rows != NONE) & allowed[rows]], allowed)

    window = signals.surroundings(catalog, rows, allowed)
    words_nearby, covered = signals.words_around(matches, window, size)
    best_of_sitting = np.zeros(len(catalog.sittings), np.float32)
    np.maximum.at(best_of_sitting, catalog.sitting[rows], match[rows])
    values = {name: signal[rows] for name, signal in everywhere.items()}
    values["neighbors"] = np.maximum(words_nearby - words[rows], 0)
    values["sitting"] = best_of_sitting[catalog.sitting[rows]]
    shares = {name: (weight[name] * value).astype(np.float32) for name, value in values.items()}
    if query.codes and ranking.words:
        shares["words"] += _CODE_WEIGHT * _codes(view, query, rows, words[rows])
    shares["neighbors"] -= _excess_over_direct_matches(_total(shares), shares["neighbors"], words[rows] > 0)
    shares["links"] = weight["links"] * _passed_along_links(catalog, rows, _total(shares))
    if ranking.decay:
        now = float(catalog.moment[allowed].max())
        shares["decay"] = weight["decay"] * (signals.retention(catalog, rows, now, ranking.half_life_days) - 1)
    shares["superseded"] = _supersession(rows, _total(shares), replacements)

    scores = _total(shares)
    relevant = np.ones(len(rows), np.bool_)
    if ranking.floor and not query.asks_about_a_person:
        relevant = relevance.judge(
            cosines=closeness.cosines[rows],
            trust=trust,
            covered=covered,
            dated=values["date"] > 0,
            lent=shares["neighbors"] + shares["links"] + shares["superseded"],
            personal=catalog.personal[rows],
            scores=scores,
            floor=ranking.floor * relevance.chance_cosine(len(catalog.rows)),
        )
    order = np.lexsort((-catalog.moment[rows], -scores))
    ordered = {name: share[order] for name, share in shares.items()}
    return Ranked(rows[order], scores[order], ordered, replacements, relevant[order])


def _total(shares: dict[str, Floats]) -> NDArray[np.float64]:
    total: NDArray[np.float64] = np.sum(list(shares.values()), axis=0, dtype=np.float64)
    return total


def _excess_over_direct_matches(scores: NDArray[np.float64], borrowed: Floats, is_direct: Mask) -> Floats:
    """A note that has none of the query's words may not pass, on borrowed ones, the best note that has some."""
    ceiling = scores[is_direct].max(initial=-np.inf) - _LEAD
    return np.where(is_direct, 0, np.clip(scores - ceiling, 0, borrowed)).astype(np.float32)


def _with_replacements(catalog: Catalog, rows: Positions, allowed: Mask) -> tuple[Positions, dict[int, int]]:
    replacements: dict[int, int] = {}
    for row in rows.tolist() if catalog.superseded_by else []:
        while row not in replacements and (id := catalog.superseded_by.get(row)) and allowed[catalog.rows[id]]:
            replacements[row] = catalog.rows[id]
            row = replacements[row]
    return np.unique(np.concatenate([rows, np.array(list(replacements.values()), np.intp)])), replacements


def _codes(view: ScopeView, query: Query, rows: Positions, words: Floats) -> Floats:
    places = {view.catalog.ids[rows[place]]: place for place in top(words, _CODE_CANDIDATES)}
    signal = np.zeros(len(rows), np.float32)
    for id, content in view.data.notes.values("id", "content", id__in=places):
        signal[places[id]] = signals.code(content, query.codes)
    return signal


def _passed_along_links(catalog: Catalog, rows: Positions, scores: NDArray[np.float64]) -> Floats:
    """Only the very best notes pass much, which bounds the harm that a model's bad links can do."""
    passed: dict[int, float] = {}
    places, score, best = dict(zip(rows.tolist(), range(len(rows)), strict=True)), scores.tolist(), float(scores.max())
    for source in top(scores, _LINK_SEEDS).tolist():
        reach = math.exp((score[source] - best) / 2)
        links = catalog.links[rows[source]]
        # The model's links share a fixed strength, so a model that links freely says little with each.
        share = _MODEL_LINK_STRENGTH / (sum(weight >= MODEL_LINK_BONUS for weight in links.values()) or 1)
        for id, weight in links.items():
            if (target := places.get(catalog.rows[id])) is not None:
                strength = weight - MODEL_LINK_BONUS + share if weight >= MODEL_LINK_BONUS else weight
                # A link lifts a note toward its source, never past it.
                gain = min(reach * strength, score[source] - score[target])
                passed[target] = max(passed.get(target, 0.0), gain)
    signal = np.zeros(len(rows), np.float32)
    signal[list(passed)] = list(passed.values())
    return signal


def _supersession(rows: Positions, scores: NDArray[np.float64], replacements: dict[int, int]) -> Floats:
    """A replacement takes over the rank of what it replaces, which falls just below it."""
    share = np.zeros(len(rows), np.float32)
    place = {row: index for index, row in enumerate(rows.tolist())} if replacements else {}
    share[[place[old] for old in replacements]] = _SUPERSEDED
    for old in replacements:
        while old in replacements:
            older, newer = place[old], place[old := replacements[old]]
            shortfall = scores[older] + share[older] + _LEAD - scores[newer] - share[newer]
            share[newer] += max(shortfall, 0)
    return share
