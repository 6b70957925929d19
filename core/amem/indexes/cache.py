"""The indexes of all scopes, under one memory limit."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

from amem._support.concurrency import after_fork
from amem._support.locations import CHROMA_FOLDER
from amem._support.ports import Floats, Positions
from amem.errors import InvalidInputError, StorageError
from amem.indexes import chroma, chroma_client, saving
from amem.indexes.catalog import Catalog
from amem.indexes.chroma import ChromaIndex
from amem.indexes.chroma_client import Chroma, ChromaUnavailableError
from amem.indexes.entry import FEWEST_TEXTS_TO_SAVE, Entry
from amem.indexes.exact import ExactIndex
from amem.indexes.facts import FactIndex
from amem.indexes.port import VectorIndex
from amem.settings import Settings
from amem.storage.database import Database, read_property
from amem.storage.scoped import ScopeData

T = TypeVar("T")

_BYTES_PER_SCOPE = 20_000
_MOST_SCOPES = 1000

logger = logging.getLogger("amem")


@dataclass
class ScopeView:
    """One snapshot of a scope, with indexes that match it."""

    data: ScopeData
    _entry: Entry

    @property
    def catalog(self) -> Catalog:
        return self._entry.catalog

    @property
    def facts(self) -> FactIndex:
        self._entry.facts.catch_up(self.data)
        return self._entry.facts

    def cosines(self, query: Floats, likely: Callable[[], Positions]) -> Floats:
        return self._ask(lambda index: index.cosines(self.data, self.catalog, query, likely))

    def vectors(self, rows: Sequence[int]) -> dict[int, Floats]:
        index = self._entry.chroma or self._entry.exact
        return index.vectors(self.data, self.catalog, rows)

    def nearest_earlier(self, rows: Sequence[int], k: int) -> list[list[tuple[int, float]]]:
        return self._ask(lambda index: index.nearest_earlier(self.data, self.catalog, rows, k))

    def _ask(self, question: Callable[[VectorIndex], T]) -> T:
        if self._entry.chroma is not None:
            with suppress(ChromaUnavailableError):  # the connection has logged it
                answer = question(self._entry.chroma)
                self._entry.exact = ExactIndex()
                return answer
        return question(self._entry.exact)


class Indexes:
    def __init__(self, db: Database, index: str, settings: Settings) -> None:
        after_fork(self._reset)
        self._db = db
        self._settings = settings
        if index == "chroma" and db.backend.is_server:
            raise InvalidInputError("embedded Chroma needs a store in a folder; with PostgreSQL, give a server's URL")
        self.chroma = None if index == "exact" else Chroma(index, db.backend.folder)
        self._reset()

    def _reset(self) -> None:
        self._entries: OrderedDict[str, Entry] = OrderedDict()
        self._bytes = 0
        self._unpushed: set[str] = set()
        #: Scopes that may be worth saving.
        self._unsaved: set[str] = set()
        self._lock = threading.Lock()
        self._pushing = threading.Lock()

    def speakers(self, scope: str) -> list[str] | None:
        """The scope's speakers as last seen, or None if no note of it is cached."""
        entry = self._entries.get(scope)
        return list(entry.catalog.speakers) if entry and entry.catalog.rows else None

    @contextmanager
    def open(self, scope: str) -> Iterator[ScopeView]:
        entry = self._entry(scope)
        # The lock comes first, so that no other thread can move the indexes past this snapshot.
        with entry.lock, self._db.read(scope) as data:
            try:
                self._catch_up(entry, data)
                yield ScopeView(data, entry)
            except BaseException:
                entry.identity = (-1, -1)  # it may be half updated
                raise
            if entry.chroma and entry.chroma.lags:
                self._unpushed.add(scope)
            if entry.is_worth_saving:
                self._unsaved.add(scope)
            self._account(scope, entry)

    def drop(self, scope: str) -> None:
        with self._lock:
            if entry := self._entries.pop(scope, None):
                self._bytes -= entry.bytes

    def note_change(self, scope: str) -> None:
        entry = self._entries.get(scope)
        if entry is None or entry.texts >= FEWEST_TEXTS_TO_SAVE:
            self._unsaved.add(scope)
        if self.chroma:
            self._unpushed.add(scope)

    @property
    def has_changes_to_save(self) -> bool:
        return bool(self._unsaved)

    def save_changes(self, only: str | None) -> None:
        """Bring changed scopes' indexes up to date, and save those that have changed enough."""
        for scope in self._unsaved.copy() if only is None else self._unsaved & {only}:
            try:
                if scope in self._entries or self._lacks_saved_indexes(scope):
                    with self._entry(scope).saving:
                        self._save(scope)
            except StorageError as error:
                if not self._db.usable:
                    return
                logger.warning("a scope's indexes were not saved, so a new process will be slow at first: %s", error)
            finally:
                self._unsaved.discard(scope)  # only now, so that a flush waits for a saving that is under way

    def _lacks_saved_indexes(self, scope: str) -> bool:
        with self._db.read(scope) as data:
            return not saving.exists(data) and data.notes.count() >= FEWEST_TEXTS_TO_SAVE

    def _save(self, scope: str) -> None:
        with self.open(scope) as view:
            entry, catalog, read_at = view._entry, view.catalog, view.data.scope
            entry.facts.catch_up(view.data)
            if not entry.is_worth_saving:
                return
            parts, progress = entry.saved(), entry.progress
        with self._db.write(scope) as data:
            if (data.scope.pk, data.scope.epoch) != (read_at.pk, read_at.epoch):
                return  # the parts may hold what was withdrawn since
            saving.write(data, parts)
        with entry.lock:
            if entry.catalog is not catalog:
                return
            entry.saved_at = progress

    @property
    def has_changes_to_push(self) -> bool:
        return bool(self._unpushed and self.chroma and not self.chroma.resting and not self._pushing.locked())

    def push_changes(self, only: str | None, *, wait: bool) -> None:
        if self.chroma is None or not self._pushing.acquire(blocking=wait):
            return
        try:
            for scope in self._unpushed.copy() if only is None else self._unpushed & {only}:
                self._unpushed.discard(scope)
                try:
                    chroma.push(self.chroma, self._db, scope, self._settings.chroma_min_notes)
                except ChromaUnavailableError:
                    self._unpushed.add(scope)
                    return
                if (entry := self._entries.get(scope)) and entry.chroma:
                    entry.chroma.reconnect()
        finally:
            self._pushing.release()

    def drop_collections(self, erased_pk: int) -> None:
        """Take an erased scope's vectors out of Chroma."""
        folder = self._db.backend.folder
        if self.chroma and (self.chroma.url or (folder and (folder / CHROMA_FOLDER).exists())):
            with self._pushing, suppress(ChromaUnavailableError):  # `compact` drops what is left
                chroma.drop_collections(self.chroma, self._prefix(erased_pk))

    def rebuild(self) -> list[str]:
        """Discard all that Chroma holds of this store; it is fed again from SQL. Returns what stood in the way."""
        folder = self._db.backend.folder
        pending = []
        with self._pushing:
            embedded = self.chroma if self.chroma and not self.chroma.url else None
            if not (embedded.wipe_folder() if embedded else folder is None or chroma_client.wipe_folder(folder)):
                pending.append("another process has the Chroma folder open; compact there, or stop it first")
            if self.chroma and self.chroma.url:
                try:
                    chroma.drop_collections(self.chroma, self._prefix(None))
                except ChromaUnavailableError as error:
                    pending.append(str(error))
        for scope in list(self._entries):
            self.drop(scope)
        return pending

    def close(self) -> None:
        if self.chroma:
            self.chroma.close()
        self._entries.clear()

    def _entry(self, scope: str) -> Entry:
        with self._lock:
            entry = self._entries.get(scope) or self._entries.setdefault(scope, Entry())
            self._entries.move_to_end(scope)
            return entry

    def _prefix(self, scope_pk: int | None) -> str:
        with self._db.transaction(write=False) as connection:
            return chroma.collection_prefix(read_property(connection, "store_id"), scope_pk)

    def _catch_up(self, entry: Entry, data: ScopeData) -> None:
        identity = (data.scope.pk, data.scope.generation)
        was_restored = entry.catalog.version > data.scope.version
        if entry.identity != identity or was_restored or entry.catalog.mostly_stale or entry.facts.mostly_stale:
            entry.start_afresh(data)
            entry.identity = identity
        if entry.catalog.version != data.scope.version:
            entry.catalog.catch_up(data)
        is_large = len(entry.catalog.rows) >= max(self._settings.chroma_min_notes, 1)
        entry.chroma = (entry.chroma or ChromaIndex(self.chroma)) if self.chroma and is_large else None

    def _account(self, scope: str, entry: Entry) -> None:
        """Evict the least recently used scopes. The one in use stays, even if it alone is over the limit."""
        size = _BYTES_PER_SCOPE + entry.catalog.bytes + entry.exact.bytes + entry.facts.bytes
        with self._lock:
            if self._entries.get(scope) is entry:
                self._bytes += size - entry.bytes
                entry.bytes = size
            limit = self._settings.cache_megabytes * 2**20
            while len(self._entries) > 1 and (self._bytes > limit or len(self._entries) > _MOST_SCOPES):
                self._bytes -= self._entries.popitem(last=False)[1].bytes
