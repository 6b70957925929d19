"""Stores the rows of an export in a scope that may hold some of them already, or other things under their names."""

import json
from collections import defaultdict, deque
from datetime import UTC, datetime
from typing import Any

from amem.conversation import blocks
from amem.extraction import records, writing
from amem.storage import queue, rows
from amem.storage.merging import names_to_try
from amem.storage.rows import FactRow, digest
from amem.storage.scoped import PAGE, ScopeData
from amem.text.secrets import credentials
from amem.transfer.options import Outcome


class Survey:
    """The messages, passages and credentials of a whole export, gathered before its first row is stored."""

    def __init__(self) -> None:
        #: By thread, when each message was stored and its fingerprint.
        self.messages: dict[str, list[tuple[datetime, str]]] = defaultdict(list)
        #: By document, the text of each passage under its id.
        self.passages: dict[str, dict[str, str]] = defaultdict(dict)
        self._credentials: set[str] = set()

    def add(self, row: object) -> None:
        match row:
            case rows.MessageRow():
                self.messages[row.thread].append((row.stored_at, row.versions[-1] if row.versions else ""))
                self._credentials |= credentials(json.dumps(row.body, ensure_ascii=False))
            case rows.NoteRow(document=str(document)):
                self.passages[document][row.id] = row.content
            case rows.NoteRow():
                self._credentials |= credentials(row.content)
            case FactRow():
                self._credentials |= credentials(row.text)

    def credentials(self) -> set[str]:
        """All credentials in the export. Derived text may repeat one without the label that would get it masked."""
        documents = ("".join(passages.values()) for passages in self.passages.values())
        return self._credentials.union(*map(credentials, documents))


