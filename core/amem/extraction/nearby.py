"""Choosing the known facts that the model is shown beside new notes."""

from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np

from amem._support.ports import Floats
from amem.extraction.rules import is_from_the_user
from amem.indexes.facts import FactIndex
from amem.indexes.layout import indexed_text
from amem.storage.facts import FactRow
from amem.storage.rows import NoteRow
from amem.storage.scoped import ScopeData
from amem.text.words import index_terms

_PER_NOTE = 6
_MOST_NEAREST = 14
_MOST_RULES = 8
# A conversation usually goes on about what it has just said.
_LATEST = 3
# A shared rare word counts for about as much as a clearly higher cosine.
_WORD_WEIGHT = 0.1
_SAMPLE_CHARACTERS = 4000


def known_facts(index: FactIndex, data: ScopeData, notes: Sequence[NoteRow]) -> list[FactRow]:
    """The current facts that these notes may repeat, add to or overturn."""
    others = index.current_facts()
    chosen = others[-_LATEST:]
    if others:
        vectors = {row.id: row.matrix() for row in data.vectors.scan(id__in=[note.id for note in notes])}
        rankings = [_nearest(index, others, note, vectors.get(note.id)) for note in notes]
        by_rank = [position for position in chain.from_iterable(zip_longest(*rankings)) if position is not None]
        chosen += list(dict.fromkeys(by_rank))[:_MOST_NEAREST]
    speakers = {note.speaker for note in notes if is_from_the_user(note)}
    rules = [index.fact(position) for position in sorted(index.rules)]
    rules = [rule for rule in rules if not rule.superseded_by and rule.speaker in speakers]
    # An import recognizes all its rules at once, long before the model reaches their notes.
    rules = [rule for rule in rules if any(rule.at <= note.at or note.id in rule.sources for note in notes)]
    rules.sort(key=lambda rule: rule.at)
    return [*map(index.fact, dict.fromkeys(chosen)), *rules[-_MOST_RULES:]]


def _nearest(index: FactIndex, positions: list[int], note: NoteRow, chunks: Floats | None) -> list[int]:
    scores = np.zeros(len(index))
    if chunks is not None:
        scores += np.nan_to_num(np.max([index.cosines(chunk) for chunk in chunks[:_PER_NOTE]], axis=0))
    matches = index.words.match(
        [[term] for term in dict.fromkeys(index_terms(indexed_text(note)[:_SAMPLE_CHARACTERS]))]
    )
    weights = matches.idf / (np.linalg.norm(matches.idf) or 1)
    np.add.at(scores, matches.rows, _WORD_WEIGHT * matches.strengths * weights[matches.terms])
    best = np.argsort(-scores[positions], kind="stable")[:_PER_NOTE]
    return [positions[each] for each in best]
