"""Runs queued jobs, in background threads or in the caller of `flush`."""

import atexit
import logging
import math
import secrets
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from amem.errors import AmemError, StorageError
from amem.forking import ForkAware
from amem.jobs.handlers import run_next
from amem.providers.language_model import threads_awaiting_a_model
from amem.storage import queue

if TYPE_CHECKING:
    from amem.engine import Engine

_THREAD_NAME = "amem-worker"
_LONGEST_EXIT_WAIT = 20.0
_POLL_SECONDS = 0.25
_FLUSH_POLL_SECONDS = 0.02
_SECONDS_AFTER_STORAGE_FAULT = 2.0

logger = logging.getLogger("amem")


_workers: weakref.WeakSet["Worker"] = weakref.WeakSet()


def _spawn(target: Callable[..., None], *arguments: object) -> None:
    # Daemon threads, because closing and exiting never wait for a model: the queue is durable.
    threading.Thread(target=target, args=arguments, name=_THREAD_NAME, daemon=True).start()


@atexit.register
def _settle() -> None:
    """Let threads leave native code before the interpreter ends them, which would abort the process."""
    for worker in list(_workers):
        worker._engine.close()
    deadline = time.monotonic() + _LONGEST_EXIT_WAIT
    for thread in threading.enumerate():
        while thread.name == _THREAD_NAME and thread.is_alive() and time.monotonic() < deadline:
            if thread.ident in threads_awaiting_a_model:
                break
            thread.join(_FLUSH_POLL_SECONDS)


class Worker(ForkAware):
    def __init__(self, engine: "Engine", *, background: bool) -> None:
        super().__init__()
        self._engine = engine
        self._background = background
        _workers.add(self)
        self.after_fork()

    def after_fork(self) -> None:
        """The parent keeps its leases. The child starts its own thread when it first writes."""
        self._leases: dict[str, str] = {}
        self._starting = threading.Lock()
        self._leasing = threading.Lock()
        self._wake = threading.Event()
        self._stopping = threading.Event()

    def start(self) -> None:
        if self._background and self._starting.acquire(blocking=False):
            _spawn(self._dispatch)

    def stop(self) -> None:
        """Take no more work, and hand back what is in progress."""
        self._stopping.set()
        self._wake.set()
        with self._leasing, suppress(StorageError):  # an unreachable store lets the leases expire instead
            for token, scope in list(self._leases.items()):
                queue.release(self._engine.db, scope, token)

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

    def keeping_out_of(self, scope: str) -> AbstractContextManager[object]:
        """Holds the scope's lease, if it is free, so that no worker of any process starts on its jobs meanwhile."""
        token = self._lease(queue.Claim(with_llm=True, eager=True, scope=scope))
        return self._holding(token) if token else nullcontext()

    def _claim(self, *, eager: bool = False, scope: str | None = None) -> queue.Claim:
        model = self._engine.model
        paused = model is not None and not model.available
        return queue.Claim(with_llm=model is not None and not paused, eager=eager, scope=scope, embed_only=paused)

    def _drain(self, scope: str | None, deadline: float) -> None:
        while time.monotonic() < deadline and not self._stopping.is_set():
            claim = self._claim(eager=True, scope=scope)
            if token := self._lease(claim):
                self._work(token, claim)
            elif queue.has_work(self._engine.db, claim):
                time.sleep(_FLUSH_POLL_SECONDS)
            else:
                self._engine.indexes.push_changes(scope, wait=True)
                return

    def _dispatch(self) -> None:
        slots = threading.Semaphore(self._engine.settings.concurrency)

        def work(token: str, claim: queue.Claim) -> None:
            with self._surviving():
                self._work(token, claim)
            slots.release()
            self._wake.set()

        def push() -> None:
            with self._surviving():
                self._engine.indexes.push_changes(None, wait=False)

        while not self._stopping.is_set():
            self._wake.clear()
            if self._engine.indexes.has_changes_to_push:
                _spawn(push)
            token, claim = None, self._claim()
            if slots.acquire(blocking=False):
                with self._surviving():
                    token = self._lease(claim)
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

    def _lease(self, claim: queue.Claim) -> str | None:
        token = secrets.token_hex(8)
        with self._leasing:
            if self._stopping.is_set() or (scope := queue.lease(self._engine.db, claim, token)) is None:
                return None
            self._leases[token] = scope
        return token

    def _work(self, token: str, claim: queue.Claim) -> None:
        with self._holding(token) as scope:
            run_next(self._engine, scope, token, claim)

    @contextmanager
    def _holding(self, token: str) -> Iterator[str]:
        """Keeps a lease alive, and then releases it."""
        scope, done = self._leases[token], threading.Event()

        def keep_lease() -> None:
            while not done.wait(queue.LEASE_SECONDS / 4) and not self._stopping.is_set():
                with suppress(StorageError):
                    queue.renew(self._engine.db, scope, token)

        threading.Thread(target=keep_lease, name="amem-lease", daemon=True).start()
        try:
            yield scope
        finally:
            done.set()
            try:
                queue.release(self._engine.db, scope, token)
            finally:
                del self._leases[token]
