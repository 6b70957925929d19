"""Keeps noise out of a prompt when little or nothing matches."""

import math

import numpy as np

from amem._support.ports import Floats, Mask
from amem.indexes.catalog import Catalog, Role
from amem.retrieval import tuning
from amem.retrieval.query import Query
from amem.retrieval.scoring import Ranked


def chance_cosine(texts: int) -> float:
    """By chance alone, the best of many texts is closer than the best of few."""
    return min(0.05 + 0.035 * math.log(texts + 10), 0.3)


def evidence(cosines: Floats, readable: float, has_terms: Mask, rarity: Floats, texts: int, floor: float) -> Floats:
    """How far each text's match is above chance, in cosines."""
    # A word that no text has counts no more than one that a single text has, or it would outweigh all in a tiny scope.
    rarity = np.minimum(rarity, math.log1p((max(texts, 1) - 0.5) / 1.5))
    covered = (has_terms * rarity).sum(axis=1) / (rarity.sum() or 1)
    above_chance = np.nan_to_num(cosines - np.float32(floor * chance_cosine(texts)))
    found: Floats = readable * above_chance + tuning.WORDS_AS_COSINE * covered
    return found


def judge(catalog: Catalog, ranked: Ranked, found: Floats, readable: float, floor: float) -> Mask:
    """Which candidates to recall. `found` is their evidence."""
    dated = ranked.features["date"] > 0
    relevant: Mask = (found > 0) | dated
    if relevant.any():
        borrowed = ranked.shares["neighbors"] + ranked.shares["links"] + ranked.shares["superseded"]
        relevant |= borrowed > tuning.LEAST_BORROWED
    is_about_someone = found.max() > 0 and ranked.features["named"].any()
    if found.max() > tuning.CLEAR_EVIDENCE or dated.any() or is_about_someone:
        relevant |= ranked.scores > ranked.scores[0] - tuning.SCORE_RANGE
    nearness = np.where(catalog.personal[ranked.rows], readable * np.nan_to_num(ranked.cosines), 0)
    nearest = np.argsort(-nearness)[: tuning.MOST_PERSONAL]
    least = tuning.PERSONAL_SHARE_OF_FLOOR * floor * chance_cosine(len(catalog.rows))
    relevant[nearest] |= nearness[nearest] > max(least, tuning.LEAST_PERSONAL_COSINE)
    # "What did the researcher find?" shares nothing with the finding but its speaker.
    of_named_agent = (ranked.features["named"] == 1) & (catalog.role[ranked.rows] == Role.ASSISTANT)
    relevant[np.flatnonzero(of_named_agent)[: tuning.MOST_OF_NAMED_AGENT]] = True
    return relevant


def need(query: Query, best: float, readable: float, *, is_dated: bool = False) -> float:
    """The share of the budget that the `best` evidence earns. A general request must match better to earn as much."""
    if query.is_dangling:
        return 0.0
    if is_dated or query.speakers or query.asks_for:
        return 1.0
    least, enough = tuning.EVIDENCE_IF_PERSONAL if query.is_personal else tuning.EVIDENCE_IF_GENERAL
    # Words alone give about half the evidence that words and meaning do.
    best *= 2 - readable
    return min(max((best - least) / (enough - least), 0.0), 1.0)
