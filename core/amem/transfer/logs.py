"""Imports files of notes and chat logs. Each entry gets a key or an id by which a second import recognizes it."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import chain, count, groupby
from typing import Any

from amem._support.concurrency import paced
from amem._support.messages import Message
from amem.conversation import transcript
from amem.conversation.recognition import fingerprint
from amem.errors import InvalidInputError
from amem.extraction import writing
from amem.storage.rows import NoteRow, digest
from amem.storage.scoped import ScopeData, in_pages
from amem.transfer import locomo, shapes
from amem.transfer.options import Choices, Outcome, Progress
from amem.transfer.owners import Owners
from amem.transfer.reading import Entry, located

_MOST_NAMES_LISTED = 20
_EMBEDDED_PER_STEP = 128


class _Identities:
    """Derives keys and ids where a file has none.

    A dated entry is known by what it says and when. An undated one is known by the file's name and all the undated
    ones before it, so that a second "yes" is kept, and a file that has grown adds only its new entries.
    """

    def __init__(self, file_name: str) -> None:
        self._chain = file_name
        self._seen: Counter[str] = Counter()

    def next(self, substance: str, at: datetime | None) -> str:
        if at is None:
            self._chain = known_by = digest(self._chain, substance)
        else:
            event = digest(substance, str(at.timestamp()))
            self._seen[event] += 1
            known_by = digest(event, str(self._seen[event]))
        return f"import:{known_by}"


@dataclass(repr=False)
class _Chat:
    #: None if the file does not name it.
    thread: str | None
    messages: list[Message] = field(default_factory=list)

    def identified(self, file_name: str, fingerprints: dict[str, str]) -> list[Message]:
        """The messages, each with an id of its own. `fingerprints` has, by id, those that the file gave this thread."""
        identities = _Identities(file_name)
        identified, latest = [], None
        for message in paced(self.messages):
            version = fingerprint(message)
            id = message.id or identities.next(digest(message.name or "", version), message.at)
            # Logs number each chat from 0, or give a reply its question's id. One message must not replace the other.
            if fingerprints.setdefault(id, version) != version:
                id = f"import:{digest(id, version)}"
            latest = message.at or latest  # logs often date only the user's messages
            identified.append(message.model_copy(update={"id": id, "at": latest}))
        return identified


class Log:
    """The notes and chats that a file has for one scope."""

    def __init__(self, file_name: str, choices: Choices) -> None:
        self.notes: list[NoteRow] = []
        self.chats: list[_Chat] = []
        self._file_name = file_name
        self._choices = choices
        self._identities = _Identities(file_name)
        #: For each key, where its note stands and what it says.
        self._keys: dict[str, tuple[str, str]] = {}
        self._by_thread: dict[str | None, _Chat] = {}

    @property
    def size(self) -> int:
        return len(self.notes) + sum(len(chat.messages) for chat in self.chats)

    def read(self, entries: Iterable[Entry], *, is_list: bool) -> None:
        """Add entries as notes and messages. With `is_list`, messages that name no thread form a chat of their own."""
        listed: list[_Chat] = []
        for entry in entries:
            with located(entry.where):
                fields = _fields(entry.value)
                messages = shapes.messages_of(fields)
                if messages is None:
                    self._read_item(entry, fields, listed if is_list else None, None, None)
                    continue
                thread, at = _thread_of(fields), shapes.take_time(fields, self._choices.date_order)
            self._read_conversation(entry.members(messages), thread, at)
        self._keep(listed)

    def read_locomo(self, samples: list[Any]) -> list[str]:
        """Add the turns of LoCoMo samples as notes, and return the names of the conversations that were read."""
        found, wanted = locomo.conversations(samples), self._choices.conversation
        chosen = [each for each in found if wanted in (None, each.name)]
        if not chosen:
            names = ", ".join(each.name for each in found[:_MOST_NAMES_LISTED])
            raise InvalidInputError(f"it has no conversation named {wanted!r}, only {names}")
        # Every conversation numbers its turns and sessions from 1, so their names keep them apart.
        for each in chosen:
            for item in paced(each.items):
                own = {"key": f"{each.name}/{item['key']}", "thread": f"{each.name}/{item['thread']}"}
                with located(own["key"]):
                    self._add_note(item | own | {"metadata": {"conversation": each.name}}, own["key"])
        return [each.name for each in chosen]

    def store(self, writer: writing.NoteWriter, scope: str, progress: Progress) -> Outcome:
        """Store all of it in one transaction. A chat with no name gets the chosen thread, or the file's name."""
        chosen, project = self._choices.thread, self._choices.project
        fingerprints: dict[Hashable, dict[str, str]] = defaultdict(dict)
        chats = []
        for position, chat in enumerate(self.chats):
            identified = chat.identified(self._file_name, fingerprints[chat.thread or chosen or position])
            chats.append((chat, transcript.storable(writer.before_store, identified)))
        numbered = chain([self._file_name], (f"{self._file_name}-{number}" for number in count(2)))
        free = (name for name in numbered if name not in self._by_thread)
        outcome = Outcome()
        with writer.db.write(scope) as data:
            changed = outcome.add(writer, data, self.notes)
            for chat, messages in chats:
                fitting = (name for name in free if _may_continue(data, name, chat, messages, project))
                changed += outcome.record(writer, data, chat.thread or chosen or next(fitting), messages, project)
        notes = list({note.id: note for note in changed}.values())
        with writer.vectors.without_workers(scope):
            for number, page in enumerate(in_pages(notes, _EMBEDDED_PER_STEP)):
                progress(number * _EMBEDDED_PER_STEP, len(notes))
                writer.vectors.embed_or_queue(scope, page)
        return outcome

    def _read_conversation(self, entries: Iterable[Entry], thread: str | None, at: datetime | None) -> None:
        listed: list[_Chat] = []
        for entry in paced(entries):
            with located(entry.where):
                self._read_item(entry, _fields(entry.value), listed, thread, at)
        self._keep(listed)

    def _read_item(
        self, entry: Entry, fields: dict[str, Any], listed: list[_Chat] | None, thread: str | None, at: datetime | None
    ) -> None:
        """Add one entry as a note or a message, with `thread` and `at` as defaults.

        `listed` gathers the messages of the list that holds `entry`, and is None outside a list.
        """
        choices = self._choices
        if choices.format == "notes" or (choices.format is None and not shapes.is_message(fields)):
            arguments = shapes.note_arguments(fields, choices.date_order)
            defaults = {"thread": arguments["thread"] or thread or choices.thread, "at": arguments["at"] or at}
            self._add_note(arguments | defaults, entry.where)
            return
        named, message = shapes.read_message(fields, choices.date_order)
        thread = named or thread
        if listed is None:
            chat = self._chat(thread)
        else:
            if not listed or listed[-1].thread != thread:
                listed.append(_Chat(thread))
            chat = listed[-1]
        chat.messages.append(message if message.at or not at else message.model_copy(update={"at": at}))

    def _chat(self, thread: str | None) -> _Chat:
        if thread not in self._by_thread:
            self._by_thread[thread] = _Chat(thread)
            self.chats.append(self._by_thread[thread])
        return self._by_thread[thread]

    def _keep(self, listed: list[_Chat]) -> None:
        """Add one list's chats to the log. Its unnamed parts form one chat, and named ones extend their threads."""
        unnamed = _Chat(None, [message for part in listed if part.thread is None for message in part.messages])
        if unnamed.messages:
            self.chats.append(unnamed)
        for part in listed:
            if part.thread is not None:
                known = self._chat(part.thread).messages
                # A log of requests repeats the history in each of them.
                repeats = len(listed) == 1 and len(part.messages) > len(known) and all(map(_same, known, part.messages))
                known += part.messages[len(known) if repeats else 0 :]

    def _add_note(self, arguments: dict[str, Any], where: str) -> None:
        project = arguments["project"] = arguments.get("project") or self._choices.project
        if arguments["key"] is None:
            substance = json.dumps([arguments[name] for name in ("text", "speaker", "role", "thread")])
            arguments["key"] = self._identities.next(substance + (project or ""), arguments["at"])
        note = writing.draft(**arguments)
        earlier, text = self._keys.setdefault(arguments["key"], (where, note.content))
        if text != note.content:
            raise InvalidInputError(f"it has the same key as {earlier} and other text; give each note its own key")
        self.notes.append(note)


