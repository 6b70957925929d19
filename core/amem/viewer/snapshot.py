"""Reads the part of a scope that the page shows, in one transaction, and changes nothing."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial

from amem.conversation.transcript import credentials_in
from amem.extraction import writing
from amem.storage.rows import MessageRow
from amem.storage.scoped import ScopeData


class Snapshot:
    """The rows of a scope that the page shows. With a `project`, those of other projects are left out.

    Of the notes, it has the `required` ones, and as many of the newest as `limit` leaves room for.
    """

    def __init__(self, data: ScopeData, project: str | None, required: Sequence[str], limit: int) -> None:
        def is_visible(its_project: str | None) -> bool:
            return project is None or its_project in (None, project)

        listed = [row for row in data.notes.values("at", "seq", "id", "document", "project") if is_visible(row[-1])]
        newest_first = [id for _, _, id, *_ in sorted(map(tuple, listed), reverse=True)]
        ids = list(dict.fromkeys([*required, *newest_first]))[: max(limit, len(required))]
        self.notes = sorted(data.notes.scan(id__in=ids), key=lambda note: (note.at, note.seq))
        #: The number of notes that the page would have with no limit.
        self.total = len(listed)
        self.histories = {note.id: writing.history(data, note) for note in self.notes if note.revision}
        self.vectors = {row.id: row.matrix().mean(axis=0) for row in data.vectors.scan(id__in=ids)}
        #: The notes that wait for a new vector.
        self.outdated = {id for (id,) in data.jobs.values("target", kind="embed")}
        self.facts = [fact for fact in data.facts.find("seq") if is_visible(fact.project)]
        #: Every version that is kept, oldest first.
        self.blocks = [block for block in data.blocks.find("name number") if is_visible(block.project)]
        documents = {document for *_, document, _ in listed}
        self.documents = [document for document in data.documents.find("key") if document.digest in documents]
        self.threads = [thread for thread in data.threads.find("digest") if is_visible(thread.project)]
        self.messages = _messages(data, {thread.digest for thread in self.threads}, set(ids), limit)
        #: The number of messages in the whole of each thread, by the hash of its name.
        self.thread_lengths = Counter(thread for (thread,) in data.messages.values("thread"))
        known = {each for row in data.messages.scan(has_secret=True) for each in credentials_in(data, row.as_message())}
        #: Masks credentials in a JSON value, also where a text repeats one without its label.
        self.mask = partial(data.mask, known=known)


def _messages(data: ScopeData, threads: Collection[str], note_ids: Collection[str], limit: int) -> list[MessageRow]:
    """The messages of these notes, and the latest `limit` of the messages that made no note, such as tool calls."""
    note_of = {seq: id for seq, id in data.notes.values("message", "id") if seq is not None}
    seqs = [seq for seq, thread in data.messages.values("seq", "thread", order="seq") if thread in threads]
    of_notes = [seq for seq in seqs if note_of.get(seq) in note_ids]
    others = [seq for seq in seqs if seq not in note_of]
    return sorted(data.messages.scan(seq__in=[*of_notes, *others[-limit:]]), key=lambda message: message.seq)
