"""The transcripts of temporary chats, which exist only in this process's memory."""

import threading
import weakref
from collections import deque

from amem.forking import ForkAware
from amem.locations import IN_MEMORY
from amem.storage.database import Database

# For servers, which make a new `Thread` for each request of a chat.
_RECENT_CHATS_KEPT = 200
# Sequence numbers grow with the version. From here, none is mistaken for that of a stored message.
_FIRST_VERSION = 2**36


class TemporaryChat(ForkAware):
    def __init__(self, scope: str) -> None:
        self.scope = scope
        super().__init__()
        self._lock = threading.Lock()
        self._db: Database | None = None

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    @property
    def transcript(self) -> Database:
        with self._lock:
            self._db = self._db or _new_transcript(self.scope)
            return self._db

    def clear(self) -> None:
        with self._lock:
            self._db = None


class TemporaryChats(ForkAware):
    """A chat lasts while a `Thread` refers to it, or it is among the most recently used."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._open: weakref.WeakValueDictionary[tuple[str, str], TemporaryChat] = weakref.WeakValueDictionary()
        self._recent: deque[TemporaryChat] = deque(maxlen=_RECENT_CHATS_KEPT)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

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


def _new_transcript(scope: str) -> Database:
    db = Database(IN_MEMORY)
    weakref.finalize(db, db.backend.close)
    with db.write(scope) as data:
        data.scope.version = _FIRST_VERSION
        data.save_scope("version")
    return db
