"""All of a scope's vectors in memory, compared one by one."""

import logging
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from amem._support.concurrency import paced
from amem._support.ports import Floats, Positions
from amem.indexes.catalog import NONE, Catalog
from amem.storage.integrity import is_whole_vector
from amem.storage.scoped import ScopeData, in_pages

# A matrix product is faster for many queries, but wakes BLAS threads that compete with the embedder's.
_MOST_QUERIES_WITHOUT_BLAS = 16
# Linking compares a block of the matrix at a time, so that it can pause for a recall between two.
_CHUNKS_PER_BLOCK = 1024

logger = logging.getLogger("amem")


def stored_vectors(data: ScopeData, **where: Any) -> Iterator[tuple[str, int, bytes]]:
    """Each note's id, with the dimensions and the bytes of its vectors. Damaged ones are left out, and logged."""
    damaged = 0
    for id, dimensions, blob in data.vectors.values("id", "dimensions", "data", **where):
        if is_whole_vector(dimensions, blob):
            yield id, dimensions, blob
        else:
            damaged += 1
    if damaged:
        logger.warning(
            "%d note(s) have a damaged vector, and are found by their words alone; see `amem doctor`", damaged
        )


def as_matrix(dimensions: int, blob: bytes) -> Floats:
    return np.frombuffer(blob, "<f4").reshape(-1, dimensions)


class ExactIndex:
    """Exact vector search over one matrix of all chunks' vectors. A note's vectors are adjacent, and form a segment."""

    def __init__(self) -> None:
        self._version = 0
        self._matrix: Floats = np.zeros((0, 0), np.float32)
        #: Where each segment starts, and where the last one ends.
        self._bounds = array("q", [0])
        #: By catalog row: its segment, and the note's revision when that was last confirmed.
        self._segment: Positions = np.zeros(0, np.intp)
        self._revision = np.zeros(0, np.int32)

    @property
    def _used(self) -> int:
        return self._bounds[-1]

    @property
    def _starts(self) -> Positions:
        return np.array(self._bounds, np.intp)[:-1]

    @property
    def bytes(self) -> int:
        return self._matrix[: self._used].nbytes

    def cosines(self, data: ScopeData, catalog: Catalog, query: Floats, likely: Callable[[], Positions]) -> Floats:
        self._catch_up(data, catalog)
        if not self._used:
            return np.full(len(catalog), np.nan, np.float32)
        best = self._best_of_segments(np.vecdot(self._matrix[: self._used], query))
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
        cosines = self._to_first_chunks(self._matrix[first_chunks[asking]], first_chunks[: max(asking)])
        for row, to_rows in paced(zip(asking, cosines, strict=True)):
            of_rows = np.where(absent[:row], -np.inf, to_rows[:row])
            for _ in range(min(k, row)):
                best = int(of_rows.argmax())
                if of_rows[best] > -np.inf:
                    found[row].append((best, float(of_rows[best])))
                    of_rows[best] = -np.inf
        return list(found.values())

    def _best_of_segments(self, of_chunks: Floats) -> Floats:
        starts = self._starts
        best = of_chunks[starts]
        # Most notes have one chunk, and a reduction costs as much for each of those as for a long one.
        is_later = np.ones(len(of_chunks), np.bool_)
        is_later[starts] = False
        later = np.flatnonzero(is_later)
        np.maximum.at(best, later - np.arange(1, len(later) + 1), of_chunks[later])
        return best

    def _to_first_chunks(self, queries: Floats, first_chunks: Positions) -> Floats:
        cosines = np.empty((len(queries), len(first_chunks)), np.float32)
        many = len(queries) > _MOST_QUERIES_WITHOUT_BLAS
        for start in paced(range(0, len(first_chunks), _CHUNKS_PER_BLOCK)):
            block = self._matrix[first_chunks[start : start + _CHUNKS_PER_BLOCK]]
            cosines[:, start : start + len(block)] = queries @ block.T if many else np.vecdot(queries[:, None], block)
        return cosines

    def _span(self, row: int) -> slice:
        segment = self._segment.item(row)
        return slice(self._bounds[segment], self._bounds[segment + 1])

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
        for page in in_pages(stored_vectors(data, order="version", **since)):
            if of_notes := [row for row in page if row[0] in catalog.rows]:
                self._put(of_notes, catalog)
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
        self._segment[rows] = len(self._bounds) - 1 + np.arange(len(rows))
        self._bounds.extend((self._used + np.cumsum(sizes)).tolist())
