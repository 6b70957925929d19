"""Getting deleted text off the disk."""

from amem.errors import StorageError
from amem.indexes.cache import Indexes
from amem.storage.database import Database


def clear_bytes(db: Database, indexes: Indexes, scope: str, erased_pk: int | None) -> list[str]:
    pending = indexes.withdraw(scope, erased_pk)
    try:
        return db.clear_deleted(thorough=False) + pending
    except StorageError as error:  # the rows are gone all the same, and the caller must learn both
        return [f"the database file could not be rewritten ({error})", *pending]
