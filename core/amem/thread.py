"""One conversation of a scope."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from amem._support import validation
from amem._support.concurrency import awaitable, foreground
from amem._support.messages import Message, as_message
from amem.conversation import histories, overflow, sections
from amem.conversation.address import Address, Delegation
from amem.conversation.context import DEFAULT_RECALL_BUDGET, Context, Options
from amem.conversation.intake import Intake
from amem.conversation.prompter import Prompter
from amem.conversation.temporary_recall import TemporaryRetriever
from amem.jobs.engine import Engine
from amem.storage import transcripts
from amem.storage.rows import digest
from amem.tools import DEFAULT_RESULT_TOKENS, Toolbox
from amem.types import Explanation, Recall

if TYPE_CHECKING:
    from amem.scope import Scope

Messages: TypeAlias = Iterable[Message | Mapping[str, Any]] | Message | Mapping[str, Any]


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
        delegation: Delegation | None = None,
    ) -> None:
        self.scope = scope
        self._scope_id = scope.id
        self.id = id
        self._engine = engine
        self._options = options
        parent = delegation.parent if delegation else id
        temporary = None if store else engine.temporary_chats.chat(scope.id, parent)
        self._address = Address(scope=scope.id, thread=id, store=engine.db, temporary=temporary, delegation=delegation)
        self._intake = Intake(self._address, options, engine.writer, engine.before_store, engine.held_prompts)
        self._prompter = Prompter(
            self._address,
            options,
            engine.retriever if temporary is None else TemporaryRetriever.beside(engine.retriever, temporary),
            engine.held_prompts,
            engine.latest_recalls,
            engine.writer.has_model,
        )

    def __repr__(self) -> str:
        return f"Thread(budget={self._options.budget})"

    def append(self, messages: Messages) -> None:
        """Add messages to the transcript, and make a note of each user and assistant text.

        Versions of a message that the thread has seen are ignored, and a history without ids is aligned with the
        transcript, so replaying is harmless. Other text under a known id is an edit.
        """
        recorded = self._intake.record(_listed(messages), "new")
        if recorded.new_messages and self._options.budget is not None:
            self._prompter.page()

    def record(self, history: Messages) -> None:
        """Record a history that a framework keeps, of which any part may be stored already, even under other ids.

        Such a history keeps coming back, so what the store cannot keep is left out with a warning, not refused.
        """
        self._intake.record(_listed(history), "resent")

    @foreground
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
        messages that stay are the objects that were passed, unless they were cut or `Scope.update` corrected them.

        `pending` messages end the window without being stored, for frameworks that store a turn only when it is
        over. `unbudgeted` ones follow them and take no room, for what a framework puts in the prompt by itself.

        Notes are recalled for `query`, by default the latest user message in the light of the turns before. With
        `repeat` they may include what the window shows, except that message.
        """
        if query is not None:
            validation.text(query, "the query", blank=True)
        given = None if history is None else _listed(history)
        if given is None:
            snapshot = self._prompter.stored()
        else:
            snapshot = self._prompter.resent(given, self._intake.record(given, "resent").entries)
        snapshot.query, snapshot.repeat = query, repeat
        unstored = [] if pending is None else _listed(pending)
        return self._prompter.context(snapshot, given, unstored, _listed(unbudgeted))

    @foreground
    def recall(self, history: Messages, budget: int = DEFAULT_RECALL_BUDGET) -> Recall:
        """Core blocks, summary and recalled text within `budget` tokens, for a window that another component keeps.

        `history` is that window, which is not stored. The caller puts the text between tags of its own.
        """
        return self._prompter.beside(_listed(history), validation.whole_number(budget, "budget"))

    def explain(self, id: str) -> Explanation:
        """Why this thread's latest prompt showed the note or fact with this id, or left it out.

        A process that did not make that prompt recalls again for the latest user message.
        """
        return self._prompter.explain(id)

    def delegate(self, agent: str, task_id: str) -> "Thread":
        """The thread in which the sub-agent named `agent` works on one task for this conversation's open turn.

        The user messages of that thread are `delegated`, and its replies are spoken by `agent`.
        Forgetting the turn takes them along.
        """
        validation.name(agent, "the agent's name")
        parent, store = self._address.parent, self._address.is_stored
        id = f"{parent}/{agent}/{digest(validation.name(task_id, 'task_id'))[:12]}"
        return Thread(self.scope, self._engine, id, self._options, store=store, delegation=Delegation(parent, agent))

    def messages(self) -> list[Message]:
        """The whole transcript, oldest first."""
        with self._address.transcript.read(self.scope.id) as data:
            return [row.as_message() for row in transcripts.shown(data, self._address.key)]

    def window(self) -> list[Message]:
        """The stored messages that have not been evicted. Unlike `context`, it recalls and evicts nothing."""
        with self._address.transcript.read(self.scope.id) as data:
            _, items = histories.stored(data, self._address.key, self._options.meter)
        return [item.message for item in items]

    @staticmethod
    def is_memory_text(text: str) -> bool:
        """Whether `text` is a section that amem adds to prompts, and so must not be stored as speech."""
        return sections.is_own(text)

    def summary(self, budget: int = 1000) -> str:
        """The rolling summary of the evicted messages, with the extract of those that it does not cover yet."""
        validation.whole_number(budget, "budget")
        with self._address.transcript.read(self.scope.id) as data:
            return overflow.summary_text(data.threads.first(digest=self._address.key), budget, self._engine.count)

    def evict(self) -> None:
        """Move the whole window into the summary, as when another component keeps the window."""
        self._prompter.evict_window()

    def reset(self, messages: Messages = ()) -> None:
        """Start the conversation over, empty or from `messages`. Notes stay; `Scope.forget` removes those."""
        self._intake.reset(_listed(messages))

    def tools(self, *, forget: bool = False, result_tokens: int = DEFAULT_RESULT_TOKENS) -> Toolbox:
        """The memory tools, bound to this conversation: forgetting a turn also undoes the edits made during it."""
        is_stored = self._address.is_stored
        return Toolbox(
            self.scope,
            self._engine,
            self._address.parent if is_stored else None,
            forget=forget,
            result_tokens=result_tokens,
            budget=self._options.budget,
            also=self._options.also,
            read_only=not is_stored,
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
