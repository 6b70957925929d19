"""A message's `place` is now its `state`, and the table of debts is that of pending purges."""

from alembic import op


def upgrade() -> None:
    op.drop_index("amem_messages_by_place", "amem_messages")
    op.execute("ALTER TABLE amem_messages RENAME COLUMN place TO state")
    op.create_index("amem_messages_by_state", "amem_messages", ["scope", "thread", "state", "seq"])
    op.rename_table("amem_debts", "amem_pending_purges")
