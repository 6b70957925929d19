"""Scores the passages of a long note, so that the ones that answer the query are shown."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from amem.indexes.layout import Layout, as_words
from amem.ports import Floats
from amem.retrieval import tuning
from amem.retrieval.matching import Meaning
from amem.text.tokens import count_tokens
from amem.text.words import index_terms

_FIGURE = re.compile(r"[1-9](?!\d?[.)]\s)")


class Reading(NamedTuple):
    terms: frozenset[str]
    tokens: int
    #: A digit other than zero.
    has_figure: bool


@lru_cache(maxsize=20_000)
def read(text: str) -> Reading:
    return Reading(frozenset(index_terms(as_words(text, keep=True))), count_tokens(text), bool(_FIGURE.search(text)))


def measure(
    layout: Layout, vectors: Floats | None, meaning: Meaning | None, forms: Sequence[Sequence[str]], weights: Floats
) -> dict[str, Floats]:
    """Each passage against the best of its note. `weights` are those of the message's own terms."""
    size = len(layout.passages)
    weight_of = {form: weight for of_term, weight in zip(forms, weights.tolist(), strict=True) for form in of_term}
    readings = [read(passage.text) for passage in layout.passages]
    words = np.array(
        [sum(weight_of[term] for term in terms.intersection(weight_of)) for terms, _, _ in readings], np.float32
    )
    cosines = np.zeros(size, np.float32)
    # Vectors that are about to be replaced may follow other chunks.
    if meaning and vectors is not None and len(vectors) == len(layout.chunks):
        cosines = (meaning.readable * meaning.of(vectors, meaning.message))[layout.chunk_of]
    return {
        "meaning": cosines - cosines.max(),
        "field_meaning": (cosines - 0.15) * layout.is_fields,
        "words": words - words.max(),
        "asked_words": words,
        "figure": np.array([has_figure for _, _, has_figure in readings], np.float32),
        "siblings": np.full(size, math.log(size), np.float32),
        "field": np.full(size, layout.is_fields, np.float32),
    }


def gains(measured: dict[str, Floats]) -> Floats:
    return sum(
        (np.float32(tuning.PASSAGE_WEIGHTS[name]) * feature for name, feature in measured.items()),
        np.zeros(1, np.float32),
    )
