"""A message's `place` is called `state`, messages get two marks, and a core block can belong to a project."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from amem.storage.schema import Json
from amem.text.secrets import masked_value


def upgrade() -> None:
    op.drop_index("amem_messages_by_place", "amem_messages")
    op.alter_column("amem_messages", "place", new_column_name="state")
    op.create_index("amem_messages_by_state", "amem_messages", ["scope", "thread", "state", "seq"])
    for name in ("opens_history", "has_secret"):
        op.add_column("amem_messages", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("amem_blocks", sa.Column("project", sa.Text))
    _mark_secrets()
    op.create_index("amem_messages_by_secret", "amem_messages", ["scope", "thread", "has_secret", "seq"])


def holds_credential(body: dict[str, Any]) -> bool:
    said = [body.get("content"), body.get("tool_calls")]
    return bool(masked_value(said) != said)


def _mark_secrets() -> None:
    columns = [sa.column("scope"), sa.column("seq"), sa.column("body", Json()), sa.column("has_secret", sa.Boolean)]
    messages, connection = sa.table("amem_messages", *columns), op.get_bind()
    bodies = connection.execute(sa.select(*columns[:3]), execution_options={"stream_results": True})
    for scope, seq in [(scope, seq) for scope, seq, body in bodies if holds_credential(body)]:
        connection.execute(messages.update().filter_by(scope=scope, seq=seq).values(has_secret=True))
