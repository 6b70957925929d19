"""The tables, in types that SQLite and PostgreSQL both run. `rows` and `facts` say what the columns mean."""

import json
import re
from datetime import datetime
from typing import Any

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
    Table,
    Text,
    TypeDecorator,
    text,
)

from amem.storage.paths import namespace_of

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
    """ISO text, because neither database's own timestamps keep the offset."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> str | None:
        return None if value is None else value.isoformat()

    def process_result_value(self, value: str | None, dialect: Dialect) -> datetime | None:
        return None if value is None else datetime.fromisoformat(value)


# Names carry a prefix so that amem can share a PostgreSQL database with the application.
tables = MetaData()


def _key(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


def _partial_index(name: str, *columns: str, present: str) -> Index:
    condition = text(f"{present} IS NOT NULL")
    return Index(name, *columns, sqlite_where=condition, postgresql_where=condition)


properties = Table("amem_properties", tables, _key("name", Text), *_required(Json, "value"))

#: The property that is set while a Chroma server may hold vectors of this store.
FEEDS_A_CHROMA_SERVER = "feeds_a_chroma_server"

pending_purges = Table("amem_pending_purges", tables, _key("id", BigInteger), *_required(Text, "kind"))

tombstones = Table("amem_tombstones", tables, _key("digest", Text))

aliases = Table("amem_aliases", tables, _key("owner", Text), _key("nonce", Text), *_required(LargeBinary, "sealed"))

scopes = Table(
    "amem_scopes",
    tables,
    _key("pk", BigInteger),
    *_required(Text, "digest"),
    *_required(AnyText, "name"),
    *_required(BigInteger, "version", "generation", "stamp", "epoch"),
    *_required(BigInteger, "llm_calls", "llm_failures", "llm_tokens", "llm_input_tokens", "llm_output_tokens"),
    *_optional(Text, "lease"),
    *_required(Double, "lease_until"),
    Index("amem_scopes_by_digest", "digest", unique=True),
)

#: The stamp of each version that a scope has had. See `ScopeData.follows`.
commits = Table(
    "amem_commits", tables, _key("scope", BigInteger), _key("version", BigInteger), *_required(BigInteger, "stamp")
)

notes = Table(
    "amem_notes",
    tables,
    _key("scope", BigInteger),
    _key("id", Text),
    *_required(BigInteger, "seq", "version"),
    *_required(AnyText, "content", "context"),
    *_optional(AnyText, "key", "speaker", "role", "thread", "project", "message_id"),
    *_optional(Text, "key_digest", "superseded_by", "document"),
    *_required(Time, "at", "stored_at"),
    *_required(Json, "metadata", "keywords", "tags", "given", "sources", "links", "periods", "call"),
    *_required(Integer, "revision"),
    *_required(Boolean, "analyzed", "read_for_facts", "supersession_fixed"),
    *_required(Double, "strength", "reinforced_at"),
    *_optional(BigInteger, "message", "turn"),
    *_optional(Integer, "page"),
    # Only the database reads this column, to find saved values. It follows from the key.
    Column("namespace", LargeBinary, default=lambda insert: namespace_of(insert.get_current_parameters().get("key"))),
    Index("amem_notes_by_seq", "scope", "seq", unique=True),
    Index("amem_notes_by_key", "scope", "key_digest", unique=True),
    Index("amem_notes_by_version", "scope", "version"),
    Index("amem_notes_by_message", "scope", "message"),
    Index("amem_notes_by_page", "scope", "document", "page"),
    Index("amem_notes_by_time", "scope", "at"),
    _partial_index("amem_notes_by_successor", "scope", "superseded_by", present="superseded_by"),
    _partial_index("amem_values_by_namespace", "scope", "namespace", present="namespace"),
    _partial_index("amem_values_by_time", "scope", "at", "id", "namespace", present="namespace"),
)

facts = Table(
    "amem_facts",
    tables,
    _key("scope", BigInteger),
    _key("id", Text),
    *_required(BigInteger, "seq", "version"),
    *_required(AnyText, "text", "topic"),
    *_required(Text, "kind", "author"),
    *_optional(AnyText, "key", "speaker", "project"),
    *_optional(Text, "key_digest", "superseded_by"),
    *_required(Time, "at", "stored_at"),
    *_optional(Time, "expires"),
    *_required(Json, "sources", "links", "contradicts", "tags", "metadata", "history"),
    *_required(Integer, "importance", "revision"),
    *_required(Boolean, "pinned", "supported"),
    *_optional(LargeBinary, "vector"),
    Index("amem_facts_by_seq", "scope", "seq", unique=True),
    Index("amem_facts_by_key", "scope", "key_digest", unique=True),
    Index("amem_facts_by_version", "scope", "version"),
    Index("amem_facts_by_kind", "scope", "kind", "seq"),
    Index("amem_facts_by_pin", "scope", "pinned"),
)

vectors = Table(
    "amem_vectors",
    tables,
    _key("scope", BigInteger),
    _key("id", Text),
    *_required(BigInteger, "version"),
    *_required(Integer, "dimensions"),
    *_required(LargeBinary, "data"),
    Index("amem_vectors_by_version", "scope", "version", "id"),
)

removals = Table(
    "amem_removals",
    tables,
    _key("scope", BigInteger),
    _key("version", BigInteger),
    _key("id", Text),
)

revisions = Table(
    "amem_revisions",
    tables,
    _key("scope", BigInteger),
    _key("note", Text),
    _key("number", Integer),
    *_required(Text, "cause"),
    *_required(Time, "at"),
    *_required(AnyText, "content", "context"),
    *_required(Json, "keywords", "tags", "sources"),
)

threads = Table(
    "amem_threads",
    tables,
    _key("scope", BigInteger),
    _key("digest", Text),
    *_required(AnyText, "name"),
    *_optional(AnyText, "project"),
    *_required(Json, "summaries", "excerpts"),
    *_required(Text, "summarizer"),
    *_required(Integer, "summary_budget"),
)

messages = Table(
    "amem_messages",
    tables,
    _key("scope", BigInteger),
    _key("seq", BigInteger),
    *_required(Text, "thread", "role", "state"),
    *_optional(Text, "id_digest"),
    *_required(BigInteger, "turn"),
    *_required(Time, "at", "stored_at"),
    *_required(Json, "body", "versions"),
    *_required(Integer, "summary_step"),
    *_required(Boolean, "opens_history", "has_secret"),
    Index("amem_messages_by_thread", "scope", "thread", "seq"),
    Index("amem_messages_by_state", "scope", "thread", "state", "seq"),
    Index("amem_messages_by_time", "scope", "at"),
    Index("amem_messages_by_secret", "scope", "thread", "has_secret", "seq"),
    Index("amem_messages_by_id", "scope", "id_digest", unique=True),
)

blocks = Table(
    "amem_blocks",
    tables,
    _key("scope", BigInteger),
    _key("name", Text),
    _key("number", Integer),
    *_required(AnyText, "text"),
    *_required(Integer, "size_limit"),
    *_required(Time, "at"),
    *_required(Boolean, "current", "by_model"),
    *_optional(AnyText, "project"),
    *_optional(BigInteger, "turn", "seq"),
)

documents = Table(
    "amem_documents",
    tables,
    _key("scope", BigInteger),
    _key("digest", Text),
    *_required(AnyText, "key", "title"),
)

pages = Table(
    "amem_pages",
    tables,
    _key("scope", BigInteger),
    _key("document", Text),
    _key("number", Integer),
    *_required(AnyText, "gist"),
    *_required(Boolean, "by_model"),
)

jobs = Table(
    "amem_jobs",
    tables,
    _key("scope", BigInteger),
    _key("kind", Text),
    _key("target", Text),
    *_required(BigInteger, "seq"),
    *_required(Boolean, "needs_llm", "failed"),
    *_required(Integer, "attempts"),
    *_required(Double, "queued_at", "scheduled_at", "due_at"),
    *_optional(AnyText, "error"),
    Index("amem_jobs_by_seq", "scope", "kind", "seq"),
    Index("amem_jobs_by_turn", "failed", "scope", "due_at"),
)

saved_indexes = Table(
    "amem_saved_indexes",
    tables,
    _key("scope", BigInteger),
    _key("part", Text),
    _key("piece", Integer),
    *_required(LargeBinary, "data"),
)

SCOPED = [table for table in tables.sorted_tables if "scope" in table.c]
