"""Threads, interrupts and forks: awaitable methods, daemon calls, pacing of long loops, and the one fork hook."""

import asyncio
import contextvars
import functools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary, ref

from amem.errors import InvalidInputError

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

_THREADS_PER_EXECUTOR = 64
# Calls on one scope are serialized by the store. A few may still overlap while they wait for a remote embedder.
_THREADS_PER_SCOPE = 6
_POLL_SECONDS = 0.001
# Databases take a time-out as a 32-bit count of milliseconds.
_LONGEST_TIMEOUT_SECONDS = 500_000.0
_LONGEST_FORK_WAIT_SECONDS = 30
_SECONDS_BETWEEN_PAUSES = 0.002
_LONGEST_PAUSE_SECONDS = 0.05
# No stream of recalls can slow a long loop by more than this factor, plus one.
_PAUSE_PER_WORK = 8


def configured_timeout(variable: str, default: float) -> float:
    """The timeout in seconds that this environment variable sets, or else `default`."""
    with suppress(ValueError):
        seconds = float(os.environ.get(variable) or default)
        if seconds > 0:
            return min(seconds, _LONGEST_TIMEOUT_SECONDS)
    raise InvalidInputError(f"{variable} must be a number of seconds above 0")


# Awaitable methods

_executors: dict[bool, ThreadPoolExecutor] = {}
_scope_limits: WeakValueDictionary[tuple[object, ...], asyncio.Semaphore] = WeakValueDictionary()


