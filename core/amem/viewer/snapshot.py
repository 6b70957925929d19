"""Reads the part of a scope that the page shows, in one transaction, and changes nothing."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from amem._support.ports import Floats
from amem.conversation.transcript import credentials_in
from amem.extraction import writing
from amem.storage.facts import FactRow
from amem.storage.rows import BlockRow, DocumentRow, MessageRow, NoteRow, ThreadRow
from amem.storage.scoped import ScopeData
from amem.types import Revision


@dataclass(frozen=True, kw_only=True, repr=False)
class Snapshot:
    """The part of a scope that the page shows."""

    #: In the order in which they were said.
    notes: list[NoteRow]
    #: The number of notes that the page would have with no limit.
    total: int
    #: Only of the notes that have changed.
    histories: dict[str, list[Revision]]
    #: The stored vector of each note that has one, and the notes that wait for a new one.
    vectors: dict[str, Floats]
    outdated: set[str]
    facts: list[FactRow]
    #: Every version that is kept, oldest first.
    blocks: list[BlockRow]
    documents: list[DocumentRow]
    threads: list[ThreadRow]
    messages: list[MessageRow]
    #: The number of messages in the whole of each thread, by the hash of its name.
    thread_lengths: Counter[str]
    #: Masks credentials in a JSON value, also where a text repeats one without its label.
    mask: Callable[[Any], Any]


def take(data: ScopeData, project: str | None, required: Sequence[str], limit: int) -> Snapshot:
    """The `required` notes, and as many of the newest as `limit` leaves room for. A `project` hides the others."""

    def is_visible(its_project: str | None) -> bool:
        return project is None or its_project in (None, project)

    listed = [row for row in data.notes.values("at", "seq", "id", "document", "project") if is_visible(row[-1])]
    newest_first = [id for _, _, id, *_ in sorted(map(tuple, listed), reverse=True)]
    ids = list(dict.fromkeys([*required, *newest_first]))[: max(limit, len(required))]
    notes = sorted(data.notes.scan(id__in=ids), key=lambda note: (note.at, note.seq))
    documents = {document for *_, document, _ in listed}
    threads = [thread for thread in data.threads.find("digest") if is_visible(thread.project)]
    messages = _messages(data, {thread.digest for thread in threads}, set(ids), limit)
    known = {each for row in data.messages.scan(has_secret=True) for each in credentials_in(data, row.as_message())}
    return Snapshot(
        notes=notes,
        total=len(newest_first),
        histories={note.id: writing.history(data, note) for note in notes if note.revision},
        vectors={row.id: row.matrix().mean(axis=0) for row in data.vectors.scan(id__in=ids)},
        outdated={id for (id,) in data.jobs.values("target", kind="embed")},
        facts=[fact for fact in data.facts.find("seq") if is_visible(fact.project)],
        blocks=[block for block in data.blocks.find("name number") if is_visible(block.project)],
        documents=[document for document in data.documents.find("key") if document.digest in documents],
        threads=threads,
        messages=messages,
        thread_lengths=Counter(thread for (thread,) in data.messages.values("thread")),
        mask=partial(data.mask, known=known),
    )


def _messages(data: ScopeData, threads: Collection[str], note_ids: Collection[str], limit: int) -> list[MessageRow]:
    """The messages of these notes, and the latest `limit` of the messages that made no note, such as tool calls."""
    note_of = {seq: id for seq, id in data.notes.values("message", "id") if seq is not None}
    seqs = [seq for seq, thread in data.messages.values("seq", "thread", order="seq") if thread in threads]
    of_notes = [seq for seq in seqs if note_of.get(seq) in note_ids]
    others = [seq for seq in seqs if seq not in note_of]
    return sorted(data.messages.scan(seq__in=[*of_notes, *others[-limit:]]), key=lambda message: message.seq)
