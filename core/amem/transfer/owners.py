"""Chooses the scope of each of a file's records, and refuses to put several users in one by accident."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache

from amem._support.validation import Name, parse
from amem.errors import InvalidInputError

# The fields that say whose a record is, as `_plain` spells them.
_USER_FIELDS = {
    f"{person}{suffix}"
    for person in ("user", "enduser", "customer", "member", "patient")
    for suffix in ("", "id", "uuid", "name", "email")
} | {
    f"{person}{suffix}"
    for person in ("account", "client", "employee", "guest", "owner", "player", "student", "tenant", "visitor")
    for suffix in ("id", "uuid")
}
# These objects hold what was said or looked up, which may name any user.
_CONTENTS = {"content", "mapping", "args", "arguments", "output", "artifact"}


class Owners:
    """Assigns records to scopes. `scope` takes every record, or with `split_by` those that have no owner."""

    def __init__(self, scope: str | None, split_by: str | None, *, group: bool) -> None:
        self._scope = scope
        self._split_by = split_by
        self._group = group
        self._by_conversation: dict[Hashable, set[str]] = defaultdict(set)
        self._is_field_seen = False
        #: Of the records that go to `scope`, the values of each field that names a user, and its path in the file.
        self._users: dict[str, set[str]] = defaultdict(set)
        self._paths: dict[str, str] = {}
        #: The wrappers of those records, by `id()`. They are read last, since a user may be named after the list.
        self._wrappers: dict[int, object] = {}

    def note_owners(self, conversation: Hashable, records: Iterable[object]) -> None:
        """Record the owners that a conversation's records name. Logs often name the user only on the user's lines."""
        self._by_conversation[conversation].update(filter(None, map(self._named_by, records)))

    def scope_of(
        self, record: object, conversation: Hashable = None, messages: Iterable[object] = (), *, wrapper: object = None
    ) -> str:
        """The scope for a record: the owner that it, its wrapper or its conversation names, or else the default.

        `messages` are those that the record holds, and `wrapper` is the object that holds the record.
        """
        owners = self._by_conversation.get(conversation, set())
        owner = self._named_by(record) or self._named_by(wrapper) or (next(iter(owners)) if len(owners) == 1 else None)
        if owner is not None:
            self._is_field_seen = True
            return owner
        if self._scope is None:
            shared = f", and its conversation has {len(owners):,} owners" if owners else ""
            raise InvalidInputError(
                f"it has no {self._split_by!r} to split by{shared}; "
                "give it that field, or name one scope for all such entries"
            )
        for each in (record, *messages):
            self._note_users(each)
        self._wrappers[id(wrapper)] = wrapper
        return self._scope

    def check(self) -> None:
        """Raise if no record has the `split_by` field, or if several users would share a scope without `group`.

        Call this once the whole file is read.
        """
        for wrapper in self._wrappers.values():
            self._note_users(wrapper)
        if self._split_by and not self._is_field_seen:
            raise InvalidInputError(f"none of its entries has a field {self._split_by!r} to split by")
        field = max(self._users, key=lambda each: len(self._users[each]), default=None)
        if field is None or len(self._users[field]) < 2 or self._group:
            return
        path = self._paths[field]
        raise InvalidInputError(
            f"it holds what {len(self._users[field]):,} users said, which must not go into one scope; give each a "
            f"scope with --split-by {path}, or with AgenticMemory.import_file(split_by={path!r}). "
            "If they share one memory, say so with --group (group=True)"
        )

    def _note_users(self, record: object) -> None:
        named = list(_users_in(record))
        fields = [(_plain(path), path, user) for path, user in named]
        if len(named) == 1:  # records may name their users in different ways
            fields.append(("", *named[0]))
        for field, path, user in fields:
            self._users[field].add(user)
            self._paths.setdefault(field, path)

    def _named_by(self, record: object) -> str | None:
        value = _lookup(record, _plain(self._split_by)) if self._split_by else None
        if value in (None, ""):
            return None
        return parse(Name, str(value) if type(value) is int else value, f"its {self._split_by}")


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    """Normalize a field's name, so that user_id, userId, "User ID" and user.id are equal."""
    return "".join(filter(str.isalnum, name.lower()))


def _lookup(record: object, field: str) -> object:
    for name, value in record.items() if isinstance(record, dict) else ():
        plain = _plain(name)
        if plain and field.startswith(plain):
            found = value if field == plain else _lookup(value, field.removeprefix(plain))
            if found is not None:
                return found
    return None


def _users_in(record: object, path: str = "", parent: str = "", levels_left: int = 3) -> Iterator[tuple[str, str]]:
    """The path and the value of each field that names a user, by itself or with its `parent`, as in user.id."""
    for name, value in record.items() if isinstance(record, dict) and levels_left else ():
        field = _plain(name)
        names_a_user = field in _USER_FIELDS or parent + field in _USER_FIELDS
        if isinstance(value, dict) and field not in _CONTENTS:
            yield from _users_in(value, f"{path}{name}.", field, levels_left - 1)
        elif names_a_user and isinstance(value, str | int | float) and str(value).strip():
            yield f"{path}{name}", str(value).strip()
