"""A memory as mem0's `get_all` returns it. It is a statement that a model has already drawn out, and so a fact."""

from datetime import UTC, datetime
from typing import Any

from pydantic import Field

from amem.extraction import given
from amem.storage.rows import digest
from amem.transfer.accounts.parts import Part, Shape, shaped, time_of
from amem.transfer.times import DateOrder

_KEPT_AS_METADATA = {"user_id", "agent_id", "app_id", "run_id", "role", "updated_at", "expiration_date"}


class _Memory(Shape):
    id: str = ""
    memory: str
    user_id: str | None = None
    agent_id: str | None = None
    app_id: str | None = None
    run_id: str | None = None
    actor_id: str | None = None
    role: str | None = None
    created_at: Any = None
    updated_at: Any = None
    expiration_date: Any = None
    categories: list[str] = Field(default_factory=list)
    metadata: dict[str, Any] = Field(default_factory=dict)


def read(record: object, order: DateOrder | None) -> Part:
    memory = shaped(_Memory, record)
    expires = time_of(memory.expiration_date, order)
    if expires and expires.date() < datetime.now(UTC).date():
        return Part()  # mem0 no longer shows it either
    about = {"source": "mem0"} | memory.model_dump(include=_KEPT_AS_METADATA, exclude_none=True)
    fact = given.draft(
        memory.memory,
        at=time_of(memory.created_at or memory.updated_at, order),
        key=f"mem0:{memory.id or digest(memory.memory)}",
        speaker=memory.actor_id,
        tags=memory.categories,
        metadata=about | memory.metadata,
    )
    return Part(user=memory.user_id, facts=[fact])
