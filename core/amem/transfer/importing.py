"""Tells what a file holds, reads it, and stores it in one transaction."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import PurePath
from typing import BinaryIO, Literal, TypeAlias, get_args

from amem import validation
from amem.conversation import transcript
from amem.errors import InvalidInputError
from amem.messages import BeforeStore, Message
from amem.notes import documents
from amem.notes.writing import NoteWriter
from amem.storage.rows import NoteRow, digest
from amem.storage.scoped import ScopeData, in_pages
from amem.transfer import archive, locomo, reading
from amem.transfer.reading import Entry, located
from amem.transfer.records import Records
from amem.transfer.times import DateOrder
from amem.types import Imported

Format: TypeAlias = Literal["export", "notes", "chat", "locomo", "text"]
#: Takes the work done and its total, if that is known.
Progress: TypeAlias = Callable[[int, int | None], None]

_TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".mdx", ".rst")
_LINES_SUFFIXES = (".jsonl", ".ndjson")
_OPENS_LIKE_JSON = re.compile(r'\s*(?:\{\s*(?:"|$)|\[\s*(?:[{\["]|$))')
_OPENS_LIKE_EXPORT = re.compile(rf'\s*\{{\s*"type":\s*"{archive.FORMAT}"')
_EMBEDDED_PER_STEP = 128
_STDIN = "stdin"

logger = logging.getLogger("amem")


def _unreported(done: int, total: int | None) -> None:
    """Nobody is watching."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Choices:
    format: Format | None = None
    thread: str | None = None
    date_order: DateOrder | None = None
    conversation: str | None = None
    key: str | None = None

    def __post_init__(self) -> None:
        for name, allowed in (("format", get_args(Format)), ("date_order", get_args(DateOrder))):
            if getattr(self, name) not in (None, *allowed):
                raise InvalidInputError(f"{name} must be one of {', '.join(allowed)}")
        for name in ("thread", "conversation", "key"):
            validation.optional_name(getattr(self, name), name)

    def check_apply_to(self, format: Format) -> None:
        for name, formats in (("thread", ("notes", "chat")), ("conversation", ("locomo",)), ("key", ("text",))):
            if getattr(self, name) is not None and format not in formats:
                raise InvalidInputError(f"{name} applies to the format {' or '.join(formats)}, and this is {format}")


@dataclass(kw_only=True, repr=False)
class Outcome:
    notes: int = 0
    messages: int = 0
    #: Notes or passages that the scope held under the same key, with other text.
    replaced: int = 0
    threads: list[str] = field(default_factory=list)


