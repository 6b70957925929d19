"""Opens an adapter's memory with LlamaIndex's models, and keeps it through pickling.

When a LlamaIndex component is pickled, each field that fails is deleted from the copy and from the live object.
"""

import logging
import os
import pickle
import threading
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Generic, NoReturn, Self, TypeAlias, TypeVar

from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.base.llms.base import BaseLLM
from llama_index.core.llms import ChatMessage

from amem import AgenticMemory, Embedder, InvalidInputError, Reply
from amem.adapters import Location, ModelWrapper, open_memory

T = TypeVar("T")

_lock = threading.Lock()
_pickled: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

AnyLLM: TypeAlias = BaseLLM | Callable[[str], str] | str | None
AnyEmbedder: TypeAlias = BaseEmbedding | Embedder | str | os.PathLike[str] | None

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


class Reference(Generic[T]):
    """A picklable handle. It unpickles as the same object if this process still has that, or else calls `recipe`.

    The recipe runs at first use: an error while unpickling would be hidden by the workflow's serializer.
    """

    def __init__(self, target: T | None, recipe: Callable[[], T], token: str | None = None) -> None:
        self._target = _pickled.get(token) if token else target
        self._recipe = recipe

    @classmethod
    def to(cls, target: T, what: str) -> Self:
        """A reference whose recipe is the object's own pickle, if it has one."""
        return cls(target, partial(_same, target) if can_pickle(target) else partial(refuse, what))

    def get(self) -> T:
        if self._target is None:
            self._target = self._recipe()
        return self._target

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        token = None
        if self._target is not None:
            with _lock:
                token = next((key for key, each in _pickled.items() if each is self._target), uuid.uuid4().hex)
                try:
                    _pickled[token] = self._target
                except TypeError:  # it takes no weak reference
                    token = None
        return Reference, (None, self._recipe, token)


def can_pickle(value: object) -> bool:
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError):
        return False
    return True


def refuse(what: str) -> NoReturn:
    raise InvalidInputError(
        f"this memory was unpickled, and a pickle cannot hold {what}. Open the memory again, and in a restored "
        'workflow run: await ctx.store.set("memory", memory)'
    )


def _same(target: T) -> T:
    return target


def open_engine(
    location: Location, llm: AnyLLM, embedder: AnyEmbedder, options: Mapping[str, Any]
) -> Reference[AgenticMemory]:
    arguments = {
        "llm": _LLM(llm) if isinstance(llm, BaseLLM) else llm,
        "embedder": _Embedding(embedder) if isinstance(embedder, BaseEmbedding) else embedder,
        **options,
    }
    given: dict[str, Any] = {name: value for name, value in arguments.items() if value is not None}
    return Reference(open_memory(location, arguments), _recipe(location, given))


def _recipe(location: Location, given: dict[str, Any]) -> Callable[[], AgenticMemory]:
    """A picklable function that reopens this memory in another process, or raises if that is impossible."""
    if isinstance(location, AgenticMemory):
        return partial(refuse, "an open AgenticMemory")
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


class _LLM(ModelWrapper[BaseLLM]):
    def __call__(self, prompt: str) -> Reply:
        # `predict` would add the model's own system prompt and output parser, which are meant for the application.
        if self.model.metadata.is_chat_model:
            chat = self.model.chat([ChatMessage(role="user", content=prompt)])
            return _reply(chat.message.content or "", chat.raw)
        completion = self.model.complete(prompt)
        return _reply(completion.text, completion.raw)


def _reply(text: str, raw: Any) -> Reply:
    """A `Reply` with token counts and any cut-off, from the raw response of OpenAI, Anthropic, Gemini or Ollama."""
    choices = _field(raw, "choices") or ()
    usage = _field(raw, "usage") or _field(raw, "usage_metadata")

    def total(names: Sequence[str]) -> int | None:
        counts = [_field(usage, name) for name in names]
        return sum(count for count in counts if isinstance(count, int)) or None

    return Reply.of(text, raw, *choices, input_tokens=total(_INPUT_TOKENS), output_tokens=total(_OUTPUT_TOKENS))


def _field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


class _Embedding(ModelWrapper[BaseEmbedding]):
    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return self.model.get_text_embedding_batch(list(texts))

    def embed_query(self, text: str) -> list[float]:
        return self.model.get_query_embedding(text)
