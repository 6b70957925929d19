"""What amem needs from a language model and an embedding model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float32]
Positions: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]

LLM: TypeAlias = Callable[[str], str]
TokenCounter: TypeAlias = Callable[[str], int]

# Where and how OpenAI and Gemini, Anthropic, Bedrock, Ollama and OpenAI's Responses say that a reply is not whole.
_WHY_IT_ENDED = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_CUT_OFF = ("length", "MAX_TOKENS", "max_tokens", "incomplete")


class Reply(str):
    """What an LLM may return in place of plain text, to pass on the provider's own count of tokens."""

    input_tokens: int | None
    output_tokens: int | None

    def __new__(cls, text: str, *, input_tokens: int | None = None, output_tokens: int | None = None) -> Self:
        reply = super().__new__(cls, text)
        reply.input_tokens, reply.output_tokens = input_tokens, output_tokens
        return reply

    @staticmethod
    def of(text: str, *responses: object, input_tokens: int | None = None, output_tokens: int | None = None) -> "Reply":
        """Wrap `text` as a `Reply`, or as a `CutOffReply` if one of the provider's `responses` says it was cut off."""
        reasons = (
            response.get(name) if isinstance(response, Mapping) else getattr(response, name, None)
            for response in responses
            for name in _WHY_IT_ENDED
        )
        kind = CutOffReply if any(reason in _CUT_OFF for reason in reasons) else Reply
        return kind(text, input_tokens=input_tokens, output_tokens=output_tokens)


class CutOffReply(Reply):
    """The reply of a model that was stopped before its end, as by a token limit."""


@runtime_checkable
class GuidedLLM(Protocol):
    """An LLM whose endpoint can also hold the reply to a JSON schema and a length."""

    def __call__(self, prompt: str) -> str: ...

    def guided(self, prompt: str, *, schema: Mapping[str, Any] | None, max_tokens: int | None) -> str: ...


@runtime_checkable
class Embedder(Protocol):
    """Turns texts into vectors. A model that treats queries differently may also define `embed_query(text)`."""

    @property
    def name(self) -> str:
        """Identifies the model. A store refuses an embedder with another name."""

    def embed(self, texts: Sequence[str]) -> ArrayLike:
        """One vector per text."""
