"""SQLite, in a folder or in memory."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, QueuePool, StaticPool, create_engine, event

from amem._support.locations import DATABASE_FILE, IN_MEMORY
from amem.errors import StorageError
from amem.storage.backends.base import Backend

# The first with RETURNING and DROP COLUMN.
_OLDEST_SQLITE = (3, 35)
_LOCK_WAIT_SECONDS = 120
_LOG_WAIT_SECONDS = 2
# A checkpoint that waits for a reader holds up every writer, so it waits in short spells.
_LOG_SPELL_MILLISECONDS = 250
_SECONDS_BETWEEN_SPELLS = 0.02
# Rewriting the file blocks every writer, so above this size it waits for `compact`.
_LARGEST_REWRITE_BYTES = 256 * 2**20


class SqliteMemory(Backend):
    """One connection, which threads take in turn."""

    def __init__(self) -> None:
        _require_recent_sqlite()
        self.label = IN_MEMORY
        self.engine = _engine(IN_MEMORY, poolclass=StaticPool)
        self._turn = threading.RLock()

    @contextmanager
    def begin(self, *, write: bool) -> Iterator[Connection]:
        with self._turn, self.engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    def migrating(self) -> AbstractContextManager[Connection]:
        return self.begin(write=True)

    def close(self) -> None:
        with self._turn:
            super().close()

    def before_fork(self) -> None:
        """Closing the connection would discard the store."""

    def after_fork(self) -> None:
        """The child goes on with its own copy."""


class SqliteFolder(Backend):
    folder: Path

    def __init__(self, folder: Path) -> None:
        _require_recent_sqlite()
        self.folder = folder.expanduser().resolve()
        self.label = str(folder)
        self.file = self.folder / DATABASE_FILE
        prepare_folder(self.folder, self.label)
        if not self.file.exists():
            with self._exclusive():
                self._create_file()
        self._opened = self.file.stat()
        if not self._opened.st_size:
            # SQLite would take it for a new database, and delete the log beside it.
            raise StorageError(
                f"{self.label} is damaged: {DATABASE_FILE} is empty (0 bytes). "
                "Restore it from a backup, or delete the folder to start a new store"
            )
        self.engine = _engine(str(self.file), poolclass=QueuePool, pool_size=8, max_overflow=-1)
        # SQLite's own waiting sleeps in growing steps; threads of one process can hand over at once.
        self._writer = threading.Lock()

    def _create_file(self) -> None:
        """It gets its name only once it has a header, so an empty file always means damage."""
        if self.file.exists():
            return  # another process came first
        for leftover in self.folder.glob(f"{DATABASE_FILE}-*"):
            leftover.unlink()  # a deleted database's log would be replayed into this one
        draft = self.folder / f"{DATABASE_FILE}-new"
        draft.touch(mode=0o600)
        with closing(sqlite3.connect(draft)) as connection:
            connection.execute("PRAGMA journal_mode=WAL")
        draft.rename(self.file)

    def _exclusive(self) -> AbstractContextManager[object]:
        return FileLock(self.folder / "amem.lock")

    def is_in_place(self) -> bool:
        try:
            found = self.file.stat()
        except (FileNotFoundError, NotADirectoryError):
            return False
        return os.path.samestat(found, self._opened) and found.st_size > 0

    def _require_in_place(self) -> None:
        """Open connections would go on using the lost file, and whatever they wrote would vanish with it."""
        if not self.is_in_place():
            raise StorageError(f"{self.label} was deleted, emptied or replaced while it was open")

    @contextmanager
    def begin(self, *, write: bool) -> Iterator[Connection]:
        with self._writer if write else nullcontext():
            self._require_in_place()
            with self.engine.connect() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        with self._exclusive():
            with self.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            with self.begin(write=True) as connection:
                yield connection

    def clearing(self) -> AbstractContextManager[object]:
        self._require_in_place()
        return self._exclusive()

    def why_rewriting_waits(self) -> str | None:
        if self.file.stat().st_size > _LARGEST_REWRITE_BYTES:
            return "the database is too large to rewrite at once, and may hold stale copies of rows"
        return None

    def rewrite(self, purges: Sequence[int]) -> str | None:
        # secure_delete zeroes deleted rows, but not the stale copies that moving rows between pages leaves.
        # VACUUM builds a whole copy in the temporary store, which must therefore not be memory.
        with self._writer, self.engine.connect() as connection, _pragma(connection, "temp_store", "FILE"):
            connection.exec_driver_sql("VACUUM")
        return None

    def empty_log(self) -> bool:
        deadline = time.monotonic() + _LOG_WAIT_SECONDS
        with self.engine.connect() as connection, _pragma(connection, "busy_timeout", _LOG_SPELL_MILLISECONDS):
            while True:
                with self._writer:
                    is_busy = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
                if not is_busy or time.monotonic() > deadline:
                    return not is_busy
                time.sleep(_SECONDS_BETWEEN_SPELLS)

    def problems(self, connection: Connection) -> list[str]:
        return [line for line in connection.exec_driver_sql("PRAGMA quick_check").scalars() if line != "ok"]

    def copy_to(self, other: "SqliteFolder") -> None:
        with self.engine.connect() as source, other.engine.connect() as target:
            driver: Any = source.connection.driver_connection
            driver.backup(target.connection.driver_connection)


def prepare_folder(folder: Path, label: str) -> None:
    """Create it if need be, and refuse it if it holds something other than a store."""
    if folder.exists() and not folder.is_dir():
        raise StorageError(f"{label} is not an amem store: it is a file, and a store is a folder")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    names = {entry.name for entry in folder.iterdir()}
    foreign = {name for name in names if not name.startswith((".", "amem.")) and name != "lost+found"}
    if foreign and DATABASE_FILE not in names:
        raise StorageError(f"{label} is not an amem store: it holds other files; name an empty or new folder")


def _require_recent_sqlite() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        needed, found = (".".join(map(str, version)) for version in (_OLDEST_SQLITE, sqlite3.sqlite_version_info))
        raise StorageError(f"amem needs SQLite {needed} or later, and this Python has SQLite {found}")


@contextmanager
def _pragma(connection: Connection, name: str, value: object) -> Iterator[None]:
    before = connection.exec_driver_sql(f"PRAGMA {name}").scalar()
    connection.exec_driver_sql(f"PRAGMA {name}={value}")
    try:
        yield
    finally:
        if not connection.invalidated:
            connection.exec_driver_sql(f"PRAGMA {name}={before}")


def _engine(file: str, **pool: Any) -> Engine:
    # isolation_level=None stops the driver from opening transactions itself, which it does too late and never for DDL.
    connect_args = {"timeout": _LOCK_WAIT_SECONDS, "check_same_thread": False, "isolation_level": None}
    engine = create_engine(URL.create("sqlite", database=file), connect_args=connect_args, hide_parameters=True, **pool)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        for pragma in ("synchronous=FULL", "secure_delete=ON", "temp_store=MEMORY", "cache_size=-16000"):
            connection.execute(f"PRAGMA {pragma}")

    return engine
