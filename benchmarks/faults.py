"""A bounded fault run on SQLite and on PostgreSQL, and throughput by the number of workers.

Four writers and two workers share a store while they are killed at random, the servers crash and restart, and a third
of the model's calls time out or return junk. Then `crashes` kills processes that forget, merge or migrate, and
`recovery` restores and interrupts. It exits non-zero if any promise is broken.
"""

import argparse
import logging
import multiprocessing
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from amem import AgenticMemory, Settings, StorageError
from amem.storage import queue
from amem.testing import AnalysisPrompt, HashingEmbedder, ScriptedLLM
from benchmarks.crashes import crash_run
from benchmarks.recovery import interrupt_run, restore_run
from benchmarks.servers import Chroma, Postgres, Server

WRITERS = 4
# Two, so that one can take over the other's jobs.
WORKERS = 2
SCOPES = 24
# Of each server.
RESTARTS = 2
MODEL_SECONDS = 0.2
DEADLINE_SECONDS = 600
# With a third of the calls failing, the default six attempts would leave about one job in 700 to be retried by hand.
PATIENT = Settings(max_attempts=30, retry_delay=0.01, chroma_min_notes=0)

# A killed worker's lease is waited out, which at its usual length would be most of the run.
queue.LEASE_SECONDS = 3.0

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["benchmarks.crashes", "benchmarks.recovery", "chromadb"])


def open_store(location: str, **options: Any) -> AgenticMemory:
    logging.disable(logging.ERROR)  # the faults are deliberate
    return until_stored(lambda: AgenticMemory(location, embedder=HashingEmbedder(64), **options))


def until_stored(action: Callable[[], Any]) -> Any:
    for _ in range(300):
        with suppress(StorageError):
            return action()
        time.sleep(0.2)
    return action()


def scope_of(number: int) -> str:
    return f"scope{number // 20 % SCOPES}"


def text_of(number: int) -> str:
    return f"{scope_of(number)} topic{number % 7} item{number}"


def unreliable_model(prompt: str) -> str:
    luck = random.random()
    if luck < 1 / 6:
        raise TimeoutError
    shown = AnalysisPrompt.read(prompt)
    if luck < 1 / 3 or not shown:
        return '{"1": {"keywords": ["cut o'
    others = [*shown.earlier, *shown.new]
    # Copying a shown note's scope into the tags makes any prompt that crossed scopes visible afterward.
    tags = sorted({text.split()[0] for text in (shown.earlier | shown.new).values()})
    notes = {number: {"links": random.choices(others, k=2), "tags": tags} for number in shown.new}
    return shown.reply(dict(notes), {random.choice(others): {"context": f"Evolved {random.random()}"}})


def acknowledged(log: Path) -> list[str]:
    return log.read_text().split("\n")[:-1]


def write(location: str, index: str, numbers: range, log: Path) -> None:
    memory = open_store(location, llm=unreliable_model, index=index, worker=False, settings=PATIENT)
    with log.open("a", buffering=1) as acknowledgments:
        for number in numbers[len(acknowledged(log)) :]:
            scope = memory.scope(scope_of(number))
            note = until_stored(lambda: scope.add(text_of(number), key=str(number)))  # noqa: B023
            acknowledgments.write(f"{note.id}\n")
            if number % 25 == 0:
                hits = until_stored(lambda: scope.search(f"item{number}"))  # noqa: B023
                assert hits[0].note.id == note.id, "an acknowledged note was not found"


def work(location: str, index: str) -> None:
    with open_store(location, llm=unreliable_model, index=index, settings=PATIENT):
        time.sleep(DEADLINE_SECONDS)


def start(target: Callable[..., None], *arguments: object) -> BaseProcess:
    process = processes.Process(target=target, args=arguments, daemon=True)
    process.start()
    return process


def wait_until(condition: Callable[[], bool], poll: float = 0.05) -> None:
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("the run did not finish in time")
        time.sleep(poll)


