"""BM25 over one scope's notes or facts. Its statistics never reach another scope."""

import json
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from amem._support.concurrency import paced
from amem._support.ports import Floats, Mask, Positions
from amem.indexes.saving import Parts, to_json

# Notes are short and a repeated word says little, so both are below the usual 1.2 and 0.75.
K1 = 0.6
B = 0.3
_RETIRED = -1
_PAIR_BYTES = 8
_BYTES_PER_SAVED_KEY = 70
_BYTES_PER_ADDED_KEY = 250
# In letters: the most that an ending adds to a root, and the shortest root that is looked for within compounds.
_LONGEST_ENDING = 5
_SHORTEST_ROOT_IN_COMPOUND = 5


@dataclass(frozen=True)
class WordMatches:
    """Each occurrence of a query term in a text, as parallel arrays, and the IDF of each term."""

    rows: Positions
    terms: Positions
    counts: NDArray[np.intc]
    #: How strongly the text has the term: about 1 for one mention in a text of usual length.
    strengths: Floats
    idf: Floats


def idf(doc_freq: NDArray[np.integer], n_docs: int) -> Floats:
    return np.log1p((n_docs - doc_freq + 0.5) / (doc_freq + 0.5)).astype(np.float32)


def saturated(counts: NDArray[np.number], relative_lengths: NDArray[np.floating]) -> Floats:
    """BM25's weight for a term's frequency in a text."""
    strengths: Floats = (counts * (K1 + 1) / (counts + K1 * (1 - B + B * relative_lengths))).astype(np.float32)
    return strengths


@dataclass(frozen=True, repr=False)
class Packed:
    """Read-only postings: all pairs in one array, in the order of their sorted keys. No key is without a pair."""

    keys: list[str]
    #: Where each key's pairs start, and where the last one's end.
    bounds: NDArray[np.int64]
    pairs: NDArray[np.intc]

    @classmethod
    def restored(cls, parts: Parts) -> "Packed":
        pairs = np.frombuffer(parts["pairs"], np.intc).reshape(-1, 2)
        return cls(json.loads(parts["keys"]), np.frombuffer(parts["bounds"], np.int64), pairs)

    def saved(self) -> Parts:
        return {"keys": to_json(self.keys), "bounds": self.bounds.tobytes(), "pairs": self.pairs.tobytes()}

    def keeping(self, kept: Mask) -> "Packed":
        """These postings with only the pairs whose first number is `kept`, and with those numbers made consecutive."""
        if kept.all():
            return self
        stays = kept[self.pairs[:, 0]]
        sizes = np.add.reduceat(stays, self.bounds[:-1], dtype=np.int64)
        pairs = self.pairs.compress(stays, axis=0)
        pairs[:, 0] = (np.cumsum(kept, dtype=np.intc) - 1)[pairs[:, 0]]
        keys = [key for key, size in zip(self.keys, sizes.tolist(), strict=True) if size]
        return Packed(keys, np.concatenate([[0], np.cumsum(sizes[sizes > 0])]), pairs)


_EMPTY = Packed([], np.zeros(1, np.int64), np.zeros((0, 2), np.intc))


