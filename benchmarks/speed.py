"""Speed and cost, as ratios from one run. Each benchmark has a process of its own."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path

from amem import AgenticMemory, Message, Scope
from amem.testing import AnalysisPrompt, HashingEmbedder, ScriptedLLM
from benchmarks import million, peers, turns
from benchmarks.workload import (
    Results,
    Workload,
    against,
    embed,
    embedding_ms,
    median_ms,
    resident_megabytes,
    save_indexes,
    seconds,
    steady_ms,
)


def recall(load: Workload, scratch: Path) -> Results:
    store = load.copy_of_store(10_000, scratch)
    baseline = embedding_ms(load.queries(20, 220))
    scope = AgenticMemory(store).scope("bench")
    first = median_ms(scope.recall, load.queries(0, 1))
    steady = steady_ms(scope.recall, load)
    yield "first recall of a process at 10,000 notes, against a steady one", against(first, steady)
    yield "recall at 10,000 notes, against embedding the query", against(steady, baseline)
    for seed, (label, flushes) in enumerate({"an add": False, "an add and a flush": True}.items(), 1):
        firsts = []
        for item, query in zip(load.items(60, seed), load.queries(200 + 60 * seed, 260 + 60 * seed), strict=True):
            scope.add(item["text"], speaker=item["speaker"])
            if flushes:
                scope.flush()
            firsts.append(median_ms(scope.recall, [query]))
        yield f"first recall after {label}, against a steady one", against(statistics.median(firsts), steady)
    items = load.items(100, seed=3)
    baseline = embedding_ms([item["text"] for item in items])
    yield "add, against embedding its text", against(median_ms(lambda item: scope.add(**item), items), baseline)


def large(load: Workload, scratch: Path) -> Results:
    baseline, before = embedding_ms(load.queries(20, 120)), resident_megabytes()
    with AgenticMemory(load.store(100_000)) as memory:
        scope = memory.scope("bench")
        first = median_ms(scope.recall, load.queries(0, 1))
        steady = steady_ms(scope.recall, load, 100)
        yield "first recall of a process at 100,000 notes, against a steady one", against(first, steady)
        yield "recall at 100,000 notes, exact index", against(steady, baseline)
        yield "memory for 100,000 notes, above the model", f"{resident_megabytes() - before:.0f} MB"


def long_results(load: Workload, scratch: Path) -> Results:
    memory, rng, times = AgenticMemory(scratch / "memory", embedder=load.filler, worker=False), random.Random(0), []
    for size in (500_000, 5000):
        scope = memory.scope(str(size))
        scope.add_many(load.items(300))
        for _ in range(3):
            scope.add("\n\n".join(load.long_reply(rng) for _ in range(size // 800))[:size], role="tool")
        scope.flush()
        times.append(steady_ms(scope.recall, load, 50))
    yield "a recall that matches three results of 500 kB, against 5 kB", against(*times)


def chroma(load: Workload, scratch: Path) -> Results:
    store, baseline = load.store(100_000), embedding_ms(load.queries(20, 120))
    with AgenticMemory(store) as memory:
        exact = [{note.id for note in memory.scope("bench").recall(query).notes} for query in load.queries(0, 100)]
    with AgenticMemory(store, index="chroma", worker=False) as memory:
        scope = memory.scope("bench")
        scope.recall("shows that Chroma is behind")
        scope.flush()
        yield "recall at 100,000 notes, embedded Chroma", against(steady_ms(scope.recall, load, 100), baseline)
        approximate = [{note.id for note in scope.recall(query).notes} for query in load.queries(0, 100)]
        shared = sum(len(a & b) for a, b in zip(exact, approximate, strict=True)) / sum(map(len, exact))
        yield "share of the exact index's notes that Chroma's recall has", f"{shared:.2f}"


def bulk(load: Workload, scratch: Path) -> Results:
    items = load.items(2000, seed=3)
    embed(["loads the model"])
    baselines, imports = [], []
    for turn in range(3):  # in turns, since a shared machine's speed drifts within a minute
        baselines.append(seconds(lambda: embed([item["text"] for item in items])))
        with AgenticMemory(scratch / str(turn)) as memory:
            imports.append(seconds(lambda: (memory.scope("bench").add_many(items), memory.flush())))
    taken, baseline = statistics.median(imports), statistics.median(baselines)
    yield "import of 2,000 notes until flush returns, against batch embedding", against(taken, baseline, "s")


def _full_reply(prompt: str) -> str:
    """As long as a capable model's: every field, and a fact with two links for three notes in four."""
    if not (shown := AnalysisPrompt.read(prompt)):
        return "They talked about their week. " * 30
    said = {number: " ".join(text.split()[:18]) for number, text in shown.new.items()}
    fields = {"kind": "fact", "topic": "family life", "action": "add", "target": None, "links": list(shown.facts)[:2]}
    facts = [{"text": text, "sources": [number], **fields} for number, text in said.items() if number % 4]
    return shown.reply(
        {n: {"context": text, "tags": ["family life", "plans"]} for n, text in said.items()}, facts=facts
    )


