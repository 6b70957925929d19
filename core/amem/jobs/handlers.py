"""The table of job handlers, and which job runs next in a leased scope."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from amem.conversation import summary
from amem.errors import EmbedderError, EmbedderMismatchError, StorageError
from amem.extraction import documents, enrichment
from amem.extraction.task import StaleTaskError, Task
from amem.indexes.vectorizer import EmbedderOutageError
from amem.indexes.vectors import EMBED_BATCH, Vectors
from amem.storage.rows import JobKind

THREAD_NAME = "amem-worker"


@dataclass(frozen=True)
class Handler:
    kind: JobKind
    #: The most jobs that it takes at once.
    batch: int
    run: Callable[[Task], None]


def handlers(vectors: Vectors) -> Sequence[Handler]:
    """The handler of each kind of job, most urgent first."""
    return [
        Handler("embed", EMBED_BATCH, partial(_embed, vectors=vectors)),
        Handler("summarize", 1, partial(summary.summarize_evicted, vectorizer=vectors.vectorizer)),
        Handler("analyze", enrichment.LOCAL_BATCH, partial(enrichment.run, vectors=vectors)),
        Handler("gist", 1, partial(documents.write_gist, vectorizer=vectors.vectorizer)),
    ]


def run(handler: Handler, task: Task, vectors: Vectors) -> None:
    """Run a handler on a task, and record any error on the task's jobs. A `StorageError` is raised instead."""
    with suppress(StaleTaskError):
        try:
            handler.run(task)
        except (StaleTaskError, StorageError):
            raise
        except BaseException as error:
            # In the background, SystemExit from the application's embedder would end the thread without a word.
            if not (isinstance(error, Exception) or in_background()):
                raise
            cause = _outage_or(error, vectors) if isinstance(error, EmbedderError) else error
            with task.commit() as data:
                task.fail(data, task.jobs, cause)


def in_background() -> bool:
    """Whether this thread does background work, as opposed to a call of the application's."""
    return threading.current_thread().name == THREAD_NAME


def _outage_or(error: EmbedderError, vectors: Vectors) -> EmbedderError:
    """An outage error if the embedder is not the store's or fails on a harmless text too, and otherwise `error`."""
    if isinstance(error, EmbedderOutageError | EmbedderMismatchError):
        return EmbedderOutageError(str(error))
    try:
        vectors.vectorizer.require_working()
    except EmbedderOutageError as outage:
        return outage
    return error


def _embed(task: Task, vectors: Vectors) -> None:
    with task.db.read(task.scope) as data:
        notes = data.notes.find(id__in=[job.target for job in task.jobs])
    refused = vectors.embed_notes(task.scope, notes)
    refused |= vectors.embed_facts(task.scope, [job.target for job in task.jobs])
    with task.commit() as data:
        task.finish(data, [job for job in task.jobs if job.target not in refused])
        for job in task.jobs:
            if job.target in refused:
                task.fail(data, [job], refused[job.target])
