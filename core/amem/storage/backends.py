"""What differs between SQLite and PostgreSQL: connecting, locking, and getting deleted bytes off the disk."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, QueuePool, StaticPool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from amem.errors import InvalidInputError, MissingExtraError, StorageError
from amem.locations import IN_MEMORY, folder_at
from amem.storage import schema

DATABASE_FILE = "amem.db"
_LOCK_WAIT_SECONDS = 120
_CHECKPOINT_WAIT_SECONDS = 2
# Rewriting the file blocks every writer, so above this size it waits for `compact`.
_LARGEST_REWRITE_BYTES = 256 * 2**20
_MIGRATION_LOCK = 0x616D656D


class Backend:
    engine: Engine
    #: The location, safe to print.
    label: str
    folder: Path | None = None
    is_server = False

    def begin(self, *, write: bool) -> AbstractContextManager[Connection]:
        """A connection in a transaction, which rolls back unless committed. A reader sees one snapshot."""
        raise NotImplementedError

    def migrating(self) -> AbstractContextManager[Connection]:
        """A write transaction that excludes other processes' migrations."""
        raise NotImplementedError

    def clear_deleted(self, *, thorough: bool) -> list[str]:
        """Get deleted rows off the disk. Returns the reasons why some remain."""
        return []

    def problems(self, connection: Connection) -> list[str]:
        return []

    def close(self) -> None:
        self.engine.dispose()

    def before_fork(self) -> None:
        self.engine.dispose()

    def after_fork(self) -> None:
        self.engine.dispose(close=False)


class SqliteMemory(Backend):
    """One connection, which threads take in turn."""

    def __init__(self) -> None:
        self.label = IN_MEMORY
        self.engine = _sqlite_engine(IN_MEMORY, poolclass=StaticPool)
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
        self.folder = folder.expanduser().resolve()
        self.label = str(folder)
        self.file = self.folder / DATABASE_FILE
        self._prepare_folder()
        self.engine = _sqlite_engine(str(self.file), poolclass=QueuePool, pool_size=8, max_overflow=-1)
        # SQLite's own waiting sleeps in growing steps; threads of one process can hand over at once.
        self._writer = threading.Lock()

    def _prepare_folder(self) -> None:
        if self.folder.exists() and not self.folder.is_dir():
            raise StorageError(f"{self.label} is not an amem store: it is a file, and a store is a folder")
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        names = {entry.name for entry in self.folder.iterdir()}
        if DATABASE_FILE in names:
            return
        if any(not name.startswith((".", "amem.")) and name != "lost+found" for name in names):
            raise StorageError(f"{self.label} is not an amem store: it holds other files; name an empty or new folder")
        with FileLock(self.folder / "amem.lock"):
            # Closing any descriptor of an open database would drop this process's locks on it.
            if not self.file.exists():
                self.file.touch(mode=0o600)

    @contextmanager
    def begin(self, *, write: bool) -> Iterator[Connection]:
        with self._writer if write else nullcontext(), self.engine.connect() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        with FileLock(self.folder / "amem.lock"):
            with self.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            with self.begin(write=True) as connection:
                yield connection

    def clear_deleted(self, *, thorough: bool) -> list[str]:
        pending = []
        with self._writer, self.engine.connect() as connection:
            # secure_delete zeroes deleted rows, but not the stale copies that moving rows between pages leaves.
            if thorough or self.file.stat().st_size <= _LARGEST_REWRITE_BYTES:
                connection.exec_driver_sql("VACUUM")
            else:
                pending.append("the database is too large to rewrite at once, and may hold stale copies of rows")
            connection.exec_driver_sql(f"PRAGMA busy_timeout={_CHECKPOINT_WAIT_SECONDS * 1000}")
            try:
                if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                    pending.append("another connection is using the write-ahead log, so it could not be cleared")
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout={_LOCK_WAIT_SECONDS * 1000}")
        return pending

    def problems(self, connection: Connection) -> list[str]:
        return [line for line in connection.exec_driver_sql("PRAGMA quick_check").scalars() if line != "ok"]

    def copy_to(self, other: "SqliteFolder") -> None:
        with self.engine.connect() as source, other.engine.connect() as target:
            driver: Any = source.connection.driver_connection
            driver.backup(target.connection.driver_connection)


def _sqlite_engine(file: str, **pool: Any) -> Engine:
    # isolation_level=None stops the driver from opening transactions itself, which it does too late and never for DDL.
    connect_args = {"timeout": _LOCK_WAIT_SECONDS, "check_same_thread": False, "isolation_level": None}
    engine = create_engine(URL.create("sqlite", database=file), connect_args=connect_args, hide_parameters=True, **pool)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        for pragma in ("synchronous=FULL", "secure_delete=ON", "temp_store=MEMORY", "cache_size=-16000"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


class Postgres(Backend):
    is_server = True

    def __init__(self, location: str) -> None:
        if find_spec("psycopg") is None:
            raise MissingExtraError.naming("postgres", "a PostgreSQL store")
        try:
            url = make_url(location).set(drivername="postgresql+psycopg")
        except (ArgumentError, ValueError):
            raise InvalidInputError("the URL is not of the form postgresql://user:password@host:port/name") from None
        self.label = URL.create("postgresql", host=url.host, port=url.port, database=url.database).render_as_string()
        connect_args = {"client_encoding": "utf8"} | ({} if "connect_timeout" in url.query else {"connect_timeout": 10})
        self.engine = create_engine(url, connect_args=connect_args, pool_pre_ping=True, hide_parameters=True)

    @contextmanager
    def begin(self, *, write: bool) -> Iterator[Connection]:
        with self.engine.connect() as connection:
            yield connection.execution_options(isolation_level="READ COMMITTED" if write else "REPEATABLE READ")

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        with self.begin(write=True) as connection:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            yield connection

    def clear_deleted(self, *, thorough: bool) -> list[str]:
        if not thorough:
            return ["PostgreSQL keeps deleted rows in its files until its tables are rewritten"]
        with self.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            for name in schema.tables.tables:
                connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {name}")
        return []


def backend_for(location: str | os.PathLike[str]) -> Backend:
    if folder := folder_at(location):
        return SqliteFolder(folder)
    if location == IN_MEMORY:
        return SqliteMemory()
    if not str(location).startswith(("postgresql://", "postgres://", "postgresql+psycopg://")):
        raise InvalidInputError("a store's URL must start with postgresql://; for SQLite, give a folder")
    return Postgres(str(location))
