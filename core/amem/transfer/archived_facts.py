"""Reading the facts of an export into a scope that may have some of them already."""

from collections.abc import Collection

from amem._support import validation
from amem.errors import InvalidInputError
from amem.extraction import given, records
from amem.storage.facts import FactRow
from amem.storage.rows import digest, is_id
from amem.storage.scoped import ScopeData


def check(fact: FactRow) -> None:
    validation.text(fact.text, "a fact's text", given.LONGEST_TEXT)
    validation.metadata(fact.metadata)
    if not is_id(fact.id) or not fact.history or fact.history[-1]["text"] != fact.text:
        raise InvalidInputError("a fact's id or history was changed")
    if fact.author != "caller" and not fact.sources:
        raise InvalidInputError("a fact has lost its sources")
    for revision in fact.history:
        revision["at"] = validation.moment(revision["at"], "the time of a fact's revision").isoformat()


def restore(data: ScopeData, facts: list[FactRow], notes: Collection[str]) -> list[FactRow]:
    """Store the facts that the scope lacks. `notes` are the exported notes that it now has, with the same content."""
    known: set[object] = set()
    for id, key_digest, text, sources in data.facts.values("id", "key_digest", "text", "sources"):
        known.update([id, key_digest or id, (text, *sources[:1]) if sources else id])
    new: dict[str, FactRow] = {}
    for fact in facts:
        fact.key_digest = None if fact.key is None else digest(fact.key)
        is_known = not known.isdisjoint([fact.id, fact.key_digest, (fact.text, *fact.sources[:1])])
        if not is_known and all(id in notes for id in fact.sources):
            known.update([fact.id, fact.key_digest or fact.id])
            fact.seq, fact.vector = data.next_seq(), None
            new[fact.id] = fact
    for fact in new.values():
        _mend_references(fact, new)
    data.facts.insert(new.values())
    records.queue_embedding(data, list(new.values()))
    return list(new.values())


def _mend_references(fact: FactRow, new: dict[str, FactRow]) -> None:
    """Drop what points at a fact that was left out, or in a circle."""
    fact.links = [id for id in fact.links if id in new and fact.id in new[id].links]
    fact.contradicts = [id for id in fact.contradicts if id in new and fact.id in new[id].contradicts]
    seen, successor = {fact.id}, fact.superseded_by
    while successor in new and successor not in seen:
        seen.add(successor)
        successor = new[successor].superseded_by
    if fact.superseded_by not in new or successor == fact.id:
        fact.superseded_by = None
