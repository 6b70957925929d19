"""Builds a conversation's store in the work folder, or carries on with one that was begun."""

import random
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path

from amem.errors import AmemError, LLMError
from amem.evaluation.ledger import code_digest, digest
from amem.evaluation.model import Model
from amem.indexes.vectorizer import Vectorizer
from amem.memory import AgenticMemory
from amem.settings import Ranking, Settings
from amem.testing import AnalysisPrompt
from amem.transfer.locomo import Conversation
from amem.types import Note, Stats

#: Opens a bar with this description, and yields `update(done, total)`.
Progress = Callable[[str], AbstractContextManager[Callable[[int, int], None]]]

SCOPE = "evaluation"
_IMPORT_BATCH = 256
_POLL_SECONDS = 1.0
# Longer than the queue's own back-off, so only a refused key or a long Retry-After runs it out.
_MOST_IDLE_POLLS = 120
_TOPICS = "art business cars cooking family fashion health law music pets politics school sports travel weather"
_RANDOM_LINKS, _RANDOM_TAGS = 3, 2


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a store's notes are analyzed."""

    link: bool = True
    evolve: bool = True
    random_model: bool = False


@dataclass(frozen=True, kw_only=True)
class Store:
    folder: Path
    embedder: str | None
    notes: list[Note]
    stats: Stats
    #: Of what the store holds, since a model does not write the same twice.
    digest: str

    def open(self, ranking: Ranking) -> AgenticMemory:
        return AgenticMemory(self.folder, embedder=self.embedder, worker=False, settings=Settings(ranking=ranking))


def random_analysis(prompt: str) -> str:
    """A scripted model: keywords and context repeat the note, and links and tags are drawn by lot."""
    if (shown := AnalysisPrompt.read(prompt)) is None:
        raise LLMError("the scripted model answers only the default analysis prompt")
    notes = shown.new | shown.earlier
    drawn: dict[int | None, dict[str, object]] = {}
    for number, text in shown.new.items():
        lot = random.Random(text.encode(errors="replace"))
        others = sorted(notes.keys() - {number})
        drawn[number] = {
            "links": lot.sample(others, min(_RANDOM_LINKS, len(others))),
            "tags": lot.sample(_TOPICS.split(), _RANDOM_TAGS),
        }
    return shown.reply(drawn)


class Builder:
    def __init__(self, work: Path, embedder: str | None, model: Model | None, progress: Progress) -> None:
        self.vectorizer = Vectorizer(embedder)
        self._work, self._embedder, self._model, self._progress = work, embedder, model, progress
        # This loads the embedder, so one that is missing is an error here and not a search by words alone.
        identity = self.vectorizer.identity()
        self._embedder_identity = (identity["name"], identity["source"], [round(x, 3) for x in identity["probe"]])

    def build(self, conversation: Conversation, recipe: Recipe) -> Store:
        items, model = conversation.items, None if recipe.random_model else self._model
        if recipe.random_model:
            items = [{name: value for name, value in item.items() if name != "tags"} for item in items]
        # Ranking plays no part in building, so it can be tuned on a store that a model was paid for.
        code = code_digest("cli", "viewer", "retrieval")
        key = digest(code, items, asdict(recipe), self._embedder_identity, model and model.identity)
        folder = self._work / "stores" / key
        llm = random_analysis if recipe.random_model else model and model.name
        settings = Settings(link=recipe.link, evolve=recipe.evolve)
        with AgenticMemory(folder, llm, embedder=self._embedder, worker=False, settings=settings) as memory:
            scope = memory.scope(SCOPE)
            before = memory.stats()
            if model and (before.notes < len(items) or before.waiting or before.failed):
                model.check()
            with self._progress("Storing") as update:
                for start in range(before.notes, len(items), _IMPORT_BATCH):
                    update(start, len(items))
                    scope.add_many(items[start : start + _IMPORT_BATCH])
            self._analyze(memory, len(items))
            notes = list(scope.notes())
            held = digest(key, _written(notes))
            return Store(folder=folder, embedder=self._embedder, notes=notes, stats=memory.stats(), digest=held)

    def _analyze(self, memory: AgenticMemory, notes: int) -> None:
        memory.retry_failed()
        idle_polls = 0
        with self._progress("Analyzing") as update:
            while True:
                deadline = time.monotonic() + _POLL_SECONDS
                backlog = memory.flush(_POLL_SECONDS)
                if not backlog.waiting or idle_polls > _MOST_IDLE_POLLS:
                    break
                update(max(notes - backlog.waiting, 0), notes)
                # An early return means that only retries remain, and that none is due.
                rest = max(deadline - time.monotonic(), 0)
                idle_polls = idle_polls + 1 if rest else 0
                time.sleep(rest)
        if backlog.waiting or backlog.failed >= notes:
            reason = next((job.error for job in memory.failures()), "the work has stalled")
            raise AmemError(f"{backlog.waiting + backlog.failed:,} notes could not be analyzed: {reason}")


def _written(notes: list[Note]) -> list[object]:
    keys = {note.id: note.key for note in notes}
    return [
        (note.keywords, note.tags, note.context, [keys[id] for id in note.links], keys.get(note.superseded_by or ""))
        for note in notes
    ]
