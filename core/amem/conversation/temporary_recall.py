"""Recall in a temporary chat, whose own earlier turns are in no index of the store."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass

from amem._support.filters import Filters
from amem.conversation.temporary import TemporaryChat
from amem.errors import EmbedderError
from amem.indexes.vectors import Vectors
from amem.retrieval.candidates import Gathered
from amem.retrieval.query import Request
from amem.retrieval.retriever import Retriever


@dataclass(frozen=True)
class TemporaryRetriever(Retriever):
    """Offers the chat's notes as if they were the scope's."""

    chat: TemporaryChat

    @classmethod
    def beside(cls, stored: Retriever, chat: TemporaryChat) -> "TemporaryRetriever":
        return cls(stored.indexes, stored.vectorizer, stored.count, stored.ranking, chat)

    def gather(self, scope: str, request: Request, budget: int, also: Sequence[str] = ()) -> list[Gathered]:
        stored, *shared = super().gather(scope, request, budget, also)
        return [stored, *self._of_chat(scope, request, budget), *shared]

    def _of_chat(self, scope: str, request: Request, budget: int) -> list[Gathered]:
        db, indexes = self.chat.storage
        unseen = self._unseen(scope, request.filters)
        if not unseen:
            return []
        # No worker serves the chat, so its notes are embedded when they are first wanted.
        with suppress(EmbedderError):  # the search goes by words then, and logs it
            Vectors(db, self.vectorizer, indexes, 0, nullcontext).embed_missing(scope, unseen)
        return Retriever(indexes, self.vectorizer, self.count, self.ranking).gather(scope, request, budget)

    def _unseen(self, scope: str, filters: Filters) -> list[str]:
        """The ids of the chat's notes that the window does not show."""
        shown = set(filters.except_messages)
        with self.chat.transcript.read(scope) as data:
            return [id for id, message in data.notes.values("id", "message") if message not in shown]
