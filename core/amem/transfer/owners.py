"""Which scope each of a file's records goes to, and whether that would put several users in one."""

from collections import defaultdict

from amem._support import validation
from amem.errors import InvalidInputError
from amem.transfer import shapes

# Claude's conversations and its memory name the same account in two ways.
_OTHER_SPELLING = {"account.uuid": "account_uuid", "account_uuid": "account.uuid"}


class Owners:
    def __init__(self, scope: str | None, split_by: str | None) -> None:
        """`scope` takes every record, or with `split_by` those that have no owner."""
        self._scope = scope
        self._split_by = split_by
        self._users: dict[str, set[str]] = defaultdict(set)
        self._by_conversation: dict[str | int, set[str]] = defaultdict(set)
        self._is_field_seen = False

    @property
    def most_users_in_a_scope(self) -> int:
        return max(map(len, self._users.values()), default=0)

    def note_owner(self, record: object, unnamed: int) -> None:
        """Logs often name the user only on the user's own lines. `unnamed` is the conversation where none is named."""
        conversation = _conversation_of(record, unnamed)
        if conversation is not None:
            named = map(self._named_by, [record, *_messages_of(record)])
            self._by_conversation[conversation].update(filter(None, named))

    def scope_of(self, record: object, user: object, unnamed: int | None = None) -> str:
        scope = self._named_by(record)
        owners: set[str] = set()
        if scope is None and self._split_by and unnamed is not None:
            conversation = _conversation_of(record, unnamed)
            owners = set() if conversation is None else self._by_conversation[conversation]
            scope = next(iter(owners)) if len(owners) == 1 else None
        self._is_field_seen |= scope is not None
        scope = scope or self._scope
        if scope is None:
            shared = f", and its conversation has {len(owners):,} owners" if owners else ""
            raise InvalidInputError(
                f"it has no {self._split_by!r} to split by{shared}; "
                "give it that field, or name one scope for all such entries, whoever they belong to"
            )
        if isinstance(user, str | int) and user != "":
            self._users[scope].add(str(user))
        return scope

    def check_field_was_seen(self) -> None:
        """A misspelled field would put everyone in the scope for the rest."""
        if self._split_by and not self._is_field_seen:
            raise InvalidInputError(f"none of its entries has a field {self._split_by!r} to split by")

    def _named_by(self, record: object) -> str | None:
        field = self._split_by
        if field is None:
            return None
        value = _at(record, field)
        if value is None and field in _OTHER_SPELLING:
            value = _at(record, _OTHER_SPELLING[field])
        if value in (None, ""):
            return None
        return validation.name(str(value) if type(value) is int else value, f"its {field}")


def _conversation_of(record: object, unnamed: int) -> str | int | None:
    """Its thread's name, or else a number that stands for its list of messages. None for a note with no thread."""
    record = shapes.from_pair(record)
    if not isinstance(record, dict):
        return None
    fields = shapes.fields_of(record)
    if thread := shapes.take_thread(fields):
        return thread
    if _messages_of(record):
        return shapes.take_name(fields, ["id"]) or id(record)
    return unnamed if shapes.is_message(fields) else None


def _messages_of(record: object) -> list[object]:
    messages = shapes.fields_of(record).get("messages") if isinstance(record, dict) else None
    return messages if isinstance(messages, list) else []


def _at(record: object, field: str) -> object:
    for name in field.split("."):
        record = record.get(name) if isinstance(record, dict) else None
    return record
