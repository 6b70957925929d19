"""What forgetting, pruning, merging and saved values need: the order of blocks, aliases, namespaces and indexes."""

import json
import re
from datetime import datetime

import sqlalchemy as sa
from alembic import op

_ESCAPED = re.compile("\uffff([0-9a-f]{4})")
_PAGE = 500


def upgrade() -> None:
    op.create_table(
        "amem_aliases",
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("nonce", sa.Text, primary_key=True),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
    )
    op.add_column("amem_blocks", sa.Column("seq", sa.BigInteger))
    op.add_column("amem_notes", sa.Column("namespace", sa.LargeBinary))
    _order_blocks(op.get_bind())
    _fill_namespaces(op.get_bind())
    op.create_index("amem_messages_by_time", "amem_messages", ["scope", "at"])
    op.create_index("amem_notes_by_time", "amem_notes", ["scope", "at"])
    for name, columns, present in [
        ("amem_notes_by_successor", ["scope", "superseded_by"], "superseded_by"),
        ("amem_values_by_namespace", ["scope", "namespace"], "namespace"),
        ("amem_values_by_time", ["scope", "at", "id", "namespace"], "namespace"),
    ]:
        condition = sa.text(f"{present} IS NOT NULL")
        op.create_index(name, "amem_notes", columns, sqlite_where=condition, postgresql_where=condition)


def _order_blocks(connection: sa.Connection) -> None:
    """Clocks are all that an old store has: a block follows the last note that was stored before it."""
    notes = sa.text("SELECT stored_at, seq FROM amem_notes WHERE scope = :scope")
    blocks = sa.text("SELECT at, name, number FROM amem_blocks WHERE scope = :scope")
    update = sa.text("UPDATE amem_blocks SET seq = :seq WHERE scope = :scope AND name = :name AND number = :number")
    for scope in connection.scalars(sa.text("SELECT DISTINCT scope FROM amem_blocks")).all():
        stored = [(datetime.fromisoformat(at), seq) for at, seq in connection.execute(notes, {"scope": scope})]
        for at, name, number in connection.execute(blocks, {"scope": scope}).all():
            written = datetime.fromisoformat(at)
            seq = max((seq for stored_at, seq in stored if stored_at <= written), default=0)
            connection.execute(update, {"seq": seq, "scope": scope, "name": name, "number": number})


def _fill_namespaces(connection: sa.Connection) -> None:
    values = sa.text("SELECT scope, id, key FROM amem_notes WHERE key LIKE 'value:[%' AND role LIKE 'saved%'")
    update = sa.text("UPDATE amem_notes SET namespace = :namespace WHERE scope = :scope AND id = :id")
    rows = connection.execute(values).all()
    for start in range(0, len(rows), _PAGE):
        page = rows[start : start + _PAGE]
        connection.execute(
            update, [{"namespace": _namespace(key), "scope": scope, "id": id} for scope, id, key in page]
        )


def _namespace(key: str) -> bytes | None:
    try:
        path = json.loads(_ESCAPED.sub(lambda match: chr(int(match[1], 16)), key).removeprefix("value:"))
        labels = [label.encode("utf-8", "surrogatepass") for label in path[:-1]]
    except (ValueError, AttributeError):  # a note whose key only looks like a value's
        return None
    return b"".join(label.replace(b"\0", b"\0\1") + b"\0\0" for label in labels)[:1000]
