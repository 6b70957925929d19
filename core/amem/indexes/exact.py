"""All of a scope's vectors in memory, compared one by one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from amem.indexes.catalog import Catalog
from amem.indexes.sittings import NONE
from amem.ports import Floats, Positions
from amem.storage.scoped import ScopeData, in_pages

# BLAS is faster for many queries, but wakes threads that then fight the embedding model's. einsum stays on this one.
_MOST_QUERIES_WITHOUT_BLAS = 16


class ExactIndex:
    """One matrix holds every chunk's vector. A note's vectors stand together, in a segment."""

    def __init__(self) -> None:
        self._version = 0
        self._matrix: Floats = np.zeros((0, 0), np.float32)
        self._used = 0
        self._starts: Positions = np.zeros(0, np.intp)
        #: By catalog row: its segment, and the note's revision when that was last confirmed.
        self._segment: Positions = np.zeros(0, np.intp)
        self._revision = np.zeros(0, np.int32)

    @property
    def bytes(self) -> int:
        return self._matrix[: self._used].nbytes

    def cosines(self, data: ScopeData, catalog: Catalog, query: Floats, likely: Callable[[], Positions]) -> Floats:
        self._catch_up(data, catalog)
        if not self._used:
            return np.full(len(catalog), np.nan, np.float32)
        of_chunks = np.einsum("ij,j->i", self._matrix[: self._used], query)
        best = of_chunks if len(self._starts) == self._used else np.maximum.reduceat(of_chunks, self._starts)
        cosines: Floats = best[self._segment]
        cosines[(self._segment == NONE) | ~catalog.alive] = np.nan
        return cosines

    def vectors(self, data: ScopeData, catalog: Catalog, rows: Sequence[int]) -> dict[int, Floats]:
        self._catch_up(data, catalog)
        return {row: self._matrix[self._span(row)] for row in rows if self._segment[row] != NONE}

    def nearest_earlier(
        self, data: ScopeData, catalog: Catalog, rows: Sequence[int], k: int
    ) -> list[list[tuple[int, float]]]:
        self._catch_up(data, catalog)
        found: dict[int, list[tuple[int, float]]] = {row: [] for row in rows}
        absent = (self._segment == NONE) | ~catalog.alive
        asking = [row for row in rows if not absent[row]]
        if not asking:
            return list(found.values())
        first_chunks = self._starts[self._segment]
        queries, matrix = self._matrix[first_chunks[asking]], self._matrix[: self._used]
        many = len(asking) > _MOST_QUERIES_WITHOUT_BLAS
        cosines = queries @ matrix.T if many else np.einsum("qj,ij->qi", queries, matrix)
        for row, of_chunks in zip(asking, cosines, strict=True):
            of_rows = np.where(absent[:row], -np.inf, of_chunks[first_chunks[:row]])
            for _ in range(min(k, row)):
                best = int(of_rows.argmax())
                if of_rows[best] > -np.inf:
                    found[row].append((best, float(of_rows[best])))
                    of_rows[best] = -np.inf
        return list(found.values())

    def _span(self, row: int) -> slice:
        segment = self._segment[row]
        return slice(
            self._starts[segment], self._starts[segment + 1] if segment + 1 < len(self._starts) else self._used
        )

    def _catch_up(self, data: ScopeData, catalog: Catalog) -> None:
        if self._version == data.scope.version:
            return
        added = len(catalog) - len(self._segment)
        self._segment = np.concatenate([self._segment, np.full(added, NONE, np.intp)])
        self._revision = np.concatenate([self._revision, np.zeros(added, np.int32)])
        # A changed note may have lost its vector, which leaves no row to catch up from.
        doubtful = np.flatnonzero((self._segment != NONE) & (self._revision != catalog.revision) & catalog.alive)
        ids = {catalog.ids[row] for row in doubtful}
        for id in ids - {id for (id,) in data.vectors.values("id", id__in=ids)}:
            self._segment[catalog.rows[id]] = NONE
        since: dict[str, Any] = {"version__above": self._version} if self._version else {}
        for page in in_pages(data.vectors.values("id", "dimensions", "data", **since)):
            self._put(page, catalog)
        self._revision = catalog.revision.copy()
        self._version = data.scope.version

    def _put(self, page: list[Any], catalog: Catalog) -> None:
        ids, dimensions, blobs = zip(*page, strict=True)
        rows = np.array([catalog.rows[id] for id in ids])
        sizes = np.array([len(blob) for blob in blobs]) // (4 * dimensions[0])
        is_new = np.ones(len(rows), np.bool_)
        for position in np.flatnonzero(self._segment[rows] != NONE):
            old = self._matrix[self._span(rows[position])]
            if len(old) == sizes[position]:
                old[:] = np.frombuffer(blobs[position], "<f4").reshape(old.shape)
                is_new[position] = False
        joined = b"".join(blob for blob, new in zip(blobs, is_new.tolist(), strict=True) if new)
        self._append(rows[is_new], sizes[is_new], np.frombuffer(joined, "<f4").reshape(-1, dimensions[0]), len(catalog))

    def _append(self, rows: Positions, sizes: Positions, vectors: Floats, notes: int) -> None:
        needed = self._used + len(vectors)
        if needed > len(self._matrix):
            # Room that is never written takes no memory.
            larger = np.empty((2 * max(needed, notes), vectors.shape[1]), np.float32)
            if self._used:
                larger[: self._used] = self._matrix[: self._used]
            self._matrix = larger
        self._matrix[self._used : needed] = vectors
        self._segment[rows] = len(self._starts) + np.arange(len(rows))
        self._starts = np.concatenate([self._starts, self._used + np.cumsum(sizes) - sizes])
        self._used = needed
