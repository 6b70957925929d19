"""One batch of jobs in a leased scope: its model calls, its commits, and what a failure costs its jobs."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from amem._support.concurrency import interrupt_safe
from amem._support.ports import TokenCounter
from amem.errors import AmemError, LLMError
from amem.indexes.vectorizer import EmbedderOutageError
from amem.providers.failures import OutageError, UnexplainedError, usable_answer
from amem.providers.language_model import PROBE, PROBE_TOKENS, LanguageModel
from amem.settings import Settings
from amem.storage import queue
from amem.storage.database import Database
from amem.storage.rows import JobRow
from amem.storage.scoped import ScopeData

_LONGEST_RETRY_DELAY = 600.0

logger = logging.getLogger("amem")


class StaleTaskError(AmemError):
    """The lease was lost, or text in the prompt was forgotten. The result is dropped and the jobs stay queued."""


def backoff(settings: Settings, earlier_failures: int, longest: float) -> float:
    """The seconds before a retry, which double with each failure."""
    return min(settings.retry_delay * 2.0 ** min(earlier_failures, 20), longest)


@dataclass(kw_only=True, repr=False)
class Task:
    db: Database
    scope: str
    settings: Settings
    count: TokenCounter
    #: None if there is no model, or it is paused.
    model: LanguageModel | None
    lease: str
    #: The scope's epoch when the task began.
    epoch: int
    #: The jobs being worked on, to which an unexpected error is charged.
    jobs: list[JobRow]
    #: False if the application runs it in a thread of its own, where the model's hang or exit is its to handle.
    unattended: bool

    #: Set if the task failed because the LLM or the embedder is down.
    met_outage: bool = False

    @interrupt_safe
    def commit(self) -> Iterator[ScopeData]:
        with self.db.write(self.scope) as data:
            self._check_current(data)
            yield data

    @contextmanager
    def model_call(self, prompt: str, max_tokens: int, schema: Mapping[str, Any] | None = None) -> Iterator[str]:
        """Call the model, and yield its reply. The call counts as failed if the block raises."""
        with self.db.read(self.scope) as data:
            self._check_current(data)  # forgotten text must not be sent, either
        try:
            with self._counted_call(prompt, max_tokens, schema) as reply:
                yield usable_answer(reply, schema, max_tokens)
        except UnexplainedError as error:
            # A first failure is most often a passing one. After that, a harmless prompt shows who is at fault.
            if any(job.error for job in self.jobs):
                raise (LLMError if self._model_works() else OutageError)(str(error)) from None
            raise

    @contextmanager
    def _counted_call(self, prompt: str, max_tokens: int, schema: Mapping[str, Any] | None) -> Iterator[str]:
        assert self.model is not None
        input_tokens, output_tokens, failed = 0, 0, True
        try:
            reply = self.model.complete(prompt, schema, max_tokens, unattended=self.unattended)
            input_tokens = getattr(reply, "input_tokens", None) or self.count(prompt)
            output_tokens = getattr(reply, "output_tokens", None) or self.count(reply)
            yield reply
            failed = False
        finally:
            queue.count_model_call(
                self.db, self.scope, input_tokens=input_tokens, output_tokens=output_tokens, failed=failed
            )

    def _model_works(self) -> bool:
        try:
            with self._counted_call(PROBE, PROBE_TOKENS, None):
                return True
        except LLMError:
            return False

    def finish(self, data: ScopeData, jobs: Sequence[JobRow]) -> None:
        if jobs:
            data.jobs.delete(kind=jobs[0].kind, seq__in=[job.seq for job in jobs])

    def fail(self, data: ScopeData, jobs: Sequence[JobRow], error: BaseException) -> None:
        """Schedule a retry. It uses up an attempt only if the jobs' own text may be at fault."""
        if not jobs:
            return
        is_outage = isinstance(error, OutageError | EmbedderOutageError)
        is_charged = not (is_outage or isinstance(error, UnexplainedError))
        self.met_outage |= is_outage
        # Only amem's own messages are known to hold no text of the user's.
        reason = str(error) if isinstance(error, AmemError) else f"unexpected {type(error).__name__}"
        asked_wait = (error.retry_after if isinstance(error, LLMError) else None) or 0.0
        now = time.time()
        for job in jobs:
            attempts = job.attempts + is_charged
            outcome = {
                "attempts": attempts,
                "failed": is_charged and attempts >= self.settings.max_attempts,
                "scheduled_at": now,
                "due_at": now + max(backoff(self.settings, job.attempts, _LONGEST_RETRY_DELAY), asked_wait),
                "error": reason,
                "needs_llm": job.needs_llm or isinstance(error, LLMError),
            }
            data.jobs.set(outcome, kind=job.kind, seq=job.seq)
        if not (isinstance(error, LLMError) and error.permanent):  # that one was reported when it happened
            logger.warning("%d %s job(s) did not succeed: %s", len(jobs), jobs[0].kind, reason)

    def _check_current(self, data: ScopeData) -> None:
        if data.scope.lease != self.lease or data.scope.epoch != self.epoch:
            raise StaleTaskError
