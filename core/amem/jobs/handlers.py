"""Which job runs next in a leased scope, and what runs it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from amem.conversation import overflow
from amem.errors import StorageError
from amem.jobs.task import StaleTaskError, Task
from amem.notes import documents, enrichment, vectors
from amem.storage import queue
from amem.storage.rows import JobKind, JobRow

if TYPE_CHECKING:
    from amem.engine import Engine


def _embed(task: Task, jobs: Sequence[JobRow]) -> None:
    with task.engine.db.read(task.scope) as data:
        notes = data.notes.find(id__in=[job.target for job in jobs])
    vectors.embed_and_store(task.engine, task.scope, notes)
    with task.commit() as data:
        task.finish(data, jobs)


# In order of urgency, each with the most jobs that it takes at once.
_HANDLERS: list[tuple[JobKind, int, Callable[[Task, Sequence[JobRow]], None]]] = [
    ("embed", vectors.EMBED_BATCH, _embed),
    ("summarize", 1, overflow.summarize_evicted),
    ("analyze", enrichment.LOCAL_BATCH, enrichment.run),
    ("gist", 1, documents.write_gist),
]


def run_next(engine: "Engine", scope: str, token: str, claim: queue.Claim) -> None:
    with engine.db.read(scope) as data:
        task = Task(engine, scope, token, data.scope.epoch, with_llm=claim.with_llm)
        batches = ((queue.ready(data, claim, kind, limit), handler) for kind, limit, handler in _HANDLERS)
        jobs, handler = next(((jobs, handler) for jobs, handler in batches if jobs), ([], None))
    if handler is None:
        return
    task.jobs = jobs
    with suppress(StaleTaskError):
        try:
            handler(task, jobs)
        except (StaleTaskError, StorageError):
            raise
        except Exception as error:
            with task.commit() as data:
                task.fail(data, task.jobs, error)
