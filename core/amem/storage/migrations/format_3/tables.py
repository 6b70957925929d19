"""Row access by table and column name for the format 3 steps, so that a later schema cannot change what they do."""

import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, TypeAlias

import sqlalchemy as sa
from alembic import op

from amem.storage.schema import AnyText, Json

Row: TypeAlias = dict[str, Any]

_JSON = "body call contradicts excerpts history keywords links metadata sources summaries tags value"
_TEXT = "content context gist key role speaker text thread topic"
_TYPES = dict.fromkeys(_JSON.split(), Json()) | dict.fromkeys(_TEXT.split(), AnyText())


def _table(name: str, *columns: Iterable[str]) -> sa.TableClause:
    return sa.table(name, *(sa.column(column, _TYPES.get(column)) for column in set().union(*columns)))


def _select(name: str, columns: str, conditions: Iterable[Any], where: Row) -> sa.Select[Any]:
    table = _table(name, columns.split(), where)
    return sa.select(*(table.c[column] for column in columns.split())).filter_by(**where).where(*conditions)


def rows(table: str, columns: str, /, *conditions: Any, **where: Any) -> list[Row]:
    return [dict(row) for row in op.get_bind().execute(_select(table, columns, conditions, where)).mappings()]


def scan(table: str, columns: str, /, *conditions: Any, **where: Any) -> Iterator[Row]:
    """Like `rows`, for more than may fit in memory, in the order of storing. Do not change the table meanwhile."""
    statement = _select(table, columns, conditions, where).order_by(sa.column("scope"), sa.column("seq"))
    return map(dict, op.get_bind().execute(statement, execution_options={"stream_results": True}).mappings())


def insert(table: str, values: Row) -> None:
    op.execute(_table(table, values).insert().values(values))


def update(table: str, values: Row, /, *conditions: Any, **where: Any) -> None:
    op.execute(_table(table, values, where).update().filter_by(**where).where(*conditions).values(values))


def delete(table: str, /, **where: Any) -> None:
    op.execute(_table(table, where).delete().filter_by(**where))


def enqueue(kind: str, table: str, target: str = "id", /, **where: Any) -> None:
    """Queue a job for each matching row that has none. `target` is the column that names what the job works on."""
    conditions = " AND ".join(["true", *(f"{name} = :{name}" for name in where)])
    statement = sa.text(
        "INSERT INTO amem_jobs (scope, kind, target, seq, needs_llm, failed, attempts, queued_at, due_at) "
        f"SELECT scope, '{kind}', {target}, seq, {kind != 'embed'}, false, 0, :now, :now FROM {table} "
        f"WHERE {conditions} ON CONFLICT DO NOTHING"
    )
    op.get_bind().execute(statement, {"now": time.time(), **where})


#: What `record_correction` needs of a note.
REVISED = "scope id revision stored_at content context keywords tags sources"


def record_correction(old: Row, new: Row) -> None:
    """Gives the new note the next revision, and keeps both in the note's history."""
    new["revision"] += 1
    first = [(old, "added", old["stored_at"])] if old["revision"] == 0 else []
    for note, cause, at in [*first, (new, "corrected", datetime.now(UTC).isoformat())]:
        values = {name: note[name] for name in ("scope", "content", "context", "keywords", "tags", "sources")}
        insert("amem_revisions", values | {"note": note["id"], "number": note["revision"], "cause": cause, "at": at})
