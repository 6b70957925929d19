"""Lets a recall go ahead of long work in the same process.

Each time a thread comes back from SQLite or numpy, it waits up to 5 ms for Python's lock while another thread computes.
A recall does that hundreds of times. So long work pauses, between short stretches, for the recalls that are under way.
"""

import asyncio
import functools
import threading
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from amem._support.forking import ForkAware

P = ParamSpec("P")
R = TypeVar("R")

# After this a call counts as long work itself. It may also be waiting for a lock that the paused thread holds.
_URGENT_SECONDS = 0.05
# The processor time that long work gets between pauses, so that no stream of recalls can stop it.
_STRETCH_SECONDS = 0.002
# A thread that has not passed for this long begins with a whole stretch, so that short work never pauses.
_LONGEST_GAP_SECONDS = 0.05


class _Thread(threading.local):
    urgent_until = 0.0
    last_passed = 0.0
    stretch_ends = 0.0


class _Calls(ForkAware):
    def __init__(self) -> None:
        super().__init__()
        self.after_fork()

    def after_fork(self) -> None:
        #: For each urgent call, the event of its end and the time at which it stops being urgent.
        self.under_way: dict[threading.Event, float] = {}
        self.last_deadline = 0.0


_thread = _Thread()
_calls = _Calls()


def urgent(function: Callable[P, R]) -> Callable[P, R]:
    """Marks a short call that a reply waits for."""

    @functools.wraps(function)
    def marked(*args: P.args, **kwargs: P.kwargs) -> R:
        ended = threading.Event()
        earlier = _thread.urgent_until
        _thread.urgent_until = time.monotonic() + _URGENT_SECONDS
        _calls.under_way[ended] = _calls.last_deadline = _thread.urgent_until
        try:
            return function(*args, **kwargs)
        finally:
            _calls.under_way.pop(ended, None)
            _thread.urgent_until = earlier
            ended.set()

    return marked


def give_way() -> None:
    """Called where every long loop passes often. It costs next to nothing unless an urgent call is under way."""
    if not _calls.under_way:
        return
    now = time.monotonic()
    if now < _thread.urgent_until or now > _calls.last_deadline:
        return
    if now - _thread.last_passed > _LONGEST_GAP_SECONDS:
        _thread.stretch_ends = time.thread_time() + _STRETCH_SECONDS
    elif time.thread_time() > _thread.stretch_ends and not _runs_an_event_loop():
        for ended, deadline in _calls.under_way.copy().items():
            ended.wait(max(deadline - time.monotonic(), 0))
        _thread.stretch_ends = time.thread_time() + _STRETCH_SECONDS
    _thread.last_passed = time.monotonic()


def _runs_an_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
