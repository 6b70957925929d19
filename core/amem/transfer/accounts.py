"""Imports an export of ChatGPT, Claude or mem0: checks all of it, then stores it in batches, whatever its size."""

import json
import math
import pickle
import re
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from difflib import get_close_matches
from itertools import count, islice
from pathlib import PurePosixPath
from typing import IO

from pydantic.alias_generators import to_snake

from amem._support.concurrency import paced
from amem._support.messages import Message
from amem.conversation import transcript
from amem.errors import InvalidInputError, StorageError
from amem.extraction import given, records
from amem.extraction.writing import NoteWriter
from amem.storage.rows import FactRow, NoteRow
from amem.storage.scoped import ScopeData
from amem.transfer import products, upgrade
from amem.transfer.options import Choices, LeftOut, Outcome, Product, Progress
from amem.transfer.owners import Owners
from amem.transfer.products import Part
from amem.transfer.reading import TextFile, located
from amem.transfer.times import DateOrder

LARGEST_UNPACKED = 2_000_000_000
_ENCRYPTED = 0x1
_CONVERSATIONS = re.compile(r"(?:^|/)conversations(?:-\d+)?\.json$", re.IGNORECASE)
_MEMORIES = re.compile(r"(?:^|/)memories(?:-\d+|/[^/]+)?\.json$", re.IGNORECASE)
_ZIP_NAME = re.compile(r"(?<![\w.-])[\w.-]+\.zip\b")
# The fields under which a list of records may stand.
_WRAPPERS = ("results", "memories", "conversations")
# An empty conversation may have no field that tells its kind.
_RECORDS_LOOKED_AT = 100
# Enough to be worth a transaction, and few enough that other writers hardly wait for it.
_ITEMS_PER_BATCH = 500
_BYTES_PER_BATCH = 2 * 2**20


@dataclass(frozen=True)
class Kind:
    product: Product
    #: What an error calls one record.
    name: str
    #: A record that has any of these fields is of this kind.
    fields: set[str]
    read: Callable[[object, DateOrder | None], Part]


_KINDS = (
    Kind("chatgpt", "conversation", {"mapping", "current_node"}, products.chatgpt_conversation),
    Kind("claude", "conversation", {"chat_messages"}, products.claude_conversation),
    Kind("claude", "memory", {"conversations_memory", "project_memories", "memory_files"}, products.claude_memory),
    Kind("mem0", "memory", {"memory"}, products.mem0_memory),
)
# The fields of notes, chat logs and LoCoMo, any of which may also have a field called "memory" or "mapping".
_OTHER_FORMATS = {"text", "content", "parts", "blocks", "data", "kwargs", "messages", "turns", "conversation"}
_KNOWN_FIELDS = _OTHER_FORMATS.union(*(kind.fields for kind in _KINDS))


def is_zip(file: IO[bytes]) -> bool:
    mark = file.read(4)
    file.seek(0)
    return mark in (b"PK\x03\x04", b"PK\x05\x06")


def kind_of(text: TextFile) -> Kind | None:
    """The kind of export that a JSON text is, by the fields of its first records. None if it is no product's export."""
    for position, entry in enumerate(islice(text.entries(_WRAPPERS), _RECORDS_LOOKED_AT)):
        fields = _fields_of(entry.value)
        if not isinstance(entry.value, dict) or fields & _OTHER_FORMATS:
            return None
        if fields:
            return next(kind for kind in _KINDS if fields & kind.fields)
        is_header = position == 0 and not {"role", "type"} & entry.value.keys()
        if is_header and (zips := dict.fromkeys(_ZIP_NAME.findall(json.dumps(entry.value)))):
            raise InvalidInputError(
                f"this is the manifest of an export, which only links to its files: {', '.join(islice(zips, 20))}. "
                "Download those with conversations and memories, and import each"
            )
    return None


def _fields_of(record: object) -> set[str]:
    """Those of the record's fields that tell one format from another."""
    return _KNOWN_FIELDS.intersection(map(to_snake, record)) if isinstance(record, dict) else set()


