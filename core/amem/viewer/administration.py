"""What the command and the viewer need of an open memory beyond its public methods. It is not exported."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from amem._support.filters import Filters
from amem._support.ports import Floats
from amem._support.validation import QueryText, parse
from amem.conversation.prompt import Preview, preview
from amem.indexes.vectorizer import Identity, stored_embedder
from amem.memory import AgenticMemory
from amem.retrieval.query import Request
from amem.storage import queue
from amem.storage.rows import NoteRow
from amem.storage.scoped import ScopeData
from amem.transfer.importing import Import
from amem.transfer.options import Outcome, Progress
from amem.types import Backlog, Explanation


class Administration:
    def __init__(self, memory: AgenticMemory) -> None:
        self._memory = memory
        self._engine = memory._engine

    @property
    def label(self) -> str:
        """The location, safe to print."""
        return self._engine.db.label

    @property
    def embedder_name(self) -> str:
        return self._engine.vectors.vectorizer.name

    def stored_embedder(self) -> Identity | None:
        return stored_embedder(self._engine.db)

    def check_embedder(self) -> None:
        self._engine.vectors.check_embedder()

    def embed(self, notes: Sequence[NoteRow]) -> list[Floats]:
        """Compute each note's vectors, without storing them."""
        return self._engine.vectors.vectorizer.embed_notes(notes)

    def backlog(self, scope: str | None = None) -> Backlog:
        return queue.backlog(self._engine.db, scope)

    def lacks_vectors(self, scope: str | None) -> bool:
        return queue.has_jobs(self._engine.db, scope, "embed")

    def is_drained(self) -> bool:
        return self._engine.worker.is_drained()

    def prompt_for(self, scope: str, query: str, budget: int, project: str | None, ids: Collection[str]) -> Preview:
        """Preview the memory for a new conversation that opens with `query`, and explain its candidates and `ids`."""
        parse(QueryText, query, "the query")
        thread = self._memory.scope(scope).thread(secrets.token_hex(8), None, project=project, recall_budget=budget)
        return preview(thread._conversation, query, ids)

    def explain_recall(
        self,
        scope: str,
        query: str,
        budget: int,
        project: str | None,
        filters: Mapping[str, Any],
        also: Sequence[str],
        ids: Collection[str],
    ) -> dict[str, Explanation]:
        """Explain why `Scope.recall` with these arguments shows or leaves out each candidate and each of `ids`."""
        retriever = self._engine.retriever
        request = Request(text=query, filters=Filters.given(**filters), project=project)
        found = retriever.recall(scope, request, budget, also).explanations
        return found | retriever.explain_missed(scope, request, budget, set(ids) - found.keys(), also)

    def read(self, scope: str) -> AbstractContextManager[ScopeData]:
        return self._engine.db.read(scope)

    def add(self, scope: str, draft: NoteRow) -> str:
        """Store a note that was checked before the store was opened, and return its id."""
        return self._engine.writer.add(scope, [draft])[0].id

    def store_import(self, scope: str, file: Import, progress: Progress) -> Outcome:
        return file.store(self._engine.writer, scope, progress)
