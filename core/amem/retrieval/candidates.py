"""Loads the ranked notes and facts that may be shown, splits the long ones, and scores their passages.

A candidate needs no index, so that candidates of any scope can be packed together after their snapshots have closed.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from enum import Enum

import numpy as np

from amem._support.filters import Filters
from amem._support.ports import Mask, Positions
from amem.indexes.cache import ScopeView
from amem.indexes.catalog import NONE, Catalog, Role
from amem.indexes.layout import layout_of
from amem.retrieval.query import Request
from amem.retrieval.ranking import Ranked
from amem.settings import Ranking
from amem.storage.rows import FactRow, NoteRow
from amem.text.passages import Passage
from amem.text.tokens import count_tokens

# Notes of more tokens than these are split into passages. A person's words are better left whole than a reply.
_LONGEST_WHOLE_REPLY = 50
_LONGEST_WHOLE_NOTE = 160
_USUAL_TOKENS = 30
_LINE_TOKENS = 6
_LENGTH_COST = 0.8
# Candidates are read until they would fill the budget this many times.
_BUDGETS_READ = 2.0
# In log odds, how far a passage may trail the best one of its note.
_PASSAGE_RANGE = 4.5
_LONGEST_QUESTION = 45
# Columns that are not read: neither a prompt nor a `Note` needs them, and JSON is slow to decode.
_UNUSED_COLUMNS = ("given", "sources", "periods")
_LONGEST_STEP = 100
_LONGEST_TURN = 200
_LONGEST_MILD_OBJECTION = 50


class Reason(Enum):
    """Why a candidate is shown in the recalled text, or left out."""

    MATCH = "shown: it matches the query"
    PASSAGES = "shown in part: its passages that match the query"
    CONTEXT = "shown: a better match could mislead without it"
    STANDING = "shown: it is a standing rule or part of the profile"
    THRESHOLD = "left out by the floor: it is too unlikely to be needed"
    FILLER = "left out as filler: it holds only greetings or thanks"
    BUDGET = "left out by the budget: better matches took the room"
    REPEAT = "left out as a repeat: the text says this already"
    FILTER = "left out by a filter"
    PROJECT = "left out: it belongs to another project"
    WINDOW = "left out: it stands in the window already"
    RULES_FULL = "left out by the budget: more important or newer ones took the profile's and the rules' share"
    OTHERS_RULE = "left out: it is another speaker's rule"
    REPLACED_RULE = "left out: a later rule replaced it"
    UNSUPPORTED = "left out: it failed the check against its sources"

    @property
    def is_shown(self) -> bool:
        return self.value.startswith("shown")


@dataclass(eq=False, kw_only=True, slots=True, repr=False)
class Candidate:
    source: NoteRow | FactRow
    scope: str
    #: The text's passages. A short text is one passage.
    passages: Sequence[Passage]
    tokens: Sequence[int]
    #: The log odds of each passage that may be shown, by its index in `passages`.
    log_odds: dict[int, float] = field(default_factory=dict)
    why: dict[str, float] = field(default_factory=dict)
    #: Its place among its scope's notes and facts, from 1.
    rank: int | None = None
    #: Whether the text is JSON, whose passages are fields.
    is_fields: bool = False
    #: The ids of the first note of its session, and of the spoken notes beside it.
    session: str | None = None
    before: str | None = None
    after: str | None = None
    asks: bool = False
    in_last_session: bool = False
    has_expired: bool = False
    #: The day of each time that its speaker said this, if they said it on several occasions.
    repeats: Sequence[date] = ()
    #: What must be shown with it: its replacement, correction or fix, or the facts that contradict it.
    needs: list["Candidate"] = field(default_factory=list)
    #: For a reply or a tool's result, what the user had asked for.
    question: "Candidate | None" = None
    #: Why it may not be chosen for its own sake, or None if it may.
    barred: Reason | None = None

    @property
    def score(self) -> float:
        return math.fsum(self.why.values())

    @property
    def best_place(self) -> int:
        return max(self.log_odds, key=self.log_odds.__getitem__, default=0)


@dataclass(kw_only=True, repr=False)
class Gathered:
    """The candidates, rules and pinned facts that one scope offers for a request."""

    request: Request
    candidates: list[Candidate] = field(default_factory=list)
    #: The most tokens that the candidates may take, however large the budget.
    allowance: float = 0
    #: The scope's rules and pinned facts, whether or not they hold for this request.
    standing: list[FactRow] = field(default_factory=list)
    #: Why each note or fact that was asked about could not be ranked.
    unranked: dict[str, Reason] = field(default_factory=dict)
    #: Whether ranking used no vectors, as when the embedder is down or cannot read the query.
    by_words_alone: bool = False


def worth(log_odds: float, tokens: int, ranking: Ranking) -> float:
    """A text's value per token: its log odds less a length penalty. Greedy packing by this is close to optimal."""
    return log_odds - _LENGTH_COST * ranking.brevity * math.log((tokens + _LINE_TOKENS) / _USUAL_TOKENS)


