"""Reads the notes or facts that an index has not seen yet."""

from collections.abc import Iterator
from typing import TypeVar

from amem._support.concurrency import paced
from amem.storage.facts import FactRow
from amem.storage.rows import NoteRow
from amem.storage.scoped import PAGE, Rows

R = TypeVar("R", NoteRow, FactRow)


def changed_since(rows: Rows[R], version: int) -> Iterator[R]:
    """In the order of storing."""
    # Asked to order them, the database walks the whole scope. That pays only if they are too many to hold at once.
    few = rows.find(limit=PAGE, version__above=version) if version else None
    if few is None or len(few) == PAGE:
        yield from rows.scan("seq", version__above=version)
        return
    yield from paced(sorted(few, key=lambda row: row.seq))
