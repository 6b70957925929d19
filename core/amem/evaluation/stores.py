"""Builds a conversation's store in the work folder, or carries on with one that was begun."""

import random
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from amem.errors import AmemError, LLMError
from amem.evaluation.datasets import Conversation
from amem.evaluation.ledger import Model, code_digest, digest
from amem.indexes.vectorizer import Vectorizer
from amem.memory import AgenticMemory
from amem.scope import Scope
from amem.settings import Ranking, Settings
from amem.testing import AnalysisPrompt
from amem.types import Fact, Note, Stats

#: Opens a bar with this description, and yields `update(done, total)`.
Progress = Callable[[str], AbstractContextManager[Callable[[int, int], None]]]

SCOPE = "evaluation"
_IMPORT_BATCH = 256
_POLL_SECONDS = 1.0
# Longer than the queue's own back-off, so only a refused key or a long Retry-After runs it out.
_MOST_IDLE_POLLS = 120
_TOPICS = "art business cars cooking family fashion health law music pets politics school sports travel weather"
_RANDOM_LINKS = 3
_RANDOM_TAGS = 2


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a store's notes are analyzed."""

    link: bool = True
    evolve: bool = True
    facts: bool = True
    random_model: bool = False


@dataclass(frozen=True, kw_only=True)
class Store:
    folder: Path
    embedder: str | None
    notes: list[Note]
    facts: list[Fact]
    stats: Stats
    #: A digest of the store's inputs and analysis, since an LLM's output differs from run to run.
    digest: str

    def open(self, ranking: Ranking) -> AgenticMemory:
        return AgenticMemory(self.folder, embedder=self.embedder, worker=False, settings=Settings(ranking=ranking))


def random_analysis(prompt: str) -> str:
    """A scripted model for the control: keywords and context repeat the note, and links and tags are random."""
    shown = AnalysisPrompt.read(prompt)
    if shown is None:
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
        conversation = _as_stored(conversation, recipe)
        model = None if recipe.random_model else self._model
        # Ranking plays no part in building, so it can be tuned on a store that a model was paid for.
        code = code_digest("cli", "viewer", "retrieval")
        given = (conversation.items, list(conversation.runs.items()), conversation.facts)
        key = digest(code, given, asdict(recipe), self._embedder_identity, model and model.identity)
        folder = self._work / "stores" / key
        llm = random_analysis if recipe.random_model else model and model.name
        settings = Settings(link=recipe.link, evolve=recipe.evolve, facts=recipe.facts)
        with AgenticMemory(folder, llm, embedder=self._embedder, worker=False, settings=settings) as memory:
            scope = memory.scope(SCOPE)
            before = memory.stats()
            items = conversation.items[before.notes :]
            stored_runs = set(scope.threads())
            runs = {id: messages for id, messages in conversation.runs.items() if id not in stored_runs}
            if model and (items or runs or before.waiting or before.failed):
                model.check()
            self._store(scope, items, runs)
            _add_facts(scope, conversation.facts)
            self._analyze(memory, memory.stats().notes)
            notes, facts = list(scope.notes()), list(scope.facts())
            held = digest(key, _written(notes, facts))
            return Store(
                folder=folder, embedder=self._embedder, notes=notes, facts=facts, stats=memory.stats(), digest=held
            )

    def _store(self, scope: Scope, items: list[dict[str, Any]], runs: dict[str, list[dict[str, Any]]]) -> None:
        with self._progress("Storing") as update:
            for start in range(0, len(items), _IMPORT_BATCH):
                update(start, len(items))
                scope.add_many(items[start : start + _IMPORT_BATCH])
            for done, (id, messages) in enumerate(runs.items()):
                update(done, len(runs))
                scope.thread(id, None, tool_notes=True).append(messages)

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


def _as_stored(conversation: Conversation, recipe: Recipe) -> Conversation:
    items = conversation.items
    if recipe.random_model:
        items = [{name: value for name, value in item.items() if name != "tags"} for item in items]
    return replace(conversation, items=items, facts=conversation.facts if recipe.facts else [])


def _add_facts(scope: Scope, facts: list[dict[str, Any]]) -> None:
    """Add the given facts, with turn keys mapped to note ids. It is idempotent, so an interrupted run can repeat it."""
    ids = {note.key: note.id for note in scope.notes()}
    for fact in facts:
        sources = [ids[key] for key in fact["sources"]]
        scope.add_fact(fact["text"], sources=sources, kind=fact["kind"], topic=fact["topic"])


def _written(notes: list[Note], facts: list[Fact]) -> list[object]:
    """What analysis added to a store, for its digest. Ids differ between stores, so positions replace them."""
    ids = [*(note.id for note in notes), *(fact.id for fact in facts)]
    positions = {id: position for position, id in enumerate(ids)}

    def located(ids: Sequence[str | None]) -> list[int | None]:
        return [positions.get(id or "") for id in ids]

    return [
        *((note.keywords, note.tags, note.context, located([*note.links, note.superseded_by])) for note in notes),
        *((fact.text, fact.kind, fact.topic, located([*fact.sources, *fact.links])) for fact in facts),
    ]
