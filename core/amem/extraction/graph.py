"""Links and supersession between notes."""

from collections.abc import Collection, Iterable
from datetime import datetime

from amem._support.validation import Id, parse
from amem.errors import InvalidInputError, NotFoundError
from amem.extraction import records
from amem.storage.rows import NoteRow, RemovalRow, is_id, said_order
from amem.storage.scoped import ScopeData


def require(data: ScopeData, note_id: str) -> NoteRow:
    found = data.notes.first(id=note_id) if is_id(parse(Id, note_id, "a note's id")) else None
    if found is None:
        raise NotFoundError(f"this scope has no note with the id {note_id[:40]!r}")
    return found


class Graph:
    """Edits to several notes' links within one transaction. Every link is made and broken in both directions."""

    def __init__(self, data: ScopeData, ids: Iterable[str] = ()) -> None:
        self._data = data
        self._notes = {note.id: note for note in data.notes.scan(id__in=set(ids))}
        self._changed: dict[str, NoteRow] = {}
        self._resuperseded: set[str] = set()

    def get(self, note_id: str) -> NoteRow | None:
        if note_id not in self._notes:
            self._notes |= {note.id: note for note in self._data.notes.find(id=note_id)}
        return self._notes.get(note_id)

    def link(self, first_id: str, second_id: str, weight: float, most: int) -> bool:
        """Link two notes; a note that then has more than `most` links drops its weakest. True if the link is new."""
        first, second = self.get(first_id), self.get(second_id)
        if first is None or second is None or first is second:
            return False
        is_new = second.id not in first.links
        first.links[second.id] = second.links[first.id] = max(round(weight, 3), first.links.get(second.id, 0.0))
        for note in (first, second):
            self._changed[note.id] = note
            while len(note.links) > most:
                self.unlink(note, min(note.links, key=note.links.__getitem__))
        if is_new and second.id in first.links:
            older, newer = sorted((first, second), key=said_order)
            reinforce(older, newer.at.timestamp())
        return is_new

    def unlink(self, note: NoteRow, other_id: str) -> None:
        for holder, target in ((note, other_id), (self.get(other_id), note.id)):
            if holder is not None and holder.links.pop(target, None) is not None:
                self._changed[holder.id] = holder

    def propose_replacement(self, first_id: str, second_id: str) -> None:
        """Apply the model's claim that one of two notes supersedes the other, if allowed. The later one wins."""
        pair = [note for note in (self.get(first_id), self.get(second_id)) if note is not None]
        if len(pair) < 2 or first_id == second_id:
            return
        older, newer = sorted(pair, key=said_order)
        overrules_user = newer.role == "assistant" and older.role != "assistant"
        if not (older.supersession_fixed or older.superseded_by or overrules_user or self._leads_to(newer, older)):
            older.superseded_by = newer.id
            self._changed[older.id] = older
            self._resuperseded.add(older.id)

    def set_replacement(self, old: NoteRow, new: NoteRow | None) -> None:
        if new is not None and new.at < old.at:
            raise InvalidInputError("a note cannot be superseded by one that was said before it")
        if new is not None and self._leads_to(new, old):
            raise InvalidInputError("a note cannot be superseded by itself or by a note that it supersedes")
        old.superseded_by = new.id if new else None
        old.supersession_fixed = True
        self._changed[old.id] = old
        self._resuperseded.add(old.id)

    def save(self) -> None:
        columns = ("links", "superseded_by", "supersession_fixed", "strength", "reinforced_at")
        self._data.notes.save(self._changed.values(), *columns)
        records.follow_notes(self._data, self._resuperseded)

    def _leads_to(self, start: NoteRow, goal: NoteRow) -> bool:
        note: NoteRow | None = start
        while note is not None and note.id != goal.id:
            note = self.get(note.superseded_by) if note.superseded_by else None
        return note is not None


def supersede(data: ScopeData, id: str, by: str | None) -> NoteRow:
    """Mark a note as superseded by `by`, or as current if that is None. The model cannot overrule this."""
    graph, note = Graph(data), require(data, id)
    graph.set_replacement(note, None if by is None else require(data, by))
    graph.save()
    return note


def reinforce(note: NoteRow, when: float) -> None:
    note.strength += 1
    note.reinforced_at = max(note.reinforced_at, when)


def reorder(data: ScopeData, note: NoteRow, old_time: datetime) -> None:
    """Repair supersession after a note's time was corrected, so that no note is superseded by an earlier one."""
    affected = [note] if note.at > old_time else data.notes.find(superseded_by=note.id)
    for each in affected:
        successor = data.notes.first(id=each.superseded_by) if each.superseded_by else None
        if successor is None or successor.at >= each.at:
            continue
        while successor is not None and successor.at < each.at:
            successor = data.notes.first(id=successor.superseded_by) if successor.superseded_by else None
        each.superseded_by = successor.id if successor else None
        each.supersession_fixed = False
        data.notes.save([each], "superseded_by", "supersession_fixed")
        records.follow_notes(data, {each.id})


def remove(data: ScopeData, notes: Collection[NoteRow]) -> None:
    """Delete notes with their vectors, history and jobs, and leave nothing pointing at them."""
    successors = {note.id: note.superseded_by for note in notes}
    ids = list(successors)
    neighbors = {id for note in notes for id in note.links} - successors.keys()
    touched = {note.id: note for note in (*data.notes.find(superseded_by__in=ids), *data.notes.find(id__in=neighbors))}
    for note in touched.values():
        note.links = {id: weight for id, weight in note.links.items() if id not in successors}
        while note.superseded_by in successors:
            note.superseded_by = successors[note.superseded_by]
    data.notes.save(touched.values(), "links", "superseded_by")
    data.notes.delete(id__in=ids)
    if data.facts.first(superseded_by__in=ids):
        records.follow_notes(data, touched.keys())
    data.vectors.delete(id__in=ids)
    data.revisions.delete(note__in=ids)
    for kind in ("embed", "analyze"):
        data.jobs.delete(kind=kind, target__in=ids)
    data.removals.insert(RemovalRow(version=0, id=id) for id in ids)
