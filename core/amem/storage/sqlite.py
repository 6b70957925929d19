"""SQLite, in a folder or in memory."""

import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import Connection, Engine, NullPool, create_engine

from amem._support.concurrency import after_fork, configured_timeout, interrupt_safe
from amem._support.files import DATABASE_FILE, IN_MEMORY
from amem.errors import StorageError
from amem.storage.backend import LONG_WAIT_SECONDS, Backend, Pool, writers_turn

# The first with RETURNING and DROP COLUMN.
_OLDEST_SQLITE = (3, 35)
# All scopes share one write lock, which a large import or a rewrite may hold for a minute.
_DEFAULT_WAIT_SECONDS = 120.0
_LOG_WAIT_SECONDS = 2
# A checkpoint that waits for a reader holds up every writer, so it waits in short spells.
_LOG_SPELL_MILLISECONDS = 250
_SECONDS_BETWEEN_SPELLS = 0.02
# Rewriting the file blocks every writer, so above this size it waits for `compact`.
_LARGEST_REWRITE_BYTES = 256 * 2**20


class _Driver(sqlite3.Connection):
    """A connection that closes its cursors when a transaction ends. An open one keeps locks even after `close`."""

    def __init__(self, file: str, wait_seconds: float) -> None:
        # isolation_level=None stops sqlite3 from opening transactions itself, which it does late and never for DDL.
        super().__init__(file, timeout=wait_seconds, check_same_thread=False, isolation_level=None)
        self._cursors: list[sqlite3.Cursor] = []
        for pragma in ("synchronous=FULL", "secure_delete=ON", "temp_store=MEMORY", "cache_size=-16000"):
            self.execute(f"PRAGMA {pragma}")

    def cursor(self) -> sqlite3.Cursor:  # type: ignore[override]
        self._cursors.append(cursor := super().cursor())
        return cursor

    def begin(self, statements: Sequence[str], *, is_reused: bool) -> bool:
        for statement in statements:
            self.execute(statement)
        return True

    def allow_long_statements(self) -> None:
        """Do nothing, since SQLite's statements have no time limit."""

    def commit(self) -> None:
        self._close_cursors()
        super().commit()

    def rollback(self) -> None:
        self._close_cursors()
        super().rollback()

    def close(self) -> None:
        with suppress(sqlite3.Error):
            self.rollback()
        super().close()

    def _close_cursors(self) -> None:
        for cursor in self._cursors:
            cursor.close()
        self._cursors = []


class _MemoryDriver(_Driver):
    def close(self) -> None:
        """Only roll back. The pool calls this after an error or before a fork, and closing would lose the store."""
        with suppress(sqlite3.Error):
            self.rollback()


@cache
def _engine() -> Engine:
    """All SQLite stores share this one, and with it the compiled statements. Each makes its own connections."""
    engine = create_engine("sqlite://", poolclass=NullPool, hide_parameters=True, query_cache_size=2000)
    engine.connect().close()  # the first connection tells SQLAlchemy what this SQLite can do
    return engine


class _Sqlite(Backend):
    error = sqlite3.Error

    def __init__(self) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            needed, found = (".".join(map(str, version)) for version in (_OLDEST_SQLITE, sqlite3.sqlite_version_info))
            raise StorageError(f"amem needs SQLite {needed} or later, and this Python has SQLite {found}")
        self._wait_seconds = configured_timeout("AMEM_STORE_TIMEOUT", _DEFAULT_WAIT_SECONDS)
        connect: Any = self._connect
        self._pool = Pool(lambda: Connection(_engine(), NullPool(connect, dialect=_engine().dialect).connect()))
        self._reset_turn()
        after_fork(self._reset_turn)

    def problems(self, connection: Connection) -> list[str]:
        return [line for line in connection.exec_driver_sql("PRAGMA quick_check").scalars() if line != "ok"]

    def size(self, connection: Connection) -> int:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(connection.exec_driver_sql(query).scalar_one())

    def close(self) -> None:
        self._pool.close()

    def _connect(self) -> _Driver:
        raise NotImplementedError

    def _reset_turn(self) -> None:
        # SQLite's own waiting sleeps in growing steps, where threads of one process can hand over at once.
        self._writer = threading.RLock()

    def _turn(self) -> AbstractContextManager[None]:
        return writers_turn(self._writer, self._wait_seconds)


class SqliteMemory(_Sqlite):
    """The backend for ":memory:". It has one connection, which threads take in turn."""

    label = IN_MEMORY

    def __init__(self) -> None:
        super().__init__()
        self._driver = _MemoryDriver(IN_MEMORY, self._wait_seconds)

    def reading(self) -> AbstractContextManager[Connection]:
        return self.writing()

    @interrupt_safe
    def writing(self, scope: str | None = None, *, durable: bool = True) -> Iterator[Connection]:
        with self._turn(), self._pool.transaction("BEGIN") as connection:
            yield connection

    def close(self) -> None:
        with self._writer:
            super().close()
            _Driver.close(self._driver)

    def _connect(self) -> _Driver:
        return self._driver