def read(entries: Iterable[Entry], file_name: str, choices: Choices, owners: Owners) -> dict[str, Log]:
    """Read the entries into one `Log` for each scope."""
    records: Iterable[Entry] = _records(entries)
    if choices.split_by:  # a conversation's owner may be named after the entry that needs one
        records = list(records)
        for entry in records:
            with located(entry.where):
                conversation, messages = _conversation_of(entry)
                if conversation is not None:
                    owners.note_owners(conversation, [entry.value, *messages])
    logs: dict[str, Log] = defaultdict(lambda: Log(file_name, choices))
    for list_number, members in groupby(records, key=lambda entry: entry.list_number):
        by_scope = defaultdict(list)
        for entry in paced(members):
            with located(entry.where):
                by_scope[owners.scope_of(entry.value, *_conversation_of(entry))].append(entry)
        for scope, own in by_scope.items():
            logs[scope].read(paced(own), is_list=list_number > 0)
    if not any(log.size for log in logs.values()):
        raise InvalidInputError("it holds no notes or messages")
    return dict(logs)


def _records(entries: Iterable[Entry]) -> Iterator[Entry]:
    """The entries, with LangChain's [role, text] as a message, and any other inner list as a conversation."""
    for list_number, group in groupby(entries, key=lambda entry: entry.list_number):
        members = list(group)
        pair = shapes.from_pair([each.value for each in members]) if list_number else None
        if isinstance(pair, dict):
            members = [Entry(pair, members[0].where)]
        for entry in members:
            value = shapes.from_pair(entry.value)
            yield replace(entry, value={"messages": value} if isinstance(value, list) else value)


