"""Any OpenAI-compatible endpoint, through the official client."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from amem.errors import InvalidInputError, MissingExtraError
from amem.forking import ForkAware

_DEFAULT_TIMEOUT_SECONDS = 120.0


class NotACompletionError(Exception):
    """The endpoint answered with something else, such as a web page."""


class OpenAILLM(ForkAware):
    """Reads `OPENAI_API_KEY`, `OPENAI_BASE_URL` and `AMEM_LLM_TIMEOUT`."""

    def __init__(self, model: str) -> None:
        if find_spec("openai") is None:
            raise MissingExtraError.naming("openai", 'llm="openai:MODEL"')
        super().__init__()
        self._model = model
        self._base_url = os.environ.get("OPENAI_BASE_URL") or None
        # The client insists on a key, and local servers have none.
        self._key = os.environ.get("OPENAI_API_KEY") or (self._base_url and "none")
        if not self._key:
            raise InvalidInputError('llm="openai:MODEL" needs OPENAI_API_KEY, or OPENAI_BASE_URL for a local server')
        try:
            self._timeout = float(os.environ.get("AMEM_LLM_TIMEOUT") or _DEFAULT_TIMEOUT_SECONDS)
        except ValueError:
            raise InvalidInputError("AMEM_LLM_TIMEOUT must be a number of seconds") from None
        self._client: Any = None
        self._unsupported: set[str] = set()

    def __call__(self, prompt: str) -> str:
        return self.guided(prompt, schema=None, max_tokens=None)

    def guided(self, prompt: str, *, schema: Mapping[str, Any] | None, max_tokens: int | None) -> str:
        import openai

        wanted: dict[str, Any] = {"temperature": 0.2, "max_completion_tokens": max_tokens}
        if schema:
            wanted["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
        options = {name: value for name, value in wanted.items() if value and name not in self._unsupported}
        try:
            choice = self._complete(prompt, options)
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            if not options:
                raise
            # Endpoints differ in the options they take. Remember a refusal only once the call works without them.
            refused = {name for name in options if name in str(error)} or set(options)
            choice = self._complete(prompt, {name: options[name] for name in options.keys() - refused})
            self._unsupported |= refused
        if not choice.message.content and choice.finish_reason == "length" and "max_completion_tokens" in options:
            self._unsupported.add("max_completion_tokens")  # a reasoning model spent it all on thinking
            return self.guided(prompt, schema=schema, max_tokens=None)
        return str(choice.message.content or "")

    def after_fork(self) -> None:
        self._client = None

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
            raise NotACompletionError
        return completion.choices[0]
