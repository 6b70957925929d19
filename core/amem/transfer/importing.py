"""Tells what a file holds, reads and checks all of it, and then stores it."""

import logging
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import PurePath
from typing import BinaryIO, Literal, TypeAlias, get_args

from amem._support import validation
from amem._support.messages import BeforeStore
from amem.errors import InvalidInputError
from amem.extraction.writing import NoteWriter
from amem.storage.rows import digest
from amem.storage.scoped import in_pages
from amem.transfer import archive, locomo, reading, storing
from amem.transfer.accounts import kinds, zips
from amem.transfer.accounts.export import AccountExport
from amem.transfer.outcome import Outcome, Progress
from amem.transfer.owners import Owners
from amem.transfer.reading import Entry, located
from amem.transfer.records import Records
from amem.transfer.times import DateOrder
from amem.types import Imported

Format: TypeAlias = Literal["export", "notes", "chat", "locomo", "text", "chatgpt", "claude", "mem0"]

_PRODUCTS = get_args(kinds.Product)
_FORMATS_BY_CHOICE = {
    "thread": ("notes", "chat"),
    "conversation": ("locomo",),
    "key": ("text",),
    "split_by": ("notes", "chat", *_PRODUCTS),
}
_HOW_TO_SPLIT = "give each a scope with --split-by {field}, or with AgenticMemory.import_file(split_by={field!r})"
_CALLS_WORTH_A_WARNING = 100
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
    split_by: str | None = None

    def __post_init__(self) -> None:
        for name, allowed in (("format", get_args(Format)), ("date_order", get_args(DateOrder))):
            if getattr(self, name) not in (None, *allowed):
                raise InvalidInputError(f"{name} must be one of {', '.join(allowed)}")
        for name in _FORMATS_BY_CHOICE:
            validation.optional_name(getattr(self, name), name)

    def check_apply_to(self, format: Format) -> None:
        for name, formats in _FORMATS_BY_CHOICE.items():
            if getattr(self, name) is not None and format not in formats:
                raise InvalidInputError(f"{name} applies to the format {' or '.join(formats)}, and this is {format}")