class Restorer:
    """Stores an export's rows in a scope, with one method for each kind of record.

    Rows keep their ids, and get new `seq` numbers, which references follow. What the scope has keeps its name, and a
    different item of that name is stored as NAME-merged, as in `AgenticMemory.merge`.
    """

    def __init__(self, data: ScopeData, survey: Survey, *, has_model: bool) -> None:
        self.outcome = Outcome()
        #: The ids of the new notes, and of the new facts that need vectors.
        self.notes: dict[str, None] = {}
        self.facts: list[str] = []
        self._data = data
        self._survey = survey
        self._credentials = survey.credentials()
        self._has_model = has_model
        self._pending: dict[str, list[Any]] = defaultdict(list)
        self._seqs: dict[int, int] = {}
        #: By the digests in the export, the threads' names here and the new documents.
        self._thread_names: dict[str, str] = {}
        self._new_documents: dict[str, rows.DocumentRow] = {}
        self._new_threads: dict[str, rows.ThreadRow] = {}
        #: The name of the thread in which each exported turn began.
        self._turn_threads: dict[int, str] = {}
        #: For each exported note that the scope has or gets with the same content, its id here.
        self._note_ids: dict[str, str] = {}
        self._new_facts: dict[str, FactRow] = {}
        self._old_blocks = {name for (name,) in data.blocks.values("name")}
        self._clashing_blocks: list[rows.BlockRow] = []
        self._old_notes = {name for names in data.notes.values("id", "key_digest") for name in names if name}
        self._old_facts: set[object] = set()
        for id, key_digest, text, sources in data.facts.values("id", "key_digest", "text", "sources"):
            self._old_facts.update([id, (text, key_digest or tuple(sources[:1]) or id)])
        # A message without an id is known by when it was stored.
        self._old_messages: dict[object, deque[int]] = defaultdict(deque)
        columns = ("seq", "id_digest", "thread", "stored_at", "role")
        for seq, id_digest, *when in data.messages.values(*columns, order="seq"):
            self._old_messages[id_digest or tuple(when)].append(seq)

    def thread(self, row: rows.ThreadRow) -> None:
        exported = self._survey.messages[row.digest]

        def fits(name: str) -> bool:
            stored = list(self._data.messages.values("stored_at", "versions", thread=digest(name)))
            times, versions = {at for at, _ in stored}, {version for _, seen in stored for version in seen}
            is_same = any(at in times for at, _ in exported) or all(version in versions for _, version in exported)
            return is_same or not stored

        name = self._thread_names[row.digest] = next(filter(fits, names_to_try(row.name)))
        if self._data.thread_named(name) is None:
            self._note_renaming(row.name, name)
            self._new_threads[row.digest] = row
            row.name, row.digest = name, digest(name)
            row.summaries, row.excerpts = self._mask(row.summaries), self._mask(row.excerpts)

    def message(self, row: rows.MessageRow) -> None:
        name, is_new_thread = self._thread_names[row.thread], row.thread in self._new_threads
        # A sub-agent's ids are known to its parent, where its turn began.
        parent, id = self._turn_threads.setdefault(row.turn, name), row.body.get("id")
        row.thread, row.id_digest = digest(name), self._data.message_digest(parent, id) if id else None
        if known := self._old_messages.get(row.id_digest or (row.thread, row.stored_at, row.role)):
            self._seqs[row.seq] = known.popleft()
        elif row.state != "forgotten" or is_new_thread:
            self._seqs[row.seq] = self._data.next_seq()
            row.seq, row.turn = self._seqs[row.seq], self._seqs.get(row.turn, self._seqs[row.seq])
            if row.state == "summarized" and not is_new_thread:
                row.state = "evicted"  # the summary that stays is this scope's own, which has not seen it
            self.outcome.messages += row.state not in ("forgotten", "withheld")
            self._insert("messages", row)

    def block(self, row: rows.BlockRow) -> None:
        row.text = self._mask(row.text) if row.by_model else row.text
        row.turn, row.seq = self._seqs.get(row.turn or 0), None
        if row.name not in self._old_blocks:
            self._insert("blocks", row)
        elif row.current:
            self._clashing_blocks.append(row)

    def document(self, row: rows.DocumentRow) -> None:
        exported = self._survey.passages[row.digest]

        def fits(key: str) -> bool:
            stored = [text for (text,) in self._data.notes.values("content", order="seq", document=digest(key))]
            return not stored or "".join(stored) == self._mask("".join(exported.values()))

        if not self._old_notes.isdisjoint(exported):
            return
        key = next(filter(fits, names_to_try(row.key)))
        if key != row.key and self._data.removals.count(id__in=exported):  # a version that the scope has replaced
            self.outcome.left_out.add("differing")
        elif self._data.documents.first(digest=digest(key)) is None:
            self._note_renaming(row.key, key)
            self._new_documents[row.digest] = row
            row.key, row.digest = key, digest(key)
            self._insert("documents", row)

    def page(self, row: rows.PageRow) -> None:
        if document := self._new_documents.get(row.document):
            row.document, row.gist = document.digest, self._mask(row.gist)
            self._insert("pages", row)

    def note(self, row: rows.NoteRow) -> None:
        writing.mask_credentials(self._data, row, self._credentials)
        known = self._data.notes.first(id=row.id) if row.id in self._old_notes else self._note_under_key(row)
        if known and known.content == row.content and (not row.holds_value() or known.metadata == row.metadata):
            self._note_ids[row.id] = known.id
        elif known:
            self.outcome.left_out.add("differing")
        elif row.document is None or row.document in self._new_documents:
            if document := self._new_documents.get(row.document or ""):
                row.document, row.metadata["document"] = document.digest, document.key
            row.seq, row.key_digest = self._data.next_seq(), row.key and digest(row.key)
            row.message, row.turn = self._seqs.get(row.message or 0), self._seqs.get(row.turn or 0)
            row.thread = row.thread and self._thread_names.get(digest(row.thread), row.thread)
            self.notes[row.id], self._note_ids[row.id] = None, row.id
            self._insert("notes", row)

    def revision(self, row: rows.RevisionRow) -> None:
        if row.note in self.notes:
            for name in ("content", *rows.FIELDS):
                setattr(row, name, self._mask(getattr(row, name)))
            self._insert("revisions", row)

    def fact(self, row: FactRow) -> None:
        for name in ("text", "topic", "metadata", "history"):
            setattr(row, name, self._mask(getattr(row, name)))
        if row.id in self._old_facts:
            self.outcome.left_out.add("differing", 1 - self._data.facts.count(id=row.id, text=row.text))
            return
        if not self._note_ids.keys() >= set(row.sources):  # it was drawn from text that the scope has corrected
            self.outcome.left_out.add("differing")
            return
        row.sources = [self._note_ids[id] for id in row.sources]
        for revision in row.history:
            revision["sources"] = [self._note_ids.get(id, id) for id in revision["sources"]]
        key = row.key and next(key for key in names_to_try(row.key) if self._fact_fits(key, row.text))
        row.key_digest = key and digest(key)
        if (row.text, row.key_digest or tuple(row.sources[:1])) not in self._old_facts:
            self._note_renaming(row.key, key)
            row.key, row.seq, row.vector = key, self._data.next_seq(), None
            self._new_facts[row.id] = row

    def job(self, row: rows.JobRow) -> None:
        target, colon, page = row.target.partition(":")
        owner = self._new_threads.get(target) or self._new_documents.get(target)
        if (owner or target in self.notes) and row.kind != "embed":
            target = f"{owner.digest}{colon}{page}" if owner else row.target
            queue.enqueue(self._data, row.kind, [target], needs_llm=row.needs_llm and self._has_model)

    def finish(self) -> None:
        data, facts = self._data, list(self._new_facts.values())
        for thread in self._new_threads.values():
            thread.excerpts = [rows.Excerpt(seq=self._seqs.get(e["seq"], 0), text=e["text"]) for e in thread.excerpts]
            self._insert("threads", thread)
        for table, pending in self._pending.items():
            getattr(data, table).insert(pending)
        for block in self._clashing_blocks:
            self._merge_block(block)
        if self.notes:
            delay = len(self.notes) * writing.EMBED_SECONDS_PER_NOTE
            queue.enqueue(data, "embed", list(self.notes), needs_llm=False, delay=delay)
            self._mend_notes()
        for fact in facts:
            _mend_fact(fact, self._new_facts, self._note_ids)
        data.facts.insert(facts)
        records.queue_embedding(data, facts)
        self.facts = [fact.id for fact in facts if fact.supported]
        self.outcome.notes, self.outcome.facts = len(self.notes), len(self.facts)

    def _mask(self, value: Any) -> Any:
        return self._data.mask(value, self._credentials)

    def _insert(self, table: str, row: object) -> None:
        self._pending[table].append(row)
        if len(self._pending[table]) == PAGE:
            getattr(self._data, table).insert(self._pending.pop(table))

    def _note_renaming(self, exported: str | None, name: str | None) -> None:
        if name and name != exported:
            self.outcome.renamed.append(name)

    def _note_under_key(self, row: rows.NoteRow) -> rows.NoteRow | None:
        """The scope's copy of `row`, found by key, or None. If a different note has the key, `row` gets a free one."""
        if row.key is None or digest(row.key) not in self._old_notes:
            return None
        for key in names_to_try(row.key):
            known = self._data.notes.first(key_digest=digest(key))
            if known is None:
                break
            if known.content == row.content or row.holds_value():  # a value's key is its path, which must stay
                return known
        self._note_renaming(row.key, key)
        row.key = key
        return None

    def _fact_fits(self, key: str, text: str) -> bool:
        known = self._data.facts.first(key_digest=digest(key))
        return known is None or known.text == text

    def _merge_block(self, row: rows.BlockRow) -> None:
        """Append the lines that no version of the scope's block has had, or keep them apart if they do not fit."""
        lines = list(filter(str.strip, row.text.splitlines()))
        for name in names_to_try(row.name, blocks.LONGEST_NAME):
            versions = self._data.blocks.find("number", name=name)
            seen = {line for version in versions for line in version.text.splitlines()}
            lines = [line for line in lines if line not in seen]
            if not lines:
                return
            if not versions:
                row.name, row.number, row.text, row.at = name, 0, "\n".join(lines), datetime.now(UTC)
                self._data.blocks.insert([row])
                self.outcome.renamed.append(name)
                return
            own, added = versions[-1], "\n".join(lines)
            if own.current and own.project == row.project and len(own.text) + len(added) < own.size_limit:
                blocks.edit(self._data, name, blocks.appending(added), by_model=row.by_model, turn=row.turn)
                self.outcome.blocks += 1
                return

    def _mend_notes(self) -> None:
        """Drop the restored notes' one-way links, and any `superseded_by` that leads to a missing note or a cycle.

        These arise where the scope had its own version of an exported note.
        """
        stored = {id: rest for id, *rest in self._data.notes.values("id", "links", "superseded_by")}
        for id in self.notes:
            links, successor = stored[id]
            mutual = {other: weight for other, weight in links.items() if other in stored and id in stored[other][0]}
            seen, current = {id}, successor
            while current in stored and current not in seen:
                seen.add(current)
                current = stored[current][1]
            if mutual != links or current is not None:
                stored[id] = [mutual, successor if current is None else None]
                self._data.notes.set({"links": mutual, "superseded_by": stored[id][1]}, id=id)


def _mend_fact(fact: FactRow, new: dict[str, FactRow], note_ids: dict[str, str]) -> None:
    """Drop the fact's references to facts that were left out, and a `superseded_by` that forms a cycle."""
    fact.links = [id for id in fact.links if id in new and fact.id in new[id].links]
    fact.contradicts = [id for id in fact.contradicts if id in new and fact.id in new[id].contradicts]
    seen, successor = {fact.id}, fact.superseded_by
    while successor in new and successor not in seen:
        seen.add(successor)
        successor = new[successor].superseded_by
    if fact.superseded_by not in new or successor == fact.id:
        fact.superseded_by = note_ids.get(fact.superseded_by or "")  # a note may have ended it
