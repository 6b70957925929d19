"""The table of job handlers, and which job runs next in a leased scope."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from amem.conversation import overflow
from amem.errors import StorageError
from amem.extraction import embedding, enrichment, gists
from amem.extraction.task import StaleTaskError, Task
from amem.indexes.vectors import EMBED_BATCH, Vectors
from amem.storage.rows import JobKind


@dataclass(frozen=True)
class Handler:
    kind: JobKind
    #: The most jobs that it takes at once.
    batch: int
    run: Callable[[Task], None]


def handlers(vectors: Vectors) -> Sequence[Handler]:
    """In order of urgency."""
    return [
        Handler("embed", EMBED_BATCH, partial(_embed, vectors=vectors)),
        Handler("summarize", 1, partial(overflow.summarize_evicted, vectorizer=vectors.vectorizer)),
        Handler("analyze", enrichment.LOCAL_BATCH, partial(enrichment.run, vectors=vectors)),
        Handler("gist", 1, partial(gists.write, vectorizer=vectors.vectorizer)),
    ]


def run(handler: Handler, task: Task) -> None:
    """An error is charged to the task's jobs, unless it is the store's."""
    with suppress(StaleTaskError):
        try:
            handler.run(task)
        except (StaleTaskError, StorageError):
            raise
        except Exception as error:
            with task.commit() as data:
                task.fail(data, task.jobs, error)


def _embed(task: Task, vectors: Vectors) -> None:
    with task.db.read(task.scope) as data:
        notes = data.notes.find(id__in=[job.target for job in task.jobs])
    refused = vectors.embed_and_store(task.scope, notes)
    refused |= embedding.embed(vectors, task.scope, [job.target for job in task.jobs])
    with task.commit() as data:
        task.finish(data, [job for job in task.jobs if job.target not in refused])
        for job in task.jobs:
            if job.target in refused:
                task.fail(data, [job], refused[job.target])
