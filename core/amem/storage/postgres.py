"""The PostgreSQL backend. It keeps no session state between transactions, so it works behind a connection pooler."""

import math
import re
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from weakref import WeakValueDictionary

import psycopg
from sqlalchemy import URL, Column, Connection, Engine, LargeBinary, NullPool, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError, OperationalError

from amem._support.concurrency import after_fork, configured_timeout, fork_safe_lock, interrupt_safe
from amem.errors import InvalidInputError
from amem.storage import schema
from amem.storage.backend import LONG_WAIT_SECONDS, Backend, Pool, driver_of, writers_turn

_DRIVER = "postgresql+psycopg"
_SEVERAL_HOSTS = re.compile(r"[^/]*//(?:[^/]*@)?[^/@?]*,[^/@?]*(?:[/?][^@]*)?")
_BAD_URL = "the URL is not of the form postgresql://user:password@host:port/name"
_DEFAULT_WAIT_SECONDS = 30.0
_CONNECT_SECONDS = 10
# An idle connection may have been cut silently. If it takes longer than this to begin, a new one is tried.
_REUSE_SECONDS = 5.0
# The client waits a little longer than the server, whose error says more.
_CLIENT_MARGIN = 1.2
# After this many waits, the server ends the transaction of a writer that has frozen, and so frees its scope.
_WAITS_UNTIL_FROZEN = 4
# Two pools, so that no read waits for a connection that a waiting writer holds.
_READ_CONNECTIONS = 8
_WRITE_CONNECTIONS = 7
_MIGRATION_LOCK = 0x616D656D
# Every other query queues behind one that waits to lock a table.
_TABLE_LOCK_WAIT_SECONDS = 3
_SNAPSHOT_WAIT_SECONDS = 3
_SNAPSHOT_POLL_SECONDS = 0.05

# The deleting transaction inserted the purge's row. One so old that its age has wrapped around holds nothing back.
_AGE_OF_LAST_DELETION = "(SELECT min(age(xmin)) FROM amem_pending_purges WHERE id = ANY(:purges) AND age(xmin) >= 0)"
_OLDER_TRANSACTION = text(
    "SELECT 1 FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND "
    "greatest(age(backend_xid), CASE WHEN datname = current_database() THEN age(backend_xmin) END) "
    f">= {_AGE_OF_LAST_DELETION}"
)
_PRIMARY_KEY = text(
    "SELECT CAST(CAST(indexrelid AS regclass) AS text) FROM pg_index "
    "WHERE indrelid = CAST(:name AS regclass) AND indisprimary"
)
# A rewrite keeps the deleted rows that a snapshot, a slot or a standby may need, and records that horizon here.
_KEPT_DELETED_ROWS = text(
    f"SELECT age(relfrozenxid) >= {_AGE_OF_LAST_DELETION} FROM pg_class WHERE oid = CAST(:name AS regclass)"
)
_SIZE = text("SELECT sum(pg_total_relation_size(CAST(name AS regclass))) FROM unnest(CAST(:names AS text[])) name")


