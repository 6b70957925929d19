"""Writes messages to a thread's transcript, once each, and makes notes of what was said."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, tzinfo
from typing import Any, TypeAlias

from amem._support import validation
from amem._support.messages import BeforeStore, Message, as_message
from amem.conversation.calls import Call, Calls, as_noted, is_memory_result, outdated_notes
from amem.conversation.credentials import Credentials, credentials_in
from amem.conversation.recognition import Arrival, Arriving, Prefix, Recognizer
from amem.conversation.recognition import fingerprint as fingerprint
from amem.conversation.sections import without_recalled
from amem.errors import InvalidInputError
from amem.extraction import graph, writing
from amem.extraction.writing import NoteWriter, Replaced
from amem.storage import transcripts
from amem.storage.rows import MessageRow, NoteRow, ThreadRow, digest
from amem.storage.scoped import ScopeData
from amem.storage.transcripts import TOMBSTONED, Entry
from amem.text.speech import without_thinking

#: Whether tools' results become notes, or the names of the tools whose results do.
ToolNotes: TypeAlias = bool | Collection[str]

#: The last version of a memory tool's result from which forgotten text was removed.
SCRUBBED = "scrubbed"
SCRUBBED_TEXT = "[This result was removed because it held forgotten text.]"
_NO_OUTPUT = "(no output)"
_NOT_STORED = "[not stored]"

logger = logging.getLogger("amem")


@dataclass(frozen=True, kw_only=True, repr=False)
class Target:
    """The thread that is written to, and how."""

    thread: str
    #: The conversation with the user. A sub-agent's messages join its open turn.
    parent: str
    project: str | None = None
    tool_notes: ToolNotes = False
    timezone: tzinfo | None = None
    credentials: Credentials = field(default_factory=Credentials)


@dataclass(frozen=True, kw_only=True, repr=False)
class Batch:
    #: None stands for a message that is not to be stored.
    messages: Sequence[Message | None]
    arrival: Arrival
    prefix: Prefix | None = None
    #: The positions of messages to recognize, but not to store yet.
    provisional: Collection[int] = ()
    #: By position, what to store in a message's place. None withholds it.
    instead: Mapping[int, Message | None] = field(default_factory=dict)
    #: The `seq` of the user message that this writer stored last.
    asked: int | None = None


@dataclass(repr=False)
class Recorded:
    #: One for each message given; None for one that is not stored.
    entries: list[Entry | None] = field(default_factory=list)
    #: The positions of the messages that the transcript did not have before.
    added: list[int] = field(default_factory=list)
    #: The new and corrected notes, which need vectors.
    notes: list[NoteRow] = field(default_factory=list)
    #: The `seq` of the messages that are discarded, or will be once the provisional ones are stored.
    abandoned: list[int] = field(default_factory=list)
    #: The positions of the provisional messages that a later call must store.
    waiting: list[int] = field(default_factory=list)
    #: Whether a stored message took a new id.
    renamed: bool = False

    @property
    def new_messages(self) -> int:
        return len(self.added)


def storable(before_store: BeforeStore | None, messages: Iterable[Message]) -> list[Message | None]:
    """Each message as it may be stored, after `before_store`. Call this outside a transaction."""
    prepared: list[Message | None] = []
    for message in messages:
        kept = None if message.transient else message
        if kept is not None and kept.delegated:
            kept = kept.model_copy(update={"role": "assistant"})
        prepared.append(kept if kept is None or before_store is None else _through(before_store, kept))
    return prepared


def storable_text(before_store: BeforeStore | None, text: str) -> str | None:
    """Text that the model wrote in a tool's arguments, after `before_store` has seen it as the assistant's message."""
    kept = Message(role="assistant", content=text)
    result = kept if before_store is None or not text else before_store(kept)
    return None if result is None else as_message(result).text


def record(
    writer: NoteWriter, data: ScopeData, thread: str, messages: Sequence[Message | None], *, project: str | None = None
) -> Recorded:
    """Store an imported conversation."""
    target = Target(thread=thread, parent=thread, project=project)
    return Recorder(writer, data, target).record(Batch(messages=messages, arrival="imported"))


def project_of(thread: ThreadRow | None, given: str | None) -> str | None:
    """A thread keeps its project. One that has none takes the first that it is given."""
    kept = thread.project if thread else None
    if kept is not None and given not in (None, kept):
        raise InvalidInputError("this thread belongs to another project; give each project's threads their own ids")
    return kept or given


class Recorder:
    """Stores one batch, within the caller's transaction."""

    def __init__(self, writer: NoteWriter, data: ScopeData, target: Target) -> None:
        self._writer = writer
        self._data = data
        self._target = target
        self._key = digest(target.thread)
        self._thread = data.threads.first(digest=self._key)
        parent = self._thread if target.parent == target.thread else data.thread_named(target.parent)
        self._project = project_of(parent, target.project)
        self._now = datetime.now(UTC)
        self._result = Recorded()
        self._rows: list[MessageRow] = []
        self._drafts: list[NoteRow] = []
        self._edits: list[tuple[Entry, Message]] = []
        self._calls = Calls(data, self._key)
        self._known_credentials: set[str] | None = None

    def record(self, batch: Batch) -> Recorded:
        target = self._target
        recognizer = Recognizer(self._data, target.thread, target.parent, batch.arrival, batch.prefix)
        positions = [position for position, message in enumerate(batch.messages) if message is not None]
        arriving = dict(zip(positions, recognizer.recognize(list(filter(None, batch.messages))), strict=True))
        abandoned = recognizer.abandoned(list(arriving.values()))
        self._result.abandoned = [row.seq for row in abandoned]
        self._result.entries = [None] * len(batch.messages)
        self._take(batch, arriving)
        if self._result.added or batch.arrival == "whole":
            self._discard(abandoned)
        self._write()
        if positions and batch.prefix is None and arriving[positions[0]].message.role == "system":
            self._replace_instructions()
        return self._result

    def _take(self, batch: Batch, arriving: Mapping[int, Arriving]) -> None:
        request = batch.prefix.request if batch.prefix else None
        opens_history = batch.prefix is None and batch.arrival != "imported"
        if opens_history and batch.arrival == "new":  # what is appended continues the conversation, if there is one
            opens_history = transcripts.open_request(self._data, self._key) is None
        added_by_id: dict[str | None, Entry] = {}
        is_waiting = False  # whatever follows a provisional message is provisional too
        for position, each in arriving.items():
            role, replacement = each.message.role, batch.instead.get(position, each.message)
            if each.retries:
                each.entry = each.retries.entry
            elif each.entry is None and each.id_digest in added_by_id:
                each.entry, each.is_known_by_id = added_by_id[each.id_digest], True
            is_placeholder = each.entry is not None and each.entry.state == "withheld"
            if is_waiting or position in batch.provisional:
                each.entry = None if is_placeholder else each.entry
                is_waiting = is_waiting or each.entry is None or each.is_resent
                self._result.waiting += [position] * is_waiting
            elif each.entry is None or (is_placeholder and position in batch.instead and replacement):
                if each.entry:
                    self._data.messages.delete(seq=each.entry.seq)
                if role in ("assistant", "tool"):
                    request = request or self._open_request(batch.asked)
                answered = request if role in ("assistant", "tool") else None
                each.entry = self._add(each, replacement, answered, opens_history and role == "user")
                if each.entry.state == "window":
                    self._result.added.append(position)
                if each.id_digest:
                    added_by_id[each.id_digest] = each.entry
                if each.retries:
                    each.retries.entry = each.entry
            elif each.is_resent:
                self._rename(each)
            elif replacement and (each.is_known_by_id or position in batch.instead):
                self._note_version(each.entry, replacement)
            if role == "user":
                request = each.entry
            opens_history = opens_history and role == "system"
            self._result.entries[position] = each.entry

    def _open_request(self, asked: int | None) -> Entry | None:
        """The message that a reply answers: its writer's own, if that is still open, and otherwise the latest."""
        key = digest(self._target.parent)
        latest = transcripts.open_request(self._data, key)
        if asked is None or latest is None or latest.seq == asked:
            return latest
        own = self._data.messages.first(seq=asked, thread=key)
        if own is None or own.state in ("cleared", "discarded") or transcripts.is_answered(self._data, key, asked):
            return latest
        return transcripts.entry_of(own)

    def _add(self, arriving: Arriving, message: Message | None, answered: Entry | None, opens_history: bool) -> Entry:
        if answered is TOMBSTONED:
            return TOMBSTONED
        seq = self._data.next_seq()
        row = MessageRow(
            seq=seq,
            thread=self._key,
            role=arriving.message.role,
            id_digest=arriving.id_digest,
            turn=answered.turn if answered else seq,
            at=arriving.message.at or self._now.astimezone(self._target.timezone or UTC),
            stored_at=self._now,
            opens_history=opens_history,
        )
        if answered and answered.state == "forgotten":
            row.state = "forgotten"  # a late reply to a forgotten message would repeat it
        elif message is None:
            row.state, row.versions = "withheld", [arriving.fingerprint]
        else:
            row.body, row.has_secret = _body(message), self._learn_credentials(message)
            row.versions = [arriving.fingerprint]
            if message is not arriving.message and fingerprint(message) != arriving.fingerprint:
                row.versions.append(fingerprint(message))
            dated = message.model_copy(update={"at": row.at})
            self._drafts += self._draft(dated, self._calls.follow(message), seq, row.turn)
        self._rows.append(row)
        return transcripts.entry_of(row)

    def _rename(self, arriving: Arriving) -> None:
        """A message that was sent again takes its new id, by which the client's later histories know it."""
        row = self._data.messages.first(seq=arriving.entry.seq) if arriving.entry and arriving.id_digest else None
        if row:
            row.id_digest, row.body = arriving.id_digest, row.body and row.body | {"id": arriving.message.id}
            self._data.messages.save([row], "id_digest", "body")
            self._data.notes.set({"message_id": arriving.message.id}, message=row.seq)
            self._result.renamed = True

    def _credentials(self) -> set[str]:
        if self._known_credentials is None:
            threads = {self._key, digest(self._target.parent)}
            self._known_credentials = self._target.credentials.of_threads(self._data, threads)
        return self._known_credentials

    def _learn_credentials(self, message: Message) -> bool:
        """Whether the message holds a credential, which is then also masked where later messages echo it."""
        found = credentials_in(self._data, message)
        if found:
            self._credentials().update(found)
        return bool(found)

    def _draft(self, message: Message, call: Call | None, seq: int, turn: int) -> list[NoteRow]:
        """The note that a message makes, if any. `call` is the one that a tool's result answers, where it is known."""
        wanted, tool = self._target.tool_notes, call["name"] if call else message.name
        if message.role == "system" or is_memory_result(message, call):
            return []
        if message.role == "tool" and not (wanted if isinstance(wanted, bool) else tool in wanted):
            return []
        text = without_recalled(message.text)
        if message.role == "assistant":
            text = without_thinking(text)
        if call and not text.strip():
            text = _NO_OUTPUT  # that the call was made is worth remembering
        if not text.strip():
            return []
        if len(text) > validation.MAX_TEXT:
            logger.warning(
                "A message has %s characters. The transcript keeps them all, but only the first %s can be recalled; "
                "store long texts with add_document",
                f"{len(text):,}",
                f"{validation.MAX_TEXT:,}",
            )
        note = writing.draft(
            text[: validation.MAX_TEXT],
            speaker=message.name,
            role=message.role,
            at=message.at,
            thread=self._target.thread,
            project=self._project,
            metadata=message.metadata,
        )
        note.call, note.message, note.message_id, note.turn = as_noted(call), seq, message.id, turn
        if known := self._credentials():
            writing.mask_credentials(self._data, note, known)
        return [note]

    def _note_version(self, entry: Entry, message: Message) -> None:
        version = fingerprint(message)
        if entry.state not in ("forgotten", "withheld") and not {version, SCRUBBED}.intersection(entry.versions):
            entry.versions = [*entry.versions, version]
            self._edits.append((entry, message))

    def _discard(self, rows: Sequence[MessageRow]) -> None:
        """Take abandoned messages out of the conversation, with their notes and all that was derived from them."""
        if not rows:
            return
        data, seqs = self._data, [row.seq for row in rows]
        of_turns = data.notes.find(turn__in=[row.seq for row in rows if row.role == "user"])
        notes = list({note.id: note for note in (*data.notes.find(message__in=seqs), *of_turns)}.values())
        transcripts.discard(data, seqs)
        graph.remove(data, notes)
        self._writer.withdraw(data, Replaced(notes=notes, messages=rows))

    def _write(self) -> None:
        data, writer = self._data, self._writer
        if self._rows and self._thread is None:
            data.threads.insert([ThreadRow(digest=self._key, name=self._target.thread, project=self._project)])
        elif self._rows and self._thread and self._thread.project != self._project:
            data.threads.set({"project": self._project}, digest=self._key)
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
            has_secret = self._learn_credentials(message)
            data.messages.set(
                {"body": _body(message), "versions": entry.versions, "has_secret": has_secret}, seq=entry.seq
            )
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
                note.call = data.mask(call, self._credentials())
                self._revise(note, writing.draft(note.content))
        writer.withdraw(data, Replaced(notes=old_notes, messages=old_messages))

    def _revise(self, note: NoteRow, correction: NoteRow) -> None:
        self._writer.revise(self._data, note, correction)
        self._writer.queue_analysis(self._data, [note], writing.GATHER_SECONDS)
        self._result.notes = [*(other for other in self._result.notes if other.id != note.id), note]

    def _replace_instructions(self) -> None:
        """New system messages that open a batch take the place of the thread's earlier ones."""
        if any(row.role == "system" for row in self._rows):
            given = {entry.seq for entry in self._result.entries if entry}
            current = transcripts.instructions(self._data, self._key)
            transcripts.mark_replaced(self._data, [entry.seq for entry in current if entry.seq not in given])


def _through(before_store: BeforeStore, message: Message) -> Message | None:
    """Hooks are written for a message's text, so one that leaves the calls alone also gets each text in them."""
    result = before_store(message)
    if result is None:
        return None
    kept = as_message(result)
    if not kept.tool_calls or kept.tool_calls != message.tool_calls:
        return kept

    def checked(text: str) -> str:
        allowed = storable_text(before_store, text)
        return _NOT_STORED if allowed is None else allowed

    calls = [call | {"args": _map_texts(checked, call["args"])} for call in kept.tool_calls]
    return kept if calls == kept.tool_calls else kept.model_copy(update={"tool_calls": calls})


def _map_texts(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map_texts(change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(change, item) for item in value]
    return change(value) if isinstance(value, str) else value


def _body(message: Message) -> dict[str, object]:
    fields = {name: value for name, value in message if name not in ("role", "at", "transient")}
    fields = {name: value for name, value in fields.items() if value or name not in Message.model_fields}
    body: dict[str, object] = validation.json_value(fields, "a message", validation.MAX_MESSAGE)
    return body
