"""Imports a file: detects its format, reads and checks all of it, and then stores it."""

import logging
import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from amem._support.concurrency import paced
from amem.errors import InvalidInputError
from amem.extraction import documents
from amem.extraction.writing import NoteWriter
from amem.storage.rows import NoteRow, digest
from amem.storage.scoped import ScopeData
from amem.transfer import accounts, archive, locomo, logs, reading
from amem.transfer.options import PRODUCTS, Choices, Format, LeftOut, Outcome, Progress
from amem.transfer.owners import Owners
from amem.transfer.reading import Entry, TextFile, located
from amem.types import Imported

_CALLS_WORTH_A_WARNING = 100
_TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".mdx", ".rst")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_OPENS_LIKE_JSON = re.compile(r'\{\s*(?:"|$)|\[\s*(?:[{\["]|$)')
_OPENS_LIKE_EXPORT = re.compile(rf'\{{\s*"type":\s*"{archive.FORMAT}"')

logger = logging.getLogger("amem")


def _unreported(done: int, total: int | None) -> None:
    """A progress callback that does nothing."""


class Import:
    """An import whose file has been read and checked, ready to `store`. The file must stay open until `close`."""

    format: Format

    def __init__(
        self, file: IO[bytes], path: str | None, scope: str | None, choices: Choices, progress: Progress = _unreported
    ) -> None:
        """Read and check `file`.

        `path` is None for standard input. With `split_by`, `scope` is for the entries that lack that field.
        """
        #: The names of a LoCoMo file's conversations.
        self.conversations: list[str] = []
        #: What was left out while reading. Each scope's `Outcome` has what was left out while storing.
        self.left_out = LeftOut()
        self._label = path or "standard input"
        self._path = Path(path).expanduser() if path else None
        self._scope = scope
        self._choices = choices
        self._progress = progress
        self._owners = Owners(scope, choices.split_by, group=choices.group)
        self._logs: dict[str, logs.Log] = {}
        with ExitStack() as resources, located(self._label):
            staging = resources.enter_context(SpooledTemporaryFile(reading.BYTES_IN_MEMORY))
            self._account = accounts.AccountExport(choices, self._owners, staging, self.left_out)
            self._read(resources.enter_context(reading.seekable(file)))
            choices.check_apply_to(self.format)
            self._owners.check()
            self.close = resources.pop_all().close

    @property
    def scopes(self) -> list[str]:
        """The scopes to `store`."""
        if self._scope is not None and not self._choices.split_by:
            return [self._scope]
        return [*self._logs, *self._account.notes]

    def most_model_calls(self, batch_size: int) -> int:
        """The LLM calls that analysis takes if all of the file is new. Documents and amem's exports count as none."""
        notes = [*self._account.notes.values(), *(log.size for log in self._logs.values())]
        return sum(math.ceil(each / batch_size) for each in notes)

    def store(self, writer: NoteWriter, scope: str, progress: Progress = _unreported) -> Outcome:
        rules_before = _rules_in_force(writer, scope)
        with located(self._label):
            if self.format == "export":
                outcome = self._archive.restore(writer, scope)
            elif self.format == "text":
                outcome = self._store_document(writer, scope)
            else:
                source = self._account if self.format in PRODUCTS else self._logs[scope]
                outcome = source.store(writer, scope, progress)
        outcome.rules = len(_rules_in_force(writer, scope) - rules_before)
        return outcome

    def _read(self, file: IO[bytes]) -> None:
        wanted, suffix = self._choices.format, self._path.suffix.lower() if self._path else ""
        if (wanted is None or wanted in PRODUCTS) and accounts.is_zip(file):
            self.format = self._account.read_zip(file, self._progress)
        else:
            self._text = TextFile(file, self._choices.encoding)
            if not (first_line := self._text.first_line()):
                raise InvalidInputError("it is empty")
            if wanted == "text" or (wanted is None and _is_text(suffix, first_line)):
                self.format, self._document = "text", self._text.whole()
            else:
                self._read_json(self._text)
            self.left_out.add("characters", self._text.unreadable)
        if wanted in PRODUCTS and wanted != self.format:
            raise InvalidInputError(f"this is an export of {self.format}, not of {wanted}")
        if self.format in PRODUCTS and not (self._account.notes or self.left_out.keys() - {"files"}):
            raise InvalidInputError("it holds no messages or memories")

    def _read_json(self, text: TextFile) -> None:
        choices, wanted = self._choices, self._choices.format
        name = self._path.stem if self._path else "stdin"
        if wanted in (None, *PRODUCTS) and (kind := accounts.kind_of(text)):
            self.format = kind.product
            self._account.read(text, kind, self._progress)
            return
        if wanted in PRODUCTS:
            raise InvalidInputError(f"this is not an export of {wanted}")
        first = next((entry.value for entry in text.entries()), None)
        if wanted == "export" or (wanted is None and archive.is_header(first)):
            self.format, self._archive = "export", archive.Archive(text)
        elif wanted == "locomo" or (wanted is None and _is_locomo(first)):
            self.format = "locomo"
            choices.check_apply_to(self.format)
            log = self._logs[self._owners.scope_of(None)] = logs.Log(name, choices)
            self.conversations = log.read_locomo([entry.value for entry in text.entries()])
        else:
            self._logs = logs.read(self._reported(text.entries()), name, choices, self._owners)
            self.format = "chat" if any(log.chats for log in self._logs.values()) else "notes"

    def _reported(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for done, entry in enumerate(paced(entries), 1):
            self._progress(done, None)
            yield entry

    def _store_document(self, writer: NoteWriter, scope: str) -> Outcome:
        text, project = writer.db.mask(self._document), self._choices.project
        # A digest, since a path may hold a user's name, and metadata is exported.
        origin = digest(str(self._path.resolve()) if self._path else text, project or "")
        with writer.db.read(scope) as data:
            key = self._choices.key or self._document_key(data, text, origin)
            before = _passages(data, key)
        if _holds(before, text, project):
            return Outcome(key=key)
        about = {"origin": origin}
        documents.add(writer, scope, text, key=key, title=None, project=project, at=None, tags=None, metadata=about)
        with writer.db.read(scope) as data:
            outcome = Outcome(key=key, notes=data.notes.count(document=digest(key)), replaced=len(before))
        if self._path and not before and key not in (self._choices.key, self._path.name):
            outcome.renamed.append(key)
        return outcome

    def _document_key(self, data: ScopeData, text: str, origin: str) -> str:
        """Choose a document's key: the file's name, or if another file has that, one such as "shipping/README.md"."""
        if self._path is None:
            return f"stdin-{(origin if self._choices.project else digest(text))[:8]}"
        name = self._path.name
        in_folder = f"{self._path.resolve().parent.name}/{name}"
        stored = {key: _passages(data, key) for key in (name, in_folder, f"{in_folder} ({origin[:8]})")}
        own = [key for key, passages in stored.items() if passages and passages[0].metadata.get("origin") == origin]
        copies = [key for key, passages in stored.items() if _holds(passages, text, self._choices.project)]
        if own or copies:
            return (own or copies)[0]
        if stored[name] and "origin" not in stored[name][0].metadata:
            raise InvalidInputError(
                f"the scope has another document called {name!r}, which may or may not be an earlier version of this "
                "file; give --key (key=) that name to replace it, or another to keep both"
            )
        return next(key for key, passages in stored.items() if not passages)


def import_file(
    writer: NoteWriter, scope: str | None, path: str | os.PathLike[str], choices: Choices
) -> dict[str, Imported]:
    """Import the file at `path`, and return the counts by scope. What was left out or renamed is logged."""
    with reading.opened(path) as file, closing(Import(file, str(path), scope, choices)) as read:
        calls = read.most_model_calls(writer.settings.batch_size) if writer.has_model else 0
        if calls:
            level = logging.WARNING if calls >= _CALLS_WORTH_A_WARNING else logging.INFO
            logger.log(level, "if all of the import is new, analyzing it takes about %d model call(s)", calls)
        outcomes = {each: read.store(writer, each) for each in read.scopes}
    for remark in remarks(read, outcomes.values()):
        logger.warning("%s: %s", path, remark)
    return {
        each: Imported(notes=outcome.notes, messages=outcome.messages, facts=outcome.facts, rules=outcome.rules)
        for each, outcome in outcomes.items()
    }


def remarks(read: Import, outcomes: Iterable[Outcome]) -> list[str]:
    """Sentences for the user on what the import left out or renamed."""
    said = read.left_out.sentences()
    for outcome in outcomes:
        said += outcome.left_out.sentences()
        said += [f"stored as {name!r}, since the scope has something else under its name" for name in outcome.renamed]
    return said


def _passages(data: ScopeData, key: str) -> list[NoteRow]:
    return data.notes.find("seq", document=digest(key))


def _holds(passages: list[NoteRow], text: str, project: str | None) -> bool:
    return bool(passages) and passages[0].project == project and "".join(each.content for each in passages) == text


def _rules_in_force(writer: NoteWriter, scope: str) -> set[str]:
    with writer.db.read(scope) as data:
        rules = data.facts.values("id", "superseded_by", kind="rule", supported=True)
        return {id for id, successor in rules if successor is None}


def _is_text(suffix: str, first_line: str) -> bool:
    if suffix in _TEXT_SUFFIXES:
        return not _OPENS_LIKE_EXPORT.match(first_line)
    if suffix in _JSON_SUFFIXES or _OPENS_LIKE_JSON.match(first_line):
        return False
    if suffix:
        raise InvalidInputError(
            "it is not JSON, and not named as text or Markdown; to store it as a document, give the format text"
        )
    return True


def _is_locomo(value: object) -> bool:
    """Whether the value is a LoCoMo sample, and not a note or a message that has a field called "conversation"."""
    return isinstance(value, dict) and locomo.is_locomo(value) and not {"text", "role", "messages"} & value.keys()
