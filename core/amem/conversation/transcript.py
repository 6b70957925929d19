"""The transcript: stores each of a thread's messages once, and makes notes of what was said.

It also finds the call that a tool's result answers, and the credentials that a conversation holds.
"""

import json
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, tzinfo
from itertools import accumulate
from typing import Any, TypeAlias

from amem._support import validation
from amem._support.messages import BeforeStore, Message, as_message, parsed_arguments
from amem._support.validation import Json, parse
from amem.conversation.recognition import Arrival, Arriving, Prefix, Recognizer, fingerprint
from amem.conversation.sections import without_recalled
from amem.conversation.tool_specs import TOOL_NAMES
from amem.conversation.window import Item
from amem.errors import InvalidInputError
from amem.extraction import graph, writing
from amem.extraction.writing import NoteWriter, Replaced
from amem.storage import lookups, transcripts
from amem.storage.rows import MessageRow, NoteRow, ThreadRow, digest
from amem.storage.scoped import ScopeData
from amem.storage.transcripts import TOMBSTONED, Entry
from amem.text import secrets
from amem.text.quoting import one_line
from amem.text.speech import without_thinking

#: Whether tools' results become notes, or the names of the tools whose results do.
ToolNotes: TypeAlias = bool | Collection[str]

#: Added to the `versions` of a memory tool's result that was blanked because it held forgotten text.
SCRUBBED = "scrubbed"
SCRUBBED_TEXT = "[This result was removed because it held forgotten text.]"
_NO_OUTPUT = "(no output)"
_NOT_STORED = "[not stored]"
#: One of a message's `tool_calls`: its "id", "name" and "args".
Call: TypeAlias = dict[str, Any]

# A result follows its call closely, so the search among stored messages is bounded.
_REPLIES_SEARCHED = 50
_RESULTS_SEARCHED = 500
_CHARACTERS_BEFORE = 80
_SUB_AGENT_THREAD = re.compile(r"(.+)/[^/]+/[0-9a-f]{12}", re.DOTALL)

logger = logging.getLogger("amem")


@dataclass(frozen=True, kw_only=True, repr=False)
class Batch:
    """Messages that arrive together."""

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
    """The result of recording a `Batch`."""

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
    #: The caller's whole history as a prompt may show it. `Conversation.record` fills this in.
    items: Sequence[Item] = ()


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
    recorder = Recorder(writer, data, thread, parent=thread, project=project)
    return recorder.record(Batch(messages=messages, arrival="imported"))


def project_of(thread: ThreadRow | None, given: str | None) -> str | None:
    """The thread's project, or `given` if it has none yet. Raises if `given` names a different project."""
    kept = thread.project if thread else None
    if kept is not None and given not in (None, kept):
        raise InvalidInputError("this thread belongs to another project; give each project's threads their own ids")
    return kept or given


def sub_agent_thread(parent: str, agent: str, task: str) -> str:
    return f"{parent}/{agent}/{digest(task)[:12]}"


def related_threads(data: ScopeData, names: Collection[str]) -> set[str]:
    """The digests of the named threads, and of each one's parent and sub-agents."""
    roots = {*names, *(parent for name in names for parent in _possible_parents(name))}
    threads = data.threads.values("digest", "name")
    return {*map(digest, roots), *(key for key, name in threads if not roots.isdisjoint(_possible_parents(name)))}


def _possible_parents(name: str) -> list[str]:
    """For a sub-agent's thread, the names that its parent may have. Several, if it or the agent's has a slash."""
    match = _SUB_AGENT_THREAD.fullmatch(name)
    return list(accumulate(match[1].split("/"), "{}/{}".format)) if match else []


