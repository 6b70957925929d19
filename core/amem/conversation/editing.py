"""`update`: the caller's edits to a note or a fact. A note's message changes with it."""

from dataclasses import replace
from typing import Any

from amem._support.messages import block_text
from amem.conversation.recognition import fingerprint
from amem.errors import InvalidInputError
from amem.extraction import given, graph, records, writing
from amem.extraction.given import Edit
from amem.extraction.writing import NoteWriter, Replaced
from amem.indexes.vectors import discard
from amem.storage.rows import FIELDS, MessageRow, NoteRow, Source
from amem.storage.scoped import ScopeData
from amem.storage.transcripts import Entry
from amem.types import Fact, Note

# The metadata by which a passage says where it stands in its document.
_OF_A_PASSAGE = ("document", "title", "page")
# In a message's `versions`, this marks the next one as written by `update`, so a framework's copy is out of date.
_CORRECTED = "corrected"


def update(writer: NoteWriter, scope: str, id: str, edit: Edit) -> Note | Fact:
    with writer.db.write(scope) as data:
        if fact := records.find(data, id):
            given.apply_edit(data, fact, edit, writer.settings.max_revisions)
        else:
            needs_vector = _edit_note(writer, data, graph.require(data, id), edit)
            note = graph.require(data, id)
    if fact:
        if fact.vector is None and fact.supported:
            writer.vectors.embed_facts_or_leave_queued(scope, [id])
        return fact.as_fact(scope)
    if needs_vector:
        writer.vectors.embed_or_queue(scope, [note])
    return note.as_note(scope)


def is_corrected(entry: Entry) -> bool:
    """Whether the message's text is one that `update` gave it."""
    return entry.versions[-2:-1] == [_CORRECTED]


def with_text(content: str | list[Any], text: str) -> str | list[Any]:
    """A message's content with other text, and the same attachments."""
    attachments = [block for block in content if block_text(block) is None] if isinstance(content, list) else []
    return [{"type": "text", "text": text}, *attachments] if attachments else text


def _edit_note(writer: NoteWriter, data: ScopeData, note: NoteRow, edit: Edit) -> bool:
    """Apply an edit to a note, and return whether it changed anything."""
    text, tags, metadata = edit.text, edit.tags, edit.metadata
    if edit.pinned is not None or edit.expires is not ...:
        raise InvalidInputError("only a fact can be pinned or expire; make one with add_fact(text, sources=note.id)")
    if note.holds_value() and (text is not None or metadata is not None):
        raise InvalidInputError(
            "this note holds a store's item, whose text and metadata follow its value; "
            "change it with put, of AMemStore or Scope.values"
        )
    before = replace(note)
    if metadata is not None:
        own = {name: value for name, value in note.metadata.items() if note.document and name in _OF_A_PASSAGE}
        note.metadata = {**metadata, **own}
    if text is not None and text != note.content:
        writer.revise(data, note, writing.draft(text, tags=tags))
        old_messages = _edit_message(data, note)
        writer.invalidate(data, Replaced(notes=[before], messages=old_messages, new_texts=[text]))
        writer.queue_analysis(data, [note], writing.GATHER_SECONDS)
        return True
    if tags is not None:
        _give_tags(note, list(tags))
    if note == before:
        return False
    writing.record_revision(data, before, note, "corrected", writer.settings.max_revisions)
    data.notes.save([note])
    discard(data, [note.id])
    return True


def _give_tags(note: NoteRow, tags: list[str]) -> None:
    note.tags = tags
    note.given = [name for name in FIELDS if name in note.given or name == "tags"]
    note.sources = [
        Source(fields=[name for name in source["fields"] if name != "tags"], notes=source["notes"])
        for source in note.sources
        if source["fields"] != ["tags"]
    ]


def _edit_message(data: ScopeData, note: NoteRow) -> list[MessageRow]:
    """Give the note's message, if it has one, the note's text. Returns the message as it was."""
    row = None if note.message is None else data.messages.first(seq=note.message)
    if row is None or not row.body:
        return []
    before = replace(row)
    row.body = {**row.body, "content": with_text(row.body.get("content", ""), note.content)}
    # The earlier versions stay known, so a client that resends one does not undo the edit.
    row.versions = [*row.versions, _CORRECTED, fingerprint(row.as_message())]
    data.messages.save([row], "body", "versions")
    return [before]
