"""A LlamaIndex `Memory` whose window, summary and notes all live in amem."""

import uuid
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from functools import partial
from typing import Any, NoReturn, Self

from llama_index.core.llms import ChatMessage, TextBlock
from llama_index.core.memory import BaseMemoryBlock, InsertMethod, Memory
from llama_index.core.storage.chat_store.base_db import MessageStatus
from llama_index.core.tools import FunctionTool
from pydantic import Field, InstanceOf, PrivateAttr

from amem import (
    AgenticMemory,
    BudgetError,
    InvalidInputError,
    Message,
    PagingPolicy,
    Shares,
    Thread,
    to_thread,
)
from amem_llamaindex import _runs, _steps
from amem_llamaindex._messages import from_amem, keepable, to_amem
from amem_llamaindex._opening import AnyEmbedder, AnyLLM, Location, open_engine
from amem_llamaindex._prompts import text_block
from amem_llamaindex._references import Reference, refuse
from amem_llamaindex._tracing import AMemRecall
from amem_llamaindex.block import AMemBlock
from amem_llamaindex.tools import check_clashes, function_tools

_MANY_USERS = (
    "an AMemBlock with a scope of its own is given this user's conversation, which is then recalled for all who share "
    "that scope. To only read it, pass also=[...] and leave the block out"
)
# LlamaIndex lets no other tool have this name.
_HANDOFF = "handoff"


@dataclass
class _Turn:
    """What a memory knows of the turn in progress, of the conversation with the user or of a sub-agent's."""

    #: The user message that was put and has no final reply yet.
    asked: Message | None = None
    #: Whether the store lacks it, or a part of it.
    is_incomplete: bool = False
    #: The agent of a team that has last read the memory. By the time it puts its steps, it may have handed off.
    speaker: str | None = None
    #: Set for a sub-agent that works inside a turn of the user's, and so needs a thread of its own.
    task: str | None = None
    #: The user's message that opened that turn.
    occasion: str = ""
    #: What such a sub-agent was given to read before its task.
    briefing: list[ChatMessage] = field(default_factory=list)


