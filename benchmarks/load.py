"""What one user's work costs the others, and a first recall, as ratios from one run, on SQLite and on PostgreSQL."""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import count, cycle
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import insert

from amem import AgenticMemory, Embedder, Scope
from amem.jobs.leases import Leases
from amem.storage import queue, schema
from amem.storage.database import Database
from amem.storage.rows import JobRow, ScopeRow, digest
from amem.storage.scoped import column_names, in_pages
from amem.testing import HashingEmbedder
from amem.text.tokens import sentences
from benchmarks.servers import Postgres
from benchmarks.workload import Workload, against, in_a_new_process, median_ms, steady_ms

Results = Iterator[tuple[str, str]]

BACKENDS = ("sqlite", "postgres")
BYSTANDER_NOTES = 1000
WAITING_WRITES = 50
IDLE_SECONDS = 4
SECONDS_BETWEEN_RECALLS = 0.01
#: Short loads are repeated, so that a 99th percentile means something.
LEAST_RECALLS = 200
TAKES = 200
IMPORTED_NOTES = 10_000


@contextmanager
def store(backend: str) -> Iterator[str]:
    with ExitStack() as stack:
        if backend == "postgres":
            yield stack.enter_context(Postgres()).url
        else:
            yield stack.enter_context(tempfile.TemporaryDirectory())


def add_scopes(db: Database, numbers: range, *, busy: bool) -> None:
    """Straight into the tables, since a transaction for each would take minutes."""
    job = JobRow(kind="analyze", target="note", seq=1, needs_llm=False, queued_at=0, due_at=0)
    for page in in_pages(numbers, 5000):
        scopes = [ScopeRow(pk=int(digest(str(n))[:15], 16), digest=digest(str(n)), name=str(n)) for n in page]
        with db.transaction(write=True) as connection:
            connection.execute(insert(schema.scopes), [fields(scope) for scope in scopes])
            if busy:
                connection.execute(insert(schema.jobs), [fields(job) | {"scope": scope.pk} for scope in scopes])


def fields(row: object) -> dict[str, object]:
    return {name: getattr(row, name) for name in column_names(type(row))}


def take_ms(db: Database) -> float:
    leases, times = Leases(db), []
    for _ in range(TAKES):
        began = time.perf_counter()
        token = leases.take(queue.Claim(with_llm=True))
        times.append(time.perf_counter() - began)
        assert token, "a ready job was not found"
        with leases.holding(token):
            pass
    return 1000 * statistics.median(times)


def jobs(backend: str) -> Results:
    for busy, which in ((False, "ten of them"), (True, "all")):
        with store(backend) as location, closing(Database(location)) as db:
            add_scopes(db, range(10), busy=True)
            add_scopes(db, range(10, 1000), busy=busy)
            few = take_ms(db)
            add_scopes(db, range(1000, 100_000), busy=busy)
            yield f"taking a job among 100,000 scopes, {which} with jobs, against 1,000", against(take_ms(db), few)


async def recall_ms_during(work: Awaitable[object], bystander: Scope, queries: Iterator[str]) -> list[float]:
    running, times = asyncio.ensure_future(work), []
    while not running.done():
        began = time.perf_counter()
        await bystander.arecall(next(queries))
        times.append(1000 * (time.perf_counter() - began))
        await asyncio.sleep(SECONDS_BETWEEN_RECALLS)
    await running
    return times


async def writes_waiting(busy: Scope, location: str) -> None:
    """They wait for a transaction that stands for another process's, and then all go through."""
    with closing(Database(location)) as other, other.write(busy.id):
        writes = asyncio.gather(*(busy.aadd(f"Waiting note {number}") for number in range(WAITING_WRITES)))
        await asyncio.sleep(1)
    await writes


def short_notes(load: Workload, notes: int, seed: int) -> list[dict[str, Any]]:
    return [item | {"text": sentences(item["text"])[0]} for item in load.items(notes, seed)]


def neighbors(backend: str, load: Workload, notes: int, embedder: Embedder | None) -> Results:
    with (
        store(backend) as location,
        tempfile.TemporaryDirectory() as scratch,
        AgenticMemory(location, embedder=embedder) as memory,
    ):
        bystander, busy = memory.scope("bystander"), memory.scope("busy")
        bystander.add_many(short_notes(load, BYSTANDER_NOTES, seed=0))
        bystander.flush()
        # Numbered, so that no cache of query vectors flatters a result.
        queries = (f"{query} {number}" for query, number in zip(cycle(load.queries(0, 700)), count()))

        def during(work: Callable[[], Awaitable[object]]) -> list[float]:
            return asyncio.run(recall_ms_during(work(), bystander, queries))

        during(lambda: asyncio.sleep(1))
        idle = np.percentile(during(lambda: asyncio.sleep(IDLE_SECONDS)), 99)

        def result(doing: str, times: list[float]) -> tuple[str, str]:
            figure = f"{against(np.percentile(times, 99), idle)}, of {len(times):,} recalls"
            return f"another user's recall, 99th percentile, while one {doing}, against idle", figure

        file, items = Path(scratch, "notes.jsonl"), short_notes(load, notes, seed=1)
        file.write_text("".join(json.dumps(item, default=str) + "\n" for item in items), encoding="utf-8")
        yield result(f"imports {notes:,} notes", during(lambda: busy.aimport_file(file)))
        yield result("has them linked in the background", during(busy.aflush))
        times: list[float] = []
        while len(times) < LEAST_RECALLS:
            times += during(lambda: writes_waiting(busy, location))
        yield result(f"has {WAITING_WRITES} writes waiting", times)
        yield result("erases them", during(busy.aerase))


def timed_recalls(location: str, load: Workload) -> tuple[float, float]:
    with AgenticMemory(location) as memory:
        memory.scope("warm-up").add("Loads the model, which is no part of the figure")
        recall = memory.scope("bench").recall
        return median_ms(recall, load.queries(0, 1)), steady_ms(recall, load, 50)


def start(backend: str, load: Workload) -> Results:
    with store(backend) as location:
        with AgenticMemory(location, embedder=load.filler) as memory:
            memory.scope("bench").add_many(load.items(IMPORTED_NOTES))
            memory.flush()
        firsts, steadies = zip(*(in_a_new_process(timed_recalls, location, load) for _ in range(3)), strict=True)
    figure = against(statistics.median(firsts), statistics.median(steadies))
    yield f"a process's first recall after a plain import of {IMPORTED_NOTES:,} notes, against a steady one", figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a LoCoMo file to take the text from")
    parser.add_argument("--only", choices=("jobs", "start", "model", "hashing"), action="append")
    parser.add_argument("--backend", choices=BACKENDS, action="append")
    parser.add_argument("--notes", type=int, default=15_000, help="the size of the import")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        load = Workload(options.data, Path(work))
        benchmarks: dict[str, Callable[[str], Results]] = {
            "jobs": jobs,
            "start": lambda backend: start(backend, load),
            "model": lambda backend: neighbors(backend, load, options.notes, None),
            # With no model to wait for, an idle recall is far shorter and an import is all Python: the harder case.
            "hashing": lambda backend: neighbors(backend, load, options.notes, HashingEmbedder()),
        }
        for backend in options.backend or BACKENDS:
            for name in options.only or benchmarks:
                for what, figure in benchmarks[name](backend):
                    print(f"{backend}, {name}: {what}: {figure}", flush=True)


if __name__ == "__main__":
    main()