def fault_run(location: str, servers: list[Server], notes: int, kills: int, scratch: Path) -> bool:
    index, rng, began = servers[0].url, random.Random(0), time.monotonic()
    logs = [scratch / f"writer{number}.log" for number in range(WRITERS)]
    for log in logs:
        log.write_text("")
    roles: list[tuple[Any, ...]] = [(write, location, index, range(n, notes, WRITERS), logs[n]) for n in range(WRITERS)]
    roles += [(work, location, index)] * WORKERS
    running = [start(*role) for role in roles]

    def has_stored(count: float) -> bool:
        if any(process.exitcode for process in running):
            sys.exit("a process failed by itself")
        return sum(len(acknowledged(log)) for log in logs) >= count

    faults: list[Server | None] = [*[None] * kills, *servers * RESTARTS]
    rng.shuffle(faults)
    for step, server in enumerate(faults, 1):
        wait_until(lambda: has_stored(notes * step / (len(faults) + 1)))  # noqa: B023
        if server:
            with server.stopped():
                time.sleep(1)
        else:
            victim = rng.choice([number for number, process in enumerate(running) if process.is_alive()])
            running[victim].kill()
            running[victim].join()
            running[victim] = start(*roles[victim])
    wait_until(lambda: has_stored(notes))
    with open_store(location, worker=False) as memory:
        wait_until(lambda: memory.stats().waiting == 0, poll=1)
        stop(running)
        broken, stats = audit(memory, [id for log in logs for id in acknowledged(log)]), memory.stats()
    print(
        f"{stats.notes} notes in {stats.scopes} scopes, {kills} kills, {len(faults) - kills} server restarts, "
        f"{stats.llm_failures} of {stats.llm_calls} model calls failed, {time.monotonic() - began:.0f} s: {broken}"
    )
    return not any(broken.values())


def stop(running: list[BaseProcess]) -> None:
    for process in running:
        process.kill()
        process.join()


def audit(memory: AgenticMemory, ids: list[str]) -> dict[str, int]:
    notes = {note.id: note for name in memory.scopes() for note in memory.scope(name).notes()}
    links = [(note, notes.get(other)) for note in notes.values() for other in note.links]
    return {
        "lost": len(set(ids) - notes.keys()),
        "doubled": sum(count - 1 for count in Counter(note.content for note in notes.values()).values()),
        "crossed": sum({note.content.split()[0], *note.tags} != {note.scope} for note in notes.values()),
        "one-way links": sum(other is None or note.id not in other.links for note, other in links),
        "unanalyzed": sum(not note.context for note in notes.values()) + memory.stats().failed,
    }


def slow_model(prompt: str) -> str:
    time.sleep(MODEL_SECONDS)
    return ScriptedLLM()(prompt)


def drain(location: str, ready: Any) -> None:
    open_store(":memory:", llm=ScriptedLLM()).scope("warm-up").add("loads the tokenizer")
    ready.wait()
    with open_store(location, llm=slow_model, settings=Settings(concurrency=1)):
        time.sleep(DEADLINE_SECONDS)


def throughput(location: str) -> None:
    rates = {}
    with open_store(location, llm=slow_model, worker=False) as memory:
        for workers in (1, 2, 4):
            for scope in range(SCOPES):
                memory.scope(f"{workers} workers {scope}").add_many(text_of(number) for number in range(16))
            ready = processes.Barrier(workers + 1)
            running = [start(drain, location, ready) for _ in range(workers)]
            ready.wait()
            began = time.monotonic()
            wait_until(lambda: memory.stats().waiting == 0, poll=0.1)
            rates[workers] = SCOPES * 16 / (time.monotonic() - began)
            stop(running)
    print(", ".join(f"{n} workers: {rate:.0f} notes/s ({rate / rates[1]:.2f}x)" for n, rate in rates.items()))


@contextmanager
def store(backend: str) -> Iterator[tuple[str, list[Server], Path]]:
    with tempfile.TemporaryDirectory() as scratch:
        if backend == "SQLite":
            yield str(Path(scratch, "memory")), [], Path(scratch)
        else:
            with Postgres() as postgres:
                yield postgres.url, [postgres], Path(scratch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--notes", type=int, default=2000)
    parser.add_argument("--kills", type=int, default=20, help="of writers and workers")
    parser.add_argument("--crashes", type=int, default=6, help="kills during each operation, such as prune")
    parser.add_argument("--interrupts", type=int, default=1000, help="half on each backend")
    parser.add_argument("--skip-throughput", action="store_true")
    options = parser.parse_args()
    held = True
    for backend in ("SQLite", "PostgreSQL"):
        print(backend, flush=True)
        with store(backend) as (location, servers, scratch), Chroma() as chroma:
            held &= fault_run(location, [chroma, *servers], options.notes, options.kills, scratch)
        with store(backend) as (location, servers, scratch):
            held &= crash_run(scratch, location if servers else None, options.crashes)
            held &= interrupt_run(location, options.interrupts // 2)
        if backend == "PostgreSQL":
            with Postgres() as postgres:
                held &= restore_run(postgres)
        if not options.skip_throughput:
            with store(backend) as (location, _, _):
                throughput(location)
    sys.exit(0 if held else 1)


if __name__ == "__main__":
    main()
