"""Finishing the work that a command has queued, and saying what remains."""

import sys
import threading
from contextlib import suppress

from amem.cli.common import progress
from amem.cli.output import counted
from amem.errors import AmemError, EmbedderError
from amem.memory import AgenticMemory
from amem.types import Backlog
from amem.viewer.administration import Administration

_POLL_SECONDS = 0.5


def finish(memory: AgenticMemory, scope: str | None, *, wait: bool = True) -> Backlog:
    """Raises `EmbedderError` if notes are left without vectors because the model does not load."""
    admin = Administration(memory)
    if admin.lacks_vectors(scope):
        try:
            admin.check_embedder()
        except EmbedderError as error:
            raise EmbedderError(
                f"{error}. The notes are stored, and found by their words until `amem worker --drain` embeds them"
            ) from None
    before = admin.backlog(scope)
    if not wait or not before.waiting:
        return before
    done = threading.Event()
    with progress("Analyzing and linking") as update:

        def watch() -> None:
            with suppress(AmemError):  # the flush meets the same fault, and reports it
                while not done.wait(_POLL_SECONDS):
                    update(max(before.waiting - admin.backlog(scope).waiting, 0), before.waiting)

        if sys.stderr.isatty():
            threading.Thread(target=watch, daemon=True).start()
        try:
            return memory.flush() if scope is None else memory.scope(scope).flush()
        finally:
            done.set()


def remaining(backlog: Backlog) -> str:
    """A sentence, or nothing if the queue is empty."""
    if backlog.failed:
        return f"{counted(backlog.failed, 'job')} failed and {backlog.waiting:,} waiting; see `amem jobs`."
    return f"{counted(backlog.waiting, 'job')} waiting; `amem worker --drain` runs them." if backlog.waiting else ""
