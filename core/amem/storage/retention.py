"""Finding old conversations, across scopes and within one, by the indexes on `at`.

Times are stored as ISO text with their own offsets, so the database compares them only to within a day, and the exact
comparison is made here.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Text, exists, or_, select, type_coerce

from amem.storage import schema
from amem.storage.database import Database
from amem.storage.rows import NoteRow
from amem.storage.scoped import ScopeData

_LARGEST_OFFSET = timedelta(days=1)
_notes, _messages, _scopes = schema.notes.c, schema.messages.c, schema.scopes.c
# Passages of documents and saved values are notes too, and so is knowledge that the application added with no sign of
# who said it or where. Those are kept however old they are.
_IS_SPEECH = or_(_notes.role.is_not(None), _notes.speaker.is_not(None), _notes.thread.is_not(None))
_WAS_SAID = _IS_SPEECH & _notes.document.is_(None) & _notes.namespace.is_(None)


def _may_be_before(column: ColumnElement[Any], moment: datetime) -> ColumnElement[bool]:
    return type_coerce(column, Text) < (moment + _LARGEST_OFFSET).astimezone(UTC).isoformat()


def _old_notes(scope: Any, before: datetime) -> list[ColumnElement[bool]]:
    return [_notes.scope == scope, _may_be_before(_notes.at, before), _WAS_SAID]


def _old_messages(scope: Any, before: datetime) -> list[ColumnElement[bool]]:
    return [_messages.scope == scope, _may_be_before(_messages.at, before), _messages.state != "forgotten"]


def scopes_with_old_text(db: Database, before: datetime) -> list[str]:
    """Some of these may only have text that is up to two days newer."""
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
    """Their `seq`."""
    statement = select(_messages.seq, _messages.at).where(*_old_messages(data.scope.pk, before))
    return [seq for seq, at in data.connection.execute(statement) if at < before]
