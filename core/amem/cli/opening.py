"""Opening the store for a command, and finishing the work that the command has queued."""

import sys
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import NoReturn

from amem._support.ports import LLM, Embedder
from amem.cli.output import counted, logger, progress
from amem.errors import AmemError, EmbedderError
from amem.indexes.vectorizer import stored_embedder
from amem.memory import AgenticMemory
from amem.scope import Scope
from amem.settings import Settings
from amem.storage.database import Database, require_store
from amem.types import Backlog
from amem.viewer.administration import Administration

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class _AbsentEmbedder:
    """Takes the place of an application's own embedder, so that its store opens."""

    name: str

    def embed(self, texts: Sequence[str]) -> NoReturn:
        raise EmbedderError("only the application has this embedder")


def open_memory(
    location: str,
    *,
    llm: LLM | str | None = None,
    embedder: Embedder | str | None = None,
    index: str = "exact",
    create: bool = False,
    needs_vectors: bool = True,
    worker: bool = False,
    settings: Settings | None = None,
    reembed: bool = False,
) -> AgenticMemory:
    """The store at `location`, which must exist unless `create`.

    Without `needs_vectors`, it opens even if its embedder is a Python object that only the application has.
    """
    if not create:
        require_store(location)
    if embedder is None and not needs_vectors:
        with closing(Database(location)) as db:
            stored = stored_embedder(db)
        if stored and not stored["source"]:
            embedder = _AbsentEmbedder(stored["name"])
    return AgenticMemory(
        location, llm, embedder=embedder, index=index, worker=worker, settings=settings, reembed=reembed
    )


def existing_scope(memory: AgenticMemory, id: str) -> Scope:
    """The scope, with a warning if it is empty, since an empty result could hide a mistyped id."""
    scope = memory.scope(id)
    if not scope.stats().scopes:
        logger.warning("the store holds nothing in this scope; `amem scopes` lists those that it has")
    return scope


def finish(memory: AgenticMemory, scope: str | None, *, wait: bool = True) -> Backlog:
    """Run the queued work of one scope or of all. Raises `EmbedderError` if notes wait for a model that cannot load."""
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
    """A sentence on the jobs that remain, or nothing if the queue is empty."""
    if backlog.failed:
        return f"{counted(backlog.failed, 'job')} failed and {backlog.waiting:,} waiting; see `amem jobs`."
    return f"{counted(backlog.waiting, 'job')} waiting; `amem worker --drain` runs them." if backlog.waiting else ""
