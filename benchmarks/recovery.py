"""Restores under running writers, and interrupts. It is part of `benchmarks.faults`."""

import itertools
import logging
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from amem import AgenticMemory, Note, StorageError
from amem._support.concurrency import start_daemon
from amem.testing import HashingEmbedder
from benchmarks.servers import Postgres

WRITERS = 3
# Enough for the scope's indexes to be saved.
NOTES_BEFORE = 320
NOTES_PER_STAGE = 60
STAGE_SECONDS = 120
LOCK_SECONDS = 10


def open_store(location: str, *, worker: bool) -> AgenticMemory:
    logging.disable(logging.ERROR)  # the faults are deliberate
    return AgenticMemory(location, embedder=HashingEmbedder(64), worker=worker)


def restore_run(server: Postgres) -> bool:
    """Writers with caches of their own go on while the server's files are copied, and later put back."""
    memories = [open_store(server.url, worker=True) for _ in range(WRITERS)]
    memories[0].scope("ada").add_many(f"early item{number}" for number in range(NOTES_BEFORE))
    acknowledged: list[Note] = []
    numbers, done = itertools.count(NOTES_BEFORE), threading.Event()

    def write(memory: AgenticMemory) -> None:
        while not done.is_set():
            try:
                acknowledged.append(note := memory.scope("ada").add(f"late item{next(numbers)}"))
                memory.scope("ada").recall(note.content)
            except StorageError:
                time.sleep(0.1)

    def stage() -> None:
        wanted, deadline = len(acknowledged) + NOTES_PER_STAGE, time.monotonic() + STAGE_SECONDS
        while len(acknowledged) < wanted and time.monotonic() < deadline:
            time.sleep(0.05)

    data, copy = server.folder / "data", server.folder / "copy"
    with ThreadPoolExecutor(WRITERS) as pool:
        writers = [pool.submit(write, memory) for memory in memories]
        try:
            stage()
            with server.stopped():
                subprocess.run(["cp", "-a", data, copy], check=True)  # keeps the owner
            stage()
            with server.stopped():
                shutil.rmtree(data)
                copy.rename(data)
                time.sleep(0.5)  # for the last acknowledgments from before the restore
                restored_at = len(acknowledged)
            stage()
        finally:
            done.set()
        for writer in writers:
            writer.result()
    memories[0].flush()
    memories.append(open_store(server.url, worker=False))
    stored = {note.id for note in memories[-1].scope("ada").notes()}
    undone = [note for note in acknowledged[:restored_at] if note.id not in stored]
    later = acknowledged[restored_at:]
    broken = Counter({"lost": sum(note.id not in stored for note in later), "missed": 0, "found though undone": 0})
    for memory in memories:
        with memory:
            found = {hit.note.id for hit in memory.scope("ada").search("late", k=10_000)}
        broken["missed"] += sum(note.id not in found for note in later)
        broken["found though undone"] += sum(note.id in found for note in undone)
    assert undone and len(later) >= NOTES_PER_STAGE, "the restore undid nothing, or the writers did not go on"
    print(f"a restore undid {len(undone)} notes, and {len(later)} came after it: {dict(broken)}", flush=True)
    return not any(broken.values())


def interrupted(call: Callable[[], object], seconds: float) -> BaseException | None:
    """Runs the call over and over until Ctrl-C's handler raises. Python drops one that falls in a finalizer."""
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        while signal.getitimer(signal.ITIMER_REAL)[0]:
            call()
    except KeyboardInterrupt as interrupt:
        return interrupt
    return None


def interrupt_run(location: str, interrupts: int) -> bool:
    """After each, with its traceback kept as a notebook keeps it, another thread must be able to write and search."""
    rng, tracebacks, acknowledged, held = random.Random(0), [], [], 0
    with open_store(location, worker=False) as memory, open_store(location, worker=False) as peer:

        def go_on(scope: str) -> None:
            acknowledged.extend(each.scope(scope).add("canoe") for each in (peer, memory))
            memory.scope(scope).search("canoe")

        go_on("0")
        handler, hook = signal.signal(signal.SIGALRM, signal.default_int_handler), sys.unraisablehook
        sys.unraisablehook = lambda _dropped: None
        for number in range(interrupts):
            scope = memory.scope(str(number // 20))
            call = (lambda: scope.add("kayak")) if number % 2 else (lambda: scope.recall("kayak"))  # noqa: B023
            tracebacks.append(interrupted(call, rng.uniform(0.0001, 0.01)))
            try:
                start_daemon(partial(go_on, scope.id), "peer").result(LOCK_SECONDS)
            except (StorageError, TimeoutError):
                held += 1
                break
        signal.signal(signal.SIGALRM, handler)
        sys.unraisablehook = hook
        stored = {note.id for name in memory.scopes() for note in memory.scope(name).notes()}
    broken = {"locks left": held, "lost": sum(note.id not in stored for note in acknowledged)}
    print(f"{sum(map(bool, tracebacks))} interrupts: {broken}", flush=True)
    return not any(broken.values())
