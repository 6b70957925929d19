"""An open store: transactions, and the little that is kept outside any scope."""

import os
import secrets
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, suppress
from importlib.util import find_spec
from typing import Any, TypeVar

from filelock import Timeout
from sqlalchemy import Connection, bindparam, delete, insert, select, update
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from amem._support.concurrency import interrupt_safe, no_fork
from amem._support.files import DATABASE_FILE, IN_MEMORY, folder_at
from amem.errors import InvalidInputError, MissingExtraError, NotFoundError, StorageError
from amem.storage import migrate, purges, schema
from amem.storage.backend import Backend, WaitedTooLongError, driver_of
from amem.storage.rows import FactRow, NoteRow, ScopeRow, digest, is_id
from amem.storage.scoped import PAGE, Rows, ScopeData, column_names, insert_if_absent
from amem.storage.sqlite import SqliteFolder, SqliteMemory
from amem.text.secrets import Masker, masked_value, unmasked

Row = TypeVar("Row", NoteRow, FactRow)

_scopes = schema.scopes.c
_READ_SCOPE = select(schema.scopes).where(_scopes.digest == bindparam("wanted"))
# This takes the scope's row lock until commit. Versions therefore commit in order, and no reader can pass one by.
_LOCK_SCOPE = (
    update(schema.scopes)
    .where(_scopes.digest == bindparam("wanted"))
    .values(version=_scopes.version + 1, stamp=bindparam("new_stamp"))
    .returning(schema.scopes)
)
_RECORD_COMMIT = insert(schema.commits)
_READ_PROPERTY = select(schema.properties.c.value).where(schema.properties.c.name == bindparam("wanted"))


def read_property(connection: Connection, name: str) -> Any:
    return connection.execute(_READ_PROPERTY, {"wanted": name}).scalar()


def settle_property(connection: Connection, name: str, value: object) -> Any:
    """The store's value for `name`, which becomes `value` if it had none."""
    stored = read_property(connection, name)
    if stored is not None:
        return stored
    connection.execute(insert_if_absent(connection, schema.properties), {"name": name, "value": value})
    return read_property(connection, name)


def drop_property(connection: Connection, name: str) -> None:
    connection.execute(delete(schema.properties).where(schema.properties.c.name == name))


def set_property(connection: Connection, name: str, value: object) -> None:
    drop_property(connection, name)
    settle_property(connection, name, value)


def backend_for(location: str | os.PathLike[str]) -> Backend:
    if folder := folder_at(location):
        try:
            return SqliteFolder(folder)
        except (OSError, sqlite3.Error) as error:
            raise StorageError(f"cannot open the store: {error}") from None
    if location == IN_MEMORY:
        return SqliteMemory()
    if not str(location).startswith(("postgresql://", "postgres://", "postgresql+psycopg://")):
        raise InvalidInputError("a store's URL must start with postgresql://; for SQLite, give a folder")
    if find_spec("psycopg") is None:
        raise MissingExtraError.naming("postgres", "a PostgreSQL store")
    from amem.storage.postgres import Postgres

    return Postgres(str(location))


def require_store(location: str) -> str:
    """The format version of the store at `location`. Raises `StorageError` if there is none.

    It does not open a `Database`, which would migrate the store, or create one and so hide a typo.
    """
    label, found = location, None
    folder = folder_at(location)
    if folder is None or (folder.expanduser() / DATABASE_FILE).is_file():
        with closing(backend_for(location)) as backend, _storage_errors(backend):
            label, found = backend.label, migrate.format_of(backend)
    if found is None:
        raise StorageError(f"there is no amem store at {label}; `amem add` and `amem import` create one")
    return found


@interrupt_safe
def _storage_errors(backend: Backend) -> Iterator[None]:
    """Turns the backend's errors into `StorageError`s with no text of the user's in them."""
    try:
        with no_fork():
            yield
    except (SQLAlchemyError, backend.error, WaitedTooLongError, Timeout) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        if getattr(cause, "sqlite_errorname", "") == "SQLITE_NOTADB":
            raise StorageError(f"{backend.label} is not an amem store: its file is not a database") from None
        # Later lines, and the chained error, can quote rows.
        reason = str(cause).partition("\n")[0]
        if getattr(cause, "sqlite_errorname", "").startswith("SQLITE_IOERR"):
            reason += " (is the disk full?)"
        raise StorageError(f"cannot use {backend.label}: {reason}") from None


