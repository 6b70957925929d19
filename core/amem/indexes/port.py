"""What search and linking ask of a vector index."""

from collections.abc import Callable, Sequence
from typing import Protocol

from amem._support.ports import Floats, Positions
from amem.indexes.catalog import Catalog
from amem.storage.scoped import ScopeData


class VectorIndex(Protocol):
    """A cache of one scope's vectors. Every method sees everything that `data` holds."""

    def cosines(self, data: ScopeData, catalog: Catalog, query: Floats, likely: Callable[[], Positions]) -> Floats:
        """Each catalog row's best cosine to the query; NaN where the note has no vector or the index did not look.

        It covers at least the nearest notes, and the `likely` rows that other signals favor.
        """

    def vectors(self, data: ScopeData, catalog: Catalog, rows: Sequence[int]) -> dict[int, Floats]:
        """For those of `rows` that have any, a vector for each chunk."""

    def nearest_earlier(
        self, data: ScopeData, catalog: Catalog, rows: Sequence[int], k: int
    ) -> list[list[tuple[int, float]]]:
        """For each row, up to `k` of the rows stored before it, nearest first, with their cosines."""
