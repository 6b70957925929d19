"""`prune`: removes every scope's old conversations, and what was derived from them."""

from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from amem._support.concurrency import paced
from amem._support.ports import TokenCounter
from amem.errors import InvalidInputError
from amem.forgetting import purge
from amem.forgetting.forget import remove_by_provenance
from amem.forgetting.selection import Removal, with_their_turns
from amem.indexes.vectors import Vectors
from amem.storage import lookups, transcripts
from amem.storage.database import Database
from amem.storage.scoped import ScopeData
from amem.types import Pruned

_SHORTEST_RETENTION = timedelta(days=1)


def prune(
    vectors: Vectors,
    count: TokenCounter,
    before: datetime,
    *,
    dry_run: bool = False,
    progress: Callable[[int, int], object] | None = None,
    stop: Callable[[], bool] | None = None,
) -> Pruned:
    """Remove every scope's conversations from before that time, and what was derived from them.

    Each scope is one transaction, so other writers get in between, and a run that is cut short can be repeated. The
    worker passes `stop`. It calls this often, so it rewrites a large file only after it has removed something.
    """
    _check(vectors.db, before)
    names = lookups.scopes_with_old_text(vectors.db, before)
    totals = Counter(scopes=0, notes=0, messages=0, facts=0)
    for done, name in enumerate(paced(names), 1):
        if stop and stop():
            return Pruned(**totals, pending=purge.finish(vectors.db, rewrite=False), dry_run=dry_run)
        totals.update(_prune_scope(vectors, count, name, before, dry_run))
        if progress:
            progress(done, len(names))
    pending = purge.finish(vectors.db, rewrite=not dry_run, whatever_the_size=stop is None or totals["scopes"] > 0)
    return Pruned(**totals, pending=pending, dry_run=dry_run)


def _prune_scope(vectors: Vectors, count: TokenCounter, scope: str, before: datetime, dry_run: bool) -> dict[str, int]:
    with vectors.db.read(scope) as data:
        if not (lookups.old_notes(data, before) or _old_text(data, before).messages):
            return {}  # without taking the write lock
    with vectors.db.write(scope) as data:
        removal, facts = _old_text(data, before), data.facts.count(supported=True)
        if not (removal.notes or removal.messages):
            return {}  # another process came first
        _keep_lasting_facts(data, {note.id for note in removal.notes})
        reset = remove_by_provenance(data, removal, count, is_old=True)
        for thread in {row.thread for row in removal.messages}:
            if data.messages.first(thread=thread, state__not="forgotten") is None:
                transcripts.drop_thread(data, thread)
        purge.record_pending(data, vectors.db, vectors.indexes)
        facts -= data.facts.count(supported=True)
        data.changed = not dry_run
    if not dry_run:
        vectors.indexes.note_change(scope)
        vectors.embed_or_queue(scope, reset)
    return {"scopes": 1, "notes": len(removal.notes), "messages": len(removal.messages), "facts": facts}


def _check(db: Database, before: datetime) -> None:
    """Refuse a cutoff that is not in the past, or that is under a day old and would remove every conversation.

    An idle store may be pruned to nothing, but not by a time such as "now" that would do so to any store.
    """
    age = datetime.now(UTC) - before
    if age <= timedelta(0) or (age < _SHORTEST_RETENTION and lookups.has_only_old_text(db, before)):
        raise InvalidInputError(
            "pruning everything before that time would remove every conversation in the store; "
            "give an earlier time, or use erase() to remove users"
        )


def _old_text(data: ScopeData, before: datetime) -> Removal:
    removal = with_their_turns(data, lookups.old_notes(data, before), lookups.old_messages(data, before))
    # A system message that is still in force belongs to the part of its conversation that stays.
    going = Counter(row.thread for row in removal.messages)
    removal.messages = [
        row
        for row in removal.messages
        if (row.role, row.state) != ("system", "window")
        or going[row.thread] == data.messages.count(thread=row.thread, state__not="forgotten")
    ]
    return removal


def _keep_lasting_facts(data: ScopeData, old: set[str]) -> None:
    """Drop the `old` notes from the sources of the facts that must survive pruning.

    Those are the caller's facts, and the facts that a newer note supports too.
    """
    lasting = []
    for fact in data.facts.find(author__not="recognizer"):
        newer = [id for id in fact.sources if id not in old]
        is_callers = fact.author == "caller"
        cited = {*fact.sources, *(id for revision in fact.history for id in revision["sources"])}
        if old.isdisjoint(cited) or not (newer or is_callers):
            continue
        *earlier, current = fact.history
        if is_callers or not set(newer) <= set(current["sources"]):  # it was said again, as it stands
            current["shown"] = []
        # The model's earlier wordings were written from the old notes.
        fact.history = [each for each in earlier if each["author"] == "caller" or old.isdisjoint(each["sources"])]
        fact.history.append(current)
        for revision in fact.history:
            revision["sources"] = [id for id in revision["sources"] if id not in old] or newer[:1]
        fact.sources = newer
        lasting.append(fact)
    data.facts.save(lasting, "sources", "history")
