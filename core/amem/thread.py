"""`Thread`: one conversation of a scope.

`context` has three steps: `Conversation.record` stores what is new, `Conversation.snapshot` reads what the prompt
needs, and `prompt.context` fits that into the budget.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Generic, TypeAlias

from pydantic import SkipValidation
from typing_extensions import TypeVar

from amem._support import validation
from amem._support.concurrency import awaitable, foreground
from amem._support.messages import Message, as_message
from amem._support.validation import Count, Name, Names, TextOrBlank, checked, parse
from amem.conversation import prompt, sections, summary
from amem.conversation.context import DEFAULT_RECALL_BUDGET, Context
from amem.conversation.history import Conversation, Delegation
from amem.conversation.transcript import sub_agent_thread
from amem.conversation.window import Item
from amem.errors import InvalidInputError
from amem.jobs.engine import Engine
from amem.storage import transcripts
from amem.storage.transcripts import DEFAULT_THREAD as DEFAULT_THREAD
from amem.tools import DEFAULT_RESULT_TOKENS, ResultTokens, Toolbox
from amem.types import Explanation, Recall

Messages: TypeAlias = SkipValidation[Iterable[Message | Mapping[str, Any]] | Message | Mapping[str, Any]]
#: `Scope`, which imports this module.
ScopeT = TypeVar("ScopeT", default=Any)


class Thread(Generic[ScopeT]):
    """A conversation of any length, which yields a prompt that fits. Get one from `Scope.thread`."""

    def __init__(self, scope: ScopeT, engine: Engine, conversation: Conversation) -> None:
        self.scope = scope
        self.id = conversation.thread
        self._scope_id = conversation.scope
        self._engine = engine
        self._conversation = conversation

    def __repr__(self) -> str:
        return f"Thread(budget={self._conversation.options.budget})"

    @property
    def is_temporary(self) -> bool:
        """Whether it stores nothing: it was opened with `store=False`, or was given a `temporary` message."""
        return self._conversation.temporary is not None

    def append(self, messages: Messages, *, strict: bool = True) -> None:
        """Add messages to the transcript, and make a note of each user and assistant text.

        Replaying is harmless: known versions of a message are ignored, and a history without ids is aligned with the
        transcript. Other text under a known id is an edit. With `strict=False`, what the store cannot keep is left
        out with a warning, where it is otherwise refused.
        """
        conversation = self._conversation
        recorded = conversation.record(self._listed(messages), "new", strict=strict)
        if recorded.added and conversation.options.budget is not None:
            prompt.page(conversation)

    def record(self, history: Messages, *, instead: Mapping[int, Message | None] | None = None) -> None:
        """Record a history that a framework keeps, of which any part may be stored already, even under other ids.

        Such a history keeps coming back, so what the store cannot keep is left out with a warning, not refused.

        `instead` is for what a guard did to the messages at these positions. A message is the redacted text to store.
        With None the message was refused: unless it is stored already, it never is, until `instead` gives it a text.
        """
        messages = self._listed(history)
        changes = {position: new and as_message(new) for position, new in (instead or {}).items()}
        _check_positions(changes, messages, "instead")
        self._conversation.record(messages, "resent", strict=False, instead=changes)

    @foreground
    def context(
        self,
        history: Messages | None = None,
        *,
        pending: Messages | None = None,
        query: str | None = None,
        repeat: bool = False,
        unbudgeted: Messages = (),
        provisional: Collection[int] = (),
        cut: bool | None = None,
    ) -> Context:
        """The prompt for the next reply, within the budget. It never calls the LLM.

        Args:
            history: A framework's own history. It is recorded as by `record`, and the window is drawn from it, so the
                messages that stay are the objects that were passed, unless they were cut or corrected.
            pending: Messages that end the window without being stored.
            query: What to recall for. By default the latest user message, read with the turns before it.
            repeat: Recall may also repeat what the window shows, except that message.
            unbudgeted: Messages that follow `pending` and take no room, since a framework adds them itself.
            provisional: Positions in `history` that a guard may yet refuse or change. They are not stored by this call.
            cut: Whether a user message that is too long is cut, or stays whole and passes the budget. By default it is
                cut only if the thread was given a budget.
        """
        query = parse(TextOrBlank | None, query, "query")
        conversation, options = self._conversation, self._conversation.options
        given = None if history is None else self._listed(history)
        unstored = [Item(message, options.meter) for message in self._listed(() if pending is None else pending)]
        free = [Item(message, options.meter, counted=0) for message in self._listed(unbudgeted)]
        _check_positions(provisional, given or (), "provisional")
        resent = None if given is None else conversation.record(given, "resent", strict=False, provisional=provisional)
        snapshot = conversation.snapshot(resent)
        snapshot.query, snapshot.repeat = query, repeat
        snapshot.items += unstored + free
        if snapshot.history is not None:
            snapshot.history += unstored + free
        cut = options.is_budget_chosen if cut is None else cut
        return prompt.context(conversation, snapshot, cut=cut, is_capped=not free)

    @foreground
    @checked
    def recall(self, history: Messages, budget: Count = DEFAULT_RECALL_BUDGET) -> Recall:
        """Core blocks, profile, summary and recalled text within `budget` tokens, for a window that is kept elsewhere.

        `history` is that window, which is not stored. The caller puts the text between tags of its own.
        """
        snapshot = self._conversation.snapshot(window=self._listed(history))
        free = budget - self._engine.count(sections.core_memory(snapshot.blocks))
        return prompt.Prompt(self._conversation, snapshot, recall_budget=free).beside_window(budget)

    @checked
    def explain(self, id: Name) -> Explanation:
        """Why this thread's latest prompt showed the note or fact with this id, or left it out.

        A process that did not make that prompt recalls again for the latest user message.
        """
        return prompt.Prompt(self._conversation, self._conversation.snapshot()).explain(id)

    @checked
    def delegate(self, agent: Name, task_id: Name | None = None, caller: Name | None = None) -> "Thread[ScopeT]":
        """The thread in which the sub-agent named `agent` works on one task for this conversation's open turn.

        Its user messages are `delegated` and spoken by `caller`, and its replies by `agent`. Forgetting the turn takes
        them along. With no `task_id` it is this same thread, for a sub-agent that has a conversation of its own.
        """
        own = self._conversation
        id = self.id if task_id is None else sub_agent_thread(own.parent, agent, task_id)
        work = Conversation(self._engine, own.scope, id, own.options, Delegation(own.parent, agent, caller))
        work.temporary, work.asked = own.temporary, own.asked
        return Thread(self.scope, self._engine, work)

    def messages(self) -> list[Message]:
        """The whole transcript, oldest first."""
        with self._conversation.transcript.read(self._scope_id) as data:
            return [row.as_message() for row in transcripts.shown(data, self._conversation.key)]

    def window(self) -> list[Message]:
        """The stored messages that have not been evicted. Unlike `context`, it recalls and evicts nothing."""
        return self._conversation.window()

    @checked
    def knows(self, ids: Names) -> set[str]:
        """Those of these message ids that the thread has met, even if the message was withheld or forgotten."""
        return self._conversation.known_ids(list(ids))

    @staticmethod
    def is_memory_text(text: str) -> bool:
        """Whether `text` is a section that amem adds to prompts, and so must not be stored as speech."""
        return sections.is_own(text)

    @checked
    def summary(self, budget: Count = 1000) -> str:
        """The rolling summary of the evicted messages, with the extract of those that it does not cover yet."""
        with self._conversation.transcript.read(self._scope_id) as data:
            return summary.summary_text(data.threads.first(digest=self._conversation.key), budget, self._engine.count)

    def evict(self) -> None:
        """Move the whole window into the summary, as when another component keeps the window."""
        snapshot = self._conversation.snapshot()
        prompt.Prompt(self._conversation, snapshot).evict(snapshot.items)

    def reset(self, messages: Messages = (), *, strict: bool = True) -> None:
        """Start the conversation over, empty or from `messages`. Notes stay; `Scope.forget` removes those."""
        self._conversation.record(self._listed(messages), "whole", strict=strict)

    @checked
    def tools(self, *, forget: bool = False, result_tokens: ResultTokens = DEFAULT_RESULT_TOKENS) -> Toolbox:
        """The memory tools, bound to this conversation: forgetting a turn also undoes the edits made during it."""
        return Toolbox(
            self._engine,
            self._scope_id,
            forget=forget,
            result_tokens=result_tokens,
            conversation=self._conversation,
            owner=self.scope,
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

    def _listed(self, messages: Messages) -> list[Message]:
        """Every message comes in through here, so a temporary one cannot reach the store."""
        one_or_many = [messages] if isinstance(messages, Message | Mapping | str) else messages
        given: list[Any] = one_or_many if isinstance(one_or_many, list) else validation.batch(one_or_many, "messages")
        checked = self._conversation.cache.derived.history.identical(given)
        new = list(map(as_message, validation.batch(given[checked:], "messages")))
        if any(message.temporary for message in new):
            self._conversation.make_temporary()
        return given[:checked] + new


def _check_positions(positions: Iterable[int], messages: Collection[Message], what: str) -> None:
    if not all(isinstance(position, int) and 0 <= position < len(messages) for position in positions):
        raise InvalidInputError(f"{what} must name positions in the history, counted from 0")
