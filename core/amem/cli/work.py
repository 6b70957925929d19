"""`amem worker`, `jobs`, `enrich` and `reembed`."""

import signal
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Annotated

import typer

from amem.cli import backlog
from amem.cli.common import (
    AnyScopeOption,
    EmbedderOption,
    IndexOption,
    JsonOption,
    LLMOption,
    MemoryOption,
    open_memory,
    progress,
)
from amem.cli.options import WaitOption
from amem.cli.output import counted, flat, logger, logging_live, say, say_json
from amem.cli.reading import existing_scope
from amem.errors import AmemError, InvalidInputError
from amem.memory import AgenticMemory
from amem.settings import Settings
from amem.types import Backlog
from amem.viewer.administration import Administration

_POLL_SECONDS = 0.2


def worker(
    memory: MemoryOption,
    concurrency: Annotated[
        int, typer.Option(min=1, help="The most scopes and model calls to work on at once.")
    ] = Settings.concurrency,
    drain: Annotated[bool, typer.Option("--drain", help="Exit once the queue is empty.")] = False,
    llm: LLMOption = None,
    embedder: EmbedderOption = None,
    index: IndexOption = "exact",
) -> None:
    """Run queued jobs apart from the application, until SIGTERM or Ctrl-C."""
    with logging_live(), _stop_requests() as stop:
        # A model that does not load would use up the attempts of every job.
        with open_memory(memory, llm=llm, embedder=embedder, index=index, create=not drain) as checked:
            Administration(checked).check_embedder()
        settings = Settings(concurrency=concurrency)
        with open_memory(memory, llm=llm, embedder=embedder, index=index, worker=True, settings=settings) as opened:
            admin = Administration(opened)
            logger.info("working on %s with %s, %d at a time", admin.label, llm or "no LLM", concurrency)
            while not stop and not (drain and admin.is_drained()):
                time.sleep(_POLL_SECONDS)
            if not stop:
                opened.flush()  # hands the last vectors to a Chroma index
                _require_empty(opened, has_llm=llm is not None)
        logger.info("stopped; any jobs in progress are handed back" if stop else "the queue is empty")


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """The signals received. A handler may interrupt any lock, so it takes none."""
    received: list[int] = []
    earlier = {
        each: signal.signal(each, lambda number, _: received.append(number)) for each in (signal.SIGTERM, signal.SIGINT)
    }
    try:
        yield received
    finally:
        for each, handler in earlier.items():
            signal.signal(each, handler)


def _require_empty(memory: AgenticMemory, *, has_llm: bool) -> None:
    left = Administration(memory).backlog()
    if left.waiting and not has_llm:
        raise AmemError(f"{counted(left.waiting, 'job')} left for a worker with a model; give --llm")
    _require_no_trouble(memory, None, left)


def _require_no_trouble(memory: AgenticMemory, scope: str | None, left: Backlog) -> None:
    if errors := Counter(job.error for job in memory.failures() if scope in (None, job.scope)):
        raise AmemError(
            f"{counted(left.waiting + left.failed, 'job')} did not finish ({errors.most_common(1)[0][0]}); "
            "see `amem jobs`"
        )


def jobs(
    memory: MemoryOption,
    retry: Annotated[bool, typer.Option("--retry", help="Make them due now, with fresh attempts.")] = False,
    as_json: JsonOption = False,
) -> None:
    """List the jobs that have gone wrong, or queue them again."""
    with open_memory(memory, needs_vectors=False) as opened:
        troubled = opened.failures()
        retried = opened.retry_failed() if retry else 0
        left = Administration(opened).backlog()
    if as_json:
        say_json({"failures": troubled, "retried": retried, **asdict(left)})
    elif retry:
        say(f"Queued {counted(retried, 'job')} again. {backlog.remaining(left)}".strip())
    else:
        for job in troubled:
            state = f"{'failed' if job.failed else 'retrying'} after {counted(job.attempts, 'attempt')}"
            say(f"{flat(job.scope)}  {job.kind} {job.target}  {state}: {flat(job.error)}")
        say(f"{left.failed:,} failed, {left.waiting:,} waiting.")


def enrich(
    memory: MemoryOption,
    scope: AnyScopeOption = None,
    wait: WaitOption = True,
    llm: LLMOption = None,
    embedder: EmbedderOption = None,
    index: IndexOption = "exact",
    as_json: JsonOption = False,
) -> None:
    """Have a model analyze the notes, gists and summaries that were stored without one."""
    if wait and llm is None:
        raise InvalidInputError("enriching needs a model: give --llm, or --no-wait to leave the work to a worker")
    with open_memory(memory, llm=llm, embedder=embedder, index=index, needs_vectors=wait) as opened:
        chosen = map(opened.scope, opened.scopes()) if scope is None else [existing_scope(opened, scope)]
        queued = sum(each.enrich() for each in chosen)
        left = backlog.finish(opened, scope) if wait else Administration(opened).backlog(scope)
        if wait:
            _require_no_trouble(opened, scope, left)
    if as_json:
        say_json({"queued": queued, **asdict(left)})
    else:
        say(f"{'Enriched' if wait else 'Queued'} {counted(queued, 'item')}. {backlog.remaining(left)}".strip())


def reembed(
    memory: MemoryOption,
    embedder: Annotated[
        str,
        typer.Option(envvar="AMEM_EMBEDDER", help="The new model: a sentence-transformers name or folder."),
    ],
    wait: WaitOption = True,
    index: IndexOption = "exact",
    as_json: JsonOption = False,
) -> None:
    """Move a store to another embedding model, and embed every note again."""
    with open_memory(memory, needs_vectors=False) as unchanged:
        before = Administration(unchanged).stored_embedder()
    with progress("Loading the model"):
        opened = open_memory(memory, embedder=embedder, index=index, reembed=True)
    with opened:
        admin = Administration(opened)
        queued = opened.stats().notes if admin.stored_embedder() != before else 0
        left, name = backlog.finish(opened, None, wait=wait), admin.embedder_name
    if as_json:
        say_json({"embedder": name, "queued": queued, **asdict(left)})
        return
    verb = "Embedded" if wait else "Queued"
    done = f"{verb} {counted(queued, 'note')} for" if queued else "The store already uses"
    say(f"{done} {name}. {backlog.remaining(left)}".strip())