def is_split(catalog: Catalog, rows: Positions, budget: int) -> Mask:
    role = catalog.role[rows]
    longest = np.where(role == Role.ASSISTANT, _LONGEST_WHOLE_REPLY, _LONGEST_WHOLE_NOTE)
    found: Mask = (role == Role.TOOL) | (catalog.tokens[rows] > np.minimum(longest, budget * 3 // 4))
    return found


def read_notes(view: ScopeView, rows: Iterable[int], filters: Filters) -> dict[int, NoteRow]:
    """Load the notes at these catalog rows, keyed by row. A supersession after `filters.as_of` is cleared."""
    catalog = view.catalog
    stored = view.data.notes.without(*_UNUSED_COLUMNS).scan(id__in=[catalog.ids[row] for row in rows])
    notes = {catalog.rows[note.id]: note for note in stored}
    if filters.as_of:
        for row, note in notes.items():
            if note.superseded_by and catalog.moment[catalog.replacement[row]] > filters.as_of.timestamp():
                note.superseded_by = None
    return notes


def steps_after_failure(catalog: Catalog, row: int, allowed: Mask) -> list[int]:
    """The rows of the successful tool calls that follow a failed one in its turn, and so may hold the fix.

    An edit or a command that worked answers in few tokens. A file that was read does not, and is left out.
    """
    if not catalog.trait("failure").item(row):
        return []
    later = np.arange(row + 1, min(row + _LONGEST_TURN, len(catalog)))
    later = later[(catalog.session[later] == catalog.session[row]) & allowed[later]]
    later = later[np.cumsum(catalog.role[later] == Role.USER) == 0]
    worked = (catalog.role[later] == Role.TOOL) & (catalog.trait("failure")[later] == 0)
    steps: list[int] = later[worked & (catalog.tokens[later] <= _LONGEST_STEP)].tolist()
    return steps


def repeated(ranked: Ranked) -> dict[int, int]:
    """Map the position of each note that repeats a better-ranked note to the position of that note."""
    rows = ranked.pool.rows
    order = ranked.order[ranked.order < len(rows)]
    best: dict[int, int] = {}
    statements = zip(order.tolist(), ranked.pool.catalog.statement[rows[order]].tolist(), strict=True)
    return {position: first for position, said in statements if (first := best.setdefault(said, position)) != position}


class Reader:
    """Makes candidates of one scope's ranked notes and facts. `shown` are the notes that the prompt has already."""

    def __init__(self, ranked: Ranked, shown: Mask, ranking: Ranking, budget: int) -> None:
        self._ranked, self._pool, self._catalog = ranked, ranked.pool, ranked.pool.catalog
        self._request = ranked.pool.query.request
        self._shown, self._ranking, self._budget = shown, ranking, budget
        self._rows: list[int] = ranked.pool.rows.tolist()
        self._repeated = repeated(ranked)

    def best(self, allowance: float) -> list[Candidate]:
        """The candidates that pass the threshold, with those that they need and those that are to be explained."""
        ranked, pool = self._ranked, self._pool
        # A long note's log odds are shared among its passages, of which one or two are usually shown.
        tokens = np.where(
            is_split(self._catalog, pool.rows, self._budget), _USUAL_TOKENS, self._catalog.tokens[pool.rows]
        )
        sizes = np.concatenate([tokens, [len(fact.text) // 4 for fact in pool.facts]]) + _LINE_TOKENS
        worths = ranked.log_odds - _LENGTH_COST * self._ranking.brevity * np.log(sizes / _USUAL_TOKENS)
        least = ranked.threshold(float(worths.max()), self._ranking.floor)
        if self._ranking.floor >= 1:
            worths[ranked.unrelated()] = -np.inf
        chosen, room = [], _BUDGETS_READ * min(self._budget, allowance)
        for position in ranked.order[np.argsort(-worths[ranked.order], kind="stable")].tolist():
            if worths.item(position) < least or room <= 0:
                break
            if self._barred(position) is None:
                chosen.append(ranked.ids[position])
                room -= sizes.item(position)
        found = self.read(chosen, [id for id in self._request.explaining if id in ranked.positions])
        for id in found.keys() - chosen:
            position = ranked.positions.get(id)
            is_weak = position is None or worths.item(position) < least or allowance < self._budget
            barred = None if position is None else self._barred(position)
            found[id].barred = barred or (Reason.THRESHOLD if is_weak else Reason.BUDGET)
        for candidate in (found[id] for id in chosen):
            worths_of = {
                place: worth(odds, candidate.tokens[place], self._ranking) for place, odds in candidate.log_odds.items()
            }
            # A note that passes as a whole keeps its best passage, even if its odds are spread over many.
            best = max(worths_of.values())
            bar = min(max(least, best - _PASSAGE_RANGE) if self._ranking.floor else least, best)
            candidate.log_odds = {
                place: candidate.log_odds[place] for place, value in worths_of.items() if value >= bar
            }
        return list(found.values())

    def read(self, ids: Sequence[str], explained: Sequence[str] = ()) -> dict[str, Candidate]:
        """Load the candidates with these ids, and those that they need. Those only in `explained` are not split."""
        catalog, ranked = self._catalog, self._ranked
        needs: dict[str, list[str]] = {}
        waiting = list(ids)
        while waiting:
            if (id := waiting.pop()) not in needs:
                needs[id] = self._needs(id)
                waiting += needs[id]
        questions = {id: self._question(catalog.rows[id]) for id in needs if id in catalog.rows}
        wanted = dict.fromkeys([*ids, *needs, *filter(None, questions.values()), *explained])
        rows = [catalog.rows[id] for id in wanted if id in catalog.rows]
        notes = read_notes(self._pool.view, rows, self._request.filters)
        found = {
            id: self._of_note(catalog.rows[id], notes[catalog.rows[id]]) if id in catalog.rows else self._of_fact(id)
            for id in wanted
        }
        positions = [ranked.positions[id] for id in found if id in ranked.positions]
        ranks = np.argsort(ranked.order)[positions].tolist()
        for position, rank, why in zip(positions, ranks, ranked.why(positions), strict=True):
            candidate = found[ranked.ids[position]]
            candidate.why, candidate.rank, candidate.log_odds = why, rank + 1, {0: ranked.log_odds.item(position)}
        for position in set(self._repeated.values()).intersection(positions):
            found[ranked.ids[position]].repeats = self._days_said(self._rows[position])
        for id, others in needs.items():
            found[id].needs = [found[other] for other in others]
            found[id].question = found.get(questions.get(id) or "")
        offered = np.array([catalog.rows[id] for id in questions], np.intp)
        self._split({notes[row].id: notes[row] for row in offered[is_split(catalog, offered, self._budget)]}, found)
        return found

    def _split(self, notes: dict[str, NoteRow], found: dict[str, Candidate]) -> None:
        ranked = self._ranked
        layouts = {id: layout_of(note) for id, note in notes.items()}
        for id, layout in layouts.items():
            candidate = found[id]
            candidate.passages, candidate.tokens, candidate.is_fields = (
                layout.passages,
                layout.index.tokens,
                layout.is_fields,
            )
            candidate.log_odds = {}
        if scored := {ranked.positions[id]: layout for id, layout in layouts.items() if id in ranked.positions}:
            owners, places, features = ranked.features.of_passages(list(scored), list(scored.values()))
            log_odds = ranked.model.log_odds(features) + ranked.adjustment(owners)
            for owner, place, odds in zip(owners.tolist(), places.tolist(), log_odds.tolist(), strict=True):
                found[ranked.ids[owner]].log_odds[place] = odds

    def _of_note(self, row: int, note: NoteRow) -> Candidate:
        catalog = self._catalog
        before, after, session = catalog.before.item(row), catalog.after.item(row), catalog.session.item(row)
        return Candidate(
            source=note,
            scope=self._pool.view.data.scope.name,
            passages=[Passage(note.content)],
            tokens=[catalog.tokens.item(row)],
            session=catalog.ids[session],
            before=None if before == NONE else catalog.ids[before],
            after=None if after == NONE else catalog.ids[after],
            asks=bool(catalog.trait("question").item(row)),
            in_last_session=session == self._pool.last_session,
        )

    def _of_fact(self, id: str) -> Candidate:
        position = self._ranked.positions[id]
        fact = self._fact(position)
        if self._request.filters.as_of and position not in self._ranked.replacements:
            fact = replace(fact, superseded_by=None)  # it was replaced only later
        return Candidate(
            source=fact,
            scope=self._pool.view.data.scope.name,
            passages=[Passage(fact.text)],
            tokens=[count_tokens(fact.text)],
            has_expired=fact.has_expired(self._request.now),
        )

    def _fact(self, position: int) -> FactRow:
        return self._pool.facts[position - len(self._rows)]

    def _barred(self, position: int) -> Reason | None:
        if position < len(self._rows):
            row = self._rows[position]
            is_filler = self._catalog.trait("filler").item(row) and not self._pool.bm25.item(row)
            if is_filler and self._ranking.floor:
                return Reason.FILLER
            return Reason.REPEAT if position in self._repeated else None
        fact, asker = self._fact(position), self._request.asker
        if fact.id in self._request.except_ids:
            return Reason.WINDOW
        if fact.kind == "rule":
            is_others = asker and fact.speaker not in (None, asker)
            is_replaced = fact.superseded_by and (
                position in self._ranked.replacements or not self._request.filters.as_of
            )
            return Reason.OTHERS_RULE if is_others else Reason.REPLACED_RULE if is_replaced else None
        sources = self._pool.sources(fact)
        return Reason.WINDOW if fact.author == "model" and sources and all(map(self._shown.item, sources)) else None

    def _needs(self, id: str) -> list[str]:
        ranked, catalog = self._ranked, self._catalog
        position = ranked.positions.get(id, NONE)
        needed = [ranked.ids[ranked.replacements[position]]] if position in ranked.replacements else []
        if id not in catalog.rows:
            needed += [other for other in self._fact(position).contradicts if other in ranked.positions]
        elif catalog.role.item(row := catalog.rows[id]) == Role.TOOL:
            needed += [catalog.ids[step] for step in steps_after_failure(catalog, row, self._pool.allowed)[:1]]
        elif (correction := self._correction(row)) is not None:
            needed.append(catalog.ids[correction])
        return [other for other in needed if other not in self._request.except_ids]

    def _correction(self, row: int) -> int | None:
        """The row of the user's next message, if it objects to this reply or takes back this statement of theirs."""
        catalog, role = self._catalog, self._catalog.role.item(row)
        if role != Role.ASSISTANT and (role != Role.USER or catalog.trait("question").item(row)):
            return None
        following = catalog.after.item(row)
        while following != NONE and catalog.role.item(following) == Role.ASSISTANT:
            following = catalog.after.item(following)
        if following == NONE or catalog.role.item(following) != Role.USER or not self._pool.allowed.item(following):
            return None
        objection = catalog.trait("objection").item(following)
        is_brief_answer = role == Role.ASSISTANT and catalog.tokens.item(following) <= _LONGEST_MILD_OBJECTION
        return following if objection == 1 or (objection and is_brief_answer) else None

    def _question(self, row: int) -> str | None:
        """The id of the user's message to show with a reply: the one before it or its session's first, by score."""
        catalog, ranked = self._catalog, self._ranked
        if catalog.role.item(row) < Role.ASSISTANT or catalog.thread.item(row) == NONE:
            return None
        options = [
            catalog.ids[other]
            for other in (catalog.before.item(row), catalog.session.item(row))
            if other != NONE
            and self._pool.allowed.item(other)
            and catalog.role.item(other) == Role.USER
            and catalog.tokens.item(other) <= _LONGEST_QUESTION
            and not catalog.trait("filler").item(other)
        ]
        return max(
            options,
            key=lambda id: ranked.log_odds.item(ranked.positions[id]) if id in ranked.positions else -math.inf,
            default=None,
        )

    def _days_said(self, row: int) -> list[date]:
        """The day of each session in which a person made this statement, or [] if there is only one.

        An event that is reported again and again counts each time. A repeated reply or question does not.
        """
        catalog = self._catalog
        if catalog.role.item(row) > Role.USER or catalog.trait("question").item(row):
            return []
        same = (catalog.statement == catalog.statement.item(row)) & self._pool.allowed
        sessions = np.unique(catalog.session[same], return_index=True)[1]
        return (
            [date.fromordinal(day) for day in sorted(catalog.day[same][sessions].tolist())] if len(sessions) > 1 else []
        )