class AccountExport:
    """An export of ChatGPT, Claude or mem0, staged by scope in the temporary file `staging` until it is stored."""

    def __init__(self, choices: Choices, owners: Owners, staging: IO[bytes], left_out: LeftOut) -> None:
        #: For each scope, the notes that it would get if it had none of them.
        self.notes: Counter[str] = Counter()
        self._choices = choices
        self._owners = owners
        self._staging = staging
        self._left_out = left_out
        #: For each scope, the time, offset and length of each of its staged parts.
        self._staged: dict[str, list[tuple[float, int, int]]] = defaultdict(list)
        self._records_read = count(1)

    def read(self, text: TextFile, kind: Kind, progress: Progress) -> None:
        entries = paced(text.entries(_WRAPPERS))
        for number in count(1):
            with located(f"{kind.name} {number}"):
                if (entry := next(entries, None)) is None:
                    break
                # Most fields are optional, so another kind of record would pass for an empty one.
                if (fields := _fields_of(entry.value)) and not fields & kind.fields:
                    raise InvalidInputError("this is a record of another product or format; import it by itself")
                part = kind.read(entry.value, self._choices.date_order)
                for reason, amount in part.left_out.items():
                    self._left_out.add(reason, amount)
                if part.size:
                    self._stage(self._owners.scope_of(entry.value, wrapper=entry.wrapper), part)
            progress(next(self._records_read), None)

    def read_zip(self, file: IO[bytes], progress: Progress) -> Product:
        """Check and stage the records of a zip without unpacking it to disk, and return the product that wrote it."""
        try:
            with zipfile.ZipFile(file) as archive:
                found = [self._read_member(archive, member, progress) for member in self._members(archive)]
        except (zipfile.BadZipFile, zlib.error, EOFError):
            raise InvalidInputError("the zip is damaged or cut off; download it again") from None
        except NotImplementedError:
            raise InvalidInputError("the zip is compressed in an unusual way; unpack it and import its files") from None
        self._left_out.add("files", found.count(None))
        for product in filter(None, found):
            return product
        raise InvalidInputError(
            "the zip holds no conversations or memories of ChatGPT, Claude or mem0; "
            "if it holds other zips or other files, unpack it and import those"
        )

    def store(self, writer: NoteWriter, scope: str, progress: Progress) -> Outcome:
        outcome, done, project = Outcome(), 0, self._choices.project
        for batch in self._batches(scope):
            progress(done, len(self._staged[scope]))
            storable = [transcript.storable(writer.before_store, part.messages) for part in batch]
            notes: list[NoteRow] = []
            facts: list[str] = []
            with writer.db.write(scope) as data:
                for part, messages in zip(batch, storable, strict=True):
                    if part.thread is not None:
                        notes += outcome.record(writer, data, part.thread, messages, project)
                        notes += outcome.add(writer, data, _attachments(data, part, messages))
                    else:
                        facts += _store_facts(data, part, outcome, writer.settings.max_revisions)
            with writer.vectors.without_workers(scope):
                writer.vectors.embed_or_queue(scope, notes)
                writer.vectors.embed_facts_or_leave_queued(scope, facts)
            done += len(batch)
        return outcome

    def _members(self, archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
        """The files that may hold records. Beside the products' own, a zip has whatever the user once uploaded."""
        files = [each for each in archive.infolist() if not each.is_dir()]
        files = [each for each in files if not PurePosixPath(each.filename).name.startswith("._")]
        chosen = [each for each in files if each.filename.lower().endswith(".json")]
        if any(_CONVERSATIONS.search(each.filename) for each in chosen):
            chosen = [
                each for each in chosen if _CONVERSATIONS.search(each.filename) or _MEMORIES.search(each.filename)
            ]
        self._left_out.add("files", len(files) - len(chosen))
        unpacked = sum(each.file_size for each in chosen)  # zipfile gives no more of a file than this size
        if unpacked > LARGEST_UNPACKED:
            raise InvalidInputError(
                f"its JSON files unpack to {unpacked:,} bytes, and the limit is {LARGEST_UNPACKED:,}; "
                "if you trust the zip, unpack it and import its files"
            )
        if any(each.flag_bits & _ENCRYPTED for each in chosen):
            raise InvalidInputError("the zip has a password; unpack it and import its files")
        return sorted(chosen, key=lambda each: each.filename)

    def _read_member(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo, progress: Progress) -> Product | None:
        with archive.open(member) as packed, located(member.filename):
            text = TextFile(packed, self._choices.encoding)
            if kind := kind_of(text):
                self.read(text, kind, progress)
                self._left_out.add("characters", text.unreadable)
                return kind.product
            if _CONVERSATIONS.search(member.filename) and any(text.entries()):
                raise InvalidInputError("these are not ChatGPT's or Claude's conversations")
        return None

    def _stage(self, scope: str, part: Part) -> None:
        self.notes[scope] += len(part.messages) + len(part.notes)
        for note in part.notes:
            note.project = self._choices.project
        for fact in part.facts:
            fact.project = self._choices.project
        began = part.messages[0].at if part.messages else part.facts[0].at
        offset = self._staging.tell()
        try:
            length = self._staging.write(pickle.dumps(part))
        except OSError as error:
            raise StorageError(f"cannot hold the export in a temporary file: {error.strerror}; set TMPDIR") from None
        self._staged[scope].append((began.timestamp() if began else -math.inf, offset, length))

    def _batches(self, scope: str) -> Iterator[list[Part]]:
        """Yield the scope's staged parts in batches, oldest first.

        Exports list the newest first, and analysis lets what is stored later update what was stored earlier.
        """
        batch: list[Part] = []
        items = size = 0
        for _, offset, length in sorted(self._staged[scope]):
            self._staging.seek(offset)
            batch.append(pickle.loads(self._staging.read(length)))
            items += batch[-1].size
            size += length
            if items >= _ITEMS_PER_BATCH or size >= _BYTES_PER_BATCH:
                yield batch
                batch, items, size = [], 0, 0
        if batch:
            yield batch


def _attachments(data: ScopeData, part: Part, storable: list[Message | None]) -> list[NoteRow]:
    """The attachment notes of the part's stored messages, each tied to its turn, so that it is forgotten with it."""
    kept = []
    allowed = {message.id for message in storable if message}
    for note in part.notes:
        if note.message_id in allowed and note.message_id and part.thread and note.key:
            row = data.messages.first(id_digest=data.message_digest(part.thread, note.message_id))
            if row and row.state != "forgotten" and not data.tombstoned([data.key_tombstone(note.key)]):
                note.turn = row.turn
                kept.append(note)
    return kept


def _store_facts(data: ScopeData, part: Part, outcome: Outcome, max_revisions: int) -> list[str]:
    """Store the part's new and changed facts, count them in `outcome`, and return their ids for embedding."""
    earlier = [fact for fact in data.facts.scan("seq") if _is_claudes(fact)] if part.sections else []
    upgrade.tombstone_lines_by_text(data, part, earlier)
    said = {fact.text for fact in earlier}
    new, changed = [], []
    for fact in part.facts:
        known = data.facts.first(key_digest=fact.key_digest)
        if known is None and data.tombstoned([data.key_tombstone(fact.key or "")]):
            outcome.left_out.add("forgotten")
        elif known is None and data.mask(fact.text) not in said:
            new.append(given.store(data, fact, max_revisions))
        elif known and not part.sections and known.text != data.mask(fact.text):
            changed.append(given.store(data, fact, max_revisions))
    outcome.facts += len(new)
    outcome.replaced += len(changed) + _follow_lines(data, part, earlier, new, max_revisions)
    return [fact.id for fact in (*new, *changed)]


def _is_claudes(fact: FactRow) -> bool:
    return (fact.key or "").startswith("claude:")


def _follow_lines(data: ScopeData, part: Part, earlier: list[FactRow], new: list[FactRow], keep: int) -> int:
    """End the facts that a later export of Claude's memory has dropped, and revive those that it has taken back.

    Returns their number.
    """
    keys, claudes = {fact.key for fact in part.facts}, {fact.id for fact in earlier}
    changes = 0
    for section, dated in part.sections.items():
        written = dated or datetime.now(UTC)
        facts = [fact for fact in earlier if fact.metadata.get("section") == section]
        if any(written < fact.at for fact in facts):  # this export is the older one
            continue
        for fact in facts:
            is_current = fact.superseded_by is None and fact.expires is None
            if fact.key not in keys and is_current:
                _end(data, fact, written, new, keep)
                changes += 1
            elif fact.key in keys and (fact.superseded_by in claudes or _was_dropped(fact, written)):
                fact.superseded_by = fact.expires = None
                records.revise(data, fact, "corrected", keep)
                changes += 1
    return changes


def _was_dropped(fact: FactRow, before: datetime) -> bool:
    return fact.has_expired(before) and fact.history[-1]["cause"] == "replaced"


def _end(data: ScopeData, fact: FactRow, at: datetime, new: list[FactRow], keep: int) -> None:
    """Retire a fact that Claude's memory has dropped: supersede it by its rewording in `new`, or else expire it."""
    successors = {each.text: each for each in new if (each.metadata, each.topic) == (fact.metadata, fact.topic)}
    if rewording := get_close_matches(fact.text, successors, n=1):
        records.supersede(data, fact, successors[rewording[0]], keep)
    else:
        fact.expires = at
        records.revise(data, fact, "replaced", keep)
