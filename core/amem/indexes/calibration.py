"""Puts any embedder's cosines on the default model's scale, for which amem's thresholds are set.

Some models give unrelated texts a cosine of 0.1, and others 0.8. What chance can reach is measured on a few texts that
have nothing to do with each other, and is mapped to what it reaches with the default model.
"""

from dataclasses import dataclass
from typing import TypedDict, TypeVar

import numpy as np

from amem._support.ports import Floats

STATEMENTS = (
    "I repainted the hallway last weekend.",
    "The invoice is due at the end of the month.",
    "Our daughter has started violin lessons.",
    "You can restart the server from the console.",
    "Thanks, that answers my question.",
    "The soup needs more salt.",
    "My knee still hurts when I climb stairs.",
    "Trains to the coast run every hour.",
    "She was elected mayor two years ago.",
    "We keep three hens and a goat.",
    "The warranty does not cover water damage.",
    "It snowed all night in the mountains.",
)
QUESTIONS = ("Who won the chess final?", "How far away is Saturn?", "Write a poem about pirates")
_Cosines = TypeVar("_Cosines", float, Floats)
_DEVIATIONS = 2
_HIGHEST_CHANCE = 0.97


class Chance(TypedDict):
    """The cosine that unrelated texts seldom pass: between a query and a note, and between two notes."""

    query: float
    notes: float


DEFAULT_MODELS = Chance(query=0.13, notes=0.19)


@dataclass(frozen=True)
class Scale:
    chance: float
    common_chance: float

    def common(self, cosines: _Cosines) -> _Cosines:
        """Map cosines linearly to the default model's scale: this model's chance level to that one's, and 1 to 1."""
        if self.chance == self.common_chance:
            return cosines
        return 1 - (1 - cosines) * ((1 - self.common_chance) / (1 - self.chance))


def measure(statements: Floats, questions: Floats) -> Chance:
    pairs = np.einsum("id,jd->ij", statements, statements)[np.triu_indices(len(statements), 1)]
    return Chance(query=_seldom_passed(np.einsum("id,jd->ij", statements, questions)), notes=_seldom_passed(pairs))


def query_scale(chance: Chance) -> Scale:
    return Scale(chance["query"], DEFAULT_MODELS["query"])


def note_scale(chance: Chance) -> Scale:
    return Scale(chance["notes"], DEFAULT_MODELS["notes"])


def _seldom_passed(cosines: Floats) -> float:
    return min(round(float(cosines.mean() + _DEVIATIONS * cosines.std()), 3), _HIGHEST_CHANCE)
