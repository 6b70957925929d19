"""BM25 over one scope. Its statistics never reach another scope."""

from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from amem._support.ports import Floats, Mask, Positions
from amem.indexes.parts import Parts
from amem.indexes.postings import PAIR_BYTES, Packed, Postings

# Notes are short and a repeated word says little, so both are below the usual 1.2 and 0.75.
_SATURATION = 0.6
_LENGTH_PENALTY = 0.3
_RETIRED = -1


@dataclass(frozen=True)
class WordMatches:
    """Each occurrence of a query term in a text, as parallel arrays, and the rarity of each term."""

    rows: Positions
    terms: Positions
    counts: NDArray[np.intc]
    #: How strongly the text has the term: about 1 for one mention in a text of usual length.
    strengths: Floats
    rarity: Floats


def rarity_of(holders: NDArray[np.integer], texts: int) -> Floats:
    return np.log1p((texts - holders + 0.5) / (holders + 0.5)).astype(np.float32)


def strength_of(counts: NDArray[np.number], relative_lengths: NDArray[np.floating]) -> Floats:
    damping = _SATURATION * (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * relative_lengths)
    strengths: Floats = (counts * (_SATURATION + 1) / (counts + damping)).astype(np.float32)
    return strengths


class WordIndex:
    """Each version of a row's text has a slot. Replacing or removing the text only retires its slot.

    A term's postings are pairs of a slot and a count. A negative count marks a term that only describes the text.
    """

    def __init__(self) -> None:
        self._postings = Postings()
        self._row_of_slot = array("i")
        self._length_of_slot = array("i")
        self._slot_of_row = array("i")
        self._texts = 0
        self._total_length = 0

    @classmethod
    def restored(cls, parts: Parts) -> "WordIndex":
        index = cls()
        index._postings = Postings(Packed.restored(parts))
        index._row_of_slot.frombytes(parts["rows"])
        index._length_of_slot.frombytes(parts["lengths"])
        rows = np.frombuffer(parts["rows"], np.intc)
        slots = np.full(rows.max(initial=-1) + 1, _RETIRED, np.intc)
        slots[rows] = np.arange(len(rows))
        index._slot_of_row.frombytes(slots.tobytes())
        index._texts = len(rows)
        index._total_length = int(np.frombuffer(parts["lengths"], np.intc).sum())
        return index

    def saved(self, kept: Mask) -> Parts:
        """With nothing of retired texts. The rows that are `kept` are numbered anew, without gaps."""
        rows = np.array(self._row_of_slot, np.intc)
        live = rows != _RETIRED
        return self._postings.packed().keeping(live).saved() | {
            "rows": (np.cumsum(kept, dtype=np.intc) - 1)[rows[live]].tobytes(),
            "lengths": np.array(self._length_of_slot, np.intc)[live].tobytes(),
        }

    @property
    def bytes(self) -> int:
        return self._postings.size + 12 * len(self._row_of_slot)

    @property
    def retired(self) -> int:
        return len(self._row_of_slot) - self._texts

    @property
    def mean_length(self) -> float:
        return max(self._total_length, 1) / max(self._texts, 1)

    def put(self, row: int, terms: Sequence[str], describing: Sequence[str] = ()) -> None:
        self.remove(row)
        slot = len(self._row_of_slot)
        self._slot_of_row.extend([_RETIRED] * (row + 1 - len(self._slot_of_row)))
        self._slot_of_row[row] = slot
        self._row_of_slot.append(row)
        self._length_of_slot.append(len(terms) + len(describing))
        self._total_length += self._length_of_slot[slot]
        self._texts += 1
        counts = Counter(terms)
        for term in describing:
            counts[term] += 1 if counts[term] > 0 else -1
        self._postings.add(slot, counts)

    def remove(self, row: int) -> None:
        slot = self._slot_of_row[row] if row < len(self._slot_of_row) else _RETIRED
        if slot != _RETIRED:
            self._slot_of_row[row] = self._row_of_slot[slot] = _RETIRED
            self._total_length -= self._length_of_slot[slot]
            self._texts -= 1

    def match(self, terms: Sequence[Sequence[str]]) -> WordMatches:
        """Each query term is given as its forms, which count as one."""
        postings = [b"".join(map(self._postings.of, forms)) for forms in terms]
        slots, counts = np.frombuffer(b"".join(postings), np.intc).reshape(-1, 2).T
        term = np.repeat(np.arange(len(terms)), [len(posting) // PAIR_BYTES for posting in postings])
        rows = np.frombuffer(self._row_of_slot, np.intc)[slots]
        live = rows != _RETIRED
        slots, counts, term, rows = slots[live], np.abs(counts[live]), term[live], rows[live]
        holders = np.minimum(np.bincount(term, minlength=len(terms)), self._texts)
        lengths = np.frombuffer(self._length_of_slot, np.intc)[slots]
        strengths = strength_of(counts, lengths / self.mean_length)
        return WordMatches(rows.astype(np.intp), term, counts, strengths, rarity_of(holders, self._texts))

    def first_holders(self) -> dict[str, int]:
        """For each term, the first row that has it in its own text."""
        packed = self._postings.packed()
        slots, counts = packed.pairs.T
        rows = np.frombuffer(self._row_of_slot, np.intc)[slots]
        nowhere = len(self._slot_of_row)
        rows[(rows == _RETIRED) | (counts < 0)] = nowhere
        firsts = np.minimum.reduceat(rows, packed.bounds[:-1]).tolist()
        return {term: row for term, row in zip(packed.keys, firsts, strict=True) if row != nowhere}
