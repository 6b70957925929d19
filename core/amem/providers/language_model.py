"""The one door to the user's LLM: it bounds concurrency, and turns any failure into an error without text in it."""

import contextvars
import logging
import math
import re
import threading
import time
from asyncio import CancelledError
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from amem.errors import InvalidInputError, LLMError
from amem.forking import ForkAware
from amem.ports import LLM, GuidedLLM
from amem.providers.openai_llm import NotACompletionError, OpenAILLM

_THINKING = re.compile(r"(?is)\A.*</think(?:ing)?>|<think(?:ing)?>.*\Z")
_NOT_A_COMPLETION = "the endpoint did not answer with a chat completion; check OPENAI_BASE_URL"
_REFUSED_KEY = (401, 403)
_LONGEST_RETRY_AFTER = 3600.0

logger = logging.getLogger("amem")

threads_awaiting_a_model: set[int] = set()


class LanguageModel(ForkAware):
    def __init__(self, llm: LLM | str, concurrency: int) -> None:
        super().__init__()
        if isinstance(llm, str):
            provider, _, model = llm.partition(":")
            if provider != "openai" or not model:
                raise InvalidInputError('an llm given by name must be "openai:MODEL"')
            llm = OpenAILLM(model)
        if not callable(llm):
            raise InvalidInputError(f'llm must be a function from prompt to text or "openai:MODEL", not {type(llm)}')
        self._llm = llm
        self._concurrency = concurrency
        self._slots = threading.BoundedSemaphore(concurrency)
        self._paused_until = 0.0
        #: How many more notes to show one at a time, with no others, since it mixed them up.
        self.lone_notes_left = 0

    @property
    def available(self) -> bool:
        return time.time() >= self._paused_until

    @property
    def refused(self) -> bool:
        """Whether the provider has rejected the key."""
        return self._paused_until == math.inf

    def resume(self) -> None:
        """Try again after a refused key. A wait that the provider asked for still holds."""
        if self.refused:
            self._paused_until = 0.0

    def ask(self, prompt: str, *, schema: Mapping[str, Any] | None = None, max_tokens: int | None = None) -> str:
        """The reply, without a reasoning model's thinking."""
        threads_awaiting_a_model.add(threading.get_ident())
        try:
            with self._slots:
                # In the caller's context, a framework would stream this call to the user.
                reply = contextvars.Context().run(self._call, prompt, schema, max_tokens)
        except (Exception, CancelledError) as error:  # the second leaks from models that wrap an async client
            raise self._explained(error) from None
        finally:
            threads_awaiting_a_model.discard(threading.get_ident())
        if not isinstance(reply, str):
            raise LLMError(f"the model returned {type(reply).__name__}, not text")
        if not (answer := _THINKING.sub("", reply).strip()):
            raise LLMError("the model's reply was empty")
        return answer

    def after_fork(self) -> None:
        self._slots = threading.BoundedSemaphore(self._concurrency)

    def _call(self, prompt: str, schema: Mapping[str, Any] | None, max_tokens: int | None) -> object:
        if isinstance(self._llm, GuidedLLM):
            return self._llm.guided(prompt, schema=schema, max_tokens=max_tokens)
        return self._llm(prompt)

    def _explained(self, error: BaseException) -> LLMError:
        """Providers' messages quote prompts and keys, so only the error's type and status are kept."""
        response = getattr(error, "response", None)
        status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
        cause = _NOT_A_COMPLETION if isinstance(error, NotACompletionError) else type(error).__name__
        message = f"the model call failed: {cause}" + (f" (HTTP {status})" if isinstance(status, int) else "")
        if isinstance(error, LLMError):
            retry_after, permanent = error.retry_after, error.permanent
        else:
            retry_after, permanent = _retry_after(getattr(response, "headers", None)), status in _REFUSED_KEY
        if permanent and not self.refused:
            self._paused_until = math.inf
            logger.error(
                "%s. Check the key; jobs wait until the memory is reopened or retry_failed() is called", message
            )
        elif retry_after:
            self._paused_until = max(self._paused_until, time.time() + retry_after)
        return LLMError(message, retry_after=retry_after, permanent=permanent)


def _retry_after(headers: object) -> float | None:
    """The Retry-After header, which holds either seconds or a date."""
    if not isinstance(headers, Mapping):
        return None
    value = next((str(value) for name, value in headers.items() if str(name).lower() == "retry-after"), "")
    with suppress(ValueError):
        seconds = float(value) if value[:1].isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
        return min(max(seconds, 0.0), _LONGEST_RETRY_AFTER)
    return None
