"""LlamaIndex's models as amem takes them. Wrappers of one object are equal, so that their adapters share an engine."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.base.llms.base import BaseLLM
from llama_index.core.llms import ChatMessage

from amem import CutOffReply

T = TypeVar("T")


class _Wrapper(Generic[T]):
    def __init__(self, model: T) -> None:
        self._model = model

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Wrapper) and other._model is self._model

    def __hash__(self) -> int:
        return id(self._model)

    def __reduce__(self) -> str:
        # Pickling a LlamaIndex model would write out its API key, and delete the client from the live object.
        raise TypeError("a LlamaIndex model is not pickled")


class WrappedLLM(_Wrapper[BaseLLM]):
    def __call__(self, prompt: str) -> str:
        # `predict` would add the model's own system prompt and output parser, which are meant for the application.
        if self._model.metadata.is_chat_model:
            chat = self._model.chat([ChatMessage(role="user", content=prompt)])
            return _marked(chat.message.content or "", chat.raw)
        completion = self._model.complete(prompt)
        return _marked(completion.text, completion.raw)


def _marked(text: str, raw: Any) -> str:
    """Only the provider's own response says why a reply ended: OpenAI's, Anthropic's or Ollama's here."""
    reasons = [getattr(choice, "finish_reason", None) for choice in getattr(raw, "choices", None) or ()]
    if isinstance(raw, dict):
        reasons += [raw.get("stop_reason"), raw.get("done_reason")]
    return CutOffReply(text) if "length" in reasons or "max_tokens" in reasons else text


class WrappedEmbedding(_Wrapper[BaseEmbedding]):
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
