"""BM25 over one scope. It lives in memory only, so no word statistics reach the disk or another scope."""

from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from amem.ports import Floats, Positions

# Notes are short and a repeated word says little, so both are below the usual 1.2 and 0.75.
_SATURATION, _LENGTH_PENALTY = 0.6, 0.3
_BYTES_PER_TERM = 350


@dataclass(frozen=True)
class WordMatches:
    """Each occurrence of a query term in a note, as parallel arrays, and the rarity of each term."""

    rows: Positions
    terms: Positions
    scores: Floats
    rarity: Floats


class WordIndex:
    """Each version of a note's text has a slot. Replacing or removing the text only retires its slot."""

    def __init__(self) -> None:
        self._postings: dict[str, array[int]] = {}  # slot, count, slot, count, ...
        self._row_of_slot = array("i")
        self._length_of_slot = array("i")
        self._slot_of_row: dict[int, int] = {}
        self._total_length = 0
        self._entries = 0

    @property
    def bytes(self) -> int:
        return 9 * self._entries + _BYTES_PER_TERM * len(self._postings) + 100 * len(self._row_of_slot)

    @property
    def retired(self) -> int:
        return len(self._row_of_slot) - len(self._slot_of_row)

    def put(self, row: int, terms: Sequence[str]) -> None:
        self.remove(row)
        slot = self._slot_of_row[row] = len(self._row_of_slot)
        self._row_of_slot.append(row)
        self._length_of_slot.append(len(terms))
        self._total_length += len(terms)
        counts = Counter(terms)
        self._entries += len(counts)
        for term, count in counts.items():
            if (posting := self._postings.get(term)) is None:
                posting = self._postings[term] = array("i")
            posting.append(slot)
            posting.append(count)

    def remove(self, row: int) -> None:
        if (slot := self._slot_of_row.pop(row, None)) is not None:
            self._row_of_slot[slot] = -1
            self._total_length -= self._length_of_slot[slot]

    def match(self, terms: Sequence[str]) -> WordMatches:
        postings = [self._postings.get(term, array("i")) for term in terms]
        slots, counts = np.frombuffer(b"".join(postings), np.intc).reshape(-1, 2).T
        term = np.repeat(np.arange(len(terms)), [len(posting) // 2 for posting in postings])
        rows = np.frombuffer(self._row_of_slot, np.intc)[slots]
        live = rows >= 0
        slots, counts, term, rows = slots[live], counts[live], term[live], rows[live]
        notes = len(self._slot_of_row)
        holders = np.bincount(term, minlength=len(terms))
        rarity = np.log1p((notes - holders + 0.5) / (holders + 0.5)).astype(np.float32)
        relative_length = np.frombuffer(self._length_of_slot, np.intc)[slots] * (notes / max(self._total_length, 1))
        damping = _SATURATION * (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * relative_length)
        # Dividing by the query's own weight makes scores comparable between short and long queries.
        weight = rarity / (np.linalg.norm(rarity) or 1)
        scores = weight[term] * counts * (_SATURATION + 1) / (counts + damping)
        return WordMatches(rows.astype(np.intp), term, scores.astype(np.float32), rarity)
