"""Runs queued jobs, in background threads or in the caller of `flush`."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Set
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import partial

from amem._support.concurrency import after_fork, start_daemon, waiting_for_llm
from amem._support.ports import TokenCounter
from amem.errors import AmemError, StorageError
from amem.extraction.task import Task, backoff
from amem.forgetting import prune, purge
from amem.indexes.vectors import Vectors
from amem.jobs import handlers
from amem.jobs.handlers import THREAD_NAME, in_background
from amem.jobs.leases import Leases
from amem.providers.language_model import LanguageModel, Pause
from amem.settings import Settings
from amem.storage import queue
from amem.storage.rows import JobKind

_LONGEST_EXIT_WAIT = 20.0
_POLL_SECONDS = 0.25
_FLUSH_POLL_SECONDS = 0.02
_SECONDS_AFTER_STORAGE_FAULT = 2.0
_SECONDS_UNTIL_HELD_UP = 30.0
_SECONDS_BETWEEN_REPEATED_WARNINGS = 600.0
_LONGEST_OUTAGE_PAUSE = 30.0
_LONGEST_CHORE_PAUSE = 3600.0
_EARLIEST_DAY = date(1000, 1, 1).toordinal()

logger = logging.getLogger("amem")


@dataclass(kw_only=True)
class _Chore:
    """Periodic upkeep, such as saving indexes. It holds up writers, so it runs at most `share` of the time."""

    run: Callable[[], object]
    is_due: Callable[[], bool]
    least_pause: float
    share: float
    next_at: float = 0.0


@dataclass(frozen=True)
class _Outage:
    """A run of tasks of one kind that found the LLM or the embedder down."""

    tasks: int
    pause: Pause


def _spawn(target: Callable[..., None], *arguments: object) -> None:
    # Daemon threads, because closing and exiting never wait for a model: the queue is durable.
    threading.Thread(target=target, args=arguments, name=THREAD_NAME, daemon=True).start()


def await_threads() -> None:
    """At exit, wait for worker threads to leave native code, where ending them would abort the process."""
    deadline = time.monotonic() + _LONGEST_EXIT_WAIT
    for thread in threading.enumerate():
        while thread.name == THREAD_NAME and thread.is_alive() and time.monotonic() < deadline:
            if thread.ident in waiting_for_llm:
                break
            thread.join(_FLUSH_POLL_SECONDS)


class Worker:
    def __init__(
        self,
        vectors: Vectors,
        leases: Leases,
        model: LanguageModel | None,
        settings: Settings,
        count: TokenCounter,
        *,
        background: bool,
    ) -> None:
        after_fork(self._reset)
        self._vectors = vectors
        self._db = vectors.db
        self._indexes = vectors.indexes
        self._handlers = handlers.handlers(vectors)
        self._leases = leases
        self._model = model
        self._settings = settings
        self._count = count
        self._background = background
        self._reset()

    def _reset(self) -> None:
        """Set up the threading state and the chores. A forked child runs this too, and starts on its first write."""
        self._starting = threading.Lock()
        #: Held while the dispatcher looks for due chores, so that a closed memory has no connection open.
        self._looking = threading.Lock()
        self._wake = threading.Event()
        self._stopping = threading.Event()
        #: When each background task began, by its lease's token.
        self._slots: dict[str, float] = {}
        self._outages: dict[JobKind, _Outage] = {}
        self._last_warning = ("", 0.0)
        db, indexes = self._db, self._indexes
        push, save = partial(indexes.push_changes, None), partial(indexes.save_changes, None)
        self._chores = [
            _Chore(run=push, is_due=lambda: indexes.has_changes_to_push, least_pause=0, share=math.inf),
            _Chore(run=save, is_due=lambda: indexes.has_changes_to_save, least_pause=2, share=0.05),
            _Chore(run=partial(purge.finish, db), is_due=partial(purge.can_finish, db), least_pause=5, share=0.02),
        ]
        if self._settings.retention_days is not None:
            self._chores.append(
                _Chore(run=partial(self._prune, self._stopping.is_set), is_due=lambda: True, least_pause=5, share=0.001)
            )

    def start(self) -> None:
        if self._background and not self._stopping.is_set() and self._starting.acquire(blocking=False):
            _spawn(self._dispatch)

    def stop(self) -> None:
        """Take no more work, and release the leases of the tasks in progress."""
        with self._looking:
            self._stopping.set()
        self._wake.set()
        self._leases.close()

    def flush(self, scope: str | None, timeout: float | None) -> None:
        if timeout is None:
            self._drain(scope, math.inf)
            return
        # A model call cannot be interrupted, so only another thread can keep to the deadline.
        outcome = start_daemon(partial(self._drain, scope, time.monotonic() + timeout), THREAD_NAME)
        if wait([outcome], min(timeout, threading.TIMEOUT_MAX)).done:
            outcome.result()

    def resume(self) -> None:
        """Try the LLM and the embedder again at once, after an outage or a refused key."""
        self._outages.clear()
        if self._model:
            self._model.resume()

    def is_drained(self) -> bool:
        """Whether nothing waits that this worker could run, short of waiting out a long outage."""
        outages = self._outages.copy()
        lasting = {kind for kind, outage in outages.items() if outage.tasks >= self._settings.max_attempts}
        claim = self._claim(without=lasting, can_ask=self._model is not None and not self._model.refused)
        try:
            return not queue.has_work(self._db, replace(claim, retries_too=True))
        except StorageError:  # the dispatcher logs it, and outlasts a database restart
            return False

    def _claim(self, *, without: Set[JobKind], can_ask: bool) -> queue.Claim:
        # While its model is paused, a worker must not finish without it the jobs that it would have used it for.
        kinds = queue.ALL_KINDS if can_ask or self._model is None else frozenset[JobKind]({"embed"})
        return queue.Claim(with_llm=can_ask, kinds=kinds - without)

    def _claim_now(self, without: Set[JobKind] = frozenset()) -> queue.Claim:
        paused = {kind for kind, outage in self._outages.copy().items() if outage.pause.holds}
        return self._claim(without=paused | without, can_ask=self._model is not None and self._model.available)

    def _drain(self, scope: str | None, deadline: float) -> None:
        def is_over() -> bool:
            return time.monotonic() >= deadline or self._stopping.is_set()

        down: set[JobKind] = set()
        while not is_over():
            claim = replace(self._claim_now(down), eager=True, scope=scope)
            if token := self._leases.take(claim):
                down |= self._work(token, claim)
            elif queue.has_work(self._db, claim):
                time.sleep(_FLUSH_POLL_SECONDS)
            else:
                if scope is None:
                    self._prune(is_over)
                self._indexes.push_changes(scope)
                if purge.can_finish(self._db):
                    purge.finish(self._db)
                self._indexes.save_changes(scope)
                return

    def _prune(self, stop: Callable[[], bool]) -> None:
        """Prune the conversations that are older than `retention_days`, if that is set.

        The cutoff moves once a day, so that a long thread is cut, and summarized again, at most that often.
        """
        if self._settings.retention_days is not None:
            day = max(datetime.now(UTC).toordinal() - self._settings.retention_days, _EARLIEST_DAY)
            prune.prune(self._vectors, self._count, datetime.fromordinal(day).replace(tzinfo=UTC), stop=stop)

    def _dispatch(self) -> None:
        while not self._stopping.is_set():
            self._wake.clear()
            with self._surviving():
                self._start_chores()
                if self._start_task():
                    continue
            self._wake.wait(_POLL_SECONDS)

    def _start_task(self) -> bool:
        """Lease a scope and start a thread on its next task. Returns False if no slot is free or no job is ready."""
        began = list(self._slots.copy().values())
        if len(began) >= self._settings.concurrency:
            if time.monotonic() - max(began) > _SECONDS_UNTIL_HELD_UP:
                self._warn(
                    f"background work is held up: the model or the embedder has kept all {len(began)} slots "
                    f"for over {_SECONDS_UNTIL_HELD_UP:.0f} s"
                )
            return False
        claim = self._claim_now()
        token = self._leases.take(claim)
        if token is None:
            return False
        self._slots[token] = time.monotonic()
        _spawn(self._work_in_slot, token, claim)
        return True

    def _work_in_slot(self, token: str, claim: queue.Claim) -> None:
        try:
            with self._surviving():
                if self._work(token, claim):
                    self._stopping.wait(_POLL_SECONDS)  # with no retry delay, an outage would be a busy loop
        finally:
            del self._slots[token]
            self._wake.set()

    def _start_chores(self) -> None:
        for chore in self._chores:
            if time.monotonic() >= chore.next_at:
                chore.next_at = time.monotonic() + chore.least_pause
                with self._looking:
                    is_due = not self._stopping.is_set() and chore.is_due()
                if is_due:
                    chore.next_at = math.inf
                    _spawn(self._do_chore, chore)

    def _do_chore(self, chore: _Chore) -> None:
        began = time.monotonic()
        with self._surviving():
            chore.run()
        pause = min((time.monotonic() - began) / chore.share, _LONGEST_CHORE_PAUSE)
        chore.next_at = time.monotonic() + max(pause, chore.least_pause)

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        """Log and swallow the block's errors: background work has no caller, and must outlast a database restart."""
        try:
            yield
        except Exception as error:
            if not self._stopping.is_set():
                reason = error if isinstance(error, AmemError) else type(error).__name__
                self._warn(f"background work is interrupted and will be tried again: {reason}")
                self._stopping.wait(_SECONDS_AFTER_STORAGE_FAULT)

    def _warn(self, message: str) -> None:
        """Log a warning, unless it repeats a recent one. A lasting fault is met at every poll."""
        last, when = self._last_warning
        if message != last or time.monotonic() - when > _SECONDS_BETWEEN_REPEATED_WARNINGS:
            self._last_warning = (message, time.monotonic())
            logger.warning("%s", message)

    def _work(self, token: str, claim: queue.Claim) -> set[JobKind]:
        """Run one task in the leased scope. If it meets an outage, pause its kind of job and return that kind."""
        with self._leases.holding(token) as scope:
            found = self._next_task(scope, token, claim)
            if found is None:
                return set()
            handler, task = found
            handlers.run(handler, task, self._vectors)
        earlier = self._outages.pop(handler.kind, None)
        if not task.met_outage:
            return set()
        tasks = earlier.tasks if earlier else 0
        self._outages[handler.kind] = _Outage(tasks + 1, Pause(backoff(self._settings, tasks, _LONGEST_OUTAGE_PAUSE)))
        return {handler.kind}

    def _next_task(self, scope: str, token: str, claim: queue.Claim) -> tuple[handlers.Handler, Task] | None:
        with self._db.read(scope) as data:
            for handler in self._handlers:
                if handler.kind in claim.kinds and (jobs := queue.ready(data, claim, handler.kind, handler.batch)):
                    task = Task(
                        db=self._db,
                        scope=scope,
                        settings=self._settings,
                        count=self._count,
                        model=self._model if claim.with_llm else None,
                        lease=token,
                        epoch=data.scope.epoch,
                        jobs=jobs,
                        unattended=self._background or in_background(),
                    )
                    return handler, task
        return None