class Import:
    """A file that has been read and checked. An export is read only while it is stored, so that it streams."""

    format: Format

    def __init__(self, file: BinaryIO, path: str | None, choices: Choices, progress: Progress = _unreported) -> None:
        """`path` is None for standard input."""
        self.conversations: list[str] = []
        self._label = path or "standard input"
        self._path = PurePath(path or _STDIN)
        self._choices = choices
        with located(self._label):
            self._read(reading.numbered_lines(reading.decoded(file)), is_named=path is not None, progress=progress)
            choices.check_apply_to(self.format)

    def store(
        self, writer: NoteWriter, before_store: BeforeStore | None, scope: str, progress: Progress = _unreported
    ) -> Outcome:
        with located(self._label):
            if self.format == "export":
                restored = archive.restore(writer, scope, ((entry.line, entry.value) for entry in self._entries))
                return Outcome(notes=restored.notes, messages=restored.messages)
            if self.format == "text":
                return self._store_document(writer, scope)
            outcome, changed = self._store_records(writer, before_store, scope)
        with writer.vectors.without_workers(scope):
            for page, notes in enumerate(in_pages(changed, _EMBEDDED_PER_STEP)):
                progress(page * _EMBEDDED_PER_STEP, len(changed))
                writer.vectors.embed_or_queue(scope, notes)
        return outcome

    def _read(self, lines: Iterator[tuple[int, str]], *, is_named: bool, progress: Progress) -> None:
        choices, suffix = self._choices, self._path.suffix.lower()
        if (first := next((each for each in lines if each[1].strip()), None)) is None:
            raise InvalidInputError("it is empty")
        lines = chain([first], lines)
        if choices.format == "text" or (choices.format is None and _is_text(suffix, first[1])):
            self.format, self._text = "text", reading.whole_text(lines)
            self._key = choices.key or (self._path.name if is_named else f"{_STDIN}-{digest(self._text)[:8]}")
            return
        entries = reading.json_entries(lines, one_per_line=suffix in _LINES_SUFFIXES)
        head = next(entries)
        if isinstance(head.value, list) and head.value and archive.is_header(head.value[0]):
            entries = chain(head.each(head.value), entries)  # an export that a tool has turned into one array
            head = next(entries)
        self._entries: Iterator[Entry] = chain([head], entries)
        if choices.format == "export" and not archive.is_header(head.value):
            raise InvalidInputError(f"{head.where}: this is not the header of an amem export")
        if archive.is_header(head.value) and choices.format in (None, "export"):
            self.format = "export"
            return
        self._records = records = Records(
            self._path.stem,
            format=choices.format,
            thread=choices.thread,
            date_order=choices.date_order,
            on_read=lambda done: progress(done, None),
        )
        if choices.format == "locomo" or (choices.format is None and _is_locomo(head.value)):
            self.format, self.conversations = "locomo", records.read_locomo(self._entries, choices.conversation)
            return
        records.read(self._entries)
        if not records.notes and not records.chats:
            raise InvalidInputError("it holds no notes or messages")
        self.format = "chat" if records.chats else "notes"

    def _store_document(self, writer: NoteWriter, scope: str) -> Outcome:
        def passages() -> set[str]:
            with writer.db.read(scope) as data:
                return {id for (id,) in data.notes.values("id", document=digest(self._key))}

        before = passages()
        documents.add(writer, scope, self._text, key=self._key, title=None, at=None, tags=None, metadata=None)
        after = passages()
        return Outcome(notes=len(after - before), replaced=len(before - after))

    def _store_records(
        self, writer: NoteWriter, before_store: BeforeStore | None, scope: str
    ) -> tuple[Outcome, list[NoteRow]]:
        stem, chosen = self._path.stem, self._choices.thread
        chats = [(chat, transcript.storable(before_store, chat.identified(stem))) for chat in self._records.chats]
        taken = {chat.thread for chat in self._records.chats}
        names = (f"{chosen or stem}-{number}" if number > 1 else chosen or stem for number in count(1))
        outcome, forgotten = Outcome(), 0
        with writer.db.write(scope) as data:
            before = data.notes.count()
            changed = writer.store(data, self._records.notes).changed
            for chat, messages in chats:
                is_distinct = all(message.id or message.at for message in chat.messages)
                thread = chat.thread or next(
                    name
                    for name in names
                    if chosen or (name not in taken and _may_continue(data, name, messages, is_distinct=is_distinct))
                )
                recorded = transcript.record(writer, data, thread, messages)
                changed += recorded.notes
                outcome.messages += recorded.new_messages
                outcome.threads.append(thread)
                forgotten += sum(each is not None and each.state == "forgotten" for each in recorded.entries)
            outcome.notes = max(data.notes.count() - before, 0)
        changed = list({note.id: note for note in changed}.values())
        outcome.replaced = len(changed) - outcome.notes
        if forgotten:
            logger.warning(
                "%d message(s) were forgotten or erased earlier and are not stored again; "
                "to bring them back, import them into another thread",
                forgotten,
            )
        return outcome, changed


def import_file(
    writer: NoteWriter, before_store: BeforeStore | None, scope: str, path: str | os.PathLike[str], choices: Choices
) -> Imported:
    with reading.opened(path) as file:
        outcome = Import(file, str(path), choices).store(writer, before_store, scope)
    return Imported(notes=outcome.notes, messages=outcome.messages)


def _is_text(suffix: str, first_line: str) -> bool:
    if suffix in _TEXT_SUFFIXES:
        return not _OPENS_LIKE_EXPORT.match(first_line)
    if suffix in (".json", *_LINES_SUFFIXES) or _OPENS_LIKE_JSON.match(first_line):
        return False
    if suffix:
        raise InvalidInputError(
            "it is not JSON, and not named as text or Markdown; to store it as a document, give the format text"
        )
    return True


def _is_locomo(value: object) -> bool:
    """A note or a message may have a field called "conversation" too."""
    first = value[0] if isinstance(value, list) and value else value
    return locomo.is_locomo(value) and isinstance(first, dict) and not {"text", "role", "messages"} & first.keys()


def _may_continue(data: ScopeData, thread: str, messages: list[Message | None], *, is_distinct: bool) -> bool:
    """Whether the thread is new or holds this conversation, and not another one from a file of the same name.

    Messages with their own ids or times are distinct enough for an overlap to show that. Others must be a prefix.
    """
    stored: dict[str, list[str]] = dict(data.messages.values("id_digest", "versions", thread=digest(thread)))
    given = {data.message_digest(thread, message.id): message for message in messages if message and message.id}
    shared = stored.keys() & given.keys()
    # A forgotten message has no versions left to differ from.
    agreeing = sum(not stored[id] or transcript.fingerprint(given[id]) in stored[id] for id in shared)
    return agreeing == min(len(stored), len(given)) or (is_distinct and 2 * agreeing > len(shared))
