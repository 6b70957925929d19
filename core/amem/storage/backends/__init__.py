"""What differs between SQLite and PostgreSQL: connecting, locking, and getting deleted bytes off the disk."""

import os

from amem._support.locations import IN_MEMORY, folder_at
from amem.errors import InvalidInputError
from amem.storage.backends.base import Backend
from amem.storage.backends.postgres import Postgres
from amem.storage.backends.sqlite import SqliteFolder, SqliteMemory


def backend_for(location: str | os.PathLike[str]) -> Backend:
    if folder := folder_at(location):
        return SqliteFolder(folder)
    if location == IN_MEMORY:
        return SqliteMemory()
    if not str(location).startswith(("postgresql://", "postgres://", "postgresql+psycopg://")):
        raise InvalidInputError("a store's URL must start with postgresql://; for SQLite, give a folder")
    return Postgres(str(location))
