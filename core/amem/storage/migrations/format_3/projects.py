"""Notes, facts and threads can belong to a project. What was stored before belongs to none."""

import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
    for table in ("amem_notes", "amem_facts", "amem_threads"):
        op.add_column(table, sa.Column("project", sa.Text))
