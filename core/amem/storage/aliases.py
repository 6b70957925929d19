"""The names of the guests that were merged into a scope.

A tombstone is a hash of the scope's name and of an id that is gone, so it cannot be hashed again for the account.
Instead, the account also looks for tombstones under its guests' names. Like tombstones, those names must outlast
`erase`, so they are encrypted with the account's own name, which an erased store no longer holds.
"""

import hashlib
import json
import secrets
from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, insert, select

from amem.storage import schema
from amem.storage.rows import digest

_READ = select(schema.aliases.c.nonce, schema.aliases.c.sealed).where(schema.aliases.c.owner == bindparam("wanted"))


class Alias(NamedTuple):
    name: str
    #: What the guest called a thread of the account, if not the same. None if it had another thread of that name.
    threads: dict[str, str | None]

    def parts_of(self, parts: tuple[str, ...]) -> tuple[str, ...] | None:
        """A key, or a thread's name and a message's id, as the guest would have hashed them."""
        if len(parts) == 1:
            return parts
        thread = self.threads.get(parts[0], parts[0])
        return None if thread is None else (thread, *parts[1:])

    def after_merge(self, renamed: Mapping[str, str], unrelated: Collection[str]) -> "Alias":
        threads = {new: self.threads.get(old, old) for old, new in renamed.items()}
        return Alias(self.name, self.threads | threads | dict.fromkeys(unrelated))


def read(connection: Connection, salt: str, scope: str) -> list[Alias]:
    rows = connection.execute(_READ, {"wanted": digest(salt, scope)})
    return [Alias(*json.loads(_crypt(sealed, salt, scope, nonce))) for nonce, sealed in rows]


def add(connection: Connection, salt: str, scope: str, alias: Alias) -> None:
    nonce = secrets.token_hex(8)
    sealed = _crypt(json.dumps(alias).encode(), salt, scope, nonce)
    connection.execute(insert(schema.aliases), {"owner": digest(salt, scope), "nonce": nonce, "sealed": sealed})


def _crypt(data: bytes, *secret: str) -> bytes:
    stream = hashlib.shake_256(json.dumps(secret).encode()).digest(len(data))
    return bytes(byte ^ key for byte, key in zip(data, stream, strict=True))
