"""Moving all of one scope's rows into another, within a transaction that holds both."""

import re
from collections.abc import Iterator, Mapping
from itertools import count

from sqlalchemy import Text, bindparam, select, type_coerce, update

from amem._support import validation
from amem.storage import schema
from amem.storage.rows import USAGE
from amem.storage.scoped import ScopeData, first_seq_of, in_pages

# These tables only serve caches, which the account builds for itself.
_LEFT_BEHIND = ("amem_removals", "amem_saved_indexes", "amem_commits")
_HOLD_A_SEQ = ("seq", "turn", "message")
_HOLD_IDS = ("id", "note", "target", "links", "sources", "contradicts", "superseded_by", "history")
_ID = re.compile(r"[A-Za-z0-9]+")
_ROOM_FOR_A_SUFFIX = len("-merged-999999")


def names_to_try(name: str, longest: int = validation.MAX_NAME) -> Iterator[str]:
    """Candidate names for something that moves into a scope: `name`, `name-merged`, `name-merged-2` and so on."""
    yield name
    start = name[: longest - _ROOM_FOR_A_SUFFIX]
    yield f"{start}-merged"
    yield from (f"{start}-merged-{number}" for number in count(2))


def move(guest: ScopeData, account: ScopeData) -> None:
    """Move all of the guest's rows into the account, and drop the guest's scope.

    No name, key or id may clash. The guest's rows keep their order, and follow all of the account's.
    """
    shift = first_seq_of(account.scope.version)
    account.scope.version += guest.scope.version + 1
    threads = guest.threads.find()
    for excerpt in (excerpt for thread in threads for excerpt in thread.excerpts):
        excerpt["seq"] += shift
    guest.threads.save(threads, "excerpts")
    for table in schema.SCOPED:
        if table.name not in _LEFT_BEHIND:
            changes = {column.name: column + shift for column in table.c if column.name in _HOLD_A_SEQ}
            statement = update(table).where(table.c.scope == guest.scope.pk).values(scope=account.scope.pk, **changes)
            guest.connection.execute(
                statement.values(version=account.scope.version) if "version" in table.c else statement
            )
    for name in USAGE:
        setattr(account.scope, name, getattr(account.scope, name) + getattr(guest.scope, name))
    account.save_scope("version", *USAGE)
    guest.drop_scope()


def set_id_digests(data: ScopeData, by_seq: Mapping[int, str]) -> None:
    messages = schema.messages.c
    statement = update(schema.messages).where(messages.scope == data.scope.pk, messages.seq == bindparam("wanted"))
    for page in in_pages(by_seq.items()):
        data.connection.execute(statement, [{"wanted": seq, "id_digest": id_digest} for seq, id_digest in page])


def replace_ids(data: ScopeData, new_ids: Mapping[str, str]) -> None:
    """Give notes and facts other ids, wherever the scope's rows name them."""
    for table in schema.SCOPED:
        for column in (column for column in table.c if column.name in _HOLD_IDS):
            stored = type_coerce(column, Text)
            keys = list(table.primary_key)
            for text, *key in data.connection.execute(
                select(stored, *keys).where(table.c.scope == data.scope.pk)
            ).all():
                if text and (new := _ID.sub(lambda id: new_ids.get(id[0], id[0]), text)) != text:
                    row = update(table).where(*(each == value for each, value in zip(keys, key, strict=True)))
                    data.connection.execute(row.values({column: type_coerce(new, Text)}))
