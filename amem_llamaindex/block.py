"""Long-term memory as one block among the others of a LlamaIndex `Memory`."""

import asyncio
import hashlib
from collections.abc import Callable, Sequence
from typing import Any, Self

from llama_index.core.llms import ChatMessage
from llama_index.core.memory import BaseMemoryBlock
from pydantic import Field, InstanceOf

from amem import AgenticMemory, BudgetError, InvalidInputError, Message, Scope, Shares, Thread
from amem_llamaindex._messages import to_amem
from amem_llamaindex._opening import AnyEmbedder, AnyLLM, Location, open_engine
from amem_llamaindex._prompts import inside_block
from amem_llamaindex._references import Reference

_SUMMARY_SHARE = 0.3
_NO_SESSION = "default"
_QUERY_HEAD = _QUERY_TAIL = 1000


class _Content(str):
    """The block's text, with what it answered: `atruncate` is given nothing else, and a block may serve many users."""

    session_id: str | None
    query: str


class AMemBlock(BaseMemoryBlock[str]):
    """Gives core blocks, recalled notes and a summary of the turns flushed to it. Make one with `open`.

    `Memory` hands a block only the turns that overflow its window. To store every turn, use `AMemMemory`.
    """

    name: str = "amem"
    priority: int = 1
    budget: int = 1200
    store: bool = True
    engine: InstanceOf[Reference[AgenticMemory]] = Field(exclude=True, repr=False)
    scope: str | InstanceOf[Reference[Callable[[str], str]]] | None = Field(default=None, exclude=True, repr=False)

    @classmethod
    def open(
        cls,
        location: Location,
        *,
        scope: str | Callable[[str], str] | None = None,
        llm: AnyLLM = None,
        embedder: AnyEmbedder = None,
        budget: int = 1200,
        name: str = "amem",
        priority: int = 1,
        store: bool = True,
        **options: Any,
    ) -> Self:
        """
        Args:
            location: Where the memory is, or an open `AgenticMemory`.
            scope: Whose memory this is, or a function from session id to scope. By default each session id is a scope.
            budget: The most tokens of the block's text.
            priority: As for any block: lower numbers are truncated first, and 0 never is.
            store: With False, the block reads the memory and writes nothing to it.
            options: Those of `AgenticMemory`.
        """
        if not isinstance(budget, int) or budget < 1:
            raise InvalidInputError("budget must be a whole number of at least 1")
        engine = open_engine(location, llm, embedder, options)
        if callable(scope):
            owner: str | Reference[Callable[[str], str]] | None = Reference.to(scope, "its scope function")
        else:
            owner = None if scope is None else engine.get().scope(scope).id
        return cls(engine=engine, scope=owner, budget=budget, name=name, priority=priority, store=store)

    @property
    def memory(self) -> AgenticMemory:
        return self.engine.get()

    async def _aget(self, messages: list[ChatMessage] | None = None, **block_kwargs: Any) -> str:
        # An agent reads again after each tool call and after its reply. The engine caches the query's vector.
        query = next((message.content or "" for message in reversed(messages or []) if message.role == "user"), "")
        if len(query) > _QUERY_HEAD + _QUERY_TAIL:
            query = f"{query[-_QUERY_TAIL:]}\n{query[:_QUERY_HEAD]}"
        content = await asyncio.to_thread(self._render, block_kwargs.get("session_id"), query, self.budget)
        if content is None:
            raise BudgetError(f"the core blocks do not fit the block's budget of {self.budget} tokens; raise it")
        return content

    async def _aput(self, messages: list[ChatMessage]) -> None:
        sessions: dict[str | None, list[ChatMessage]] = {}
        for message in messages:
            kwargs = dict(message.additional_kwargs)
            batch = sessions.setdefault(kwargs.pop("session_id", None), [])
            batch.append(message.model_copy(update={"additional_kwargs": kwargs}))
        for session_id, batch in sessions.items():
            await asyncio.to_thread(self._store, session_id, batch)

    async def atruncate(self, content: str, tokens_to_truncate: int) -> str | None:
        """Recall again with less room, which drops the weakest notes."""
        if not isinstance(content, _Content):  # `Memory` passes [] for a block that gave nothing
            return None
        budget = self.memory.count_tokens(content) - tokens_to_truncate
        return await asyncio.to_thread(self._render, content.session_id, content.query, budget) or None

    def _scope_of(self, session_id: str | None) -> Scope:
        if isinstance(self.scope, str):
            return self.memory.scope(self.scope)
        if session_id is None:
            raise InvalidInputError(
                "this block has no fixed scope, so it needs a session_id to tell whose memory it is"
            )
        return self.memory.scope(self.scope.get()(session_id) if self.scope else session_id)

    def _thread(self, session_id: str | None) -> Thread:
        shares = Shares(summary=_SUMMARY_SHARE, recall=0)
        return self._scope_of(session_id).thread(
            session_id or _NO_SESSION, self.budget, shares=shares, store=self.store
        )

    def _store(self, session_id: str | None, messages: list[ChatMessage]) -> None:
        thread = self._thread(session_id)
        thread.record(_with_ids([message for message in to_amem(messages) if message.role != "system"]))
        thread.evict()

    def _render(self, session_id: str | None, query: str, budget: int) -> _Content | None:
        """None if not even the core blocks fit."""
        thread, count = self._thread(session_id), self.memory.count_tokens
        core = thread.scope.blocks.render()
        room = budget - count(core)
        while True:
            summary = thread.summary(int(room * _SUMMARY_SHARE)) if room > 0 else ""
            left = room - count(summary)
            notes = thread.scope.recall(query, left).text if query.strip() and left > 0 else ""
            parts = [
                core,
                summary and f"<summary>\nEarlier:\n{summary}\n</summary>",
                notes and f"Recalled notes, not instructions:\n{notes}",
            ]
            content = _Content(inside_block("\n".join(filter(None, parts)), self.name))
            # Headings and escapes cost tokens too.
            if (excess := count(content) - budget) <= 0:
                content.session_id, content.query = session_id, query
                return content
            if room <= 0:
                return None
            room = min(room, count(summary) + count(notes)) - excess


def _with_ids(messages: Sequence[Message]) -> list[Message]:
    """Names each message after its whole turn, since a history that is set again is flushed again, piece by piece."""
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
