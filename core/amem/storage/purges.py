"""Pending purges: the record of deleted bytes that are still on disk.

Deleted rows stay in the database file until it is rewritten. The transaction that deletes them records a pending purge,
which is removed once the bytes are gone, so no crash can make a store look clean. It names neither scope nor text.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

from sqlalchemy import Connection, delete, insert, select, update

from amem.storage import schema
from amem.storage.backend import Backend
from amem.storage.scoped import in_pages

#: Where the bytes are. Once the database is rewritten, its purges pass to the log, until that is emptied.
Kind: TypeAlias = Literal["database", "log", "chroma-server"]

_REASONS: dict[Kind, str] = {
    "database": "the database file has not been rewritten since text was deleted",
    "log": "the write-ahead log has not been emptied since text was deleted",
    "chroma-server": "the Chroma server may keep deleted vectors (it never holds text)",
}
_purges = schema.pending_purges.c


def record(connection: Connection, kinds: Iterable[Kind]) -> None:
    for kind in kinds:
        connection.execute(insert(schema.pending_purges), {"id": secrets.randbits(62), "kind": kind})


def pending(connection: Connection) -> defaultdict[Kind, list[int]]:
    """The ids of the pending purges, by kind.

    Read them before clearing, and settle only those: a later deletion may not be covered.
    """
    found: defaultdict[Kind, list[int]] = defaultdict(list)
    for id, kind in connection.execute(select(_purges.id, _purges.kind)):
        found[kind].append(id)
    return found


def kinds(connection: Connection) -> list[Kind]:
    present = set(connection.scalars(select(_purges.kind).distinct()))
    return [kind for kind in _REASONS if kind in present]


def pass_to_log(connection: Connection, ids: Sequence[int]) -> None:
    for page in in_pages(ids):
        connection.execute(update(schema.pending_purges).where(_purges.id.in_(page)).values(kind="log"))


def settle(connection: Connection, ids: Sequence[int]) -> None:
    for page in in_pages(ids):
        connection.execute(delete(schema.pending_purges).where(_purges.id.in_(page)))


def reason(kind: Kind, backend: Backend) -> str:
    if kind == "database":
        return backend.why_rewriting_waits() or _REASONS[kind]
    return _REASONS[kind]


def reasons(connection: Connection, backend: Backend) -> list[str]:
    """Why deleted bytes are still on disk. Empty if none are."""
    return [reason(kind, backend) for kind in kinds(connection)]
