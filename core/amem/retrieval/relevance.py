"""Keeps noise out of a prompt when little or nothing matches. The cosines here suit the default embedder."""

import math

import numpy as np
from numpy.typing import NDArray

from amem.ports import Floats, Mask

_WORD_EVIDENCE, _CLEAR_EVIDENCE = 0.5, 0.1
_LEAST_LENT, _SCORE_RANGE = 0.5, 10.0
_PERSONAL_SHARE_OF_FLOOR, _LEAST_PERSONAL_COSINE, _MOST_PERSONAL = 0.6, 0.12, 3


def chance_cosine(notes: int) -> float:
    """By chance alone, the best of many notes is closer than the best of few."""
    return min(0.05 + 0.035 * math.log(notes + 10), 0.3)


def judge(
    *,
    cosines: Floats,
    trust: float,
    covered: Floats,
    dated: Mask,
    lent: Floats,
    personal: Mask,
    scores: NDArray[np.float64],
    floor: float,
) -> Mask:
    """Which candidates to recall. `covered` is each one's share of the query's words, `lent` its score from others."""
    evidence = trust * np.nan_to_num(cosines - floor) + _WORD_EVIDENCE * covered
    relevant: Mask = (evidence > 0) | dated
    if relevant.any():
        relevant |= lent > _LEAST_LENT
    if evidence.max() > _CLEAR_EVIDENCE or dated.any():
        relevant |= scores > scores.max() - _SCORE_RANGE
    # "I'm vegetarian" bears on "Suggest a restaurant" though the two are hardly alike. A few such notes cost little.
    nearness = np.where(personal, trust * np.nan_to_num(cosines), 0)
    nearest = np.argsort(-nearness)[:_MOST_PERSONAL]
    relevant[nearest] |= nearness[nearest] > max(_PERSONAL_SHARE_OF_FLOOR * floor, _LEAST_PERSONAL_COSINE)
    return relevant
