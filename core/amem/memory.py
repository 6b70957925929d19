"""`AgenticMemory`: opens a store, hands out its scopes, and does what concerns all of them."""

import _thread
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Self, TypeVar

from cachetools import LRUCache

from amem._support.concurrency import awaitable
from amem._support.files import IN_MEMORY, folder_at
from amem._support.messages import Message
from amem._support.ports import LLM, Embedder, TokenCounter
from amem._support.validation import Moment, Name, Names, When, checked, parse
from amem.forgetting import merge, prune, purge
from amem.jobs.engine import Engine
from amem.scope import Scope
from amem.settings import Settings
from amem.storage import copying, queue
from amem.transfer import importing
from amem.transfer.options import Choices
from amem.transfer.times import DateOrder
from amem.types import Backlog, Erased, Imported, Job, Merged, Pruned, Stats

T = TypeVar("T")

_SHARED_KEPT_OPEN = 16
_SECONDS_TO_CLOSE = 1.0


class AgenticMemory:
    """A long-term memory for any number of users, safe to share between threads and processes.

    Args:
        location: A folder (SQLite), ":memory:", or a postgresql:// URL.
        llm: A function from prompt to text, or "openai:MODEL". With None, analysis is local.
        embedder: A sentence-transformers name or folder, or an `Embedder`. By default the store's own model, and
            all-MiniLM-L6-v2 for a new store.
        index: "exact", "chroma" (embedded), or a Chroma server's URL.
        count_tokens: Counts the tokens of a text. By default cl100k, offline.
        worker: With False, jobs run only in `flush` or in `amem worker`.
        before_store: Returns each message of a conversation as it may be stored, or None to skip it.
        settings: Tunes analysis, ranking and background work.
        reembed: If the store was embedded by another model, queue every note for `embedder` instead of refusing.
    """

    def __init__(
        self,
        location: str | os.PathLike[str],
        llm: LLM | str | None = None,
        *,
        embedder: Embedder | str | os.PathLike[str] | None = None,
        index: str = "exact",
        count_tokens: TokenCounter | None = None,
        worker: bool = True,
        before_store: Callable[[Message], Message | None] | None = None,
        settings: Settings | None = None,
        reembed: bool = False,
    ) -> None:
        self._engine = Engine(
            location,
            llm=llm,
            embedder=embedder,
            index=index,
            count_tokens=count_tokens,
            worker=worker,
            before_store=before_store,
            settings=settings or Settings(),
            reembed=reembed,
        )
        self._shared_as: object = None
        weakref.finalize(self, _close_abandoned, self._engine).atexit = False

    @classmethod
    def shared(cls, location: str | os.PathLike[str], llm: LLM | str | None = None, **options: Any) -> "AgenticMemory":
        """This process's open memory with these arguments, opened if need be, so that asking per request is cheap.

        Takes the constructor's arguments and compares them with ==. ":memory:" is never shared.
        """
        if location == IN_MEMORY:
            return cls(location, llm, **options)
        folder = folder_at(location)
        where = folder.expanduser().resolve() if folder else location
        defaults = (cls.__init__.__kwdefaults__ or {}) | {"settings": Settings()}
        key = (where, llm, defaults | {name: value for name, value in options.items() if value is not None})
        with _sharing:
            memory = next((each for each in _shared if each._shared_as == key and each._engine.db.usable), None)
            if memory is None:
                memory = cls(location, llm, **options)
                _shared.add(memory)
                memory._shared_as = key
            _recently_shared[memory] = None
            return memory

    def __repr__(self) -> str:
        return f"AgenticMemory({self._engine.db.label!r})"

    def scope(self, id: str) -> "Scope[AgenticMemory]":
        """The memory of one user, team or agent. Any string will do, and nothing crosses scopes."""
        return Scope(self, self._engine, parse(Name, id, "the scope id"))

    def scopes(self) -> Iterator[str]:
        """The ids of the scopes that hold anything, read in pages."""
        yield from self._engine.db.scope_names()  # a generator of its own keeps this memory open meanwhile

    def import_file(
        self,
        path: str | os.PathLike[str],
        *,
        split_by: str,
        project: str | None = None,
        date_order: DateOrder | None = None,
        encoding: str | None = None,
    ) -> dict[str, Imported]:
        """Import a file of several users, each entry into the scope that its field `split_by` names."""
        choices = Choices(
            split_by=parse(Name, split_by, "split_by"), project=project, date_order=date_order, encoding=encoding
        )
        return importing.import_file(self._engine.writer, None, path, choices)

    def count_tokens(self, text: str) -> int:
        """The tokens of `text`, as this memory's budgets count them."""
        return self._engine.count(text)

    def mask(self, value: T) -> T:
        """A text or JSON value with its credentials masked as this memory masks them, for logs and traces."""
        masked: T = self._engine.db.mask(value)
        return masked

    def flush(self, timeout: float | None = None) -> Backlog:
        """Run or wait for the queued work, and say what remains. Retries that are not yet due stay queued."""
        return self._engine.flush(None, timeout)

    def stats(self) -> Stats:
        return queue.stats(self._engine.db, None)

    def failures(self) -> list[Job]:
        """The jobs that have gone wrong: those that wait for a retry, and those that have failed for good."""
        return queue.troubled_jobs(self._engine.db)

    def retry_failed(self) -> int:
        """Make every job in `failures` due now, with fresh attempts. Returns their number."""
        self._engine.worker.resume()
        return queue.retry_now(self._engine.db)

    @checked
    def erase(self, ids: Names, *, dry_run: bool = False) -> Erased:
        """Forget these scopes, as `Scope.erase` does, with one rewrite of a SQLite store's file for them all."""
        for scope in () if dry_run else ids:
            self._engine.temporary_chats.drop(scope)
        return purge.erase_many(self._engine.db, self._engine.indexes, ids, dry_run=dry_run)

    def prune(
        self, *, before: When, dry_run: bool = False, progress: Callable[[int, int], object] | None = None
    ) -> Pruned:
        """Remove what was said before this time in every scope, and what was derived from it, with one rewrite.

        Documents, saved values and the application's own facts and blocks stay, as does a fact that a newer message
        repeats. `progress(done, total)` is called after each scope.
        """
        moment = parse(Moment, before, "before")
        return prune.prune(self._engine.vectors, self._engine.count, moment, dry_run=dry_run, progress=progress)

    @checked
    def merge(self, guest: Name, *, into: Name) -> Merged:
        """Move the whole scope `guest` into another, in one transaction. What clashes gets a new name."""
        merged = merge.merge(self._engine.vectors, self._engine.count, guest, into)
        self._engine.temporary_chats.drop(guest)
        return merged

    def compact(self) -> list[str]:
        """Clear the bytes that `forget` reported as pending. Returns the reasons why any still remain."""
        return purge.compact(self._engine.db, self._engine.indexes)

    def copy_to(self, location: str | os.PathLike[str]) -> None:
        """Copy one snapshot of this store, while it is in use, into a new folder or an empty PostgreSQL database."""
        copying.copy(self._engine.db, location)

    def close(self) -> None:
        """Hand back the jobs in progress without waiting for them. The next opening resumes them."""
        self._engine.close()

    aimport_file = awaitable(import_file)
    aflush = awaitable(flush)
    astats = awaitable(stats)
    aerase = awaitable(erase)
    aprune = awaitable(prune)
    amerge = awaitable(merge)
    acompact = awaitable(compact)
    acopy_to = awaitable(copy_to)
    aclose = awaitable(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


def _close_abandoned(engine: Engine) -> None:
    """Closes a memory that nothing refers to any more.

    The garbage collector may call this while its thread holds a lock that closing needs, so another thread closes.
    """
    if engine.db.closed:
        return
    closing = threading.Lock()
    closing.acquire()

    def close() -> None:
        try:
            engine.close()
        finally:
            closing.release()

    with suppress(RuntimeError):  # the process is exiting, which closes every engine
        _thread.start_new_thread(close, ())  # `threading` would take locks of its own
        closing.acquire(timeout=_SECONDS_TO_CLOSE)


_sharing = threading.RLock()
_shared: weakref.WeakSet[AgenticMemory] = weakref.WeakSet()
# Keeps an engine, and so its background work, alive between the requests that use it.
_recently_shared: LRUCache[AgenticMemory, None] = LRUCache(_SHARED_KEPT_OPEN)
