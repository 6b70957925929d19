"""An import's options, and the counts of what it stored and left out."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

from pydantic import StrictBool

from amem._support.messages import Message
from amem._support.validation import (
    Name,
    checked_fields,
)
from amem.conversation import transcript
from amem.errors import InvalidInputError
from amem.extraction.writing import NoteWriter
from amem.storage.rows import NoteRow
from amem.storage.scoped import ScopeData
from amem.transfer.times import DateOrder

#: Takes the work done and its total, if that is known.
Progress: TypeAlias = Callable[[int, int | None], None]
Reason: TypeAlias = Literal[
    "forgotten", "before_store", "differing", "expired", "do_not_remember", "unspoken", "files", "characters"
]

_REASONS: dict[Reason, str] = {
    "forgotten": "message(s) or memories were forgotten or erased earlier, and are not stored again",
    "before_store": "message(s) were skipped by before_store",
    "differing": "record(s) are left out because the scope has its own version of them",
    "expired": "memories have expired, and are left out",
    "do_not_remember": "conversation(s) are marked as not to be remembered, and are left out",
    "unspoken": "message(s) are left out as abandoned edits and retries, hidden text, tool traffic or images",
    "files": "file(s) in the zip hold no conversations or memories, and are not read",
    "characters": "character(s) cannot be read in the file's encoding, and stand as \ufffd",
}

Product: TypeAlias = Literal["chatgpt", "claude", "mem0"]
Format: TypeAlias = Literal["export", "notes", "chat", "locomo", "text", "chatgpt", "claude", "mem0"]

PRODUCTS = get_args(Product)
_FORMATS_BY_CHOICE = {
    "thread": ("notes", "chat"),
    "conversation": ("locomo",),
    "key": ("text",),
    "split_by": ("notes", "chat", *PRODUCTS),
    "project": ("notes", "chat", "locomo", "text", *PRODUCTS),
}


class LeftOut(dict[Reason, int]):
    """What an import did not store, counted by reason."""

    def add(self, reason: Reason, count: int = 1) -> None:
        if count:
            self[reason] = self.get(reason, 0) + count

    def sentences(self) -> list[str]:
        return [f"{count:,} {_REASONS[reason]}" for reason, count in self.items()]


@dataclass(kw_only=True, repr=False)
class Outcome:
    notes: int = 0
    messages: int = 0
    facts: int = 0
    rules: int = 0
    #: The scope's core blocks that gained lines.
    blocks: int = 0
    #: Notes, passages or facts that the scope held, and that the file corrects or ends.
    replaced: int = 0
    #: The names of the threads that it wrote to, as an ordered set.
    threads: dict[str, None] = field(default_factory=dict)
    #: A document's key.
    key: str | None = None
    #: The new names of things whose names in the file were already taken in the scope.
    renamed: list[str] = field(default_factory=list)
    left_out: LeftOut = field(default_factory=LeftOut)

    def add(self, writer: NoteWriter, data: ScopeData, drafts: Sequence[NoteRow]) -> list[NoteRow]:
        """Store and count `drafts`, and return the new or changed notes, which need vectors."""
        return self._counted(writer.store(data, drafts).changed) if drafts else []

    def record(
        self, writer: NoteWriter, data: ScopeData, thread: str, messages: Sequence[Message | None], project: str | None
    ) -> list[NoteRow]:
        """Store and count a thread's messages, and return the new or changed notes, which need vectors."""
        recorded = transcript.record(writer, data, thread, messages, project=project)
        self.messages += len(recorded.added)
        self.left_out.add("forgotten", sum(each is not None and each.state == "forgotten" for each in recorded.entries))
        self.left_out.add("before_store", sum(each is None for each in messages))
        self.threads[thread] = None
        return self._counted(recorded.notes)

    def _counted(self, changed: list[NoteRow]) -> list[NoteRow]:
        new = sum(note.revision == 0 for note in changed)
        self.notes += new
        self.replaced += len(changed) - new
        return changed


@checked_fields
@dataclass(frozen=True, kw_only=True, repr=False)
class Choices:
    """The options of an import. `Scope.import_file` documents each."""

    format: Format | None = None
    thread: Name | None = None
    project: Name | None = None
    date_order: DateOrder | None = None
    conversation: Name | None = None
    key: Name | None = None
    encoding: Name | None = None
    split_by: Name | None = None
    group: StrictBool = False

    def __post_init__(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InvalidInputError("encoding must name a text encoding, such as utf-8 or cp1251") from None

    def check_apply_to(self, format: Format) -> None:
        for name, formats in _FORMATS_BY_CHOICE.items():
            if getattr(self, name) is not None and format not in formats:
                raise InvalidInputError(f"{name} applies to the format {' or '.join(formats)}, and this is {format}")
