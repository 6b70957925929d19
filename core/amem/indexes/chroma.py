"""Chroma as the index of a large scope.

It holds ids and vectors, and only nominates: cosines come from SQL's vectors, and notes that Chroma has not received
yet are always nominated. So it is fed in the background, and a stale collection cannot return a wrong note.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from amem._support.ports import Floats, Positions
from amem.indexes.catalog import Catalog
from amem.indexes.chroma_client import Chroma, ChromaUnavailableError
from amem.storage.database import Database, read_property, settle_property
from amem.storage.schema import FEEDS_A_CHROMA_SERVER
from amem.storage.scoped import ScopeData, in_pages

_NOMINEES = 100
_LONGEST_LAG = 2000
_PUSH_BATCH = 1000


def collection_prefix(store_id: str, scope_pk: int | None = None) -> str:
    return f"amem-{store_id}-" + ("" if scope_pk is None else f"{scope_pk}-")


def _collection_name(data: ScopeData) -> str:
    return f"{collection_prefix(read_property(data.connection, 'store_id'), data.scope.pk)}{data.scope.generation}"


def _open(client: Any, name: str) -> tuple[Any, int]:
    """The collection, and the scope's version up to which it is complete."""
    collection = client.get_or_create_collection(name, embedding_function=None)
    return collection, int((collection.metadata or {}).get("version", 0))


class ChromaIndex:
    def __init__(self, chroma: Chroma) -> None:
        self._chroma = chroma
        self._collection: Any = None
        self._version = 0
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
        stored = data.vectors.scan(id__in=[catalog.ids[row] for row in rows])
        return {catalog.rows[each.id]: each.matrix() for each in stored}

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
        if collection is None:
            name = _collection_name(data)
            with self._chroma.client() as client:
                collection, self._version = _open(client, name)
        unsent = [id for (id,) in data.vectors.values("id", version__above=self._version, limit=_LONGEST_LAG)]
        if len(unsent) == _LONGEST_LAG:
            raise ChromaUnavailableError("Chroma is still catching up")
        with self._chroma.client():
            found = collection.query(query_embeddings=queries, n_results=k, include=[])["ids"]
        self._collection, self.lags = collection, bool(unsent)
        return [[chunk.partition(":")[0] for chunk in chunks] for chunks in found], unsent


def _stored(data: ScopeData, catalog: Catalog, ids: Iterable[str]) -> tuple[Positions, Floats]:
    """These notes' vectors from SQL, with the catalog row that owns each."""
    found = list(data.vectors.values("id", "dimensions", "data", id__in=[id for id in ids if id in catalog.rows]))
    if not found:
        return np.zeros(0, np.intp), np.zeros((0, 1), np.float32)
    dimensions = found[0][1]
    owners = np.repeat([catalog.rows[id] for id, _, _ in found], [len(row[2]) // (4 * dimensions) for row in found])
    return owners, np.frombuffer(b"".join(row[2] for row in found), "<f4").reshape(-1, dimensions)


def push(chroma: Chroma, db: Database, scope: str, min_notes: int) -> None:
    """Bring the scope's collection up to date, if the scope is large enough to have one."""
    with db.read(scope) as data:
        if data.notes.count() < max(min_notes, 1):
            return
        name = _collection_name(data)
        is_known = read_property(data.connection, FEEDS_A_CHROMA_SERVER)
    if chroma.url and not is_known:
        # So that a process which forgets without this index still knows that vectors lie there.
        with db.transaction(write=True) as connection:
            settle_property(connection, FEEDS_A_CHROMA_SERVER, True)
    with chroma.client() as client:
        collection, version = _open(client, name)
    with db.read(scope) as data:
        target = data.scope.version
        removed = [id for (id,) in data.removals.values("id", version__above=version)]
        changed = [id for (id,) in data.vectors.values("id", version__above=version)]
    for ids in in_pages(removed if version else []):
        with chroma.client(writing=True):
            collection.delete(where={"note": {"$in": ids}})
    for ids in in_pages(changed, _PUSH_BATCH):
        with db.read(scope) as data:
            chunks = [(row.id, *chunk) for row in data.vectors.find(id__in=ids) for chunk in enumerate(row.matrix())]
        for page in in_pages(chunks, _PUSH_BATCH):
            with chroma.client(writing=True):
                collection.upsert(
                    ids=[f"{id}:{number}" for id, number, _ in page],
                    embeddings=np.stack([vector for _, _, vector in page]),
                    metadatas=[{"note": id} for id, _, _ in page],
                )
    if removed or changed:
        with chroma.client(writing=True):
            collection.modify(metadata={"version": target})


def drop_collections(chroma: Chroma, prefix: str) -> None:
    with chroma.client(writing=True) as client:
        for collection in client.list_collections():
            if collection.name.startswith(prefix):
                client.delete_collection(collection.name)
