"""What a store asks of its database."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from sqlalchemy import Connection, Engine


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

    def finish_migration(self, connection: Connection) -> None:
        """Runs in the migration's transaction, once the tables are current."""

    def is_in_place(self) -> bool:
        """False if the files that were opened are no longer at the location."""
        return True

    def clearing(self) -> AbstractContextManager[object]:
        """Makes those who clear deleted bytes take turns, so that one rewrite serves them all."""
        return nullcontext()

    def why_rewriting_waits(self) -> str | None:
        """Why the files are rewritten only when `compact` asks for it, if that is so."""
        return None

    def rewrite(self, purges: Sequence[int]) -> str | None:
        """Write the files anew, without the rows that these purges stand for. Returns why that failed, if it did."""
        return None

    def empty_log(self) -> bool:
        """Whether no log of amem's holds earlier states of the files any more."""
        return True

    def problems(self, connection: Connection) -> list[str]:
        return []

    def close(self) -> None:
        self.engine.dispose()

    def before_fork(self) -> None:
        self.engine.dispose()

    def after_fork(self) -> None:
        self.engine.dispose(close=False)