class AMemMemory(Memory):
    """One conversation of one scope. Every turn is stored at once. Make one with `open`."""

    engine: InstanceOf[Reference[AgenticMemory]] = Field(exclude=True, repr=False)
    scope: str = Field(exclude=True, repr=False)
    policy: InstanceOf[Reference[PagingPolicy]] | None = Field(default=None, exclude=True, repr=False)
    thread_options: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)
    sub_agent: str | None = None
    _own_turn: _Turn = PrivateAttr(default_factory=_Turn)
    #: A temporary chat lasts while a thread refers to it.
    _temporary: Reference[Thread] | None = PrivateAttr(default=None)

    def __init__(self, *location: object, **fields: Any) -> None:
        if location or "engine" not in fields:
            self.from_defaults()
        super().__init__(**fields)

    @classmethod
    def open(
        cls,
        location: Location,
        *,
        scope: str,
        session_id: str | None = None,
        llm: AnyLLM = None,
        embedder: AnyEmbedder = None,
        budget: int = 4000,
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
        insert_method: InsertMethod | str = InsertMethod.SYSTEM,
        memory_blocks: Sequence[BaseMemoryBlock[Any]] = (),
        **options: Any,
    ) -> Self:
        """
        Args:
            location: Where the memory is, or an open `AgenticMemory`.
            scope: Whose memory this is.
            session_id: The conversation to continue. By default a new one.
            budget: The most tokens of all that `get` returns, together with the question.
            also, store, timezone, recall_budget, shares, policy, summarizer, tool_notes, media_tokens: As for
                `Scope.thread`.
            sub_agent: The agent's name, if all its tasks come from other agents. One that a tool runs needs none.
            insert_method: "system" or "user": the message that carries the summary and the recalled notes.
            memory_blocks: Other blocks, which share the budget and are given each message when it is stored.
            options: Those of `AgenticMemory`.
        """
        if insert_method not in (*InsertMethod, *(method.value for method in InsertMethod)):
            raise InvalidInputError('insert_method must be "system" or "user"')
        if any(isinstance(block, AMemBlock) and block.scope == scope for block in memory_blocks):
            raise InvalidInputError(
                "AMemMemory already does the work of an AMemBlock of its scope; leave the block out"
            )
        if sub_agent is not None and not (isinstance(sub_agent, str) and sub_agent.strip()):
            raise InvalidInputError("sub_agent must be the agent's name")
        if store and any(_fills_one_scope(block) for block in memory_blocks):
            warnings.warn(_MANY_USERS, stacklevel=2)
        engine = open_engine(location, llm, embedder, options)
        thread_options: dict[str, Any] = {
            "recall_budget": recall_budget,
            "shares": shares,
            "summarizer": summarizer,
            "tool_notes": tool_notes,
            "media_tokens": media_tokens,
            "also": also,
            "timezone": timezone,
            "store": store,
        }
        if budget is None:
            raise InvalidInputError("budget must be a whole number of at least 1")
        session_id = str(uuid.uuid4()) if session_id is None else session_id
        thread = engine.get().scope(scope).thread(session_id, budget, policy=policy, **thread_options)
        memory = cls(
            engine=engine,
            scope=thread.scope.id,
            session_id=thread.id,
            token_limit=budget,
            policy=None if policy is None else Reference.to(policy, "its paging policy"),
            thread_options=thread_options,
            sub_agent=sub_agent,
            insert_method=InsertMethod(insert_method),
            memory_blocks=list(memory_blocks),
        )
        if not store:
            memory._temporary = Reference(thread, partial(refuse, "a temporary chat"))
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
        """The prompt's history: core blocks, summary, the notes recalled for the question, and the window."""
        turn = self._turn()
        check_clashes(await _runs.tools())
        _runs.note_reading(stores=self._stores)
        turn.speaker = await _runs.team_member()
        question = _question(input)
        # An agent passes its question again after each tool call.
        is_repeated = bool(question and turn.asked and question.text == turn.asked.text)
        if is_repeated:
            question = None
        pending = [_steps.hosts_own(question, "question")] if question else await self._missing(turn, is_repeated)
        steps = await _runs.steps()

        others, leading = await self._other_blocks(question, block_kwargs)
        leading += turn.briefing
        taken = block_kwargs.get("initial_token_count", 0) + sum(map(self._estimate_token_count, leading))
        taken += self._estimate_token_count(ChatMessage(blocks=others))
        thread, asked = self._thread(taken), question or turn.asked
        compose = partial(thread.context, pending=pending, unbudgeted=_steps.for_context(steps))
        context = await AMemRecall(thread.scope, compose).run(asked.text if asked else "")
        if steps:
            await _steps.follow(steps, context)

        own = [text_block(text) for text in (context.preamble, context.recalled) if text]
        instructions = [message for message in context.messages if message.role == "system" and not message.transient]
        window = _steps.window(context, turn.asked if turn.is_incomplete else None)
        to_user = self.insert_method == InsertMethod.USER or await _runs.drops_system_message()
        # While the question is not in the history, the notes would be attached to the turn before it.
        history = [*leading, *map(from_amem, instructions), *window]
        return _insert(history, [*others, *own], to_user=to_user and not question)

    async def aput(self, message: ChatMessage) -> None:
        await self.aput_messages([message])

    async def aput_messages(self, messages: list[ChatMessage]) -> None:
        turn = self._turn()
        # To put is always to add: with ids, a turn that repeats the last one is not taken for a replay.
        given = [message.model_copy(update={"id": uuid.uuid4().hex}) for message in to_amem(messages)]
        if any(message.role == "user" for message in given):
            await self._begin_task(turn)
        await self._thread(storing=given).aappend(keepable(self._attributed(given, turn)))
        for message in given:
            if message.role == "user":
                turn.asked = message
            elif message.is_final_reply:
                turn.asked = None
        if turn.asked and turn.asked in given:
            turn.is_incomplete = turn.asked.keepable() is not turn.asked or not await self._shows(turn.asked)
        if self._stores:
            await self._feed_blocks(messages)

    async def aset(self, messages: list[ChatMessage]) -> None:
        """Replace the conversation. Notes stay, and messages that it already has make no second note."""
        turn = self._turn()
        given = to_amem(messages)
        await self._begin_task(turn)
        if turn.task:  # all but a task at the end is a copy of the caller's conversation
            ends_in_task = given and given[-1].role == "user" and given[-1].text != turn.occasion
            start = len(given) - 1 if ends_in_task else len(given)
            turn.briefing = [from_amem(message.without_signed_thinking()) for message in given[:start]]
            given = given[start:]
        await self._thread(storing=given).areset(keepable(self._attributed(given, turn)))
        turn.asked = None

    async def aget_all(self, status: MessageStatus | None = None) -> list[ChatMessage]:
        """The whole transcript, or with a status the part that is in the window (active) or has left it."""
        return [from_amem(message) for message in await to_thread(self.scope, self._transcript, status)]

    async def areset(self, status: MessageStatus | None = None) -> None:
        """Clear the conversation, or the part of it with this status. Notes stay."""
        rest = MessageStatus.ARCHIVED if status == MessageStatus.ACTIVE else MessageStatus.ACTIVE
        await self._thread().areset(await to_thread(self.scope, self._transcript, rest) if status else ())
        self._turn().asked = None

    @property
    def _stores(self) -> bool:
        return self.thread_options.get("store", True) and not _runs.is_temporary()

    def _turn(self) -> _Turn:
        delegation = _runs.delegation()
        if delegation is None:
            return self._own_turn
        turn: _Turn = delegation.turns.setdefault(id(self), _Turn())
        return turn

    def _agent(self) -> str | None:
        """The name of the sub-agent that is using this memory, if one is."""
        delegation = _runs.delegation()
        return self.sub_agent or (delegation.agent if delegation else None)

    async def _begin_task(self, turn: _Turn) -> None:
        """A sub-agent continues a session of its own. In the user's, while that awaits a reply, it gets a thread."""
        if self._agent() is None or (turn.task and _runs.delegation()):
            return
        turn.task, turn.briefing = None, []
        window = await to_thread(self.scope, self._window)
        asked = [message for message in window if message.role == "user"]
        is_answered = bool(window) and window[-1].is_final_reply
        if asked and not asked[-1].delegated and not is_answered:
            turn.task, turn.occasion = uuid.uuid4().hex, asked[-1].text

    def _attributed(self, messages: Sequence[Message], turn: _Turn) -> list[Message]:
        agent, delegation = self._agent(), _runs.delegation()
        if agent:
            caller = delegation.caller if delegation else None
            return [_runs.attributed(message, turn.speaker or agent, caller) for message in messages]
        return [
            message.model_copy(update={"name": message.name or turn.speaker})
            if message.role == "assistant"
            else message
            for message in messages
        ]

    async def _missing(self, turn: _Turn, is_repeated: bool) -> list[Message]:
        """The model must see the question even if `before_store` skipped it, or the agent has just forgotten it."""
        if turn.asked and (is_repeated or turn.is_incomplete) and not await self._shows(turn.asked):
            return [turn.asked]
        return []

    async def _feed_blocks(self, messages: Sequence[ChatMessage]) -> None:
        for block in self.memory_blocks:
            copies = [each.model_copy(update={"additional_kwargs": dict(each.additional_kwargs)}) for each in messages]
            await block.aput(copies, from_short_term_memory=True, session_id=self.session_id)

    def _thread(self, taken: int = 0, *, storing: Sequence[Message] = ()) -> Thread:
        if taken >= self.token_limit:
            raise BudgetError(
                f"the system prompt and other blocks take {taken} tokens of a budget of {self.token_limit}; raise it"
            )
        policy = self.policy.get() if self.policy else None
        scope = self.memory.scope(self.scope)
        options: dict[str, Any] = self.thread_options | {"store": self._stores}
        if options.get("tool_notes") is True:
            options["tool_notes"] = _all_but_handoffs(storing)
        thread = scope.thread(self.session_id, self.token_limit - taken, policy=policy, **options)
        agent, task = self._agent(), self._turn().task
        return thread.delegate(agent, task) if agent and task else thread

    def _window(self) -> list[Message]:
        return self._thread().window()

    async def _shows(self, message: Message) -> bool:
        return any(shown.id == message.id for shown in await to_thread(self.scope, self._window))

    def _transcript(self, status: MessageStatus | None) -> list[Message]:
        thread = self._thread()
        if status is None:
            return thread.messages()
        # Messages that were set have no ids, but those of one role and time leave the window oldest first.
        shown = Counter((message.id, message.role, message.at) for message in self._window())
        chosen = []
        for message in reversed(thread.messages()):
            mark = (message.id, message.role, message.at)
            shown[mark] -= 1
            if (shown[mark] >= 0 or message.role == "system") == (status == MessageStatus.ACTIVE):
                chosen.append(message)
        return chosen[::-1]

    async def _other_blocks(
        self, question: Message | None, block_kwargs: dict[str, Any]
    ) -> tuple[list[Any], list[ChatMessage]]:
        """What `Memory` would make of `memory_blocks`: content for one message, and messages of their own."""
        if not self.memory_blocks:
            return [], []
        window = [from_amem(message) for message in await to_thread(self.scope, self._window)]
        content = await self._get_memory_blocks_content(window, question.text if question else None, **block_kwargs)
        reserved = int(self.token_limit * self.chat_history_token_ratio)
        size = sum(map(self._estimate_token_count, content.values()))
        blocks, messages = await self._format_memory_blocks(await self._truncate_memory_blocks(content, size, reserved))
        rendered = self.memory_blocks_template.format_messages(memory_blocks=blocks)[0].blocks if blocks else []
        return [text_block(each.text) if isinstance(each, TextBlock) else each for each in rendered], messages


