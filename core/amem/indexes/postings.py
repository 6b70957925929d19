"""For each key, a list of pairs of numbers that only grows."""

import json
from array import array
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from amem._support.concurrency import paced
from amem._support.ports import Mask
from amem.indexes.parts import Parts, to_json

PAIR_BYTES = 8
_BYTES_PER_SAVED_KEY = 70
_BYTES_PER_ADDED_KEY = 250


@dataclass(frozen=True, repr=False)
class Packed:
    """All pairs in one array, in the order of their sorted keys. No key is without a pair."""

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
        """With only the pairs whose first number is `kept`, and those numbered anew without gaps."""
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
    """What was restored stays packed, so that restoring costs nothing for each key."""

    def __init__(self, packed: Packed = _EMPTY) -> None:
        self._packed = packed
        self._added: dict[str, array[int]] = {}
        self._pairs = len(packed.pairs)

    @property
    def size(self) -> int:
        """Roughly, in bytes."""
        keys = _BYTES_PER_SAVED_KEY * len(self._packed.keys) + _BYTES_PER_ADDED_KEY * len(self._added)
        return PAIR_BYTES * self._pairs + keys

    def add(self, first: int, seconds: dict[str, int]) -> None:
        """Give each key a pair of `first` and its own number."""
        self._pairs += len(seconds)
        for key, second in seconds.items():
            if key in self._added:
                self._added[key].extend((first, second))
            else:
                self._added[key] = array("i", (first, second))

    def of(self, key: str) -> bytes:
        """The key's pairs, as C ints."""
        packed = self._packed
        position = bisect_left(packed.keys, key)
        added = self._added.get(key, b"")
        if packed.keys[position : position + 1] != [key]:
            return bytes(added)
        return b"".join([packed.pairs[packed.bounds[position] : packed.bounds[position + 1]].data, added])

    def packed(self) -> Packed:
        if self._added:
            keys = sorted({*self._packed.keys, *self._added})
            lists = [self.of(key) for key in paced(keys)]
            bounds = np.cumsum([0, *map(len, lists)], dtype=np.int64) // PAIR_BYTES
            self._packed = Packed(keys, bounds, np.frombuffer(b"".join(lists), np.intc).reshape(-1, 2))
            self._added = {}
        return self._packed
