"""A LlamaIndex `Memory` whose window, summary and notes all live in amem."""

import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from functools import partial
from typing import Any, Literal, NoReturn, Self

from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent, ReActAgent
from llama_index.core.base.llms.types import ContentBlock
from llama_index.core.chat_engine.types import BaseChatEngine
from llama_index.core.llms import ChatMessage, TextBlock
from llama_index.core.memory import BaseMemoryBlock, InsertMethod, Memory
from llama_index.core.storage.chat_store.base_db import MessageStatus
from llama_index.core.tools import FunctionTool
from pydantic import Field, InstanceOf, PrivateAttr

from amem import (
    AgenticMemory,
    BudgetError,
    Context,
    InvalidInputError,
    Message,
    PagingPolicy,
    Scope,
    Shares,
    Thread,
    to_thread,
)
from amem.adapters import DEFAULT_BUDGET, Location, checked_sub_agent
from amem_llamaindex import _runs
from amem_llamaindex._messages import from_amem, mark_temporary, text_block, to_amem
from amem_llamaindex._opening import AnyEmbedder, AnyLLM, Reference, open_engine, refuse
from amem_llamaindex.block import AMemBlock
from amem_llamaindex.retriever import AMemRecall
from amem_llamaindex.tools import check_clashes, function_tools

# LlamaIndex lets no other tool have this name.
_HANDOFF = "handoff"
_ACKNOWLEDGMENT = "Understood."


@dataclass
class _Turn:
    """What a memory knows of the turn in progress, of the conversation with the user or of a sub-agent's."""

    #: The user message that was put and has no final reply yet.
    asked: Message | None = None
    #: Whether the store lacks `asked`, or a part of it.
    is_incomplete: bool = False
    #: The agent of a team that has last read the memory. By the time it puts its steps, it may have handed off.
    speaker: str | None = None
    #: Set for a sub-agent that works inside a turn of the user's, and so needs a thread of its own.
    task: str | None = None
    #: The user's message that opened that turn.
    question: str = ""
    #: What such a sub-agent was given to read before its task.
    briefing: list[ChatMessage] = field(default_factory=list)


