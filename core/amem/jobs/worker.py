"""Runs queued jobs, in background threads or in the caller of `flush`."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from amem._support.concurrency import after_fork, start_daemon, waiting_for_llm
from amem._support.ports import TokenCounter
from amem.errors import AmemError, StorageError
from amem.extraction.task import StaleTaskError, Task
from amem.forgetting import purge
from amem.indexes.vectors import Vectors
from amem.jobs import handlers
from amem.jobs.leases import Leases
from amem.providers.language_model import LanguageModel
from amem.settings import Settings
from amem.storage import queue

_THREAD_NAME = "amem-worker"
_LONGEST_EXIT_WAIT = 20.0
_POLL_SECONDS = 0.25
_FLUSH_POLL_SECONDS = 0.02
_SECONDS_AFTER_STORAGE_FAULT = 2.0
_SECONDS_UNTIL_HELD_UP = 30.0
_SECONDS_BETWEEN_REPEATED_WARNINGS = 600.0
# Rewriting the file holds up its writers, so deletions that leave it owed gather, and it gets this share of the time.
_SECONDS_BETWEEN_CLEARINGS = 5.0
_CLEARING_SHARE = 0.02
# Saving indexes also holds up writers, and a long import would otherwise save them over and over.
_SECONDS_BETWEEN_SAVINGS = 2.0
_SAVING_SHARE = 0.05

logger = logging.getLogger("amem")


def _spawn(target: Callable[..., None], *arguments: object) -> None:
    # Daemon threads, because closing and exiting never wait for a model: the queue is durable.
    threading.Thread(target=target, args=arguments, name=_THREAD_NAME, daemon=True).start()


def _in_background() -> bool:
    """Whether this thread does background work, as opposed to a call of the application's."""
    return threading.current_thread().name == _THREAD_NAME


