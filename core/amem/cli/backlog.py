"""Finishing the work that a command has queued, and saying what remains."""

import sys
import threading
from contextlib import suppress

from amem.cli.common import progress
from amem.cli.output import counted
from amem.errors import AmemError, EmbedderError
from amem.memory import AgenticMemory
from amem.storage import queue
from amem.types import Backlog

_POLL_SECONDS = 0.5


def finish(memory: AgenticMemory, scope: str | None, *, wait: bool = True) -> Backlog:
    """Raises `EmbedderError` if notes are left without vectors because the model does not load."""
    engine = memory._engine
    if _lacks_vectors(memory, scope):
        try:
            engine.vectorizer.identity()
            engine.vectorizer.check(engine.stored_embedder())
        except EmbedderError as error:
            raise EmbedderError(
                f"{error}. The notes are stored, and found by their words until `amem worker --drain` embeds them"
            ) from None
    before = queue.backlog(engine.db, scope)
    if not wait or not before.waiting:
        return before
    done = threading.Event()
    with progress("Analyzing and linking") as update:

        def watch() -> None:
            with suppress(AmemError):  # the flush meets the same fault, and reports it
                while not done.wait(_POLL_SECONDS):
                    update(max(before.waiting - queue.backlog(engine.db, scope).waiting, 0), before.waiting)

        if sys.stderr.isatty():
            threading.Thread(target=watch, daemon=True).start()
        try:
            return engine.flush(scope, None)
        finally:
            done.set()


def _lacks_vectors(memory: AgenticMemory, scope: str | None) -> bool:
    for name in memory.scopes() if scope is None else [scope]:
        with memory._engine.db.read(name) as data:
            if data.jobs.first(kind="embed"):
                return True
    return False


def remaining(backlog: Backlog) -> str:
    """A sentence, or nothing if the queue is empty."""
    if backlog.failed:
        return f"{counted(backlog.failed, 'job')} failed and {backlog.waiting:,} waiting; see `amem jobs`."
    return f"{counted(backlog.waiting, 'job')} waiting; `amem worker --drain` runs them." if backlog.waiting else ""
