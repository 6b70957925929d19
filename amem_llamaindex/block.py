"""Long-term memory as one block among the others of a LlamaIndex `Memory`."""

import asyncio
import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import tzinfo
from functools import partial
from typing import Any, Self

from llama_index.core.llms import ChatMessage
from llama_index.core.memory import BaseMemoryBlock
from pydantic import Field, InstanceOf

from amem import AgenticMemory, BudgetError, InvalidInputError, Message, Recall, Scope, Shares, Thread
from amem.adapters import DEFAULT_RECALL_BUDGET, Location
from amem_llamaindex import _runs
from amem_llamaindex._messages import to_amem, without_signed_thinking
from amem_llamaindex._opening import AnyEmbedder, AnyLLM, Reference, open_engine
from amem_llamaindex.retriever import AMemRecall
from amem_llamaindex.tools import check_clashes

# The block has no window, so recall gets all that the summary leaves.
_SHARES = Shares(summary=0.3, recall=0.7)
_NO_SESSION = "default"
# The variables of LlamaIndex's templates: context_str, query_str, context_msg and the like.
_PLACEHOLDER = re.compile(r"\{(\w+_(?:str|msg)|existing_answer)\}")
#: By the id() of a list that a `Memory` is flushing to its blocks, the scopes that would store it.
_flushing: dict[int, set[str]] = {}


class _Content(str):
    """The block's text, with the thread and history that it was recalled for.

    `atruncate` is given only the text, and a block may serve many users.
    """

    thread: Thread[Scope]
    history: list[Message]


class AMemBlock(BaseMemoryBlock[str]):
    """A memory block with core blocks, recalled notes and a summary of the turns flushed to it. Make one with `open`.

    `Memory` hands a block only the turns that overflow its window. To store every turn, use `AMemMemory`.
    """

    name: str = "amem"
    priority: int = 1
    budget: int = DEFAULT_RECALL_BUDGET
    store: bool = True
    thread_options: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)
    engine: InstanceOf[Reference[AgenticMemory]] = Field(exclude=True, repr=False)
    scope: str | InstanceOf[Reference[Callable[[str], str]]] | None = Field(default=None, exclude=True, repr=False)
    #: The sessions that were handed a temporary chat's messages.
    temporary_sessions: set[str | None] = Field(default_factory=set, exclude=True, repr=False)

    @classmethod
    def open(
        cls,
        location: Location,
        *,
        scope: str | Callable[[str], str] | None = None,
        project: str | None = None,
        llm: AnyLLM = None,
        embedder: AnyEmbedder = None,
        budget: int = DEFAULT_RECALL_BUDGET,
        name: str = "amem",
        priority: int = 1,
        also: Sequence[str] = (),
        timezone: str | tzinfo | None = None,
        store: bool = True,
        **options: Any,
    ) -> Self:
        """Open the memory, and make a block on it.

        Args:
            location: Where the memory is, or an open `AgenticMemory`.
            scope: Whose memory this is, or a function from session id to scope. By default each session id is a scope.
            budget: The most tokens of the block's text.
            priority: As for any block: lower numbers are truncated first, and 0 never is.
            project, also, timezone, store: As for `Scope.thread`.
            options: Those of `AgenticMemory`.
        """
        if not isinstance(budget, int) or budget < 1:
            raise InvalidInputError("budget must be a whole number of at least 1")
        engine = open_engine(location, llm, embedder, options)
        if callable(scope):
            owner: str | Reference[Callable[[str], str]] | None = Reference.to(scope, "its scope function")
        else:
            owner = None if scope is None else engine.get().scope(scope).id
        thread_options: dict[str, Any] = {"project": project, "also": also, "timezone": timezone}
        checked = engine.get().scope(owner if isinstance(owner, str) else "any user")
        checked.thread("any", store=store, **thread_options)  # writes nothing, and checks the options
        settings: dict[str, Any] = {"budget": budget, "name": name, "priority": priority, "store": store}
        return cls(engine=engine, scope=owner, thread_options=thread_options, **settings)

    @property
    def memory(self) -> AgenticMemory:
        return self.engine.get()

    def model_post_init(self, context: Any) -> None:
        _runs.listen()

    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(state)
        _runs.listen()

    async def _aget(self, messages: list[ChatMessage] | None = None, **block_kwargs: Any) -> str:
        run, session_id = _runs.current(), block_kwargs.get("session_id")
        check_clashes(await run.agent())
        steps = await run.steps()
        history = _up_to_steps(messages or [], has_steps=bool(steps))
        thread = self._thread(session_id, history)
        stores = self.accept_short_term_memory and not thread.is_temporary
        run.note_reading(thread.scope.id, self.thread_options["project"], stores=stores)
        held = run.reads.texts if run.is_host else {}
        # Claude takes its thinking back only after the prompt that it saw.
        if id(self) in held and any(step.has_signed_thinking for step in steps):
            return held[id(self)]
        content = await self._content(thread, [*history, *steps], self.budget)
        if self.memory.count_tokens(content) > self.budget:
            raise BudgetError(f"the core blocks do not fit the block's budget of {self.budget} tokens; raise it")
        held[id(self)] = content
        return content

    async def _aput(self, messages: list[ChatMessage]) -> None:
        sessions: dict[str | None, list[ChatMessage]] = {}
        for message in messages:
            kwargs = dict(message.additional_kwargs)
            batch = sessions.setdefault(kwargs.pop("session_id", None), [])
            batch.append(message.model_copy(update={"additional_kwargs": kwargs}))
        for session_id, batch in sessions.items():
            said = _with_ids([message for message in to_amem(batch) if message.role != "system"])
            thread = self._thread(session_id, said)
            if not thread.is_temporary:
                await _check_one_scope(messages, thread.scope.id)
            if delegation := _runs.current().delegation:
                thread = thread.delegate(delegation.agent, caller=delegation.caller)
            await thread.arecord(said)
            await thread.aevict()

    async def atruncate(self, content: str, tokens_to_truncate: int) -> str | None:
        """Recall again with less room, which drops the weakest notes."""
        if not isinstance(content, _Content):  # `Memory` passes [] for a block that gave nothing
            return None
        budget = self.memory.count_tokens(content) - tokens_to_truncate
        shorter = await self._content(content.thread, content.history, budget)
        return shorter if shorter and self.memory.count_tokens(shorter) <= budget else None

    def _scope_of(self, session_id: str | None) -> Scope:
        if isinstance(self.scope, str):
            return self.memory.scope(self.scope)
        if session_id is None:
            raise InvalidInputError(
                "this block has no fixed scope, so it needs a session_id to tell whose memory it is"
            )
        return self.memory.scope(self.scope.get()(session_id) if self.scope else session_id)

    def _thread(self, session_id: str | None, messages: Sequence[Message]) -> Thread[Scope]:
        run = _runs.current()
        if any(message.temporary for message in messages):
            self.temporary_sessions.add(session_id)
        store = self.store and not run.is_temporary and session_id not in self.temporary_sessions
        options: dict[str, Any] = self.thread_options | {"store": store}
        options["project"] = options["project"] or run.project
        return self._scope_of(session_id).thread(session_id or _NO_SESSION, self.budget, shares=_SHARES, **options)

    async def _content(self, thread: Thread[Scope], history: list[Message], budget: int) -> _Content:
        question = next((message.text for message in reversed(history) if message.role == "user"), "")
        recall = await AMemRecall(thread.scope, partial(self._recall, thread, history, budget)).run(question)
        content = _Content(recall.text)
        content.thread, content.history = thread, history
        return content

    def _recall(self, thread: Thread[Scope], history: list[Message], budget: int) -> Recall:
        """Recall for `history`, and shrink until the escaped text fits `budget`. Only core blocks can exceed it."""
        room = max(budget, 0)
        while True:
            recall = thread.recall(history, room)
            text = _escaped(recall.text, self.name)
            excess = self.memory.count_tokens(text) - budget  # escapes cost tokens too
            if excess <= 0 or room == 0:
                return replace(recall, text=text)
            room = max(min(room, recall.tokens) - excess, 0)