def await_threads() -> None:
    """Let threads leave native code before the interpreter ends them, which would abort the process."""
    deadline = time.monotonic() + _LONGEST_EXIT_WAIT
    for thread in threading.enumerate():
        while thread.name == _THREAD_NAME and thread.is_alive() and time.monotonic() < deadline:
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
        """The child starts its own thread when it first writes."""
        self._starting = threading.Lock()
        #: Held while the dispatcher reads the purges, so that an idle memory has no connection open once it is closed.
        self._looking = threading.Lock()
        self._wake = threading.Event()
        self._stopping = threading.Event()
        #: When each background task began, by its lease's token.
        self._slots: dict[str, float] = {}
        self._next_clearing = 0.0
        self._next_saving = time.monotonic() + _SECONDS_BETWEEN_SAVINGS
        self._last_warning = ("", 0.0)

    def start(self) -> None:
        if self._background and self._starting.acquire(blocking=False):
            _spawn(self._dispatch)

    def stop(self) -> None:
        """Take no more work, and hand back what is in progress."""
        with self._looking:
            self._stopping.set()
        self._wake.set()
        self._leases.close()

    def flush(self, scope: str | None, timeout: float | None) -> None:
        if timeout is None:
            self._drain(scope, math.inf)
            return
        # A model call cannot be interrupted, so only another thread can keep to the deadline.
        outcome = start_daemon(partial(self._drain, scope, time.monotonic() + timeout), _THREAD_NAME)
        if wait([outcome], min(timeout, threading.TIMEOUT_MAX)).done:
            outcome.result()

    def is_drained(self) -> bool:
        """Whether nothing waits that this worker could ever run."""
        try:
            if self._model is not None and not self._model.refused:
                return not queue.backlog(self._db, None).waiting
            return not queue.has_work(self._db, replace(self._claim(), retries_too=True))
        except StorageError:  # the dispatcher logs it, and outlasts a database restart
            return False

    def _claim(self, *, eager: bool = False, scope: str | None = None) -> queue.Claim:
        model = self._model
        paused = model is not None and not model.available
        return queue.Claim(with_llm=model is not None and not paused, eager=eager, scope=scope, embed_only=paused)

    def _drain(self, scope: str | None, deadline: float) -> None:
        while time.monotonic() < deadline and not self._stopping.is_set():
            claim = self._claim(eager=True, scope=scope)
            if token := self._leases.take(claim):
                self._work(token, claim)
            elif queue.has_work(self._db, claim):
                time.sleep(_FLUSH_POLL_SECONDS)
            else:
                self._indexes.push_changes(scope, wait=True)
                if purge.can_finish(self._db):
                    purge.finish(self._db)
                self._indexes.save_changes(scope)
                return

    def _dispatch(self) -> None:
        while not self._stopping.is_set():
            self._wake.clear()
            with self._surviving():
                self._start_upkeep()
                if self._start_task():
                    continue
            self._wake.wait(_POLL_SECONDS)

    def _start_task(self) -> bool:
        """False if no slot is free or no job is ready."""
        began = list(self._slots.copy().values())
        if len(began) >= self._settings.concurrency:
            if time.monotonic() - max(began) > _SECONDS_UNTIL_HELD_UP:
                self._warn(
                    f"background work is held up: the model or the embedder has kept all {len(began)} slots "
                    f"for over {_SECONDS_UNTIL_HELD_UP:.0f} s"
                )
            return False
        claim = self._claim()
        token = self._leases.take(claim)
        if token is None:
            return False
        self._slots[token] = time.monotonic()
        _spawn(self._work_in_slot, token, claim)
        return True

    def _work_in_slot(self, token: str, claim: queue.Claim) -> None:
        try:
            with self._surviving():
                self._work(token, claim)
        finally:
            del self._slots[token]
            self._wake.set()

    def _start_upkeep(self) -> None:
        if self._indexes.has_changes_to_push:
            _spawn(self._push)
        if self._indexes.has_changes_to_save and time.monotonic() >= self._next_saving:
            self._next_saving = math.inf
            _spawn(self._save)
        if time.monotonic() >= self._next_clearing:
            self._next_clearing = time.monotonic() + _SECONDS_BETWEEN_CLEARINGS
            with self._looking:
                is_due = not self._stopping.is_set() and purge.can_finish(self._db)
            if is_due:
                self._next_clearing = math.inf
                _spawn(self._clear)

    def _push(self) -> None:
        with self._surviving():
            self._indexes.push_changes(None, wait=False)

    def _save(self) -> None:
        began = time.monotonic()
        with self._surviving():
            self._indexes.save_changes(None)
        pause = max((time.monotonic() - began) / _SAVING_SHARE, _SECONDS_BETWEEN_SAVINGS)
        self._next_saving = time.monotonic() + pause

    def _clear(self) -> None:
        began = time.monotonic()
        with self._surviving():
            purge.finish(self._db)
        pause = max((time.monotonic() - began) / _CLEARING_SHARE, _SECONDS_BETWEEN_CLEARINGS)
        self._next_clearing = time.monotonic() + pause

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        """The background has no caller to raise to, and must outlast a database restart."""
        try:
            yield
        except Exception as error:
            if not self._stopping.is_set():
                reason = error if isinstance(error, AmemError) else type(error).__name__
                self._warn(f"background work is interrupted and will be tried again: {reason}")
                self._stopping.wait(_SECONDS_AFTER_STORAGE_FAULT)

    def _warn(self, message: str) -> None:
        """A fault that lasts is met at every poll, and must not flood the log."""
        last, when = self._last_warning
        if message != last or time.monotonic() - when > _SECONDS_BETWEEN_REPEATED_WARNINGS:
            self._last_warning = (message, time.monotonic())
            logger.warning("%s", message)

    def _work(self, token: str, claim: queue.Claim) -> None:
        with self._leases.holding(token) as scope:
            found = self._next_task(scope, token, claim)
            if found is None:
                return
            handler, task = found
            try:
                handlers.run(handler, task)
            except BaseException as error:
                if isinstance(error, Exception) or not _in_background():
                    raise
                # SystemExit from the application's embedder or token counter would end this thread without a word.
                with suppress(StaleTaskError), task.commit() as data:
                    task.fail(data, task.jobs, error)

    def _next_task(self, scope: str, token: str, claim: queue.Claim) -> tuple[handlers.Handler, Task] | None:
        with self._db.read(scope) as data:
            for handler in self._handlers:
                if jobs := queue.ready(data, claim, handler.kind, handler.batch):
                    task = Task(
                        db=self._db,
                        scope=scope,
                        settings=self._settings,
                        count=self._count,
                        model=self._model if claim.with_llm else None,
                        lease=token,
                        epoch=data.scope.epoch,
                        jobs=jobs,
                        unattended=self._background or _in_background(),
                    )
                    return handler, task
        return None
