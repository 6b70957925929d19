"""Recalled notes as text: in time order, with each day's date written once."""

from collections.abc import Iterable
from datetime import date

from amem.ports import TokenCounter
from amem.storage.rows import NoteRow
from amem.text.dates import spelled_day
from amem.text.quoting import entry, one_line

PAST = " (past, since replaced)"
_LONGEST_NAME = 80


def heading(day: date) -> str:
    return f"{spelled_day(day)}:\n"


def line(note: NoteRow, text: str, *, past: bool = False) -> str:
    who = one_line((note.speaker or note.role or "")[:_LONGEST_NAME])
    if note.document:
        who = f"{one_line(str(note.metadata.get('title', ''))[:_LONGEST_NAME])}, page {note.page}"
        text = text.strip()
    who = (who + PAST * past).strip()
    # The leading space marks an entry at no cost: it makes most names a single token.
    return f" {who}: {entry(text)}\n" if who else f"- {entry(text)}\n"


def under_headings(lines: Iterable[tuple[date, str]]) -> str:
    parts, current = [], None
    for day, text in lines:
        if day != current:
            parts.append(heading(current := day))
        parts.append(text)
    return "".join(parts).removesuffix("\n")


def tokens_of(note: NoteRow, count: TokenCounter) -> int:
    return count(line(note, note.content))
