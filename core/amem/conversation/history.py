"""`Conversation`: records one thread's messages, and reads back the snapshot from which a prompt is made.

The window comes either from the transcript, or from a history that a framework keeps and sends with each call.
"""

import logging
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Protocol

from amem._support.messages import Message
from amem.conversation import blocks, editing, sections, summary, transcript
from amem.conversation.cache import Derived, ThreadCache, ThreadCaches
from amem.conversation.context import Options, Snapshot
from amem.conversation.recognition import Arrival
from amem.conversation.temporary import TemporaryChat, TemporaryChats
from amem.conversation.transcript import Batch, Recorded, Recorder
from amem.conversation.window import Item, messages_of, turn_start
from amem.extraction import graph
from amem.extraction.writing import NoteWriter, Replaced
from amem.indexes.catalog import LONGEST_PAUSE
from amem.retrieval import standing
from amem.retrieval.retriever import Retriever
from amem.storage import transcripts
from amem.storage.database import Database
from amem.storage.rows import MessageRow, NoteRow, ThreadRow, digest
from amem.storage.scoped import ScopeData
from amem.storage.transcripts import Entry

# Embedding more than this would make the reply wait, so the worker does it.
_MOST_CHARACTERS_EMBEDDED_AT_ONCE = 20_000
_MESSAGES_LOOKED_BACK = 12

logger = logging.getLogger("amem")


class Engine(Protocol):
    """The parts of an open memory that a conversation uses."""

    db: Database
    writer: NoteWriter
    retriever: Retriever
    temporary_chats: TemporaryChats
    thread_caches: ThreadCaches


@dataclass(frozen=True)
class Delegation:
    """Marks a thread as a sub-agent's, and names its parent thread, the agent and the agent's caller."""

    #: The thread of the conversation with the user.
    parent: str
    agent: str
    caller: str | None

    def attributed(self, message: Message) -> Message:
        if message.role == "user":
            return message.model_copy(update={"delegated": True, "name": message.name or self.caller})
        if message.role == "assistant" and not message.delegated:
            return message.model_copy(update={"name": message.name or self.agent})
        return message


