"""The transcripts of temporary chats, which exist only in this process's memory."""

import weakref
from collections import deque
from typing import NamedTuple

from amem._support.concurrency import fork_safe_lock
from amem._support.locations import IN_MEMORY
from amem.indexes.cache import Indexes
from amem.settings import Settings
from amem.storage.database import Database

# For servers, which make a new `Thread` for each request of a chat.
_RECENT_CHATS_KEPT = 200
# Sequence numbers grow with the version. From here, none is mistaken for that of a stored message.
_FIRST_VERSION = 2**36


class Storage(NamedTuple):
    db: Database
    indexes: Indexes


class TemporaryChat:
    def __init__(self, scope: str) -> None:
        self.scope = scope
        self._lock = fork_safe_lock()
        self._storage: Storage | None = None

    @property
    def storage(self) -> Storage:
        with self._lock:
            self._storage = self._storage or _new_storage(self.scope)
            return self._storage

    @property
    def transcript(self) -> Database:
        return self.storage.db

    def clear(self) -> None:
        with self._lock:
            self._storage = None


class TemporaryChats:
    """A chat lasts while a `Thread` refers to it, or it is among the most recently used."""

    def __init__(self) -> None:
        self._lock = fork_safe_lock()
        self._open: weakref.WeakValueDictionary[tuple[str, str], TemporaryChat] = weakref.WeakValueDictionary()
        self._recent: deque[TemporaryChat] = deque(maxlen=_RECENT_CHATS_KEPT)

    def chat(self, scope: str, thread: str) -> TemporaryChat:
        with self._lock:
            chat = self._open.setdefault((scope, thread), TemporaryChat(scope))
            if chat in self._recent:
                self._recent.remove(chat)
            self._recent.append(chat)
            return chat

    def drop(self, scope: str) -> None:
        with self._lock:
            for chat in self._open.values():
                if chat.scope == scope:
                    chat.clear()


def _new_storage(scope: str) -> Storage:
    db = Database(IN_MEMORY)
    weakref.finalize(db, db.backend.close)
    with db.write(scope) as data:
        data.scope.version = _FIRST_VERSION
        data.save_scope("version")
    return Storage(db, Indexes(db, "exact", Settings()))
