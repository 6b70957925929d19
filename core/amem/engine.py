"""The parts of an open memory, wired together. `AgenticMemory` and `Scope` are its public face."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager

from amem import validation
from amem.errors import EmbedderError, EmbedderMismatchError, InvalidInputError
from amem.indexes.cache import Indexes
from amem.jobs.worker import Worker
from amem.messages import Message
from amem.notes import vectors
from amem.notes.vectorizer import Identity, Vectorizer
from amem.ports import LLM, Embedder, TokenCounter
from amem.providers.language_model import LanguageModel
from amem.settings import Settings
from amem.storage import queue
from amem.storage.database import Database, read_property
from amem.storage.scoped import ScopeData
from amem.text import tokens
from amem.types import Backlog


class Engine:
    def __init__(
        self,
        location: str | os.PathLike[str],
        *,
        llm: LLM | str | None,
        embedder: Embedder | str | os.PathLike[str] | None,
        index: str,
        count_tokens: TokenCounter | None,
        worker: bool,
        before_store: Callable[[Message], Message | None] | None,
        settings: Settings,
        reembed: bool,
    ) -> None:
        # Arguments are checked before the store is opened, so that a wrong call creates no folder.
        if index not in ("exact", "chroma") and not str(index).startswith(("http://", "https://")):
            raise InvalidInputError('index must be "exact", "chroma" or the URL of a Chroma server')
        for name, function in (("count_tokens", count_tokens), ("before_store", before_store)):
            if function is not None and not callable(function):
                raise InvalidInputError(f"{name} must be a function")
        if not isinstance(settings, Settings):
            raise InvalidInputError("settings must be an amem.Settings")
        self.settings = settings
        self.count = count_tokens or tokens.count_tokens
        self.before_store = before_store
        self.model = None if llm is None else LanguageModel(llm, settings.concurrency)
        self.vectorizer = Vectorizer(embedder)
        self.db = Database(location)
        try:
            self.indexes = Indexes(self.db, index, settings, self.count)
            stored = self.stored_embedder()
            if embedder is None and stored and stored["source"] and not reembed:
                self.vectorizer = Vectorizer(stored["source"])
            self._check_embedder(stored, reembed)
        except BaseException:
            self.db.close()
            raise
        self.worker = Worker(self, background=worker)
        self.worker.start()

    def write(self, scope: str) -> AbstractContextManager[ScopeData]:
        self.worker.start()  # in a forked child, the thread is not running yet
        return self.db.write(scope)

    def flush(self, scope: str | None, timeout: float | None) -> Backlog:
        self.worker.flush(scope, None if timeout is None else validation.amount(timeout, "timeout"))
        return queue.backlog(self.db, scope)

    def stored_embedder(self) -> Identity | None:
        with self.db.transaction(write=False) as connection:
            stored: Identity | None = read_property(connection, "embedder")
            return stored

    def close(self) -> None:
        if not self.db.closed:
            self.worker.stop()
            self.indexes.close()
            self.db.close()

    def _check_embedder(self, stored: Identity | None, reembed: bool) -> None:
        try:
            self.vectorizer.check_name(stored)
            # A local model is checked when it loads, and so is an embedder that is down just now.
            if reembed or self.vectorizer.source is None:
                self.vectorizer.check(stored)
        except EmbedderMismatchError:
            if not reembed:
                raise
            vectors.start_over(self)
        except EmbedderError:
            if reembed:
                raise
