"""amem's export format: a header, one JSON record per stored row, and an end mark that shows the file is whole.

Vectors are left out, so that an export can be read into a store with any embedder.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, TextIO

from amem._support import files
from amem._support.concurrency import paced
from amem._support.messages import Message
from amem._support.validation import Json, JsonObject, Moment, Name, Text, parse
from amem.conversation.blocks import checked_name
from amem.errors import InvalidInputError
from amem.extraction.writing import NoteWriter
from amem.storage import rows
from amem.storage.database import Database
from amem.storage.rows import FactRow
from amem.storage.scoped import column_names, in_pages
from amem.transfer.options import Outcome
from amem.transfer.reading import TextFile, located
from amem.transfer.restoring import Restorer, Survey
from amem.transfer.upgrade import Upgrade

FORMAT = "amem-export"
VERSION = 3

# In the order in which they are written, which puts each record after those that it refers to.
_KINDS: dict[str, tuple[type, str, str]] = {
    "thread": (rows.ThreadRow, "threads", "digest"),
    "message": (rows.MessageRow, "messages", "seq"),
    "block": (rows.BlockRow, "blocks", "name number"),
    "document": (rows.DocumentRow, "documents", "digest"),
    "page": (rows.PageRow, "pages", "document number"),
    "note": (rows.NoteRow, "notes", "seq"),
    "revision": (rows.RevisionRow, "revisions", "note number"),
    "fact": (FactRow, "facts", "seq"),
    "job": (rows.JobRow, "jobs", "seq"),
}
_PARTICULAR_TO_THE_STORE = ("version", "key_digest", "id_digest", "vector")
# Valid in JSON as they are, but unencodable, or taken for line ends and terminal escapes.
_ESCAPED = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def export(db: Database, scope: str, file: str | os.PathLike[str] | TextIO) -> None:
    if not isinstance(file, str | os.PathLike):
        _write_records(db, scope, file.write)
        return
    with files.replacing(file) as opened:
        _write_records(db, scope, lambda line: opened.write(line.encode()))


def _write_records(db: Database, scope: str, write: Callable[[str], object]) -> None:
    def emit(record: dict[str, Any]) -> None:
        line = json.dumps(record, ensure_ascii=False, default=datetime.isoformat)
        write(_ESCAPED.sub(lambda match: f"\\u{ord(match[0]):04x}", line) + "\n")

    with db.read(scope) as data:
        emit({"type": FORMAT, "version": VERSION})
        records = 0
        for kind, (row_type, table, order) in _KINDS.items():
            names = [name for name in column_names(row_type) if name not in _PARTICULAR_TO_THE_STORE]
            for values in getattr(data, table).values(*names, order=order):
                emit({"type": kind, **dict(zip(names, values, strict=True))})
                records += 1
        emit({"type": "end", "records": records})


def is_header(record: object) -> bool:
    return isinstance(record, dict) and record.get("type") == FORMAT


class Archive:
    """An export that has been checked to its end. It is read again as it is restored, so its size does not matter."""

    def __init__(self, text: TextFile) -> None:
        self._text = text
        self._survey = Survey()
        for where, _, row in self._rows():
            with located(where):
                _check(row)
            self._survey.add(row)

    def restore(self, writer: NoteWriter, scope: str) -> Outcome:
        """Add to the scope, in one transaction, what it lacks."""
        with writer.db.write(scope) as data:
            restorer = Restorer(data, self._survey, has_model=writer.has_model)
            for where, kind, row in self._rows():
                try:
                    getattr(restorer, kind)(row)
                except KeyError:
                    raise InvalidInputError(f"{where}: it refers to a record that is not in the file") from None
            restorer.finish()
            self._upgrade.finish(writer, data, restorer.notes)
        for ids in in_pages(restorer.notes):
            with writer.db.read(scope) as data:
                notes = data.notes.find(id__in=ids)
            writer.vectors.embed_or_queue(scope, notes)
        for ids in in_pages(restorer.facts):
            writer.vectors.embed_facts_or_leave_queued(scope, ids)
        return restorer.outcome

    def _rows(self) -> Iterator[tuple[str, str, Any]]:
        """Yield each record's place in the file, its kind, and its row upgraded to the current format."""
        entries = self._text.entries()
        entry = next(entries, None)
        if entry is None or not is_header(entry.value):
            raise InvalidInputError("line 1: this is not the header of an amem export")
        with located(entry.where):
            self._upgrade = Upgrade(_version(entry.value))
        for read, entry in enumerate(paced(entries)):
            kind = entry.value.get("type") if isinstance(entry.value, dict) else None
            with located(entry.where):
                if kind == "end":
                    if entry.value.get("records") != read or next(entries, None):
                        raise InvalidInputError("the export has lost or gained lines since it was written")
                    return
                if not isinstance(kind, str) or kind not in _KINDS:
                    raise InvalidInputError("this is not a record of an export")
                row = _row(kind, self._upgrade.record(entry.value))
                self._upgrade.row(row)
            yield entry.where, kind, row
        raise InvalidInputError(f"{entry.where}: the export is cut off here, before its end mark")


def _version(header: dict[str, Any]) -> int:
    version = header.get("version")
    if isinstance(version, int) and version > VERSION:
        raise InvalidInputError("this export was written by a newer version of amem; upgrade amem")
    if version not in range(1, VERSION + 1):
        raise InvalidInputError("this export has no valid version")
    return int(header["version"])


def _row(kind: str, record: dict[str, Any]) -> Any:
    row: Any = parse(_KINDS[kind][0], record, kind)
    if isinstance(row, rows.MessageRow):
        # A stored body is read back unchecked, so a null must become the field's empty value here.
        message = Message(**{**row.body, "role": row.role})
        row.body |= message.model_dump(include={field for field, value in row.body.items() if value is None})
    return row


def _check(row: object) -> None:
    """Raise if the row is invalid, as it can be after the export was edited by hand."""
    match row:
        case rows.ThreadRow() if row.digest != rows.digest(row.name):
            raise InvalidInputError("a thread's name was changed")
        case rows.BlockRow():
            checked_name(row.name)
        case rows.NoteRow():
            parse(Text, row.content, "a note's content")
            parse(Json, [row.strength, row.reinforced_at, row.links], "a note's strength or links")
            if not rows.is_id(row.id) or any(len(period) != 2 for period in row.periods):
                raise InvalidInputError("a note's id or periods were changed")
        case FactRow():
            parse(Name, row.text, "a fact's text")
            parse(JsonObject, row.metadata, "metadata")
            if not rows.is_id(row.id) or not row.history or row.history[-1]["text"] != row.text:
                raise InvalidInputError("a fact's id or history was changed")
            if row.author != "caller" and not row.sources:
                raise InvalidInputError("a fact has lost its sources")
            for revision in row.history:
                parse(Moment, revision["at"], "the time of a fact's revision")
