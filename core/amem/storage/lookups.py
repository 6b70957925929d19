"""Searches that the database runs so that amem need not read a whole scope: for edits, pruning and saved values."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Text, exists, func, or_, select, type_coerce

from amem.storage import schema
from amem.storage.database import Database
from amem.storage.paths import LONGEST_SORTABLE, sortable
from amem.storage.rows import INDEXED, UNINDEXED, MessageRow, NoteRow
from amem.storage.scoped import PAGE, ScopeData, first_seq_of

# With more ids than this, reading the candidates costs less than matching each id against each.
_MOST_IDS_MATCHED = 50

# Times are stored as ISO text with their own offsets, so SQL compares them only to within a day, and Python exactly.
_LARGEST_OFFSET = timedelta(days=1)

_notes, _revisions, _messages, _scopes = schema.notes.c, schema.revisions.c, schema.messages.c, schema.scopes.c
# Passages of documents and saved values are notes too, and so is knowledge that the application added with no sign of
# who said it or where. Those are kept however old they are.
_IS_SPEECH = or_(_notes.role.is_not(None), _notes.speaker.is_not(None), _notes.thread.is_not(None))
_WAS_SAID = _IS_SPEECH & _notes.document.is_(None) & _notes.namespace.is_(None)

#: This byte sorts after every namespace that starts with the bytes before it, since UTF-8 has no such byte.
LAST = b"\xff"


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


def _may_be_before(column: ColumnElement[Any], moment: datetime) -> ColumnElement[bool]:
    return type_coerce(column, Text) < (moment + _LARGEST_OFFSET).astimezone(UTC).isoformat()


def _old_notes(scope: Any, before: datetime) -> list[ColumnElement[bool]]:
    return [_notes.scope == scope, _may_be_before(_notes.at, before), _WAS_SAID]


def _old_messages(scope: Any, before: datetime) -> list[ColumnElement[bool]]:
    return [_messages.scope == scope, _may_be_before(_messages.at, before), _messages.state != "forgotten"]


def scopes_with_old_text(db: Database, before: datetime) -> list[str]:
    """The names of the scopes with conversations before that time. Some may only have text up to two days newer."""
    has_old = [exists().where(*conditions(_scopes.pk, before)) for conditions in (_old_notes, _old_messages)]
    with db.transaction(write=False) as connection:
        return list(connection.scalars(select(_scopes.name).where(or_(*has_old)).order_by(_scopes.pk)))


def has_only_old_text(db: Database, before: datetime) -> bool:
    """Whether the store has conversations, and all of them were before that time."""
    may_be_newer = ~_may_be_before(_notes.at, before - 2 * _LARGEST_OFFSET)
    with db.transaction(write=False) as connection:
        with connection.execute(select(_notes.at).where(_WAS_SAID, may_be_newer)) as recent:
            if any(at >= before for (at,) in recent):
                return False
        return connection.execute(select(_notes.id).where(_WAS_SAID).limit(1)).first() is not None


def old_notes(data: ScopeData, before: datetime) -> list[NoteRow]:
    return [note for note in data.notes.matching(*_old_notes(data.scope.pk, before)) if note.at < before]


def old_messages(data: ScopeData, before: datetime) -> list[int]:
    """The `seq` of each message from before that time that is not forgotten."""
    statement = select(_messages.seq, _messages.at).where(*_old_messages(data.scope.pk, before))
    return [seq for seq, at in data.connection.execute(statement) if at < before]


def _values(data: ScopeData) -> list[ColumnElement[bool]]:
    return [_notes.scope == data.scope.pk, _notes.namespace.is_not(None), _notes.role.in_([INDEXED, UNINDEXED])]


def newest_values(
    data: ScopeData,
    prefix: Sequence[str],
    fields: Mapping[str, Any],
    before: tuple[datetime, str] | None,
    limit: int | None,
) -> Sequence[Any]:
    """The time, id and key of the values under a prefix, newest first, from the time and id `before`.

    A prefix that is cut short, or one of the `fields` deeper within a value, lets through some that do not match.
    """
    start = sortable(prefix)
    # As a range, the prefix would make the database sort every value under it.
    statement = select(_notes.at, _notes.id, _notes.key).where(*_values(data))
    if start:
        statement = statement.where(func.substr(_notes.namespace, 1, len(start), type_=_notes.namespace.type) == start)
    for name, value in fields.items():
        spelled = json.dumps({name: value}, ensure_ascii=False)[1:-1]
        statement = statement.where(type_coerce(_notes.metadata, schema.AnyText).contains(spelled, autoescape=True))
    if before:
        statement = statement.where(_notes.at <= before[0], or_(_notes.at < before[0], _notes.id < before[1]))
    return data.connection.execute(statement.order_by(_notes.at.desc(), _notes.id.desc()).limit(limit)).all()


def next_namespace(data: ScopeData, start: bytes, end: bytes) -> tuple[bytes, list[str]] | None:
    """The first namespace in a range, and keys that spell it. One that is cut short may stand for several."""
    statement = select(_notes.namespace, _notes.key).where(*_values(data))
    in_range = statement.where(_notes.namespace >= start, _notes.namespace < end).order_by(_notes.namespace)
    first = data.connection.execute(in_range.limit(1)).first()
    if first is None:
        return None
    is_cut = len(first.namespace) == LONGEST_SORTABLE
    rows = data.connection.execute(statement.where(_notes.namespace == first.namespace)).all() if is_cut else [first]
    return first.namespace, [row.key for row in rows]