class AMemMemory(Memory):
    """A LlamaIndex `Memory` for one conversation of one scope. It stores every turn at once. Make one with `open`."""

    engine: InstanceOf[Reference[AgenticMemory]] = Field(exclude=True, repr=False)
    scope: str = Field(exclude=True, repr=False)
    policy: InstanceOf[Reference[PagingPolicy]] | None = Field(default=None, exclude=True, repr=False)
    thread_options: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)
    sub_agent: str | None = None
    #: Whether the caller chose `token_limit` and `insert_method`. A default gives way to what the prompt needs.
    is_budget_chosen: bool = True
    is_insert_method_chosen: bool = True
    _own_turn: _Turn = PrivateAttr(default_factory=_Turn)
    #: A temporary chat lasts while a thread refers to it.
    _temporary: Reference[Thread[Scope]] | None = PrivateAttr(default=None)

    def __init__(self, *location: object, **fields: Any) -> None:
        if location or "engine" not in fields:
            self.from_defaults()
        super().__init__(**fields)
        self._check_blocks()
        _runs.listen()

    @classmethod
    def open(
        cls,
        location: Location,
        *,
        scope: str,
        session_id: str | None = None,
        project: str | None = None,
        llm: AnyLLM = None,
        embedder: AnyEmbedder = None,
        budget: int | Literal["default"] = "default",
        recall_budget: int | None = None,
        shares: Shares | None = None,
        policy: PagingPolicy | None = None,
        summarizer: str = "refine",
        tool_notes: bool | Sequence[str] = False,
        media_tokens: int = 300,
        also: Sequence[str] = (),
        timezone: str | tzinfo | None = None,
        store: bool = True,
        sub_agent: str | None = None,
        insert_method: InsertMethod | str | None = None,
        memory_blocks: Sequence[BaseMemoryBlock[Any]] = (),
        **options: Any,
    ) -> Self:
        """Open the memory, and start or continue a conversation in it.

        Args:
            location: Where the memory is, or an open `AgenticMemory`.
            scope: Whose memory this is.
            session_id: The conversation to continue. By default a new one.
            budget: The most tokens of all that `get` returns, together with the question. The default is 4,000,
                which gives way to a longer question.
            project, also, store, timezone, recall_budget, shares, policy, summarizer, tool_notes, media_tokens: As
                for `Scope.thread`.
            sub_agent: The agent's name, if all its tasks come from other agents. One that a tool runs needs none.
            insert_method: "system" or "user": the message that carries the memory. By default a system message,
                unless the agent or engine sends one itself.
            memory_blocks: Other blocks, which share the budget and are given each message when it is stored.
            options: Those of `AgenticMemory`.
        """
        if insert_method not in (None, *InsertMethod, *(method.value for method in InsertMethod)):
            raise InvalidInputError('insert_method must be "system" or "user"')
        checked_sub_agent(sub_agent)
        if budget is None:
            raise InvalidInputError("budget must be a whole number of at least 1")
        engine = open_engine(location, llm, embedder, options)
        thread_options: dict[str, Any] = {
            "project": project,
            "recall_budget": recall_budget,
            "shares": shares,
            "summarizer": summarizer,
            "tool_notes": tool_notes,
            "media_tokens": media_tokens,
            "also": also,
            "timezone": timezone,
            "store": store,
        }
        session_id = str(uuid.uuid4()) if session_id is None else session_id
        thread = engine.get().scope(scope).thread(session_id, budget, policy=policy, **thread_options)
        memory = cls(
            engine=engine,
            scope=thread.scope.id,
            session_id=session_id,
            token_limit=DEFAULT_BUDGET if budget == "default" else budget,
            is_budget_chosen=budget != "default",
            policy=None if policy is None else Reference.to(policy, "its paging policy"),
            thread_options=thread_options,
            sub_agent=sub_agent,
            insert_method=InsertMethod(insert_method or "system"),
            is_insert_method_chosen=insert_method is not None,
            memory_blocks=list(memory_blocks),
        )
        if not store:
            memory._become_temporary()
        return memory

    @classmethod
    def from_defaults(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise InvalidInputError('an AMemMemory needs a store and a scope: use AMemMemory.open("./memory", scope=...)')

    @classmethod
    def class_name(cls) -> str:
        return "AMemMemory"

    @property
    def memory(self) -> AgenticMemory:
        return self.engine.get()

    def tools(self, *, forget: bool = False) -> list[FunctionTool]:
        """The memory tools, bound to this conversation."""
        return function_tools(self.memory.scope(self.scope), lambda: self._thread().tools(forget=forget))

    async def aget(self, input: str | ChatMessage | None = None, **block_kwargs: Any) -> list[ChatMessage]:
        """The prompt's history: core blocks, profile, summary, the notes recalled for the question, and the window."""
        run, turn = _runs.current(), self._turn()
        agent = await run.agent()
        check_clashes(agent)
        is_team = isinstance(run.host, AgentWorkflow) and len(run.host.agents) > 1
        turn.speaker = agent.name if agent and is_team else None
        given = [ChatMessage(content=input) if isinstance(input, str) else input] if input else []
        question = next(iter(self._converted(given)), None)
        run.note_reading(self.scope, self.thread_options.get("project"), stores=self._stores)
        # An agent passes its question again after each tool call.
        is_repeated = bool(question and turn.asked and question.text == turn.asked.text)
        question = None if is_repeated else question
        if question:
            pending = [question.model_copy(update={"id": f"{_runs.UNSTORED}question"})]
        else:
            pending = await self._missing(turn, is_repeated)

        others, leading = await self._other_blocks(question, block_kwargs)
        leading += turn.briefing
        system_tokens = block_kwargs.get("initial_token_count", 0)
        thread, steps = self._thread(system_tokens + self._tokens(others) + self._tokens(leading)), await run.steps()
        compose = partial(thread.context, pending=pending, unbudgeted=steps, cut=self.is_budget_chosen)
        asked = question or turn.asked
        context = await AMemRecall(thread.scope, compose).run(asked.text if asked else "")
        if steps:
            await run.follow(context)

        history = [*leading, *_history(context, turn.asked if turn.is_incomplete else None)]
        lasting: list[ContentBlock] = [text_block(context.preamble)] if context.preamble else []
        recalled = [text_block(context.recalled)] if context.recalled else []
        # A context engine reads its memory before it puts the question, and always has a system message.
        is_context_engine = isinstance(run.host, BaseChatEngine) and run.is_host and question is not None
        if not self.is_insert_method_chosen and (system_tokens or is_context_engine or _sends_system_message(agent)):
            history = _in_user_messages(history, lasting, [*others, *recalled], has_question=question is None)
        elif question is None and (self.insert_method == InsertMethod.USER or _drops_system_message(agent)):
            history = _in_user_messages(history, [], [*others, *lasting, *recalled], has_question=True)
        else:
            history = _in_system_message(history, [*others, *lasting, *recalled])
        return _alternating(history) if run.is_host else history

    async def aput(self, message: ChatMessage) -> None:
        await self.aput_messages([message])

    async def aput_messages(self, messages: list[ChatMessage]) -> None:
        self._check_blocks()
        turn = self._turn()
        # A put always appends. Fresh ids keep a turn that repeats the last one from being taken for a replay.
        given = [message.model_copy(update={"id": uuid.uuid4().hex}) for message in self._converted(messages)]
        if any(message.role == "user" for message in given):
            await self._begin_task(turn)
        await self._thread(storing=given).aappend(_spoken_by(turn.speaker, given), strict=False)
        for message in given:
            if message.role == "user":
                turn.asked = message
            elif message.is_final_reply:
                turn.asked = None
        if turn.asked and turn.asked in given:
            turn.is_incomplete = turn.asked.keepable() is not turn.asked or not await self._shows(turn.asked)
        if not self._stores:
            for each in messages:  # the caller may hand these very objects to another memory
                mark_temporary(each)
            return
        for block in self.memory_blocks:
            copies = [each.model_copy(update={"additional_kwargs": dict(each.additional_kwargs)}) for each in messages]
            await block.aput(copies, from_short_term_memory=True, session_id=self.session_id)

    async def aset(self, messages: list[ChatMessage]) -> None:
        """Replace the conversation. Notes stay, and messages that it already has make no second note."""
        turn = self._turn()
        given = self._converted(messages)
        await self._begin_task(turn)
        if turn.task:  # all but a task at the end is a copy of the caller's conversation
            ends_in_task = given and given[-1].role == "user" and given[-1].text != turn.question
            start = len(given) - 1 if ends_in_task else len(given)
            turn.briefing = [from_amem(message.without_signed_thinking()) for message in given[:start]]
            given = given[start:]
        await self._thread(storing=given).areset(given, strict=False)
        turn.asked = None

    async def aget_all(self, status: MessageStatus | None = None) -> list[ChatMessage]:
        """The whole transcript, or with a status the part that is in the window (active) or has left it."""
        messages = await to_thread(self.scope, _transcript, self._thread(), status)
        return [from_amem(message) for message in messages]

    async def areset(self, status: MessageStatus | None = None) -> None:
        """Clear the conversation, or the part of it with this status. Notes stay."""
        thread = self._thread()
        rest = MessageStatus.ARCHIVED if status == MessageStatus.ACTIVE else MessageStatus.ACTIVE
        await thread.areset(await to_thread(self.scope, _transcript, thread, rest) if status else ())
        self._turn().asked = None

    @property
    def _stores(self) -> bool:
        return self.thread_options["store"] and not _runs.current().is_temporary

    def _become_temporary(self) -> None:
        self.thread_options["store"] = False
        self._temporary = Reference(self._thread(), partial(refuse, "a temporary chat"))

    def _converted(self, messages: Sequence[ChatMessage]) -> list[Message]:
        """Convert messages to amem's. If any is from a temporary chat, this memory becomes temporary too."""
        converted = to_amem(messages)
        if self._stores and any(message.temporary for message in converted):
            self._become_temporary()
        return converted

    def _check_blocks(self) -> None:
        for block in self.memory_blocks:
            if isinstance(block, AMemBlock) and block.scope == self.scope:
                raise InvalidInputError("AMemMemory does the work of an AMemBlock of its scope; leave the block out")
            if isinstance(block, AMemBlock) and block.store and block.accept_short_term_memory and self._stores:
                raise InvalidInputError(_runs.SEVERAL_SCOPES)

    def _turn(self) -> _Turn:
        delegation = _runs.current().delegation
        turn: _Turn = delegation.turns.setdefault(id(self), _Turn()) if delegation else self._own_turn
        return turn

    async def _begin_task(self, turn: _Turn) -> None:
        """Give a sub-agent a task id, and so a thread of its own, if the session has a user's message with no reply.

        Otherwise the session is the sub-agent's own, and it continues that.
        """
        delegation = _runs.current().delegation
        if not (self.sub_agent or delegation) or (turn.task and delegation):
            return
        turn.task, turn.briefing = None, []
        window = await self._thread().awindow()
        asked = [message for message in window if message.role == "user"]
        if asked and not asked[-1].delegated and not window[-1].is_final_reply:
            turn.task, turn.question = uuid.uuid4().hex, asked[-1].text

    async def _missing(self, turn: _Turn, is_repeated: bool) -> list[Message]:
        """The turn's question if the window lacks it, as when `before_store` skipped it or the agent forgot it."""
        if turn.asked and (is_repeated or turn.is_incomplete) and not await self._shows(turn.asked):
            return [turn.asked]
        return []

    async def _shows(self, message: Message) -> bool:
        return any(shown.id == message.id for shown in await self._thread().awindow())

    def _thread(self, taken: int = 0, *, storing: Sequence[Message] = ()) -> Thread[Scope]:
        """The session's thread, or a sub-agent's, with `taken` tokens of the budget set aside for other text."""
        if self.is_budget_chosen and taken >= self.token_limit:
            raise BudgetError(
                f"the system prompt and other blocks take {taken} tokens of a budget of {self.token_limit}; raise it"
            )
        budget = self.token_limit - (taken if self.is_budget_chosen else min(taken, self.token_limit // 2))
        run, policy = _runs.current(), self.policy.get() if self.policy else None
        options: dict[str, Any] = self.thread_options | {"store": self._stores}
        options["project"] = options.get("project") or run.project
        if options["tool_notes"] is True:
            options["tool_notes"] = _all_but_handoffs(storing)
        thread = self.memory.scope(self.scope).thread(self.session_id, budget, policy=policy, **options)
        if run.delegation:
            return thread.delegate(self.sub_agent or run.delegation.agent, self._turn().task, run.delegation.caller)
        return thread.delegate(self.sub_agent, self._turn().task) if self.sub_agent else thread

    async def _other_blocks(
        self, question: Message | None, block_kwargs: dict[str, Any]
    ) -> tuple[list[ContentBlock], list[ChatMessage]]:
        """What `memory_blocks` give: content for one message, and messages of their own."""
        if not self.memory_blocks:
            return [], []
        history = list(map(from_amem, [*await self._thread().awindow(), *filter(None, [question])]))
        contents = {
            block.name: await block.aget(history, session_id=self.session_id, **block_kwargs)
            for block in self.memory_blocks
        }
        room = self.token_limit - int(self.token_limit * self.chat_history_token_ratio)
        # As in `Memory`, the lowest priority is truncated first, and 0 never.
        for block in sorted(self.memory_blocks, key=lambda each: each.priority):
            excess = sum(map(self._tokens, contents.values())) - room
            if excess > 0 and block.priority and contents[block.name]:
                contents[block.name] = await block.atruncate(contents[block.name], excess)
        parts, messages = [], []
        for name, content in contents.items():
            if content and isinstance(content[0], ChatMessage):
                messages += content
            elif content:
                parts.append((name, [TextBlock(text=content)] if isinstance(content, str) else content))
        rendered = self.memory_blocks_template.format_messages(memory_blocks=parts)[0].blocks if parts else []
        return [text_block(each.text) if isinstance(each, TextBlock) else each for each in rendered], messages

    def _tokens(self, content: object) -> int:
        """Count the tokens of a text, a content block, a message, or a list of those."""
        match content:
            case str(text) | TextBlock(text=text):
                return self.memory.count_tokens(text)
            case list(parts) | ChatMessage(blocks=parts):
                return sum(map(self._tokens, parts))
        return self.thread_options["media_tokens"] if content else 0


def _spoken_by(speaker: str | None, messages: list[Message]) -> list[Message]:
    return [
        message.model_copy(update={"name": message.name or speaker}) if message.role == "assistant" else message
        for message in messages
    ]


def _all_but_handoffs(messages: Sequence[Message]) -> bool | list[str]:
    """The `tool_notes` setting that makes notes of all results but handoffs, whose text LlamaIndex writes."""
    tools = {message.name for message in messages if message.role == "tool" and message.name}
    return sorted(tools - {_HANDOFF}) if _HANDOFF in tools else True


def _transcript(thread: Thread[Scope], status: MessageStatus | None) -> list[Message]:
    if status is None:
        return thread.messages()
    # Messages that were set have no ids, but those of one role and time leave the window oldest first.
    shown = Counter((message.id, message.role, message.at) for message in thread.window())
    chosen = []
    for message in reversed(thread.messages()):
        mark = (message.id, message.role, message.at)
        shown[mark] -= 1
        if (shown[mark] >= 0 or message.role == "system") == (status == MessageStatus.ACTIVE):
            chosen.append(message)
    return chosen[::-1]


def _history(context: Context, asked: Message | None) -> list[ChatMessage]:
    """The stored instructions and window. `asked` stands in for the stored message with its id."""
    history = [from_amem(message) for message in context.messages if message.role == "system" and not message.transient]
    additions = dict(context.additions)
    for position, message in enumerate(context.window):
        if not (message.id or "").startswith(_runs.UNSTORED):
            history.append(from_amem(asked if asked and message.id == asked.id else message))
            history[-1].blocks += [text_block(additions[position])] if position in additions else []
    return history


def _sends_system_message(agent: BaseWorkflowAgent | None) -> bool:
    return agent is not None and (bool(agent.system_prompt) or isinstance(agent, ReActAgent))


def _drops_system_message(agent: BaseWorkflowAgent | None) -> bool:
    """Whether the agent overwrites the first system message, as a `ReActAgent` without a system prompt does."""
    return isinstance(agent, ReActAgent) and not agent.system_prompt


def _in_system_message(history: list[ChatMessage], blocks: list[ContentBlock]) -> list[ChatMessage]:
    for position, message in enumerate(history):
        if message.role == "system":  # the developer's instructions come first
            return [*history[:position], _joined(message, blocks), *history[position + 1 :]]
    return [ChatMessage(role="system", blocks=blocks), *history] if blocks else history


def _in_user_messages(
    history: list[ChatMessage], first: list[ContentBlock], latest: list[ContentBlock], *, has_question: bool
) -> list[ChatMessage]:
    """The history with memory put into user messages, since many chat templates allow only one system message.

    `first` heads the first user message, where a provider caches it, and `latest` heads the question. If the
    question is not in the history, they get an exchange of their own just before it.
    """
    users = [position for position, message in enumerate(history) if message.role == "user"]
    history = list(history)
    if (latest and not has_question) or (not users and (first or latest)):
        users.append(len(history))
        history += [ChatMessage(role="user"), ChatMessage(role="assistant", content=_ACKNOWLEDGMENT)]
    for blocks, place in ((latest, -1), (first, 0)):
        if blocks:
            message = history[users[place]]
            history[users[place]] = message.model_copy(update={"blocks": [*blocks, *message.blocks]})
    return history


def _alternating(history: list[ChatMessage]) -> list[ChatMessage]:
    """The history with consecutive user messages merged. They occur when a model call failed and left no reply."""
    joined: list[ChatMessage] = []
    for message in history:
        is_second = joined and joined[-1].role == message.role == "user"
        joined.append(_joined(joined.pop(), message.blocks) if is_second else message)
    return joined


def _joined(message: ChatMessage, blocks: list[ContentBlock]) -> ChatMessage:
    return message.model_copy(update={"blocks": [*message.blocks, *blocks]})
