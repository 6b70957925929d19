"""Upgrades what migrations cannot reach: earlier releases' exports, and their tombstones of Claude's memory."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from amem.conversation import transcript
from amem.extraction import graph, records, rules, writing
from amem.extraction.writing import NoteWriter, Replaced
from amem.storage.migrations.format_3 import bounded_links, holds_credential, without_thinking
from amem.storage.rows import FactRow, MessageRow, NoteRow, RevisionRow
from amem.storage.scoped import ScopeData
from amem.transfer.products import Part


class Upgrade:
    """Upgrades one export of version 1 or 2 as it is read. Fields that its version lacks get their rows' defaults."""

    def __init__(self, version: int) -> None:
        self._is_old = version < 3
        self._had_thinking: set[str] = set()

    def record(self, record: dict[str, Any]) -> dict[str, Any]:
        """The record with today's field names."""
        if self._is_old and "place" in record:
            record["state"] = record.pop("place")
        return record

    def row(self, row: object) -> None:
        """Upgrade, in place, a row whose types have been checked."""
        match row if self._is_old else None:
            case MessageRow() as message:
                message.has_secret = holds_credential(message.body)
            case NoteRow() as note:
                note.links = bounded_links(note.links)
                if note.role == "assistant" and without_thinking(note.content) != note.content:
                    note.content = without_thinking(note.content)
                    note.keywords = writing.local_keywords(note.content)
                    self._had_thinking.add(note.id)
            case RevisionRow() as revision if revision.note in self._had_thinking:
                revision.content = without_thinking(revision.content)

    def finish(self, writer: NoteWriter, data: ScopeData, restored: Collection[str]) -> None:
        """Run the steps that need the `restored` notes stored: fill in tool calls, find rules and update facts."""
        if not self._is_old:
            return
        notes = sorted(data.notes.scan(id__in=restored), key=lambda note: note.seq)
        copies = []
        for note in notes:
            if note.role == "tool" and not note.call and (result := data.messages.first(seq=note.message or 0)):
                # In version 1, only the transcript has the call that a tool's note answers.
                call = transcript.answered_by(data, result)
                note.call = data.mask(transcript.as_noted(call))
                data.notes.save([note], "call")
                if transcript.is_memory_result(result.as_message(), call):
                    copies.append(note)
        if copies:  # such a result repeats stored text, and forgetting the original would miss it
            graph.remove(data, copies)
            writer.invalidate(data, Replaced(notes=copies))
        with_rules = {id for (sources,) in data.facts.values("sources", kind="rule", supported=True) for id in sources}
        rules.recognize(data, [note for note in notes if note.id not in with_rules])
        records.follow_notes(data, {note.id for note in notes if note.superseded_by})


def tombstone_lines_by_text(data: ScopeData, part: Part, stored: list[FactRow]) -> None:
    """Keep out the lines of Claude's memory that were imported in format 2, and then forgotten.

    Their keys were their positions under their headings, and a tombstone is only a hash of the key. The `stored` lines
    show how far a heading's lines have moved since. If none is left, any line from that position on may be the one.
    """
    stored_keys = {fact.text: fact.key or "" for fact in stored}
    shifts: dict[str, set[int]] = defaultdict(set)
    new = {}
    for fact in part.facts if part.positions else ():
        heading, position = part.positions[fact.key or ""]
        stored_key = stored_keys.get(data.mask(fact.text))
        if stored_key is None:
            new[fact.key or ""] = heading, position
        elif stored_key.startswith(f"claude:{heading}:"):
            shifts[heading].add(int(stored_key.rpartition(":")[2]) - position)
    for key, (heading, position) in new.items():
        old_positions = [position + shift for shift in shifts[heading]] or range(1, position + 1)
        if data.tombstoned(data.key_tombstone(f"claude:{heading}:{each}") for each in old_positions):
            data.add_tombstones([data.key_tombstone(key)])
