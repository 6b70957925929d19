"""Format 1."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    properties = op.create_table(
        "amem_properties",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
    )
    op.create_table(
        "amem_tombstones",
        sa.Column("digest", sa.Text, primary_key=True),
    )
    op.create_table(
        "amem_scopes",
        sa.Column("pk", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("generation", sa.BigInteger, nullable=False),
        sa.Column("epoch", sa.BigInteger, nullable=False),
        sa.Column("llm_calls", sa.BigInteger, nullable=False),
        sa.Column("llm_failures", sa.BigInteger, nullable=False),
        sa.Column("llm_tokens", sa.BigInteger, nullable=False),
        sa.Column("lease", sa.Text),
        sa.Column("lease_until", sa.Double, nullable=False),
        sa.Column("served_at", sa.Double, nullable=False),
    )
    op.create_index("amem_scopes_by_digest", "amem_scopes", ["digest"], unique=True)
    op.create_table(
        "amem_notes",
        sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("seq", sa.BigInteger, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("content", sa.Text, nullable=False),
        sa.Column("context", sa.Text, nullable=False),
        sa.Column("key", sa.Text),
        sa.Column("speaker", sa.Text),
        sa.Column("role", sa.Text),
        sa.Column("thread", sa.Text),
        sa.Column("message_id", sa.Text),
        sa.Column("key_digest", sa.Text),
        sa.Column("superseded_by", sa.Text),
        sa.Column("document", sa.Text),
        sa.Column("at", sa.Text, nullable=False),
        sa.Column("stored_at", sa.Text, nullable=False),
        sa.Column("metadata", sa.Text, nullable=False),
        sa.Column("keywords", sa.Text, nullable=False),
        sa.Column("tags", sa.Text, nullable=False),
        sa.Column("given", sa.Text, nullable=False),
        sa.Column("sources", sa.Text, nullable=False),
        sa.Column("links", sa.Text, nullable=False),
        sa.Column("periods", sa.Text, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("analyzed", sa.Boolean, nullable=False),
        sa.Column("supersession_fixed", sa.Boolean, nullable=False),
        sa.Column("strength", sa.Double, nullable=False),
        sa.Column("reinforced_at", sa.Double, nullable=False),
        sa.Column("message", sa.BigInteger),
        sa.Column("turn", sa.BigInteger),
        sa.Column("page", sa.Integer),
    )
    op.create_index("amem_notes_by_key", "amem_notes", ["scope", "key_digest"], unique=True)
    op.create_index("amem_notes_by_message", "amem_notes", ["scope", "message"])
    op.create_index("amem_notes_by_page", "amem_notes", ["scope", "document", "page"])
    op.create_index("amem_notes_by_seq", "amem_notes", ["scope", "seq"], unique=True)
    op.create_index("amem_notes_by_version", "amem_notes", ["scope", "version"])
    op.create_table(
        "amem_vectors",
        sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("dimensions", sa.Integer, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_index("amem_vectors_by_version", "amem_vectors", ["scope", "version", "id"])
    op.create_table(
        "amem_removals",
        sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("version", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("id", sa.Text, primary_key=True),
    )
    op.create_table(
        "amem_revisions",
        sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("note", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("at", sa.Text, nullable=False),
        sa.Column("content", sa.Text, nullable=False),
        sa.Column("context", sa.Text, nullable=False),
        sa.Column("keywords", sa.Text, nullable=False),
        sa.Column("tags", sa.Text, nullable=False),
        sa.Column("sources", sa.Text, nullable=False),
    )
    op.create_table(
        "amem_threads",
        sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("summaries", sa.Text, nullable=False),
        sa.Column("excerpts", sa.Text, nullable=False),
        sa.Column("summarizer", sa.Text, nullable=False),
        sa.Column("summary_budget", sa.Integer, nullable=False),
    )
    op.create_table(
        "amem_messages",
        sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("seq", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("thread", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("place", sa.Text, nullable=False),
        sa.Column("id_digest", sa.Text),
        sa.Column("turn", sa.BigInteger, nullable=False),
        sa.Column("at", sa.Text, nullable=False),
        sa.Column("stored_at", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("versions", sa.Text, nullable=False),
        sa.Column("summary_step", sa.Integer, nullable=False),
    )
    op.create_index("amem_messages_by_id", "amem_messages", ["scope", "id_digest"], unique=True)
    op.create_index("amem_messages_by_place", "amem_messages", ["scope", "thread", "place", "seq"])
    op.create_index("amem_messages_by_thread", "amem_messages", ["scope", "thread", "seq"])
    op.create_table(
        "amem_blocks",
        sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("size_limit", sa.Integer, nullable=False),
        sa.Column("at", sa.Text, nullable=False),
        sa.Column("current", sa.Boolean, nullable=False),
        sa.Column("by_model", sa.Boolean, nullable=False),
        sa.Column("turn", sa.BigInteger),
    )
    op.create_table(
        "amem_documents",
        sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("title", sa.Text, nullable=False),
    )
    op.create_table(
        "amem_pages",
        sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("document", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("gist", sa.Text, nullable=False),
        sa.Column("by_model", sa.Boolean, nullable=False),
    )
    op.create_table(
        "amem_jobs",
        sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("target", sa.Text, primary_key=True),
        sa.Column("seq", sa.BigInteger, nullable=False),
        sa.Column("needs_llm", sa.Boolean, nullable=False),
        sa.Column("failed", sa.Boolean, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("queued_at", sa.Double, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("error", sa.Text),
    )
    op.create_index("amem_jobs_by_due", "amem_jobs", ["scope", "failed", "due_at"])
    op.create_index("amem_jobs_by_seq", "amem_jobs", ["scope", "kind", "seq"])
    random_names = {"salt": secrets.token_hex(16), "store_id": secrets.token_hex(8)}
    op.bulk_insert(properties, [{"name": name, "value": f'"{value}"'} for name, value in random_names.items()])
