"""Threads whose names hold a forgotten phrase. What was said in them stays, under a new name."""

from amem.forgetting.phrase import Phrase
from amem.storage import queue
from amem.storage.rows import digest
from amem.storage.scoped import ScopeData


def rename_threads(data: ScopeData, phrase: Phrase) -> list[str]:
    """Returns the new names."""
    names = {name for (name,) in data.threads.values("name")}
    names |= {name for (name,) in data.notes.values("thread") if name}
    renamed = []
    for name in sorted(filter(phrase.found_in, names)):
        renamed.append(f"thread-{data.next_seq():x}")
        _rename(data, name, renamed[-1])
    return renamed


def _rename(data: ScopeData, old: str, new: str) -> None:
    notes = data.notes.find(thread=old)
    for note in notes:
        note.thread = new
    data.notes.save(notes, "thread")
    messages = data.messages.find(thread=digest(old))
    for row in messages:
        row.thread = digest(new)
        # A sub-agent's messages are known by its parent's name.
        if "id" in row.body and row.id_digest == data.message_digest(old, row.body["id"]):
            row.id_digest = data.message_digest(new, row.body["id"])
    data.messages.save(messages, "thread", "id_digest")
    data.threads.set({"digest": digest(new), "name": new}, digest=digest(old))
    job = data.jobs.first(kind="summarize", target=digest(old))
    if job is not None:
        data.jobs.delete(kind="summarize", target=job.target)
        queue.enqueue(data, "summarize", [digest(new)], needs_llm=job.needs_llm)
