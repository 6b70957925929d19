"""Matches a query against all of a scope's notes and facts, and picks the few hundred that the model scores."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import numpy as np
from numpy.typing import NDArray

from amem._support.filters import Filters
from amem._support.ports import Floats, Mask, Positions
from amem.indexes.cache import ScopeView
from amem.indexes.catalog import NONE, Catalog, Role, statement_of
from amem.indexes.words import WordMatches
from amem.retrieval.query import Embedding, Query
from amem.storage.rows import FactRow
from amem.storage.scoped import ScopeData
from amem.text.dates import Period, asked_periods

# The weights of the first-stage score, which only has to bring what is needed into the pool.
_COSINE_WEIGHT = 4.0
_USUAL_BEST_BM25 = 2.0
_DATE_WEIGHT = 0.4
_SPEAKER_WEIGHT = 0.5
_SESSION_WEIGHT = 2.0
# The notes around this many of the best join the pool, and so do the notes that these link to.
_SEEDS = 12
_LAST_SESSION_NOTES = 16
_LATEST_FACTS = 100
# A tiny scope is taken to have this many more notes, so that a date in it still counts as rare.
_PRIOR_NOTES = 30
# How fast a date match fades outside its period. People report events days later, but announce them shortly before.
_FADE_DAYS_BEFORE = 2
_FADE_DAYS_AFTER = 5


def admitted(filters: Filters, catalog: Catalog, data: ScopeData) -> Mask:
    """The notes that pass the filters, whether or not the prompt shows them already."""
    allowed: Mask = catalog.alive.copy()
    if filters.since or filters.until or filters.as_of:
        allowed &= filters.admits_time(catalog.moment)
    if filters.projects is not None and catalog.projects:
        allowed &= catalog.in_projects(filters.projects)
    elif filters.projects is not None and None not in filters.projects:
        allowed[:] = False
    if filters.thread is not None:
        allowed &= catalog.in_thread(filters.thread)
    if filters.tags:
        allowed &= np.isin(catalog.tags, [n for tags, n in catalog.tag_sets.items() if filters.admits_tags(tags)])
    if filters.where:
        allowed &= catalog.with_ids(data.notes_with_metadata(filters))
    if filters.ids is not None:
        allowed &= catalog.with_ids(filters.ids)
    return allowed


def in_prompt(filters: Filters, ids: frozenset[str], catalog: Catalog) -> Mask:
    shown = catalog.with_ids(ids)
    if filters.except_messages:
        shown |= np.isin(catalog.message, list(filters.except_messages))
    if filters.before_seq is not None:
        shown |= catalog.seq >= filters.before_seq
    return shown


def top(values: NDArray[np.floating], k: int) -> Positions:
    """The positions of the `k` largest finite values, in no order."""
    best = np.argpartition(values, -k)[-k:] if len(values) > k else np.arange(len(values))
    return best[values[best] > -np.inf]


class Pool:
    """The notes (`rows`) and `facts` chosen for scoring. Other arrays cover the whole scope, by catalog row."""

    def __init__(self, view: ScopeView, query: Query, embedding: Embedding | None, allowed: Mask, size: int) -> None:
        self.view, self.catalog, self.query, self.embedding, self.allowed = (
            view,
            view.catalog,
            query,
            embedding,
            allowed,
        )
        self._size = size
        self._barred = np.where(allowed, np.float32(0), np.float32(-np.inf))
        catalog, request = self.catalog, query.request

        self.forms = query.forms(catalog.words)
        found = catalog.words.match(self.forms)
        self.matches = _among(found, allowed[found.rows])
        #: What each term is worth in the whole query, and in the message alone. Each has norm 1.
        self.weights, self.message_weights = _term_weights(query, found.idf)
        self.bm25 = _bm25(self.matches, self.weights, len(catalog))
        self.periods = asked_periods(request.text, catalog.years, self.today) if not request.is_result else []
        self.named = self._named()
        self.cosine = np.zeros(len(catalog), np.float32)
        if embedding:
            cosines = view.cosines(embedding.whole, lambda: top(self.bm25 + self._barred, size))
            self.cosine = self.common(cosines) * allowed
        #: The notes in which the user asked the same before. They match the query best, and tell nothing.
        self.is_echo = catalog.statement == statement_of(request.text, request.asker, "user")
        self._bm25_weight = np.float32(1 / max(self.bm25.max(initial=0) / _USUAL_BEST_BM25, 1))
        self.match = _COSINE_WEIGHT * self.cosine + self._bm25_weight * self.bm25
        #: How near to an asked period each note was said, and whether it mentions a day in one.
        self.dated = np.zeros((2, len(catalog)), np.float32)
        self.period_idf = 0.0
        if self.periods:
            self.dated = nearness(self.periods, catalog.day, catalog.periods) * allowed
            self.period_idf = math.log((len(catalog.rows) + _PRIOR_NOTES) / (self.dated.max(axis=0).sum() + 1))

        #: Each session's size, mean cosine and best match, indexed by its first row.
        self.session_size = np.bincount(catalog.session, allowed, len(catalog)).astype(np.float32)
        total = np.bincount(catalog.session, self.cosine, len(catalog))
        self.session_cosine = (total / np.maximum(self.session_size, 1)).astype(np.float32)
        self.session_best = np.zeros(len(catalog), np.float32)
        np.maximum.at(self.session_best, catalog.session, self.match)
        self.last_session = self._last_session() if query.may_resume else NONE

        self.rows = np.zeros(0, np.intp)
        self.facts: list[FactRow] = []
        self._sources: dict[str, list[int]] = {}
        self.fact_positions = np.zeros(0, np.intp)

    @property
    def today(self) -> date:
        request = self.query.request
        return request.filters.as_of.date() if request.filters.as_of else request.today

    @property
    def texts(self) -> int:
        """How many notes and facts the request may be shown."""
        return int(self.session_size.sum()) + len(self.facts)

    def common(self, cosines: Floats) -> Floats:
        """Convert cosines to the query to the default embedder's scale. NaN and negative results become 0."""
        assert self.embedding is not None
        return np.fmax(self.embedding.scale.common(cosines), 0) * np.float32(self.embedding.readable)

    def add_notes(self, required: Sequence[int]) -> None:
        catalog, size = self.catalog, self._size
        rough = self.match + _SPEAKER_WEIGHT * self.named + self._barred
        if self.periods:
            rough += _DATE_WEIGHT * self.period_idf * self.dated.max(axis=0)
        of_session = self.session_best + _COSINE_WEIGHT * (self.session_cosine + self.cosine)
        best = top(rough, size)
        seeds = best[top(rough[best], _SEEDS)]
        from_people = np.where(catalog.role <= Role.USER, rough + catalog.trait("first_person"), -np.inf)
        found = [
            best,
            top(rough + _SESSION_WEIGHT * of_session[catalog.session], size),
            top(from_people, size // 2),
            self.neighbors(seeds).ravel(),
            np.array([*required, *(other for row in seeds.tolist() for other in catalog.links(row))], np.intp),
        ]
        if self.last_session != NONE:
            found += [
                np.flatnonzero(catalog.session == self.last_session)[-_LAST_SESSION_NOTES:],
                np.array([self.last_session]),
            ]
        rows = np.concatenate(found)
        while len(rows := np.setdiff1d(rows[(rows != NONE) & self.allowed[rows]], self.rows)):
            self.rows = np.concatenate([self.rows, rows])
            rows = catalog.replacement[rows]  # a replaced note never stands without its replacement

    def add_facts(self, required: Sequence[str]) -> None:
        """Pool the facts that match best or cite the best notes, with their replacements and contradictions."""
        index = self.view.facts
        found = index.words.match(self.query.forms(index.words))
        weights = self.weights if self.catalog.rows else _term_weights(self.query, found.idf)[0]
        self.fact_matches = found
        self.fact_bm25 = _bm25(found, weights, len(index))
        self.fact_cosine = np.zeros(len(index), np.float32)
        if self.embedding:
            self.fact_cosine = self.common(index.cosines(self.embedding.whole))
        self.fact_match = _COSINE_WEIGHT * self.fact_cosine + self._bm25_weight * self.fact_bm25
        waiting = top(self.fact_match, 2 * self._size // 3).tolist()
        for row in top(self.match + self._barred, self._size // 3).tolist():
            waiting += index.citing(self.catalog.ids[row])
        if any(last >= self.today.toordinal() for _, last in self.periods):  # plans share no word with the query
            waiting += range(len(index))[-_LATEST_FACTS:]
        waiting += [index.positions[id] for id in required if id in index.positions]
        chosen: dict[int, FactRow] = {}
        while waiting:
            position = waiting.pop()
            if position not in chosen and (fact := index.facts[position]) and self.admits(fact):
                chosen[position] = fact
                related = (*fact.contradicts, fact.superseded_by)
                waiting += [index.positions[id] for id in related if id in index.positions]
        self.fact_positions = np.array(sorted(chosen), np.intp)
        self.facts = [chosen[position] for position in sorted(chosen)]

    def admits(self, fact: FactRow) -> bool:
        filters, sources = self.query.request.filters, self.sources(fact)
        if filters.projects is not None and fact.project not in filters.projects:
            return False
        by_sources = bool(sources) and all(map(self.allowed.item, sources))
        return by_sources or filters.admits(fact.at, None, fact.tags, fact.metadata)

    def sources(self, fact: FactRow) -> list[int]:
        if fact.id not in self._sources:
            self._sources[fact.id] = [self.catalog.rows[id] for id in fact.sources if id in self.catalog.rows]
        return self._sources[fact.id]

    def neighbors(self, rows: Positions) -> Positions:
        """The spoken notes around each of `rows`, as a column: two before and two after, nearest first, or NONE."""
        found = []
        for step in (self.catalog.before, self.catalog.after):
            first = np.where(rows == NONE, NONE, step[rows])
            found += [first, np.where(first == NONE, NONE, step[first])]
        window = np.array(found)
        return np.where(self.allowed[window], window, NONE)

    def _named(self) -> Floats:
        """1 for the notes of the first speaker whom the query names, and less for those of the others."""
        named = np.zeros(len(self.catalog), np.float32)
        for position, name in enumerate(self.query.speakers):
            named[self.catalog.speaker == self.catalog.speakers[name]] = 0.7 if position else 1.0
        return named

    def _last_session(self) -> int:
        """The latest session in which the user said something of substance, and not just "Any news?"."""
        catalog, asker = self.catalog, self.query.request.asker
        said = self.allowed & (catalog.role == Role.USER) & (catalog.thread != NONE) & ~self.is_echo
        said &= (catalog.length > 1) & (catalog.trait("filler") == 0)
        if asker in catalog.speakers:
            said &= np.isin(catalog.speaker, (catalog.speakers[asker or ""], NONE))
        rows = np.flatnonzero(said)[::-1]
        return catalog.session.item(rows[catalog.moment[rows].argmax()]) if len(rows) else NONE


def nearness(asked: Sequence[Period], days: NDArray[np.integer], mentioned: NDArray[np.integer]) -> Floats:
    """Two rows of date scores: how near to an asked period each text was said, and whether it mentions a day in one."""
    found = np.zeros((2, len(days)), np.float32)
    starts, ends = mentioned[:, :, 0], mentioned[:, :, 1]
    for first, last in asked:
        distance = np.maximum((first - days) / _FADE_DAYS_BEFORE, (days - last) / _FADE_DAYS_AFTER)
        # The step at the period's edge tells "in it" from "just outside it".
        np.maximum(found[0], np.where(distance <= 0, 1, 0.6 * np.exp(-np.abs(distance))), out=found[0])
        is_as_precise = ends - starts <= max(last - first, 7)
        found[1, ((starts <= last) & (ends >= first) & is_as_precise).any(axis=1)] = 1
    return found


def _among(matches: WordMatches, kept: Mask) -> WordMatches:
    columns = ("rows", "terms", "counts", "strengths")
    return matches if kept.all() else replace(matches, **{name: getattr(matches, name)[kept] for name in columns})


def _term_weights(query: Query, idf: Floats) -> tuple[Floats, Floats]:
    positions = {term: position for position, term in enumerate(query.terms)}
    by_turn = np.zeros((len(query.turns), len(idf)), np.float32)
    for weights, turn in zip(by_turn, query.turns, strict=True):
        own = [positions[term] for term in turn.terms]
        weights[own] = turn.weight * _unit(idf[own])
    return _unit(by_turn.sum(axis=0)), by_turn[0]


def _bm25(matches: WordMatches, weights: Floats, size: int) -> Floats:
    return np.bincount(matches.rows, matches.strengths * weights[matches.terms], size).astype(np.float32)


def _unit(vector: Floats) -> Floats:
    return vector / np.float32(np.sqrt(vector @ vector) or 1)
