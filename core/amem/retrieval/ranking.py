"""Scores one scope's pool with the model."""

import math
from collections.abc import Sequence

import numpy as np

from amem._support.ports import Floats, Mask, Positions
from amem.indexes.cache import ScopeView
from amem.indexes.calibration import DEFAULT_MODELS
from amem.indexes.catalog import NONE
from amem.retrieval.features import LARGE_SCOPE, OF_NEED, Features
from amem.retrieval.model import Model
from amem.retrieval.pool import Pool, top
from amem.retrieval.query import Embedding, Query
from amem.settings import Ranking

# In log odds times the number of texts, up to that of a large scope: the least that a text of usual length needs,
# and how far it may trail a clear answer.
_THRESHOLD = -3.5
_RANGE = 2.5
_PRIOR_TEXTS = 20
# A request that is as likely to need memory as not gets this many tokens. One that earns under the least gets none.
_TOKENS_AT_EVEN_ODDS = 180
_LEAST_ALLOWANCE = 40
# Whatever those odds, a request gets a few lines if one text has this share of its terms, by their rarity.
_A_FEW_LINES = 100
_SHARE_OF_TERMS = 0.45
_CHANCE = DEFAULT_MODELS["query"]
_CLEAR_COSINE = 0.35
_WEAK_TIE = 0.2
_LEAST_POOL = 60
# In log odds: what a replaced text loses, how far its replacement leads it at least, and what full decay costs.
_SUPERSEDED = 0.5
_LEAD = 0.01
_DECAYED = 4.0
# In a lookup, what a note gains that has all of the query's terms, and one that holds the identifier in it.
_ALL_TERMS = 0.99
_ALL_TERMS_FOUND = 4.0
_CODE_FOUND = 15.0
# A note that the LLM linked to one of this many best notes trails that one by at most so much.
_LINKING_NOTES = 2
_LINKED = 1.5
_SECONDS_PER_DAY = 86_400


