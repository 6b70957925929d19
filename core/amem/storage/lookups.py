"""Searches that the database runs over a scope's text, so that an edit need not read it all."""

from collections.abc import Collection, Iterator

from sqlalchemy import or_, select, type_coerce

from amem.storage import schema
from amem.storage.rows import MessageRow
from amem.storage.scoped import PAGE, ScopeData, first_seq_of

# With more ids than this, reading the candidates costs less than matching each id against each.
_MOST_IDS_MATCHED = 50

_notes, _revisions, _messages = schema.notes.c, schema.revisions.c, schema.messages.c


def notes_written_from(data: ScopeData, ids: Collection[str], since_version: int) -> set[str]:
    """The notes changed since that version which may have a revision with one of these notes among its sources."""
    revised = select(_notes.id).where(
        _notes.scope == data.scope.pk, _notes.version >= since_version, _notes.revision > 0
    )
    statement = select(_revisions.note).where(_revisions.scope == data.scope.pk, _revisions.note.in_(revised))
    if len(ids) <= _MOST_IDS_MATCHED:
        sources = type_coerce(_revisions.sources, schema.AnyText)
        statement = statement.where(or_(*(sources.contains(id, autoescape=True) for id in ids)))
    return set(data.connection.scalars(statement))


def tool_traffic(data: ScopeData, tools: Collection[str], since_version: int) -> list[MessageRow]:
    """The calls and results since that version, in order, of the threads that may have used one of these tools."""
    body = type_coerce(_messages.body, schema.AnyText)
    is_traffic = or_(_messages.role == "tool", (_messages.role == "assistant") & body.contains('"tool_calls"'))
    recent = [_messages.scope == data.scope.pk, _messages.seq >= first_seq_of(since_version), is_traffic]
    names_one = or_(*(body.contains(f'"{name}"') for name in tools))
    threads = select(_messages.thread).where(*recent, names_one).correlate(None)
    return data.messages.matching(*recent, _messages.thread.in_(threads), order="seq")


def notes_saying(data: ScopeData, spellings: Collection[str]) -> Iterator[str]:
    """The speaker and content of some of the notes in which one of these occurs, as a word or within one."""
    holds = [
        column.icontains(each, autoescape=True) for column in (_notes.content, _notes.speaker) for each in spellings
    ]
    statement = select(_notes.speaker, _notes.content).where(_notes.scope == data.scope.pk, or_(*holds))
    for speaker, content in data.connection.execute(statement.limit(PAGE)).all():
        yield f"{speaker or ''}\n{content}"
