"""Storing, revising and removing facts."""

import secrets
from collections.abc import Collection, Sequence, Set
from datetime import UTC, datetime

from amem.storage import queue
from amem.storage.rows import (
    Author,
    FactRevision,
    FactRow,
    Importance,
    NoteRow,
    RemovalRow,
    importance_of,
    is_id,
    successor_by_notes,
)
from amem.storage.scoped import ScopeData
from amem.types import Cause, FactKind, Revision


def draft(text: str, kind: FactKind, author: Author, sources: Sequence[NoteRow]) -> FactRow:
    """A fact that is not yet stored. It takes its time and its speaker from its first source."""
    now = datetime.now(UTC)
    return FactRow(
        id=secrets.token_hex(8),
        text=text,
        kind=kind,
        author=author,
        at=sources[0].at if sources else now,
        stored_at=now,
        speaker=sources[0].speaker if sources else None,
        project=sources[0].project if sources else None,
        sources=[note.id for note in sources],
    )


def pin(fact: FactRow, importance: Importance = Importance.CORE) -> None:
    fact.pinned = True
    fact.importance = importance_of(fact.text, importance)


def insert(data: ScopeData, facts: Sequence[FactRow], shown: Sequence[str] = ()) -> None:
    for fact in facts:
        fact.superseded_by = _successor_by_notes(data, fact)
        fact.seq = data.next_seq()
        fact.history = [_snapshot(fact, "added", shown)]
    data.facts.insert(facts)
    queue_embedding(data, facts)


def revise(data: ScopeData, fact: FactRow, cause: Cause, keep: int, shown: Sequence[str] = ()) -> None:
    """Save a changed fact as its next revision. Beyond `keep` revisions, the oldest after the first is dropped."""
    last = fact.history[-1]
    if (last["text"], last["topic"]) != (fact.text, fact.topic):
        fact.vector = None
        queue_embedding(data, [fact])
    fact.revision += 1
    revision = _snapshot(fact, cause, shown)
    if cause != "evolved" and set(last["sources"]) <= set(fact.sources) and not fact.key:
        revision["sources"] = last["sources"]  # not the notes that only repeated it, which it can do without
    if last["text"] == fact.text:
        revision["shown"] = last["shown"]
    fact.history.append(revision)
    if len(fact.history) > keep:
        del fact.history[1]
    data.facts.save([fact])


def add_sources(data: ScopeData, fact: FactRow, notes: Sequence[NoteRow]) -> None:
    """Add the notes that repeat a fact to its sources."""
    new = [note for note in notes if note.id not in fact.sources]
    if not new:
        return
    fact.sources += [note.id for note in new]
    if fact.kind == "rule":  # of two rules that disagree, the one asked for last holds
        fact.at = max(fact.at, *(note.at for note in new))
    data.facts.save([fact], "sources", "at")


def supersede(data: ScopeData, old: FactRow, new: FactRow, keep: int) -> None:
    old.superseded_by = new.id
    revise(data, old, "replaced", keep)


def follow_notes(data: ScopeData, note_ids: Set[str]) -> None:
    """Update the supersession of the facts that cite these notes, after the notes were superseded or restored."""
    if not note_ids:
        return
    citing = [id for id, sources in data.facts.values("id", "sources") if not note_ids.isdisjoint(sources)]
    facts = data.facts.find(id__in=citing)
    replacing_facts = {id for (id,) in data.facts.values("id", id__in={fact.superseded_by for fact in facts} - {None})}
    facts = [fact for fact in facts if fact.superseded_by not in replacing_facts]
    for fact in facts:
        fact.superseded_by = _successor_by_notes(data, fact)
    data.facts.save(facts, "superseded_by")


def _successor_by_notes(data: ScopeData, fact: FactRow) -> str | None:
    columns = ("role", "content", "superseded_by", "supersession_fixed")
    sources = data.notes.values(*columns, id__in=fact.sources, order="seq")
    return successor_by_notes(
        list(sources), is_protected=fact.author == "caller" or fact.importance == Importance.SAFETY
    )


def queue_embedding(data: ScopeData, facts: Sequence[FactRow]) -> None:
    queue.enqueue(data, "embed", [fact.id for fact in facts if fact.supported], needs_llm=False)


def remove(data: ScopeData, facts: Collection[FactRow]) -> None:
    """Delete facts with their jobs, and leave nothing pointing at them. What they replaced is current again."""
    if not facts:
        return
    successors = {fact.id: fact.superseded_by for fact in facts}
    ids = list(successors)
    related = {id for fact in facts for id in (*fact.links, *fact.contradicts)}
    touched = {fact.id: fact for fact in (*data.facts.find(superseded_by__in=ids), *data.facts.find(id__in=related))}
    for fact in touched.values():
        fact.links = [id for id in fact.links if id not in successors]
        fact.contradicts = [id for id in fact.contradicts if id not in successors]
        while fact.superseded_by in successors:
            fact.superseded_by = successors[fact.superseded_by]
    data.facts.save(touched.values(), "links", "contradicts", "superseded_by")
    data.facts.delete(id__in=ids)
    data.add_tombstones(data.key_tombstone(fact.key) for fact in facts if fact.key)
    data.jobs.delete(kind="embed", target__in=ids)
    data.removals.insert(RemovalRow(version=0, id=id) for id in ids)


def find(data: ScopeData, id: object) -> FactRow | None:
    return data.facts.first(id=id) if is_id(id) else None


def history(fact: FactRow) -> list[Revision]:
    return [
        Revision(
            number=revision["number"],
            cause=revision["cause"],
            at=datetime.fromisoformat(revision["at"]),
            content=revision["text"],
            keywords=[],
            tags=revision["tags"],
            context=revision["topic"],
            sources=revision["sources"],
        )
        for revision in fact.history
    ]


def _snapshot(fact: FactRow, cause: Cause, shown: Sequence[str]) -> FactRevision:
    return FactRevision(
        number=fact.revision,
        cause=cause,
        at=datetime.now(UTC).isoformat(),
        author=fact.author,
        text=fact.text,
        topic=fact.topic,
        tags=list(fact.tags),
        sources=list(fact.sources),
        shown=list(shown),
    )
