"""Masks the credentials that earlier releases kept in notes and in derived text.

Nothing is lost. A transcript keeps its messages as they were, and a note or fact that the application added keeps its
original text in its history.
"""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

from amem.storage.schema import AnyText, Json
from amem.text.secrets import credentials, masked_value

_JSON_COLUMNS = {"call", "metadata", "keywords", "tags", "sources", "history", "summaries", "excerpts", "body"}
_TEXT_COLUMNS = {"content", "context", "text", "topic", "gist"}


def upgrade() -> None:
    connection = op.get_bind()
    for scope in connection.scalars(sa.text("SELECT pk FROM amem_scopes")).all():
        known = _credentials_of(scope)
        if known:
            _mask_notes(scope, known)
            _mask_facts(scope, known)
            _mask(scope, known, "amem_threads", ["digest"], ["summaries", "excerpts"])
            _mask(scope, known, "amem_pages", ["document", "number"], ["gist"])
            _mask(scope, known, "amem_blocks", ["name", "number"], ["text"], by_model=True)
            connection.execute(sa.text("DELETE FROM amem_saved_indexes WHERE scope = :scope"), {"scope": scope})


def _credentials_of(scope: int) -> set[str]:
    """Derived text may repeat a credential without the label that shows it to be one."""
    found: set[str] = set()
    documents = defaultdict(list)
    for note in _rows("amem_notes", ["content", "call", "metadata", "document", "seq"], scope=scope):
        found |= credentials(note["content"]) | credentials(json.dumps([note["call"], note["metadata"]]))
        if note["document"]:
            documents[note["document"]].append((note["seq"], note["content"]))
    for passages in documents.values():  # a private key is longer than a passage
        found |= credentials("".join(text for _, text in sorted(passages)))
    for name, column in (("amem_messages", "body"), ("amem_facts", "text")):
        for row in _rows(name, [column], scope=scope):
            found |= credentials(json.dumps(row[column], ensure_ascii=False))
    return found


def _mask_notes(scope: int, known: Collection[str]) -> None:
    fields = ["content", "context", "keywords", "tags"]
    columns = ["id", "seq", "role", "message", "revision", "stored_at", "sources", "call", "metadata", *fields]
    for note in list(_rows("amem_notes", columns, scope=scope)):
        holds_value = (note["role"] or "").startswith("saved")
        new = _masked(note, [*fields, "call", *([] if holds_value else ["metadata"])], known)
        if new == note:
            continue
        if note["message"] is None and not holds_value:
            new["revision"] += 1
            now = datetime.now(UTC).isoformat()
            if note["revision"] == 0:
                _add_revision(scope, note, "added", note["stored_at"])
            _add_revision(scope, new, "corrected", now)
        else:
            _mask(scope, known, "amem_revisions", ["note", "number"], fields, note=note["id"])
        _update("amem_notes", new, scope=scope, id=note["id"])
        _queue_embedding(scope, note)


def _mask_facts(scope: int, known: Collection[str]) -> None:
    for fact in list(_rows("amem_facts", ["id", "seq", "author", "revision", "text", "topic", "history"], scope=scope)):
        new = _masked(fact, ["text", "topic"] if fact["author"] == "caller" else ["text", "topic", "history"], known)
        if new == fact:
            continue
        if fact["author"] == "caller":
            new["revision"] += 1
            change = {"number": new["revision"], "cause": "corrected", "text": new["text"], "topic": new["topic"]}
            new["history"] = [*fact["history"], fact["history"][-1] | change]
        _update("amem_facts", new | {"vector": None}, scope=scope, id=fact["id"])
        _queue_embedding(scope, fact)


def _mask(scope: int, known: Collection[str], table: str, keys: list[str], columns: list[str], **where: Any) -> None:
    for row in list(_rows(table, [*keys, *columns], scope=scope, **where)):
        new = _masked(row, columns, known)
        if new != row:
            _update(table, new, scope=scope, **{key: row[key] for key in keys})


def _masked(row: dict[str, Any], columns: list[str], known: Collection[str]) -> dict[str, Any]:
    new = row | {column: masked_value(row[column], known) for column in columns}
    if "keywords" in columns:  # keywords are lowercase parts of a credential
        own = " ".join(secret for secret in known if secret in row["content"]).lower()
        new["keywords"] = [keyword for keyword in new["keywords"] if keyword.lower() not in own]
    return new


def _add_revision(scope: int, note: dict[str, Any], cause: str, at: str) -> None:
    values = {name: note[name] for name in ("content", "context", "keywords", "tags", "sources")}
    values |= {"scope": scope, "note": note["id"], "number": note["revision"], "cause": cause, "at": at}
    op.get_bind().execute(_table("amem_revisions", values).insert().values(values))


def _queue_embedding(scope: int, row: dict[str, Any]) -> None:
    statement = sa.text(
        "INSERT INTO amem_jobs (scope, kind, target, seq, needs_llm, failed, attempts, queued_at, due_at) "
        "VALUES (:scope, 'embed', :id, :seq, :no, :no, 0, :now, :now) ON CONFLICT DO NOTHING"
    )
    values = {"scope": scope, "id": row["id"], "seq": row["seq"], "no": False, "now": time.time()}
    op.get_bind().execute(statement, values)


def _table(name: str, columns: Collection[str]) -> sa.TableClause:
    kinds = dict.fromkeys(_JSON_COLUMNS, Json()) | dict.fromkeys(_TEXT_COLUMNS, AnyText())
    return sa.table(name, *(sa.column(column, kinds.get(column)) for column in columns))


def _rows(table: str, columns: list[str], /, **where: Any) -> Iterator[dict[str, Any]]:
    statement = sa.select(_table(table, dict.fromkeys([*columns, *where]))).filter_by(**where)
    for row in op.get_bind().execute(statement).mappings():
        yield {column: row[column] for column in columns}


def _update(table: str, values: dict[str, Any], /, **where: Any) -> None:
    op.get_bind().execute(_table(table, values | where).update().filter_by(**where).values(values))
