"""Scores that pass from one candidate to another, once each has a score of its own."""

import math

import numpy as np
from numpy.typing import NDArray

from amem._support.ports import Floats, Mask, Positions
from amem.extraction.graph import MODEL_LINK_BONUS
from amem.indexes.catalog import Catalog
from amem.retrieval import tuning
from amem.retrieval.candidates import top


def excess_over_direct_matches(scores: NDArray[np.float64], borrowed: Floats, is_direct: Mask) -> Floats:
    """A note that has none of the query's words may not pass, on borrowed ones, the best note that has some."""
    ceiling = scores[is_direct].max(initial=-np.inf) - tuning.LEAD
    return np.where(is_direct, 0, np.clip(scores - ceiling, 0, borrowed)).astype(np.float32)


def along_links(catalog: Catalog, rows: Positions, scores: NDArray[np.float64]) -> Floats:
    """Only the very best notes pass much, which bounds the harm that a model's bad links can do."""
    passed: dict[int, float] = {}
    positions = {row: position for position, row in enumerate(rows.tolist())}
    score, best = scores.tolist(), float(scores.max())
    for source in top(scores, tuning.LINK_SEEDS).tolist():
        reach = math.exp((score[source] - best) / 2)
        for row, strength in _link_strengths(catalog.links(rows[source])).items():
            if row in positions:
                target = positions[row]
                # A link lifts a note toward its source, never past it.
                gain = min(reach * strength, score[source] - score[target])
                passed[target] = max(passed.get(target, 0.0), gain)
    feature = np.zeros(len(rows), np.float32)
    feature[list(passed)] = list(passed.values())
    return feature


def to_replacements(rows: Positions, scores: NDArray[np.float64], replacements: dict[int, int]) -> Floats:
    """A replacement takes over the rank of what it replaces, which falls just below it."""
    share = np.zeros(len(rows), np.float32)
    if not replacements:
        return share
    positions = {row: position for position, row in enumerate(rows.tolist())}
    share[[positions[row] for row in replacements]] = tuning.SUPERSEDED
    for row in replacements:
        while row in replacements:
            older = positions[row]
            row = replacements[row]
            newer = positions[row]
            shortfall = scores[older] + share[older] + tuning.LEAD - scores[newer] - share[newer]
            share[newer] += max(shortfall, 0)
    return share


def _link_strengths(weights: dict[int, float]) -> dict[int, float]:
    by_model = [row for row, weight in weights.items() if weight >= MODEL_LINK_BONUS]
    extra = tuning.MODEL_LINK_STRENGTH / max(len(by_model), 1) - MODEL_LINK_BONUS
    return weights | {row: weights[row] + extra for row in by_model}
