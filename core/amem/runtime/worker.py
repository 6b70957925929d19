"""Runs queued jobs, in background threads or in the caller of `flush`."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import replace

from amem.errors import AmemError, StorageError
from amem.forking import ForkAware
from amem.indexes.vectors import Vectors
from amem.ports import TokenCounter
from amem.providers.language_model import LanguageModel, threads_awaiting_a_model
from amem.runtime import handlers
from amem.settings import Settings
from amem.storage import queue
from amem.tasks.leases import Leases
from amem.tasks.task import Task

_THREAD_NAME = "amem-worker"
_LONGEST_EXIT_WAIT = 20.0
_POLL_SECONDS = 0.25
_FLUSH_POLL_SECONDS = 0.02
_SECONDS_AFTER_STORAGE_FAULT = 2.0

logger = logging.getLogger("amem")


def _spawn(target: Callable[..., None], *arguments: object) -> None:
    # Daemon threads, because closing and exiting never wait for a model: the queue is durable.
    threading.Thread(target=target, args=arguments, name=_THREAD_NAME, daemon=True).start()


def await_threads() -> None:
    """Let threads leave native code before the interpreter ends them, which would abort the process."""
    deadline = time.monotonic() + _LONGEST_EXIT_WAIT
    for thread in threading.enumerate():
        while thread.name == _THREAD_NAME and thread.is_alive() and time.monotonic() < deadline:
            if thread.ident in threads_awaiting_a_model:
                break
            thread.join(_FLUSH_POLL_SECONDS)


class Worker(ForkAware):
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
        super().__init__()
        self._db = vectors.db
        self._indexes = vectors.indexes
        self._handlers = handlers.handlers(vectors)
        self._leases = leases
        self._model = model
        self._settings = settings
        self._count = count
        self._background = background
        self.after_fork()

    def after_fork(self) -> None:
        """The child starts its own thread when it first writes."""
        self._starting = threading.Lock()
        self._wake = threading.Event()
        self._stopping = threading.Event()

    def start(self) -> None:
        if self._background and self._starting.acquire(blocking=False):
            _spawn(self._dispatch)

    def stop(self) -> None:
        """Take no more work, and hand back what is in progress."""
        self._stopping.set()
        self._wake.set()
        self._leases.close()

    def flush(self, scope: str | None, timeout: float | None) -> None:
        if timeout is None:
            self._drain(scope, math.inf)
            return
        # A model call cannot be interrupted, so only another thread can keep to the deadline.
        outcome: Future[None] = Future()

        def drain(deadline: float) -> None:
            try:
                self._drain(scope, deadline)
                outcome.set_result(None)
            except Exception as error:
                outcome.set_exception(error)

        _spawn(drain, time.monotonic() + timeout)
        if wait([outcome], timeout).done:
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
                return

    def _dispatch(self) -> None:
        slots = threading.Semaphore(self._settings.concurrency)

        def work(token: str, claim: queue.Claim) -> None:
            with self._surviving():
                self._work(token, claim)
            slots.release()
            self._wake.set()

        def push() -> None:
            with self._surviving():
                self._indexes.push_changes(None, wait=False)

        while not self._stopping.is_set():
            self._wake.clear()
            if self._indexes.has_changes_to_push:
                _spawn(push)
            token, claim = None, self._claim()
            if slots.acquire(blocking=False):
                with self._surviving():
                    token = self._leases.take(claim)
                if token:
                    _spawn(work, token, claim)
                    continue
                slots.release()
            self._wake.wait(_POLL_SECONDS)

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        """The background has no caller to raise to, and must outlast a database restart."""
        try:
            yield
        except Exception as error:
            if not self._stopping.is_set():
                reason = error if isinstance(error, AmemError) else type(error).__name__
                logger.warning("background work is interrupted and will be tried again: %s", reason)
                self._stopping.wait(_SECONDS_AFTER_STORAGE_FAULT)

    def _work(self, token: str, claim: queue.Claim) -> None:
        with self._leases.holding(token) as scope:
            if found := self._next_task(scope, token, claim):
                handlers.run(*found)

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
                    )
                    return handler, task
        return None
