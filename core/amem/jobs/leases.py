"""The leases that this process holds. A lease gives one worker a scope's jobs."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress

from amem._support.concurrency import after_fork, interrupt_safe
from amem.errors import StorageError
from amem.storage import queue
from amem.storage.database import Database


class Leases:
    def __init__(self, db: Database) -> None:
        after_fork(self._reset)
        self._db = db
        self._reset()

    def _reset(self) -> None:
        """Start with no leases. This also runs in a forked child, since the parent keeps the leases that it held."""
        self._scopes: dict[str, str] = {}
        self._leasing = threading.Lock()
        self._closed = threading.Event()
        #: The pk of the scope that was served last. It starts anywhere, so that short-lived processes are fair too.
        self._last_served = secrets.randbits(62)

    def take(self, claim: queue.Claim) -> str | None:
        """Lease a scope that has work for this claim, and return the lease's token. None if there is no such scope."""
        token = secrets.token_hex(8)
        with self._leasing:
            leased = None if self._closed.is_set() else queue.lease(self._db, claim, token, self._last_served)
            if leased is None:
                return None
            self._scopes[token] = leased.scope
            if claim.scope is None:
                self._last_served = leased.pk
        return token

    @interrupt_safe
    def holding(self, token: str) -> Iterator[str]:
        """Keeps a lease alive, and then releases it. Yields its scope."""
        scope = self._scopes[token]
        done = threading.Event()

        def keep_lease() -> None:
            while not done.wait(queue.LEASE_SECONDS / 4) and not self._closed.is_set():
                with suppress(StorageError):
                    queue.renew(self._db, scope, token)

        try:
            threading.Thread(target=keep_lease, name="amem-lease", daemon=True).start()
            yield scope
        finally:
            done.set()
            try:
                queue.release(self._db, scope, token)
            finally:
                del self._scopes[token]

    def without_workers(self, scope: str) -> AbstractContextManager[object]:
        """Holds the scope's lease, if it is free, so that no worker of any process starts on its jobs meanwhile."""
        if scope in self._scopes.copy().values():
            return nullcontext()
        token = self.take(queue.Claim(with_llm=True, eager=True, scope=scope))
        return self.holding(token) if token else nullcontext()

    def close(self) -> None:
        """Stop taking leases, and release those that are held."""
        self._closed.set()
        with self._leasing, suppress(StorageError):  # an unreachable store lets the leases expire instead
            for token, scope in list(self._scopes.items()):
                queue.release(self._db, scope, token)