def _question(input: str | ChatMessage | None) -> Message | None:
    if not input:
        return None
    return to_amem([ChatMessage(content=input) if isinstance(input, str) else input])[0]


def _all_but_handoffs(messages: Sequence[Message]) -> bool | list[str]:
    """The `tool_notes` for these messages. A handoff's result is LlamaIndex's own words to the next agent."""
    tools = {message.name for message in messages if message.role == "tool" and message.name}
    return sorted(tools - {_HANDOFF}) if _HANDOFF in tools else True


def _fills_one_scope(block: BaseMemoryBlock[Any]) -> bool:
    is_fed = block.accept_short_term_memory
    return isinstance(block, AMemBlock) and isinstance(block.scope, str) and block.store and is_fed


def _insert(history: list[ChatMessage], blocks: list[Any], *, to_user: bool) -> list[ChatMessage]:
    if not blocks:
        return history
    users = [position for position, message in enumerate(history) if message.role == "user"]
    systems = [position for position, message in enumerate(history) if message.role == "system"]
    if to_user and users:
        asked = history[users[-1]]
        history[users[-1]] = asked.model_copy(update={"blocks": [*blocks, *asked.blocks]})
    elif systems:  # the developer's instructions come first
        instructions = history[systems[0]]
        history[systems[0]] = instructions.model_copy(update={"blocks": [*instructions.blocks, *blocks]})
    else:
        history.insert(0, ChatMessage(role="system", blocks=blocks))
    return history
