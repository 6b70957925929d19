"""One conversation of a scope."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from amem import validation
from amem.awaitable import awaitable
from amem.conversation import overflow, sections, transcript
from amem.conversation.context import Composer, Context, Options, Snapshot
from amem.conversation.transcript import Recorded
from amem.conversation.window import Item
from amem.messages import Message, as_message
from amem.precedence import urgent
from amem.runtime.engine import Engine
from amem.storage import transcripts
from amem.storage.rows import digest
from amem.storage.scoped import ScopeData
from amem.toolbox import DEFAULT_RESULT_TOKENS, Toolbox

if TYPE_CHECKING:
    from amem.scope import Scope

Messages: TypeAlias = Iterable[Message | Mapping[str, Any]] | Message | Mapping[str, Any]

# Embedding more than this would make the reply wait, so the worker does it.
_MOST_CHARACTERS_EMBEDDED_AT_ONCE = 20_000


def _listed(messages: Messages) -> list[Message]:
    one_or_many = [messages] if isinstance(messages, Message | Mapping | str) else messages
    return [as_message(message) for message in validation.batch(one_or_many, "messages")]


class Thread:
    """A conversation of any length, which yields a prompt that fits. Get one from `Scope.thread`."""

    def __init__(self, scope: "Scope", engine: Engine, id: str, options: Options) -> None:
        self.scope = scope
        self._scope_id = scope.id
        self.id = id
        self._engine = engine
        self._key = digest(id)
        self._options = options

    def __repr__(self) -> str:
        return f"Thread(budget={self._options.budget})"

    def append(self, messages: Messages) -> None:
        """Add messages to the transcript, and make a note of each user and assistant text.

        Versions of a message that the thread has seen are ignored, and a history without ids is aligned with the
        transcript, so replaying is harmless. Other text under a known id is an edit.
        """
        if self._record(_listed(messages), "new").new_messages and self._options.budget is not None:
            self._composer(self._stored()).page()

    def record(self, history: Messages) -> None:
        """Record a history that a framework keeps, of which any part may be stored already, even under other ids."""
        self._record(_listed(history), "resent")

    @urgent
    def context(
        self,
        history: Messages | None = None,
        *,
        pending: Message | None = None,
        query: str | None = None,
        repeat: bool = False,
    ) -> Context:
        """The prompt for the next reply, within the budget. It never calls the LLM.

        Given a framework's own `history`, this records it as `record` does and draws the window from it, so that the
        messages that stay are the objects that were passed.

        A `pending` message ends the window without being stored, for frameworks that store a question only with
        its answer. Notes are recalled for `query`, by default the latest user message. With `repeat` they may
        include what the window shows, except that message.
        """
        if query is not None:
            validation.text(query, "the query", blank=True)
        snapshot = self._stored() if history is None else self._from_history(_listed(history))
        if pending is not None:
            item = Item(as_message(pending), None, self._options.meter)
            snapshot.items.append(item)
            snapshot.history = None if snapshot.history is None else [*snapshot.history, item]
        snapshot.query, snapshot.repeat = query, repeat
        return self._composer(snapshot).compose()

    def messages(self) -> list[Message]:
        """The whole transcript, oldest first."""
        with self._engine.db.read(self.scope.id) as data:
            return [
                row.as_message()
                for row in data.messages.scan("seq", thread=self._key)
                if row.place not in transcripts.HIDDEN
            ]

    def summary(self, budget: int = 1000) -> str:
        """The rolling summary of the evicted messages, with the extract of those that it does not cover yet."""
        validation.whole_number(budget, "budget")
        with self._engine.db.read(self.scope.id) as data:
            return overflow.summary_text(data.threads.first(digest=self._key), budget, self._engine.count)

    def evict(self) -> None:
        """Move the whole window into the summary, as when another component keeps the window."""
        snapshot = self._stored()
        self._composer(snapshot).evict([item.seq for item in snapshot.items if item.seq])

    def reset(self, messages: Messages = ()) -> None:
        """Start the conversation over, empty or from `messages`. Notes stay; `Scope.forget` removes those."""
        prepared = transcript.storable(self._engine.before_store, _listed(messages))
        with self._engine.db.write(self.scope.id) as data:
            recorded = transcript.record(
                self._engine.writer, data, self.id, prepared, arrival="whole", tool_notes=self._options.tool_notes
            )
            kept = {each.seq: each.state for each in recorded.entries if each}
            stored = data.messages.values("seq", "place", thread=self._key)
            dropped = {seq: place for seq, place in stored if seq not in kept and place not in transcripts.HIDDEN}
            transcripts.clear(data, dropped)
            transcripts.restore(data, [s for s in kept if kept[s] in ("cleared", "replaced")])
            if {"evicted", "summarized"} & set(dropped.values()) and (thread := data.threads.first(digest=self._key)):
                thread.excerpts = [excerpt for excerpt in thread.excerpts if excerpt["seq"] not in dropped]
                overflow.fall_back(data, thread, [], self._engine.count)
                data.withdraw_prompts()
        self._embed(recorded)

    def tools(self, *, forget: bool = False, result_tokens: int = DEFAULT_RESULT_TOKENS) -> Toolbox:
        """The memory tools, bound to this conversation: forgetting a turn also undoes the edits made during it."""
        return Toolbox(
            self.scope, self._engine, self.id, forget=forget, result_tokens=result_tokens, budget=self._options.budget
        )

    aappend = awaitable(append)
    arecord = awaitable(record)
    acontext = awaitable(context)
    amessages = awaitable(messages)
    asummary = awaitable(summary)
    aevict = awaitable(evict)
    areset = awaitable(reset)

    def _record(self, messages: Sequence[Message], arrival: transcript.Arrival) -> Recorded:
        prepared = transcript.storable(self._engine.before_store, messages)
        with self._engine.db.write(self.scope.id) as data:
            recorded = transcript.record(
                self._engine.writer, data, self.id, prepared, arrival=arrival, tool_notes=self._options.tool_notes
            )
        self._embed(recorded)
        return recorded

    def _embed(self, recorded: Recorded) -> None:
        short = [note for note in recorded.notes if len(note.content) <= _MOST_CHARACTERS_EMBEDDED_AT_ONCE]
        self._engine.vectors.embed_or_queue(self.scope.id, short)

    def _composer(self, snapshot: Snapshot) -> Composer:
        engine = self._engine
        return Composer(
            engine.db,
            engine.retriever,
            self.scope.id,
            self.id,
            self._options,
            snapshot,
            has_model=engine.writer.has_model,
        )

    def _snapshot(self, data: ScopeData, system: Iterable[Message], items: list[Item]) -> Snapshot:
        given = [Message(role="system", content=self._options.system, transient=True)] if self._options.system else []
        distinct = {transcript.fingerprint(message): message for message in (*given, *system)}
        blocks = sections.blocks(data.current_blocks())
        return Snapshot(list(distinct.values()), blocks, data.threads.first(digest=self._key), items)

    def _stored(self) -> Snapshot:
        meter = self._options.meter
        with self._engine.db.read(self.scope.id) as data:
            rows = transcripts.in_state(data, self._key, "window")
            items = [Item(row.as_message(), row.seq, meter) for row in rows if row.role != "system"]
            last = data.messages.first("-seq", thread=self._key)
            if last and last.place == "forgotten" and last.role == "tool":
                items.append(Item(Message(role="user", content=sections.TURN_FORGOTTEN, transient=True), None, meter))
            return self._snapshot(data, (row.as_message() for row in rows if row.role == "system"), items)

    def _from_history(self, history: list[Message]) -> Snapshot:
        entries = self._record(history, "resent").entries
        newest = max((place for place, message in enumerate(history) if message.role == "user"), default=0)
        # After time travel the newest turn may have been evicted long ago. It is what the model must answer.
        restored = (head := next(iter(entries[newest:]), None)) is not None and head.state != "window"
        everything: list[Item] = []
        remaining: list[Item] = []
        is_evicted = False
        for place in reversed(range(len(history))):
            message, entry = history[place], entries[place]
            if message.role == "system" or (entry and entry.state == "forgotten" and place < newest):
                continue
            if entry and transcript.SCRUBBED in entry.versions:
                message = message.model_copy(update={"content": transcript.SCRUBBED_TEXT})
            if entry:  # a message that is not stored goes with the one after it
                is_evicted = entry.state in ("evicted", "summarized") and not (restored and place >= newest)
            everything.append(item := Item(message, entry.seq if entry else None, self._options.meter))
            if not is_evicted or place == newest:
                remaining.append(item)
        with self._engine.db.read(self.scope.id) as data:
            snapshot = self._snapshot(
                data, (message for message in history if message.role == "system"), remaining[::-1]
            )
        snapshot.history = everything[::-1]
        return snapshot
