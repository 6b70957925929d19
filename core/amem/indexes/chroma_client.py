"""The connection to Chroma: a server, or a folder that one process at a time may use."""

import logging
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock, Timeout

from amem._support.concurrency import after_fork, no_fork
from amem._support.locations import CHROMA_FOLDER
from amem.errors import AmemError, InvalidInputError, MissingExtraError

_SECONDS_BETWEEN_ATTEMPTS = 3.0
# A reply may be waiting, and the exact index can stand in, so a silent server is soon given up.
_CONNECT_SECONDS = 2.0
_REQUEST_SECONDS = 10.0

logger = logging.getLogger("amem")


class ChromaUnavailableError(AmemError):
    """Chroma cannot be used just now. The exact index stands in."""


class Chroma:
    def __init__(self, index: str, store_folder: Path | None) -> None:
        if find_spec("chromadb") is None:
            raise MissingExtraError.naming("chroma", "a Chroma index")
        after_fork(self._reset)
        self.url = None if index == "chroma" else index.rstrip("/")
        if self.url and not urlsplit(self.url).hostname:
            raise InvalidInputError("a Chroma server's URL must be of the form http://host:port")
        self._scratch = tempfile.TemporaryDirectory() if store_folder is None and not self.url else None
        self._home = store_folder or Path(self._scratch.name if self._scratch else "")
        # Two processes that write to one Chroma folder lose vectors, even in turns, and a reader goes stale.
        self._owner = FileLock(self._home / "amem.chroma.lock", thread_local=False)
        self._client: Any = None
        self._retry_at = 0.0
        self._warned = False
        self._connecting = threading.RLock()

    @property
    def resting(self) -> bool:
        return time.monotonic() < self._retry_at

    @contextmanager
    def client(self, *, writing: bool = False) -> Iterator[Any]:
        if self.resting:
            raise ChromaUnavailableError("Chroma failed a moment ago")
        try:
            with no_fork():
                with self._connecting:
                    self._client = client = self._client or (self._connect() if self.url else self._open_folder())
                marker = self._home / CHROMA_FOLDER / "writing" if writing and not self.url else None
                if marker:
                    marker.touch()
                yield client
                if marker:
                    marker.unlink(missing_ok=True)
        except AmemError:
            raise
        except Timeout:
            self._retry_at = time.monotonic() + _SECONDS_BETWEEN_ATTEMPTS
            raise ChromaUnavailableError("another process has the Chroma folder") from None
        except Exception as error:
            self._retry_at = time.monotonic() + _SECONDS_BETWEEN_ATTEMPTS
            reason = f"Chroma is unavailable ({type(error).__name__})"
            if not self._warned:
                logger.warning("%s; searching exactly until it is back", reason)
            self._warned = True
            raise ChromaUnavailableError(reason) from None
        self._warned = False

    def wipe_folder(self) -> bool:
        """Delete the embedded index, whose files keep deleted vectors. False if another process has it."""
        with self._connecting:
            self._disconnect()
            return wipe_folder(self._home, self._owner)

    def close(self) -> None:
        self._retry_at = float("inf")
        with self._connecting:
            self._disconnect()
            self._owner.release(force=True)
        if self._scratch:
            self._scratch.cleanup()

    def _reset(self) -> None:
        self._connecting = threading.RLock()
        if not self.url:
            # Embedded Chroma hangs in the child of a process that used it, and the lock is still the parent's.
            _inherited.append((self._client, self._owner, self._scratch))
            self._owner, self._scratch = FileLock(self._owner.lock_file, thread_local=False), None
            self._retry_at = float("inf")
        elif self._client is not None:
            self._client.clear_system_cache()
        self._client = None

    def _disconnect(self) -> None:
        if self._client is not None:
            self._client.close()
        self._client = None

    def _connect(self) -> Any:
        import chromadb
        import httpx
        from chromadb.api.fastapi import FastAPI

        # Chroma's client has no time-out setting, and would wait for ever on a server that hangs while it connects.
        # So a bare session asks first, with the credentials and certificates that the CHROMA_ variables name.
        settings = chromadb.config.Settings(anonymized_telemetry=False)
        address = {"chroma_server_host": self.url, "chroma_server_http_port": 8000}
        bare = FastAPI(chromadb.config.System(settings.model_copy(update=address, deep=True)))
        with bare._session as session:
            session.timeout = httpx.Timeout(_CONNECT_SECONDS)
            bare.heartbeat()
        client: Any = chromadb.HttpClient(host=str(self.url), settings=settings)
        client._server._session.timeout = httpx.Timeout(_REQUEST_SECONDS, connect=_CONNECT_SECONDS)
        return client

    def _open_folder(self) -> Any:
        if not self._owner.is_locked:
            self._owner.acquire(blocking=False)
        import chromadb

        folder = self._home / CHROMA_FOLDER
        if (folder / "writing").exists():
            shutil.rmtree(folder)  # a writer was killed, which can leave files that crash every reader
        return chromadb.PersistentClient(folder, settings=chromadb.config.Settings(anonymized_telemetry=False))


_inherited: list[object] = []


def wipe_folder(home: Path, lock: FileLock | None = None) -> bool:
    if (home / CHROMA_FOLDER).exists():
        try:
            with (lock or FileLock(home / "amem.chroma.lock")).acquire(blocking=False):
                shutil.rmtree(home / CHROMA_FOLDER)
        except Timeout:
            return False
    return True
