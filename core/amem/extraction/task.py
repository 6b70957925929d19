"""One turn of work on a leased scope."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from amem._support.ports import TokenCounter
from amem.errors import AmemError, LLMError
from amem.providers.language_model import LanguageModel
from amem.settings import Settings
from amem.storage import queue
from amem.storage.database import Database
from amem.storage.rows import JobRow
from amem.storage.scoped import ScopeData

_LONGEST_RETRY_DELAY = 600.0

logger = logging.getLogger("amem")


class StaleTaskError(AmemError):
    """The lease was lost, or text in the prompt was forgotten. The result is dropped and the jobs stay queued."""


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

    @contextmanager
    def commit(self) -> Iterator[ScopeData]:
        with self.db.write(self.scope) as data:
            self._check_current(data)
            yield data

    @contextmanager
    def model_call(self, prompt: str, max_tokens: int, schema: Mapping[str, Any] | None = None) -> Iterator[str]:
        """The model's reply. The call counts as failed if the block raises."""
        assert self.model is not None
        with self.db.read(self.scope) as data:
            self._check_current(data)  # forgotten text must not be sent, either
        tokens, failed = self.count(prompt), True
        try:
            reply = self.model.ask(prompt, schema=schema, max_tokens=max_tokens, unattended=self.unattended)
            tokens += self.count(reply)
            yield reply
            failed = False
        finally:
            queue.count_model_call(self.db, self.scope, tokens=tokens, failed=failed)

    def finish(self, data: ScopeData, jobs: Sequence[JobRow]) -> None:
        if jobs:
            data.jobs.delete(kind=jobs[0].kind, seq__in=[job.seq for job in jobs])

    def fail(self, data: ScopeData, jobs: Sequence[JobRow], error: BaseException) -> None:
        if not jobs:
            return
        settings = self.settings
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
        if data.scope.lease != self.lease or data.scope.epoch != self.epoch:
            raise StaleTaskError