def _exchanges(load: Workload, count: int, seed: int) -> list[list[Message]]:
    texts = [item["text"] for item in load.items(2 * count, seed)]
    return [
        [Message(role=role, content=texts.pop(), id=f"{seed}-{number}-{role}") for role in ("user", "assistant")]
        for number in range(count)
    ]


def cost(load: Workload, scratch: Path) -> Results:
    llm = ScriptedLLM(_full_reply)
    memory = AgenticMemory(scratch / "memory", llm=llm, embedder=HashingEmbedder(384))
    scope = memory.scope("import")
    scope.add_many(load.items(800, seed=4))
    scope.flush()
    stats = scope.stats()
    yield "model calls and tokens per imported note", f"{stats.llm_calls / 800:.3f}; {stats.llm_tokens / 800:.0f}"
    llm.prompts.clear()
    chat = memory.scope("live").thread("t")
    for question, answer in _exchanges(load, 100, seed=5):
        chat.append(question)
        chat.context()
        chat.append(answer)
        memory.flush()
    analyses = sum(AnalysisPrompt.read(prompt) is not None for prompt in llm.prompts)
    yield (
        "model calls per live exchange",
        f"{analyses / 100:.2f}, and {len(llm.prompts) / 100 - analyses / 100:.2f} for summaries",
    )


