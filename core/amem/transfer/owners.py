"""Which scope each of a file's records goes to, and whether that would put several users in one."""

from collections import defaultdict

from amem import validation
from amem.errors import InvalidInputError

# Claude's conversations and its memory name the same account in two ways.
_OTHER_SPELLING = {"account.uuid": "account_uuid", "account_uuid": "account.uuid"}


class Owners:
    def __init__(self, scope: str | None, split_by: str | None) -> None:
        """`scope` takes every record, or with `split_by` those that lack that field."""
        self._scope = scope
        self._split_by = split_by
        self._users: dict[str, set[str]] = defaultdict(set)
        self._is_field_seen = False

    @property
    def most_users_in_a_scope(self) -> int:
        return max(map(len, self._users.values()), default=0)

    def scope_of(self, record: object, user: object) -> str:
        scope = self._named_by(record, self._split_by) if self._split_by else None
        self._is_field_seen |= scope is not None
        scope = scope or self._scope
        if scope is None:
            raise InvalidInputError(f"it has no {self._split_by!r} to split by; name a scope for such entries")
        if isinstance(user, str | int) and user != "":
            self._users[scope].add(str(user))
        return scope

    def check_field_was_seen(self) -> None:
        """A misspelled field would put everyone in the scope for the rest."""
        if self._split_by and not self._is_field_seen:
            raise InvalidInputError(f"none of its entries has a field {self._split_by!r} to split by")

    def _named_by(self, record: object, field: str) -> str | None:
        value = _at(record, field)
        if value is None and field in _OTHER_SPELLING:
            value = _at(record, _OTHER_SPELLING[field])
        if value in (None, ""):
            return None
        return validation.name(str(value) if type(value) is int else value, f"its {field}")


def _at(record: object, field: str) -> object:
    for name in field.split("."):
        record = record.get(name) if isinstance(record, dict) else None
    return record
