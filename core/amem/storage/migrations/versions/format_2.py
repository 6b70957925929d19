"""Format 2. It spells out its own tables, so that later code cannot change it."""

import json
import time

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

_RESULTS = sa.text(
    "SELECT n.scope, n.id, n.seq, m.thread, m.seq, m.body FROM amem_notes n "
    "LEFT JOIN amem_messages m ON m.scope = n.scope AND m.seq = n.message WHERE n.role = 'tool'"
)
_REPLIES_BEFORE = sa.text(
    "SELECT body FROM amem_messages WHERE scope = :scope AND thread = :thread AND seq < :seq AND role = 'assistant' "
    "ORDER BY seq DESC LIMIT 20"
)
_SET_CALL = sa.text('UPDATE amem_notes SET "call" = :call WHERE scope = :scope AND id = :id')
_QUEUE_EMBEDDING = sa.text(
    "INSERT INTO amem_jobs (scope, kind, target, seq, needs_llm, failed, attempts, queued_at, due_at) "
    "VALUES (:scope, 'embed', :id, :seq, :no, :no, 0, :now, :now) ON CONFLICT DO NOTHING"
)


def upgrade() -> None:
    _record_pending_purges()
    op.drop_index("amem_jobs_by_due", "amem_jobs")
    op.create_index("amem_jobs_by_turn", "amem_jobs", ["failed", "scope", "due_at"])
    # Format 1 names this column in each read and write of a scope. So a process of that release which is still
    # running gets an error, where it would otherwise forget only what format 1 knew of.
    op.drop_column("amem_scopes", "served_at")
    _add_calls()
    _add_facts()
    op.create_table(
        "amem_saved_indexes",
        sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("part", sa.Text, primary_key=True),
        sa.Column("piece", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )


def _record_pending_purges() -> None:
    debts = op.create_table(
        "amem_debts",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("kind", sa.Text, nullable=False),
    )
    # Format 1 did not record what forgetting left behind.
    signs = ["amem_tombstones", "amem_removals"]
    connection = op.get_bind()
    if connection.dialect.name == "sqlite":
        # An erased scope may leave no sign, and this file is rewritten right after the migration, so any use counts.
        signs += ["amem_scopes", "amem_properties WHERE name = 'embedder'"]
    if any(connection.exec_driver_sql(f"SELECT 1 FROM {sign} LIMIT 1").first() for sign in signs):
        op.bulk_insert(debts, [{"id": 0, "kind": "database"}])


def _add_calls() -> None:
    """A tool's note holds the call that it answers, and is embedded again with it."""
    op.add_column("amem_notes", sa.Column("call", sa.Text, nullable=False, server_default="null"))
    connection = op.get_bind()
    results = [
        (scope, id, seq, thread, position, json.loads(body or "{}").get("tool_call_id"))
        for scope, id, seq, thread, position, body in connection.execute(_RESULTS)
    ]
    for scope, id, seq, thread, position, call_id in results:
        connection.execute(_QUEUE_EMBEDDING, {"scope": scope, "id": id, "seq": seq, "no": False, "now": time.time()})
        if call_id is None:
            continue
        replies = connection.scalars(_REPLIES_BEFORE, {"scope": scope, "thread": thread, "seq": position}).all()
        calls = (call for body in replies for call in json.loads(body).get("tool_calls", []))
        call = next((call for call in calls if call["id"] == call_id), None)
        if call:
            kept = json.dumps({"name": call["name"], "args": call["args"]}, ensure_ascii=False)
            connection.execute(_SET_CALL, {"call": kept, "scope": scope, "id": id})


def _add_facts() -> None:
    op.create_table(
        "amem_facts",
        sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("seq", sa.BigInteger, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("topic", sa.Text, nullable=False),
        sa.Column("at", sa.Text, nullable=False),
        sa.Column("stored_at", sa.Text, nullable=False),
        sa.Column("speaker", sa.Text),
        sa.Column("key", sa.Text),
        sa.Column("key_digest", sa.Text),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("supported", sa.Boolean, nullable=False),
        sa.Column("doubted", sa.Boolean, nullable=False),
        sa.Column("sources", sa.Text, nullable=False),
        sa.Column("links", sa.Text, nullable=False),
        sa.Column("contradicts", sa.Text, nullable=False),
        sa.Column("superseded_by", sa.Text),
        sa.Column("tags", sa.Text, nullable=False),
        sa.Column("metadata", sa.Text, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("history", sa.Text, nullable=False),
        sa.Column("vector", sa.LargeBinary),
    )
    op.create_index("amem_facts_by_seq", "amem_facts", ["scope", "seq"], unique=True)
    op.create_index("amem_facts_by_key", "amem_facts", ["scope", "key_digest"], unique=True)
    op.create_index("amem_facts_by_version", "amem_facts", ["scope", "version"])
    op.create_index("amem_facts_by_kind", "amem_facts", ["scope", "kind", "seq"])
    op.add_column("amem_notes", sa.Column("read_for_facts", sa.Boolean, nullable=False, server_default=sa.false()))
    # The opening that finds this mark looks for standing rules in the old notes, and then drops it.
    op.execute(
        "INSERT INTO amem_properties (name, value) SELECT 'rules_owed', 'true' WHERE EXISTS (SELECT 1 FROM amem_notes)"
    )
