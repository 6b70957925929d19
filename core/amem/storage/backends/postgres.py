"""PostgreSQL. Nothing here outlasts a transaction on the server, so a pooler may stand in between."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from sqlalchemy import URL, Column, Connection, Engine, LargeBinary, create_engine, make_url, text
from sqlalchemy.exc import ArgumentError, OperationalError

from amem.errors import InvalidInputError, MissingExtraError
from amem.storage import schema
from amem.storage.backends.base import Backend

_DRIVER = "postgresql+psycopg"
_SEVERAL_HOSTS = re.compile(r"[^/]*//(?:[^/]*@)?[^/@?]*,[^/@?]*(?:[/?][^@]*)?")
_BAD_URL = "the URL is not of the form postgresql://user:password@host:port/name"
_CONNECT_SECONDS = 10
# Two pools, so that no read waits for a connection that a waiting writer holds.
_READ_CONNECTIONS = 8
_WRITE_CONNECTIONS = 7
_MIGRATION_LOCK = 0x616D656D
# Every other query queues behind one that waits to lock a table.
_TABLE_LOCK_WAIT = "3s"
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


class Postgres(Backend):
    is_server = True

    def __init__(self, location: str) -> None:
        if find_spec("psycopg") is None:
            raise MissingExtraError.naming("postgres", "a PostgreSQL store")
        url = _parsed(location)
        host = url.host or ",".join(url.normalized_query.get("host", ())) or None
        self.label = URL.create("postgresql", host=host, port=url.port, database=url.database).render_as_string()
        self.engine = _engine(url, _READ_CONNECTIONS, "REPEATABLE READ")
        self._writers = _engine(url, _WRITE_CONNECTIONS, "READ COMMITTED")

    def begin(self, *, write: bool) -> Connection:
        return (self._writers if write else self.engine).connect()

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        with self.begin(write=True) as connection:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            yield connection

    def finish_migration(self, connection: Connection) -> None:
        """The planner's statistics hold samples of rows, out of forgetting's reach, so users' text is not sampled."""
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
            with self.begin(write=False) as connection:
                if connection.execute(_OLDER_TRANSACTION, {"purges": list(purges)}).first() is None:
                    return
            time.sleep(_SNAPSHOT_POLL_SECONDS)

    def _rewrite_table(self, name: str, purges: Sequence[int]) -> str | None:
        """CLUSTER does what VACUUM FULL does, but in a transaction, and it fails where VACUUM only warns and skips."""
        from psycopg.errors import LockNotAvailable

        with self.begin(write=True) as connection:
            connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{_TABLE_LOCK_WAIT}'")
            key = connection.execute(_PRIMARY_KEY, {"name": name}).scalar_one()
            try:
                connection.exec_driver_sql(f"CLUSTER {name} USING {key}")
            except OperationalError as error:
                if isinstance(error.orig, LockNotAvailable):
                    return f"a long transaction is using {name}, so it could not be rewritten"
                raise
            kept = connection.execute(_KEPT_DELETED_ROWS, {"name": name, "purges": list(purges)}).scalar()
            connection.commit()
        if kept:
            return (
                "PostgreSQL kept the deleted rows for an older snapshot: "
                "an open transaction, a replication slot or a standby can still see them"
            )
        return None

    def close(self) -> None:
        super().close()
        self._writers.dispose()

    def before_fork(self) -> None:
        super().before_fork()
        self._writers.dispose()

    def after_fork(self) -> None:
        super().after_fork()
        self._writers.dispose(close=False)


def _may_hold_text(column: Column[Any]) -> bool:
    return isinstance(column.type, schema.AnyText | schema.Json | LargeBinary) or column.name == "name"


def _parsed(location: str) -> URL:
    import psycopg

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


def _engine(url: URL, connections: int, isolation: str) -> Engine:
    # A pooler gives each transaction another session, which lacks the statements that an earlier one prepared.
    connect_args: dict[str, object] = {"client_encoding": "utf8", "prepare_threshold": None}
    if "connect_timeout" not in url.query:
        connect_args["connect_timeout"] = _CONNECT_SECONDS
    try:
        return create_engine(
            url,
            connect_args=connect_args,
            isolation_level=isolation,
            pool_size=connections,
            max_overflow=0,
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ArgumentError:
        raise InvalidInputError(_BAD_URL) from None