class Credentials:
    """Finds the credentials in a thread's stored messages, searching each message only once.

    With them, a later message that repeats one without its label can be masked, and the conversation can still be
    shown them after they have left its window.
    """

    def __init__(self) -> None:
        #: By a message's `seq`, each of its credentials with a line that shows it.
        self._lines: dict[int, dict[str, str]] = {}
        #: A thread's name, the scope's number of threads at the time, and its `related_threads`.
        self._related: tuple[str, int, set[str]] = ("", 0, set())

    def of_threads(self, data: ScopeData, threads: Iterable[str]) -> set[str]:
        """The credentials in the threads with these digests."""
        seqs = [seq for (seq,) in data.messages.values("seq", thread__in=threads, has_secret=True)]
        self._read(data, seqs)
        return {credential for seq in seqs for credential in self._lines[seq]}

    def of_conversation(self, data: ScopeData, thread: str) -> set[str]:
        """The credentials that the thread of this name may repeat. An agent and its sub-agents pass theirs on."""
        related, n_threads = self._related, data.threads.count()
        if related[:2] != (thread, n_threads):
            related = self._related = thread, n_threads, related_threads(data, [thread])
        return self.of_threads(data, related[2])

    def evicted_lines(self, data: ScopeData, thread: str) -> list[str]:
        """Each credential that has left the thread's window, with the words before it. The user's come first."""
        stored = data.messages.values("seq", "role", "state", thread=thread, has_secret=True)
        evicted = sorted((role != "user", -seq) for seq, role, state in stored if state in transcripts.OUT_OF_WINDOW)
        seqs = [-seq for _, seq in evicted]
        self._read(data, seqs)
        lines: dict[str, str] = {}
        for seq in seqs:
            for credential, line in self._lines[seq].items():
                lines.setdefault(credential, line)
        return list(lines.values())

    def _read(self, data: ScopeData, seqs: Iterable[int]) -> None:
        for row in data.messages.find(seq__in=[seq for seq in seqs if seq not in self._lines]):
            message = row.as_message()
            text, lines, done = spoken(message), {}, 0
            for credential in sorted(credentials_in(data, message), key=text.find):
                start = text.find(credential)
                before = text[max(start - _CHARACTERS_BEFORE, done) : start].rpartition("\n")[2]
                done = start + len(credential)
                lines[credential] = f"{row.role}: {one_line(before + credential)}"
            self._lines[row.seq] = lines