class Conversation:
    """The storage behind a `Thread`: records its messages, evicts them, and reads snapshots for prompts."""

    def __init__(
        self, engine: Engine, scope: str, thread: str, options: Options, delegation: Delegation | None = None
    ) -> None:
        self.engine = engine
        self.scope = scope
        self.thread = thread
        #: The digest by which stored rows name the thread.
        self.key = digest(thread)
        self.options = options
        self.delegation = delegation
        #: The thread of the conversation with the user, which may be this one.
        self.parent = delegation.parent if delegation else thread
        self.temporary: TemporaryChat | None = None
        #: The `seq` of the last user message that this object stored. Other writers may have added theirs since.
        self.asked: int | None = None

    @property
    def transcript(self) -> Database:
        return self.engine.db if self.temporary is None else self.temporary.transcript

    @property
    def cache(self) -> ThreadCache:
        return self.engine.thread_caches.of((self.scope, self.thread, self.temporary is None))

    def make_temporary(self) -> None:
        if self.temporary is None:
            self.temporary, self.asked = self.engine.temporary_chats.chat(self.scope, self.parent), None

    def project(self, data: ScopeData) -> str | None:
        return transcript.project_of(data.thread_named(self.parent), self.options.project)

    def open_turn(self, data: ScopeData) -> int | None:
        """The `seq` of the user's message that is being answered."""
        key = digest(self.parent)
        is_own_open = self.asked is not None and not transcripts.is_answered(data, key, self.asked)
        return self.asked if is_own_open else transcripts.current_turn(data, key)

    def credentials(self, data: ScopeData) -> set[str]:
        return self._derived(data).credentials.of_conversation(data, self.thread)

    def record(
        self,
        messages: Sequence[Message],
        arrival: Arrival,
        *,
        strict: bool,
        provisional: Collection[int] = (),
        instead: Mapping[int, Message | None] | None = None,
    ) -> Recorded:
        """Store the messages that are new. A prefix that they share with the cached history is not checked again."""
        instead = instead or {}
        derived = self.cache.derived
        known = derived.history
        start = known.shared_start(messages, ids_may_change=arrival != "new")
        withheld = [at for at in provisional if at < start and known.items[at].state == "withheld"]
        start = min([start, *withheld, *(position for position, message in instead.items() if message)])
        prefix = known.prefix(messages, start)
        start = start if prefix else 0
        rest = messages[start:]
        whole = self._storable(rest)
        batch = Batch(
            messages=whole if strict else list(map(_sanitized, whole)),
            arrival=arrival,
            prefix=prefix,
            provisional={position - start for position in provisional},
            instead={at - start: new and _sanitized(self._storable([new])[0]) for at, new in instead.items()},
            asked=self.asked,
        )
        writes = arrival == "whole" or any(each and at not in batch.provisional for at, each in enumerate(whole))
        with (self.transcript.write if writes else self.transcript.read)(self.scope) as data:
            is_outdated = self._derived(data) is not derived and start > 0
            if not is_outdated:
                recorded = self._write(data, batch)
                history = known.continued(messages, start, self._items(data, rest, recorded.entries))
                if arrival == "whole":
                    self._keep_only(data, [item.entry for item in history.items if item.entry])
                derived = self._derived(data)
        if is_outdated:  # the scope has forgotten or edited something since the cached history was recorded
            return self.record(messages, arrival, strict=strict, provisional=provisional, instead=instead)
        if data.changed or not writes:  # a write that changes nothing is rolled back
            derived.mark = data.mark
        # The cached history is replaced only by another history, and not by one appended turn or a lone reply.
        fewest_turns = {"new": 2, "resent": 1}.get(arrival, 0)
        if start or self.delegation or len(history.requests) >= fewest_turns:
            derived.history = history.until(start + min(recorded.waiting, default=len(rest)))
        if any(whole[position] is not batch.messages[position] for position in recorded.added):
            logger.warning("Part of a message is too large or is not JSON, and is left out of the memory")
        self._finish(messages, recorded)
        return replace(recorded, items=history.items)

    def known_ids(self, ids: Collection[str]) -> set[str]:
        with self.transcript.read(self.scope) as data:
            digests = {data.message_digest(self.parent, id): id for id in ids}
            return {digests[found] for found in transcripts.entries_by_id(data, set(digests))}

    def window(self) -> list[Message]:
        with self.transcript.read(self.scope) as data:
            return messages_of(self._stored(data)[1])

    def snapshot(self, resent: Recorded | None = None, *, window: Sequence[Message] | None = None) -> Snapshot:
        """Read all that a prompt is made from.

        The window is drawn from a `resent` history, or is a `window` that is not stored, or else is the transcript's.
        """
        options = self.options
        with self.transcript.read(self.scope) as data:
            history = None
            if resent is not None:
                said = [item for item in resent.items if item.message.role != "system"]
                system = [item.message for item in resent.items if item.message.role == "system"]
                history, items = _not_evicted(said)
            elif window is not None:
                system, items = [], [Item(message, options.meter) for message in window if message.role != "system"]
            else:
                system, items = self._stored(data)
            if options.system:
                system.insert(0, Message(role="system", content=options.system, transient=True))
            thread = data.threads.first(digest=self.key)
            project = self.project(data) if self.delegation else transcript.project_of(thread, options.project)
            snapshot = Snapshot(
                system=list({repr(message.content): message for message in system}.values()),
                items=items,
                history=history,
                thread=thread,
                project=project,
                blocks=blocks.tagged(blocks.shown_in(data, project)),
                standing=standing.load(data),
                credentials=self.credentials(data),
                unsent=self._unsent(data, items, resent.abandoned) if resent else (),
                replaced=[*resent.abandoned, *self._regenerating(data, items)] if resent else (),
                epochs=((data.scope.pk, data.scope.epoch),),
            )
        if self.temporary:
            self._add_scope(snapshot, self.scope)
        for scope in reversed(options.also):
            self._add_scope(snapshot, scope)
        return snapshot

    def evict(self, items: Sequence[Item], summary_budget: int) -> ThreadRow | None:
        """Move these items from the window to the summary, and return the thread as it then is."""
        seqs = [item.entry.seq for item in items if item.entry]
        with self.transcript.write(self.scope) as data:
            if thread := data.threads.first(digest=self.key):
                thread.summarizer, thread.summary_budget = self.options.summarizer, summary_budget
                count, credentials = self.options.meter.count, self._derived(data).credentials
                summary.evict(data, thread, seqs, count, credentials, needs_llm=self.engine.writer.has_model)
        for item in items:
            if item.entry and item.state == "window":
                item.entry.state = "evicted"
        return thread

    def evicted_credentials(self) -> list[str]:
        with self.transcript.read(self.scope) as data:
            return self._derived(data).credentials.evicted_lines(data, self.key)

    def _derived(self, data: ScopeData) -> Derived:
        """The cached results that still hold for the transcript as `data` has it."""
        version: Hashable = (data.scope.pk, data.scope.epoch, self.options.meter, self.delegation)
        if self.temporary:  # a temporary chat may go on from a stored one, which can forget
            with self.engine.db.read(self.scope) as stored:
                version = (version, stored.scope.pk, stored.scope.epoch)
        cache = self.cache
        derived = cache.derived
        follows = derived.mark is None or derived.checked == data.mark or data.follows(derived.mark)
        if derived.version != version or not follows:
            derived = cache.derived = Derived(version)
        derived.checked = data.mark
        return derived

    def _storable(self, messages: Sequence[Message]) -> list[Message | None]:
        if self.delegation:
            messages = list(map(self.delegation.attributed, messages))
        if self.temporary:
            return transcript.storable(None, [each.model_copy(update={"temporary": True}) for each in messages])
        return transcript.storable(self.engine.writer.before_store, messages)

    def _write(self, data: ScopeData, batch: Batch) -> Recorded:
        if not batch.messages and batch.arrival != "whole":
            return Recorded()
        recorder = Recorder(
            self.engine.writer,
            data,
            self.thread,
            parent=self.parent,
            project=self.options.project,
            tool_notes=self.options.tool_notes,
            timezone=self.options.timezone,
            credentials=self._derived(data).credentials,
        )
        recorded = recorder.record(batch)
        if recorded.renamed:
            self.cache.derived.window = {}
        return recorded

    def _keep_only(self, data: ScopeData, entries: Sequence[Entry]) -> None:
        """Make these messages the whole conversation, and mark all others as cleared."""
        self.asked, self.cache.held = None, {}
        kept = {entry.seq for entry in entries}
        states = dict(data.messages.values("seq", "state", thread=self.key))
        dropped = {seq: state for seq, state in states.items() if seq not in kept and state not in transcripts.HIDDEN}
        transcripts.set_state(data, dropped, "cleared")
        restored = [entry for entry in entries if states.get(entry.seq) in ("cleared", "replaced")]
        transcripts.set_state(data, [entry.seq for entry in restored], "window")
        for entry in restored:
            entry.state = "window"
        thread = data.threads.first(digest=self.key)
        if thread and any(state in transcripts.OUT_OF_WINDOW for state in dropped.values()):
            thread.excerpts = [excerpt for excerpt in thread.excerpts if excerpt["seq"] not in dropped]
            summary.fall_back(data, thread, [], self.options.meter.count)
            data.invalidate()
        if self.temporary:  # a reset ends a temporary chat, with its sub-agents' work
            self._drop_notes(data, data.notes.find(message__in=list(dropped)))
            self._drop_notes(data, data.notes.find(turn__in=list(dropped)))

    def _items(self, data: ScopeData, messages: Sequence[Message], entries: Sequence[Entry | None]) -> list[Item]:
        """The messages as a prompt may show them: with the store's corrections, and marked if they are forgotten."""
        items = [Item(message, self.options.meter, entry) for message, entry in zip(messages, entries, strict=True)]
        if self.temporary is None:
            _correct(data, [(item, item.entry) for item in items if item.entry])
            if self.delegation:
                self._follow_parent(data, items)
        elif items:
            with self.engine.db.read(self.scope) as stored:
                copies = [item.seq for item in self._follow_parent(stored, items) if item.seq]
            # The chat's own notes of a stored conversation would escape edits and forgetting.
            self._drop_notes(data, data.notes.find(message__in=copies))
        return items

    def _follow_parent(self, data: ScopeData, items: Sequence[Item]) -> list[Item]:
        """Return the items that are copies of messages in the user's stored conversation.

        They are corrected, or marked as forgotten, if their originals were.
        """
        by_digest = {data.message_digest(self.parent, item.message.id): item for item in items if item.message.id}
        found = [(by_digest[id], entry) for id, entry in transcripts.entries_by_id(data, set(by_digest)).items()]
        _correct(data, found)
        for item, entry in found:
            if entry.state == "forgotten":
                item.entry = replace(item.entry or transcripts.TOMBSTONED, state="forgotten")
        return [item for item, _ in found]

    def _drop_notes(self, data: ScopeData, notes: Sequence[NoteRow]) -> None:
        if notes:
            graph.remove(data, notes)
            self.engine.writer.invalidate(data, Replaced(notes=notes))

    def _finish(self, messages: Sequence[Message], recorded: Recorded) -> None:
        """Remember which message is being answered, and embed the new notes."""
        requests = [entry.seq for entry in recorded.entries if entry and entry.role == "user"]
        self.asked = requests[-1] if requests else self.asked
        if messages and messages[-1].is_final_reply:
            self.cache.held = {}
        short = [note for note in recorded.notes if len(note.content) <= _MOST_CHARACTERS_EMBEDDED_AT_ONCE]
        if short and self.temporary is None:
            self.engine.writer.vectors.embed_or_queue(self.scope, short)

    def _stored(self, data: ScopeData) -> tuple[list[Message], list[Item]]:
        """The transcript's system messages and its window. Only rows that are new to this process are decoded."""
        derived, meter = self._derived(data), self.options.meter
        seqs = [seq for (seq,) in data.messages.values("seq", order="seq", thread=self.key, state="window")]
        cached = derived.window
        new = {row.seq: self._item(row) for row in data.messages.scan(seq__in=[s for s in seqs if s not in cached])}
        window = {seq: cached.get(seq) or new[seq] for seq in seqs}
        derived.window, derived.mark = window, data.mark
        system = [item.message for item in window.values() if item.message.role == "system"]
        items = [item for item in window.values() if item.message.role != "system"]
        items.sort(key=_turn_of)
        own = [item for item in items if _turn_of(item) == self.asked]
        if own and own[-1] is not items[-1] and not own[-1].message.is_final_reply:
            items = [item for item in items if _turn_of(item) != self.asked] + own  # another writer came between
        last = next(iter(transcripts.latest_entries(data, self.key, 1)), None)
        if last and last.state == "forgotten" and last.role == "tool":
            items.append(Item(Message(role="user", content=sections.TURN_FORGOTTEN, transient=True), meter))
        return system, items

    def _item(self, row: MessageRow) -> Item:
        message = row.as_message()
        shown = message.model_copy(update={"role": "user"}) if message.delegated else message
        return Item(shown, self.options.meter, transcripts.entry_of(row))

    def _unsent(self, data: ScopeData, items: Sequence[Item], abandoned: Collection[int]) -> list[Message]:
        """For a client that sends only its newest message, the stored turns of the same session before it."""
        if not items or len(items) > _MESSAGES_LOOKED_BACK or turn_start(messages_of(items)) != 0:
            return []
        before = {"seq__below": items[0].seq} if items[0].seq else {}
        rows = data.messages.find("-seq", _MESSAGES_LOOKED_BACK, thread=self.key, **before)
        since = (items[0].message.at or datetime.now(UTC)) - timedelta(seconds=LONGEST_PAUSE)
        recent = [row for row in rows if row.state in transcripts.LIVE and row.at > since and row.seq not in abandoned]
        return [row.as_message() for row in reversed(recent)]

    def _regenerating(self, data: ScopeData, items: Sequence[Item]) -> list[int]:
        """The earlier replies to a history's last message, which is being answered again."""
        asked = items[-1].seq if items and items[-1].message.role == "user" else None
        if asked is None:
            return []
        return [seq for (seq,) in data.messages.values("seq", thread=self.key, seq__above=asked, turn=asked)]

    def _add_scope(self, snapshot: Snapshot, scope: str) -> None:
        """Add the blocks of a shared scope. For a temporary chat, add its own scope's blocks, profile and rules."""
        with self.engine.db.read(scope) as data:
            if scope == self.scope:
                snapshot.project = snapshot.project or self.project(data)
                snapshot.standing += standing.load(data)
            shown = blocks.shown_in(data, snapshot.project)
            snapshot.blocks[:0] = blocks.tagged(shown, None if scope == self.scope else scope)
            snapshot.epochs += ((data.scope.pk, data.scope.epoch),)


