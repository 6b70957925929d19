"""The keywords, tags and context that a model gave a note, in all its revisions. They fall back on earlier ones."""

from collections.abc import Iterable
from itertools import groupby

from amem.forgetting.withdrawal import Sources, Withdrawal
from amem.indexes import vectors
from amem.storage import lookups, queue
from amem.storage.rows import FIELDS, RevisionRow
from amem.storage.scoped import ScopeData


def withdraw(data: ScopeData, withdrawal: Withdrawal) -> list[str]:
    reached: dict[str, list[int]] = {}
    fallbacks: dict[str, RevisionRow] = {}
    for id, group in groupby(_candidates(data, withdrawal), key=lambda revision: revision.note):
        history = list(group)
        numbers = [each.number for each in history if withdrawal.reaches(_written(each), _sources(each))]
        if numbers:
            reached[id] = numbers
        if history[-1].number in numbers:
            fallbacks[id] = next(each for each in reversed(history) if each.number not in numbers)
    for id, numbers in reached.items():
        data.revisions.delete(note=id, number__in=numbers)
    notes = data.notes.find("seq", id__in=fallbacks)
    for note in notes:
        for name in (*FIELDS, "sources"):
            if name not in note.given:
                setattr(note, name, getattr(fallbacks[note.id], name))
        note.revision += 1
        note.analyzed = False
    data.notes.save(notes)
    vectors.discard(data, list(fallbacks))
    queue.enqueue(data, "analyze", [note.id for note in notes], needs_llm=True)
    return [note.id for note in notes]


def _sources(revision: RevisionRow) -> Sources:
    return Sources(notes=[id for source in revision.sources for id in source["notes"]])


def _written(revision: RevisionRow) -> str:
    values = [getattr(revision, name) for source in revision.sources for name in source["fields"]]
    return "\n".join(value if isinstance(value, str) else "\n".join(value) for value in values)


def _candidates(data: ScopeData, withdrawal: Withdrawal) -> Iterable[RevisionRow]:
    """Whole histories, in order. An edit follows the chain of sources as far as its words were passed on."""
    if not withdrawal.is_edit:
        return data.revisions.scan("note number")
    found: list[RevisionRow] = []
    # A corrected note keeps its own history, which shows what it said before.
    seen = set(withdrawal.sources.notes)
    carriers = set(seen)
    while carriers:
        citing = lookups.notes_written_from(data, carriers, withdrawal.since_version) - seen
        seen |= citing
        histories = data.revisions.find("note number", note__in=citing)
        found += histories
        carriers = {each.note for each in histories if withdrawal.is_carried_by(_written(each))}
    return found
