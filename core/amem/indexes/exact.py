"""All of a scope's vectors in memory, compared one by one."""

from collections.abc import Sequence

import numpy as np

from amem.indexes.catalog import Catalog
from amem.indexes.port import Closeness
from amem.ports import Floats, Positions
from amem.storage.scoped import ScopeData

# Vectors are kept in blocks so that growing never copies them all.
_BLOCK = 4096


class ExactIndex:
    """A note's first vector sits at its catalog row. The further vectors of long notes are kept apart."""

    def __init__(self) -> None:
        self._version = 0
        self._blocks: list[Floats] = []
        self._revision = np.zeros(0, np.int32)  # of the note when its vector was last confirmed; -1 if it has none
        self._further: dict[int, Floats] = {}
        self._stacked: tuple[Positions, Floats] | None = None

    @property
    def bytes(self) -> int:
        return sum(block.nbytes for block in self._blocks) + 2 * sum(more.nbytes for more in self._further.values())

    def closeness(self, data: ScopeData, catalog: Catalog, query: Floats, likely: Positions) -> Closeness:
        self._catch_up(data, catalog)
        cosines = np.full(len(catalog), np.nan, np.float32)
        for start, block in self._spans(len(catalog)):
            # einsum stays on this thread; BLAS would wake threads that fight the embedding model's.
            np.einsum("ij,j->i", block, query, out=cosines[start : start + len(block)])
        if self._further:
            if self._stacked is None:
                owners = np.repeat(list(self._further), [len(more) for more in self._further.values()])
                self._stacked = owners, np.concatenate(list(self._further.values()))
            np.maximum.at(cosines, self._stacked[0], np.einsum("ij,j->i", self._stacked[1], query))
        present = catalog.alive & (self._revision >= 0)
        cosines[~present] = np.nan
        return Closeness(cosines, cosines[present])

    def nearest_earlier(
        self, data: ScopeData, catalog: Catalog, rows: Sequence[int], k: int
    ) -> list[list[tuple[int, float]]]:
        self._catch_up(data, catalog)
        present = catalog.alive & (self._revision >= 0)
        found: dict[int, list[tuple[int, float]]] = {row: [] for row in rows}
        if not (asking := [row for row in rows if present[row]]):
            return list(found.values())
        queries = np.stack([self._blocks[row // _BLOCK][row % _BLOCK] for row in asking])
        cosines = np.concatenate([queries @ block.T for _, block in self._spans(max(asking) + 1)], axis=1)
        cosines[:, np.flatnonzero(~present[: cosines.shape[1]])] = -np.inf
        for row, of_row in zip(asking, cosines, strict=True):
            for _ in range(min(k, row)):
                if of_row[best := int(of_row[:row].argmax())] > -np.inf:
                    found[row].append((best, float(of_row[best])))
                    of_row[best] = -np.inf
        return list(found.values())

    def _spans(self, rows: int) -> list[tuple[int, Floats]]:
        starts = range(0, rows, _BLOCK)
        return [(start, block[: rows - start]) for start, block in zip(starts, self._blocks, strict=False)]

    def _catch_up(self, data: ScopeData, catalog: Catalog) -> None:
        if self._version == data.scope.version:
            return
        self._revision = np.concatenate([self._revision, np.full(len(catalog) - len(self._revision), -1, np.int32)])
        # A changed note may have lost its vector, which leaves no row to catch up from.
        doubtful = np.flatnonzero((self._revision >= 0) & (self._revision != catalog.revision) & catalog.alive)
        self._revision[doubtful] = -1
        for (id,) in data.vectors.values("id", id__in=[catalog.ids[row] for row in doubtful]):
            self._revision[catalog.rows[id]] = catalog.revision[catalog.rows[id]]
        for vector in data.vectors.scan(version__above=self._version):
            row = catalog.rows[vector.id]
            self._put(row, vector.matrix())
            self._revision[row] = catalog.revision[row]
        self._version = data.scope.version

    def _put(self, row: int, matrix: Floats) -> None:
        number, place = divmod(row, _BLOCK)
        while len(self._blocks) <= number:
            self._blocks.append(np.zeros((0, matrix.shape[1]), np.float32))
        for earlier in range(number + 1):  # only the last block may be short
            needed = place + 1 if earlier == number else _BLOCK
            if len(block := self._blocks[earlier]) < needed:
                self._blocks[earlier] = np.zeros((min(2 * needed, _BLOCK), matrix.shape[1]), np.float32)
                self._blocks[earlier][: len(block)] = block
        self._blocks[number][place] = matrix[0]
        if self._further.pop(row, None) is not None or len(matrix) > 1:
            self._stacked = None
        if len(matrix) > 1:
            self._further[row] = matrix[1:]
