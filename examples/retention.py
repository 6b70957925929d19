"""A retention rule for all users, and one user's request to see and to delete their data."""

import io
import tempfile
from datetime import UTC, datetime, timedelta

from amem import AgenticMemory, Message

RETENTION = timedelta(days=90)


def chat(memory: AgenticMemory, user: str, thread: str, said: str, days_ago: int) -> None:
    at = datetime.now(UTC) - timedelta(days=days_ago)
    exchange = [Message(role="user", content=said, at=at), Message(role="assistant", content="Thank you.", at=at)]
    memory.scope(user).thread(thread).append(exchange)


with tempfile.TemporaryDirectory() as folder, AgenticMemory(folder) as memory:
    chat(memory, "ada", "ticket-1", "My parcel went to my old flat in Leeds.", days_ago=400)
    chat(memory, "ada", "ticket-2", "The lamp arrived with a broken shade.", days_ago=3)
    chat(memory, "bo", "ticket-3", "Please cancel my order of candles.", days_ago=200)
    ada = memory.scope("ada")
    ada.add_fact("Ada is a trade customer", pinned=True)

    # Run this daily, or let the worker do it with Settings(retention_days=90).
    cutoff = datetime.now(UTC) - RETENTION
    plan = memory.prune(before=cutoff, dry_run=True)
    print(f"Would remove {plan.messages} messages of {plan.scopes} users")
    memory.prune(before=cutoff)
    print("Ada's conversations:", list(ada.threads()))
    print("Ada's facts:", [fact.text for fact in ada.facts()])

    # Ada asks for a copy of her data, and then for its deletion.
    ada.export(copy := io.StringIO())
    print("Her copy has the recent ticket:", "broken shade" in copy.getvalue())
    erased = memory.erase(["ada"])
    print(f"Erased {erased.messages} messages. Still on disk: {erased.pending or 'nothing'}")
