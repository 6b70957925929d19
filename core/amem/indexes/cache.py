"""The search indexes of all scopes: kept in memory under one limit, caught up with the rows, and saved in the store."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from cachetools import LRUCache

from amem._support.concurrency import after_fork, interrupt_safe
from amem._support.ports import Floats, Positions
from amem.errors import StorageError
from amem.indexes import chroma, saving
from amem.indexes.catalog import Catalog
from amem.indexes.chroma import Chroma, ChromaIndex, ChromaUnavailableError
from amem.indexes.exact import ExactIndex
from amem.indexes.facts import FactIndex
from amem.indexes.saving import nested, within
from amem.settings import Settings
from amem.storage.database import Database, read_property
from amem.storage.scoped import Mark, ScopeData

T = TypeVar("T")

_BYTES_PER_SCOPE = 20_000
_MOST_SCOPES = 1000

logger = logging.getLogger("amem")


@dataclass
class _Entry:
    """One scope's indexes."""

    #: The state of the rows that the indexes last caught up with, or None if they must be read afresh.
    mark: Mark | None = None
    generation: int = 0
    catalog: Catalog = field(default_factory=Catalog)
    facts: FactIndex = field(default_factory=FactIndex)
    exact: ExactIndex = field(default_factory=ExactIndex)
    chroma: ChromaIndex | None = None
    #: False if no usable saved index was found, and none has been saved since.
    was_saved: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)
    #: Held by the one thread that saves the indexes, before `lock`.
    saving: threading.Lock = field(default_factory=threading.Lock)

    @property
    def bytes(self) -> int:
        return _BYTES_PER_SCOPE + self.catalog.bytes + self.exact.bytes + self.facts.bytes

    @property
    def is_large(self) -> bool:
        return len(self.catalog.rows) + len(self.facts) >= saving.FEWEST_TEXTS

    def can_catch_up(self, data: ScopeData) -> bool:
        if self.mark is None or self.generation != data.scope.generation:
            return False
        return not (self.catalog.mostly_stale or self.facts.mostly_stale) and data.follows(self.mark)

    def start_afresh(self, data: ScopeData) -> None:
        """Reset the indexes: to the saved ones if those are usable, and otherwise to empty ones."""
        self.catalog, self.facts, self.exact, self.chroma = Catalog(), FactIndex(), ExactIndex(), None
        parts = saving.read(data)
        self.was_saved = parts is not None
        if parts:
            self.catalog = Catalog.restored(within("catalog", parts))
            self.facts = FactIndex.restored(within("facts", parts))


@dataclass
class ScopeView:
    """One snapshot of a scope, with indexes that match it."""

    data: ScopeData
    _entry: _Entry

    @property
    def catalog(self) -> Catalog:
        return self._entry.catalog

    @property
    def facts(self) -> FactIndex:
        self._entry.facts.catch_up(self.data)
        return self._entry.facts

    def cosines(self, query: Floats, likely: Callable[[], Positions]) -> Floats:
        """Each catalog row's best cosine to the query; NaN where the note has no vector or the index did not look.

        It covers at least the nearest notes, and the `likely` rows that other signals favor.
        """
        return self._ask(lambda index: index.cosines(self.data, self.catalog, query, likely))

    def vectors(self, rows: Sequence[int]) -> dict[int, Floats]:
        """The chunk vectors of each of `rows` that has any, by row."""
        index = self._entry.chroma or self._entry.exact
        return index.vectors(self.data, self.catalog, rows)

    def nearest_earlier(self, rows: Sequence[int], k: int) -> list[list[tuple[int, float]]]:
        """For each row, up to `k` of the rows stored before it, nearest first, with their cosines."""
        return self._ask(lambda index: index.nearest_earlier(self.data, self.catalog, rows, k))

    def _ask(self, question: Callable[[ExactIndex | ChromaIndex], T]) -> T:
        if self._entry.chroma is not None:
            with suppress(ChromaUnavailableError):  # the connection has logged it
                answer = question(self._entry.chroma)
                self._entry.exact = ExactIndex()
                return answer
        return question(self._entry.exact)


