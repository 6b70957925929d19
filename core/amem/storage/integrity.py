"""Finds the rows that the database holds intact but amem cannot use, and mends those that can be made again."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Table, Text, select, type_coerce

from amem.storage import queue, schema
from amem.storage.database import Database, read_property
from amem.storage.rows import INDEXED, UNINDEXED
from amem.storage.scoped import ScopeData

_BAD_VECTOR = "its vector is damaged"
_NO_VECTOR = "it has no vector, and no job to make one"
_BAD_LINK = "a link runs one way or leads to no note"


@dataclass(frozen=True)
class Damage:
    scope: str
    table: str
    #: The row's primary key within its scope, which for a note or a fact is its id.
    key: str
    fault: str

    @property
    def is_repairable(self) -> bool:
        return self.fault in (_BAD_VECTOR, _NO_VECTOR, _BAD_LINK)

    def __str__(self) -> str:
        return f"{self.table} {self.key} in scope {self.scope!r}: {self.fault}"


def is_whole_vector(dimensions: int, blob: bytes) -> bool:
    return dimensions > 0 and len(blob) > 0 and len(blob) % (4 * dimensions) == 0


def damaged_rows(db: Database, scope: str) -> list[Damage]:
    with db.read(scope) as data:
        unreadable = [damage for table in schema.SCOPED for damage in _unreadable(data, table)]
        return unreadable or [*_bad_vectors(data), *_bad_links(data), *_bad_values(data)]


def repair(db: Database, damage: Damage) -> bool:
    """Drop a bad link, or queue a new vector for a bad or missing one. Returns False for any other damage."""
    if not damage.is_repairable:
        return False
    with db.write(damage.scope) as data:
        if damage.fault == _BAD_LINK:
            for note in data.notes.find(id=damage.key):
                linked = dict(data.notes.values("id", "links", id__in=[*note.links, note.superseded_by or ""]))
                note.links = {id: weight for id, weight in note.links.items() if note.id in linked.get(id, ())}
                note.superseded_by = note.superseded_by if note.superseded_by in linked else None
                data.notes.save([note], "links", "superseded_by")
        else:
            data.vectors.delete(id=damage.key)
            data.facts.set({"vector": None}, id=damage.key)
            queue.enqueue(data, "embed", [damage.key], needs_llm=False)
    return True


def _unreadable(data: ScopeData, table: Table) -> Iterator[Damage]:
    """The rows with a column of JSON or a time that does not parse."""
    keys = [column for column in table.primary_key if column.name != "scope"]
    parsed: list[Any] = [column for column in table.c if isinstance(column.type, schema.Json | schema.Time)]
    if not parsed:
        return
    statement = select(*keys, *(type_coerce(column, Text) for column in parsed)).where(table.c.scope == data.scope.pk)
    for row in data.connection.execute(statement, execution_options={"stream_results": True}):
        for column, value in zip(parsed, row[len(keys) :], strict=True):
            try:
                column.type.process_result_value(value, data.connection.dialect)
            except (ValueError, TypeError):
                key = "/".join(map(str, row[: len(keys)]))
                yield Damage(data.scope.name, table.name, key, f"its column {column.name} cannot be read")


def _bad_vectors(data: ScopeData) -> Iterator[Damage]:
    size = len((read_property(data.connection, "embedder") or {}).get("probe", ()))
    covered = {id for (id,) in data.jobs.values("target")}
    for id, dimensions, blob in data.vectors.values("id", "dimensions", "data"):
        covered.add(id)
        if not is_whole_vector(dimensions, blob) or size not in (0, dimensions):
            yield Damage(data.scope.name, "amem_vectors", id, _BAD_VECTOR)
    for (id,) in data.notes.values("id"):
        if id not in covered:
            yield Damage(data.scope.name, "amem_notes", id, _NO_VECTOR)
    for id, blob in data.facts.values("id", "vector"):
        if blob is not None and size and len(blob) != 4 * size:
            yield Damage(data.scope.name, "amem_facts", id, _BAD_VECTOR)


def _bad_links(data: ScopeData) -> Iterator[Damage]:
    rows = [(id, tuple(linked), later) for id, linked, later in data.notes.values("id", "links", "superseded_by")]
    links = {id: linked for id, linked, _ in rows}
    for id, linked, later in rows:
        if any(id not in links.get(other, ()) for other in linked) or (later and later not in links):
            yield Damage(data.scope.name, "amem_notes", id, _BAD_LINK)


def _bad_values(data: ScopeData) -> Iterator[Damage]:
    for note in data.notes.scan(role__in=[INDEXED, UNINDEXED]):
        if not (note.holds_value() and "value" in note.metadata):
            yield Damage(data.scope.name, "amem_notes", note.id, f"its role is {note.role!r}, but it is no saved value")
