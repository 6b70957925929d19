"""A scope's facts in memory, with their words and vectors."""

import json
from datetime import datetime

import numpy as np

from amem._support.ports import Floats, Positions
from amem.indexes.saving import Parts, nested, to_json, within
from amem.indexes.words import Packed, Postings, WordIndex
from amem.storage.rows import FactRow
from amem.storage.scoped import ScopeData, column_names
from amem.text.words import index_terms

# A fact's approximate size in memory, with a vector of the default embedder's size.
_BYTES_PER_FACT = 2200
_MOST_DECODED = 5000
_FIELDS = [name for name in column_names(FactRow) if name not in ("history", "vector")]
_TIMES = ("at", "stored_at", "expires")


class _Facts:
    """Facts by position, without `history` and `vector`. They are kept as JSON, which is small and quick to restore."""

    def __init__(self, records: list[bytes]) -> None:
        #: Each fact's JSON, which is empty for a removed fact.
        self.records = records
        self._decoded: dict[int, FactRow] = {}

    def __getitem__(self, position: int) -> FactRow | None:
        fact = self._decoded.get(position)
        if fact is None and self.records[position]:
            if len(self._decoded) == _MOST_DECODED:
                self._decoded.clear()
            values = dict(zip(_FIELDS, json.loads(self.records[position]), strict=True))
            for name in _TIMES:
                values[name] = values[name] and datetime.fromisoformat(values[name])
            fact = self._decoded[position] = FactRow(**values)
        return fact

    def __setitem__(self, position: int, fact: FactRow | None) -> None:
        self._decoded.pop(position, None)
        if fact is None:
            self.records[position] = b""
            return
        values = {name: getattr(fact, name) for name in _FIELDS}
        for name in _TIMES:
            values[name] = values[name] and values[name].isoformat()
        self.records[position] = to_json(list(values.values()))


class FactIndex:
    """Holds the facts that may be shown: current and replaced ones, but none that its sources do not support."""

    def __init__(self) -> None:
        self.version = 0
        self.facts = _Facts([])
        self.positions: dict[str, int] = {}
        #: The positions of the rules, of the pinned facts, and of the facts and rules that were replaced.
        self.rules: set[int] = set()
        self.pinned: set[int] = set()
        self._replaced: set[int] = set()
        self.words = WordIndex()
        #: By note id: the positions of facts that cite it or once did, each paired with 0.
        self._citations = Postings()
        self._vectors: Floats = np.zeros((0, 0), np.float32)
        #: Vectors not yet decoded, or None where there is none. They wait for a query, which gives the right length.
        self._blobs: dict[int, bytes | None] = {}
        self._lacks_vectors = False

    @classmethod
    def restored(cls, parts: Parts) -> "FactIndex":
        index = cls()
        state = json.loads(parts["state"])
        index.version = state["version"]
        index.facts = _Facts(parts["records"].splitlines())
        index.positions = dict(zip(state["ids"], range(len(index)), strict=True))
        index.rules, index.pinned, index._replaced = set(state["rules"]), set(state["pinned"]), set(state["replaced"])
        index.words = WordIndex.restored(within("words", parts))
        index._citations = Postings(Packed.restored(within("citations", parts)))
        index._lacks_vectors = bool(index.positions)
        return index

    def saved(self) -> Parts:
        """Serialize the index without its vectors, leaving out all trace of removed facts and replaced text."""
        kept = np.zeros(len(self), np.bool_)
        kept[list(self.positions.values())] = True
        new_positions = np.cumsum(kept) - 1
        state = {
            "version": self.version,
            "ids": list(self.positions),
            "rules": new_positions[list(self.rules)].tolist(),
            "pinned": new_positions[list(self.pinned)].tolist(),
            "replaced": new_positions[list(self._replaced)].tolist(),
        }
        return {
            "state": to_json(state),
            "records": b"\n".join(filter(None, self.facts.records)),
            **nested("words", self.words.saved(kept)),
            **nested("citations", self._citations.packed().keeping(kept).saved()),
        }

    def __len__(self) -> int:
        return len(self.facts.records)

    @property
    def bytes(self) -> int:
        return _BYTES_PER_FACT * len(self) + self.words.bytes + self._citations.size

    @property
    def mostly_stale(self) -> bool:
        return self.words.retired > 3 * len(self.positions) + 1000

    def catch_up(self, data: ScopeData) -> None:
        if self._lacks_vectors:
            stored = data.facts.values("id", "vector")
            self._blobs = {self.positions[id]: blob for id, blob in stored if id in self.positions}
            self._lacks_vectors = False
        if self.version == data.scope.version:
            return
        if self.positions:
            for (id,) in data.removals.values("id", version__above=self.version):
                self._remove(id)
        for fact in data.facts.changed_since(self.version):
            if fact.supported:
                self._put(fact)
            else:
                self._remove(fact.id)
        self.version = data.scope.version

    def fact(self, position: int) -> FactRow:
        """The fact at `position`, which must not have been removed."""
        fact = self.facts[position]
        assert fact is not None
        return fact

    def current_facts(self) -> list[int]:
        """The positions of the facts that are neither rules nor replaced, oldest first."""
        excluded = self.rules | self._replaced
        return [position for position in self.positions.values() if position not in excluded]

    def citing(self, note_id: str) -> list[int]:
        positions = memoryview(self._citations.of(note_id)).cast("i")[::2]
        return [position for position in positions if (fact := self.facts[position]) and note_id in fact.sources]

    def cosines(self, query: Floats) -> Floats:
        """Each fact's cosine to the query, by position. NaN for a removed fact, or a missing or damaged vector."""
        if len(self._vectors) < len(self):
            # Room that is never written takes no memory.
            old, self._vectors = self._vectors, np.empty((2 * len(self), len(query)), np.float32)
            self._vectors[: len(old)] = old.reshape(len(old), len(query))
        for position, blob in self._blobs.items():
            self._vectors[position] = np.frombuffer(blob, "<f4") if blob and len(blob) == 4 * len(query) else np.nan
        self._blobs = {}
        # vecdot stays on this thread; a product would wake threads that fight the embedding model's.
        cosines: Floats = np.vecdot(self._vectors[: len(self)], query)
        return cosines

    def vectors(self, positions: Positions) -> Floats:
        """The vectors of the facts at `positions`. Call `cosines` first, which loads them."""
        return self._vectors[positions]

    def _remove(self, id: str) -> None:
        if id in self.positions:
            position = self.positions.pop(id)
            self.facts[position] = None
            self.rules.discard(position)
            self.pinned.discard(position)
            self._replaced.discard(position)
            self.words.remove(position)
            self._blobs[position] = None

    def _put(self, fact: FactRow) -> None:
        position = self.positions.setdefault(fact.id, len(self))
        if position == len(self):
            self.facts.records.append(b"")
        old = self.facts[position]
        self.facts[position] = fact
        if old is None or (old.text, old.topic) != (fact.text, fact.topic):
            self.words.put(position, index_terms(f"{fact.text} {fact.topic}"))
        self._citations.add(position, {note: 0 for note in fact.sources if old is None or note not in old.sources})
        groups = ((self.rules, fact.kind == "rule"), (self.pinned, fact.pinned), (self._replaced, fact.superseded_by))
        for members, is_member in groups:
            if is_member:
                members.add(position)
            else:
                members.discard(position)
        self._blobs[position] = fact.vector
