"""Reading a scope's notes, facts or threads, a page at a time."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

from amem._support import validation
from amem.errors import NotFoundError
from amem.extraction.given import checked_kind
from amem.storage.database import Database
from amem.storage.rows import is_id
from amem.storage.scoped import PAGE
from amem.types import Fact, FactKind, Note


def notes(
    db: Database, scope: str, limit: int | None, after: str | None, role: str | None, thread: str | None
) -> Iterator[Note]:
    wanted = {"role": role, "thread": thread}
    where = {name: validation.name(value, name) for name, value in wanted.items() if value is not None}
    first, size = _seq_of(db, scope, "notes", after), _page_size(limit)

    def pages(seq: int) -> Iterator[Note]:
        while True:
            with db.read(scope) as data:
                page = data.notes.find("seq", size, seq__above=seq, **where)
            yield from (note.as_note(scope) for note in page)
            if len(page) < size:
                return
            seq = page[-1].seq

    return islice(pages(first), limit)


def facts(
    db: Database, scope: str, kind: FactKind | None, limit: int | None, after: str | None, *, held_back: bool
) -> Iterator[Fact]:
    where = {} if kind is None else {"kind": checked_kind(kind)}
    first, size = _seq_of(db, scope, "facts", after), _page_size(limit)

    def pages(seq: int) -> Iterator[Fact]:
        while True:
            with db.read(scope) as data:
                page = data.facts.find("seq", size, seq__above=seq, supported=not held_back, **where)
            yield from (fact.as_fact(scope) for fact in page if fact.superseded_by is None)
            if len(page) < size:
                return
            seq = page[-1].seq

    return islice(pages(first), limit)


def profile(db: Database, scope: str, project: str | None) -> list[Fact]:
    """With no `project`, the pinned facts of all projects."""
    project, now = validation.optional_name(project, "project"), datetime.now(UTC)
    with db.read(scope) as data:
        pinned = data.facts.find("seq", pinned=True)
    return [fact.as_fact(scope) for fact in pinned if fact.stands(project or fact.project, now)]


def threads(db: Database, scope: str) -> Iterator[str]:
    page = [""]
    while page:
        with db.read(scope) as data:
            page = data.thread_names(after=page[-1])
        yield from page


def _page_size(limit: int | None) -> int:
    return PAGE if limit is None else min(validation.whole_number(limit, "limit") + 1, PAGE)


def _seq_of(db: Database, scope: str, table: str, id: str | None) -> int:
    if id is None:
        return 0
    validation.name(id, "after, the id of the last one read,")
    if is_id(id):
        with db.read(scope) as data:
            for (seq,) in list(getattr(data, table).values("seq", id=id)):
                return int(seq)
    raise NotFoundError(f"after must be the id of one of this scope's {table}, and {id[:40]!r} is not")