async def to_thread(scope: str | None, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Like `asyncio.to_thread`, for a function that uses the memory of this scope id, in threads of amem's own.

    Calls that wait for the store therefore never use up the application's threads. Recalls have their own executor,
    so they do not queue behind writes. Each method gets only a few threads for one scope, so users seldom
    queue behind one another.
    """
    loop = asyncio.get_running_loop()
    call = functools.partial(contextvars.copy_context().run, function, *args, **kwargs)
    is_foreground = hasattr(function, "is_foreground")
    if is_foreground not in _executors:
        _executors.setdefault(is_foreground, ThreadPoolExecutor(_THREADS_PER_EXECUTOR, "amem-call"))
    if scope is None:
        return await loop.run_in_executor(_executors[is_foreground], call)
    key = (loop, scope, getattr(function, "__qualname__", None))
    limit = _scope_limits.setdefault(key, asyncio.Semaphore(_THREADS_PER_SCOPE))
    async with limit:
        return await loop.run_in_executor(_executors[is_foreground], call)


def awaitable(method: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    """An async twin that runs `method` in a thread, so that there is one implementation and the event loop stays free.

    An object that serves one scope names it in `_scope_id`.
    """

    @functools.wraps(method)
    async def twin(*args: P.args, **kwargs: P.kwargs) -> R:
        return await to_thread(getattr(args[0], "_scope_id", None), method, *args, **kwargs)

    twin.__name__ = f"a{method.__name__}"
    twin.__doc__ = f"The awaitable form of `{method.__name__}`."
    return twin


# Daemon threads. At exit Python waits for an executor's threads, and so would wait for a model that hangs in one.

#: The threads that are blocked on the LLM. They hold nothing, so the interpreter's exit need not wait for them.
waiting_for_llm: set[int] = set()


def start_daemon(call: Callable[[], R], name: str) -> Future[R]:
    outcome: Future[R] = Future()
    threading.Thread(target=_fulfill, args=(outcome, call), name=name, daemon=True).start()
    return outcome


def map_in_threads(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Map `function`, an LLM call, over `items` in daemon threads, and return the results in order.

    Once a call's error reaches the caller, the items that have not begun are dropped.
    """
    outcomes: list[Future[R]] = [Future() for _ in items]
    queued = deque(zip(outcomes, items, strict=True))

    def serve() -> None:
        with suppress(IndexError):
            while True:
                outcome, item = queued.popleft()
                _fulfill(outcome, functools.partial(function, item))

    for _ in range(min(threads, len(items))):
        start_daemon(serve, threading.current_thread().name)
    waiting_for_llm.add(threading.get_ident())
    try:
        return [outcome.result() for outcome in outcomes]
    finally:
        waiting_for_llm.discard(threading.get_ident())
        queued.clear()


def _fulfill(outcome: Future[R], call: Callable[[], R]) -> None:
    try:
        outcome.set_result(call())
    except BaseException as error:  # SystemExit too belongs to whoever waits for the result
        outcome.set_exception(error)


# Pacing. Each time a recall returns from SQLite or numpy, it waits up to 5 ms for the GIL if another thread is
# computing, and it returns hundreds of times. So long loops pause while a recall is under way.

_in_foreground: set[int] = set()


def foreground(function: Callable[P, R]) -> Callable[P, R]:
    """Marks a short call that a user's reply waits for, such as a recall. `paced` loops pause while it runs."""

    @functools.wraps(function)
    def marked(*args: P.args, **kwargs: P.kwargs) -> R:
        thread = threading.get_ident()
        if thread in _in_foreground:
            return function(*args, **kwargs)
        try:
            _in_foreground.add(thread)
            return function(*args, **kwargs)
        finally:
            _in_foreground.discard(thread)

    marked.__dict__["is_foreground"] = True
    return marked


def paced(items: Iterable[T]) -> Iterator[T]:
    """The items of a loop that may be long, with pauses while another thread is in a `foreground` call."""
    resumed = time.monotonic()
    for item in items:
        if _in_foreground and threading.get_ident() not in _in_foreground:
            worked = time.monotonic() - resumed
            if worked > _SECONDS_BETWEEN_PAUSES:
                _wait_until(lambda: not _in_foreground, min(worked * _PAUSE_PER_WORK, _LONGEST_PAUSE_SECONDS))
                resumed = time.monotonic()
        yield item


def _wait_until(condition: Callable[[], bool], seconds: float) -> None:
    """Wait up to `seconds` for `condition`, by polling: a fork or Ctrl-C could leave a lock or an event held."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


# Interrupts


def interrupt_safe(function: Callable[P, Iterator[R]]) -> Callable[P, AbstractContextManager[R]]:
    """Like `contextlib.contextmanager`, for a generator that holds a lock or a transaction.

    Ctrl-C can strike inside `__enter__` after the generator has started, or inside `__exit__` before it has resumed.
    The generator then stays suspended, with all that it holds, for as long as anything refers to the traceback.
    """
    manager = contextmanager(function)

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> Any:
        return _Block(manager(*args, **kwargs))

    return guarded


class _WatchedExit:
    """Gives each `with` statement an `__exit__` that nothing else refers to, and closes the generator when it dies."""

    def __get__(self, block: "_Block | None", owner: type["_Block"]) -> Callable[..., Any]:
        if block is None:  # as ExitStack asks
            return owner.leave
        leave, generator = functools.partial(block.leave), block.manager.gen
        block.watch = ref(leave, lambda _: generator.close())
        return leave


class _Block:
    def __init__(self, manager: Any) -> None:
        self.manager = manager
        self.watch: object = None

    def __enter__(self) -> Any:
        return self.manager.__enter__()

    def leave(self, *exception: Any) -> Any:
        is_handled = self.manager.__exit__(*exception)
        self.watch = None
        return is_handled

    __exit__ = _WatchedExit()


# Forks. Pre-forking servers fork a process that has a memory open.

_before_fork: WeakKeyDictionary[object, Callable[[Any], None]] = WeakKeyDictionary()
_after_fork: WeakKeyDictionary[object, Callable[[Any], None]] = WeakKeyDictionary()
_locks: WeakSet[threading.Lock] = WeakSet()
_unforkable: set[int] = set()
_forking: set[int] = set()


def before_fork(method: Any) -> None:
    """Call this bound method in the parent before each fork, for as long as its object lives."""
    _before_fork[method.__self__] = method.__func__


def after_fork(method: Any) -> None:
    """Call this bound method in the child of each fork, for as long as its object lives."""
    _after_fork[method.__self__] = method.__func__


def fork_safe_lock() -> threading.Lock:
    """A lock that is free in a forked child, whichever thread held it in the parent."""
    lock = threading.Lock()
    _locks.add(lock)
    return lock


@interrupt_safe
def no_fork() -> Iterator[None]:
    """Makes other threads' forks wait. A child would inherit a transaction's or a native library's locks for good."""
    thread = threading.get_ident()
    if thread in _unforkable:
        yield
        return
    try:
        _unforkable.add(thread)
        while _forking - {thread}:
            _unforkable.discard(thread)
            time.sleep(_POLL_SECONDS)
            _unforkable.add(thread)
        yield
    finally:
        _unforkable.discard(thread)


def _prepare_fork() -> None:
    thread = threading.get_ident()
    _forking.add(thread)
    _wait_until(lambda: not _unforkable - {thread}, _LONGEST_FORK_WAIT_SECONDS)
    for owner, method in list(_before_fork.items()):
        method(owner)


def _resume_parent() -> None:
    _forking.discard(threading.get_ident())


def _reset_child() -> None:
    for state in (_unforkable, _forking, _in_foreground, waiting_for_llm, _executors, _scope_limits):
        state.clear()
    for lock in _locks:
        if lock.locked():
            lock.release()
    for owner, method in list(_after_fork.items()):
        method(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_prepare_fork, after_in_parent=_resume_parent, after_in_child=_reset_child)
