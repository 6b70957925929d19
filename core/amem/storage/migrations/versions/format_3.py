"""Format 3. The tables change first, and then the steps in `migrations/format_3` bring old rows into line."""

from datetime import datetime

import sqlalchemy as sa
from alembic import context, op

from amem.storage.migrations.format_3 import facts, old_notes, secrets
from amem.storage.migrations.format_3.tables import rows, update
from amem.storage.paths import namespace_of

revision = "3"
down_revision = "2"


def upgrade() -> None:
    _change_tables()
    _change_indexes()
    # The backend deletes embedded Chroma's folder in this same migration.
    op.execute("DELETE FROM amem_pending_purges WHERE kind = 'chroma-folder'")
    op.execute("DELETE FROM amem_saved_indexes")
    op.execute("DELETE FROM amem_properties WHERE name = 'rules_owed'")
    # Earlier releases spent a job's attempts on an outage.
    op.execute(
        "UPDATE amem_jobs SET failed = false, attempts = 0 WHERE error LIKE 'the model call failed%' "
        "OR error LIKE 'the embedder %' OR error LIKE 'cannot load the embedding model%'"
    )
    if context.config.attributes["mask_secrets"]:
        secrets.mask_derived_text()
    secrets.mark_messages()
    facts.upgrade()
    _order_blocks()
    for note in rows("amem_notes", "scope id key", sa.column("role").startswith("saved")):
        update("amem_notes", {"namespace": namespace_of(note["key"])}, scope=note["scope"], id=note["id"])
    old_notes.upgrade()


def _change_tables() -> None:
    op.rename_table("amem_debts", "amem_pending_purges")
    op.alter_column("amem_messages", "place", new_column_name="state")
    op.drop_column("amem_facts", "doubted")
    for name in ("stamp", "llm_input_tokens", "llm_output_tokens"):
        op.add_column("amem_scopes", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    for table in ("amem_notes", "amem_facts", "amem_threads", "amem_blocks"):
        op.add_column(table, sa.Column("project", sa.Text))
    for name in ("opens_history", "has_secret"):
        op.add_column("amem_messages", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("amem_jobs", sa.Column("scheduled_at", sa.Double, nullable=False, server_default="0"))
    op.add_column("amem_facts", sa.Column("pinned", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("amem_facts", sa.Column("importance", sa.Integer, nullable=False, server_default="3"))
    op.add_column("amem_facts", sa.Column("expires", sa.Text))
    op.add_column("amem_blocks", sa.Column("seq", sa.BigInteger))
    op.add_column("amem_notes", sa.Column("namespace", sa.LargeBinary))
    op.create_table(
        "amem_commits",
        sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("version", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("stamp", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "amem_aliases",
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("nonce", sa.Text, primary_key=True),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
    )


def _change_indexes() -> None:
    op.drop_index("amem_messages_by_place", "amem_messages")
    op.create_index("amem_messages_by_state", "amem_messages", ["scope", "thread", "state", "seq"])
    op.create_index("amem_messages_by_secret", "amem_messages", ["scope", "thread", "has_secret", "seq"])
    op.create_index("amem_facts_by_pin", "amem_facts", ["scope", "pinned"])
    op.create_index("amem_messages_by_time", "amem_messages", ["scope", "at"])
    op.create_index("amem_notes_by_time", "amem_notes", ["scope", "at"])
    for name, columns, present in [
        ("amem_notes_by_successor", ["scope", "superseded_by"], "superseded_by"),
        ("amem_values_by_namespace", ["scope", "namespace"], "namespace"),
        ("amem_values_by_time", ["scope", "at", "id", "namespace"], "namespace"),
    ]:
        condition = sa.text(f"{present} IS NOT NULL")
        op.create_index(name, "amem_notes", columns, sqlite_where=condition, postgresql_where=condition)


def _order_blocks() -> None:
    """Give each block version the `seq` of the last note stored before it. Old stores record only its time."""
    for scope in {block["scope"] for block in rows("amem_blocks", "scope")}:
        notes = rows("amem_notes", "stored_at seq", scope=scope)
        stored = [(datetime.fromisoformat(note["stored_at"]), note["seq"]) for note in notes]
        for block in rows("amem_blocks", "at name number", scope=scope):
            written = datetime.fromisoformat(block["at"])
            seq = max((seq for stored_at, seq in stored if stored_at <= written), default=0)
            update("amem_blocks", {"seq": seq}, scope=scope, name=block["name"], number=block["number"])
