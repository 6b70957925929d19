"""One turn of work on a leased scope."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from amem.errors import AmemError, LLMError
from amem.storage import queue
from amem.storage.rows import JobRow
from amem.storage.scoped import ScopeData
from amem.summaries.strategies import Summarizer

if TYPE_CHECKING:
    from amem.engine import Engine

_LONGEST_RETRY_DELAY = 600.0

logger = logging.getLogger("amem")


class StaleTaskError(AmemError):
    """The lease was lost, or text in the prompt was forgotten. The result is dropped and the jobs stay queued."""


class Task:
    def __init__(self, engine: "Engine", scope: str, token: str, epoch: int, *, with_llm: bool) -> None:
        self.engine = engine
        self.scope = scope
        self.with_llm = with_llm
        #: The jobs being worked on, to which an unexpected error is charged.
        self.jobs: list[JobRow] = []
        self._token = token
        self._epoch = epoch

    @contextmanager
    def commit(self) -> Iterator[ScopeData]:
        with self.engine.db.write(self.scope) as data:
            self._check_current(data)
            yield data

    @contextmanager
    def model_call(self, prompt: str, max_tokens: int, schema: Mapping[str, Any] | None = None) -> Iterator[str]:
        """The model's reply. The call counts as failed if the block raises."""
        assert self.engine.model is not None
        with self.engine.db.read(self.scope) as data:
            self._check_current(data)  # forgotten text must not be sent, either
        tokens, failed = self.engine.count(prompt), True
        try:
            reply = self.engine.model.ask(prompt, schema=schema, max_tokens=max_tokens)
            tokens += self.engine.count(reply)
            yield reply
            failed = False
        finally:
            queue.count_model_call(self.engine.db, self.scope, tokens=tokens, failed=failed)

    def summarizer(self) -> Summarizer:
        def ask(prompt: str, max_tokens: int) -> str:
            with self.model_call(prompt, max_tokens) as reply:
                return reply

        engine = self.engine
        return Summarizer(
            ask=ask,
            embed=engine.vectorizer.embed,
            count=engine.count,
            prompts=engine.settings.prompts,
            parallel=engine.settings.concurrency,
        )

    def finish(self, data: ScopeData, jobs: Sequence[JobRow]) -> None:
        if jobs:
            data.jobs.delete(kind=jobs[0].kind, seq__in=[job.seq for job in jobs])

    def fail(self, data: ScopeData, jobs: Sequence[JobRow], error: Exception) -> None:
        if not jobs:
            return
        settings = self.engine.settings
        # Only amem's own messages are known to hold no text of the user's.
        reason = str(error) if isinstance(error, AmemError) else f"unexpected {type(error).__name__}"
        asked_wait = (error.retry_after if isinstance(error, LLMError) else None) or 0.0
        for job in jobs:
            wait = max(min(settings.retry_delay * 2 ** min(job.attempts, 20), _LONGEST_RETRY_DELAY), asked_wait)
            outcome = {
                "attempts": job.attempts + 1,
                "failed": job.attempts + 1 >= settings.max_attempts,
                "due_at": time.time() + wait,
                "error": reason,
                "needs_llm": job.needs_llm or isinstance(error, LLMError),
            }
            data.jobs.set(outcome, kind=job.kind, seq=job.seq)
        if not (isinstance(error, LLMError) and error.permanent):  # that one was reported when it happened
            logger.warning("%d %s job(s) did not succeed: %s", len(jobs), jobs[0].kind, reason)

    def _check_current(self, data: ScopeData) -> None:
        if data.scope.lease != self._token or data.scope.epoch != self._epoch:
            raise StaleTaskError
