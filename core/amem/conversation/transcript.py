"""Writes messages to a thread's transcript, once each, and makes notes of what was said."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal, TypeAlias

from amem import validation
from amem.conversation.alignment import Mark, align
from amem.conversation.calls import Call, Calls
from amem.conversation.noting import ToolNotes, note_of
from amem.messages import BeforeStore, Message, as_message, block_text
from amem.notes import graph, writing
from amem.notes.writing import NoteWriter, Replaced
from amem.storage import transcripts
from amem.storage.rows import MessageRow, NoteRow, State, ThreadRow, digest
from amem.storage.scoped import ScopeData

#: "new": ids are taken at their word. "resent": a framework's history, whose ids may have been made afresh. "whole":
#: the caller's statement of the entire conversation.
Arrival: TypeAlias = Literal["new", "resent", "whole"]

#: The last version of a memory tool's result from which forgotten text was removed.
SCRUBBED = "scrubbed"
SCRUBBED_TEXT = "[This result was removed because it held forgotten text.]"
_LEAST_ALIGNED_ROWS = 500


@dataclass(slots=True)
class Entry:
    """What the transcript knows of a message."""

    seq: int
    role: str
    state: State
    turn: int
    versions: list[str]


_ENTRY_COLUMNS = ("seq", "role", "place", "turn", "versions")
_BURIED = Entry(0, "", "forgotten", 0, [])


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
    parent: str | None = None,
) -> Recorded:
    """A sub-agent's thread has a `parent`. Its messages join the parent's open turn, and the parent knows their ids."""
    return _Recorder(writer, data, thread, tool_notes, parent or thread).record(messages, arrival)


class _Recorder:
    def __init__(self, writer: NoteWriter, data: ScopeData, thread: str, tool_notes: ToolNotes, parent: str) -> None:
        self._writer = writer
        self._data = data
        self._thread = thread
        self._key = digest(thread)
        self._parent = parent
        self._tool_notes = tool_notes
        self._now = datetime.now(UTC)
        self._result = Recorded()
        self._rows: list[MessageRow] = []
        self._drafts: list[NoteRow] = []
        self._edits: list[tuple[Entry, Message]] = []
        self._calls = Calls(data, self._key)

    def record(self, messages: Sequence[Message | None], arrival: Arrival) -> Recorded:
        present = {index: message for index, message in enumerate(messages) if message is not None}
        digests = {index: self._data.message_digest(self._parent, m.id) for index, m in present.items() if m.id}
        prints = {index: fingerprint(message) for index, message in present.items()}
        by_id = self._by_id(set(digests.values()))
        known = {index: by_id[id] for index, id in digests.items() if id in by_id}
        recognized = self._recognize(present, prints, known, arrival)
        turn: Entry | None = None
        for index, message in enumerate(messages):
            entry = by_id.get(digests.get(index, "")) or recognized.get(index)
            if message is not None and entry is None:
                turn = turn or (self._open_turn() if message.role in ("assistant", "tool") else None)
                entry = self._add(message, digests.get(index), prints[index], turn)
                if index in digests:
                    by_id[digests[index]] = entry
            elif message is not None and entry is not None and index not in recognized:
                self._note_version(entry, message, prints[index])
            if message is not None and message.role == "user":
                turn = entry
            self._result.entries.append(entry)
        self._write()
        self._replace_instructions(present)
        return self._result

    def _by_id(self, digests: set[str]) -> dict[str, Entry]:
        stored = self._data.messages.values("id_digest", *_ENTRY_COLUMNS, id_digest__in=digests)
        found = {id: Entry(*rest) for id, *rest in stored}
        return dict.fromkeys(self._data.buried(digests - found.keys()), _BURIED) | found

    def _entries(self, order: str, limit: int | None = None, **where: object) -> list[Entry]:
        found = self._data.messages.values(*_ENTRY_COLUMNS, order=order, limit=limit, thread=self._key, **where)
        return [Entry(*values) for values in found]

    def _recognize(
        self, present: dict[int, Message], prints: dict[int, str], known: dict[int, Entry], arrival: Arrival
    ) -> dict[int, Entry]:
        """The stored messages that unknown ones repeat."""
        unsure = {index for index, m in present.items() if index not in known and (m.id is None or arrival != "new")}
        recognized = {}
        if instructions := [index for index in unsure if present[index].role == "system"]:
            current = {each.versions[-1]: each for each in self._entries("seq", place="window", role="system")}
            recognized = {index: current[prints[index]] for index in instructions if prints[index] in current}
        said = [index for index, m in present.items() if m.role != "system" and known.get(index) is not _BURIED]
        if not unsure.intersection(said):
            return recognized
        # New ids on a single turn mean a new turn, and ids that are known from the start can be relied on.
        ids_suffice = said[0] in known or sum(present[index].role == "user" for index in said) < 2
        if arrival != "whole" and ids_suffice and all(present[index].id for index in said):
            return recognized
        latest = self._entries("-seq", max(4 * len(said), _LEAST_ALIGNED_ROWS), role__not="system")
        stored = [each for each in reversed(latest) if arrival == "whole" or each.state != "cleared"]
        own = {index: known[index].versions if index in known else [prints[index]] for index in said}
        matches = align(
            [Mark(each.role, each.versions[0] if each.versions else None) for each in stored],
            [Mark(present[index].role, own[index][0] if own[index] else None) for index in said],
            is_whole_history=arrival == "whole",
        )
        taken = {entry.seq for entry in known.values()}
        return recognized | {
            said[order]: stored[position]
            for order, position in matches.items()
            if said[order] in unsure and stored[position].seq not in taken
        }

    def _open_turn(self) -> Entry | None:
        asked = {"thread": digest(self._parent), "role": "user", "place__not": "cleared"}
        found = self._data.messages.values(*_ENTRY_COLUMNS, order="-seq", limit=1, **asked)
        return next((Entry(*values) for values in found), None)

    def _add(self, message: Message, id_digest: str | None, version: str, turn: Entry | None) -> Entry:
        is_reply = message.role in ("assistant", "tool") and turn is not None
        if is_reply and turn is _BURIED:
            return _BURIED
        seq = self._data.next_seq()
        row = MessageRow(
            seq=seq,
            thread=self._key,
            role=message.role,
            id_digest=id_digest,
            turn=turn.turn if turn and is_reply else seq,
            at=message.at or self._now,
            stored_at=self._now,
        )
        if turn and is_reply and turn.state == "forgotten":
            row.place = "forgotten"  # a late reply to a forgotten message would repeat it
        else:
            row.body, row.versions = _body(message), [version]
            self._result.new_messages += 1
            dated = message.model_copy(update={"at": row.at})
            self._drafts += self._draft(dated, self._calls.follow(message), seq, row.turn)
        self._rows.append(row)
        return Entry(seq, row.role, row.place, row.turn, row.versions)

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
            last = self._rows[-1]
            awaits_reply = writer.has_model and (last.role != "assistant" or "tool_calls" in last.body)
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
                writer.revise(data, note, edited[0])
                writer.queue_analysis(data, [note], writing.GATHER_SECONDS)
                self._result.notes.append(note)
        writer.withdraw(data, Replaced(notes=old_notes, messages=old_messages))

    def _replace_instructions(self, present: dict[int, Message]) -> None:
        """New system messages that open a batch take the place of the thread's earlier ones."""
        opening = next(iter(present), None)
        if opening is None or present[opening].role != "system" or all(row.role != "system" for row in self._rows):
            return
        given = {entry.seq for entry in self._result.entries if entry}
        earlier = [each.seq for each in self._entries("seq", place="window", role="system") if each.seq not in given]
        transcripts.mark_replaced(self._data, earlier)


def _body(message: Message) -> dict[str, object]:
    fields = {name: value for name, value in message if name not in ("role", "at", "transient")}
    fields = {name: value for name, value in fields.items() if value or name not in Message.model_fields}
    body: dict[str, object] = validation.json_value(fields, "a message", validation.MAX_MESSAGE)
    return body
