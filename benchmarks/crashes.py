"""Kills during `forget`, `erase`, `compact`, `prune`, `merge` and migrations. It is part of `benchmarks.faults`.

After each kill the store must open whole, and must not pass for clean while the secret is in its files.
"""

import json
import multiprocessing
import os
import random
import shutil
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import psycopg
from sqlalchemy import Engine, MetaData, create_engine, event

from amem import AgenticMemory, Message
from amem.storage.database import Database, backend_for
from amem.storage.migrate import run_migrations
from amem.testing import HashingEmbedder, ScriptedLLM

SECRET = "quillfeather"
DOOMED = ("ada", "bo")
INNOCENT = [f"The kiln was fired for batch {number}. " * 20 for number in range(100)]
FORMATS = Path(__file__).parents[1] / "tests" / "formats"
LONG_AGO = "2020-01-01T00:00+00:00"

# A child starts at once, with everything imported, so that the kill falls within the operation.
processes = multiprocessing.get_context("fork")


def load_old_store(file: str | Path, format: str, location: str) -> None:
    """Copy a SQLite store of an earlier format into a new database, which stays in that format."""
    tables, source = MetaData(), create_engine(f"sqlite:///{file}")
    tables.reflect(source)
    with closing(backend_for(location)) as backend, backend.migrating() as target, source.connect() as rows:
        run_migrations(target, format)
        for table in tables.sorted_tables:
            target.execute(table.delete())
            for row in rows.execute(table.select()).mappings():
                target.execute(table.insert(), dict(row))
    source.dispose()


class Stores:
    """Makes stores and copies of them, and reads their files. Without a server's URL they are folders."""

    def __init__(self, scratch: Path, server: str | None) -> None:
        self._scratch, self._server, self._names = scratch, server, count()

    def new(self, copy_of: str | None = None) -> str:
        name = f"crash{next(self._names)}"
        if self._server is None:
            if copy_of:
                shutil.copytree(copy_of, self._scratch / name)
            return str(self._scratch / name)
        with psycopg.connect(self._server, autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name} TEMPLATE {copy_of.rpartition('/')[2] if copy_of else 'template0'}")
        return f"{self._server.rpartition('/')[0]}/{name}"

    def holds_secret(self, location: str) -> bool:
        """Call it with the store closed: closing one of its files would drop this process's locks."""
        if self._server is None:
            return any(SECRET.encode() in file.read_bytes() for file in Path(location).iterdir())
        with psycopg.connect(location, autocommit=True) as admin:
            admin.execute("CHECKPOINT")
            files = "SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class WHERE relfilenode >= 16384"
            return any(SECRET.encode() in content for (content,) in admin.execute(files))

    def released(self, format: str) -> str:
        """A release's fixture. Format 1 gets a secret that was forgotten, and whose bytes it left with no record."""
        location = self.new()
        if self._server is None:
            Path(location).mkdir()
            shutil.copy(FORMATS / format / "amem.db", location)
        else:
            self._load_fixture(location, format)
        if format == "1":
            self.leave_stale_copy(location)
        return location

    def leave_stale_copy(self, location: str) -> None:
        """Bytes of the secret that no row holds, and that only a rewrite removes."""
        with closing(backend_for(location)) as backend, backend.writing() as connection:
            if self._server is None:
                connection.exec_driver_sql("PRAGMA secure_delete=OFF")
            connection.exec_driver_sql(f"INSERT INTO amem_properties VALUES ('left', '\"{SECRET}\"')")
            connection.exec_driver_sql("DELETE FROM amem_properties WHERE name = 'left'")

    def _load_fixture(self, location: str, format: str) -> None:
        fixture = shutil.copy(FORMATS / format / "amem.db", self._scratch / "fixture.db")
        load_old_store(fixture, format, location)


def open_store(location: str) -> AgenticMemory:
    return AgenticMemory(location, ScriptedLLM(), embedder=HashingEmbedder(32), worker=False)


def with_secrets(stores: Stores) -> str:
    location = stores.new()
    with open_store(location) as memory:
        memory.scope("bystander").add_many(INNOCENT)
        for id in DOOMED:
            for thread in ("t", id):
                memory.scope(id).thread(thread).append(Message(role="user", content=f"Remember {SECRET}", at=LONG_AGO))
            memory.scope(id).blocks.set("user", f"Is called {id}")
            memory.scope(id).flush()
    stores.leave_stale_copy(location)
    return location


