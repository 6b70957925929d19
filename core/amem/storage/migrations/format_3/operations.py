"""Versions get stamps, tokens are counted apart, jobs outlast outages and clock steps, and debts are pending purges."""

import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
    op.rename_table("amem_debts", "amem_pending_purges")
    # The backend deletes embedded Chroma's folder in this same migration.
    op.execute("DELETE FROM amem_pending_purges WHERE kind = 'chroma-folder'")
    op.execute("DELETE FROM amem_saved_indexes")

    for name in ("stamp", "llm_input_tokens", "llm_output_tokens"):
        op.add_column("amem_scopes", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    op.create_table(
        "amem_commits",
        sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("version", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("stamp", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )

    op.add_column("amem_jobs", sa.Column("scheduled_at", sa.Double, nullable=False, server_default="0"))
    # Earlier releases spent a job's attempts on an outage.
    op.execute(
        "UPDATE amem_jobs SET failed = false, attempts = 0 WHERE error LIKE 'the model call failed%' "
        "OR error LIKE 'the embedder %' OR error LIKE 'cannot load the embedding model%'"
    )
