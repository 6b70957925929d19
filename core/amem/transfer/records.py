"""The notes and conversations in a JSON file, each with a key or id by which a second import knows it."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from amem._support.messages import Message
from amem.conversation.transcript import fingerprint
from amem.errors import InvalidInputError
from amem.extraction import writing
from amem.storage.rows import NoteRow, digest
from amem.transfer import locomo, shapes
from amem.transfer.reading import Entry, located
from amem.transfer.times import DateOrder

_MOST_NAMES_LISTED = 20


class Identities:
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
class Chat:
    #: None if the file does not name it.
    thread: str | None
    messages: list[Message] = field(default_factory=list)

    def identified(self, file_name: str) -> list[Message]:
        identities = Identities(file_name)
        identified, latest = [], None
        for message in self.messages:
            id = message.id or identities.next(digest(message.name or "", fingerprint(message)), message.at)
            latest = message.at or latest  # logs often date only the user's messages
            identified.append(message.model_copy(update={"id": id, "at": latest}))
        return identified


class Records:
    """Collects a file's entries. With `format` "notes" or "chat", every entry must be of that kind."""

    def __init__(
        self,
        file_name: str,
        *,
        format: str | None,
        thread: str | None,
        date_order: DateOrder | None,
        on_read: Callable[[int], None],
    ) -> None:
        self.notes: list[NoteRow] = []
        self.chats: list[Chat] = []
        self._format = format
        self._thread = thread
        self._order = date_order
        self._on_read = on_read
        self._identities = Identities(file_name)
        self._keys: dict[str, tuple[str, str]] = {}
        self._by_thread: dict[str | None, Chat] = {}
        self.count = 0

    def read(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if not isinstance(shapes.from_pair(entry.value), list):
                self._read_one(entry)
                continue
            loose: list[Chat] = []
            for inner in entry.each(entry.value):
                self._read_one(inner, loose)
            self._keep(loose)

    def read_locomo(self, entries: Iterable[Entry], wanted: str | None) -> list[str]:
        """Returns the names of the conversations that were read."""
        samples = []
        for entry in entries:
            samples += entry.value if isinstance(entry.value, list) else [entry.value]
        found = locomo.conversations(samples)
        chosen = [each for each in found if wanted in (None, each.name)]
        if not chosen:
            names = ", ".join(each.name for each in found[:_MOST_NAMES_LISTED])
            raise InvalidInputError(f"it has no conversation named {wanted!r}, only {names}")
        # Every conversation numbers its turns and sittings from 1, so their names keep them apart.
        for each in chosen:
            for item in each.items:
                own = {"key": f"{each.name}/{item['key']}", "thread": f"{each.name}/{item['thread']}"}
                with located(own["key"]):
                    self._add_note(item | own | {"metadata": {"conversation": each.name}}, own["key"])
        return [each.name for each in chosen]

    def _read_one(self, entry: Entry, listed: list[Chat] | None = None) -> None:
        """`listed` gathers the messages of the list that `entry` stands in."""
        value = shapes.from_pair(entry.value)
        if isinstance(value, list):
            self._read_messages(entry, value, None, None)
            return
        with located(entry.where):
            fields = self._fields(entry)
            holder = next((name for name in ("messages", "turns") if isinstance(fields.get(name), list)), None)
            if holder is None or "text" in fields or "role" in fields:
                self._read_item(entry, fields, listed, None, None)
                return
            thread = shapes.take_thread(fields) or (shapes.take_name(fields, ["id"]) if holder == "messages" else None)
            at = shapes.take_time(fields, self._order)
        values = shapes.with_system_and_reply(fields) if holder == "messages" else fields[holder]
        self._read_messages(entry, values, thread, at)

    def _read_messages(self, holder: Entry, values: list[Any], thread: str | None, at: datetime | None) -> None:
        listed: list[Chat] = []
        for entry in holder.each(values):
            with located(entry.where):
                self._read_item(entry, self._fields(entry), listed, thread, at)
        self._keep(listed)

    def _fields(self, entry: Entry) -> dict[str, Any]:
        if isinstance(entry.value, str):
            return {"text": entry.value}
        value = shapes.from_pair(entry.value)
        if not isinstance(value, dict):
            raise InvalidInputError("this is neither a note nor a message; each is a JSON object")
        return shapes.fields_of(value)

    def _read_item(
        self, entry: Entry, fields: dict[str, Any], listed: list[Chat] | None, thread: str | None, at: datetime | None
    ) -> None:
        if self._format == "notes" or (self._format is None and not shapes.is_message(fields)):
            arguments = shapes.note_arguments(fields, self._order)
            defaults = {"thread": arguments["thread"] or thread or self._thread, "at": arguments["at"] or at}
            self._add_note(arguments | defaults, entry.where)
            return
        named, message = shapes.read_message(fields, self._order)
        thread = named or thread
        if listed is None:
            chat = self._chat(thread)
        else:
            if not listed or listed[-1].thread != thread:
                listed.append(Chat(thread))
            chat = listed[-1]
        chat.messages.append(message if message.at or not at else message.model_copy(update={"at": at}))
        self._counted()

    def _chat(self, thread: str | None) -> Chat:
        if thread not in self._by_thread:
            self._by_thread[thread] = Chat(thread)
            self.chats.append(self._by_thread[thread])
        return self._by_thread[thread]

    def _keep(self, listed: list[Chat]) -> None:
        """A list of messages is a conversation of its own, unless it names a thread."""
        unnamed = Chat(None, [message for part in listed if part.thread is None for message in part.messages])
        if unnamed.messages:
            self.chats.append(unnamed)
        for part in listed:
            if part.thread is not None:
                known = self._chat(part.thread).messages
                # A log of requests repeats the history in each of them.
                repeats = len(listed) == 1 and len(part.messages) > len(known) and all(map(_same, known, part.messages))
                known += part.messages[len(known) if repeats else 0 :]

    def _add_note(self, arguments: dict[str, Any], where: str) -> None:
        if arguments["key"] is None:
            substance = json.dumps([arguments[name] for name in ("text", "speaker", "role", "thread")])
            arguments["key"] = self._identities.next(substance, arguments["at"])
        note = writing.draft(**arguments)
        earlier, text = self._keys.setdefault(arguments["key"], (where, note.content))
        if text != note.content:
            raise InvalidInputError(f"it has the same key as {earlier} and other text; give each note its own key")
        self.notes.append(note)
        self._counted()

    def _counted(self) -> None:
        self.count += 1
        self._on_read(self.count)


def _same(one: Message, other: Message) -> bool:
    return one.id == other.id and fingerprint(one) == fingerprint(other)
