"""Which part of a model's reply can be used."""

from collections.abc import Mapping
from typing import Any

from amem._support.ports import CutOffReply
from amem.errors import LLMError
from amem.text.speech import without_thinking
from amem.text.tokens import count_tokens


def usable_answer(reply: str, schema: Mapping[str, Any] | None, max_tokens: int | None) -> str:
    """The reply without a reasoning model's thinking. Cut-off JSON passes, since its whole items can be used."""
    if isinstance(reply, CutOffReply) and not schema and not is_long_enough(reply, max_tokens):
        raise LLMError("the provider cut the reply off; if the model has a limit of tokens, raise it")
    answer = without_thinking(reply).strip()
    if not answer:
        raise LLMError("the model's reply was empty")
    return answer


def is_long_enough(cut_off: str, max_tokens: int | None) -> bool:
    """Callers allow twice what they keep, so a reply that is cut off after half lost nothing that they would keep."""
    return max_tokens is not None and count_tokens(without_thinking(cut_off)) >= max_tokens / 2