class Indexes:
    def __init__(self, db: Database, index: str, settings: Settings) -> None:
        self._db = db
        self._settings = settings
        self.chroma = None if index == "exact" else Chroma(index)
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        limit = self._settings.cache_megabytes * 2**20
        # A scope that is over the limit by itself evicts all others, and stays.
        self._entries: LRUCache[str, _Entry] = LRUCache(
            limit, getsizeof=lambda entry: min(max(entry.bytes, limit // _MOST_SCOPES), limit)
        )
        self._unpushed: set[str] = set()
        #: Scopes that may be worth saving.
        self._unsaved: set[str] = set()
        self._lock = threading.Lock()
        self._pushing = threading.Lock()

    def speakers(self, scope: str) -> list[str] | None:
        """The scope's speakers as last seen, or None if no note of it is cached."""
        with self._lock:
            entry = self._entries.get(scope)
        return list(entry.catalog.speakers) if entry and entry.catalog.rows else None

    @interrupt_safe
    def open(self, scope: str) -> Iterator[ScopeView]:
        entry = self._entry(scope)
        # The lock comes first, so that no other thread can move the indexes past this snapshot.
        with entry.lock, self._db.read(scope) as data:
            is_current = entry.mark == data.mark
            can_catch_up = entry.can_catch_up(data)
            entry.mark = None  # after an error the indexes may be half updated
            if not can_catch_up:
                entry.start_afresh(data)
            if entry.catalog.version != data.scope.version:
                entry.catalog.catch_up(data)
            suits_chroma = len(entry.catalog.rows) >= max(self._settings.chroma_min_notes, 1)
            entry.chroma = (entry.chroma or ChromaIndex(self.chroma)) if self.chroma and suits_chroma else None
            yield ScopeView(data, entry)
            entry.mark, entry.generation = data.mark, data.scope.generation
            if entry.chroma and entry.chroma.lags:
                self._unpushed.add(scope)
            if not is_current and entry.is_large:
                self._unsaved.add(scope)
            with self._changing_entries():
                if self._entries.get(scope) is entry:
                    self._entries[scope] = self._entries.pop(scope)  # measures it again

    def drop(self, scope: str) -> None:
        with self._changing_entries():
            self._entries.pop(scope, None)

    def note_change(self, scope: str) -> None:
        self._unsaved.add(scope)
        if self.chroma:
            self._unpushed.add(scope)

    @property
    def has_changes_to_save(self) -> bool:
        return bool(self._unsaved)

    def save_changes(self, only: str | None) -> None:
        """Save the indexes of the scopes that have changed enough since theirs were last saved."""
        for scope in self._unsaved.copy() if only is None else self._unsaved & {only}:
            try:
                self._save(scope)
            except StorageError as error:
                if self._db.usable:
                    logger.warning("indexes were not saved, so a new process will be slow at first: %s", error)
                return
            finally:
                self._unsaved.discard(scope)  # only now, so that a flush waits for a saving that is under way

    def _save(self, scope: str) -> None:
        if not self._needs_saving(scope):
            return
        entry = self._entry(scope)
        with entry.saving:
            if not self._needs_saving(scope):
                return  # another thread came first
            with self.open(scope) as view:
                parts = nested("catalog", view.catalog.saved()) | nested("facts", view.facts.saved())
                mark, epoch = view.data.mark, view.data.scope.epoch
            with self._db.write(scope, durable=False) as data:
                # Otherwise the parts may hold text that was forgotten since, or that a restore took away.
                if data.follows(mark) and data.scope.epoch == epoch:
                    saving.write(data, parts, mark.version)
                    view._entry.was_saved = True

    def _needs_saving(self, scope: str) -> bool:
        with self._lock:
            entry = self._entries.get(scope)
        with self._db.read(scope) as data:
            return saving.is_due(data, found_unusable=entry is not None and not entry.was_saved)

    @property
    def has_changes_to_push(self) -> bool:
        return bool(self._unpushed and self.chroma and not self.chroma.resting and not self._pushing.locked())

    def push_changes(self, only: str | None) -> None:
        """Feed Chroma with the vectors that it has not received yet."""
        if self.chroma is None:
            return
        with self._pushing:
            for scope in self._unpushed.copy() if only is None else self._unpushed & {only}:
                self._unpushed.discard(scope)
                try:
                    chroma.push(self.chroma, self._db, scope, self._settings.chroma_min_notes)
                except ChromaUnavailableError:
                    self._unpushed.add(scope)
                    return
                with self._lock:
                    entry = self._entries.get(scope)
                if entry and entry.chroma:
                    entry.chroma.reconnect()

    def drop_collections(self, erased_pk: int) -> None:
        """Take an erased scope's vectors out of Chroma."""
        with suppress(ChromaUnavailableError):  # `compact` drops what is left
            self._drop_collections(erased_pk)

    def rebuild(self) -> list[str]:
        """Discard all that Chroma holds of this store; it is fed again from SQL. Returns what stood in the way."""
        try:
            self._drop_collections(None)
        except ChromaUnavailableError as error:
            return [str(error)]
        with self._changing_entries():
            self._entries.clear()
        return []

    def close(self) -> None:
        """Save the large cached indexes that are due, so that the next process starts fast. Then empty the cache."""
        with self._lock:
            self._unsaved &= {scope for scope in list(self._entries) if self._entries[scope].is_large}
        if self.chroma:
            self.chroma.close()
        self.save_changes(None)
        with self._changing_entries():
            self._entries.clear()

    def _drop_collections(self, scope_pk: int | None) -> None:
        if self.chroma and self.chroma.may_hold_vectors:
            with self._db.transaction(write=False) as connection:
                prefix = chroma.collection_prefix(read_property(connection, "store_id"), scope_pk)
            with self._pushing:
                chroma.drop_collections(self.chroma, prefix)

    def _entry(self, scope: str) -> _Entry:
        with self._changing_entries():
            return self._entries.get(scope) or self._entries.setdefault(scope, _Entry())

    @interrupt_safe
    def _changing_entries(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except BaseException:  # Ctrl-C may have left the cache's own records at odds
                self._entries = LRUCache(self._entries.maxsize, self._entries.getsizeof)
                raise
