"""A tool's note holds the call that it answers, and its vectors follow its fields."""

import json
import time

import sqlalchemy as sa
from alembic import op

_RESULTS = sa.text(
    "SELECT n.scope, n.id, n.seq, m.thread, m.seq, m.body FROM amem_notes n "
    "LEFT JOIN amem_messages m ON m.scope = n.scope AND m.seq = n.message WHERE n.role = 'tool'"
)
_REPLIES_BEFORE = sa.text(
    "SELECT body FROM amem_messages WHERE scope = :scope AND thread = :thread AND seq < :seq AND role = 'assistant' "
    "ORDER BY seq DESC LIMIT 20"
)
_SET_CALL = sa.text('UPDATE amem_notes SET "call" = :call WHERE scope = :scope AND id = :id')
_QUEUE_EMBEDDING = sa.text(
    "INSERT INTO amem_jobs (scope, kind, target, seq, needs_llm, failed, attempts, queued_at, due_at) "
    "VALUES (:scope, 'embed', :id, :seq, :no, :no, 0, :now, :now) ON CONFLICT DO NOTHING"
)


def upgrade() -> None:
    op.add_column("amem_notes", sa.Column("call", sa.Text, nullable=False, server_default="null"))
    connection = op.get_bind()
    results = [
        (scope, id, seq, thread, position, json.loads(body or "{}").get("tool_call_id"))
        for scope, id, seq, thread, position, body in connection.execute(_RESULTS)
    ]
    for scope, id, seq, thread, position, call_id in results:
        connection.execute(_QUEUE_EMBEDDING, {"scope": scope, "id": id, "seq": seq, "no": False, "now": time.time()})
        if call_id is None:
            continue
        replies = connection.scalars(_REPLIES_BEFORE, {"scope": scope, "thread": thread, "seq": position}).all()
        calls = (call for body in replies for call in json.loads(body).get("tool_calls", []))
        call = next((call for call in calls if call["id"] == call_id), None)
        if call:
            kept = json.dumps({"name": call["name"], "args": call["args"]}, ensure_ascii=False)
            connection.execute(_SET_CALL, {"call": kept, "scope": scope, "id": id})
