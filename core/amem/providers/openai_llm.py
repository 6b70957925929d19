"""Any OpenAI-compatible endpoint, through the official client."""

import os
import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from amem._support.concurrency import after_fork, configured_timeout
from amem._support.ports import CutOffReply, Reply
from amem.errors import InvalidInputError, MissingExtraError
from amem.providers.failures import UnusableReplyError, is_long_enough

_DEFAULT_TIMEOUT_SECONDS = 120.0
_TEMPERATURE = 0.2
# Ollama reads only the first, and OpenAI's reasoning models take only the second.
_CAPS = ("max_tokens", "max_completion_tokens")
_UNFINISHED = ("length", "content_filter", "error")


class OpenAILLM:
    """The LLM for `llm="openai:MODEL"`. It reads `OPENAI_API_KEY`, `OPENAI_BASE_URL` and `AMEM_LLM_TIMEOUT`."""

    def __init__(self, model: str) -> None:
        if find_spec("openai") is None:
            raise MissingExtraError.naming("openai", 'llm="openai:MODEL"')
        after_fork(self._reset)
        self._model = model
        self._base_url = os.environ.get("OPENAI_BASE_URL") or None
        # The client insists on a key, and local servers have none.
        self._key = os.environ.get("OPENAI_API_KEY") or (self._base_url and "none")
        if not self._key:
            raise InvalidInputError('llm="openai:MODEL" needs OPENAI_API_KEY, or OPENAI_BASE_URL for a local server')
        self._timeout = configured_timeout("AMEM_LLM_TIMEOUT", _DEFAULT_TIMEOUT_SECONDS)
        self._client: Any = None
        self._unsupported: set[str] = set() if self._base_url else {"max_tokens"}

    def __call__(self, prompt: str) -> str:
        return self.guided(prompt, schema=None, max_tokens=None)

    def guided(self, prompt: str, *, schema: Mapping[str, Any] | None, max_tokens: int | None) -> Reply:
        is_capped = not self._unsupported.issuperset(_CAPS)
        completions = [self._negotiate(prompt, schema, max_tokens)]
        choice = completions[0].choices[0]
        ran_out = choice.finish_reason == "length" and max_tokens and is_capped
        if ran_out and not is_long_enough(_text(choice.message.content), max_tokens):
            # A reasoning model spent the rest on thinking.
            completions.append(self._negotiate(prompt, schema, None))
            choice = completions[1].choices[0]
            if choice.finish_reason not in _UNFINISHED:
                self._unsupported.update(_CAPS)
        return (CutOffReply if choice.finish_reason in _UNFINISHED else Reply)(
            _text(choice.message.content),
            input_tokens=_usage(completions, "prompt_tokens"),
            output_tokens=_usage(completions, "completion_tokens"),
        )

    def _reset(self) -> None:
        self._client = None

    def _negotiate(self, prompt: str, schema: Mapping[str, Any] | None, max_tokens: int | None) -> Any:
        """Request a completion, retrying without each option that the endpoint refuses, and remember those options.

        Endpoints differ in the options that they take, and name only one refused option at a time.
        """
        import openai

        left_out = set(self._unsupported)
        while True:
            options = _options(schema, max_tokens, left_out)
            try:
                completion = self._complete(prompt, options)
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                if not options:
                    raise
                left_out |= _refused(options, error.response.text)
            else:
                self._unsupported |= left_out  # only now is it clear that the prompt was not at fault
                return completion

    def _complete(self, prompt: str, options: dict[str, Any]) -> Any:
        import openai

        if self._client is None:
            # The job queue retries, durably and with back-off.
            self._client = openai.OpenAI(
                api_key=self._key, base_url=self._base_url, timeout=self._timeout, max_retries=0
            )
        messages = [{"role": "user", "content": prompt}]
        completion = self._client.chat.completions.create(model=self._model, messages=messages, **options)
        if not getattr(completion, "choices", None):
            raise UnusableReplyError("the endpoint did not answer with a chat completion; check OPENAI_BASE_URL")
        return completion


def _options(schema: Mapping[str, Any] | None, max_tokens: int | None, left_out: set[str]) -> dict[str, Any]:
    wanted: dict[str, Any] = {"temperature": _TEMPERATURE}
    if max_tokens:
        wanted |= dict.fromkeys(_CAPS, max_tokens)
    if schema:
        described: dict[str, Any] = {"name": "reply", "schema": schema}
        if "strict" not in left_out:
            described["strict"] = True  # without it, OpenAI takes the schema as a hint
        wanted["response_format"] = {"type": "json_schema", "json_schema": described}
    return {name: value for name, value in wanted.items() if name not in left_out}


def _refused(options: Mapping[str, Any], complaint: str) -> set[str]:
    """The options to drop after a refused request: the fewest that the error text points to, or else all."""
    is_strict = "response_format" in options and "strict" in options["response_format"]["json_schema"]
    if is_strict and re.search(r"(?i)\bstrict\b|invalid schema", complaint):
        return {"strict"}
    caps = [name for name in _CAPS if name in options]
    named = [name for name in options if name in complaint]
    if not named and any(name in complaint for name in _CAPS):  # OpenAI calls either cap max_tokens
        named = caps
    return set(named[:1] or options)


def _usage(completions: list[Any], name: str) -> int | None:
    """The sum of one usage count over the completions. None if the endpoint does not count, which some show as zero."""
    return sum(getattr(completion.usage, name, None) or 0 for completion in completions) or None


def _text(content: object) -> str:
    if isinstance(content, list):  # Mistral's reasoning models: parts of thinking and of text
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return content if isinstance(content, str) else ""
