"""Finds the scope and the thread that a call belongs to."""

import asyncio
import threading
import warnings
from collections.abc import Hashable, Mapping, Sequence
from datetime import tzinfo
from typing import Any, Literal
from uuid import UUID
from weakref import WeakKeyDictionary

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.runtime import get_runtime

from amem import AgenticMemory, InvalidInputError, PagingPolicy, Scope, Shares, Thread
from amem_langchain import _temporary
from amem_langchain._engine import EngineOptions, Location, check_names, open_memory

DEFAULT_THREAD = "default"
RECALL_BUDGET = 1200


class ConversationOptions(EngineOptions, total=False):
    """The arguments of `Scope.thread` that the adapters which keep a conversation pass on."""

    also: Sequence[str]
    timezone: str | tzinfo | None
    #: Where a run names its user's time zone, as `scope_key` is for the user.
    timezone_key: str | None
    policy: PagingPolicy | None
    shares: Shares | None
    summarizer: Literal["refine", "map-reduce", "cluster"]
    tool_notes: bool | Sequence[str]
    media_tokens: int
    store: bool


_OF_THREADS = ConversationOptions.__optional_keys__ - EngineOptions.__optional_keys__
_MANY_USERS = (
    "amem is writing the conversations of several users into one scope, where each is recalled for the others and "
    "outlives the erasing of its user. To share knowledge, give each user a scope and read the shared one with "
    "also=[...]. If they do share one memory, as in a group chat, pass scope_key=None"
)
#: For each fixed scope, a hash of the first user whose conversation went into it.
_first_users: WeakKeyDictionary[AgenticMemory, dict[str, int]] = WeakKeyDictionary()


class Binding:
    """An adapter's engine and settings. It holds nothing of any one call, since one adapter serves many users."""

    def __init__(
        self,
        location: Location,
        scope: str | None,
        scope_key: str | None,
        options: Mapping[str, Any],
        *,
        budget: int | None = None,
        recall_budget: int = RECALL_BUDGET,
    ) -> None:
        if scope is None and scope_key is None:
            raise InvalidInputError("scope_key=None needs a scope")
        self.budget = budget
        self.scope_key = scope_key
        self.fixed_scope: str | None = as_id(scope)
        self._location = location
        self._engine_options = {name: options[name] for name in options.keys() - _OF_THREADS}
        self._settings = {name: options[name] for name in options.keys() & _OF_THREADS}
        self._settings |= {"budget": budget, "recall_budget": recall_budget}
        self.timezone_key: str | None = self._settings.pop("timezone_key", None)
        self._opening = threading.Lock()
        self._memory: AgenticMemory | None = None
        check_names(self._engine_options)
        # Opening blocks. On an event loop, as in an async graph factory, the first use does it, in a thread.
        if isinstance(location, AgenticMemory) or not _is_on_event_loop():
            self._memory = self._open()

    @property
    def memory(self) -> AgenticMemory:
        if self._memory is not None:
            return self._memory
        with self._opening:
            self._memory = self._memory or self._open()
            return self._memory

    @property
    def stores(self) -> bool:
        """Whether it writes in the run in progress."""
        return self._settings.get("store", True) and not _temporary.is_inherited(current_run())

    def scope(self, config: RunnableConfig | None = None, inputs: object = None) -> Scope:
        return self.memory.scope(self.scope_id(config, inputs))

    def scope_id(self, config: RunnableConfig | None = None, inputs: object = None) -> str:
        """This never blocks."""
        user: object = as_id(_of_run(self.scope_key, config, inputs)) if self.fixed_scope is None else self.fixed_scope
        if isinstance(user, str):
            return user
        if user is not None:
            raise InvalidInputError(f"the scope id must be a string, not {type(user).__name__}")
        key = self.scope_key
        in_inputs = "" if inputs is None else f"put {key!r} in the input, "
        raise InvalidInputError(
            f"amem cannot tell whose memory to use: give the adapter scope=..., {in_inputs}or run the graph with "
            f"context={{{key!r}: ...}} or config={{'configurable': {{{key!r}: ...}}}}, also when resuming"
        )

    def thread(self, scope: Scope | None = None, id: str | None = None, **settings: Any) -> Thread:
        """By default, the thread of the run in progress."""
        settings = self._settings | {"timezone": self.timezone(), "store": self.stores} | settings
        return (scope or self.scope()).thread(thread_id() if id is None else id, **settings)

    def timezone(self, config: RunnableConfig | None = None, inputs: object = None) -> Any:
        return _of_run(self.timezone_key, config, inputs) or self._settings.get("timezone")

    def note_conversation(self, config: RunnableConfig | None = None, inputs: object = None) -> None:
        """For adapters that keep a conversation, before they record it."""
        _temporary.note_adapter(current_run(), stores=self.stores)
        self._warn_of_many_users(config, inputs)

    def _warn_of_many_users(self, config: RunnableConfig | None, inputs: object) -> None:
        user = _of_run(self.scope_key, config, inputs)
        if self.fixed_scope is None or user is None or not self.stores:
            return
        first = _first_users.setdefault(self.memory, {}).setdefault(self.fixed_scope, hash(str(user)))
        if first != hash(str(user)):
            warnings.warn(_MANY_USERS, stacklevel=1)

    def _open(self) -> AgenticMemory:
        memory = open_memory(self._location, self._engine_options)
        # This writes nothing. It makes a wrong setting fail now, and not in the middle of a user's turn.
        memory.scope("any" if self.fixed_scope is None else self.fixed_scope).thread("any", **self._settings)
        return memory


def _of_run(key: str | None, config: RunnableConfig | None, inputs: object) -> Any:
    if key is None:
        return None
    holders = (getattr(_runtime(), "context", None), ensure_config(config)["configurable"], inputs)
    found = (lookup(holder, key) for holder in holders)
    return next((value for value in found if value is not None), None)


def lookup(holder: object, key: str) -> Any:
    """States and contexts are dicts, dataclasses or pydantic models."""
    return holder.get(key) if isinstance(holder, Mapping) else getattr(holder, key, None)


def as_id(value: object) -> Any:
    """Databases give ids as numbers and UUIDs. The core refuses whatever else is not a string."""
    return str(value) if isinstance(value, int | UUID) and not isinstance(value, bool) else value


def thread_id(config: RunnableConfig | None = None) -> str:
    given = ensure_config(config)["configurable"].get("thread_id")
    return DEFAULT_THREAD if given in (None, "") else str(given)


def current_run() -> Hashable | None:
    """An object that a run shares with its subgraphs, and with no other run."""
    return getattr(_runtime(), "control", None)


def _is_on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _runtime() -> object:
    try:
        return get_runtime()
    except (RuntimeError, KeyError):  # outside any runnable, or in one that is not part of a graph
        return None