class Import:
    """A file that has been read and checked. amem's own export is read only while it is stored, so that it streams."""

    format: Format

    def __init__(
        self, file: BinaryIO, path: str | None, scope: str | None, choices: Choices, progress: Progress = _unreported
    ) -> None:
        """`path` is None for standard input. With `split_by`, `scope` is for the entries that lack that field."""
        self.conversations: list[str] = []
        self._label = path or "standard input"
        self._path = PurePath(path or _STDIN)
        self._is_named = path is not None
        self._scope = scope
        self._choices = choices
        self._progress = progress
        self._owners = Owners(scope, choices.split_by)
        self._records: dict[str, Records] = {}
        self._account = AccountExport(self._owners, choices.date_order, progress)
        try:
            with located(self._label):
                self._read(file)
                choices.check_apply_to(self.format)
                self._check_users()
        except BaseException:
            self.close()
            raise

    @property
    def scopes(self) -> list[str]:
        """The scopes to `store`."""
        if self._scope is not None and not self._choices.split_by:
            return [self._scope]
        return [*self._records, *self._account.staged.scopes]

    def most_model_calls(self, batch_size: int) -> int | None:
        """The calls that analysis takes if all of the file is new. None for a document and for amem's own export."""
        if self.format in ("text", "export"):
            return None
        notes = [*self._account.notes.values(), *(records.count for records in self._records.values())]
        return sum(math.ceil(each / batch_size) for each in notes)

    def store(
        self, writer: NoteWriter, before_store: BeforeStore | None, scope: str, progress: Progress = _unreported
    ) -> Outcome:
        before = _rules_in_force(writer, scope)
        outcome = self._store(writer, before_store, scope, progress)
        outcome.rules = len(_rules_in_force(writer, scope) - before)
        return outcome

    def close(self) -> None:
        self._account.staged.close()

    def _store(self, writer: NoteWriter, before_store: BeforeStore | None, scope: str, progress: Progress) -> Outcome:
        with located(self._label):
            if self.format == "export":
                restored = archive.restore(writer, scope, ((entry.line, entry.value) for entry in self._entries))
                return Outcome(notes=restored.notes, messages=restored.messages, facts=restored.facts)
            if self.format == "text":
                return storing.store_document(writer, scope, self._text, self._key)
            if self.format in _PRODUCTS:
                outcome = self._account.store(writer, before_store, scope, progress)
                if outcome.forgotten:
                    logger.warning(
                        "%d entries were forgotten or erased earlier and stay out of this scope", outcome.forgotten
                    )
                return outcome
            outcome, changed = storing.store_records(
                writer, before_store, scope, self._records[scope], self._path.stem, self._choices.thread
            )
        with writer.vectors.without_workers(scope):
            for page, notes in enumerate(in_pages(changed, _EMBEDDED_PER_STEP)):
                progress(page * _EMBEDDED_PER_STEP, len(changed))
                writer.vectors.embed_or_queue(scope, notes)
        return outcome

    def _read(self, file: BinaryIO) -> None:
        wanted = self._choices.format
        may_be_account = wanted in _PRODUCTS or (wanted is None and self._path.suffix.lower() not in _TEXT_SUFFIXES)
        if may_be_account and zips.is_zip(file):
            self.format = self._account.read_zip(file)
        else:
            decoded = reading.decoded(file)
            kind = kinds.kind_of(decoded.start) if may_be_account else None
            if kind:
                self.format = kind.product
                self._account.read(decoded, kind)
            elif wanted in _PRODUCTS:
                raise InvalidInputError(f"this is not an export of {wanted}")
            else:
                self._read_lines(reading.numbered_lines(decoded.text))
        if wanted in _PRODUCTS and wanted != self.format:
            raise InvalidInputError(f"this is an export of {self.format}, not of {wanted}")
        if self.format in _PRODUCTS and not self._account.staged.scopes:
            raise InvalidInputError("it holds no messages or memories")

    def _read_lines(self, lines: Iterator[tuple[int, str]]) -> None:
        choices, suffix = self._choices, self._path.suffix.lower()
        first = next((each for each in lines if each[1].strip()), None)
        if first is None:
            raise InvalidInputError("it is empty")
        lines = chain([first], lines)
        if choices.format == "text" or (choices.format is None and _is_text(suffix, first[1])):
            self.format, self._text = "text", reading.whole_text(lines)
            self._key = choices.key or (self._path.name if self._is_named else f"{_STDIN}-{digest(self._text)[:8]}")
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
        elif choices.format == "locomo" or (choices.format is None and _is_locomo(head.value)):
            self.format = "locomo"
            choices.check_apply_to(self.format)
            records = self._records_of(self._owners.scope_of(head.value, None))
            self.conversations = records.read_locomo(self._entries, choices.conversation)
        else:
            self._read_records()

    def _read_records(self) -> None:
        entries: Iterable[Entry] = self._entries
        if self._choices.split_by:  # a conversation's owner may be named after the entry that needs one
            entries = list(entries)
            for entry in entries:
                for inner, unnamed in _in_conversations(entry):
                    with located(inner.where):
                        self._owners.note_owner(inner.value, unnamed)
        for entry in entries:
            for scope, own in self._by_scope(entry).items():
                self._records_of(scope).read([own])
        if not any(records.count for records in self._records.values()):
            raise InvalidInputError("it holds no notes or messages")
        self.format = "chat" if any(records.chats for records in self._records.values()) else "notes"

    def _by_scope(self, entry: Entry) -> dict[str, Entry]:
        """A list is split into a list for each scope."""
        values = defaultdict(list)
        for inner, unnamed in _in_conversations(entry):
            with located(inner.where):
                user = inner.value.get("user_id") if isinstance(inner.value, dict) else None
                values[self._owners.scope_of(inner.value, user, unnamed)].append(inner.value)
        if not isinstance(entry.value, list):
            return dict.fromkeys(values, entry)
        return {scope: replace(entry, value=own) for scope, own in values.items()}

    def _records_of(self, scope: str) -> Records:
        if scope not in self._records:
            self._records[scope] = Records(
                self._path.stem,
                format=self._choices.format,
                thread=self._choices.thread,
                date_order=self._choices.date_order,
                on_read=lambda done: self._progress(done, None),
            )
        return self._records[scope]

    def _check_users(self) -> None:
        self._owners.check_field_was_seen()
        users = self._owners.most_users_in_a_scope
        if users < 2:
            return
        how = _HOW_TO_SPLIT.format(field="account.uuid" if self.format == "claude" else "user_id")
        if self.format in _PRODUCTS and not self._choices.split_by:
            raise InvalidInputError(f"it holds what {users:,} users said, which must not go into one scope; {how}")
        # A chat log may well be a group's, and a caller who splits by another field has chosen the groups.
        logger.warning("%s: the entries of %d users go into one scope; %s", self._label, users, how)


def import_file(
    writer: NoteWriter, before_store: BeforeStore | None, scope: str, path: str | os.PathLike[str], choices: Choices
) -> Imported:
    return import_split(writer, before_store, scope, path, choices)[scope]


def import_split(
    writer: NoteWriter,
    before_store: BeforeStore | None,
    scope: str | None,
    path: str | os.PathLike[str],
    choices: Choices,
) -> dict[str, Imported]:
    with reading.opened(path) as file, closing(Import(file, str(path), scope, choices)) as read:
        calls = read.most_model_calls(writer.settings.batch_size) if writer.has_model else None
        if calls:
            level = logging.WARNING if calls >= _CALLS_WORTH_A_WARNING else logging.INFO
            logger.log(level, "if all of the import is new, analyzing it takes about %d model call(s)", calls)
        outcomes = {each: read.store(writer, before_store, each) for each in read.scopes}
    return {
        each: Imported(notes=outcome.notes, messages=outcome.messages, facts=outcome.facts, rules=outcome.rules)
        for each, outcome in outcomes.items()
    }


def _in_conversations(entry: Entry) -> list[tuple[Entry, int]]:
    """The entry or those of its list, each with a number for the conversation that it is in if it names none."""
    if isinstance(entry.value, list):
        return [(inner, id(entry.value)) for inner in entry.each(entry.value)]
    return [(entry, 0)]


def _rules_in_force(writer: NoteWriter, scope: str) -> set[str]:
    with writer.db.read(scope) as data:
        rules = data.facts.values("id", "superseded_by", kind="rule", supported=True)
        return {id for id, successor in rules if successor is None}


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
