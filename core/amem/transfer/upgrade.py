"""Brings the records of an earlier release's export to today's format, as the migrations do for a store."""

from collections.abc import Collection
from typing import Any

from amem.conversation import calls
from amem.extraction import rules
from amem.storage.scoped import ScopeData


class Upgrade:
    """The upgrade of one export. Fields that its version lacks have their rows' defaults."""

    def __init__(self, version: int) -> None:
        self._version = version

    def record(self, record: dict[str, Any]) -> dict[str, Any]:
        """The record with today's field names."""
        if self._version < 3 and "place" in record:
            record["state"] = record.pop("place")
        return record

    def row(self, row: object) -> None:
        """Change, in place, a row whose types have been checked."""

    def finish(self, data: ScopeData, restored: Collection[str]) -> None:
        """Add what can be found only once the notes with the `restored` ids are stored."""
        if self._version > 1:
            return
        # In version 1, only the transcript has the call that a tool's note answers, and there are no rules.
        for note in data.notes.find(id__in=restored, role="tool"):
            for result in data.messages.find(seq=note.message or 0):
                note.call = data.mask(calls.as_noted(calls.answered_by(data, result)))
                data.notes.save([note], "call")
        rules.recognize(data, sorted(data.notes.scan(id__in=restored), key=lambda note: note.seq))