def _sanitized(message: Message | None) -> Message | None:
    kept = message and message.keepable()
    return None if kept is None or kept.transient else kept


def _turn_of(item: Item) -> int:
    return item.entry.turn if item.entry else 0


def _correct(data: ScopeData, stored: Sequence[tuple[Item, Entry]]) -> None:
    """Give the items the texts that `update` gave their messages, or that forgetting left of a memory tool's result."""
    edited = {entry.seq: item for item, entry in stored if editing.is_corrected(entry)}
    for row in data.messages.find(seq__in=list(edited)):
        item = edited[row.seq]
        content = editing.with_text(item.message.content, row.as_message().text)
        item.message = item.message.model_copy(update={"content": content})
    for item, entry in stored:
        if transcript.SCRUBBED in entry.versions:
            item.message = item.message.model_copy(update={"content": transcript.SCRUBBED_TEXT})


def _not_evicted(items: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    """All of a history that may be shown, and the part of it that has not been evicted."""
    if {item.entry.state for item in items if item.entry} <= {"window"}:
        return list(items), list(items)
    newest = turn_start(messages_of(items)) or 0
    # After time travel the newest turn may have been evicted long ago. It is what the model must answer.
    is_restored = items[newest].state not in (None, "window")
    everything: list[Item] = []
    remaining: list[Item] = []
    is_evicted = False
    for position in reversed(range(len(items))):
        item = items[position]
        state = item.state or "withheld"
        if state == "forgotten" and position < newest:
            continue
        if state != "withheld":  # a message that is not stored goes with the one after it
            is_evicted = state in transcripts.OUT_OF_WINDOW and not (is_restored and position >= newest)
        everything.append(item)
        if not is_evicted or position == newest:
            remaining.append(item)
    return everything[::-1], remaining[::-1]