def conversation(load: Workload, scratch: Path) -> Results:
    memory = AgenticMemory(scratch / "memory", worker=False)
    chat, costs = memory.scope("bench").thread("t", budget=2000), []
    for seed, gap in enumerate((950, 8950)):
        turns = [message for exchange in _exchanges(load, gap // 2 + 25, seed) for message in exchange]
        with AgenticMemory(scratch / "memory", embedder=load.filler, worker=False) as filling:
            filling.scope("bench").thread("t", budget=2000).append(turns[:gap])
            filling.flush()
        chat.context()
        costs.append(1000 * seconds(lambda t=turns[gap:]: [(chat.append(m), chat.context()) for m in t]) / 50)
    yield "append and context at turn 10,000, against turn 1,000", against(costs[1], costs[0])


def forget(load: Workload, scratch: Path) -> Results:
    memory = AgenticMemory(scratch / "memory", llm=_full_reply, embedder=HashingEmbedder(384), worker=False)
    scope = memory.scope("bench")
    items = load.items(10_000)
    for number in range(500, 10_000, 2000):
        items[number]["text"] += f" My password is quill{number}."
    secrets = scope.add_many(items)[500::2000]
    scope.flush()
    times, calls = [], []
    for secret in secrets:
        before = scope.stats().llm_calls
        times.append(seconds(lambda secret=secret: scope.forget(secret.id)))
        scope.flush()
        calls.append(scope.stats().llm_calls - before)
    yield (
        "one forget among 10,000 analyzed notes",
        f"{statistics.median(times):.1f} s, then {statistics.median(calls)} model calls",
    )


def cold(load: Workload, scratch: Path) -> Results:
    store = load.store(1000)
    command = [
        Path(sys.executable).with_name("amem"),
        "recall",
        load.queries(0, 1)[0],
        "--memory",
        store,
        "--scope",
        "bench",
    ]

    cold_ms = median_ms(lambda _: subprocess.run(command, check=True, capture_output=True), range(3))
    yield "cold `amem recall` at 1,000 notes", f"{cold_ms / 1000:.1f} s"
    copy = load.copy_of_store(1000, scratch)

    def request(query: str) -> None:
        with AgenticMemory(copy, worker=False) as memory:
            chat = memory.scope("bench").thread("t")
            chat.append(Message(role="user", content=query))
            chat.context()
            chat.scope.flush(timeout=5)

    yield (
        "open, append, context, flush and close at 1,000 notes, model loaded",
        f"{median_ms(request, load.queries(0, 21)):.0f} ms",
    )


def scopes(load: Workload, scratch: Path) -> Results:
    memory = AgenticMemory(scratch / "memory", embedder=HashingEmbedder(384), worker=False)
    items, usage = load.items(5), []
    for number in range(1, 10_001):
        memory.scope(str(number)).add_many(items)
        memory.scope(str(number)).recall(items[0]["text"])
        if number in (2000, 10_000):
            usage.append(
                f"{resident_megabytes():.0f} MB and {len(list(Path('/proc/self/fd').iterdir()))} files at {number:,}"
            )
    yield "memory and open files by scopes used", "; ".join(usage)


def limits(load: Workload, scratch: Path) -> Results:
    memory = AgenticMemory(scratch / "memory", embedder=HashingEmbedder(384), worker=False)
    items = load.items(10_000)
    prose = " ".join(item["text"] for item in items)
    memory.scope("searched").add_many(items[:1000])
    memory.scope("searched").recall("yesterday")

    def import_line(scope: Scope, size: int) -> None:
        file = scratch / "chat.jsonl"
        file.write_text(f'{{"role": "tool", "tool_call_id": "c", "content": "{"word " * (size // 5)}"}}')
        scope.import_file(file)

    cases: list[tuple[str, int, Callable[[Scope, int], object]]] = [
        ("text of {:,} characters", 50_000, lambda scope, size: scope.add(prose[:size])),
        ("unbroken text of {:,} characters", 50_000, lambda scope, size: scope.add("ab" * (size // 2))),
        (
            "metadata of {:,} entries",
            500,
            lambda scope, size: scope.add("x", metadata=dict.fromkeys(map(str, range(size)), 1)),
        ),
        ("query of {:,} characters", 5000, lambda _, size: memory.scope("searched").recall(prose[:size])),
        ("batch of {:,} notes", 1000, lambda scope, size: scope.add_many(items[:size])),
        ("line of {:,} characters", 500_000, import_line),
    ]
    for label, size, action in cases:
        times, peaks = [], []
        for each in (size, 10 * size):
            times.append(seconds(lambda a=action, n=each: a(memory.scope(os.urandom(4).hex()), n)))
            tracemalloc.start()
            action(memory.scope(os.urandom(4).hex()), each)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        growth = f"{times[1] / times[0]:.1f}x the time ({times[1]:.2f} s), {peaks[1] / peaks[0]:.1f}x the memory"
        yield f"{label.format(10 * size)}, against a tenth", growth


_USUAL = (
    recall,
    turns.turn,
    turns.tool_loop,
    turns.resent,
    turns.searches,
    bulk,
    cost,
    conversation,
    forget,
    cold,
    scopes,
    limits,
    peers.peers,
    long_results,
    large,
    chroma,
)
BENCHMARKS = {benchmark.__name__: benchmark for benchmark in (*_USUAL, million.million)}
_STORE_OF = {
    "cold": 1000,
    "recall": 10_000,
    "turn": 10_000,
    "tool_loop": 1000,
    "resent": 1000,
    "large": 100_000,
    "chroma": 100_000,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; by default all but million")
    parser.add_argument("--data", type=Path, help="a LoCoMo file to take the text from")
    parser.add_argument("--work", type=Path, default=Path(".benchmarks"), help="where large stores are kept")
    parser.add_argument("--here", action="store_true", help="run in this process, with the stores as they are")
    options = parser.parse_args()
    names = options.names or [benchmark.__name__ for benchmark in _USUAL]
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark called {unknown[0]}")
    load = Workload(options.data, options.work)
    if options.here:
        for name in names:
            with tempfile.TemporaryDirectory() as scratch:
                for label, result in BENCHMARKS[name](load, Path(scratch)):
                    print(f"| {label} | {result} |", flush=True)
        return
    # Stores are made ready first, so that this is in no benchmark's memory figure or first recall.
    for notes in sorted({_STORE_OF[name] for name in names if name in _STORE_OF}):
        save_indexes(load.store(notes))
    flags = ["--work", options.work, *(["--data", options.data] if options.data else [])]
    print("| Measurement | Result |\n|---|---|", flush=True)
    for name in names:
        subprocess.run([sys.executable, "-m", "benchmarks.speed", name, "--here", *flags], check=True)


if __name__ == "__main__":
    main()
