"""What a store asks of its database, and the pool of connections that SQLite and PostgreSQL share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import RLock
from typing import Protocol

from sqlalchemy import Connection

from amem._support.concurrency import after_fork, before_fork, interrupt_safe
from amem.errors import AmemError

#: The longest wait for work whose time grows with the store: a migration, a rewrite, or erasing a large scope.
LONG_WAIT_SECONDS = 3600.0
_MOST_IDLE_CONNECTIONS = 8


class WaitedTooLongError(Exception):
    """A wait within this process ran out. `Database` turns it into a `StorageError` that names the store."""


class Driver(Protocol):
    """A connection of the database's own library. Transactions begin and end here, below SQLAlchemy."""

    def begin(self, statements: Sequence[str], *, is_reused: bool) -> bool:
        """Run the statements that start a transaction. Returns False if a reused connection has died meanwhile."""

    def allow_long_statements(self) -> None:
        """Let this transaction's statements take up to `LONG_WAIT_SECONDS`."""

    def commit(self) -> None: ...

    def rollback(self) -> None: ...


def driver_of(connection: Connection) -> Driver:
    driver: Driver = connection.connection.driver_connection  # type: ignore[assignment]
    return driver


class Pool:
    """Lends connections for one transaction each, at most `size` at a time.

    SQLAlchemy's own pool takes locks in Python code, where Ctrl-C can leave them held. This one uses only atomic calls.
    """

    def __init__(self, connect: Callable[[], Connection], size: int | None = None, wait_seconds: float = 0.0) -> None:
        self._connect = connect
        self._size = size
        self._wait_seconds = wait_seconds
        self._idle: list[Connection] = []
        self._closed = False
        self._issue_permits()
        before_fork(self._close_idle)
        after_fork(self._issue_permits)

    @interrupt_safe
    def transaction(self, *begin: str) -> Iterator[Connection]:
        """Commits if the block succeeds. After any error but amem's own, the connection is closed, which rolls back."""
        has_permit, connection, is_reusable = False, None, False
        try:
            has_permit = self._take_permit()
            with suppress(IndexError):
                connection = self._idle.pop()
            if connection is not None and not driver_of(connection).begin(begin, is_reused=True):
                connection.invalidate()
                self._close_idle()  # they lead to the same server
                connection = None
            if connection is None:
                connection = self._connect()
                driver_of(connection).begin(begin, is_reused=False)
            driver = driver_of(connection)
            try:
                yield connection
            except AmemError:
                driver.rollback()
                is_reusable = not connection.invalidated
                raise
            driver.commit()
            is_reusable = not connection.invalidated
        finally:
            try:
                if connection is not None:
                    self._take_back(connection, is_reusable)
            finally:
                if has_permit:
                    self._permits.put(True)

    def _take_back(self, connection: Connection, is_reusable: bool) -> None:
        if is_reusable and len(self._idle) < _MOST_IDLE_CONNECTIONS:
            self._idle.append(connection)
        else:
            connection.invalidate()
        if self._closed:
            self._close_idle()

    def close(self) -> None:
        self._closed = True
        self._close_idle()

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().invalidate()

    def _issue_permits(self) -> None:
        self._permits: SimpleQueue[bool] = SimpleQueue()
        for _ in range(self._size or 0):
            self._permits.put(True)

    def _take_permit(self) -> bool:
        try:
            return self._size is not None and self._permits.get(timeout=self._wait_seconds)
        except Empty:
            raise WaitedTooLongError(f"no connection became free in {self._wait_seconds:g} s") from None


@interrupt_safe
def writers_turn(lock: RLock, seconds: float) -> Iterator[None]:
    """Holds a lock on which this process's writers queue, so that only one of them waits in the database."""
    try:
        if not lock.acquire(timeout=seconds):
            raise WaitedTooLongError(f"another writer has held it for over {seconds:g} s")
        yield
    finally:
        # An RLock knows whether it was acquired. `suppress` would run Python code first, which Ctrl-C can cut short.
        try:  # noqa: SIM105
            lock.release()
        except RuntimeError:
            pass


class Backend:
    #: The location, safe to print.
    label: str
    #: The base of the errors that the database's library raises.
    error: type[Exception]
    folder: Path | None = None
    is_server = False

    def reading(self) -> AbstractContextManager[Connection]:
        """A transaction that sees one snapshot."""
        raise NotImplementedError

    def writing(self, scope: str | None = None, *, durable: bool = True) -> AbstractContextManager[Connection]:
        """A transaction that writes, to this scope's row if one is named.

        Unless it is `durable` it does not wait for the disk, so a power cut may undo it. Use it for what can be redone.
        """
        raise NotImplementedError

    def migrating(self) -> AbstractContextManager[Connection]:
        """A write transaction that excludes other processes' migrations."""
        return self.writing()

    def finish_migration(self, connection: Connection) -> None:
        """The backend's last step in a migration's transaction, once the tables are current."""

    def is_in_place(self) -> bool:
        """False if the files that were opened are no longer at the location."""
        return True

    def purging(self) -> AbstractContextManager[object]:
        """A lock that serializes purges of deleted bytes, so that one rewrite serves all who wait."""
        return nullcontext()

    def why_rewriting_waits(self) -> str | None:
        """Why the files are rewritten only when `compact` asks for it, if that is so."""
        return None

    def rewrite(self, purges: Sequence[int]) -> str | None:
        """Write the files anew, without the rows of these pending purges. Returns why that failed, if it did."""
        return None

    def empty_log(self) -> bool:
        """Empty the write-ahead log, which holds earlier states of the files. Returns whether that succeeded."""
        return True

    def problems(self, connection: Connection) -> list[str]:
        """Damage that the database itself can detect."""
        return []

    def size(self, connection: Connection) -> int:
        """The bytes that the store takes."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError
