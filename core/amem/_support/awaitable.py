"""Awaitable twins of synchronous methods, and the threads that they run in.

They are amem's own, so that calls which wait for the store never use up the application's. Each function has a pool,
so a read never queues behind writes, and a scope gets only a few of its threads, so no user queues behind another.
"""

import asyncio
import contextvars
import functools
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar

from amem._support.daemons import fulfill
from amem._support.forking import ForkAware

P = ParamSpec("P")
R = TypeVar("R")

_THREADS_PER_FUNCTION = 64
# A scope's calls take turns in the store. A few may still overlap while they wait for a remote embedder.
_THREADS_PER_SCOPE = 6


@dataclass
class _Lane:
    """One scope's calls of one function."""

    waiting: deque[tuple[Future[Any], Callable[[], Any]]] = field(default_factory=deque)
    threads: int = 0


class _Pools(ForkAware):
    def __init__(self) -> None:
        super().__init__()
        self.after_fork()

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._pools: dict[str, ThreadPoolExecutor] = {}
        self._lanes: dict[tuple[str, str], _Lane] = {}

    def submit(self, function: str, scope: str | None, call: Callable[[], R]) -> Future[R]:
        with self._lock:
            if function not in self._pools:
                self._pools[function] = ThreadPoolExecutor(_THREADS_PER_FUNCTION, "amem-call")
            pool = self._pools[function]
            if scope is None:
                return pool.submit(call)
            outcome: Future[R] = Future()
            lane = self._lanes.setdefault((function, scope), _Lane())
            if lane.threads < _THREADS_PER_SCOPE:
                pool.submit(self._serve, (function, scope))
                lane.threads += 1
            lane.waiting.append((outcome, call))
            return outcome

    def _serve(self, key: tuple[str, str]) -> None:
        while waiting := self._next_in(key):
            fulfill(*waiting)

    def _next_in(self, key: tuple[str, str]) -> tuple[Future[Any], Callable[[], Any]] | None:
        with self._lock:
            lane = self._lanes[key]
            if lane.waiting:
                return lane.waiting.popleft()
            lane.threads -= 1
            if not lane.threads:
                del self._lanes[key]
            return None


_pools = _Pools()


async def to_thread(scope: str | None, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Like `asyncio.to_thread`, for a function that uses the memory of this scope id, in threads of amem's own."""
    call = functools.partial(contextvars.copy_context().run, function, *args, **kwargs)
    name = getattr(function, "__qualname__", type(function).__qualname__)
    return await asyncio.wrap_future(_pools.submit(name, scope, call))


def awaitable(method: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    """A twin that runs `method` in a thread, so that there is one implementation and the event loop stays free.

    An object that serves one scope names it in `_scope_id`.
    """

    @functools.wraps(method)
    async def twin(*args: P.args, **kwargs: P.kwargs) -> R:
        return await to_thread(getattr(args[0], "_scope_id", None), method, *args, **kwargs)

    twin.__name__ = f"a{method.__name__}"
    twin.__doc__ = f"The awaitable form of `{method.__name__}`."
    return twin