def with_purges(stores: Stores) -> str:
    location = with_secrets(stores)
    with open_store(location) as memory:
        for id in DOOMED:
            memory.scope(id).forget(phrase=SECRET, rewrite=False)
    stores.leave_stale_copy(location)
    return location


def forget(memory: AgenticMemory) -> None:
    memory.scope(DOOMED[0]).forget(phrase=SECRET, rewrite=False)
    memory.scope(DOOMED[1]).forget(phrase=SECRET)


def merge(memory: AgenticMemory) -> None:
    guest, account = DOOMED
    counts = [memory.scope(id).stats().notes for id in DOOMED]
    assert counts in ([2, 2], [0, 4]), f"a merge was left half done: {counts}"
    if counts[0]:
        memory.merge(guest, into=account)
    assert all(f"Is called {id}" in memory.scope(account).blocks.get("user").text for id in DOOMED)


@dataclass(frozen=True)
class Operation:
    name: str
    prepare: Callable[[Stores], str]
    #: Runs once the store is open.
    run: Callable[[AgenticMemory], object]
    #: A scope, and the notes that it must keep.
    spared: tuple[str, list[str]] = ("bystander", INNOCENT)
    removes_secret: bool = True


def operations() -> list[Operation]:
    def migration(format: str) -> Operation:
        notes = json.loads((FORMATS / format / "expected.json").read_text())["notes"]
        prepare, spared = partial(Stores.released, format=format), ("ada", [note["content"] for note in notes])
        return Operation(f"the migration from format {format}", prepare, lambda memory: None, spared, format == "1")

    return [
        Operation("forget", with_secrets, forget),
        Operation("erase", with_secrets, lambda memory: memory.erase(DOOMED)),
        Operation("compact", with_purges, AgenticMemory.compact),
        Operation("prune", with_secrets, lambda memory: memory.prune(before="2021-01-01")),
        Operation("merge", with_secrets, merge, removes_secret=False),
        migration("1"),
        migration("2"),
    ]


def child(operation: Operation, location: str, fatal_step: int | None, steps: Any) -> None:
    def step(*_arguments: object) -> None:
        steps.value += 1
        if steps.value == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    for name in ("before_cursor_execute", "after_cursor_execute"):
        event.listen(Engine, name, step)
    operation.run(open_store(location))


def attempt(operation: Operation, location: str, *, step: int | None = None, after: float | None = None) -> int:
    """Run it in a process that dies at that step, before or after a statement, or after those seconds. Counts steps."""
    steps = processes.RawValue("i", 0)
    process = processes.Process(target=child, args=(operation, location, step, steps))
    process.start()
    process.join(after)
    process.kill()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL), f"{operation.name} failed by itself"
    return steps.value


def audit(operation: Operation, stores: Stores, location: str) -> str:
    """What the kill left. A verdict in capitals is a broken promise."""
    with closing(Database(location)) as db:
        if db.problems():
            return "DAMAGED"
    scope, spared = operation.spared
    with open_store(location) as memory:
        if [note.content for note in memory.scope(scope).notes()] != spared:
            return "LOST NOTES"
        is_stored = any(SECRET in note.content for id in DOOMED for note in memory.scope(id).notes())
        is_pending = bool(memory.stats().pending)
    if not (is_stored or is_pending) and stores.holds_secret(location):
        return "CLEAN BY MISTAKE"
    with open_store(location) as memory:
        operation.run(memory)
        pending = memory.compact() + memory.stats().pending
    if pending or (operation.removes_secret and stores.holds_secret(location)):
        return "NOT FINISHED"
    if not operation.removes_secret:
        return "whole"
    if is_stored:
        return "still stored"
    return "pending" if is_pending else "clean"


def crash_run(scratch: Path, server: str | None, kills: int) -> bool:
    """Half the kills fall between statements, spread evenly, and half at random times, so also within one."""
    stores, rng, held = Stores(scratch, server), random.Random(0), True
    for operation in operations():
        original = operation.prepare(stores)
        assert not operation.removes_secret or stores.holds_secret(original), "the audit could not fail"
        location, began = stores.new(original), time.monotonic()
        steps = attempt(operation, location)
        seconds = time.monotonic() - began
        verdicts: Counter[str] = Counter()
        for number in range(kills):
            location = stores.new(original)
            if number % 2:
                attempt(operation, location, after=rng.uniform(0, seconds))
            else:
                attempt(operation, location, step=steps - 1 - steps * number // kills)
            verdicts[audit(operation, stores, location)] += 1
        print(f"{kills} kills during {operation.name}: {dict(verdicts)}", flush=True)
        held &= not any(verdict.isupper() for verdict in verdicts)
    return held
