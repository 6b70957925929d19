"""An adapter's engine and settings, with LangChain's models and embeddings wrapped for the core."""

import asyncio
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import tzinfo
from typing import Any, Literal, TypedDict
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langchain_core.runnables.base import RunnableBindingBase
from langgraph.constants import TAG_NOSTREAM

from amem import AgenticMemory, Embedder, InvalidInputError, Message, PagingPolicy, Reply, Settings, Shares
from amem.adapters import Location, ModelWrapper, check_option_names, open_memory


class EngineOptions(TypedDict, total=False):
    """`AgenticMemory`'s arguments, which every adapter takes, and `callbacks` for amem's own model calls."""

    llm: Runnable[Any, Any] | Callable[[str], str] | str | None
    embedder: Embeddings | Embedder | str | os.PathLike[str] | None
    callbacks: Sequence[BaseCallbackHandler] | None
    index: str
    count_tokens: Callable[[str], int] | None
    worker: bool
    before_store: Callable[[Message], Message | None] | None
    settings: Settings | None
    reembed: bool


class ReadingOptions(EngineOptions, total=False):
    """The options of every adapter that reads a user's memory."""

    also: Sequence[str]
    project: str | None
    #: The key under which a run gives its project, as `scope_key` is for the user. By default "project_id".
    project_key: str | None


class ConversationOptions(ReadingOptions, total=False):
    """The arguments of `Scope.thread` that the adapters which keep a conversation pass on."""

    timezone: str | tzinfo | None
    #: The key under which a run gives its user's time zone.
    timezone_key: str | None
    policy: PagingPolicy | None
    shares: Shares | None
    summarizer: Literal["refine", "map-reduce", "cluster"]
    tool_notes: bool | Sequence[str]
    media_tokens: int
    store: bool


_OF_THREADS = ConversationOptions.__optional_keys__ - EngineOptions.__optional_keys__ | {"budget", "recall_budget"}


class Binding:
    """An adapter's engine and settings. It holds nothing of any one call, since one adapter serves many users."""

    def __init__(self, location: Location, scope: str | None, scope_key: str | None, options: Mapping[str, Any]):
        if scope is None and scope_key is None:
            raise InvalidInputError("scope_key=None needs a scope")
        self.fixed_scope: str | None = as_id(scope)
        self.scope_key = scope_key
        self.settings = {name: options[name] for name in options.keys() & _OF_THREADS}
        self.project_key: str | None = self.settings.pop("project_key", "project_id")
        self.timezone_key: str | None = self.settings.pop("timezone_key", None)
        self.settings["project"] = as_id(self.settings.get("project"))
        self.stores: bool = self.settings.get("store", True)
        self._location = location
        self._engine_options = {name: options[name] for name in options.keys() - _OF_THREADS}
        self._opening = threading.Lock()
        self._memory: AgenticMemory | None = None
        check_option_names(self._engine_options.keys() - {"callbacks"})
        # Opening blocks. On an event loop, as in an async graph factory, the first use does it, in a thread.
        if isinstance(location, AgenticMemory) or not _is_on_event_loop():
            self._memory = self._open()

    @property
    def memory(self) -> AgenticMemory:
        if self._memory is None:
            with self._opening:
                self._memory = self._memory or self._open()
        return self._memory

    def _open(self) -> AgenticMemory:
        memory = _open_memory(self._location, self._engine_options)
        # This writes nothing. It makes a wrong setting fail now, and not in the middle of a user's turn.
        memory.scope("any" if self.fixed_scope is None else self.fixed_scope).thread("any", **self.settings)
        return memory


def as_id(value: object) -> Any:
    """Convert an int or a UUID id to a string. Other values pass through, for the core to validate."""
    return str(value) if isinstance(value, int | UUID) and not isinstance(value, bool) else value


def _is_on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _open_memory(location: Location, options: Mapping[str, Any]) -> AgenticMemory:
    given = dict(options)
    callbacks = given.pop("callbacks", None) or ()
    if not isinstance(callbacks, Sequence):
        raise InvalidInputError("callbacks must be a list of callback handlers")
    if isinstance(given.get("llm"), Runnable):
        given["llm"] = _Model(given["llm"], callbacks)
    elif callbacks:
        raise InvalidInputError("callbacks need llm to be a LangChain model")
    if isinstance(given.get("embedder"), Embeddings):
        given["embedder"] = _Embedder(given["embedder"])
    return open_memory(location, given)


class _Model(ModelWrapper[Runnable[Any, Any]]):
    def __init__(self, model: Runnable[Any, Any], callbacks: Sequence[BaseCallbackHandler]) -> None:
        super().__init__(model, *callbacks)
        self._quiet = _without_callbacks(model)
        self._callbacks = list(callbacks)

    def __call__(self, prompt: str) -> Any:
        reply = self._quiet.invoke(prompt, {"run_name": "amem", "tags": [TAG_NOSTREAM], "callbacks": self._callbacks})
        if not isinstance(reply, BaseMessage):
            return reply
        usage = getattr(reply, "usage_metadata", None) or {}
        tokens = {name: usage.get(name) for name in ("input_tokens", "output_tokens")}
        return Reply.of(reply.text, reply.response_metadata, **tokens)


def _without_callbacks(model: Runnable[Any, Any]) -> Runnable[Any, Any]:
    """The model without its own callbacks, which classic applications use to stream its output to their users."""
    if isinstance(model, RunnableBindingBase):
        config = {name: value for name, value in model.config.items() if name != "callbacks"}
        return model.model_copy(update={"bound": _without_callbacks(model.bound), "config": config})
    if isinstance(model, BaseLanguageModel) and model.callbacks:
        return model.model_copy(update={"callbacks": None})
    return model


class _Embedder(ModelWrapper[Embeddings]):
    name_fields = ("model", "model_name", "model_id")

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return self.model.embed_documents(list(texts))

    def embed_query(self, text: str) -> list[float]:
        return self.model.embed_query(text)
