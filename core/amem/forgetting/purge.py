"""Erasing whole scopes, and purging the bytes of deleted text from the disk."""

from collections.abc import Iterable

from amem.errors import StorageError
from amem.indexes.cache import Indexes
from amem.storage import purges
from amem.storage.database import Database, drop_property, read_property
from amem.storage.schema import FEEDS_A_CHROMA_SERVER
from amem.storage.scoped import ScopeData
from amem.types import Erased, Forgotten


def erase(db: Database, indexes: Indexes, scope: str, *, dry_run: bool) -> Forgotten:
    with db.write(scope) as data:
        notes = [note.as_note(scope) for note in data.notes.scan("seq")]
        facts = [fact.as_fact(scope) for fact in data.facts.scan("seq", supported=True)]
        messages = data.messages.count(state__not="forgotten")
        blocks = [name for (name,) in data.blocks.values("name", order="name", current=True)]
        if not (data.is_new or dry_run):
            _drop(data, db, indexes)
    drop_from_indexes(data, indexes)
    return Forgotten(
        notes=notes,
        facts=facts,
        messages=messages,
        reset=[],
        blocks=blocks,
        quoted_by=[],
        pending=finish(db, rewrite=not dry_run),
        dry_run=dry_run,
    )


def erase_many(db: Database, indexes: Indexes, scopes: Iterable[str], *, dry_run: bool) -> Erased:
    """Erase these scopes, each in its own transaction so that other users' writes get in between."""
    erased = []
    notes = messages = 0
    for scope in dict.fromkeys(scopes):
        with db.write(scope) as data:
            if data.is_new:
                continue
            erased.append(scope)
            notes += data.notes.count()
            messages += data.messages.count(state__not="forgotten")
            if not dry_run:
                _drop(data, db, indexes)
        drop_from_indexes(data, indexes)
    pending = finish(db, rewrite=not dry_run, whatever_the_size=True)
    return Erased(scopes=erased, notes=notes, messages=messages, pending=pending, dry_run=dry_run)


def _drop(data: ScopeData, db: Database, indexes: Indexes) -> None:
    data.add_tombstones(digest for (digest,) in data.messages.values("id_digest") if digest)
    for table in (data.notes, data.facts):
        data.add_tombstones(data.key_tombstone(key) for (key,) in table.values("key") if key)
    data.drop_scope()
    record_pending(data, db, indexes)


def drop_from_indexes(data: ScopeData, indexes: Indexes) -> None:
    """Drop a scope's cached indexes, and its Chroma collections if its rows were deleted.

    Call this after the transaction that dropped the scope has ended.
    """
    indexes.drop(data.scope.name)
    if data.changed:
        indexes.drop_collections(data.scope.pk)


def record_pending(data: ScopeData, db: Database, indexes: Indexes) -> None:
    """Record a pending purge for each place that keeps deleted bytes. Call this in the transaction that deletes."""
    folder = db.backend.folder
    kinds: list[purges.Kind] = []
    if folder or db.backend.is_server:
        kinds.append("database")
    if _has_chroma_server(indexes) or read_property(data.connection, FEEDS_A_CHROMA_SERVER):
        kinds.append("chroma-server")
    purges.record(data.connection, kinds)
    data.changed = True


def finish(db: Database, *, rewrite: bool = True, whatever_the_size: bool = False) -> list[str]:
    """Run the pending purges, or without `rewrite` only check them. Returns the reasons why deleted bytes remain."""
    try:
        with db.transaction(write=False) as connection:
            kinds = purges.kinds(connection)
        if not rewrite:
            return [purges.reason(kind, db.backend) for kind in kinds]
        pending = []
        if "database" in kinds or "log" in kinds:
            # Rewriting PostgreSQL's tables stops its readers too, so only `compact` does that.
            thorough = whatever_the_size and "database" in kinds and not db.backend.is_server
            pending = db.clear_deleted(thorough=thorough)
        return pending + [purges.reason(kind, db.backend) for kind in kinds if kind.startswith("chroma")]
    except StorageError as error:  # the rows are gone all the same, and the caller must learn both
        return [f"deleted bytes could not be cleared ({error})"]


def can_finish(db: Database) -> bool:
    """Whether a purge is pending that need not wait for `compact`."""
    if db.backend.is_server:
        return False
    with db.transaction(write=False) as connection:
        kinds = purges.kinds(connection)
    return "log" in kinds or ("database" in kinds and not db.backend.why_rewriting_waits())


def compact(db: Database, indexes: Indexes) -> list[str]:
    return _purge_chroma(db, indexes) + db.clear_deleted(thorough=True)


def _purge_chroma(db: Database, indexes: Indexes) -> list[str]:
    with db.transaction(write=False) as connection:
        pending = purges.pending(connection)
    if obstacles := indexes.rebuild():
        return obstacles
    with db.transaction(write=True) as connection:
        if _has_chroma_server(indexes):
            purges.settle(connection, pending["chroma-server"])
            drop_property(connection, FEEDS_A_CHROMA_SERVER)
        elif pending["chroma-server"]:
            return [f"{purges.reason('chroma-server', db.backend)}; compact with its URL as the index"]
    return []


def _has_chroma_server(indexes: Indexes) -> bool:
    return bool(indexes.chroma and indexes.chroma.url)
