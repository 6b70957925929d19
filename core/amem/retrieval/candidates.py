"""The second step: which of a scope's notes are worth scoring."""

import numpy as np
from numpy.typing import NDArray

from amem._support.filters import Filters
from amem._support.ports import Mask, Positions
from amem.indexes.catalog import Catalog
from amem.indexes.sittings import NONE
from amem.storage.scoped import ScopeData

_NEIGHBORS_EACH_WAY = 3


def admitted(filters: Filters, catalog: Catalog, data: ScopeData) -> Mask:
    allowed: Mask = catalog.alive & filters.admits_time(catalog.moment)
    if filters.thread is not None:
        allowed &= catalog.in_thread(filters.thread)
    if filters.tags:
        allowed &= np.isin(catalog.tags, [n for tags, n in catalog.tag_sets.items() if filters.admits_tags(tags)])
    if filters.where:
        matching = np.zeros_like(allowed)
        matching[[catalog.rows[id] for id in data.notes_with_metadata(filters)]] = True
        allowed &= matching
    if filters.ids is not None:
        allowed &= np.isin(np.arange(len(allowed)), [catalog.rows[id] for id in filters.ids if id in catalog.rows])
    return allowed


def in_prompt(filters: Filters, ids: frozenset[str], catalog: Catalog) -> Mask:
    shown = np.zeros(len(catalog), np.bool_)
    if filters.except_messages:
        shown = np.isin(catalog.message, list(filters.except_messages))
    shown[[catalog.rows[id] for id in ids if id in catalog.rows]] = True
    return shown


def top(values: NDArray[np.floating], k: int) -> Positions:
    """The positions of the `k` largest finite values, in no order."""
    best = np.argpartition(values, -k)[-k:] if len(values) > k else np.arange(len(values))
    return best[values[best] > -np.inf]


def surroundings(catalog: Catalog, rows: Positions, allowed: Mask) -> Positions:
    """For each of `rows`, a column: the row, the three before it and the three after it, or NONE."""
    found = [rows]
    for step in (catalog.before, catalog.after):
        current = rows
        for _ in range(_NEIGHBORS_EACH_WAY):
            current = np.where(current == NONE, NONE, step[current])
            found.append(current)
    window = np.array(found)
    return np.where(allowed[window], window, NONE)


def replacements(catalog: Catalog, rows: Positions, admitted: Mask) -> dict[int, int]:
    """For each superseded row, and on along its chain, the row of its replacement if the filters admit that."""
    found: dict[int, int] = {}
    waiting = rows[catalog.replacement[rows] != NONE].tolist()
    while waiting:
        row = waiting.pop()
        replacement = int(catalog.replacement[row])
        if row not in found and replacement != NONE and admitted[replacement]:
            found[row] = replacement
            waiting.append(replacement)
    return found
