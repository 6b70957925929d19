"""The commands that run and look after a store: the MCP server, the queue and copies."""

import signal
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from amem._support.files import DATABASE_FILE, folder_at, is_url
from amem._support.validation import Name, parse
from amem.cli.opening import existing_scope, finish, open_memory, remaining
from amem.cli.options import (
    AnyScopeOption,
    EmbedderOption,
    IndexOption,
    JsonOption,
    LLMOption,
    MemoryOption,
    ProjectOption,
    ScopeOption,
    WaitOption,
)
from amem.cli.output import counted, flat, logger, logging_live, progress, say, say_json, say_result
from amem.errors import AmemError, InvalidInputError, MissingExtraError
from amem.memory import AgenticMemory
from amem.settings import Settings
from amem.storage import queue
from amem.storage.database import Database
from amem.types import Backlog
from amem.viewer.administration import Administration

_POLL_SECONDS = 0.2


def mcp(
    memory: MemoryOption,
    scope: ScopeOption,
    forget: Annotated[bool, typer.Option("--forget", help="Also offer the tool that forgets.")] = False,
    project: ProjectOption = None,
    llm: LLMOption = None,
    embedder: EmbedderOption = None,
    index: IndexOption = "exact",
) -> None:
    """Serve one scope's memory tools to an MCP client, on standard input and output."""
    if not find_spec("mcp"):
        raise MissingExtraError.naming("mcp", "amem mcp")
    from amem.mcp.server import serve_stdio

    parse(Name, scope, "the scope id")
    parse(Name | None, project, "project")
    with (
        logging_live(),
        open_memory(memory, llm=llm, embedder=embedder, index=index, create=True, worker=True) as opened,
    ):
        serve_stdio(opened.scope(scope), forget=forget, project=project)


def worker(
    memory: MemoryOption,
    concurrency: Annotated[
        int, typer.Option(min=1, help="The most scopes and model calls to work on at once.")
    ] = Settings.concurrency,
    retention_days: Annotated[
        int | None, typer.Option(help="Keep pruning the conversations that are older than this.")
    ] = None,
    drain: Annotated[bool, typer.Option("--drain", help="Exit once the queue is empty.")] = False,
    llm: LLMOption = None,
    embedder: EmbedderOption = None,
    index: IndexOption = "exact",
) -> None:
    """Run queued jobs apart from the application, until SIGTERM or Ctrl-C."""
    settings = Settings(concurrency=concurrency, retention_days=retention_days)
    with logging_live(), _stop_requests() as stop:
        # An embedder that does not load is an error here, before any job is claimed.
        with open_memory(memory, llm=llm, embedder=embedder, index=index, create=not drain) as checked:
            Administration(checked).check_embedder()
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
    """Catch SIGTERM and SIGINT into the yielded list. It is no Event, since a signal handler must not take a lock."""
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
        say(f"Queued {counted(retried, 'job')} again. {remaining(left)}".strip())
    else:
        for job in troubled:
            state = "failed" if job.failed else "retrying"
            if job.attempts:  # an outage uses up none
                state += f" after {counted(job.attempts, 'attempt')}"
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
        left = finish(opened, scope) if wait else Administration(opened).backlog(scope)
        if wait:
            _require_no_trouble(opened, scope, left)
    text = f"{'Enriched' if wait else 'Queued'} {counted(queued, 'item')}. {remaining(left)}".strip()
    say_result({"queued": queued, **asdict(left)}, text, as_json=as_json)


def reembed(
    memory: MemoryOption,
    embedder: Annotated[str, typer.Option(envvar="AMEM_EMBEDDER", help="The new embedding model's name or folder.")],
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
        left, name = finish(opened, None, wait=wait), admin.embedder_name
    verb = "Embedded" if wait else "Queued"
    done = f"{verb} {counted(queued, 'note')} for" if queued else "The store already uses"
    result = {"embedder": name, "queued": queued, **asdict(left)}
    say_result(result, f"{done} {name}. {remaining(left)}".strip(), as_json=as_json)


def backup(
    destination: Annotated[str, typer.Argument(help="A new or empty folder.")],
    memory: MemoryOption,
    as_json: JsonOption = False,
) -> None:
    """Copy a store, while it is in use, to a new folder."""
    if folder_at(destination) is None:
        raise InvalidInputError("a backup goes to a folder; `amem migrate` copies to PostgreSQL")
    if (Path(destination).expanduser() / DATABASE_FILE).exists():
        raise InvalidInputError(f"{destination} already holds a memory; back up to a new folder")
    _copy(memory, destination, as_json=as_json)


def migrate(
    destination: Annotated[str, typer.Argument(help="The postgresql:// URL of an empty database.")],
    memory: MemoryOption,
    as_json: JsonOption = False,
) -> None:
    """Copy a SQLite store to PostgreSQL. The folder stays as it is."""
    if not is_url(destination):
        raise InvalidInputError("the destination must be a postgresql:// URL; `amem backup` copies to a folder")
    _copy(memory, destination, as_json=as_json)


def _copy(source: str, destination: str, *, as_json: bool) -> None:
    with open_memory(source, needs_vectors=False) as opened, progress("Copying"):
        opened.copy_to(destination)
    with closing(Database(destination)) as copy:
        counts = queue.stats(copy, None)
    text = f"Copied {counted(counts.notes, 'note')} in {counted(counts.scopes, 'scope')} to {copy.label}."
    say_result({"destination": copy.label, "scopes": counts.scopes, "notes": counts.notes}, text, as_json=as_json)
