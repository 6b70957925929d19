"""Reads and checks a whole export, and then stores it in batches, so that its size does not matter."""

from typing import IO

from amem._support.messages import BeforeStore, Message
from amem.conversation import transcript
from amem.errors import InvalidInputError
from amem.extraction import embedding, given
from amem.extraction.writing import NoteWriter
from amem.storage.facts import FactRow
from amem.storage.rows import NoteRow
from amem.storage.scoped import ScopeData
from amem.transfer import reading
from amem.transfer.accounts import kinds, zips
from amem.transfer.accounts.kinds import Kind, Product
from amem.transfer.accounts.parts import Part
from amem.transfer.accounts.staging import Staged
from amem.transfer.outcome import Outcome, Progress
from amem.transfer.owners import Owners
from amem.transfer.reading import Decoded, located
from amem.transfer.times import DateOrder


class AccountExport:
    def __init__(self, owners: Owners, date_order: DateOrder | None, progress: Progress) -> None:
        self.staged = Staged()
        #: For each scope, the notes that it would get if it had none of them.
        self.notes: dict[str, int] = {}
        self._owners = owners
        self._order = date_order
        self._progress = progress
        self._records = 0

    def read(self, file: Decoded, kind: Kind) -> None:
        for where, record in kinds.records(file.text, kind):
            with located(where):
                part = kind.read(record, self._order)
                if part.size:
                    scope = self._owners.scope_of(record, part.user)
                    self.staged.add(scope, part)
                    self.notes[scope] = self.notes.get(scope, 0) + len(part.messages) + len(part.notes)
            self._records += 1
            self._progress(self._records, None)

    def read_zip(self, file: IO[bytes]) -> Product:
        product = None
        with zips.opened(file) as archive:
            for member in zips.members(archive):
                with archive.open(member) as packed, located(member.filename):
                    decoded = reading.decoded(packed)
                    kind = kinds.kind_of(decoded.start)
                    if kind:
                        self.read(decoded, kind)
                        product = product or kind.product
                    elif zips.holds_conversations(member.filename) and "".join(decoded.start.split()) != "[]":
                        raise InvalidInputError("these are not ChatGPT's or Claude's conversations")
        if product is None:
            raise InvalidInputError(
                "the zip holds no conversations or memories of ChatGPT, Claude or mem0; "
                "if it holds other zips or other files, unpack it and import those"
            )
        return product

    def store(self, writer: NoteWriter, before_store: BeforeStore | None, scope: str, progress: Progress) -> Outcome:
        outcome, done = Outcome(), 0
        for batch in self.staged.batches(scope):
            progress(done, self.staged.parts_of(scope))
            storable = [transcript.storable(before_store, part.messages) for part in batch]
            with writer.db.write(scope) as data:
                notes: list[NoteRow] = []
                for part, messages in zip(batch, storable, strict=True):
                    if part.thread is not None:
                        notes += outcome.record(writer, data, part.thread, messages)
                        notes += outcome.add(writer, data, _attachments(data, part, messages))
                facts = _store_facts(writer, data, [fact for part in batch for fact in part.facts], outcome)
            with writer.vectors.without_workers(scope):
                writer.vectors.embed_or_queue(scope, notes)
                embedding.embed_or_leave_queued(writer.vectors, scope, facts)
            done += len(batch)
        return outcome


def _attachments(data: ScopeData, part: Part, storable: list[Message | None]) -> list[NoteRow]:
    """Those of the messages that are stored, tied to their turn, so that they are forgotten with it."""
    kept = []
    allowed = {message.id for message in storable if message}
    for note in part.notes:
        if note.message_id in allowed and note.message_id and part.thread and note.key:
            row = data.messages.first(id_digest=data.message_digest(part.thread, note.message_id))
            if row and row.state != "forgotten" and not data.tombstoned([data.key_tombstone(note.key)]):
                note.turn = row.turn
                kept.append(note)
    return kept


def _store_facts(writer: NoteWriter, data: ScopeData, facts: list[FactRow], outcome: Outcome) -> list[str]:
    """Returns the ids of those that need vectors."""
    tombstoned = data.tombstoned(data.key_tombstone(fact.key) for fact in facts if fact.key)
    changed = []
    for fact in facts:
        if fact.key and data.key_tombstone(fact.key) in tombstoned:
            outcome.forgotten += 1
            continue
        known = data.facts.first(key_digest=fact.key_digest)
        if known is None or known.text != fact.text:
            changed.append(given.store(data, fact, writer.settings.max_revisions).id)
            if known is None:
                outcome.facts += 1
            else:
                outcome.replaced += 1
    return changed
