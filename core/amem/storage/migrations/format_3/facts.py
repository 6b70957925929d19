"""Facts can be pinned to the profile, and can expire."""

import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
    op.add_column("amem_facts", sa.Column("pinned", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("amem_facts", sa.Column("importance", sa.Integer, nullable=False, server_default="3"))
    op.add_column("amem_facts", sa.Column("expires", sa.Text))
    op.create_index("amem_facts_by_pin", "amem_facts", ["scope", "pinned"])
