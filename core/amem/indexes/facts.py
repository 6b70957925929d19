"""A scope's facts in memory, with their words and vectors."""

import numpy as np

from amem.indexes.words import WordIndex
from amem.ports import Floats
from amem.storage.facts import FactRow
from amem.storage.scoped import ScopeData
from amem.text.words import index_terms

_BYTES_PER_FACT = 1500


class FactIndex:
    """Holds the facts that may be shown: current and replaced ones, but none that its sources do not support."""

    def __init__(self) -> None:
        self._start_afresh((0, 0))

    def _start_afresh(self, identity: tuple[int, int]) -> None:
        self._identity = identity
        self.version = 0
        #: By position, without their `history` and `vector`. A removed fact leaves None.
        self.facts: list[FactRow | None] = []
        self.positions: dict[str, int] = {}
        #: The positions of the rules, and of the facts that cite each note.
        self.rules: set[int] = set()
        self.citing: dict[str, set[int]] = {}
        self.words = WordIndex()
        self._vectors: Floats = np.zeros((0, 0), np.float32)

    def __len__(self) -> int:
        return len(self.facts)

    @property
    def bytes(self) -> int:
        return _BYTES_PER_FACT * len(self) + self.words.bytes + self._vectors.nbytes

    def catch_up(self, data: ScopeData) -> None:
        identity = (data.scope.pk, data.scope.generation)
        was_restored = self.version > data.scope.version
        is_mostly_stale = self.words.retired > 3 * len(self.positions) + 1000
        if identity != self._identity or was_restored or is_mostly_stale:
            self._start_afresh(identity)
        if self.version == data.scope.version:
            return
        if self.positions:
            for (id,) in data.removals.values("id", version__above=self.version):
                self._remove(id)
        for fact in sorted(data.facts.scan(version__above=self.version), key=lambda fact: fact.seq):
            if fact.supported:
                self._put(fact)
            else:
                self._remove(fact.id)
        self.version = data.scope.version

    def cosines(self, query: Floats) -> Floats:
        """By position. NaN for a fact that is gone or not embedded yet."""
        if not self._vectors.size:
            return np.full(len(self), np.nan, np.float32)
        # einsum stays on this thread; BLAS would wake threads that fight the embedding model's.
        cosines: Floats = np.einsum("ij,j->i", self._vectors[: len(self)], query)
        return cosines

    def _remove(self, id: str) -> None:
        if (position := self.positions.pop(id, None)) is not None:
            self.facts[position] = None
            self.rules.discard(position)
            self.words.remove(position)
            self._put_vector(position, None)

    def _put(self, fact: FactRow) -> None:
        position = self.positions.setdefault(fact.id, len(self))
        if position == len(self):
            self.facts.append(None)
        old = self.facts[position]
        if old is None or (old.text, old.topic) != (fact.text, fact.topic):
            self.words.put(position, index_terms(f"{fact.text} {fact.topic}"))
        self._put_vector(position, None if fact.vector is None else np.frombuffer(fact.vector, "<f4"))
        self.rules.discard(position)
        if fact.kind == "rule":
            self.rules.add(position)
        for note in fact.sources:
            self.citing.setdefault(note, set()).add(position)
        fact.history, fact.vector = [], None
        self.facts[position] = fact

    def _put_vector(self, position: int, vector: Floats | None) -> None:
        dimensions = self._vectors.shape[1] if vector is None else len(vector)
        if len(self._vectors) < len(self) or dimensions != self._vectors.shape[1]:
            grown = np.full((2 * len(self), dimensions), np.nan, np.float32)
            if dimensions == self._vectors.shape[1]:
                grown[: len(self._vectors)] = self._vectors
            self._vectors = grown
        self._vectors[position] = np.nan if vector is None else vector
