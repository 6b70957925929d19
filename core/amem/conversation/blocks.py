"""Core blocks: short named texts that stand in every prompt of a scope."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from amem import validation
from amem.conversation import sections
from amem.errors import InvalidInputError, NotFoundError
from amem.storage.rows import BlockRow
from amem.storage.scoped import ScopeData
from amem.types import Block

if TYPE_CHECKING:
    from amem.scope import Scope

DEFAULT_LIMIT = 2000
_VERSIONS_KEPT = 50
_NAME = re.compile(r"\w[\w .-]{0,63}")


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidInputError("a block's name must be 1 to 64 letters, digits, spaces, dots, hyphens or underscores")
    return name


def appending(text: str) -> Callable[[str | None], str]:
    validation.text(text, "text")
    # Saying it again changes nothing, so a replayed tool call is harmless.
    return lambda old: old if old and f"\n{text}\n" in f"\n{old}\n" else f"{old}\n{text}" if old else text


def replacing(old: str, new: str) -> Callable[[str | None], str]:
    validation.text(old, "the text to replace")
    validation.text(new, "the new text", blank=True)

    def change(text: str | None) -> str:
        if text is None:
            raise NotFoundError("this scope has no block of that name")
        if (times := text.count(old)) != 1:
            raise InvalidInputError(
                f"the text to replace must occur once in the block, exactly; it occurs {times} times"
            )
        return text.replace(old, new)

    return change


def edit(
    data: ScopeData,
    name: str,
    change: Callable[[str | None], str],
    *,
    limit: int | None = None,
    by_model: bool = False,
    turn: int | None = None,
) -> BlockRow:
    old = data.blocks.first(name=checked_name(name), current=True)
    text = change(old.text if old else None)
    limit = limit or (old.size_limit if old else DEFAULT_LIMIT)
    if len(text) > limit:
        raise InvalidInputError(f"the block would have {len(text):,} characters, and its limit is {limit:,}")
    if old and (old.text, old.size_limit) == (text, limit):
        return old
    number = old.number + 1 if old else 0
    new = BlockRow(
        name=name, number=number, text=text, size_limit=limit, at=datetime.now(UTC), by_model=by_model, turn=turn
    )
    data.blocks.set({"current": False}, name=name)
    data.blocks.insert([new])
    data.blocks.delete(name=name, number__below=number + 1 - _VERSIONS_KEPT)
    return new


def _public(row: BlockRow) -> Block:
    return Block(name=row.name, text=row.text, limit=row.size_limit, at=row.at)


class Blocks:
    """A scope's core blocks. Iterating gives the current version of each."""

    def __init__(self, scope: "Scope") -> None:
        self._scope = scope

    def __iter__(self) -> Iterator[Block]:
        return map(_public, self._current())

    def get(self, name: str) -> Block:
        return self.history(name)[-1]

    def history(self, name: str) -> list[Block]:
        """The block's latest versions, oldest first."""
        with self._scope._engine.db.read(self._scope.id) as data:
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
        with self._scope._engine.write(self._scope.id) as data:
            data.blocks.delete(name=name)

    def render(self) -> str:
        """All blocks, as they stand in a prompt."""
        return sections.blocks(self._current())

    def _current(self) -> list[BlockRow]:
        with self._scope._engine.db.read(self._scope.id) as data:
            return data.blocks.find("name", current=True)

    def _edit(self, name: str, change: Callable[[str | None], str], limit: int | None = None) -> Block:
        with self._scope._engine.write(self._scope.id) as data:
            return _public(edit(data, name, change, limit=limit))
