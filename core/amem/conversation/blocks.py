"""Edits to core blocks: short named texts that stand in every prompt of a scope."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

from amem._support import validation
from amem.errors import InvalidInputError, NotFoundError
from amem.storage.rows import BlockRow
from amem.storage.scoped import ScopeData

DEFAULT_LIMIT = 2000
_VERSIONS_KEPT = 50
_NAME = re.compile(r"\w[\w .-]{0,63}")


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidInputError("a block's name must be 1 to 64 letters, digits, spaces, dots, hyphens or underscores")
    return name


def appending(text: str) -> Callable[[str | None], str]:
    validation.text(text, "text")

    def change(old: str | None) -> str:
        if not old:
            return text
        if f"\n{text}\n" in f"\n{old}\n":  # saying it again changes nothing, so a replayed tool call is harmless
            return old
        return f"{old}\n{text}"

    return change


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
    new.seq = data.next_seq()
    data.blocks.set({"current": False}, name=name)
    data.blocks.insert([new])
    data.blocks.delete(name=name, number__below=number + 1 - _VERSIONS_KEPT)
    return new
