"""Reads the notes that may be shown, in the snapshot that ranked them, and makes candidates of them."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from amem._support.filters import Filters
from amem._support.ports import Mask, Positions
from amem.indexes import layout
from amem.indexes.cache import ScopeView
from amem.indexes.catalog import Catalog, Role
from amem.indexes.sittings import NONE
from amem.retrieval import passages, tuning
from amem.retrieval.candidate import Candidate, Piece
from amem.retrieval.matching import Meaning
from amem.retrieval.query import Query
from amem.retrieval.scoring import Ranked
from amem.storage.rows import NoteRow


def read_notes(view: ScopeView, rows: Iterable[int], filters: Filters) -> dict[int, NoteRow]:
    """By row, as they stood at `as_of`."""
    catalog = view.catalog
    notes = {catalog.rows[note.id]: note for note in view.data.notes.scan(id__in=[catalog.ids[row] for row in rows])}
    if filters.as_of:
        for row, note in notes.items():
            if note.superseded_by and catalog.moment[catalog.replacement[row]] > filters.as_of.timestamp():
                note.superseded_by = None
    return notes


def repeats(catalog: Catalog, ranked: Ranked) -> Mask:
    """Of notes that say the same, the best and the newest are enough: the newest shows that it still holds."""
    saying: dict[int, list[int]] = defaultdict(list)
    for position, statement in enumerate(catalog.statement[ranked.rows].tolist()):
        saying[statement].append(position)
    is_repeat = np.zeros(len(ranked.rows), np.bool_)
    for best, *others in (positions for positions in saying.values() if len(positions) > 1):
        is_repeat[others] = True
        newest = max(others, key=lambda position: catalog.moment[ranked.rows[position]])
        newest_row, best_row = ranked.rows[newest], ranked.rows[best]
        if catalog.day[newest_row] > catalog.day[best_row] and catalog.role[best_row] != Role.TOOL:
            is_repeat[newest] = False
    return is_repeat


def worth_reading(catalog: Catalog, ranked: Ranked, eligible: Mask, budget: int, brevity: float) -> list[int]:
    """The rows that have a chance of a place, best first."""
    positions = np.flatnonzero(eligible)
    rows = ranked.rows[positions]
    is_split = _is_split(catalog, rows, budget)
    sizes = np.where(is_split, tuning.SPLIT_NOTE_TOKENS, catalog.tokens[rows]) + tuning.LENGTH_FLOOR // 2
    worth = ranked.scores[positions] - brevity * tuning.LENGTH_COST * np.log(sizes + tuning.LENGTH_FLOOR)
    worth -= tuning.SPLIT_NOTE_LOSS * (is_split & ~catalog.in_errand[rows])
    worth[: tuning.SURE] = np.inf
    order = np.argsort(-worth, kind="stable")
    has_room = np.cumsum(sizes[order]) <= tuning.SHORTLIST_BUDGETS * budget
    has_room[: tuning.SURE] = True
    most_split = max(tuning.MOST_SPLIT_NOTES, budget // tuning.LONGEST_WHOLE_REPLY)
    has_room &= ~is_split[order] | (np.cumsum(is_split[order]) <= most_split)
    chosen: list[int] = rows[np.sort(order[has_room])].tolist()
    return chosen


def candidates_of(
    view: ScopeView, query: Query, meaning: Meaning | None, ranked: Ranked, rows: Iterable[int], budget: int | None
) -> dict[int, Candidate]:
    """By row. A row that was not ranked scores as the worst that was. With no `budget`, no note is split."""
    catalog = view.catalog
    notes = read_notes(view, rows, query.request.filters)
    if not notes:
        return {}
    rows = np.array(list(notes), np.intp)
    split = set() if budget is None else set(rows[_is_split(catalog, rows, budget)].tolist())
    vectors = view.vectors(list(split)) if meaning and split else {}
    positions = {row: position for position, row in enumerate(ranked.rows.tolist())}
    scorer = passages.PassageScorer(view, query, meaning, ranked)
    found = {}
    for row, note in notes.items():
        position = positions.get(row)
        score = ranked.scores.item(-1 if position is None else position)
        why = {} if position is None else ranked.why(position)
        text = layout.said(note)
        candidate = found[row] = Candidate(
            source=note,
            scope=view.data.scope.name,
            score=score,
            why=why,
            pieces=[Piece(text, catalog.tokens.item(row), score)],
            text=text,
            rank=len(positions) + 1 if position is None else position + 1,
            own_match=why.get("meaning", 0) + why.get("words", 0),
            sitting=catalog.sitting.item(row),
            in_errand=catalog.in_errand.item(row),
            before=_id(catalog, catalog.before.item(row)),
            after=_id(catalog, catalog.after.item(row)),
        )
        if row in split:
            parts = layout.layout_of(note)
            scores = [score + gain for gain in scorer.gains(row, parts, vectors.get(row))]
            candidate.is_fields = parts.is_fields
            readings = passages.read_note(parts).passages
            candidate.pieces = [
                Piece(passage.text, reading.tokens, passage_score, passage.joint, passage.parent)
                for passage, reading, passage_score in zip(parts.passages, readings, scores, strict=True)
            ] or candidate.pieces
    for older, newer in ranked.replacements.items():
        if older in found:
            found[older].replacement = found.get(newer)
    return found


def _is_split(catalog: Catalog, rows: Positions, budget: int) -> Mask:
    role = catalog.role[rows]
    longest = np.where(role == Role.ASSISTANT, tuning.LONGEST_WHOLE_REPLY, tuning.LONGEST_WHOLE_NOTE)
    is_split: Mask = (role == Role.TOOL) | (catalog.tokens[rows] > np.minimum(longest, budget * 3 // 4))
    return is_split


def _id(catalog: Catalog, row: int) -> str | None:
    return None if row == NONE else catalog.ids[row]