def _fields(value: object) -> dict[str, Any]:
    value = {"text": value} if isinstance(value, str) else shapes.from_pair(value)
    if not isinstance(value, dict):
        raise InvalidInputError("this is neither a note nor a message; each is a JSON object")
    return shapes.fields_of(value)


def _thread_of(conversation: dict[str, Any]) -> str | None:
    named = shapes.take_thread(conversation)
    return named or (shapes.take_name(conversation, ["id"]) if "messages" in conversation else None)


def _conversation_of(entry: Entry) -> tuple[Hashable, Sequence[object]]:
    """A key for the entry's conversation (None for a note with no thread), and the messages that the entry holds."""
    fields = _fields(entry.value)
    messages = shapes.messages_of(fields)
    if messages is not None:
        return _thread_of(fields) or id(entry), messages
    return shapes.take_thread(fields) or (entry.list_number if shapes.is_message(fields) else None), ()


def _same(one: Message, other: Message) -> bool:
    return one.id == other.id and fingerprint(one) == fingerprint(other)


def _may_continue(
    data: ScopeData, thread: str, chat: _Chat, messages: list[Message | None], project: str | None
) -> bool:
    """Whether the thread is new or holds this conversation, and not another one from a file of the same name.

    Messages with their own ids or times are distinct enough for an overlap to show that. Others must be a prefix.
    """
    known = data.thread_named(thread)
    if known and known.project != project:
        return False
    stored: dict[str, list[str]] = dict(data.messages.values("id_digest", "versions", thread=digest(thread)))
    given = {data.message_digest(thread, message.id): message for message in messages if message and message.id}
    shared = stored.keys() & given.keys()
    # A forgotten message has no versions left to differ from.
    agreeing = sum(not stored[id] or fingerprint(given[id]) in stored[id] for id in shared)
    is_distinct = all(message.id or message.at for message in chat.messages)
    return agreeing == min(len(stored), len(given)) or (is_distinct and 2 * agreeing > len(shared))
