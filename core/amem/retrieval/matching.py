"""How a query matches one scope by words and by meaning. Every feature starts from this."""

from dataclasses import dataclass

import numpy as np

from amem._support.ports import Floats
from amem.indexes.calibration import Scale
from amem.indexes.words import WordMatches
from amem.retrieval.query import Query


@dataclass(frozen=True, repr=False)
class Meaning:
    """A query as the embedder sees it."""

    #: The message alone, and together with the turns before it.
    message: Floats
    whole: Floats
    #: For cosines between the query and a note, and between two notes.
    scale: Scale
    note_scale: Scale
    #: The share of the query that the embedder can read.
    readable: float

    def of(self, vectors: Floats, query: Floats) -> Floats:
        """The cosines of `vectors` to one of the two, on the common scale."""
        cosines: Floats = np.einsum("ij,j->i", vectors, query)
        return self.scale.common(cosines)


def term_weights(query: Query, rarity: Floats) -> Floats:
    """What each term is worth. These have norm 1, so that short and long queries score alike."""
    positions = {term: position for position, term in enumerate(query.terms)}
    weights = np.zeros(len(rarity), np.float32)
    for part in query.parts:
        own = [positions[term] for term in part.terms]
        weights[own] += part.weight * _unit(rarity[own])
    return _unit(weights)


def word_scores(matches: WordMatches, weights: Floats, size: int) -> Floats:
    return np.bincount(matches.rows, matches.strengths * weights[matches.terms], size).astype(np.float32)


def _unit(vector: Floats) -> Floats:
    return vector / np.float32(np.linalg.norm(vector) or 1)
