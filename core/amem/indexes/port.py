"""What search and linking ask of a vector index."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from amem.indexes.catalog import Catalog
from amem.ports import Floats, Positions
from amem.storage.scoped import ScopeData


@dataclass(frozen=True)
class Closeness:
    #: Each catalog row's best cosine to the query; NaN where the note has no vector or the index did not look.
    cosines: Floats
    #: Cosines of notes that were not picked for being close, against which the others are judged.
    typical: Floats


class VectorIndex(Protocol):
    """A cache of one scope's vectors. Both methods see everything that `data` holds."""

    def closeness(self, data: ScopeData, catalog: Catalog, query: Floats, likely: Positions) -> Closeness:
        """Covers at least the nearest notes, and the `likely` rows that other signals favor."""

    def nearest_earlier(
        self, data: ScopeData, catalog: Catalog, rows: Sequence[int], k: int
    ) -> list[list[tuple[int, float]]]:
        """For each row, up to `k` of the rows stored before it, nearest first, with their cosines."""
