"""Stores a document, or a file's notes and chats, in one transaction."""

import logging
from itertools import chain, count

from amem._support.messages import BeforeStore, Message
from amem.conversation import transcript
from amem.extraction import documents
from amem.extraction.writing import NoteWriter
from amem.storage.rows import NoteRow, digest
from amem.storage.scoped import ScopeData
from amem.transfer.outcome import Outcome
from amem.transfer.records import Records

logger = logging.getLogger("amem")


def store_document(writer: NoteWriter, scope: str, text: str, key: str) -> Outcome:
    def passages() -> set[str]:
        with writer.db.read(scope) as data:
            return {id for (id,) in data.notes.values("id", document=digest(key))}

    before = passages()
    documents.add(writer, scope, text, key=key, title=None, at=None, tags=None, metadata=None)
    after = passages()
    return Outcome(notes=len(after - before), replaced=len(before - after))


def store_records(
    writer: NoteWriter, before_store: BeforeStore | None, scope: str, records: Records, stem: str, chosen: str | None
) -> tuple[Outcome, list[NoteRow]]:
    """Also returns the notes that need vectors. A chat with no name gets the `chosen` thread, or the file's `stem`."""
    chats = [(chat, transcript.storable(before_store, chat.identified(stem))) for chat in records.chats]
    taken = {chat.thread for chat in records.chats}
    base = chosen or stem
    names = chain([base], (f"{base}-{number}" for number in count(2)))
    outcome = Outcome()
    with writer.db.write(scope) as data:
        changed = outcome.add(writer, data, records.notes)
        for chat, messages in chats:
            is_distinct = all(message.id or message.at for message in chat.messages)
            thread = chat.thread or next(
                name
                for name in names
                if chosen or (name not in taken and _may_continue(data, name, messages, is_distinct=is_distinct))
            )
            changed += outcome.record(writer, data, thread, messages)
    if outcome.forgotten:
        logger.warning(
            "%d message(s) were forgotten or erased earlier and are not stored again; "
            "to bring them back, import them into another thread",
            outcome.forgotten,
        )
    return outcome, list({note.id: note for note in changed}.values())


def _may_continue(data: ScopeData, thread: str, messages: list[Message | None], *, is_distinct: bool) -> bool:
    """Whether the thread is new or holds this conversation, and not another one from a file of the same name.

    Messages with their own ids or times are distinct enough for an overlap to show that. Others must be a prefix.
    """
    stored: dict[str, list[str]] = dict(data.messages.values("id_digest", "versions", thread=digest(thread)))
    given = {data.message_digest(thread, message.id): message for message in messages if message and message.id}
    shared = stored.keys() & given.keys()
    # A forgotten message has no versions left to differ from.
    agreeing = sum(not stored[id] or transcript.fingerprint(given[id]) in stored[id] for id in shared)
    return agreeing == min(len(stored), len(given)) or (is_distinct and 2 * agreeing > len(shared))
