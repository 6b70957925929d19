"""A message's `place` is called `state`, messages get two marks, and a core block can belong to a project."""

import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
    op.drop_index("amem_messages_by_place", "amem_messages")
    op.alter_column("amem_messages", "place", new_column_name="state")
    op.create_index("amem_messages_by_state", "amem_messages", ["scope", "thread", "state", "seq"])
    for name in ("opens_history", "has_secret"):
        op.add_column("amem_messages", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("amem_blocks", sa.Column("project", sa.Text))
