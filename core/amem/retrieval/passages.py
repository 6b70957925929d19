"""Scores the passages of a long note, so that the ones that answer the query are shown."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from amem._support.ports import Floats
from amem.indexes.cache import ScopeView
from amem.indexes.catalog import Role
from amem.indexes.layout import Layout, as_words
from amem.retrieval import tuning
from amem.retrieval.matching import Meaning
from amem.retrieval.query import Query
from amem.retrieval.scoring import Ranked
from amem.text.fields import records_of
from amem.text.passages import is_list_item
from amem.text.tokens import count_tokens
from amem.text.words import index_terms

# A digit other than zero, and other than a list's numbering.
_FIGURE = re.compile(r"[1-9](?!\d?[.)]\s)")
_LEAST_REMAINDER = 0.1


class Reading(NamedTuple):
    terms: frozenset[str]
    tokens: int
    has_figure: bool
    is_list_item: bool


@lru_cache(maxsize=20_000)
def read(text: str) -> Reading:
    terms = frozenset(index_terms(as_words(text, keep=True)))
    return Reading(terms, count_tokens(text), _FIGURE.search(text) is not None, is_list_item(text))


class NoteReading(NamedTuple):
    """What no query changes about a note's passages."""

    passages: list[Reading]
    features: dict[str, Floats]
    #: For JSON, the record that each passage belongs to.
    records: list[int | None]


_note_readings: WeakKeyDictionary[Layout, NoteReading] = WeakKeyDictionary()


def read_note(layout: Layout) -> NoteReading:
    """It is kept for as long as the layout is."""
    if known := _note_readings.get(layout):
        return known
    readings, size = [read(passage.text) for passage in layout.passages], len(layout.passages)
    figures = np.array([reading.has_figure for reading in readings], np.float32)
    features: dict[str, Floats] = {
        "siblings": np.full(size, math.log(size), np.float32),
        "lateness": np.arange(size, dtype=np.float32) / np.float32(size),
    }
    if layout.is_fields:
        features |= {"field": np.ones(size, np.float32), "field_figure": figures}
    else:
        features |= {"figure": figures, "list_item": np.array([each.is_list_item for each in readings], np.float32)}
    _note_readings[layout] = NoteReading(readings, features, records_of(layout.passages) if layout.is_fields else [])
    return _note_readings[layout]


def _named_records(records: list[int | None], held: list[frozenset[str]]) -> dict[str, Floats]:
    """`held` are the query's terms in each passage. Every flight has a gate, but only one is TP531."""
    holders: dict[str, set[int]] = defaultdict(set)
    for record, terms in zip(records, held, strict=True):
        if record is not None:
            for term in terms:
                holders[term].add(record)
    most = tuning.SHARE_OF_NAMED_RECORDS * len(set(records) - {None})
    named = {record for found in holders.values() if len(found) <= most for record in found}
    if not named:
        return {}
    return {
        "named_record": np.array([record in named for record in records], np.float32),
        "other_record": np.array([record is not None and record not in named for record in records], np.float32),
    }


@dataclass(frozen=True, repr=False)
class _Detail:
    """What a message asks of one sitting, beyond telling which sitting it means.

    In "the coupon I used for those shirts", the shirts find the order, and must not also choose among its fields.
    """

    #: The worth of each term of the scope that counts as one of the query's.
    terms: dict[str, float]
    vector: Floats | None


class PassageScorer:
    def __init__(self, view: ScopeView, query: Query, meaning: Meaning | None, ranked: Ranked) -> None:
        self._view = view
        self._meaning = meaning
        self._ranked = ranked
        # The earlier turns tell the occasion, and the message tells which of its lines.
        weights = ranked.term_weights.copy()
        weights[len(query.parts[0].terms) :] *= tuning.EARLIER_IN_PASSAGES
        self._weights = weights / np.float32(np.linalg.norm(weights) or 1)
        self._details: dict[int, _Detail] = {}
        spoken = view.catalog.role[ranked.rows] != Role.TOOL
        self._sittings = view.catalog.sitting[ranked.rows[spoken]]
        self._has_terms = ranked.has_terms[spoken]

    def gains(self, row: int, layout: Layout, vectors: Floats | None) -> list[float]:
        """What each passage scores beyond its note."""
        gains = np.zeros(len(layout.passages))
        for name, feature in self.measure(row, layout, vectors).items():
            gains += tuning.PASSAGE_WEIGHTS[name] * feature
        listed: list[float] = gains.tolist()
        return listed

    def measure(self, row: int, layout: Layout, vectors: Floats | None) -> dict[str, Floats]:
        catalog, size = self._view.catalog, len(layout.passages)
        detail = self._detail(catalog.sitting.item(row))
        note = read_note(layout)
        held = [reading.terms.intersection(detail.terms) for reading in note.passages]
        words = np.array([math.fsum(map(detail.terms.__getitem__, terms)) for terms in held], np.float32)
        cosines = np.zeros(size, np.float32)
        # Vectors that are about to be replaced may follow other chunks.
        if self._meaning and detail.vector is not None and vectors is not None and len(vectors) == len(layout.chunks):
            cosines = (self._meaning.readable * self._meaning.of(vectors, detail.vector))[layout.chunk_of]
        # An errand's notes owe their scores mostly to the errand. Another note has scored for its best words.
        measured = note.features | {"words": words if catalog.in_errand[row] else words - words.max()}
        if layout.is_fields:
            return measured | {"field_meaning": cosines} | _named_records(note.records, held)
        return measured | {"meaning": cosines - cosines.max()}

    def _detail(self, sitting: int) -> _Detail:
        if sitting not in self._details:
            holders = self._has_terms[self._sittings == sitting].sum(axis=0)
            weights = (self._weights / np.sqrt(1 + holders)).tolist()
            terms = {form: weight for forms, weight in zip(self._ranked.forms, weights, strict=True) for form in forms}
            self._details[sitting] = _Detail(terms, self._beyond_opening(sitting))
        return self._details[sitting]

    def _beyond_opening(self, sitting: int) -> Floats | None:
        """The message's vector without what it shares with the opening of an errand."""
        if self._meaning is None:
            return None
        vector = self._meaning.message
        opening = self._view.vectors([sitting]).get(sitting) if self._view.catalog.in_errand[sitting] else None
        if opening is None or self._meaning.scale.chance > tuning.MOST_CHANCE_TO_SUBTRACT:
            return vector
        remainder: Floats = vector - np.dot(vector, opening[0]) * opening[0]
        return remainder / max(np.linalg.norm(remainder), np.float32(_LEAST_REMAINDER))