class Recorder:
    """Stores one batch in `thread`, within the caller's transaction.

    `parent` is the conversation with the user. For a sub-agent it is another thread, whose open turn the messages join.
    """

    def __init__(
        self,
        writer: NoteWriter,
        data: ScopeData,
        thread: str,
        *,
        parent: str,
        project: str | None,
        tool_notes: ToolNotes = False,
        timezone: tzinfo | None = None,
        credentials: Credentials | None = None,
    ) -> None:
        self._writer = writer
        self._data = data
        self._name = thread
        self._parent = parent
        self._tool_notes = tool_notes
        self._timezone = timezone or UTC
        self._credential_finder = credentials
        self._key = digest(thread)
        self._thread = data.threads.first(digest=self._key)
        self._project = project_of(self._thread if parent == thread else data.thread_named(parent), project)
        self._now = datetime.now(UTC)
        self._result = Recorded()
        self._rows: list[MessageRow] = []
        self._drafts: list[NoteRow] = []
        self._edits: list[tuple[Entry, Message]] = []
        self._calls = Calls(data, self._key)
        self._known_credentials: set[str] | None = None

    def record(self, batch: Batch) -> Recorded:
        recognizer = Recognizer(self._data, self._name, self._parent, batch.arrival, batch.prefix)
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
        """Decide for each message whether it waits, is new, takes a new id, or edits a stored one."""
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
                self._edit_if_changed(each.entry, replacement)
            if role == "user":
                request = each.entry
            opens_history = opens_history and role == "system"
            self._result.entries[position] = each.entry

    def _open_request(self, asked: int | None) -> Entry | None:
        """The message that a reply answers: its writer's own, if that is still open, and otherwise the latest."""
        key = digest(self._parent)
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
            at=arriving.message.at or self._now.astimezone(self._timezone),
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
        """Give a stored message the new id under which it was resent, since the client's later histories use that."""
        row = self._data.messages.first(seq=arriving.entry.seq) if arriving.entry and arriving.id_digest else None
        if row:
            row.id_digest, row.body = arriving.id_digest, row.body and row.body | {"id": arriving.message.id}
            self._data.messages.save([row], "id_digest", "body")
            self._data.notes.set({"message_id": arriving.message.id}, message=row.seq)
            self._result.renamed = True

    def _credentials(self) -> set[str]:
        if self._known_credentials is None:
            if self._credential_finder:
                self._known_credentials = self._credential_finder.of_conversation(self._data, self._name)
            else:  # an import has no sub-agents, and so is spared a search of all threads for each conversation
                self._known_credentials = Credentials().of_threads(self._data, [self._key])
        return self._known_credentials

    def _learn_credentials(self, message: Message) -> bool:
        """Whether the message holds a credential, which is then also masked where later messages echo it."""
        found = credentials_in(self._data, message)
        if found:
            self._credentials().update(found)
        return bool(found)

    def _draft(self, message: Message, call: Call | None, seq: int, turn: int) -> list[NoteRow]:
        """The note that a message makes, if any. `call` is the one that a tool's result answers, where it is known."""
        wanted, tool = self._tool_notes, call["name"] if call else message.name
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
            thread=self._name,
            project=self._project,
            metadata=message.metadata,
        )
        note.call, note.message, note.message_id, note.turn = as_noted(call), seq, message.id, turn
        if known := self._credentials():
            writing.mask_credentials(self._data, note, known)
        return [note]

    def _edit_if_changed(self, entry: Entry, message: Message) -> None:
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
        self._writer.invalidate(data, Replaced(notes=notes, messages=rows))

    def _write(self) -> None:
        data, writer = self._data, self._writer
        if self._rows and self._thread is None:
            data.threads.insert([ThreadRow(digest=self._key, name=self._name, project=self._project)])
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
            for note, call in _outdated_notes(data, old):
                old_notes.append(replace(note))
                note.call = data.mask(call, self._credentials())
                self._revise(note, writing.draft(note.content))
        writer.invalidate(data, Replaced(notes=old_notes, messages=old_messages))

    def _revise(self, note: NoteRow, correction: NoteRow) -> None:
        self._writer.revise(self._data, note, correction)
        self._writer.queue_analysis(self._data, [note], writing.GATHER_SECONDS)
        self._result.notes = [*(other for other in self._result.notes if other.id != note.id), note]

    def _replace_instructions(self) -> None:
        """If the batch stored a system message, mark the thread's earlier ones that it lacks as replaced."""
        if any(row.role == "system" for row in self._rows):
            given = {entry.seq for entry in self._result.entries if entry}
            current = transcripts.instructions(self._data, self._key)
            transcripts.set_state(self._data, [entry.seq for entry in current if entry.seq not in given], "replaced")


def is_memory_result(message: Message, call: Call | None) -> bool:
    """Whether the message is the result of one of amem's memory tools.

    Such a result only copies stored text, so it is not indexed, summarized or searched.
    """
    if message.role != "tool":
        return False
    return message.name in TOOL_NAMES or (call is not None and call["name"] in TOOL_NAMES)


class Calls:
    """Finds the call that each tool result answers. It is given a thread's messages in order, from `seq` `start` on."""

    def __init__(self, data: ScopeData, thread: str, start: int | None = None) -> None:
        self._data = data
        self._thread = thread
        self._start = start
        self._followed: dict[str | None, Call] = {}
        self._earlier: dict[str | None, Call] | None = None

    def follow(self, message: Message) -> Call | None:
        """Take the next message, and return the call that it answers, if any. The latest call with an id wins."""
        self._followed.update({call["id"]: call for call in message.tool_calls})
        if message.role != "tool":
            return None
        call = self._followed.get(message.tool_call_id) or self._stored().get(message.tool_call_id)
        if call and message.tool_call_id is None and message.name not in (None, call["name"]):
            return None  # with no ids, only the names can tell calls apart
        return call

    def _stored(self) -> dict[str | None, Call]:
        if self._earlier is None:
            replies = transcripts.replies_before(self._data, self._thread, self._start, _REPLIES_SEARCHED)
            self._earlier = {call["id"]: call for row in replies for call in row.body.get("tool_calls", [])}
        return self._earlier