class Postings:
    """For each key, a growing list of pairs of numbers. Restored lists stay packed, so that restoring is quick."""

    def __init__(self, packed: Packed = _EMPTY) -> None:
        self._packed = packed
        self._added: dict[str, array[int]] = {}
        self._pairs = len(packed.pairs)
        self._listing: str | None = None

    @property
    def size(self) -> int:
        """The approximate size in memory, in bytes."""
        keys = _BYTES_PER_SAVED_KEY * len(self._packed.keys) + _BYTES_PER_ADDED_KEY * len(self._added)
        return _PAIR_BYTES * self._pairs + keys

    def add(self, first: int, seconds: dict[str, int]) -> None:
        """Append the pair `(first, seconds[key])` to the list of each key in `seconds`."""
        self._pairs += len(seconds)
        for key, second in seconds.items():
            if key in self._added:
                self._added[key].extend((first, second))
            else:
                self._added[key] = array("i", (first, second))
                self._listing = None

    def of(self, key: str) -> bytes:
        """The key's pairs, as C ints."""
        packed = self._packed
        position = bisect_left(packed.keys, key)
        added = self._added.get(key, b"")
        if packed.keys[position : position + 1] != [key]:
            return bytes(added)
        return b"".join([packed.pairs[packed.bounds[position] : packed.bounds[position + 1]].data, added])

    def keys_containing(self, part: str) -> Iterator[str]:
        # Searching one long string is far quicker than a loop over the keys.
        listing = self._listing = self._listing or "\n".join(["", *self._packed.keys, *self._added, ""])
        end = 0
        while (found := listing.find(part, end)) >= 0:
            end = listing.index("\n", found)
            yield listing[listing.rindex("\n", 0, found) + 1 : end]

    def packed(self) -> Packed:
        if self._added:
            keys = sorted({*self._packed.keys, *self._added})
            lists = [self.of(key) for key in paced(keys)]
            bounds = np.cumsum([0, *map(len, lists)], dtype=np.int64) // _PAIR_BYTES
            self._packed = Packed(keys, bounds, np.frombuffer(b"".join(lists), np.intc).reshape(-1, 2))
            self._added = {}
        return self._packed


class WordIndex:
    """An inverted index for BM25. Each version of a row's text has a slot, which an edit or a removal only retires.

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
        """Serialize the index without its retired texts. The `kept` rows are renumbered without gaps."""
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

    def forms_of(self, root: str) -> list[str]:
        """The indexed terms that are inflections or compounds of this root."""
        found = self._postings.keys_containing(root)
        if len(root) >= _SHORTEST_ROOT_IN_COMPOUND:
            return list(found)
        return [term for term in found if term.startswith(root) and len(term) - len(root) <= _LONGEST_ENDING]

    def match(self, terms: Sequence[Sequence[str]]) -> WordMatches:
        """Find the texts that have each query term. A term is given as a list of its forms, which count as one."""
        postings = [b"".join(map(self._postings.of, forms)) for forms in terms]
        slots, counts = np.frombuffer(b"".join(postings), np.intc).reshape(-1, 2).T
        term = np.repeat(np.arange(len(terms)), [len(posting) // _PAIR_BYTES for posting in postings])
        rows = np.frombuffer(self._row_of_slot, np.intc)[slots]
        kept = np.flatnonzero(rows != _RETIRED)
        if any(len(forms) > 1 for forms in terms):  # a text with two forms of a term has the term once
            kept = kept[np.unique(term[kept] * len(self._row_of_slot) + slots[kept], return_index=True)[1]]
        slots, counts, term, rows = slots[kept], np.abs(counts[kept]), term[kept], rows[kept]
        # A term that no text has counts as one that a single text has, or it would outweigh all in a tiny scope.
        doc_freq = np.maximum(np.bincount(term, minlength=len(terms)), 1)
        strengths = saturated(counts, np.frombuffer(self._length_of_slot, np.intc)[slots] / self.mean_length)
        return WordMatches(rows.astype(np.intp), term, counts, strengths, idf(doc_freq, max(self._texts, 1)))

    def first_holders(self) -> dict[str, int]:
        """For each term, the first row that has it in its own text."""
        packed = self._postings.packed()
        slots, counts = packed.pairs.T
        rows = np.frombuffer(self._row_of_slot, np.intc)[slots]
        nowhere = len(self._slot_of_row)
        rows[(rows == _RETIRED) | (counts < 0)] = nowhere
        firsts = np.minimum.reduceat(rows, packed.bounds[:-1]).tolist()
        return {term: row for term, row in zip(packed.keys, firsts, strict=True) if row != nowhere}
