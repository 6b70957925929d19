"""What pruning and the saved values cost as a store grows, as ratios from one run.

The stores are written in bulk, with a hashing embedder and no model.
"""

import argparse
import multiprocessing
import random
import resource
import secrets
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

from amem import AgenticMemory
from amem.storage.paths import key_of
from amem.storage.rows import INDEXED, MessageRow, NoteRow, ThreadRow, VectorRow, digest
from amem.storage.scoped import ScopeData
from amem.testing import HashingEmbedder
from amem_langchain import AMemStore

MESSAGES_PER_SCOPE = 100
MESSAGES_PER_THREAD = 10
CUTOFF = datetime(2024, 1, 1, tzinfo=UTC)
_WORDS = ["ferry", "lamp", "garden", "invoice", "kitchen", "choir", "boiler", "library", "parcel", "receipt"]
_EMBEDDER = HashingEmbedder()
_SECONDS_BETWEEN_RECALLS = 0.01


def sentence(rng: random.Random) -> str:
    return f"{' '.join(rng.choices(_WORDS, k=12))} {rng.randrange(10**6)}"


def open_store(folder: Path) -> AgenticMemory:
    return AgenticMemory(folder, embedder=_EMBEDDER, worker=False)


def insert_notes(data: ScopeData, notes: list[NoteRow]) -> None:
    data.notes.insert(notes)
    vector = next(iter(_EMBEDDER.embed([notes[0].content])))
    stored = (vector / (vector @ vector) ** 0.5).astype("<f4").tobytes()
    data.vectors.insert(VectorRow(id=note.id, version=0, dimensions=len(vector), data=stored) for note in notes)


def build_conversations(folder: Path, scopes: int) -> None:
    """In each scope, the first of ten threads is older than the cutoff. The scope "reader" has only new notes."""
    rng = random.Random(0)
    with open_store(folder) as memory:
        memory.scope("reader").add_many(sentence(rng) for _ in range(1000))
        for scope in range(scopes):
            with memory._engine.db.write(f"user {scope}") as data:
                messages, notes = [], []
                for number in range(MESSAGES_PER_SCOPE):
                    thread, role = f"thread {number // MESSAGES_PER_THREAD}", ("user", "assistant")[number % 2]
                    at = CUTOFF + timedelta(days=30 * (number // MESSAGES_PER_THREAD) - 15, minutes=number)
                    seq, text, id = data.next_seq(), sentence(rng), str(number)
                    turn = seq if role == "user" else messages[-1].seq
                    message = MessageRow(seq=seq, thread=digest(thread), role=role, turn=turn, at=at, stored_at=at)
                    message.body, message.id_digest = {"content": text, "id": id}, data.message_digest(thread, id)
                    note = NoteRow(id=secrets.token_hex(8), seq=data.next_seq(), content=text, at=at, stored_at=at)
                    note.role, note.thread, note.message, note.turn = role, thread, seq, turn
                    messages.append(message)
                    notes.append(note)
                data.threads.insert(ThreadRow(digest=digest(name), name=name) for name in {n.thread for n in notes})
                data.messages.insert(messages)
                insert_notes(data, notes)


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def prune(folder: Path, scopes: int) -> tuple[float, float]:
    """The seconds that it takes, and the process's peak memory in megabytes."""
    with open_store(folder) as memory:
        began = time.perf_counter()
        pruned = memory.prune(before=CUTOFF)
        took = time.perf_counter() - began
    if (pruned.messages, pruned.pending) != (scopes * MESSAGES_PER_THREAD, []):
        raise RuntimeError(f"pruning went wrong: {pruned}")
    return took, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def recall_p99(memory: AgenticMemory, goes_on: Callable[[int], bool]) -> float:
    rng, times = random.Random(1), []
    while goes_on(len(times)) or len(times) < 2:
        times.append(seconds(lambda: memory.scope("reader").recall(sentence(rng))))
        time.sleep(_SECONDS_BETWEEN_RECALLS)
    return statistics.quantiles(times, n=100, method="inclusive")[-1]


def pruning(scratch: Path, scopes: int) -> Iterator[tuple[str, str]]:
    results = []
    for size in (scopes // 10, scopes):
        # Each step has a process of its own, so that building is in no figure for memory.
        for step in (build_conversations, prune):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                result = pool.submit(step, scratch / f"prune-{size}", size).result()
        results.append(result)
    (small_time, small_memory), (large_time, large_memory) = results
    label = f"prune a tenth of {scopes * MESSAGES_PER_SCOPE:,} messages in {scopes:,} scopes, against a tenth the size"
    yield f"{label}: time", f"{large_time / small_time:.1f}x ({large_time:.1f} s)"
    yield f"{label}: peak memory", f"{large_memory / small_memory:.2f}x ({large_memory:.0f} MB)"

    # The next tenth is pruned in the reader's own process, as the worker would do it.
    with open_store(scratch / f"prune-{scopes}") as memory:
        recall_p99(memory, lambda done: done < 20)
        idle = recall_p99(memory, lambda done: done < min(scopes, 500))
        pruner = threading.Thread(target=lambda: memory.prune(before=CUTOFF + timedelta(days=30)))
        pruner.start()
        busy = recall_p99(memory, lambda _: pruner.is_alive())
    yield "another user's recall during that prune, against idle: 99th percentile", f"{busy / idle:.1f}x"


def value_costs(folder: Path, size: int) -> dict[str, float]:
    """The median seconds of each operation, among `size` items of one user in a tenth as many namespaces."""
    rng = random.Random(0)
    with open_store(folder) as memory:
        paths = [("ada", f"topic {number % (size // 10)}", str(number)) for number in range(size)]
        with memory._engine.db.write("ada") as data:
            notes = []
            for number, path in enumerate(paths):
                at, text, key = CUTOFF + timedelta(seconds=number), sentence(rng), key_of(path)
                note = NoteRow(id=secrets.token_hex(8), seq=data.next_seq(), content=text, at=at, stored_at=at)
                note.key, note.key_digest, note.role = key, digest(key), INDEXED
                note.metadata = {"value": {"text": text, "kind": _WORDS[number % 3]}}
                notes.append(note)
            insert_notes(data, notes)
        store = AMemStore(memory, scope_at=0)
        operations: dict[str, Callable[[tuple[str, ...]], object]] = {
            "search with a filter and limit=1": lambda _: store.search(("ada",), filter={"kind": "lamp"}, limit=1),
            "list_namespaces with limit=1": lambda _: store.list_namespaces(prefix=("ada",), limit=1),
            "delete": lambda path: store.delete(path[:-1], path[-1]),
        }
        sample = rng.sample(paths, 30)
        return {
            name: statistics.median(seconds(lambda run=run, path=path: run(path)) for path in sample)
            for name, run in operations.items()
        }


def values(scratch: Path, size: int) -> Iterator[tuple[str, str]]:
    small, large = (value_costs(scratch / f"values-{each}", each) for each in (size // 10, size))
    for name, took in large.items():
        yield (
            f"AMemStore: {name} at {size:,} notes, against a tenth",
            f"{took / small[name]:.1f}x ({took * 1000:.1f} ms)",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scopes", type=int, default=1000, help="of the larger store to prune")
    parser.add_argument("--values", type=int, default=10_000, help="of the larger store of values")
    options = parser.parse_args()
    print("| Measurement | Result |\n|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for results in (pruning(Path(scratch), options.scopes), values(Path(scratch), options.values)):
            for label, result in results:
                print(f"| {label} | {result} |", flush=True)


if __name__ == "__main__":
    main()