def answered_by(data: ScopeData, result: MessageRow) -> Call | None:
    """The call that a stored message answers."""
    return Calls(data, result.thread, result.seq).follow(result.as_message())


def as_noted(call: Call | None) -> dict[str, Any] | None:
    """The part of a tool call that is stored in its result's note: the name and the arguments."""
    return {"name": call["name"], "args": call["args"]} if call else None


def _outdated_notes(data: ScopeData, edited: MessageRow) -> Iterator[tuple[NoteRow, dict[str, Any] | None]]:
    """Each tool note whose call was changed by an edit, with the new call. `edited` is the message before the edit."""
    ids = {call["id"] for call in edited.body.get("tool_calls", [])}
    if not ids:
        return
    results = data.messages.find("seq", _RESULTS_SEARCHED, thread=edited.thread, role="tool", seq__above=edited.seq)
    for result in results:
        if result.body.get("tool_call_id") not in ids:
            continue
        note = data.notes.first(message=result.seq)
        call = as_noted(answered_by(data, result))
        if note and note.call != call:
            yield note, call


def with_origin(data: ScopeData, rows: Iterable[MessageRow]) -> Iterator[tuple[MessageRow, bool]]:
    """Each row, and whether it is a memory tool's result. `rows` must be in order, and skip no tool call."""
    threads: dict[str, Calls] = {}
    for row in rows:
        if row.thread not in threads:
            threads[row.thread] = Calls(data, row.thread, row.seq)
        if row.role == "tool" or "tool_calls" in row.body:
            message = row.as_message()
            yield row, is_memory_result(message, threads[row.thread].follow(message))
        else:
            yield row, False


def stored_memory_results(data: ScopeData, since_version: int = 0) -> list[MessageRow]:
    rows = lookups.tool_traffic(data, TOOL_NAMES, since_version)
    return [row for row, is_copy in with_origin(data, rows) if is_copy]


def credentials_in(data: ScopeData, message: Message) -> set[str]:
    """The credentials in a message and its tool calls; none if the memory does not mask them."""
    return set() if data.mask is secrets.unmasked else secrets.credentials(spoken(message))


def spoken(message: Message) -> str:
    """A message's text and tool calls."""
    calls = (
        f"[calls {call['name']} {json.dumps(call['args'], ensure_ascii=False, default=str)}]"
        for call in message.tool_calls
    )
    return " ".join(filter(None, [message.text, *calls]))


def _through(before_store: BeforeStore, message: Message) -> Message | None:
    """The message after `before_store`. A hook that leaves the tool calls alone is also given each text in them."""
    result = before_store(message)
    if result is None:
        return None

    def checked(value: Any) -> Any:
        if not isinstance(value, str):
            return _map_items(checked, value)
        allowed = storable_text(before_store, value)
        return _NOT_STORED if allowed is None else allowed

    kept = as_message(result)
    calls = kept.tool_calls
    if calls == message.tool_calls:
        calls = [call | {"args": checked(call["args"])} for call in calls]
    if calls == message.tool_calls:
        return kept

    def without_copies(value: Any) -> Any:
        """Providers repeat a call's arguments in content blocks and fields of their own, as an object or as JSON."""
        parsed = parsed_arguments(value)
        for call in message.tool_calls:
            if parsed and parsed == call["args"]:
                allowed = calls[message.tool_calls.index(call)]["args"] if len(calls) == len(message.tool_calls) else {}
                return allowed if parsed is value else json.dumps(allowed, ensure_ascii=False, default=str)
        return _map_items(without_copies, value)

    others = without_copies({"content": kept.content, **(kept.model_extra or {})})
    return kept.model_copy(update=others | {"tool_calls": calls})


def _map_items(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: change(item) for key, item in value.items()}
    return list(map(change, value)) if isinstance(value, list | tuple) else value


def _body(message: Message) -> dict[str, object]:
    fields = {name: value for name, value in message if name not in ("role", "at", "transient")}
    fields = {name: value for name, value in fields.items() if value or name not in Message.model_fields}
    body: dict[str, object] = parse(Json, fields, "a message")
    return body