class _Driver(psycopg.Connection[Any]):
    """A psycopg connection that times out when the server is silent.

    TCP keep-alives would not, since a proxy or a frozen host still acknowledges them.
    """

    wait_seconds = _DEFAULT_WAIT_SECONDS
    _allowed_seconds: float | None = None

    def begin(self, statements: Sequence[str], *, is_reused: bool) -> bool:
        self._allowed_seconds = min(_REUSE_SECONDS, self.wait_seconds) if is_reused else None
        try:
            self.execute("; ".join(statements).encode())
        except psycopg.Error:
            if not is_reused:
                raise
            return False
        self._allowed_seconds = None
        return True

    def allow_long_statements(self) -> None:
        self._allowed_seconds = max(LONG_WAIT_SECONDS, self.wait_seconds)

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        """Run one exchange with the server under the timeout. psycopg resumes `gen` ten times a second."""
        return super().wait(self._limited(gen), *args, **kwargs)

    def _limited(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        seconds = self._allowed_seconds or self.wait_seconds * _CLIENT_MARGIN
        ready, deadline = None, time.monotonic() + seconds
        while ready or time.monotonic() < deadline:
            try:
                awaited = exchange.send(ready)
            except StopIteration as end:
                return end.value
            ready = yield awaited
            if ready:
                deadline = time.monotonic() + seconds
        self.pgconn.finish()
        raise psycopg.OperationalError(f"the server has not answered for {seconds:g} s")


class Postgres(Backend):
    error = psycopg.Error
    is_server = True

    def __init__(self, location: str) -> None:
        url = _parsed(location)
        host = url.host or ",".join(url.normalized_query.get("host", ())) or None
        self.label = URL.create("postgresql", host=host, port=url.port, database=url.database).render_as_string()
        self._wait_seconds = configured_timeout("AMEM_STORE_TIMEOUT", _DEFAULT_WAIT_SECONDS)
        self._lock_timeout = _limit("lock_timeout", self._wait_seconds)
        engine = _engine(url, self._wait_seconds)
        self._readers = Pool(engine.connect, _READ_CONNECTIONS, self._wait_seconds)
        self._writers = Pool(engine.connect, _WRITE_CONNECTIONS, self._wait_seconds)
        self._finding_a_turn = fork_safe_lock()
        self._reset_turns()
        after_fork(self._reset_turns)

    def reading(self) -> AbstractContextManager[Connection]:
        return self._readers.transaction("BEGIN ISOLATION LEVEL REPEATABLE READ", self._lock_timeout)

    @interrupt_safe
    def writing(self, scope: str | None = None, *, durable: bool = True) -> Iterator[Connection]:
        begin = [
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            self._lock_timeout,
            _limit("idle_in_transaction_session_timeout", self._wait_seconds * _WAITS_UNTIL_FROZEN),
        ]
        if not durable:
            begin.append("SET LOCAL synchronous_commit = off")
        with self._turn(scope), self._writers.transaction(*begin) as connection:
            yield connection

    def _turn(self, scope: str | None) -> AbstractContextManager[None]:
        """The in-process lock on which one scope's writers queue, so that they hold no connection while they wait."""
        if scope is None:
            return nullcontext()
        with self._finding_a_turn:
            lock = self._turns.setdefault(scope, threading.RLock())
        return writers_turn(lock, self._wait_seconds)

    def _reset_turns(self) -> None:
        self._turns: WeakValueDictionary[str, threading.RLock] = WeakValueDictionary()

    @interrupt_safe
    def migrating(self) -> Iterator[Connection]:
        with self.writing() as connection:
            driver_of(connection).allow_long_statements()
            connection.exec_driver_sql(_limit("lock_timeout", LONG_WAIT_SECONDS))
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            connection.exec_driver_sql(self._lock_timeout)
            yield connection

    def finish_migration(self, connection: Connection) -> None:
        """Turn off planner statistics for users' text, since forgetting cannot reach the rows that they sample."""
        for table in schema.tables.sorted_tables:
            for column in filter(_may_hold_text, table.c):
                # Setting a column's type, even to what it is, drops the samples that were taken before.
                kind = column.type.compile(connection.dialect)
                connection.exec_driver_sql(
                    f'ALTER TABLE {table.name} ALTER "{column.name}" TYPE {kind}, '
                    f'ALTER "{column.name}" SET STATISTICS 0'
                )

    def why_rewriting_waits(self) -> str | None:
        return "PostgreSQL keeps deleted rows in its files until its tables are rewritten"

    def rewrite(self, purges: Sequence[int]) -> str | None:
        self._outwait_older_transactions(purges)
        for table in schema.tables.sorted_tables:
            if table is schema.pending_purges:
                continue
            if obstacle := self._rewrite_table(table.name, purges):
                return obstacle
        return None

    def _outwait_older_transactions(self, purges: Sequence[int]) -> None:
        deadline = time.monotonic() + _SNAPSHOT_WAIT_SECONDS
        while time.monotonic() < deadline:
            with self.reading() as connection:
                if connection.execute(_OLDER_TRANSACTION, {"purges": list(purges)}).first() is None:
                    return
            time.sleep(_SNAPSHOT_POLL_SECONDS)

    def _rewrite_table(self, name: str, purges: Sequence[int]) -> str | None:
        """Rewrite one table without its deleted rows. Returns why that failed, if it did.

        CLUSTER does what VACUUM FULL does, but in a transaction, and it fails where VACUUM only warns and skips.
        """
        with self.writing() as connection:
            driver_of(connection).allow_long_statements()
            connection.exec_driver_sql(_limit("lock_timeout", _TABLE_LOCK_WAIT_SECONDS))
            key = connection.execute(_PRIMARY_KEY, {"name": name}).scalar_one()
            try:
                connection.exec_driver_sql(f"CLUSTER {name} USING {key}")
            except OperationalError as error:
                if isinstance(error.orig, psycopg.errors.LockNotAvailable):
                    return f"a long transaction is using {name}, so it could not be rewritten"
                raise
            kept = connection.execute(_KEPT_DELETED_ROWS, {"name": name, "purges": list(purges)}).scalar()
        if kept:
            return (
                "PostgreSQL kept the deleted rows for an older snapshot: "
                "an open transaction, a replication slot or a standby can still see them"
            )
        return None

    def size(self, connection: Connection) -> int:
        return int(connection.execute(_SIZE, {"names": list(schema.tables.tables)}).scalar_one())

    def close(self) -> None:
        self._readers.close()
        self._writers.close()


def _limit(setting: str, seconds: float) -> str:
    return f"SET LOCAL {setting} = {math.ceil(seconds * 1000)}"


def _may_hold_text(column: Column[Any]) -> bool:
    return isinstance(column.type, schema.AnyText | schema.Json | LargeBinary) or column.name == "name"


def _parsed(location: str) -> URL:
    try:
        if not _SEVERAL_HOSTS.fullmatch(location):
            return make_url(location).set(drivername=_DRIVER)
        # SQLAlchemy takes several hosts only as query parameters.
        parts = psycopg.conninfo.conninfo_to_dict(location.replace(_DRIVER, "postgresql", 1))
        query = {name: str(value) for name, value in parts.items()}
        if "port" in query:
            query["port"] = ",".join(str(int(port)) if port else "" for port in query["port"].split(","))
        return URL.create(_DRIVER, database=query.pop("dbname", None), query=query)
    except (ArgumentError, ValueError, psycopg.ProgrammingError):
        raise InvalidInputError(_BAD_URL) from None


def _engine(url: URL, wait_seconds: float) -> Engine:
    # A pooler gives each transaction another session, which lacks the statements that an earlier one prepared.
    connect_args: dict[str, object] = {"client_encoding": "utf8", "prepare_threshold": None}
    if "connect_timeout" not in url.query:
        connect_args["connect_timeout"] = min(_CONNECT_SECONDS, math.ceil(wait_seconds))
    try:
        # In autocommit mode the driver sends no BEGIN of its own, so that amem's can set its limits in the same trip.
        engine = create_engine(
            url, connect_args=connect_args, isolation_level="AUTOCOMMIT", poolclass=NullPool, hide_parameters=True
        )
    except ArgumentError:
        raise InvalidInputError(_BAD_URL) from None

    @event.listens_for(engine, "do_connect")
    def connect(_dialect: object, _record: object, args: Any, options: Any) -> _Driver:
        driver = _Driver.connect(*args, **options)
        driver.wait_seconds = wait_seconds
        return driver

    return engine
