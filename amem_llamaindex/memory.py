"""A LlamaIndex `Memory` whose window, summary and notes all live in amem."""

import asyncio
import uuid
from collections import Counter
from collections.abc import Sequence
from typing import Any, NoReturn, Self

from llama_index.core.llms import ChatMessage, TextBlock
from llama_index.core.memory import BaseMemoryBlock, InsertMethod, Memory
from llama_index.core.storage.chat_store.base_db import MessageStatus
from llama_index.core.tools import FunctionTool
from pydantic import Field, InstanceOf, PrivateAttr

from amem import AgenticMemory, BudgetError, InvalidInputError, Message, PagingPolicy, Shares, Thread
from amem_llamaindex._messages import from_amem, to_amem
from amem_llamaindex._opening import AnyEmbedder, AnyLLM, Location, open_engine
from amem_llamaindex._prompts import text_block
from amem_llamaindex._references import Reference
from amem_llamaindex.block import AMemBlock
from amem_llamaindex.tools import function_tools


class AMemMemory(Memory):
    """One conversation of one scope. Every turn is stored at once. Make one with `open`."""

    engine: InstanceOf[Reference[AgenticMemory]] = Field(exclude=True, repr=False)
    scope: str = Field(exclude=True, repr=False)
    policy: InstanceOf[Reference[PagingPolicy]] | None = Field(default=None, exclude=True, repr=False)
    thread_options: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)
    #: The user message that was put and has no final reply yet.
    _asked: Message | None = PrivateAttr(default=None)
    _asked_was_skipped: bool = PrivateAttr(default=False)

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
        tool_notes: bool = False,
        media_tokens: int = 300,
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
            recall_budget, shares, policy, summarizer, tool_notes, media_tokens: As for `Scope.thread`.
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
        engine = open_engine(location, llm, embedder, options)
        thread_options: dict[str, Any] = {
            "recall_budget": recall_budget,
            "shares": shares,
            "summarizer": summarizer,
            "tool_notes": tool_notes,
            "media_tokens": media_tokens,
        }
        if budget is None:
            raise InvalidInputError("budget must be a whole number of at least 1")
        session_id = str(uuid.uuid4()) if session_id is None else session_id
        thread = engine.get().scope(scope).thread(session_id, budget, policy=policy, **thread_options)
        return cls(
            engine=engine,
            scope=thread.scope.id,
            session_id=thread.id,
            token_limit=budget,
            policy=None if policy is None else Reference.to(policy, "its paging policy"),
            thread_options=thread_options,
            insert_method=InsertMethod(insert_method),
            memory_blocks=list(memory_blocks),
        )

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
        return function_tools(self._thread().tools(forget=forget))

    async def aget(self, input: str | ChatMessage | None = None, **block_kwargs: Any) -> list[ChatMessage]:
        """The prompt's history: core blocks, summary, the notes recalled for the question, and the window."""
        question = to_amem([ChatMessage(content=input) if isinstance(input, str) else input])[0] if input else None
        asked = self._asked
        # An agent passes its question again after each tool call.
        if is_repeated := bool(question and asked and question.text == asked.text):
            question = None
        # The model must see the question even if `before_store` skipped it, or the agent has just forgotten it.
        is_missing = asked and (is_repeated or self._asked_was_skipped) and not await self._shows(asked)
        others, leading = await self._other_blocks(question, block_kwargs)
        taken = block_kwargs.get("initial_token_count", 0) + sum(map(self._estimate_token_count, leading))
        taken += self._estimate_token_count(ChatMessage(blocks=others))
        context = await self._thread(taken).acontext(pending=question or (asked if is_missing else None))
        own = [text_block(text) for text in (context.preamble, context.recalled) if text]
        instructions = [message for message in context.messages if message.role == "system" and not message.transient]
        window = context.window[:-1] if question else context.window
        history = [*leading, *map(from_amem, [*instructions, *window])]
        # While the question is not in the history, "user" would attach the notes to the turn before it.
        return _insert(history, [*others, *own], to_user=self.insert_method == InsertMethod.USER and not question)

    async def aput(self, message: ChatMessage) -> None:
        await self.aput_messages([message])

    async def aput_messages(self, messages: list[ChatMessage]) -> None:
        # To put is always to add: with ids, a turn that repeats the last one is not taken for a replay.
        stored = [message.model_copy(update={"id": uuid.uuid4().hex}) for message in to_amem(messages)]
        await self._thread().aappend(stored)
        for message in stored:
            if message.role == "user":
                self._asked = message
            elif message.role == "assistant" and not message.tool_calls:
                self._asked = None
        if self._asked and self._asked in stored:
            self._asked_was_skipped = not await self._shows(self._asked)
        for block in self.memory_blocks:
            copies = [each.model_copy(update={"additional_kwargs": dict(each.additional_kwargs)}) for each in messages]
            await block.aput(copies, from_short_term_memory=True, session_id=self.session_id)

    async def aset(self, messages: list[ChatMessage]) -> None:
        """Replace the conversation. Notes stay, and messages that it already has make no second note."""
        await self._thread().areset(to_amem(messages))
        self._asked = None

    async def aget_all(self, status: MessageStatus | None = None) -> list[ChatMessage]:
        """The whole transcript, or with a status the part that is in the window (active) or has left it."""
        return [from_amem(message) for message in await asyncio.to_thread(self._transcript, status)]

    async def areset(self, status: MessageStatus | None = None) -> None:
        """Clear the conversation, or the part of it with this status. Notes stay."""
        rest = MessageStatus.ARCHIVED if status == MessageStatus.ACTIVE else MessageStatus.ACTIVE
        await self._thread().areset(await asyncio.to_thread(self._transcript, rest) if status else ())
        self._asked = None

    def _thread(self, taken: int = 0) -> Thread:
        if taken >= self.token_limit:
            raise BudgetError(
                f"the system prompt and other blocks take {taken} tokens of a budget of {self.token_limit}; raise it"
            )
        policy = self.policy.get() if self.policy else None
        scope = self.memory.scope(self.scope)
        return scope.thread(self.session_id, self.token_limit - taken, policy=policy, **self.thread_options)

    def _window(self) -> list[Message]:
        """The window as it stands, without recalling or evicting anything."""
        return self.memory.scope(self.scope).thread(self.session_id, None, recall_budget=0).context().window

    async def _shows(self, message: Message) -> bool:
        return any(shown.id == message.id for shown in await asyncio.to_thread(self._window))

    def _transcript(self, status: MessageStatus | None) -> list[Message]:
        thread = self._thread()
        if status is None:
            return thread.messages()
        # Messages that were set have no ids, but those of one role and time leave the window oldest first.
        shown = Counter((message.id, message.role, message.at) for message in self._window())
        chosen = []
        for message in reversed(thread.messages()):
            shown[mark := (message.id, message.role, message.at)] -= 1
            if (shown[mark] >= 0 or message.role == "system") == (status == MessageStatus.ACTIVE):
                chosen.append(message)
        return chosen[::-1]

    async def _other_blocks(
        self, question: Message | None, block_kwargs: dict[str, Any]
    ) -> tuple[list[Any], list[ChatMessage]]:
        """What `Memory` would make of `memory_blocks`: content for one message, and messages of their own."""
        if not self.memory_blocks:
            return [], []
        window = [from_amem(message) for message in await asyncio.to_thread(self._window)]
        content = await self._get_memory_blocks_content(window, question.text if question else None, **block_kwargs)
        reserved = int(self.token_limit * self.chat_history_token_ratio)
        size = sum(map(self._estimate_token_count, content.values()))
        blocks, messages = await self._format_memory_blocks(await self._truncate_memory_blocks(content, size, reserved))
        rendered = self.memory_blocks_template.format_messages(memory_blocks=blocks)[0].blocks if blocks else []
        return [text_block(each.text) if isinstance(each, TextBlock) else each for each in rendered], messages


def _insert(history: list[ChatMessage], blocks: list[Any], *, to_user: bool) -> list[ChatMessage]:
    if not blocks:
        return history
    users = [place for place, message in enumerate(history) if message.role == "user"]
    systems = [place for place, message in enumerate(history) if message.role == "system"]
    for place in (users[-1:] if to_user else []) or systems[:1]:
        history[place] = history[place].model_copy(update={"blocks": [*blocks, *history[place].blocks]})
        return history
    return [ChatMessage(role="system", blocks=blocks), *history]
