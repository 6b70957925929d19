"""One conversation of a scope."""

import logging
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from amem import validation
from amem.awaitable import awaitable
from amem.conversation import histories, overflow, sections, thinking, transcript
from amem.conversation.composer import Composer
from amem.conversation.context import DEFAULT_RECALL_BUDGET, Context, Options, Snapshot
from amem.conversation.recognition import Arrival
from amem.conversation.tool_specs import READING_TOOLS, TOOL_NAMES
from amem.conversation.transcript import Recorded
from amem.conversation.window import Item, Unbudgeted
from amem.messages import Message, as_message
from amem.precedence import urgent
from amem.runtime.engine import Engine
from amem.storage import transcripts
from amem.storage.database import Database
from amem.storage.rows import digest
from amem.storage.scoped import ScopeData
from amem.toolbox import DEFAULT_RESULT_TOKENS, Toolbox
from amem.types import Explanation, Recall

if TYPE_CHECKING:
    from amem.scope import Scope

Messages: TypeAlias = Iterable[Message | Mapping[str, Any]] | Message | Mapping[str, Any]

# Embedding more than this would make the reply wait, so the worker does it.
_MOST_CHARACTERS_EMBEDDED_AT_ONCE = 20_000

logger = logging.getLogger("amem")


@dataclass(frozen=True)
class _Delegation:
    #: The thread of the conversation with the user.
    parent: str
    agent: str


class _ReadOnlyToolbox(Toolbox):
    """Still lists the tools that write, so that the model can tell the user why nothing is saved."""

    def run(self, name: str, arguments: Mapping[str, Any] | str) -> str:
        if name in TOOL_NAMES - READING_TOOLS:
            return "Error: this is a temporary chat, which can read the memory and cannot change it."
        return super().run(name, arguments)

    arun = awaitable(run)  # type: ignore[arg-type]  # as any override, it takes its own class


def _listed(messages: Messages) -> list[Message]:
    one_or_many = [messages] if isinstance(messages, Message | Mapping | str) else messages
    return [as_message(message) for message in validation.batch(one_or_many, "messages")]


