"""An open store: transactions, and the little that is kept outside any scope."""

import os
import secrets
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

from sqlalchemy import Connection, bindparam, delete, select, update
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from amem._support.concurrency import after_fork, before_fork, no_fork
from amem.errors import StorageError
from amem.storage import purges, schema
from amem.storage.backends import backend_for
from amem.storage.migrate import upgrade
from amem.storage.rows import ScopeRow, digest
from amem.storage.scoped import PAGE, ScopeData, column_names, insert_if_absent
from amem.text.secrets import Masker, masked_value, unmasked

_scopes = schema.scopes.c
_READ_SCOPE = select(schema.scopes).where(_scopes.digest == bindparam("wanted"))
# This takes the scope's row lock until commit. Versions therefore commit in order, and no reader can pass one by.
_LOCK_SCOPE = (
    update(schema.scopes)
    .where(_scopes.digest == bindparam("wanted"))
    .values(version=_scopes.version + 1)
    .returning(schema.scopes)
)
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


class Database:
    def __init__(self, location: str | os.PathLike[str], *, mask_secrets: bool = True) -> None:
        self.closed = False
        self.mask: Masker = masked_value if mask_secrets else unmasked
        #: Runs before each write to a scope.
        self.before_write: Callable[[], None] = lambda: None
        try:
            self.backend = backend_for(location)
        except (OSError, sqlite3.Error) as error:
            raise StorageError(f"cannot open the store: {error}") from None
        self.label = self.backend.label
        self._reset_turns()
        try:
            with self.explained():
                was_older = upgrade(self.backend, mask_secrets=mask_secrets)
            with self.transaction(write=False) as connection:
                self._salt: str = read_property(connection, "salt")
            if was_older and not self.backend.is_server:
                with suppress(StorageError):  # it stays owed, and is reported
                    self.clear_deleted(thorough=True)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise StorageError(f"cannot open {self.label}: {error}") from None
            raise
        before_fork(self.backend.before_fork)
        after_fork(self._reset)

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Connection]:
        with self.explained(), self.backend.begin(write=write) as connection:
            yield connection
            connection.commit()

    @contextmanager
    def transaction_in_turn(self, scope: str) -> Iterator[Connection]:
        """A transaction that writes to this scope's row. Those that wait for it hold no connection meanwhile."""
        with no_fork():
            with self._finding_a_turn:
                turn = self._turns.setdefault(scope, threading.Lock())
            with turn, self.transaction(write=True) as connection:
                yield connection

    @contextmanager
    def read(self, scope: str) -> Iterator[ScopeData]:
        with self.transaction(write=False) as connection:
            found = connection.execute(_READ_SCOPE, {"wanted": digest(scope)}).mappings().first()
            yield ScopeData(
                connection, ScopeRow(**found) if found else ScopeRow(pk=0, digest="", name=scope), self._salt, self.mask
            )

    @contextmanager
    def write(self, scope: str) -> Iterator[ScopeData]:
        """The scope's only writer until the block ends. If nothing is written, a new scope leaves no trace."""
        with self.write_many(scope) as (data,):
            yield data

    @contextmanager
    def write_many(self, *scopes: str) -> Iterator[list[ScopeData]]:
        """`write` for several scopes in one transaction. They are locked in a fixed order, so that none deadlock."""
        self.before_write()
        with self.transaction_in_turn(min(scopes)) as connection:
            locked = {scope: self._lock(connection, scope) for scope in sorted(scopes)}
            yield [locked[scope] for scope in scopes]
            if not any(data.changed for data in locked.values()):
                connection.rollback()

    def _lock(self, connection: Connection, scope: str) -> ScopeData:
        while not (found := connection.execute(_LOCK_SCOPE, {"wanted": digest(scope)}).mappings().first()):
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

    def clear_deleted(self, *, thorough: bool) -> list[str]:
        """Get deleted rows off the disk, however long it takes if `thorough`. Returns the reasons why some remain."""
        with self.explained(), self.backend.clearing():
            with self.transaction(write=False) as connection:
                owed = purges.pending(connection)
            in_database, in_log = owed["database"], owed["log"]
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

    def _rewrite(self, owed: list[int], *, thorough: bool) -> str | None:
        reason = self.backend.why_rewriting_waits()
        if reason and not thorough:
            return reason
        try:
            with self.explained():
                obstacle = self.backend.rewrite(owed)
        except StorageError as error:
            return f"the database could not be rewritten ({error})"
        if obstacle is None:
            with self.transaction(write=True) as connection:
                purges.pass_to_log(connection, owed)
        return obstacle

    def problems(self) -> list[str]:
        """Damage that the database itself can detect."""
        with self.transaction(write=False) as connection:
            return self.backend.problems(connection)

    @property
    def usable(self) -> bool:
        """False once it is closed, or its folder has been deleted."""
        return not self.closed and self.backend.is_in_place()

    def close(self) -> None:
        self.closed = True
        self.backend.close()

    def _reset(self) -> None:
        self.backend.after_fork()
        self._reset_turns()

    def _reset_turns(self) -> None:
        self._turns: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._finding_a_turn = threading.Lock()

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Use of the backend, whose errors become `StorageError`s with no text of the user's in them."""
        if self.closed:
            raise StorageError("this memory is closed")
        try:
            with no_fork():
                yield
        except (SQLAlchemyError, sqlite3.Error) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            if getattr(cause, "sqlite_errorname", "") == "SQLITE_NOTADB":
                raise StorageError(f"{self.label} is not an amem store: its file is not a database") from None
            # Later lines, and the chained error, can quote rows.
            reason = str(cause).partition("\n")[0]
            if getattr(cause, "sqlite_errorname", "").startswith("SQLITE_IOERR"):
                reason += " (is the disk full?)"
            raise StorageError(f"cannot use {self.label}: {reason}") from None
