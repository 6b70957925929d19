"""`erase`, of one scope or of many."""

from collections.abc import Sequence

from amem.forgetting import clearing
from amem.indexes.cache import Indexes
from amem.storage.database import Database
from amem.storage.scoped import ScopeData
from amem.types import Erased, Forgotten


def erase(db: Database, indexes: Indexes, scope: str, *, dry_run: bool) -> Forgotten:
    with db.write(scope) as data:
        notes = [note.as_note(scope) for note in data.notes.scan("seq")]
        facts = [fact.as_fact(scope) for fact in data.facts.scan("seq", supported=True)]
        messages = _count_messages(data)
        blocks = [name for (name,) in data.blocks.values("name", order="name", current=True)]
        if not (data.is_new or dry_run):
            _drop(data, db, indexes)
    _drop_from_indexes(data, indexes)
    pending = clearing.finish(db, rewrite=not dry_run)
    return Forgotten(
        notes=notes,
        facts=facts,
        messages=messages,
        reset=[],
        blocks=blocks,
        quoted_by=[],
        pending=pending,
        dry_run=dry_run,
    )


def erase_many(db: Database, indexes: Indexes, scopes: Sequence[str], *, dry_run: bool) -> Erased:
    """Each scope goes in a transaction of its own, so that other users' writes get in between."""
    erased = []
    notes = messages = 0
    for scope in dict.fromkeys(scopes):
        with db.write(scope) as data:
            if data.is_new:
                continue
            erased.append(scope)
            notes += data.notes.count()
            messages += _count_messages(data)
            if not dry_run:
                _drop(data, db, indexes)
        _drop_from_indexes(data, indexes)
    pending = clearing.finish(db, rewrite=not dry_run, whatever_the_size=True)
    return Erased(scopes=erased, notes=notes, messages=messages, pending=pending, dry_run=dry_run)


def _count_messages(data: ScopeData) -> int:
    return data.messages.count(state__not="forgotten")


def _drop(data: ScopeData, db: Database, indexes: Indexes) -> None:
    data.add_tombstones(digest for (digest,) in data.messages.values("id_digest") if digest)
    data.add_tombstones(data.key_tombstone(key) for (key,) in data.notes.values("key") if key)
    data.add_tombstones(data.key_tombstone(key) for (key,) in data.facts.values("key") if key)
    data.drop_scope()
    clearing.owe(data, db, indexes)


def _drop_from_indexes(data: ScopeData, indexes: Indexes) -> None:
    indexes.drop(data.scope.name)
    if data.changed:
        indexes.drop_collections(data.scope.pk)
