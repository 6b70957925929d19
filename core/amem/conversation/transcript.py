"""Writes messages to a thread's transcript, once each, and makes notes of what was said."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, tzinfo

from amem._support import validation
from amem._support.messages import BeforeStore, Message, as_message, block_text
from amem.conversation.calls import Call, Calls, outdated_notes
from amem.conversation.noting import ToolNotes, note_of
from amem.conversation.recognition import Arrival, Arriving, recognize
from amem.extraction import graph, writing
from amem.extraction.writing import NoteWriter, Replaced
from amem.storage import transcripts
from amem.storage.rows import MessageRow, NoteRow, ThreadRow, digest
from amem.storage.scoped import ScopeData
from amem.storage.transcripts import TOMBSTONED, Entry

#: The last version of a memory tool's result from which forgotten text was removed.
SCRUBBED = "scrubbed"
SCRUBBED_TEXT = "[This result was removed because it held forgotten text.]"


@dataclass
class Recorded:
    #: One for each message given; None for one that is not to be stored.
    entries: list[Entry | None] = field(default_factory=list)
    #: The new and corrected notes, which need vectors.
    notes: list[NoteRow] = field(default_factory=list)
    new_messages: int = 0


def storable(before_store: BeforeStore | None, messages: Iterable[Message]) -> list[Message | None]:
    """Each message as it may be stored, after `before_store`. Call this outside a transaction."""
    prepared: list[Message | None] = []
    for message in messages:
        kept = None if message.transient else message
        if kept is not None and kept.delegated:
            kept = kept.model_copy(update={"role": "assistant"})
        if kept is not None and before_store is not None:
            kept = before_store(kept)
        prepared.append(None if kept is None else as_message(kept))
    return prepared


def fingerprint(message: Message) -> str:
    # Clients that resend an assistant's message leave out its reasoning blocks.
    role = "user" if message.delegated else message.role  # as it comes back in a framework's history
    has_blocks = isinstance(message.content, list) and role != "assistant"
    attachments = [block for block in message.content if block_text(block) is None] if has_blocks else []
    calls = [[call["id"], call["name"], call["args"]] for call in message.tool_calls]
    rest = json.dumps([attachments, calls], default=str) if attachments or calls else ""
    return digest(role, message.text, message.tool_call_id or "", rest)[:20]


def record(
    writer: NoteWriter,
    data: ScopeData,
    thread: str,
    messages: Sequence[Message | None],
    *,
    arrival: Arrival = "new",
    tool_notes: ToolNotes = False,
    timezone: tzinfo | None = None,
    parent: str | None = None,
) -> Recorded:
    """A sub-agent's thread has a `parent`. Its messages join the parent's open turn, and the parent knows their ids."""
    return _Recorder(writer, data, thread, tool_notes, timezone, parent or thread).record(messages, arrival)


class _Recorder:
    def __init__(
        self,
        writer: NoteWriter,
        data: ScopeData,
        thread: str,
        tool_notes: ToolNotes,
        timezone: tzinfo | None,
        parent: str,
    ) -> None:
        self._writer = writer
        self._data = data
        self._thread = thread
        self._key = digest(thread)
        self._parent = parent
        self._tool_notes = tool_notes
        self._now = datetime.now(UTC)
        self._local_now = self._now.astimezone(timezone or UTC)
        self._result = Recorded()
        self._rows: list[MessageRow] = []
        self._drafts: list[NoteRow] = []
        self._edits: list[tuple[Entry, Message]] = []
        self._calls = Calls(data, self._key)

    def record(self, messages: Sequence[Message | None], arrival: Arrival) -> Recorded:
        present = {position: message for position, message in enumerate(messages) if message is not None}
        ids = {position: self._id_digest(message) for position, message in present.items()}
        by_id = transcripts.entries_by_id(self._data, {id for id in ids.values() if id})
        arriving = {
            position: Arriving(message.role, fingerprint(message), ids[position], by_id.get(ids[position] or ""))
            for position, message in present.items()
        }
        recognized = recognize(self._data, self._key, arriving, arrival)
        request: Entry | None = None
        for position, message in enumerate(messages):
            if message is None:
                self._result.entries.append(None)
                continue
            id_digest, version = arriving[position].id_digest, arriving[position].fingerprint
            entry = by_id.get(id_digest or "") or recognized.get(position)
            if entry is None:
                if request is None and message.role in ("assistant", "tool"):
                    request = transcripts.open_request(self._data, digest(self._parent))
                entry = self._add(message, id_digest, version, request)
                if id_digest:
                    by_id[id_digest] = entry
            elif position not in recognized:
                self._note_version(entry, message, version)
            if message.role == "user":
                request = entry
            self._result.entries.append(entry)
        self._write()
        self._replace_instructions(present)
        return self._result

    def _id_digest(self, message: Message) -> str | None:
        return self._data.message_digest(self._parent, message.id) if message.id else None

    def _add(self, message: Message, id_digest: str | None, version: str, request: Entry | None) -> Entry:
        answered = request if message.role in ("assistant", "tool") else None
        if answered is TOMBSTONED:
            return TOMBSTONED
        seq = self._data.next_seq()
        row = MessageRow(
            seq=seq,
            thread=self._key,
            role=message.role,
            id_digest=id_digest,
            turn=answered.turn if answered else seq,
            at=message.at or self._local_now,
            stored_at=self._now,
        )
        if answered and answered.state == "forgotten":
            row.state = "forgotten"  # a late reply to a forgotten message would repeat it
        else:
            row.body, row.versions = _body(message), [version]
            self._result.new_messages += 1
            dated = message.model_copy(update={"at": row.at})
            self._drafts += self._draft(dated, self._calls.follow(message), seq, row.turn)
        self._rows.append(row)
        return Entry(seq, row.role, row.state, row.turn, row.versions)

    def _draft(self, message: Message, call: Call | None, seq: int, turn: int) -> list[NoteRow]:
        note = note_of(message, call, thread=self._thread, tool_notes=self._tool_notes)
        if note is None:
            return []
        note.message, note.message_id, note.turn = seq, message.id, turn
        return [note]

    def _note_version(self, entry: Entry, message: Message, version: str) -> None:
        if entry.state != "forgotten" and not {version, SCRUBBED}.intersection(entry.versions):
            entry.versions = [*entry.versions, version]
            self._edits.append((entry, message))

    def _write(self) -> None:
        data, writer = self._data, self._writer
        if self._rows and data.threads.first(digest=self._key) is None:
            data.threads.insert([ThreadRow(digest=self._key, name=self._thread)])
        data.messages.insert(self._rows)
        if self._drafts:
            awaits_reply = writer.has_model and not self._rows[-1].as_message().is_final_reply
            delay = writing.AWAIT_REPLY_SECONDS if awaits_reply else writing.GATHER_SECONDS
            self._result.notes += writer.store(data, self._drafts, delay=delay).changed
        if self._edits:
            self._apply_edits()

    def _apply_edits(self) -> None:
        data, writer = self._data, self._writer
        old_messages = data.messages.find(seq__in={entry.seq for entry, _ in self._edits})
        old_notes = []
        for entry, message in self._edits:
            data.messages.set({"body": _body(message), "versions": entry.versions}, seq=entry.seq)
            note = data.notes.first(message=entry.seq)
            call = Calls(data, self._key, entry.seq).follow(message)
            edited = self._draft(message, call, entry.seq, entry.turn)
            if note is None:
                self._result.notes += writer.store(data, edited).changed
            elif not edited:
                old_notes.append(note)
                graph.remove(data, [note])
            elif note.content != edited[0].content:
                old_notes.append(replace(note))
                self._revise(note, edited[0])
        for old in old_messages:
            for note, call in outdated_notes(data, old):
                old_notes.append(replace(note))
                note.call = call
                self._revise(note, writing.draft(note.content))
        writer.withdraw(data, Replaced(notes=old_notes, messages=old_messages))

    def _revise(self, note: NoteRow, correction: NoteRow) -> None:
        self._writer.revise(self._data, note, correction)
        self._writer.queue_analysis(self._data, [note], writing.GATHER_SECONDS)
        self._result.notes = [*(other for other in self._result.notes if other.id != note.id), note]

    def _replace_instructions(self, present: dict[int, Message]) -> None:
        """New system messages that open a batch take the place of the thread's earlier ones."""
        opening = next(iter(present), None)
        if opening is None or present[opening].role != "system" or all(row.role != "system" for row in self._rows):
            return
        given = {entry.seq for entry in self._result.entries if entry}
        earlier = [each.seq for each in transcripts.instructions(self._data, self._key) if each.seq not in given]
        transcripts.mark_replaced(self._data, earlier)


def _body(message: Message) -> dict[str, object]:
    fields = {name: value for name, value in message if name not in ("role", "at", "transient")}
    fields = {name: value for name, value in fields.items() if value or name not in Message.model_fields}
    body: dict[str, object] = validation.json_value(fields, "a message", validation.MAX_MESSAGE)
    return body
