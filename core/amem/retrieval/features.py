"""The third step: what is measured of each note. Every function looks at one thing, and `scoring` weighs them."""

import math
from collections.abc import Sequence

import numpy as np

from amem._support.ports import Floats, Mask, Positions
from amem.indexes.catalog import Catalog, Role
from amem.indexes.sittings import NONE
from amem.indexes.words import WordMatches, rarity_of, strength_of
from amem.retrieval import tuning
from amem.retrieval.matching import term_weights
from amem.retrieval.query import Query
from amem.text.dates import Period
from amem.text.words import FIRST_PERSON, terms

_WORD_REACH = np.array(tuning.WORD_REACH, np.float32)
# A date's pull is cut off after this many of its fading times.
_FADE_REACH = 7
# A tiny scope is taken to have this many more notes, so that a date is not rare in it by default.
_PRIOR_NOTES = 10
_SECONDS_PER_DAY = 86_400


def named(catalog: Catalog, speakers: Sequence[str]) -> Floats:
    """The query names the note's speaker, or someone whom the note mentions."""
    feature = np.zeros(len(catalog), np.float32)
    for position, name in reversed(list(enumerate(speakers))):
        share = tuning.SECOND_SPEAKER if position else 1.0
        mentions = catalog.words.match([terms(name)[:1]]).rows
        feature[mentions] = share * np.where(catalog.speaker[mentions] == NONE, 1.0, tuning.MENTION_BY_ANOTHER)
        feature[catalog.speaker == catalog.speakers[name]] = share
    return feature


def roles(catalog: Catalog, query: Query) -> dict[str, Floats]:
    """In a chat, the side that the question is not about falls back. Other notes are left as they are."""
    is_reply = catalog.role == Role.ASSISTANT
    if query.asks_for == "user":
        return {"other_side": (is_reply | (catalog.role == Role.TOOL)).astype(np.float32)}
    if query.asks_for == "assistant":
        return {"other_side": ((catalog.role == Role.USER) | (catalog.role == Role.TOOL)).astype(np.float32)}
    # In an errand, "my order" is as likely to be in a reply. Elsewhere replies are advice, and not about me.
    about_me = FIRST_PERSON.search(query.request.text) is not None
    return {"not_about_me": (is_reply & ~catalog.in_errand & about_me).astype(np.float32)}


def salience(catalog: Catalog) -> dict[str, Floats]:
    """How likely a note is to be wanted at all: it brings new words, speaks of oneself, and does not only prompt."""
    notes = len(catalog.rows)
    maturity = np.float32(notes**2 / (notes**2 + tuning.SALIENCE_NOTES**2))
    from_person = catalog.role <= Role.USER
    novelty = maturity * np.log1p(np.minimum(catalog.novelty, tuning.MOST_NOVELTY), dtype=np.float32)
    return {
        "novelty": novelty * from_person,
        "reply_novelty": novelty * (catalog.role == Role.ASSISTANT),
        "first_person": maturity * catalog.first_person,
        "opens": maturity * (from_person & (catalog.before == NONE) & (catalog.thread != NONE)),
        "prompts": maturity * (catalog.asks & (catalog.role == Role.OTHER)),
    }


def date(catalog: Catalog, periods: Sequence[Period]) -> Floats:
    """Nearness to an asked period, or a mention of it, times how few notes share that."""
    feature = np.zeros(len(catalog), np.float32)
    if not periods:
        return feature
    mentioning = np.flatnonzero(catalog.periods[:, 0, 0])
    starts, ends = catalog.periods[mentioning, :, 0], catalog.periods[mentioning, :, 1]
    for first, last in periods:
        days = np.arange(first - _FADE_REACH * tuning.FADE_DAYS_BEFORE, last + _FADE_REACH * tuning.FADE_DAYS_AFTER)
        distance = np.maximum((first - days) / tuning.FADE_DAYS_BEFORE, (days - last) / tuning.FADE_DAYS_AFTER)
        fade = np.exp(-np.maximum(distance, 0)).astype(np.float32)
        fade[[0, -1]] = 0
        np.maximum(feature, fade.take(catalog.day - days[0], mode="clip"), out=feature)
        is_as_precise = ends - starts <= max(last - first, 7)
        feature[mentioning[((starts <= last) & (ends >= first) & is_as_precise).any(axis=1)]] = tuning.MENTIONS_DAY
    sharing = float(feature[catalog.alive].sum())
    return feature * np.float32(math.log((len(catalog.rows) + _PRIOR_NOTES) / (sharing + 0.5)))


def faded(catalog: Catalog, rows: Positions, now: float, half_life_days: float) -> Floats:
    """MemoryBank's forgetting curve: each reinforcement restarts it and slows it."""
    idle_days = np.maximum(now - catalog.refreshed[rows], 0) / _SECONDS_PER_DAY
    return (1 - np.power(0.5, idle_days / (half_life_days * catalog.strength[rows]))).astype(np.float32)


def sitting_words(catalog: Catalog, query: Query, matches: WordMatches, counted: Mask) -> Floats:
    """BM25 with the `counted` notes of each sitting as one text, by the sitting's first row."""
    keep = counted[matches.rows]
    if not keep.any():
        return np.zeros(len(catalog), np.float32)
    size = len(query.terms)
    pairs, pair_of = np.unique(catalog.sitting[matches.rows[keep]] * size + matches.terms[keep], return_inverse=True)
    sittings, held = np.divmod(pairs, size)
    lengths = np.bincount(catalog.sitting, catalog.length * counted, len(catalog))
    total = int(np.count_nonzero(lengths))
    weights = term_weights(query, rarity_of(np.bincount(held, minlength=size), max(total, len(set(sittings)))))
    relative_lengths = lengths[sittings] * total / max(lengths.sum(), 1)
    strengths = strength_of(np.bincount(pair_of, matches.counts[keep]), relative_lengths)
    return np.bincount(sittings, strengths * weights[held], len(catalog)).astype(np.float32)


def words_around(matches: WordMatches, weights: Floats, window: Positions, notes: int) -> tuple[Floats, Mask]:
    """Each column's word score, counting a query term where it stands closest; and which terms its own note has."""
    slot = np.zeros(notes + 1, np.intp)  # NONE indexes the spare last position, which no match fills
    present = np.unique(window[window != NONE])
    slot[present] = np.arange(1, len(present) + 1)
    table = np.zeros((len(present) + 1, len(weights)), np.float32)
    table[slot[matches.rows], matches.terms] = matches.strengths * weights[matches.terms]
    table[0] = 0
    around = table.take(slot[window], axis=0)
    return (around * _WORD_REACH[:, None, None]).max(axis=0).sum(axis=1), around[0] > 0


def code(content: str, codes: Sequence[str]) -> float:
    """Whether the content holds a code whole. The earlier it stands, the likelier it is the note's subject."""
    lowered = content.lower()
    positions = [lowered.find(each) for each in codes if each in lowered]
    return 2 - min(positions) / len(lowered) if positions else 0.0
