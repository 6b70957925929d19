"""Finds the scope and the thread that a call belongs to."""

from collections.abc import Mapping
from typing import Any, Literal
from uuid import UUID

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.runtime import get_runtime

from amem import InvalidInputError, PagingPolicy, Scope, Shares, Thread
from amem_langchain._engine import EngineOptions, Location, open_memory

DEFAULT_THREAD = "default"
RECALL_BUDGET = 1200


class ConversationOptions(EngineOptions, total=False):
    """The arguments of `Scope.thread` that the adapters which keep a conversation pass on."""

    policy: PagingPolicy | None
    shares: Shares | None
    summarizer: Literal["refine", "map-reduce", "cluster"]
    tool_notes: bool
    media_tokens: int


_OF_THREADS = ConversationOptions.__optional_keys__ - EngineOptions.__optional_keys__


class Binding:
    """An adapter's engine and settings. It holds nothing of any one call, since one adapter serves many users."""

    def __init__(
        self,
        location: Location,
        scope: str | None,
        scope_key: str,
        options: Mapping[str, Any],
        *,
        budget: int | None = None,
        recall_budget: int = RECALL_BUDGET,
    ) -> None:
        self.memory = open_memory(location, {name: options[name] for name in options.keys() - _OF_THREADS})
        self.budget = budget
        self.scope_key = scope_key
        self.fixed_scope = None if scope is None else self.memory.scope(as_id(scope))
        self._settings = {name: options[name] for name in options.keys() & _OF_THREADS}
        self._settings |= {"budget": budget, "recall_budget": recall_budget}
        self.thread(self.memory.scope("any"))  # writes nothing; a wrong setting fails now and not in a user's turn

    def scope(self, config: RunnableConfig | None = None, inputs: object = None) -> Scope:
        if self.fixed_scope:
            return self.fixed_scope
        key = self.scope_key
        for holder in (_run_context(), ensure_config(config)["configurable"], inputs):
            if (user := lookup(holder, key)) is not None:
                return self.memory.scope(as_id(user))
        in_inputs = "" if inputs is None else f"put {key!r} in the input, "
        raise InvalidInputError(
            f"amem cannot tell whose memory to use: give the adapter scope=..., {in_inputs}or run the graph with "
            f"context={{{key!r}: ...}} or config={{'configurable': {{{key!r}: ...}}}}, also when resuming"
        )

    def thread(self, scope: Scope | None = None, id: str | None = None, **settings: Any) -> Thread:
        """By default, the thread of the run in progress."""
        return (scope or self.scope()).thread(thread_id() if id is None else id, **self._settings | settings)


def lookup(holder: object, key: str) -> Any:
    """States and contexts are dicts, dataclasses or pydantic models."""
    return holder.get(key) if isinstance(holder, Mapping) else getattr(holder, key, None)


def as_id(value: object) -> Any:
    """Databases give ids as numbers and UUIDs. The core refuses whatever else is not a string."""
    return str(value) if isinstance(value, int | UUID) and not isinstance(value, bool) else value


def thread_id(config: RunnableConfig | None = None) -> str:
    given = ensure_config(config)["configurable"].get("thread_id")
    return DEFAULT_THREAD if given in (None, "") else str(given)


def _run_context() -> object:
    try:
        return getattr(get_runtime(), "context", None)
    except (RuntimeError, KeyError):  # outside any runnable, or in one that is not part of a graph
        return None
