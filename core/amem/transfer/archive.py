"""amem's export format: a header, one JSON record per stored row, and an end mark that shows the file is whole.

Vectors are left out, so that an export can be read into a store with any embedder.
"""

import json
import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import cache
from typing import Any, TextIO

from pydantic import TypeAdapter, ValidationError

from amem._support import files, validation
from amem._support.messages import Message
from amem.conversation import calls
from amem.conversation.blocks import checked_name
from amem.errors import InvalidInputError
from amem.extraction import embedding, rules, writing
from amem.storage import queue, rows
from amem.storage.database import Database
from amem.storage.facts import FactRow
from amem.storage.scoped import PAGE, ScopeData, column_names, in_pages
from amem.transfer import archived_facts
from amem.types import Imported

FORMAT = "amem-export"
VERSION = 3
_READABLE_VERSIONS = (1, 2, 3)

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


def restore(writer: writing.NoteWriter, scope: str, records: Iterable[tuple[int, Any]]) -> Imported:
    """Read an export, given as (line number, record), in one transaction. What the scope already has is kept."""
    with writer.db.write(scope) as data:
        restorer = _Restorer(data, has_model=writer.has_model)
        for line, kind, row in _checked(iter(records)):
            try:
                getattr(restorer, kind)(row)
            except (InvalidInputError, KeyError) as error:
                cause = (
                    error if isinstance(error, InvalidInputError) else "it refers to a record that is not in the file"
                )
                raise InvalidInputError(f"line {line}: {cause}") from None
        restorer.finish()
    for ids in in_pages(restorer.notes):
        with writer.db.read(scope) as data:
            notes = data.notes.find(id__in=ids)
        writer.vectors.embed_or_queue(scope, notes)
    for ids in in_pages(restorer.facts):
        embedding.embed_or_leave_queued(writer.vectors, scope, ids)
    return Imported(notes=len(restorer.notes), messages=restorer.messages, facts=len(restorer.facts))


@cache
def _reader(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(_KINDS[kind][0])


def _checked(records: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, str, Any]]:
    line, header = next(records)
    version = header.get("version")
    if version not in _READABLE_VERSIONS:
        is_newer = isinstance(version, int) and version > VERSION
        cause = "was written by a newer version of amem; upgrade amem" if is_newer else "has no valid version"
        raise InvalidInputError(f"line {line}: this export {cause}")
    for read, (line, record) in enumerate(records):
        kind = record.get("type") if isinstance(record, dict) else None
        if kind == "end":
            if record.get("records") != read or next(records, None):
                raise InvalidInputError(f"line {line}: the export has lost or gained lines since it was written")
            return
        if not isinstance(kind, str) or kind not in _KINDS:
            raise InvalidInputError(f"line {line}: this is not a record of an export")
        if "place" in record:  # a message's state, until version 2
            record["state"] = record.pop("place")
        try:
            row = _reader(kind).validate_python(record)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InvalidInputError(f"line {line}: the {kind}'s {fault['loc'][0]} is invalid: {fault['msg']}") from None
        for name in {"at", "stored_at"}.intersection(column_names(type(row))):
            setattr(row, name, validation.moment(getattr(row, name), name))
        yield line, kind, row
    raise InvalidInputError(f"line {line}: the export is cut off here, before its end mark")


