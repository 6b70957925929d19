"""`erase`."""

from amem.forgetting.clearing import clear_bytes
from amem.indexes.cache import Indexes
from amem.storage.database import Database
from amem.types import Forgotten


def erase(db: Database, indexes: Indexes, scope: str, *, dry_run: bool) -> Forgotten:
    with db.write(scope) as data:
        notes = [note.as_note(scope) for note in data.notes.scan("seq")]
        facts = [fact.as_fact(scope) for fact in data.facts.scan("seq", supported=True)]
        messages = data.messages.count(place__not="forgotten")
        blocks = [name for (name,) in data.blocks.values("name", order="name", current=True)]
        existed = data.scope.version > 1
        if existed and not dry_run:
            data.bury([digest for (digest,) in data.messages.values("id_digest") if digest])
            data.bury(data.key_tombstone(note.key) for note in notes if note.key)
            data.bury(data.key_tombstone(fact.key) for fact in facts if fact.key)
            data.drop_scope()
    indexes.drop(scope)
    pending = clear_bytes(db, indexes, scope, data.scope.pk) if data.changed else []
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
