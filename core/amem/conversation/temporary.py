"""The transcripts of temporary chats, which exist only in this process's memory."""

import threading
import weakref
from collections import deque

from amem.locations import IN_MEMORY
from amem.storage.database import Database

# For servers, which make a new `Thread` for each request of a chat.
_RECENT_CHATS_KEPT = 200
# Sequence numbers grow with the version. From here, none is mistaken for that of a stored message.
_FIRST_VERSION = 2**36


class TemporaryChats:
    """A chat lasts while a `Thread` refers to it, or it is among the most recently used."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: weakref.WeakValueDictionary[tuple[str, str], Database] = weakref.WeakValueDictionary()
        self._recent: deque[Database] = deque(maxlen=_RECENT_CHATS_KEPT)

    def transcript(self, scope: str, thread: str) -> Database:
        with self._lock:
            db = self._open.get((scope, thread))
            if db is None:
                db = _new_transcript(scope)
                self._open[scope, thread] = db
            if db in self._recent:
                self._recent.remove(db)
            self._recent.append(db)
            return db

    def drop(self, scope: str) -> None:
        with self._lock:
            for key, db in list(self._open.items()):
                if key[0] == scope:
                    del self._open[key]
                    if db in self._recent:
                        self._recent.remove(db)


def _new_transcript(scope: str) -> Database:
    db = Database(IN_MEMORY)
    weakref.finalize(db, db.backend.close)
    with db.write(scope) as data:
        data.scope.version = _FIRST_VERSION
        data.save_scope("version")
    return db
