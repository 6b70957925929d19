"""The ranking signals that look at one thing each. `ranking` weighs and combines them."""

import math
import re
from collections.abc import Sequence

import numpy as np

from amem.indexes.catalog import NONE, Catalog
from amem.indexes.port import Closeness
from amem.indexes.words import WordMatches
from amem.ports import Floats, Mask, Positions
from amem.retrieval.query import Query
from amem.text.dates import Period
from amem.text.words import FIRST_PERSON, terms

_SECOND_PERSON = re.compile(r"\byour?\b|[你您]", re.IGNORECASE)
# A tiny scope says little about how cosines usually spread, so it is taken together with this many typical notes.
_PRIOR_NOTES, _PRIOR_SPREAD = 10, 0.1
# The share of a word's score that reaches a note from itself, the three notes before it and the three after it.
_WORD_REACH = np.array([1, 0.8, 0.6, 0.3, 0.5, 0.4, 0.2], np.float32)
# People report events days later, and mention them only shortly before.
_FADE_DAYS_BEFORE, _FADE_DAYS_AFTER, _FADE_REACH = 2, 5, 7
# A note that speaks of the day beats one that was merely said on it.
_MENTION = 1.25
_SECONDS_PER_DAY = 86_400


def meaning(closeness: Closeness) -> Floats:
    """How far each cosine stands out from the scope's usual ones, in standard deviations."""
    typical = closeness.typical
    if not len(typical):
        return np.zeros_like(closeness.cosines)
    variance = (len(typical) * float(typical.var()) + _PRIOR_NOTES * _PRIOR_SPREAD**2) / (len(typical) + _PRIOR_NOTES)
    usual = float(typical.sum()) / (len(typical) + 1)
    standing: Floats = (closeness.cosines - np.float32(usual)) / np.float32(math.sqrt(variance))
    standing[np.isnan(standing)] = 0
    return standing


def speaker(catalog: Catalog, query: Query) -> Floats:
    if not query.speakers:
        # In a chat with an assistant, a query is about the user unless it says "you".
        says_you, says_i = _SECOND_PERSON.search(query.text), FIRST_PERSON.search(query.text)
        return catalog.from_user * np.float32(1.0 if not says_you else 0.5 if says_i else 0.0)
    signal = np.zeros(len(catalog), np.float32)
    for place, name in reversed(list(enumerate(query.speakers))):
        share = 0.7 if place else 1.0
        mentions = catalog.words.match(terms(name)[:1]).rows
        signal[mentions] = share * np.where(catalog.speaker[mentions] == NONE, 1.0, 0.2)
        signal[catalog.speaker == catalog.speakers[name]] = share
    return signal


def date(catalog: Catalog, periods: Sequence[Period]) -> Floats:
    """Nearness to an asked period, or a mention of it, times how few notes share that."""
    signal = np.zeros(len(catalog), np.float32)
    if not periods:
        return signal
    mentioning = np.flatnonzero(catalog.periods[:, 0, 0])
    starts, ends = catalog.periods[mentioning, :, 0], catalog.periods[mentioning, :, 1]
    for first, last in periods:
        days = np.arange(first - _FADE_REACH * _FADE_DAYS_BEFORE, last + _FADE_REACH * _FADE_DAYS_AFTER)
        distance = np.maximum(np.maximum((first - days) / _FADE_DAYS_BEFORE, (days - last) / _FADE_DAYS_AFTER), 0)
        fade = np.exp(-distance).astype(np.float32)
        fade[[0, -1]] = 0
        np.maximum(signal, fade.take(catalog.day - days[0], mode="clip"), out=signal)
        is_as_precise = ends - starts <= max(last - first, 7)
        signal[mentioning[((starts <= last) & (ends >= first) & is_as_precise).any(axis=1)]] = _MENTION
    return signal * np.float32(math.log((len(catalog.rows) + _PRIOR_NOTES) / (float(signal.sum()) + 0.5)))


def retention(catalog: Catalog, rows: Positions, now: float, half_life_days: float) -> Floats:
    """MemoryBank's forgetting curve: each reinforcement restarts it and slows it."""
    idle_days = np.maximum(now - catalog.refreshed[rows], 0) / _SECONDS_PER_DAY
    return np.power(0.5, idle_days / (half_life_days * catalog.strength[rows])).astype(np.float32)


def surroundings(catalog: Catalog, rows: Positions, allowed: Mask) -> Positions:
    """For each of `rows`, a column: the row, the three before it and the three after it, or NONE."""
    found = [rows]
    for step in (catalog.before, catalog.after):
        current = rows
        for _ in range(3):
            found.append(current := np.where(current == NONE, NONE, step[current]))
    window = np.array(found)
    return np.where(allowed[window], window, NONE)


def words_around(matches: WordMatches, window: Positions, notes: int) -> tuple[Floats, Floats]:
    """Each column's word score, counting a query word where it stands closest, and its note's share of the query."""
    slot = np.zeros(notes + 1, np.intp)  # NONE indexes the spare last place, which no match fills
    slot[window.ravel()] = np.arange(1, window.size + 1)
    table = np.zeros((window.size + 1, len(matches.rarity)), np.float32)
    table[slot[matches.rows], matches.terms] = matches.scores
    around = table[slot[window]]
    # A word that no note has counts no more than one that a single note has, or it would outweigh all in a tiny scope.
    rarity = np.minimum(matches.rarity, math.log1p((notes - 0.5) / 1.5))
    covered = ((around[0] > 0) * rarity).sum(axis=1) / (rarity.sum() or 1)
    return (around * _WORD_REACH[:, None, None]).max(axis=0).sum(axis=1), covered


def code(content: str, codes: Sequence[str]) -> float:
    """Whether the content holds a code whole. The earlier it stands, the likelier it is the note's subject."""
    lowered = content.lower()
    places = [place for each in codes if (place := lowered.find(each)) >= 0]
    return 2 - min(places) / len(lowered) if places else 0.0