class Database:
    def __init__(self, location: str | os.PathLike[str], *, mask_secrets: bool | None = None) -> None:
        """Open the store, creating or migrating it, and record `mask_secrets`. None keeps the recorded choice."""
        self.closed = False
        #: Runs before each write to a scope.
        self.before_write: Callable[[], None] = lambda: None
        self.backend = backend_for(location)
        self.label = self.backend.label
        try:
            with self.explained():
                was_older = migrate.upgrade(self.backend, mask_secrets=mask_secrets is not False)
            with self.transaction(write=False) as connection:
                self._salt: str = read_property(connection, "salt")
                was_masking = read_property(connection, "mask_secrets") is not False
            self.mask_secrets = was_masking if mask_secrets is None else mask_secrets
            self.mask: Masker = masked_value if self.mask_secrets else unmasked
            if self.mask_secrets != was_masking:
                with self.transaction(write=True) as connection:
                    set_property(connection, "mask_secrets", self.mask_secrets)
            if was_older and not self.backend.is_server:
                with suppress(StorageError):  # the purge stays pending, and is reported
                    self.clear_deleted(thorough=True)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise StorageError(f"cannot open {self.label}: {error}") from None
            raise

    def explained(self) -> AbstractContextManager[None]:
        """A context for any use of the backend. It refuses a closed store, and turns errors into `StorageError`."""
        if self.closed:
            raise StorageError("this memory is closed")
        return _storage_errors(self.backend)

    @interrupt_safe
    def transaction(self, *, write: bool, scope: str | None = None, durable: bool = True) -> Iterator[Connection]:
        """A raw transaction, for work that does not go through `ScopeData`. See `Backend.writing` for the options."""
        backend = self.backend
        with self.explained(), backend.writing(scope, durable=durable) if write else backend.reading() as connection:
            yield connection

    @interrupt_safe
    def read(self, scope: str) -> Iterator[ScopeData]:
        with self.explained(), self.backend.reading() as connection:
            found = connection.execute(_READ_SCOPE, {"wanted": digest(scope)}).mappings().first()
            row = ScopeRow(**found) if found else ScopeRow(pk=0, digest="", name=scope)
            yield ScopeData(connection, row, self._salt, self.mask)

    @interrupt_safe
    def write(self, scope: str, *, durable: bool = True) -> Iterator[ScopeData]:
        """A write transaction that locks the scope. If nothing is written it rolls back, so no empty scope is made."""
        self.before_write()
        with self.explained(), self.backend.writing(scope, durable=durable) as connection:
            data = self._lock(connection, scope)
            yield data
            _finish(connection, [data])

    @interrupt_safe
    def write_many(self, *scopes: str) -> Iterator[list[ScopeData]]:
        """Like `write`, for several scopes in one transaction. They are locked in a fixed order, against deadlocks."""
        self.before_write()
        with self.explained(), self.backend.writing() as connection:
            driver_of(connection).allow_long_statements()
            locked = {scope: self._lock(connection, scope) for scope in sorted(set(scopes))}
            yield [locked[scope] for scope in scopes]
            _finish(connection, list(locked.values()))

    def _lock(self, connection: Connection, scope: str) -> ScopeData:
        parameters = {"wanted": digest(scope), "new_stamp": secrets.randbits(62) + 1}
        while not (found := connection.execute(_LOCK_SCOPE, parameters).mappings().first()):
            new = ScopeRow(pk=secrets.randbits(62) + 1, digest=digest(scope), name=scope)
            values = {name: getattr(new, name) for name in column_names(ScopeRow)}
            connection.execute(insert_if_absent(connection, schema.scopes), values)
        return ScopeData(connection, ScopeRow(**found), self._salt, self.mask)

    def scope_names(self) -> Iterator[str]:
        after = ""
        while True:
            with self.transaction(write=False) as connection:
                statement = select(_scopes.digest, _scopes.name).where(_scopes.digest > after)
                page = connection.execute(statement.order_by(_scopes.digest).limit(PAGE)).all()
            yield from (name for _, name in page)
            if len(page) < PAGE:
                return
            after = page[-1].digest

    def scan(
        self, scope: str, table: Callable[[ScopeData], Rows[Row]], after: str | None, wanted: int | None, **where: Any
    ) -> Iterator[Row]:
        """Notes or facts in the order of storing, from the id `after` on, in a transaction for each page."""
        seq, size = 0, PAGE if wanted is None else min(wanted + 1, PAGE)
        if after is not None:
            with self.read(scope) as data:
                last = table(data).first(id=after) if is_id(after) else None
            if last is None:
                raise NotFoundError(f"after must be the id of the last one read, and {after[:40]!r} is not")
            seq = last.seq
        while True:
            with self.read(scope) as data:
                page = table(data).find("seq", size, seq__above=seq, **where)
            yield from page
            if len(page) < size:
                return
            seq = page[-1].seq

    def clear_deleted(self, *, thorough: bool) -> list[str]:
        """Get deleted rows off the disk, however long it takes if `thorough`. Returns the reasons why some remain."""
        with self.explained(), self.backend.purging():
            with self.transaction(write=False) as connection:
                recorded = purges.pending(connection)
            in_database, in_log = recorded["database"], recorded["log"]
            if not (thorough or in_database or in_log):
                return []
            pending = []
            if thorough or in_database:
                if obstacle := self._rewrite(in_database, thorough=thorough):
                    pending.append(obstacle)
                else:
                    in_log += in_database
            if not self.backend.empty_log():
                return [*pending, "another connection is using the write-ahead log, so it could not be cleared"]
            if in_log:
                with self.transaction(write=True) as connection:
                    purges.settle(connection, in_log)
            return pending

    def _rewrite(self, ids: list[int], *, thorough: bool) -> str | None:
        reason = self.backend.why_rewriting_waits()
        if reason and not thorough:
            return reason
        try:
            with self.explained():
                obstacle = self.backend.rewrite(ids)
        except StorageError as error:
            return f"the database could not be rewritten ({error})"
        if obstacle is None:
            with self.transaction(write=True) as connection:
                purges.pass_to_log(connection, ids)
        return obstacle

    def problems(self) -> list[str]:
        with self.transaction(write=False) as connection:
            return self.backend.problems(connection)

    @property
    def usable(self) -> bool:
        """Whether the store is open and its files have not been deleted or replaced."""
        return not self.closed and self.backend.is_in_place()

    def close(self) -> None:
        self.closed = True
        self.backend.close()


def _finish(connection: Connection, written: list[ScopeData]) -> None:
    if not any(data.changed for data in written):
        driver_of(connection).rollback()
        return
    for data in written:
        if not data.is_dropped:
            scope = data.scope
            connection.execute(_RECORD_COMMIT, {"scope": scope.pk, "version": scope.version, "stamp": scope.stamp})
