"""The tables, in types that SQLite and PostgreSQL both run. The classes in `rows` give their columns."""

import json
import re
from datetime import datetime
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic_core import from_json
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    TypeDecorator,
    text,
)

from amem.storage import rows
from amem.storage.paths import namespace_of
from amem.storage.rows import Ascii

# PostgreSQL rejects NUL and no database takes a lone surrogate, so they are stored as U+FFFF and four hex digits.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff\uffff]")
_ESCAPED = re.compile("\uffff([0-9a-f]{4})")


def _escape(text: str) -> str:
    return _UNSTORABLE.sub(lambda match: f"\uffff{ord(match[0]):04x}", text)


def _unescape(text: str) -> str:
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), text) if "\uffff" in text else text


class AnyText(TypeDecorator[str]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else _escape(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else _unescape(value)


class Json(TypeDecorator[Any]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str:
        return _escape(json.dumps(value, ensure_ascii=False))

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        # pydantic's parser is several times faster, but takes no lone surrogates.
        return json.loads(_unescape(value)) if "\uffff" in value else from_json(value)


class Time(TypeDecorator[datetime]):
    """A datetime column stored as ISO text, because neither database's own timestamps keep the offset."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> str | None:
        return None if value is None else value.isoformat()

    def process_result_value(self, value: str | None, dialect: Dialect) -> datetime | None:
        return None if value is None else datetime.fromisoformat(value)


# Names carry a prefix so that amem can share a PostgreSQL database with the application.
tables = MetaData()


_TYPES: dict[object, Any] = {
    str: AnyText,
    int: BigInteger,
    bool: Boolean,
    float: Double,
    datetime: Time,
    bytes: LargeBinary,
    list: Json,
    dict: Json,
    Literal: Text,
}


def _column(name: str, annotation: Any) -> Column[Any]:
    is_optional = NoneType in get_args(annotation)
    kind = get_args(annotation)[0] if is_optional else annotation
    base, detail = get_args(kind) if get_origin(kind) is Annotated else (get_origin(kind) or kind, None)
    sql_type = detail if detail in (Text, Integer) else _TYPES[base]
    return Column(name, sql_type, nullable=is_optional and sql_type is not Json, autoincrement=False)


def _table(name: str, key: str, /, *more: Any, **columns: Any) -> Table:
    """Define the table `amem_<name>` from type annotations. `key` lists the columns of the primary key."""
    made = (_column(column, annotation) for column, annotation in columns.items())
    return Table(f"amem_{name}", tables, *made, PrimaryKeyConstraint(*key.split()), *more)


def _scoped(name: str, row: type, key: str, *more: Any) -> Table:
    return _table(name, f"scope {key}", *more, scope=int, **row.__annotations__)


def _index(name: str, columns: str, *, unique: bool = False, present: str = "") -> Index:
    """Define the index `amem_<name>`. With `present`, it covers only the rows where that column is not NULL."""
    condition = text(f"{present} IS NOT NULL") if present else None
    return Index(f"amem_{name}", *columns.split(), unique=unique, sqlite_where=condition, postgresql_where=condition)


properties = _table("properties", "name", name=Ascii, value=dict)
#: The property that is set while a Chroma server may hold vectors of this store.
FEEDS_A_CHROMA_SERVER = "feeds_a_chroma_server"
pending_purges = _table("pending_purges", "id", id=int, kind=Ascii)
tombstones = _table("tombstones", "digest", digest=Ascii)
aliases = _table("aliases", "owner nonce", owner=Ascii, nonce=Ascii, sealed=bytes)
scopes = _table("scopes", "pk", _index("scopes_by_digest", "digest", unique=True), **rows.ScopeRow.__annotations__)
#: The stamp of each version that a scope has had. See `ScopeData.follows`.
commits = _table("commits", "scope version", scope=int, version=int, stamp=int)
commits.dialect_kwargs["sqlite_with_rowid"] = False
notes = _scoped(
    "notes",
    rows.NoteRow,
    "id",
    # Only the database reads this column, to find saved values. It follows from the key.
    Column("namespace", LargeBinary, default=lambda insert: namespace_of(insert.get_current_parameters().get("key"))),
    _index("notes_by_seq", "scope seq", unique=True),
    _index("notes_by_key", "scope key_digest", unique=True),
    _index("notes_by_version", "scope version"),
    _index("notes_by_message", "scope message"),
    _index("notes_by_page", "scope document page"),
    _index("notes_by_time", "scope at"),
    _index("notes_by_successor", "scope superseded_by", present="superseded_by"),
    _index("values_by_namespace", "scope namespace", present="namespace"),
    _index("values_by_time", "scope at id namespace", present="namespace"),
)
facts = _scoped(
    "facts",
    rows.FactRow,
    "id",
    _index("facts_by_seq", "scope seq", unique=True),
    _index("facts_by_key", "scope key_digest", unique=True),
    _index("facts_by_version", "scope version"),
    _index("facts_by_kind", "scope kind seq"),
    _index("facts_by_pin", "scope pinned"),
)
vectors = _scoped("vectors", rows.VectorRow, "id", _index("vectors_by_version", "scope version id"))
removals = _scoped("removals", rows.RemovalRow, "version id")
revisions = _scoped("revisions", rows.RevisionRow, "note number")
threads = _scoped("threads", rows.ThreadRow, "digest")
messages = _scoped(
    "messages",
    rows.MessageRow,
    "seq",
    _index("messages_by_thread", "scope thread seq"),
    _index("messages_by_state", "scope thread state seq"),
    _index("messages_by_time", "scope at"),
    _index("messages_by_secret", "scope thread has_secret seq"),
    _index("messages_by_id", "scope id_digest", unique=True),
)
blocks = _scoped("blocks", rows.BlockRow, "name number")
documents = _scoped("documents", rows.DocumentRow, "digest")
pages = _scoped("pages", rows.PageRow, "document number")
jobs = _scoped(
    "jobs",
    rows.JobRow,
    "kind target",
    _index("jobs_by_seq", "scope kind seq"),
    _index("jobs_by_turn", "failed scope due_at"),
)
saved_indexes = _scoped("saved_indexes", rows.SavedIndexRow, "part piece")

SCOPED = [table for table in tables.sorted_tables if "scope" in table.c]
