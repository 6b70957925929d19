"""Chroma as the index of a large scope.

It holds ids and vectors, and only nominates: cosines come from SQL's vectors, and notes that Chroma has not received
yet are always nominated. So it is fed in the background, and a stale collection cannot return a wrong note.
"""

import json
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from amem._support.concurrency import after_fork, fork_safe_lock, interrupt_safe, no_fork
from amem._support.ports import Floats, Positions
from amem.errors import AmemError, InvalidInputError, MissingExtraError
from amem.indexes.catalog import Catalog
from amem.indexes.exact import as_matrix, stored_vectors
from amem.storage.database import Database, read_property, settle_property
from amem.storage.schema import FEEDS_A_CHROMA_SERVER
from amem.storage.scoped import Mark, ScopeData, in_pages

_NOMINEES = 100
_LONGEST_LAG = 2000
_PUSH_BATCH = 1000
_SECONDS_BETWEEN_ATTEMPTS = 3.0
# Time-outs are short, since a reply may be waiting and the exact index can stand in.
_CONNECT_SECONDS = 2.0
_REQUEST_SECONDS = 10.0

logger = logging.getLogger("amem")

# Embedded clients that a fork inherited. Freeing one would wait for threads that exist only in the parent.
_inherited: list[object] = []


class ChromaUnavailableError(AmemError):
    """Chroma cannot be used just now. The exact index stands in."""


class _Embedded:
    """An in-memory Chroma of amem's own. On disk, Chroma would keep deleted vectors and stray bytes of text.

    Chroma's own in-memory client is one for the whole process, and the application may be using it.
    """

    def __init__(self) -> None:
        from chromadb.api import ServerAPI
        from chromadb.config import Settings, System

        in_process = "chromadb.api.rust.RustBindingsAPI"
        system = System(Settings(chroma_api_impl=in_process, is_persistent=False, anonymized_telemetry=False))
        self._api = system.instance(ServerAPI)  # type: ignore[type-abstract]
        system.start()
        self.list_collections = self._api.list_collections
        self.delete_collection = self._api.delete_collection
        self.close = system.stop

    def get_or_create_collection(self, name: str, embedding_function: None) -> Any:
        from chromadb.api.models.Collection import Collection

        return Collection(self._api, self._api.get_or_create_collection(name), embedding_function=None)


class Chroma:
    """The connection to a Chroma server, or to an embedded Chroma."""

    def __init__(self, index: str) -> None:
        if find_spec("chromadb") is None:
            raise MissingExtraError.naming("chroma", "a Chroma index")
        self.url = None if index == "chroma" else index.rstrip("/")
        if self.url and not urlsplit(self.url).hostname:
            raise InvalidInputError("a Chroma server's URL must be of the form http://host:port")
        self._client: Any = None
        self._retry_at = 0.0
        self._warned = False
        self._connecting = fork_safe_lock()
        after_fork(self._reset)

    @property
    def resting(self) -> bool:
        return time.monotonic() < self._retry_at

    @property
    def may_hold_vectors(self) -> bool:
        return self.url is not None or self._client is not None

    @interrupt_safe
    def client(self) -> Iterator[Any]:
        if self.resting:
            raise ChromaUnavailableError("Chroma failed a moment ago")
        try:
            with no_fork():
                with self._connecting:
                    self._client = client = self._client or (self._connect() if self.url else _Embedded())
                yield client
        except AmemError:
            raise
        except Exception as error:
            self._retry_at = max(self._retry_at, time.monotonic() + _SECONDS_BETWEEN_ATTEMPTS)
            reason = f"Chroma is unavailable ({type(error).__name__})"
            if not self._warned:
                logger.warning("%s; searching exactly until it is back", reason)
            self._warned = True
            raise ChromaUnavailableError(reason) from None
        self._warned = False

    def close(self) -> None:
        self._retry_at = float("inf")
        with self._connecting:
            if self._client is not None:
                self._client.close()
            self._client = None

    def _reset(self) -> None:
        if not self.url:
            # Embedded Chroma hangs in the child of a process that used it.
            _inherited.append(self._client)
            self._retry_at = float("inf")
        elif self._client is not None:
            self._client.clear_system_cache()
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


def collection_prefix(store_id: str, scope_pk: int | None = None) -> str:
    return f"amem-{store_id}-" + ("" if scope_pk is None else f"{scope_pk}-")


def _collection_name(data: ScopeData) -> str:
    return f"{collection_prefix(read_property(data.connection, 'store_id'), data.scope.pk)}{data.scope.generation}"


def _open(client: Any, name: str) -> tuple[Any, Mark | None]:
    """Open or create a collection. Returns it with the state of the scope up to which it is complete."""
    collection = client.get_or_create_collection(name, embedding_function=None)
    mark = (collection.metadata or {}).get("mark")
    return collection, Mark(*json.loads(mark)) if mark else None


