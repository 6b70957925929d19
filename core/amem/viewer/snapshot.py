"""Reads the part of a scope that the page shows, in one transaction, and changes nothing."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from amem._support.ports import Floats
from amem.extraction import revisions
from amem.storage.facts import FactRow
from amem.storage.rows import BlockRow, DocumentRow, MessageRow, NoteRow, ThreadRow
from amem.storage.scoped import ScopeData
from amem.types import Revision


@dataclass(frozen=True, kw_only=True, repr=False)
class Snapshot:
    #: In the order in which they were said.
    notes: list[NoteRow]
    #: The number of notes in the whole scope.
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


def take(data: ScopeData, required: Sequence[str], limit: int) -> Snapshot:
    """The `required` notes, and as many of the newest as `limit` leaves room for."""
    newest_first = [id for *_, id in sorted(map(tuple, data.notes.values("at", "seq", "id")), reverse=True)]
    ids = list(dict.fromkeys([*required, *newest_first]))[: max(limit, len(required))]
    notes = sorted(data.notes.scan(id__in=ids), key=lambda note: (note.at, note.seq))
    return Snapshot(
        notes=notes,
        total=len(newest_first),
        histories={note.id: revisions.history(data, note) for note in notes if note.revision},
        vectors={row.id: row.matrix().mean(axis=0) for row in data.vectors.scan(id__in=ids)},
        outdated={id for (id,) in data.jobs.values("target", kind="embed")},
        facts=data.facts.find("seq"),
        blocks=data.blocks.find("name number"),
        documents=data.documents.find("key"),
        threads=data.threads.find("digest"),
        messages=_messages(data, set(ids), limit),
        thread_lengths=Counter(thread for (thread,) in data.messages.values("thread")),
    )


def _messages(data: ScopeData, note_ids: Collection[str], limit: int) -> list[MessageRow]:
    """Those of these notes, and the latest `limit` of those that made no note, such as tool calls."""
    note_of = {seq: id for seq, id in data.notes.values("message", "id") if seq is not None}
    seqs = [seq for (seq,) in data.messages.values("seq", order="seq")]
    of_notes = [seq for seq in seqs if note_of.get(seq) in note_ids]
    others = [seq for seq in seqs if seq not in note_of]
    return sorted(data.messages.scan(seq__in=[*of_notes, *others[-limit:]]), key=lambda message: message.seq)
