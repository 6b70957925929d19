"""Finding saved values by the start of their paths, at a cost that follows what is found."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, func, or_, select, type_coerce

from amem.storage import schema
from amem.storage.paths import LONGEST_SORTABLE, sortable
from amem.storage.rows import INDEXED, UNINDEXED
from amem.storage.scoped import ScopeData

_notes = schema.notes.c
#: It follows every namespace that starts with the bytes before it, since UTF-8 has no such byte.
LAST = b"\xff"


def _values(data: ScopeData) -> list[ColumnElement[bool]]:
    return [_notes.scope == data.scope.pk, _notes.namespace.is_not(None), _notes.role.in_([INDEXED, UNINDEXED])]


def newest(
    data: ScopeData,
    prefix: Sequence[str],
    fields: Mapping[str, Any],
    before: tuple[datetime, str] | None,
    limit: int | None,
) -> Sequence[Any]:
    """The time, id and key of the values under a prefix, newest first, from the time and id `before`.

    A prefix that is cut short, or one of the `fields` deeper within a value, lets through some that do not match.
    """
    start = sortable(prefix)
    # As a range, the prefix would make the database sort every value under it.
    statement = select(_notes.at, _notes.id, _notes.key).where(*_values(data))
    if start:
        statement = statement.where(func.substr(_notes.namespace, 1, len(start), type_=_notes.namespace.type) == start)
    for name, value in fields.items():
        spelled = json.dumps({name: value}, ensure_ascii=False)[1:-1]
        statement = statement.where(type_coerce(_notes.metadata, schema.AnyText).contains(spelled, autoescape=True))
    if before:
        statement = statement.where(_notes.at <= before[0], or_(_notes.at < before[0], _notes.id < before[1]))
    return data.connection.execute(statement.order_by(_notes.at.desc(), _notes.id.desc()).limit(limit)).all()


def next_namespace(data: ScopeData, start: bytes, end: bytes) -> tuple[bytes, list[str]] | None:
    """The first namespace in a range, and keys that spell it. One that is cut short may stand for several."""
    statement = select(_notes.namespace, _notes.key).where(*_values(data))
    in_range = statement.where(_notes.namespace >= start, _notes.namespace < end).order_by(_notes.namespace)
    first = data.connection.execute(in_range.limit(1)).first()
    if first is None:
        return None
    is_cut = len(first.namespace) == LONGEST_SORTABLE
    rows = data.connection.execute(statement.where(_notes.namespace == first.namespace)).all() if is_cut else [first]
    return first.namespace, [row.key for row in rows]