class ChromaIndex:
    def __init__(self, chroma: Chroma) -> None:
        self._chroma = chroma
        self._collection: Any = None
        self._mark: Mark | None = None
        self.lags = False

    def reconnect(self) -> None:
        self._collection = None

    def cosines(self, data: ScopeData, catalog: Catalog, query: Floats, likely: Callable[[], Positions]) -> Floats:
        (nominees,), unsent = self._nominate(data, query[None, :], _NOMINEES)
        cosines = np.full(len(catalog), np.nan, np.float32)
        rows, vectors = _stored(data, catalog, {*nominees, *unsent, *(catalog.ids[row] for row in likely())})
        if len(rows):
            np.fmax.at(cosines, rows, np.einsum("ij,j->i", vectors, query))
        return cosines

    def vectors(self, data: ScopeData, catalog: Catalog, rows: Sequence[int]) -> dict[int, Floats]:
        stored = stored_vectors(data, id__in=[catalog.ids[row] for row in rows])
        return {catalog.rows[id]: as_matrix(size, blob) for id, size, blob in stored}

    def nearest_earlier(
        self, data: ScopeData, catalog: Catalog, rows: Sequence[int], k: int
    ) -> list[list[tuple[int, float]]]:
        owners, vectors = _stored(data, catalog, [catalog.ids[row] for row in rows])
        asking, first_chunks = np.unique(owners, return_index=True)
        found: dict[int, list[tuple[int, float]]] = {row: [] for row in rows}
        if len(asking):
            nominees, unsent = self._nominate(data, vectors[first_chunks], 4 * k)
            others, other_vectors = _stored(data, catalog, {*unsent, *(id for ids in nominees for id in ids)})
            for row, cosines in zip(asking.tolist(), vectors[first_chunks] @ other_vectors.T, strict=True):
                nearest: dict[int, float] = {}
                for position in np.argsort(-cosines):
                    if others[position] < row and len(nearest) < k:
                        nearest.setdefault(int(others[position]), float(cosines[position]))
                found[row] = list(nearest.items())
        return list(found.values())

    def _nominate(self, data: ScopeData, queries: Floats, k: int) -> tuple[list[list[str]], list[str]]:
        """Chroma's nearest ids for each query, and the ids that it has not received yet."""
        collection, self._collection, self.lags = self._collection, None, True
        checked = self._mark
        if collection is None:
            name = _collection_name(data)
            with self._chroma.client() as client:
                collection, self._mark = _open(client, name)
        mark = self._mark
        # A push may have overtaken this snapshot. The next snapshot can tell that from a restored database.
        is_ahead = mark is not None and mark != checked and mark.version > data.scope.version
        if mark and not is_ahead and not data.follows(mark):
            raise ChromaUnavailableError("the collection was made from rows that the store no longer has")
        since = mark.version if mark else 0
        unsent = [id for (id,) in data.vectors.values("id", version__above=since, limit=_LONGEST_LAG)]
        if len(unsent) == _LONGEST_LAG:
            raise ChromaUnavailableError("Chroma is still catching up")
        with self._chroma.client():
            found = collection.query(query_embeddings=queries, n_results=k, include=[])["ids"]
        self._collection, self.lags = collection, bool(unsent)
        return [[chunk.partition(":")[0] for chunk in chunks] for chunks in found], unsent


def _stored(data: ScopeData, catalog: Catalog, ids: Iterable[str]) -> tuple[Positions, Floats]:
    """These notes' vectors from SQL, with the catalog row that owns each."""
    found = list(stored_vectors(data, id__in=[id for id in ids if id in catalog.rows]))
    if not found:
        return np.zeros(0, np.intp), np.zeros((0, 1), np.float32)
    dimensions = found[0][1]
    owners = np.repeat([catalog.rows[id] for id, _, _ in found], [len(row[2]) // (4 * dimensions) for row in found])
    return owners, as_matrix(dimensions, b"".join(row[2] for row in found))


def push(chroma: Chroma, db: Database, scope: str, min_notes: int) -> None:
    """Bring the scope's collection up to date, if the scope is large enough to have one."""
    with db.read(scope) as data:
        if data.notes.count() < max(min_notes, 1):
            return
        name = _collection_name(data)
        is_known = read_property(data.connection, FEEDS_A_CHROMA_SERVER)
    if chroma.url and not is_known:
        # Record that a server holds vectors, so that a process which forgets text without this index knows of them.
        with db.transaction(write=True) as connection:
            settle_property(connection, FEEDS_A_CHROMA_SERVER, True)
    with chroma.client() as client:
        collection, mark = _open(client, name)
    with db.read(scope) as data:
        target, is_stale = data.mark, mark is not None and not data.follows(mark)
        version = mark.version if mark and not is_stale else 0
        removed = [id for (id,) in data.removals.values("id", version__above=version)]
        changed = [id for (id,) in data.vectors.values("id", version__above=version)]
    if is_stale:
        with chroma.client() as client:
            client.delete_collection(name)
            collection, _ = _open(client, name)
    for ids in in_pages(removed if version else []):
        with chroma.client():
            collection.delete(where={"note": {"$in": ids}})
    for ids in in_pages(changed, _PUSH_BATCH):
        with db.read(scope) as data:
            matrices = {id: as_matrix(size, blob) for id, size, blob in stored_vectors(data, id__in=ids)}
        chunks = [(id, *chunk) for id, matrix in matrices.items() for chunk in enumerate(matrix)]
        for page in in_pages(chunks, _PUSH_BATCH):
            with chroma.client():
                collection.upsert(
                    ids=[f"{id}:{number}" for id, number, _ in page],
                    embeddings=np.stack([vector for _, _, vector in page]),
                    metadatas=[{"note": id} for id, _, _ in page],
                )
    if removed or changed:
        with chroma.client():
            collection.modify(metadata={"mark": json.dumps(target)})


def drop_collections(chroma: Chroma, prefix: str) -> None:
    with chroma.client() as client:
        for collection in client.list_collections():
            if collection.name.startswith(prefix):
                client.delete_collection(collection.name)
