"""What a run has already worked out, kept under digests of everything that went into it."""

import hashlib
import json
import sqlite3
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from amem.errors import StorageError

T = TypeVar("T")

_PACKAGE = Path(__file__).parents[1]
# Read on import, so that editing the source during a run cannot file this code's results under the next one's.
_SOURCES = {path.relative_to(_PACKAGE).parts: path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py"))}


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


@cache
def code_digest(*without: str) -> str:
    """Of amem's source, less some subpackages. A version number would miss a weight that is being tuned."""
    return digest([source for path, source in _SOURCES.items() if path[0] not in without])


class Ledger:
    """Each value is committed as it is made, so a run can be killed at any point."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "results.sqlite"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self._path, timeout=60, isolation_level=None)
        except (OSError, sqlite3.Error) as error:
            raise StorageError(f"cannot use {folder} as the work folder: {error}") from None
        self._execute("PRAGMA journal_mode = WAL")
        self._execute("PRAGMA synchronous = NORMAL")
        self._execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value TEXT NOT NULL)")

    def once(self, key: object, make: Callable[[], T]) -> T:
        """The value kept under `key`, made if there is none. It must survive a trip through JSON."""
        row = self._execute("SELECT value FROM results WHERE key = ?", digest(key))
        if row:
            kept: T = json.loads(row[0])
            return kept
        value = make()
        self._execute("INSERT OR REPLACE INTO results VALUES (?, ?)", digest(key), json.dumps(value))
        return value

    def close(self) -> None:
        self._connection.close()

    def _execute(self, statement: str, *values: str) -> Any:
        try:
            return self._connection.execute(statement, values).fetchone()
        except sqlite3.Error as error:
            raise StorageError(f"cannot use {self._path}: {error}") from None
