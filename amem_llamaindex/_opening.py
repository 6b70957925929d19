"""Opens an adapter's engine, with LlamaIndex's models behind the core's ports."""

import inspect
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.base.llms.base import BaseLLM
from llama_index.core.llms import ChatMessage

from amem import AgenticMemory, Embedder, InvalidInputError, Reply
from amem_llamaindex._references import Reference, can_pickle, refuse

T = TypeVar("T")
Location: TypeAlias = str | os.PathLike[str] | AgenticMemory
AnyLLM: TypeAlias = BaseLLM | Callable[[str], str] | str | None
AnyEmbedder: TypeAlias = BaseEmbedding | Embedder | str | os.PathLike[str] | None

_ENGINE_OPTIONS = frozenset(inspect.signature(AgenticMemory).parameters) - {"location"}
# Anthropic counts cached input apart, and Gemini its thinking.
_INPUT_TOKENS = (
    "prompt_tokens",
    "prompt_token_count",
    "input_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
)
_OUTPUT_TOKENS = ("completion_tokens", "candidates_token_count", "thoughts_token_count", "output_tokens")

logger = logging.getLogger("amem")


def open_engine(
    location: Location, llm: AnyLLM, embedder: AnyEmbedder, options: Mapping[str, Any]
) -> Reference[AgenticMemory]:
    unknown = sorted(options.keys() - _ENGINE_OPTIONS)
    if unknown:
        raise InvalidInputError(f"there is no option called {', '.join(unknown)}")
    models = {
        "llm": _LLM(llm) if isinstance(llm, BaseLLM) else llm,
        "embedder": _Embedding(embedder) if isinstance(embedder, BaseEmbedding) else embedder,
    }
    given: dict[str, Any] = {name: value for name, value in {**models, **options}.items() if value is not None}
    if isinstance(location, AgenticMemory):
        if given:
            raise InvalidInputError(
                f"{', '.join(given)} cannot be set on a memory that is open already; pass its location instead"
            )
        return Reference(location, partial(refuse, "an open AgenticMemory"))
    return Reference(AgenticMemory.shared(location, **given), _recipe(location, given))


def _recipe(location: str | os.PathLike[str], given: dict[str, Any]) -> Callable[[], AgenticMemory]:
    """How another process opens this memory."""
    if location == ":memory:":
        return partial(refuse, 'a ":memory:" store')
    folder = Path(location).expanduser()
    where = folder.resolve() if os.path.isdir(folder) else location  # noqa: PTH112 (a URL can be too long for is_dir)
    # A function may be a method of a client that holds a key, so only a model's name is kept.
    loses_llm = not isinstance(given.get("llm", ""), str)
    kept = {name: value for name, value in given.items() if not (name == "llm" and loses_llm)}
    lost = [name for name, value in kept.items() if not can_pickle(value)]
    if lost:
        return partial(refuse, f"its {' or '.join(lost)}")
    return partial(_reopen, where, kept, loses_llm)


def _reopen(location: str | os.PathLike[str], options: dict[str, Any], lost_llm: bool) -> AgenticMemory:
    if lost_llm:
        logger.warning("An unpickled memory has no LLM: its new notes get local analysis until Scope.enrich() is run")
    return AgenticMemory.shared(location, **options)


class _Wrapper(Generic[T]):
    """Wrappers of one model are equal, so that their adapters share an engine."""

    def __init__(self, model: T) -> None:
        self._model = model

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Wrapper) and other._model is self._model

    def __hash__(self) -> int:
        return id(self._model)

    def __reduce__(self) -> str:
        # Pickling a LlamaIndex model would write out its API key, and delete the client from the live object.
        raise TypeError("a LlamaIndex model is not pickled")


class _LLM(_Wrapper[BaseLLM]):
    def __call__(self, prompt: str) -> Reply:
        # `predict` would add the model's own system prompt and output parser, which are meant for the application.
        if self._model.metadata.is_chat_model:
            chat = self._model.chat([ChatMessage(role="user", content=prompt)])
            return _reply(chat.message.content or "", chat.raw)
        completion = self._model.complete(prompt)
        return _reply(completion.text, completion.raw)


def _reply(text: str, raw: Any) -> Reply:
    """Only the provider's own response, as OpenAI, Anthropic, Gemini or Ollama gives it, has its end and its cost."""
    choices = _field(raw, "choices") or ()
    usage = _field(raw, "usage") or _field(raw, "usage_metadata")

    def total(names: Sequence[str]) -> int | None:
        counts = [_field(usage, name) for name in names]
        return sum(count for count in counts if isinstance(count, int)) or None

    return Reply.of(text, raw, *choices, input_tokens=total(_INPUT_TOKENS), output_tokens=total(_OUTPUT_TOKENS))


def _field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


class _Embedding(_Wrapper[BaseEmbedding]):
    @property
    def name(self) -> str:
        named = self._model.model_name
        if not named or named == "unknown":
            return type(self._model).__name__
        return named.removeprefix("sentence-transformers/")  # as amem names the same model

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return self._model.get_text_embedding_batch(list(texts))

    def embed_query(self, text: str) -> list[float]:
        return self._model.get_query_embedding(text)