async def _check_one_scope(flushed: list[ChatMessage], scope: str) -> None:
    """Raise if several blocks would store the flushed messages in different scopes.

    `Memory` gives one list to all its blocks concurrently, so after one yield to the loop each has added its scope.
    """
    scopes = _flushing.setdefault(id(flushed), set())
    scopes.add(scope)
    try:
        await asyncio.sleep(0)
    finally:
        _flushing.pop(id(flushed), None)
    if len(scopes) > 1:
        raise InvalidInputError(_runs.SEVERAL_SCOPES)


def _escaped(text: str, tag: str) -> str:
    """Defuse the block's own tag and template variables in `text`.

    `Memory` puts a block's text between tags of its name, in a message that context engines treat as a template.
    """
    text = re.sub(rf"<(?=\W{{0,8}}{re.escape(tag)}(?!\w))", "‹", text, flags=re.IGNORECASE)
    return _PLACEHOLDER.sub(r"{ \1 }", text)


def _up_to_steps(messages: Sequence[ChatMessage], *, has_steps: bool) -> list[Message]:
    """Convert the history to amem's messages, and strip signed thinking from its earlier turns, in place.

    Those turns were answered beside other recalled text, so Claude would refuse their thinking. `Memory` builds the
    prompt from these objects, and reads them afresh each time.
    """
    asked = [position for position, message in enumerate(messages) if message.role == "user"]
    # After each tool call an agent passes its question again, and `Memory` adds it as a message.
    if has_steps and len(asked) > 1 and messages[asked[-2]].content == messages[-1].content:
        messages = messages[: asked.pop()]
    for message in messages[: max(asked, default=0)]:
        message.blocks = without_signed_thinking(message)
    return to_amem(messages)


def _with_ids(messages: Sequence[Message]) -> list[Message]:
    """The messages with ids hashed from their whole turn, so that a history that is flushed again is recognized."""
    turns: list[list[Message]] = []
    for message in messages:
        if message.role == "user" or not turns:
            turns.append([])
        turns[-1].append(message)
    named = []
    for turn in turns:
        digest = hashlib.sha256(ascii([(each.role, each.content, each.tool_calls) for each in turn]).encode())
        named += [each.model_copy(update={"id": f"{digest.hexdigest()[:32]}-{n}"}) for n, each in enumerate(turn)]
    return named