def pooled(
    view: ScopeView, query: Query, embedding: Embedding | None, allowed: Mask, size: int, *, with_facts: bool
) -> Pool:
    """Build the pool of notes and facts to score for a query. `size` is roughly the number of notes to be shown."""
    pool = Pool(view, query, embedding, allowed, max(size, _LEAST_POOL))
    explained, rows = query.request.explaining, view.catalog.rows
    required = [rows[id] for id in explained if id in rows]
    if with_facts and view.facts.positions:
        pool.add_facts(list(explained))
        best = top(pool.fact_match[pool.fact_positions], _LEAST_POOL // 2).tolist()
        required += [row for position in best for row in pool.sources(pool.facts[position])]
        required += [rows[fact.superseded_by] for fact in pool.facts if fact.superseded_by in rows]
    pool.add_notes(required)
    return pool


class Ranked:
    """The scores of a pool, which must not be empty. Arrays cover the pool's notes, and then its facts.

    With `is_lookup`, the query names the text that is wanted, as in a search box, and is no message to answer.
    """

    def __init__(self, pool: Pool, model: Model, ranking: Ranking, *, is_lookup: bool = False) -> None:
        self.pool, self.model = pool, model
        self.features = Features(pool)
        self.ids = [*map(pool.catalog.ids.__getitem__, pool.rows.tolist()), *(fact.id for fact in pool.facts)]
        self.positions = dict(zip(self.ids, range(len(self.ids)), strict=True))
        #: For each replaced note or fact, the position of what replaces it, if the filters admit that.
        self.replacements = self._replacements()
        self.log_odds = model.log_odds(self.features.wholes.values)
        #: What the hand-set adjustments add to the model's log odds, by signal.
        self._adjustments: dict[str, Floats] = {}
        if ranking.decay and len(pool.rows):
            self._adjust("decay", -_DECAYED * ranking.decay * self._decay(ranking.half_life_days))
        if ranking.links and (lifts := self._along_chosen_links()).any():
            self._adjust("links", ranking.links * lifts)
        if is_lookup and ranking.words:
            has_all_terms = self.features.wholes["passage_terms"] > _ALL_TERMS
            found = _CODE_FOUND * self._holding(code) if (code := pool.query.code) else 0
            self._adjust("words", np.float32(_ALL_TERMS_FOUND) * has_all_terms + found)
        if self.replacements:
            self._adjust("superseded", self._toward_replacements())
        moments = np.concatenate([pool.catalog.moment[pool.rows], [fact.at.timestamp() for fact in pool.facts]])
        #: Positions, best first, and of equals the newest.
        self.order: Positions = np.lexsort((-moments, -self.log_odds))

    def threshold(self, best: float, floor: float) -> float:
        """The least worth at which a text is shown, given the `best` text's worth."""
        if not floor:
            return -math.inf
        # The threshold is higher in a small scope, where each text has high odds only because there are few.
        return (
            math.log(floor)
            + max(_THRESHOLD, best - _RANGE)
            - math.log(min(self.pool.texts, LARGE_SCOPE) + _PRIOR_TEXTS)
        )

    def unrelated(self) -> Mask:
        """A mask of the texts that, like their sessions, match no better than chance. All False without a clear match.

        The model gives any statement some odds, which in a small scope would show all that it holds.
        """
        pool, table = self.pool, self.features.wholes
        is_near = ((table["cosine"] > _CHANCE) & (table["filler"] == 0)) | (table["bm25"] > 0)
        if pool.embedding is None or not (table["cosine"] * (1 - table["echo"]) > _CLEAR_COSINE).any():
            return np.zeros(len(is_near), np.bool_)
        sessions = np.where(pool.catalog.thread[pool.rows] == NONE, -1 - pool.rows, pool.catalog.session[pool.rows])
        is_near[: len(sessions)] = np.isin(sessions, sessions[is_near[: len(sessions)]])
        ties = sum(table[name] for name in ("date_match", "last_session", "linked", "cited"))
        is_unrelated: Mask = ~is_near & (ties < _WEAK_TIE) & (self.adjustment(np.arange(len(is_near))) <= 0)
        return is_unrelated

    def allowance(self, floor: float) -> float:
        """The most tokens that the request gets, in proportion to the odds that it needs any memory."""
        if not floor:
            return math.inf
        features, query = self.features.of_need(), self.pool.query
        tokens = _TOKENS_AT_EVEN_ODDS * math.exp(self.model.need(features))
        # "I'm vegetarian" bears on "Suggest a restaurant", though the two are hardly alike. Missing it costs much.
        is_personal = query.has("first_person") or query.has("advice")
        bears_on_it = is_personal and features[OF_NEED.index("self_cosine")] > _CHANCE
        has_its_words = (
            self.features.wholes["passage_terms"] * (1 - self.features.wholes["echo"])
        ).max() > _SHARE_OF_TERMS
        if bears_on_it or has_its_words:
            tokens = max(tokens, _A_FEW_LINES)
        tokens /= floor
        return tokens if tokens >= _LEAST_ALLOWANCE else 0

    def adjustment(self, positions: Positions) -> Floats:
        return sum((each[positions] for each in self._adjustments.values()), np.zeros(len(positions), np.float32))

    def why(self, positions: Sequence[int]) -> list[dict[str, float]]:
        """For each position, each signal's share of its score, the deciding one first."""
        found = self.model.shares(self.features.wholes.values[positions]) if len(positions) else []
        for signal, shares in self._adjustments.items():
            for index, position in enumerate(positions):
                if share := shares.item(position):
                    together = found[index] | {signal: found[index].get(signal, 0) + share}
                    found[index] = dict(sorted(together.items(), key=lambda item: -abs(item[1])))
        return found

    def _adjust(self, signal: str, shares: Floats) -> None:
        self._adjustments[signal] = shares
        self.log_odds = self.log_odds + shares

    def _replacements(self) -> dict[int, int]:
        pool, catalog = self.pool, self.pool.catalog
        newer = catalog.replacement[pool.rows]
        ids = {old: catalog.ids[newer[old]] for old in np.flatnonzero(newer != NONE).tolist()}
        ids |= {old: fact.superseded_by for old, fact in enumerate(pool.facts, len(pool.rows)) if fact.superseded_by}
        return {old: self.positions[id] for old, id in ids.items() if id in self.positions}

    def _along_chosen_links(self) -> Floats:
        """The boost for each note that the LLM linked to one of the best notes.

        It is set by hand, since no benchmark has such links to fit on.
        """
        pool, lifts = self.pool, np.zeros(len(self.ids), np.float32)
        for source in top(self.log_odds[: len(pool.rows)], _LINKING_NOTES).tolist():
            chosen = [row for row, weight in pool.catalog.links(pool.rows.item(source)).items() if weight >= 1]
            for target in (self.positions[id] for row in chosen if (id := pool.catalog.ids[row]) in self.positions):
                # An LLM that links freely says less with each link.
                reached = self.log_odds.item(source) - _LINKED - math.log(len(chosen))
                lifts[target] = max(lifts.item(target), reached - self.log_odds.item(target))
        return lifts

    def _toward_replacements(self) -> Floats:
        """The score changes that lower each replaced text, and rank its replacement above it."""
        scores = self.log_odds.copy()
        scores[list(self.replacements)] -= _SUPERSEDED
        for older in self.replacements:
            for _ in self.replacements:  # a chain is no longer than this, even if imported facts form a circle
                if (newer := self.replacements.get(older, NONE)) == NONE:
                    break
                scores[newer] = max(scores[newer], scores[older] + _LEAD)
                older = newer
        return scores - self.log_odds

    def _holding(self, code: str) -> Floats:
        """A score for each note that contains `code`: higher if it comes early, where a note names its subject."""
        found = np.zeros(len(self.ids), np.float32)
        best = [self.ids[position] for position in top(self.pool.bm25[self.pool.rows], _LEAST_POOL // 2)]
        for id, content in self.pool.view.data.notes.values("id", "content", id__in=best):
            if (start := content.lower().find(code.lower())) >= 0:
                found[self.positions[id]] = 2 - start / len(content)
        return found

    def _decay(self, half_life_days: float) -> Floats:
        """How far each note has decayed, from 0 to 1, on MemoryBank's forgetting curve. Facts do not decay.

        Each reinforcement restarts the curve and slows it.
        """
        catalog, rows = self.pool.catalog, self.pool.rows
        idle_days = np.maximum(catalog.moment[self.pool.allowed].max() - catalog.refreshed[rows], 0) / _SECONDS_PER_DAY
        lost = np.zeros(len(self.ids), np.float32)
        lost[: len(rows)] = 1 - np.power(0.5, idle_days / (half_life_days * catalog.strength[rows]))
        return lost
