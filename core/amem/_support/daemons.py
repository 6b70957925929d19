"""Calls in daemon threads. Python waits at exit for a thread pool's, and so would for a model that hangs in one."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

threads_awaiting_others: set[int] = set()


def fulfill(outcome: Future[R], call: Callable[[], R]) -> None:
    """Whatever the call raises goes to the one who waits for it, SystemExit too."""
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)


def start(call: Callable[[], R], name: str) -> Future[R]:
    outcome: Future[R] = Future()
    threading.Thread(target=fulfill, args=(outcome, call), name=name, daemon=True).start()
    return outcome


def map_in_threads(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """The results, in order. Once one has raised, the items that have not begun are dropped."""
    outcomes: list[Future[R]] = [Future() for _ in items]
    waiting = deque(zip(outcomes, items, strict=True))

    def serve() -> None:
        with suppress(IndexError):
            while True:
                outcome, item = waiting.popleft()
                fulfill(outcome, partial(function, item))

    for _ in range(min(threads, len(items))):
        start(serve, threading.current_thread().name)
    threads_awaiting_others.add(threading.get_ident())
    try:
        return [outcome.result() for outcome in outcomes]
    finally:
        threads_awaiting_others.discard(threading.get_ident())
        waiting.clear()
