"""Opening the store for a command, and finishing the work that the command has queued."""

import sys
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import NoReturn

import typer

from amem._support.ports import LLM, Embedder
from amem.cli.output import counted, logger, progress, report
from amem.errors import AmemError, EmbedderError, StorageError
from amem.indexes.vectorizer import stored_embedder
from amem.memory import AgenticMemory
from amem.scope import Scope
from amem.settings import Settings
from amem.storage.database import Database, require_store
from amem.storage.migrate import FORMATS
from amem.types import Backlog
from amem.viewer.administration import Administration

_POLL_SECONDS = 0.5

#: The value of --mask-secrets, which stands before the command and applies to every store that it opens.
masking_option: ContextVar[bool | None] = ContextVar("masking_option", default=None)


@dataclass(frozen=True)
class _AbsentEmbedder:
    """Takes the place of an application's own embedder, so that its store opens."""

    name: str

    def embed(self, texts: Sequence[str]) -> NoReturn:
        raise EmbedderError("only the application has this embedder")


def masking_for(location: str) -> bool | None:
    """Whether to mask credentials in this store, or None to do as the application that last opened it did.

    A store of an earlier release records no such choice, and opening it masks its notes. So a person is asked first.
    """
    if (given := masking_option.get()) is not None:
        return given
    try:
        if require_store(location) == FORMATS[-1]:
            return None
    except StorageError:  # opening it gives the reason, or creates it
        return None
    if sys.stdin.isatty() and sys.stderr.isatty():
        report("An earlier release wrote this store, and cannot open it once it is upgraded. Ctrl-C cancels.")
        question = "Mask the credentials in its notes? Say no if your application sets mask_secrets=False."
        return typer.confirm(question, default=True, err=True)
    logger.warning("upgrading the store masks any credentials in its notes; transcripts and histories keep them")
    return True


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
    """Open the store at `location`, which must exist unless `create`.

    Without `needs_vectors`, it opens even if its embedder is a Python object that only the application has.
    """
    mask_secrets = masking_for(location)
    try:
        require_store(location)
    except StorageError:
        if not create:
            raise
    else:
        with closing(Database(location, mask_secrets=mask_secrets)) as db:
            mask_secrets, stored = db.mask_secrets, stored_embedder(db)
        if embedder is None and not needs_vectors and stored and not stored["source"]:
            embedder = _AbsentEmbedder(stored["name"])
    settings = replace(settings or Settings(), mask_secrets=mask_secrets is not False)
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
