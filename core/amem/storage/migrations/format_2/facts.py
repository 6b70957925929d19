"""The table of facts."""

import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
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
