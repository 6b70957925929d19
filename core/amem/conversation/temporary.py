"""Temporary chats, whose transcripts and notes exist only in this process's memory."""

import weakref
from contextlib import nullcontext, suppress
from dataclasses import replace

from cachetools import LRUCache

from amem._support.concurrency import fork_safe_lock
from amem._support.files import IN_MEMORY
from amem.errors import EmbedderError
from amem.indexes.cache import Indexes
from amem.indexes.vectors import Vectors
from amem.retrieval.candidates import Gathered
from amem.retrieval.query import Request
from amem.retrieval.retriever import Retriever
from amem.settings import Settings
from amem.storage.database import Database

# Servers make a new `Thread` for each request of a chat, so a chat must outlive its `Thread`.
_RECENT_CHATS_KEPT = 200
# Sequence numbers grow with the version. From here, none is mistaken for that of a stored message.
_FIRST_VERSION = 2**36


class TemporaryChat:
    """One temporary chat's private in-memory store, which is created on first use."""

    def __init__(self, scope: str, settings: Settings) -> None:
        self.scope = scope
        self._settings = settings
        self._lock = fork_safe_lock()
        self._storage: tuple[Database, Indexes] | None = None

    @property
    def transcript(self) -> Database:
        return self._opened()[0]

    def gather(self, retriever: Retriever, request: Request, budget: int) -> list[Gathered]:
        """Candidates among the chat's own notes that the window does not show."""
        db, indexes = self._opened()
        shown = set(request.filters.except_messages)
        with db.read(self.scope) as data:
            unseen = [id for id, message in data.notes.values("id", "message") if message not in shown]
        if not unseen:
            return []
        # No worker serves the chat, so its notes are embedded when they are first wanted.
        with suppress(EmbedderError):  # the search goes by words then, and logs it
            Vectors(db, retriever.vectorizer, indexes, 0, nullcontext).embed_missing(self.scope, unseen)
        return replace(retriever, indexes=indexes).gather(self.scope, request, budget)

    def clear(self) -> None:
        with self._lock:
            self._storage = None

    def _opened(self) -> tuple[Database, Indexes]:
        with self._lock:
            if self._storage is None:
                db = Database(IN_MEMORY, mask_secrets=self._settings.mask_secrets)
                weakref.finalize(db, db.backend.close)
                with db.write(self.scope) as data:
                    data.scope.version = _FIRST_VERSION
                    data.save_scope("version")
                self._storage = db, Indexes(db, "exact", Settings())
            return self._storage


class TemporaryChats:
    """The process's temporary chats. Each lasts while a `Thread` refers to it, or it is among the most recent."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = fork_safe_lock()
        self._open: weakref.WeakValueDictionary[tuple[str, str], TemporaryChat] = weakref.WeakValueDictionary()
        self._recent: LRUCache[tuple[str, str], TemporaryChat] = LRUCache(_RECENT_CHATS_KEPT)

    def chat(self, scope: str, thread: str) -> TemporaryChat:
        with self._lock:
            chat = self._open.setdefault((scope, thread), TemporaryChat(scope, self._settings))
            self._recent[scope, thread] = chat
            return chat

    def drop(self, scope: str) -> None:
        with self._lock:
            for chat in self._open.values():
                if chat.scope == scope:
                    chat.clear()
