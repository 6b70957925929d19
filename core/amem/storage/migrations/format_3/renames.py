"""The table of debts is now that of pending purges."""

from alembic import op


def upgrade() -> None:
    op.rename_table("amem_debts", "amem_pending_purges")
