"""Saved indexes. A scope gets its own when it is next searched."""

import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
    op.create_table(
        "amem_saved_indexes",
        sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("part", sa.Text, primary_key=True),
        sa.Column("piece", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
