"""`LanguageModel`, which makes every LLM call. It bounds concurrency, and keeps prompts out of error messages."""

import contextvars
import logging
import threading
import time
from asyncio import CancelledError
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from dataclasses import dataclass, field
from typing import Any

from amem._support.concurrency import after_fork, configured_timeout, start_daemon, waiting_for_llm
from amem._support.ports import LLM, GuidedLLM
from amem.errors import InvalidInputError, LLMError
from amem.providers import failures
from amem.providers.failures import usable_answer
from amem.providers.openai_llm import OpenAILLM

# Generous, since a local model on a CPU takes minutes.
_PATIENCE_SECONDS = 600.0
#: A prompt that any working model can answer.
PROBE = "Reply with the word OK."
PROBE_TOKENS = 16

logger = logging.getLogger("amem")


@dataclass(frozen=True)
class Pause:
    """A span of time from now. It ends early if the clock steps back, where a deadline alone would grow."""

    seconds: float = 0.0
    began: float = field(default_factory=lambda: time.time())

    @property
    def holds(self) -> bool:
        return 0 <= time.time() - self.began < self.seconds


class ModelExitedError(Exception):
    """The model raised SystemExit or the like, which must not end the thread that asked it."""


class LanguageModel:
    def __init__(self, llm: LLM | str, concurrency: int) -> None:
        after_fork(self._reset)
        if isinstance(llm, str):
            provider, _, model = llm.partition(":")
            if provider != "openai" or not model:
                raise InvalidInputError('an llm given by name must be "openai:MODEL"')
            llm = OpenAILLM(model)
        if not callable(llm):
            raise InvalidInputError(
                f'llm must be a function from prompt to text or "openai:MODEL", not {type(llm)}. '
                "Pass a framework's model to its adapter, as in AMemMiddleware(location, llm=model)"
            )
        self._llm = llm
        self._patience = configured_timeout("AMEM_LLM_TIMEOUT", _PATIENCE_SECONDS)
        self._concurrency = concurrency
        self._slots = threading.BoundedSemaphore(concurrency)
        #: Whether the provider has rejected the key, or the account has no credit left.
        self.refused = False
        self._asked_wait = Pause()

    @property
    def available(self) -> bool:
        return not (self.refused or self._asked_wait.holds)

    def resume(self) -> None:
        """Try again after a refused key. A wait that the provider asked for still holds."""
        self.refused = False

    def ask(self, prompt: str, *, schema: Mapping[str, Any] | None = None, max_tokens: int | None = None) -> str:
        return usable_answer(self.complete(prompt, schema, max_tokens, unattended=False), schema, max_tokens)

    def complete(
        self, prompt: str, schema: Mapping[str, Any] | None, max_tokens: int | None, *, unattended: bool
    ) -> str:
        """Call the model and return its raw reply. An `unattended` call raises `LLMError` if it hangs or exits."""

        def call() -> object:
            # In the caller's context, a framework would stream this call to the user.
            return contextvars.Context().run(self._call, prompt, schema, max_tokens)

        waiting_for_llm.add(threading.get_ident())
        try:
            with self._slots:
                reply = self._within_patience(call) if unattended else call()
        except (Exception, CancelledError) as error:  # the second leaks from models that wrap an async client
            raise self._explained(error) from None
        finally:
            waiting_for_llm.discard(threading.get_ident())
        if not isinstance(reply, str):
            raise LLMError(f"the model returned {type(reply).__name__}, not text")
        return reply

    def _reset(self) -> None:
        self._slots = threading.BoundedSemaphore(self._concurrency)

    def _within_patience(self, call: Callable[[], object]) -> object:
        """Run `call` in a daemon thread with a timeout. It cannot be interrupted, so one that hangs is abandoned."""
        outcome = start_daemon(call, "amem-model")
        if not wait([outcome], self._patience).done:
            raise TimeoutError
        error = outcome.exception()
        if error is not None and not isinstance(error, Exception):
            raise ModelExitedError
        return outcome.result()

    def _call(self, prompt: str, schema: Mapping[str, Any] | None, max_tokens: int | None) -> object:
        if isinstance(self._llm, GuidedLLM):
            return self._llm.guided(prompt, schema=schema, max_tokens=max_tokens)
        return self._llm(prompt)

    def _explained(self, error: BaseException) -> LLMError:
        failure = failures.explained(error)
        if failure.permanent and not self.refused:
            self.refused = True
            logger.error("%s. Jobs wait until the memory is reopened or retry_failed() is called", failure)
        elif failure.retry_after:
            self._asked_wait = Pause(failure.retry_after)
        return failure
