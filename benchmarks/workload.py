"""Real text at any scale, and the timing that every benchmark uses."""

import json
import multiprocessing
import random
import resource
import shutil
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from amem import AgenticMemory, Ranking, Settings
from amem.extraction import records
from amem.providers.local_embedder import DEFAULT_MODEL, local_embedder
from amem.storage.scoped import in_pages
from amem.text.tokens import sentences
from amem.transfer import locomo

Results = Iterator[tuple[str, str]]

NOTES_PER_SESSION = 22
NOTES_PER_LONG_REPLY = 10
NOTES_PER_TOOL_RESULT = 50
NOTES_PER_FACT = 4
# Only so many tool results differ, because the real model embeds each.
_DISTINCT_RESULTS = 40


@dataclass
class Workload:
    #: A LoCoMo file. Without one, the prose of Python's own reference manual serves.
    data: Path | None
    #: Large stores are built here once, and reused by later runs.
    work: Path

    @cached_property
    def _source(self) -> tuple[list[str], list[str], list[str]]:
        """Sentences, speakers and queries."""
        if self.data is None:
            prose = (" ".join(paragraph.split()) for topic in topics.values() for paragraph in topic.split("\n\n"))
            found = sorted(
                {each for text in prose for each in sentences(text) if 20 < len(each) < 120 and each[-1] == "."}
            )
            return found, ["Ada", "Bo"], random.Random(0).sample(found, 760)
        talks = locomo.conversations(json.loads(self.data.read_text(encoding="utf-8")))
        turns = [item for talk in talks for item in talk.items]
        queries = sorted({question.text for talk in talks for question in talk.questions})
        random.Random(0).shuffle(queries)
        return (
            [each for turn in turns for each in sentences(turn["text"]) if each[-1] in ".!?"],
            sorted({t["speaker"] for t in turns}),
            queries,
        )

    def items(self, count: int, seed: int = 0) -> list[dict[str, Any]]:
        """Notes of one to four real sentences, in daily sessions."""
        rng, (pool, speakers, _) = random.Random(seed), self._source
        return [
            {
                "text": " ".join(rng.choices(pool, k=rng.randint(1, 4))),
                "speaker": rng.choice(speakers),
                "at": datetime(2024, 1, 1, tzinfo=UTC) - timedelta(days=(count - number) // NOTES_PER_SESSION),
                "thread": f"session {(count - number) // NOTES_PER_SESSION}",
            }
            for number in range(count)
        ]

    def agents_items(self, count: int, seed: int = 0) -> list[dict[str, Any]]:
        """`items`, some of which are an assistant's long replies and tools' results. Those are shown in passages."""
        rng, items = random.Random(seed), self.items(count, seed)
        for item in items[NOTES_PER_LONG_REPLY - 1 :: NOTES_PER_LONG_REPLY]:
            item.update(text=self.long_reply(rng), role="assistant", speaker=None)
        for item in items[1::NOTES_PER_TOOL_RESULT]:
            item.update(text=self._tool_result(rng.randrange(_DISTINCT_RESULTS)), role="tool", speaker="search")
        return items

    def long_reply(self, rng: random.Random) -> str:
        """Three to six paragraphs of five sentences."""
        return "\n\n".join(" ".join(rng.choices(self._source[0], k=5)) for _ in range(rng.randint(3, 6)))

    def _tool_result(self, seed: int) -> str:
        rng = random.Random(seed)
        found = [
            {"id": f"R{rng.randrange(10**6)}", "title": title, "price": rng.randrange(500), "in_stock": True}
            for title in rng.choices(self._source[0], k=6)
        ]
        return json.dumps({"results": found})

    def queries(self, start: int, stop: int) -> list[str]:
        """All differ, so that no cache of query vectors flatters a result."""
        return self._source[2][start:stop]

    def kept(self, name: str) -> Path:
        """Where something that is built from this text is kept."""
        return self.work / f"{self.data.stem if self.data else 'manual'}-{name}"

    def store(self, notes: int) -> Path:
        """A folder whose scope "bench" has this many of `agents_items`, linked, and facts that cite them."""
        folder = self.kept(f"agent-{notes}")
        if not folder.exists():
            with AgenticMemory(partial := folder.with_suffix(".partial"), embedder=self.filler, worker=False) as memory:
                memory.scope("bench").erase()
                stored = memory.scope("bench").add_many(self.agents_items(notes))
                add_facts(memory, [note.id for note in stored[::NOTES_PER_FACT]])
                memory.flush()
            partial.rename(folder)
        return folder

    def copy_of_store(self, notes: int, scratch: Path) -> Path:
        return Path(shutil.copytree(self.store(notes), scratch / "memory"))

    @cached_property
    def filler(self) -> "Filler":
        file = self.kept("sentences.npy")
        if not file.exists():
            self.work.mkdir(exist_ok=True)
            np.save(file, embed(self._source[0]))
        return Filler(dict(zip(self._source[0], np.load(file), strict=True)))


def save_indexes(store: Path) -> None:
    """As any process that has searched the scope does. What an earlier version of the code saved is of no use."""
    with AgenticMemory(store, worker=False, settings=Settings(ranking=Ranking(meaning=0))) as memory:
        memory.scope("bench").recall("anything")
        memory.flush()


def add_facts(memory: AgenticMemory, sources: list[str]) -> None:
    """Each is its source's first sentence. They are stored as a model's are, in bulk and without asking one."""
    for ids in in_pages(sources):
        with memory._engine.db.write("bench") as data:
            notes = data.notes.find("seq", id__in=ids)
            records.insert(data, [records.draft(sentences(note.content)[0], "fact", "model", [note]) for note in notes])


@dataclass
class Filler:
    """Fills large stores in minutes instead of hours: a note's vector is the sum of its sentences' real vectors.

    Nothing that is timed uses it, and a store that it filled opens with the real model.
    """

    vectors: dict[str, Any]
    name: str = DEFAULT_MODEL
    _others: dict[str, Any] = field(default_factory=dict)

    def embed(self, texts: Sequence[str]) -> Any:
        return [self._vector(text) for text in texts]

    def _vector(self, text: str) -> Any:
        known = [self.vectors[each] for each in sentences(text) if each in self.vectors]
        if known:
            return np.sum(known, axis=0)
        if text not in self._others:
            self._others[text] = embed([text])[0]
        return self._others[text]


def embed(texts: list[str]) -> Any:
    return local_embedder(DEFAULT_MODEL).embed(texts)


def in_a_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def median_ms(action: Callable[[Any], object], inputs: Iterable[Any]) -> float:
    return 1000 * statistics.median(seconds(lambda each=each: action(each)) for each in inputs)


def embedding_ms(texts: list[str]) -> float:
    """The baseline, in a stretch of its own: interleaved with other work, the model's threads run slower."""
    embed(texts[:8])
    return median_ms(lambda text: embed([text]), texts)


def steady_ms(recall: Callable[[str], object], load: Workload, queries: int = 200) -> float:
    median_ms(recall, load.queries(1, 20))
    return median_ms(recall, load.queries(20, 20 + queries))


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def against(measured: float, baseline: float, unit: str = "ms") -> str:
    return f"{measured / baseline:.2f}x ({measured:.1f} {unit} against {baseline:.1f} {unit})"
