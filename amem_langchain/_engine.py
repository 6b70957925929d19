"""Opens an adapter's engine, with LangChain's models and embeddings behind the core's ports."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langchain_core.runnables.base import RunnableBindingBase
from langgraph.constants import TAG_NOSTREAM

from amem import AgenticMemory, CutOffReply, Embedder, InvalidInputError, Message, Settings

Location: TypeAlias = str | os.PathLike[str] | AgenticMemory

# Where and how OpenAI and Gemini, Anthropic, Bedrock, Ollama and OpenAI's Responses say that a reply is not whole.
_WHY_IT_ENDED = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_CUT_OFF = ("length", "MAX_TOKENS", "max_tokens", "incomplete")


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


def check_names(options: Mapping[str, Any]) -> None:
    unknown = sorted(options.keys() - EngineOptions.__optional_keys__)
    if unknown:
        raise InvalidInputError(f"there is no argument called {unknown[0]!r}")


def open_memory(location: Location, options: Mapping[str, Any]) -> AgenticMemory:
    check_names(options)
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(location, AgenticMemory):
        if given:
            raise InvalidInputError(
                f"{', '.join(given)} cannot be changed on an open AgenticMemory; pass the location instead, "
                "or set it where the memory is opened"
            )
        return location
    callbacks = given.pop("callbacks", ())
    if not isinstance(callbacks, Sequence):
        raise InvalidInputError("callbacks must be a list of callback handlers")
    if isinstance(given.get("llm"), Runnable):
        given["llm"] = _Model(given["llm"], callbacks)
    elif callbacks:
        raise InvalidInputError("callbacks need llm to be a LangChain model")
    if isinstance(given.get("embedder"), Embeddings):
        given["embedder"] = _Embedder(given["embedder"])
    return AgenticMemory.shared(location, **given)


class _Wrapper:
    """Equal when it wraps the very same objects, so that adapters share an engine."""

    def __init__(self, *wrapped: object) -> None:
        self._wrapped = wrapped

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Wrapper) and list(map(id, self._wrapped)) == list(map(id, other._wrapped))


class _Model(_Wrapper):
    def __init__(self, model: Runnable[Any, Any], callbacks: Sequence[BaseCallbackHandler]) -> None:
        super().__init__(model, *callbacks)
        self._model = _without_callbacks(model)
        self._callbacks = list(callbacks)

    def __call__(self, prompt: str) -> Any:
        reply = self._model.invoke(prompt, {"run_name": "amem", "tags": [TAG_NOSTREAM], "callbacks": self._callbacks})
        if not isinstance(reply, BaseMessage):
            return reply
        is_cut_off = any(reply.response_metadata.get(field) in _CUT_OFF for field in _WHY_IT_ENDED)
        return CutOffReply(reply.text) if is_cut_off else str(reply.text)


def _without_callbacks(model: Runnable[Any, Any]) -> Runnable[Any, Any]:
    """Classic applications stream to their users through handlers that are attached to the model itself."""
    if isinstance(model, RunnableBindingBase):
        config = {name: value for name, value in model.config.items() if name != "callbacks"}
        return model.model_copy(update={"bound": _without_callbacks(model.bound), "config": config})
    if isinstance(model, BaseLanguageModel) and model.callbacks:
        return model.model_copy(update={"callbacks": None})
    return model


class _Embedder(_Wrapper):
    def __init__(self, embeddings: Embeddings) -> None:
        super().__init__(embeddings)
        self._embeddings = embeddings
        # The interface has no name. These are the fields in which providers keep it.
        names = (getattr(embeddings, field, None) for field in ("model", "model_name", "model_id"))
        name = next((name for name in names if name and isinstance(name, str)), type(embeddings).__name__)
        self.name = name.removeprefix("sentence-transformers/")

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return self._embeddings.embed_documents(list(texts))

    def embed_query(self, text: str) -> list[float]:
        return self._embeddings.embed_query(text)
