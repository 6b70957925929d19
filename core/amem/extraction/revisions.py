"""A note's history. The first revision is stored only once the note changes."""

from datetime import UTC, datetime

from amem.storage.rows import NoteRow, RevisionRow
from amem.storage.scoped import ScopeData
from amem.types import Cause, Revision

CALLERS_CAUSES = ("added", "corrected")


def _snapshot(note: NoteRow, cause: Cause, at: datetime) -> RevisionRow:
    return RevisionRow(
        note=note.id,
        number=note.revision,
        cause=cause,
        at=at,
        content=note.content,
        keywords=note.keywords,
        tags=note.tags,
        context=note.context,
        sources=note.sources,
    )


def record(data: ScopeData, before: NoteRow, after: NoteRow, cause: Cause, keep: int) -> None:
    """Number `after` as the next revision and store it. The caller saves the note itself."""
    after.revision = before.revision + 1
    first = [_snapshot(before, "added", before.stored_at)] if before.revision == 0 else []
    data.revisions.insert([*first, _snapshot(after, cause, datetime.now(UTC))])
    if after.revision >= keep:
        stored = list(data.revisions.values("number", "cause", note=after.id, order="number"))
        # Forgetting falls back on the caller's latest version, so that one always stays, as does the first.
        fallback = max(number for number, cause in stored if cause in CALLERS_CAUSES)
        spare = [number for number, _ in stored[1:] if number != fallback]
        data.revisions.delete(note=after.id, number__in=spare[: max(len(stored) - keep, 0)])


def history(data: ScopeData, note: NoteRow) -> list[Revision]:
    return [
        Revision(
            number=row.number,
            cause=row.cause,
            at=row.at,
            content=row.content,
            keywords=row.keywords,
            tags=row.tags,
            context=row.context,
            sources=list(dict.fromkeys(id for source in row.sources for id in source["notes"])),
        )
        for row in data.revisions.find("number", note=note.id) or [_snapshot(note, "added", note.stored_at)]
    ]
