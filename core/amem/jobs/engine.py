"""The parts of an open memory, wired together. `AgenticMemory` and `Scope` are its public face."""

import atexit
import os
import weakref
from functools import partial

from pydantic import InstanceOf, SkipValidation

from amem._support.files import checked_index
from amem._support.messages import BeforeStore
from amem._support.ports import LLM, Embedder, TokenCounter
from amem._support.validation import Amount, checked
from amem.conversation.cache import ThreadCaches
from amem.conversation.temporary import TemporaryChats
from amem.errors import EmbedderError, EmbedderMismatchError
from amem.extraction.writing import NoteWriter
from amem.forgetting.derived import invalidate_replaced
from amem.indexes.cache import Indexes
from amem.indexes.vectorizer import Identity, Vectorizer, stored_embedder
from amem.indexes.vectors import Vectors
from amem.jobs.leases import Leases
from amem.jobs.worker import Worker, await_threads
from amem.providers.language_model import LanguageModel
from amem.retrieval.retriever import Retriever
from amem.settings import Settings
from amem.storage import queue
from amem.storage.database import Database
from amem.text import tokens
from amem.types import Backlog


class Engine:
    @checked
    def __init__(
        self,
        location: SkipValidation[str | os.PathLike[str]],
        *,
        llm: SkipValidation[LLM | str | None],
        embedder: SkipValidation[Embedder | str | os.PathLike[str] | None],
        index: str,
        count_tokens: TokenCounter | None,
        worker: bool,
        before_store: BeforeStore | None,
        settings: InstanceOf[Settings],
        reembed: bool,
    ) -> None:
        # Arguments are checked before the store is opened, so that a wrong call creates no folder.
        checked_index(index)
        self.settings = settings
        self.count = count_tokens or tokens.count_tokens
        self.temporary_chats = TemporaryChats(settings)
        self.thread_caches = ThreadCaches()
        self.model = None if llm is None else LanguageModel(llm, settings.concurrency)
        vectorizer = Vectorizer(embedder)
        self.db = Database(location, mask_secrets=settings.mask_secrets)
        try:
            stored = stored_embedder(self.db)
            if embedder is None and stored and stored["source"] and not reembed:
                vectorizer = Vectorizer(stored["source"])
            if not reembed:
                vectorizer.follow(stored)
            leases = Leases(self.db)
            self.indexes = Indexes(self.db, index, settings)
            self.vectors = Vectors(self.db, vectorizer, self.indexes, settings.retry_delay, leases.without_workers)
            _check_embedder(self.vectors, stored, reembed)
        except BaseException:
            self.db.close()
            raise
        self.writer = NoteWriter(
            self.db,
            self.vectors,
            settings,
            self.model is not None,
            before_store,
            partial(invalidate_replaced, count=self.count),
        )
        self.retriever = Retriever(self.indexes, vectorizer, self.count, settings.ranking)
        self.worker = Worker(self.vectors, leases, self.model, settings, self.count, background=worker)
        self.db.before_write = self.worker.start  # in a forked child, the thread is not running yet
        self.worker.start()
        _engines.add(self)

    @checked
    def flush(self, scope: str | None, timeout: Amount | None) -> Backlog:
        self.worker.flush(scope, timeout)
        return queue.backlog(self.db, scope)

    def close(self) -> None:
        if not self.db.closed:
            self.worker.stop()
            self.indexes.close()
            self.db.close()


def _check_embedder(vectors: Vectors, stored: Identity | None, reembed: bool) -> None:
    try:
        vectors.vectorizer.check_name(stored)
        # A local model is checked when it loads, and so is an embedder that is down just now.
        if reembed or vectors.vectorizer.source is None:
            vectors.vectorizer.check(stored)
    except EmbedderMismatchError:
        if not reembed:
            raise
        vectors.start_over()
    except EmbedderError:
        if reembed:
            raise


_engines: weakref.WeakSet[Engine] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for engine in list(_engines):
        engine.close()
    await_threads()
