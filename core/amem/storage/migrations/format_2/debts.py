"""The record of deleted bytes that are still on disk."""

import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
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
