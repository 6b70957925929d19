"""Getting deleted text off the disk, and saying truly what is left."""

from amem._support.locations import CHROMA_FOLDER
from amem.errors import StorageError
from amem.indexes.cache import Indexes
from amem.storage import purges
from amem.storage.database import Database, drop_property, read_property
from amem.storage.schema import FEEDS_A_CHROMA_SERVER
from amem.storage.scoped import ScopeData


def owe(data: ScopeData, db: Database, indexes: Indexes) -> None:
    """Record, in the transaction that deletes, each place where the bytes stay behind."""
    folder = db.backend.folder
    kinds: list[purges.Kind] = []
    if folder or db.backend.is_server:
        kinds.append("database")
    if folder and (folder / CHROMA_FOLDER).exists():
        kinds.append("chroma-folder")
    if _has_server(indexes) or read_property(data.connection, FEEDS_A_CHROMA_SERVER):
        kinds.append("chroma-server")
    purges.record(data.connection, kinds)
    data.changed = True


def finish(db: Database, *, rewrite: bool = True, whatever_the_size: bool = False) -> list[str]:
    """With `rewrite`, clear what this deletion and earlier ones left. Returns the reasons why some bytes remain."""
    try:
        with db.transaction(write=False) as connection:
            owed = purges.kinds(connection)
        if not rewrite:
            return [purges.reason(kind, db.backend) for kind in owed]
        pending = []
        if "database" in owed or "log" in owed:
            # Rewriting PostgreSQL's tables stops its readers too, so only `compact` does that.
            thorough = whatever_the_size and "database" in owed and not db.backend.is_server
            pending = db.clear_deleted(thorough=thorough)
        return pending + [purges.reason(kind, db.backend) for kind in owed if kind.startswith("chroma")]
    except StorageError as error:  # the rows are gone all the same, and the caller must learn both
        return [f"deleted bytes could not be cleared ({error})"]


def can_be_finished(db: Database) -> bool:
    """Whether bytes are owed that need not wait for `compact`."""
    if db.backend.is_server:
        return False
    with db.transaction(write=False) as connection:
        owed = purges.kinds(connection)
    return "log" in owed or ("database" in owed and not db.backend.why_rewriting_waits())


def compact(db: Database, indexes: Indexes) -> list[str]:
    return _clear_chroma(db, indexes) + db.clear_deleted(thorough=True)


def _clear_chroma(db: Database, indexes: Indexes) -> list[str]:
    with db.transaction(write=False) as connection:
        owed = purges.pending(connection)
    if obstacles := indexes.rebuild():
        return obstacles
    with db.transaction(write=True) as connection:
        purges.settle(connection, owed["chroma-folder"])
        if _has_server(indexes):
            purges.settle(connection, owed["chroma-server"])
            drop_property(connection, FEEDS_A_CHROMA_SERVER)
        elif owed["chroma-server"]:
            return [f"{purges.reason('chroma-server', db.backend)}; compact with its URL as the index"]
    return []


def _has_server(indexes: Indexes) -> bool:
    return bool(indexes.chroma and indexes.chroma.url)