class Thread:
    """A conversation of any length, which yields a prompt that fits. Get one from `Scope.thread`."""

    def __init__(
        self,
        scope: "Scope",
        engine: Engine,
        id: str,
        options: Options,
        *,
        store: bool = True,
        delegation: _Delegation | None = None,
    ) -> None:
        self.scope = scope
        self._scope_id = scope.id
        self.id = id
        self._engine = engine
        self._key = digest(id)
        self._options = options
        self._stores = store
        self._delegation = delegation
        self._parent = delegation.parent if delegation else id
        self._temporary = None if store else engine.temporary_chats.chat(scope.id, self._parent)

    def __repr__(self) -> str:
        return f"Thread(budget={self._options.budget})"

    def append(self, messages: Messages) -> None:
        """Add messages to the transcript, and make a note of each user and assistant text.

        Versions of a message that the thread has seen are ignored, and a history without ids is aligned with the
        transcript, so replaying is harmless. Other text under a known id is an edit.
        """
        recorded = self._record(_listed(messages), "new")
        if recorded.new_messages and self._options.budget is not None:
            snapshot = self._stored()
            if not thinking.is_in_progress([item.message for item in snapshot.items]):
                self._composer(histories.without_thinking(snapshot)).page()

    def record(self, history: Messages) -> None:
        """Record a history that a framework keeps, of which any part may be stored already, even under other ids.

        Such a history keeps coming back, so what the store cannot keep is left out with a warning, not refused.
        """
        self._record(_listed(history), "resent")

    @urgent
    def context(
        self,
        history: Messages | None = None,
        *,
        pending: Messages | None = None,
        query: str | None = None,
        repeat: bool = False,
        unbudgeted: Messages = (),
    ) -> Context:
        """The prompt for the next reply, within the budget. It never calls the LLM.

        Given a framework's own `history`, this records it as `record` does and draws the window from it, so that the
        messages that stay are the objects that were passed.

        `pending` messages end the window without being stored, for frameworks that store a turn only when it is
        over. `unbudgeted` ones follow them and take no room, for what a framework puts in the prompt by itself.

        Notes are recalled for `query`, by default the latest user message in the light of the turns before. With
        `repeat` they may include what the window shows, except that message.
        """
        if query is not None:
            validation.text(query, "the query", blank=True)
        given = None if history is None else _listed(history)
        snapshot = self._stored() if given is None else self._from_history(given)
        meter = self._options.meter
        unstored = [Item(message, None, meter) for message in _listed(() if pending is None else pending)]
        outside: list[Item] = [Unbudgeted(message, None, meter) for message in _listed(unbudgeted)]
        conversation = [item.message for item in snapshot.items] if given is None else given
        conversation = [*conversation, *(item.message for item in unstored + outside)]
        snapshot.items += unstored + outside
        if snapshot.history is not None:
            snapshot.history += unstored + outside
        snapshot.query, snapshot.repeat = query, repeat
        start = thinking.turn_start(conversation)
        return self._prompt(snapshot, conversation[start:], 0 if given is None else start, is_capped=not outside)

    @urgent
    def recall(self, history: Messages, budget: int = DEFAULT_RECALL_BUDGET) -> Recall:
        """Core blocks, summary and recalled text within `budget` tokens, for a window that another component keeps.

        `history` is that window, which is not stored. The caller puts the text between tags of its own.
        """
        items = [Item(message, None, self._options.meter) for message in _listed(history) if message.role != "system"]
        composer = self._composer(self._snapshot((), items))
        text = composer.beside_window(validation.whole_number(budget, "budget"))
        self._engine.latest_recalls.keep(self._identity, composer.recall)
        parts = [section.recalled.recall for section in composer.recall.sections]
        return Recall(
            text=text,
            tokens=self._engine.count(text),
            notes=[note for part in parts for note in part.notes],
            hits=[hit for part in parts for hit in part.hits],
            facts=[fact for part in parts for fact in part.facts],
        )

    def explain(self, id: str) -> Explanation:
        """Why this thread's latest prompt showed the note or fact with this id, or left it out.

        A process that did not make that prompt recalls again for the latest user message.
        """
        return self._composer(self._stored()).explain(id)

    def delegate(self, agent: str, task: str) -> "Thread":
        """The thread in which the sub-agent named `agent` works on one task for this conversation's open turn.

        `task` is any id of the task. The user messages of that thread are `delegated`, and its replies are spoken by
        `agent`. Forgetting the turn takes them along.
        """
        validation.name(agent, "the agent's name")
        id = f"{self._parent}/{agent}/{digest(validation.name(task, 'the id of the task'))[:12]}"
        delegation = _Delegation(self._parent, agent)
        return Thread(self.scope, self._engine, id, self._options, store=self._stores, delegation=delegation)

    def messages(self) -> list[Message]:
        """The whole transcript, oldest first."""
        with self._db.read(self.scope.id) as data:
            rows = data.messages.scan("seq", thread=self._key)
            return [row.as_message() for row in rows if row.place not in transcripts.HIDDEN]

    def window(self) -> list[Message]:
        """The stored messages that have not been evicted. Unlike `context`, it recalls and evicts nothing."""
        with self._db.read(self.scope.id) as data:
            _, items = histories.stored(data, self._key, self._options.meter)
        return [item.message for item in items]

    @staticmethod
    def is_memory_text(text: str) -> bool:
        """Whether `text` is a section that amem adds to prompts, and so must not be stored as speech."""
        return sections.is_own(text)

    def summary(self, budget: int = 1000) -> str:
        """The rolling summary of the evicted messages, with the extract of those that it does not cover yet."""
        validation.whole_number(budget, "budget")
        with self._db.read(self.scope.id) as data:
            return overflow.summary_text(data.threads.first(digest=self._key), budget, self._engine.count)

    def evict(self) -> None:
        """Move the whole window into the summary, as when another component keeps the window."""
        snapshot = self._stored()
        self._composer(snapshot).evict([item.seq for item in snapshot.items if item.seq])

    def reset(self, messages: Messages = ()) -> None:
        """Start the conversation over, empty or from `messages`. Notes stay; `Scope.forget` removes those."""
        prepared = self._prepared(_listed(messages))
        with self._db.write(self.scope.id) as data:
            recorded = self._write(data, prepared, "whole")
            histories.keep_only(data, self._key, recorded.entries, self._engine.count)
        self._engine.held_prompts.release(self._identity)
        self._embed(recorded)

    def tools(self, *, forget: bool = False, result_tokens: int = DEFAULT_RESULT_TOKENS) -> Toolbox:
        """The memory tools, bound to this conversation: forgetting a turn also undoes the edits made during it."""
        if not self._stores:
            return _ReadOnlyToolbox(self.scope, self._engine, None, forget=forget, result_tokens=result_tokens)
        budget = self._options.budget
        return Toolbox(
            self.scope, self._engine, self._parent, forget=forget, result_tokens=result_tokens, budget=budget
        )

    aappend = awaitable(append)
    arecord = awaitable(record)
    acontext = awaitable(context)
    arecall = awaitable(recall)
    aexplain = awaitable(explain)
    awindow = awaitable(window)
    amessages = awaitable(messages)
    asummary = awaitable(summary)
    aevict = awaitable(evict)
    areset = awaitable(reset)

    @property
    def _db(self) -> Database:
        """Where the transcript is."""
        return self._engine.db if self._temporary is None else self._temporary.transcript

    @property
    def _identity(self) -> Hashable:
        return self.scope.id, self.id, self._stores

    def _prepared(self, messages: Sequence[Message]) -> list[Message | None]:
        if self._delegation:
            messages = [_of_sub_agent(message, self._delegation.agent) for message in messages]
        return transcript.storable(self._engine.before_store if self._stores else None, messages)

    def _record(self, messages: Sequence[Message], arrival: Arrival) -> Recorded:
        whole = self._prepared(messages)
        prepared = [_keepable(message) for message in whole] if arrival == "resent" else whole
        with self._db.write(self.scope.id) as data:
            recorded = self._write(data, prepared, arrival)
        if any(whole[position] is not prepared[position] for position in histories.newly_stored(recorded)):
            logger.warning("Part of a message is too large or is not JSON, and is left out of the memory")
        if messages and messages[-1].role == "assistant" and not messages[-1].tool_calls:
            self._engine.held_prompts.release(self._identity)
        self._embed(recorded)
        return recorded

    def _write(self, data: ScopeData, prepared: Sequence[Message | None], arrival: Arrival) -> Recorded:
        options = self._options
        return transcript.record(
            self._engine.writer,
            data,
            self.id,
            prepared,
            arrival=arrival,
            tool_notes=options.tool_notes,
            timezone=options.timezone,
            parent=self._parent,
        )

    def _embed(self, recorded: Recorded) -> None:
        if self._stores:
            short = [note for note in recorded.notes if len(note.content) <= _MOST_CHARACTERS_EMBEDDED_AT_ONCE]
            self._engine.vectors.embed_or_queue(self.scope.id, short)

    def _prompt(self, snapshot: Snapshot, turn: list[Message], earlier: int, is_capped: bool) -> Context:
        """The prompt for `turn`. It is composed afresh, unless signed thinking ties it to the turn's last one."""
        options, prompts = self._options, self._engine.held_prompts
        agent = (options.system, options.budget, options.recall_budget)
        held = prompts.get(self._identity, agent)
        context = None
        is_thinking = thinking.is_in_progress(turn)
        if is_thinking and held is not None:
            steps = held.steps_since(turn, earlier, snapshot.epochs)
            if steps is not None:
                context = thinking.extended(held.context, steps, options.meter, options.budget if is_capped else None)
        began_elsewhere = is_thinking and held is None  # in another process
        composer = self._composer(histories.without_thinking(snapshot, except_turn=began_elsewhere))
        context = composer.compose() if context is None else composer.add_to(context)
        self._engine.latest_recalls.keep(self._identity, composer.recall)
        if turn and (turn[-1].role != "assistant" or turn[-1].tool_calls):
            fingerprints = [transcript.fingerprint(message) for message in turn]
            prompts.keep(self._identity, agent, thinking.Held(context, fingerprints, earlier, snapshot.epochs))
        return context

    def _composer(self, snapshot: Snapshot) -> Composer:
        engine = self._engine
        return Composer(
            self._db,
            engine.retriever,
            self.scope.id,
            self.id,
            self._options,
            snapshot,
            has_model=engine.writer.has_model,
            previous=engine.latest_recalls.get(self._identity),
        )

    def _snapshot(self, system: Iterable[Message], items: list[Item]) -> Snapshot:
        given = [Message(role="system", content=self._options.system, transient=True)] if self._options.system else []
        distinct = {transcript.fingerprint(message): message for message in (*given, *system)}
        blocks, epochs = {}, []
        for scope in (self.scope.id, *self._options.also):
            with self._engine.db.read(scope) as data:
                blocks[scope] = data.current_blocks()
                epochs.append((data.scope.pk, data.scope.epoch))
        core_memory = sections.blocks(blocks.pop(self.scope.id), blocks)
        with self._db.read(self.scope.id) as data:
            thread = data.threads.first(digest=self._key)
            unsent = histories.just_before(data, self._key, items)
            meanwhile = histories.meanwhile(data, items)
        return Snapshot(
            list(distinct.values()),
            core_memory,
            thread,
            items,
            unsent=unsent,
            meanwhile=meanwhile,
            epochs=tuple(epochs),
        )

    def _stored(self) -> Snapshot:
        with self._db.read(self.scope.id) as data:
            system, items = histories.stored(data, self._key, self._options.meter)
        return self._snapshot(system, items)

    def _from_history(self, history: list[Message]) -> Snapshot:
        entries = self._record(history, "resent").entries
        forgotten: set[int] = set()
        if self._delegation or not self._stores:
            with self._engine.db.read(self.scope.id) as data:
                forgotten = histories.forgotten_in(data, self._parent, history)
        everything, remaining = histories.resent(history, entries, forgotten, self._options.meter)
        snapshot = self._snapshot((message for message in history if message.role == "system"), remaining)
        return replace(snapshot, history=everything)


def _of_sub_agent(message: Message, agent: str) -> Message:
    if message.role == "user":
        return message.model_copy(update={"delegated": True})
    if message.role == "assistant" and not message.delegated:
        return message.model_copy(update={"name": message.name or agent})
    return message


def _keepable(message: Message | None) -> Message | None:
    kept = message and message.keepable()
    return None if kept is None or kept.transient else kept
