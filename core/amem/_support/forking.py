"""Makes it safe to fork a process that has a memory open, as pre-forking servers do.

A fork waits until no other thread is inside a database transaction or a native library, since the child would inherit
their locks with nobody left to release them.
"""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_WAIT_SECONDS = 30


class ForkAware:
    """A base for objects that hold something a child process must not share."""

    def __init__(self) -> None:
        _watched.add(self)

    def before_fork(self) -> None:
        """Runs in the parent, once it is quiet."""

    def after_fork(self) -> None:
        """Runs in the child."""


_watched: weakref.WeakSet[ForkAware] = weakref.WeakSet()
_changed = threading.Condition()
_busy: set[int] = set()
_forking: set[int] = set()


@contextmanager
def no_fork() -> Iterator[None]:
    """A stretch of work during which other threads' forks wait."""
    thread = threading.get_ident()
    if thread in _busy:
        yield
        return
    with _changed:
        _changed.wait_for(lambda: not _forking - {thread})
        _busy.add(thread)
    try:
        yield
    finally:
        with _changed:
            _busy.discard(thread)
            _changed.notify_all()


def _before() -> None:
    thread = threading.get_ident()
    with _changed:
        _forking.add(thread)
        _changed.wait_for(lambda: not _busy - {thread}, _LONGEST_WAIT_SECONDS)
    for watched in list(_watched):
        watched.before_fork()


def _after_in_parent() -> None:
    with _changed:
        _forking.discard(threading.get_ident())
        _changed.notify_all()


def _after_in_child() -> None:
    global _changed
    _changed = threading.Condition()
    _busy.clear()
    _forking.clear()
    for watched in list(_watched):
        watched.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after_in_parent, after_in_child=_after_in_child)