class _Restorer:
    """Rows keep their ids. Their `seq` numbers are issued anew, and references to them follow."""

    def __init__(self, data: ScopeData, *, has_model: bool) -> None:
        self._has_model = has_model
        self._data = data
        self.notes: dict[str, None] = {}
        self.messages = 0
        self.facts: list[str] = []
        self._exported_facts: list[FactRow] = []
        #: The exported notes that the scope has, or now gets, with the same content.
        self._same_notes: set[str] = set()
        self._pending: dict[str, list[Any]] = defaultdict(list)
        self._seqs: dict[int, int] = {}
        self._thread_names: dict[str, str] = {}
        #: The name of the thread in which each exported turn began.
        self._turn_threads: dict[int, str] = {}
        self._new_threads: dict[str, rows.ThreadRow] = {}
        self._new_documents: set[str] = set()
        self._old_blocks = {name for (name,) in data.blocks.values("name")}
        self._old_notes = {name for names in data.notes.values("id", "key_digest") for name in names if name}
        # A message without an id is known by when it was stored.
        self._old_messages: dict[object, deque[int]] = defaultdict(deque)
        for seq, id_digest, *when in data.messages.values(
            "seq", "id_digest", "thread", "stored_at", "role", order="seq"
        ):
            self._old_messages[id_digest or tuple(when)].append(seq)

    def thread(self, row: rows.ThreadRow) -> None:
        if row.digest != rows.digest(row.name):
            raise InvalidInputError("a thread's name was changed")
        self._thread_names[row.digest] = row.name
        if self._data.threads.first(digest=row.digest) is None:
            self._new_threads[row.digest] = row

    def message(self, row: rows.MessageRow) -> None:
        name, message = self._thread_names[row.thread], Message(**{**row.body, "role": row.role})
        # A stored body is read back unchecked, so a null must become the field's empty value here.
        row.body |= message.model_dump(include={field for field, value in row.body.items() if value is None})
        # A sub-agent's ids are known to its parent, where its turn began.
        parent = self._turn_threads.setdefault(row.turn, name)
        row.id_digest = self._data.message_digest(parent, message.id) if message.id else None
        if known := self._old_messages.get(row.id_digest or (row.thread, row.stored_at, row.role)):
            self._seqs[row.seq] = known.popleft()
        elif row.state != "forgotten" or row.thread in self._new_threads:
            self._seqs[row.seq] = self._data.next_seq()
            row.seq, row.turn = self._seqs[row.seq], self._seqs.get(row.turn, self._seqs[row.seq])
            if row.state == "summarized" and row.thread not in self._new_threads:
                row.state = "evicted"  # the summary that stays is this scope's own, which has not seen it
            if row.state != "forgotten":
                self.messages += 1
            self._insert("messages", row)

    def block(self, row: rows.BlockRow) -> None:
        if checked_name(row.name) not in self._old_blocks:
            row.turn, row.seq = self._seqs.get(row.turn or 0), None
            self._insert("blocks", row)

    def document(self, row: rows.DocumentRow) -> None:
        if self._data.documents.first(digest=row.digest) is None:
            self._new_documents.add(row.digest)
            self._insert("documents", row)

    def page(self, row: rows.PageRow) -> None:
        if row.document in self._new_documents:
            self._insert("pages", row)

    def note(self, row: rows.NoteRow) -> None:
        validation.text(row.content, "a note's content")
        validation.json_value([row.strength, row.reinforced_at, row.links], "a note's strength or links", 10**6)
        if not rows.is_id(row.id) or any(len(period) != 2 for period in row.periods):
            raise InvalidInputError("a note's id or periods were changed")
        row.key_digest = None if row.key is None else rows.digest(row.key)
        is_known = row.id in self._old_notes or row.key_digest in self._old_notes
        if not is_known and row.document in (None, *self._new_documents):
            row.seq = self._data.next_seq()
            row.message, row.turn = self._seqs.get(row.message or 0), self._seqs.get(row.turn or 0)
            self.notes[row.id] = None
            self._same_notes.add(row.id)
            self._insert("notes", row)
        elif is_known and self._data.notes.count(id=row.id, content=row.content):
            self._same_notes.add(row.id)

    def fact(self, row: FactRow) -> None:
        archived_facts.check(row)
        self._exported_facts.append(row)

    def revision(self, row: rows.RevisionRow) -> None:
        if row.note in self.notes:
            self._insert("revisions", row)

    def job(self, row: rows.JobRow) -> None:
        target = row.target.partition(":")[0]
        is_new = target in self.notes or target in self._new_threads or target in self._new_documents
        if is_new and row.kind != "embed":
            needs_llm = row.needs_llm and self._has_model
            queue.enqueue(self._data, row.kind, [row.target], needs_llm=needs_llm)

    def finish(self) -> None:
        for thread in self._new_threads.values():
            thread.excerpts = [rows.Excerpt(seq=self._seqs.get(e["seq"], 0), text=e["text"]) for e in thread.excerpts]
            self._insert("threads", thread)
        for table, pending in self._pending.items():
            getattr(self._data, table).insert(pending)
        if self.notes:
            delay = len(self.notes) * writing.EMBED_SECONDS_PER_NOTE
            queue.enqueue(self._data, "embed", list(self.notes), needs_llm=False, delay=delay)
            self._mend_references()
            self._fill_calls()
        restored = archived_facts.restore(self._data, self._exported_facts, self._same_notes)
        self.facts = [fact.id for fact in restored if fact.supported]
        # An export of version 1 has no rules, only the messages that state them.
        rules.recognize(self._data, sorted(self._data.notes.scan(id__in=self.notes), key=lambda note: note.seq))

    def _insert(self, table: str, row: object) -> None:
        self._pending[table].append(row)
        if len(self._pending[table]) == PAGE:
            getattr(self._data, table).insert(self._pending.pop(table))

    def _fill_calls(self) -> None:
        """In an export of version 1, only the transcript has the call that a tool's note answers."""
        for note in self._data.notes.find(id__in=self.notes, role="tool"):
            if note.call or note.message is None:
                continue
            for result in self._data.messages.find(seq=note.message):
                note.call = calls.as_noted(calls.answered_by(self._data, result))
                self._data.notes.save([note], "call")

    def _mend_references(self) -> None:
        """Where the scope had its own version of a note, references to the exported one lead nowhere."""
        stored = {id: rest for id, *rest in self._data.notes.values("id", "links", "superseded_by")}
        for id in self.notes:
            links, successor = stored[id]
            mutual = {other: weight for other, weight in links.items() if other in stored and id in stored[other][0]}
            seen, current = {id}, successor
            while current in stored and current not in seen:
                seen.add(current)
                current = stored[current][1]
            if mutual != links or current is not None:
                stored[id] = [mutual, successor if current is None else None]
                self._data.notes.set({"links": mutual, "superseded_by": stored[id][1]}, id=id)