class SqliteFolder(_Sqlite):
    folder: Path

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder.expanduser().resolve()
        self.label = str(folder)
        self.file = self.folder / DATABASE_FILE
        prepare_folder(self.folder, self.label)
        if not self.file.exists():
            with self._exclusive(self._wait_seconds):
                self._create_file()
        self._opened = self.file.stat()
        if not self._opened.st_size:
            # SQLite would take it for a new database, and delete the log beside it.
            raise StorageError(
                f"{self.label} is damaged: {DATABASE_FILE} is empty (0 bytes). "
                "Restore it from a backup, or delete the folder to start a new store"
            )

    def _connect(self) -> _Driver:
        return _Driver(str(self.file), self._wait_seconds)

    def _create_file(self) -> None:
        """Create the database file under a draft name and rename it, so that an empty file always means damage."""
        if self.file.exists():
            return  # another process came first
        for leftover in self.folder.glob(f"{DATABASE_FILE}-*"):
            leftover.unlink()  # a deleted database's log would be replayed into this one
        draft = self.folder / f"{DATABASE_FILE}-new"
        draft.touch(mode=0o600)
        with closing(sqlite3.connect(draft)) as connection:
            connection.execute("PRAGMA journal_mode=WAL")
        draft.rename(self.file)

    def _exclusive(self, wait_seconds: float) -> AbstractContextManager[object]:
        return FileLock(self.folder / "amem.lock", timeout=wait_seconds)

    def is_in_place(self) -> bool:
        try:
            found = self.file.stat()
        except (FileNotFoundError, NotADirectoryError):
            return False
        return os.path.samestat(found, self._opened) and found.st_size > 0

    def _require_in_place(self) -> None:
        """Raise if the database file was deleted, emptied or replaced, since writes to the old one would be lost."""
        if not self.is_in_place():
            raise StorageError(f"{self.label} was deleted, emptied or replaced while it was open")

    def reading(self) -> AbstractContextManager[Connection]:
        self._require_in_place()
        return self._pool.transaction("BEGIN")

    @interrupt_safe
    def writing(self, scope: str | None = None, *, durable: bool = True) -> Iterator[Connection]:
        with self._turn():
            self._require_in_place()
            synchronous = f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}"
            with self._pool.transaction(synchronous, "BEGIN IMMEDIATE") as connection:
                yield connection

    def _outside_transaction(self) -> AbstractContextManager[Connection]:
        return self._pool.transaction("PRAGMA synchronous=FULL")

    @interrupt_safe
    def migrating(self) -> Iterator[Connection]:
        with self._exclusive(LONG_WAIT_SECONDS):
            with self._outside_transaction() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            with self.writing() as connection:
                yield connection

    def finish_migration(self, connection: Connection) -> None:
        """Delete the files that embedded Chroma kept here until format 2. Their padding can hold forgotten words."""
        with suppress(FileNotFoundError):
            shutil.rmtree(self.folder / "chroma")
        (self.folder / "amem.chroma.lock").unlink(missing_ok=True)

    def purging(self) -> AbstractContextManager[object]:
        self._require_in_place()
        return self._exclusive(self._wait_seconds)

    def why_rewriting_waits(self) -> str | None:
        if self.file.stat().st_size > _LARGEST_REWRITE_BYTES:
            return "the database is too large to rewrite at once, and may hold stale copies of rows"
        return None

    def rewrite(self, purges: Sequence[int]) -> str | None:
        # secure_delete zeroes deleted rows, but not the stale copies that moving rows between pages leaves.
        # VACUUM builds a whole copy in the temporary store, which must therefore not be memory.
        with self._turn(), self._outside_transaction() as connection, _pragma(connection, "temp_store", "FILE"):
            connection.exec_driver_sql("VACUUM")
        return None

    def empty_log(self) -> bool:
        deadline = time.monotonic() + _LOG_WAIT_SECONDS
        with self._outside_transaction() as connection, _pragma(connection, "busy_timeout", _LOG_SPELL_MILLISECONDS):
            while True:
                with self._turn():
                    is_busy = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
                if not is_busy or time.monotonic() > deadline:
                    return not is_busy
                time.sleep(_SECONDS_BETWEEN_SPELLS)

    def size(self, connection: Connection) -> int:
        log = self.file.with_name(f"{DATABASE_FILE}-wal")
        return self.file.stat().st_size + (log.stat().st_size if log.exists() else 0)

    def copy_to(self, other: "SqliteFolder") -> None:
        with self._outside_transaction() as source, other._outside_transaction() as target:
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


@contextmanager
def _pragma(connection: Connection, name: str, value: object) -> Iterator[None]:
    """Set a pragma for the block. It is restored only on success, as the pool closes the connection after an error."""
    before = connection.exec_driver_sql(f"PRAGMA {name}").scalar()
    connection.exec_driver_sql(f"PRAGMA {name}={value}")
    yield
    connection.exec_driver_sql(f"PRAGMA {name}={before}")
