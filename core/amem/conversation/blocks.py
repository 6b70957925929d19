"""Core blocks: short named texts that stand in every prompt of a scope, or of one of its projects."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime

from amem._support.validation import Positive, Text, TextOrBlank, checked
from amem.conversation import sections
from amem.errors import InvalidInputError, NotFoundError
from amem.storage.database import Database
from amem.storage.rows import BlockRow, digest
from amem.storage.scoped import ScopeData
from amem.text.quoting import inert, quoted
from amem.types import Block

DEFAULT_LIMIT = 2000
_VERSIONS_KEPT = 50
LONGEST_NAME = 64
_NAME = re.compile(rf"\w[\w .-]{{0,{LONGEST_NAME - 1}}}")
_LONGEST_IN_PROJECT = 55


class Blocks:
    """A scope's core blocks. Iterating gives the current version of each."""

    def __init__(self, db: Database, scope: str, owner: object) -> None:
        self._db = db
        self._scope = scope
        self._owner = owner  # a memory closes when its last reference goes

    def __iter__(self) -> Iterator[Block]:
        with self._db.read(self._scope) as data:
            return map(_public, data.current_blocks())

    def get(self, name: str) -> Block:
        return self.history(name)[-1]

    def history(self, name: str) -> list[Block]:
        """The block's latest versions, oldest first."""
        with self._db.read(self._scope) as data:
            if not (versions := data.blocks.find("number", name=checked_name(name))):
                raise NotFoundError("this scope has no block of that name")
        return [_public(row) for row in versions]

    @checked
    def set(self, name: str, text: TextOrBlank, *, limit: Positive | None = None) -> Block:
        """Create or overwrite a block. `limit` is in characters: 2,000 for a new block unless given."""
        return self._edit(name, lambda _: text, limit)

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

    def render(self, project: str | None = None) -> str:
        """The blocks as they stand in a prompt, outside any project or in this one."""
        with self._db.read(self._scope) as data:
            return sections.core_memory(tagged(shown_in(data, project)))

    def _edit(self, name: str, change: Callable[[str | None], str], limit: int | None = None) -> Block:
        with self._db.write(self._scope) as data:
            return _public(edit(data, name, change, limit=limit))


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidInputError("a block's name must be 1 to 64 letters, digits, spaces, dots, hyphens or underscores")
    return name


@checked
def appending(text: Text) -> Callable[[str | None], str]:

    def change(old: str | None) -> str:
        if not old:
            return text
        if f"\n{text}\n" in f"\n{old}\n":  # saying it again changes nothing, so a replayed tool call is harmless
            return old
        return f"{old}\n{text}"

    return change


@checked
def replacing(old: Text, new: TextOrBlank) -> Callable[[str | None], str]:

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
    project: str | None = None,
) -> BlockRow:
    """Store the next version of the block with this stored name. `project` is that of a new block."""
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
    new.project = old.project if old else project
    data.blocks.set({"current": False}, name=name)
    data.blocks.insert([new])
    data.blocks.delete(name=name, number__below=number + 1 - _VERSIONS_KEPT)
    return new


def shown_in(data: ScopeData, project: str | None) -> list[BlockRow]:
    """The blocks of a prompt: those of the whole scope, and those that the model wrote in this project."""
    return [block for block in data.current_blocks() if block.project in (None, project)]


def stored_name(name: str, project: str | None) -> str:
    """The name under which a block is stored. A project's block gets a suffix, so projects can reuse a name."""
    return checked_name(name) if project is None else checked_name(name)[:_LONGEST_IN_PROJECT] + _suffix(project)


def shown_name(block: BlockRow) -> str:
    return block.name if block.project is None else block.name.removesuffix(_suffix(block.project))


def tagged(blocks: Iterable[BlockRow], shared_by: str | None = None) -> list[str]:
    """Each nonempty block in its `<block>` tags. `shared_by` names the scope that owns them, if it is another."""
    origin = "" if shared_by is None else f" from={quoted(shared_by)} read-only"
    return [
        f'<block name="{shown_name(block)}"{origin}{" this-project-only" if block.project else ""}>\n'
        f"{inert(block.text)}\n</block>"
        for block in blocks
        if block.text.strip()
    ]


def _suffix(project: str) -> str:
    return f".{digest(project)[:8]}"


def _public(row: BlockRow) -> Block:
    return Block(name=row.name, text=row.text, limit=row.size_limit, at=row.at, project=row.project)
