"""A scope's core blocks."""

from collections.abc import Callable, Iterator

from amem._support import validation
from amem.conversation import sections
from amem.conversation.blocks import appending, checked_name, edit, replacing
from amem.errors import NotFoundError
from amem.storage.database import Database
from amem.storage.rows import BlockRow
from amem.types import Block


def _public(row: BlockRow) -> Block:
    return Block(name=row.name, text=row.text, limit=row.size_limit, at=row.at)


class Blocks:
    """A scope's core blocks. Iterating gives the current version of each."""

    def __init__(self, db: Database, scope: str, owner: object) -> None:
        self._db = db
        self._scope = scope
        self._owner = owner  # a memory closes when its last reference goes

    def __iter__(self) -> Iterator[Block]:
        return map(_public, self._current())

    def get(self, name: str) -> Block:
        return self.history(name)[-1]

    def history(self, name: str) -> list[Block]:
        """The block's latest versions, oldest first."""
        with self._db.read(self._scope) as data:
            if not (versions := data.blocks.find("number", name=checked_name(name))):
                raise NotFoundError("this scope has no block of that name")
        return [_public(row) for row in versions]

    def set(self, name: str, text: str, *, limit: int | None = None) -> Block:
        """Create or overwrite a block. `limit` is in characters: 2,000 for a new block unless given."""
        validation.text(text, "text", blank=True)
        return self._edit(name, lambda _: text, None if limit is None else validation.whole_number(limit, "limit", 1))

    def append(self, name: str, text: str) -> Block:
        """Add a line, creating the block if need be."""
        return self._edit(name, appending(text))

    def replace(self, name: str, old: str, new: str) -> Block:
        return self._edit(name, replacing(old, new))

    def delete(self, name: str) -> None:
        """Remove a block and its history."""
        self.get(name)
        with self._db.write(self._scope) as data:
            data.blocks.delete(name=name)

    def render(self) -> str:
        """All blocks, as they stand in a prompt."""
        return sections.blocks(self._current())

    def _current(self) -> list[BlockRow]:
        with self._db.read(self._scope) as data:
            return data.current_blocks()

    def _edit(self, name: str, change: Callable[[str | None], str], limit: int | None = None) -> Block:
        with self._db.write(self._scope) as data:
            return _public(edit(data, name, change, limit=limit))
