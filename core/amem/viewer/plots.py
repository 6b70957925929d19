"""The points and colors of the note graph and the embedding maps. Seeded, so one memory always gives one picture."""

import logging
import math
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from sklearn.manifold import TSNE, smacof
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from amem._support.ports import Floats
from amem.errors import EmbedderError
from amem.indexes.vectors import EMBED_BATCH
from amem.storage.rows import NoteRow
from amem.storage.scoped import in_pages
from amem.viewer.administration import Administration
from amem.viewer.snapshot import Snapshot

T = TypeVar("T")
Points: TypeAlias = NDArray[np.float64]

# The number of colors in the page's palette.
_COLORS = 9
# Embedding is by far the slowest step, so a map that needs new vectors shows a sample of a large scope.
_MOST_EMBEDDED = 300
_DECIMALS = 4
_SEED = 0

_FEWEST_FOR_TSNE = 8
# t-SNE is slow, so it lays out a sample of this size, and each other note is put among its nearest in the sample.
_MOST_FOR_TSNE = 600
_NEAREST = 3
_PERPLEXITY = 30
# How far notes with one vector are scattered so that each can be chosen, as a share of the map's width.
_SCATTER = 0.008

# Both of networkx's layouts take time in the square of the notes, and Kamada-Kawai much more of it.
_MOST_FOR_KAMADA_KAWAI = 100
_MOST_IN_CLUSTER = 400
# The plot's width over its height.
_GRAPH_ASPECT = 2.0
# The gap between clusters, in lengths of a link.
_CLUSTER_GAP = 0.9

logger = logging.getLogger("amem")


def describe(seen: Snapshot, admin: Administration) -> dict[str, Any]:
    ids = [note.id for note in seen.notes]
    has_fields = any(note.has_written_fields() for note in seen.notes)
    searched = {id: seen.vectors[id] for id in ids if id in seen.vectors}
    alone: dict[str, Floats] = {}
    failure = None
    try:
        waiting = [note for note in seen.notes if note.id not in seen.vectors or note.id in seen.outdated]
        searched |= _embed(admin, _sample(waiting, _MOST_EMBEDDED))
        if has_fields:
            stripped = [replace(note, keywords=[], tags=[], context="") for note in _sample(seen.notes, _MOST_EMBEDDED)]
            alone = _embed(admin, stripped)
    except EmbedderError as error:
        logger.warning("the page's maps have only the stored vectors: %s", error)
        failure = str(error)

    with_fields = _map(searched)
    return {
        "hasFields": has_fields,
        "embedderFailure": failure,
        "colored": _colored(seen.notes),
        "points": {
            "graph": _columns(ids, dict(zip(ids, _graph(seen.notes), strict=True))),
            "content": _columns(ids, _map(alone) if has_fields else with_fields),
            "fields": _columns(ids, with_fields),
        },
    }


def _embed(admin: Administration, notes: Sequence[NoteRow]) -> dict[str, Floats]:
    if notes:
        admin.check_embedder()
    return {
        note.id: chunks.mean(axis=0)
        for page in in_pages(notes, EMBED_BATCH)
        for note, chunks in zip(page, admin.embed(page), strict=True)
    }


def _columns(ids: Sequence[str], points: Mapping[str, Points]) -> list[list[float | None]]:
    """Every note's x, and every note's y. A note with no point has None."""
    return [[round(float(points[id][axis]), _DECIMALS) if id in points else None for id in ids] for axis in (0, 1)]


def _colored(notes: Sequence[NoteRow]) -> list[dict[str, str]]:
    """The labels that get colors: the commonest tags, and then keywords that notes without tags share."""
    tags = Counter(tag for note in notes for tag in note.tags)
    keywords = Counter(word for note in notes if not note.tags for word in note.keywords)
    labels = [{"kind": "tag", "name": tag} for tag, _ in tags.most_common()]
    labels += [{"kind": "keyword", "name": word} for word, count in keywords.most_common() if count > 1]
    return labels[:_COLORS]


def _sample(items: Sequence[T], most: int) -> list[T]:
    return random.Random(_SEED).sample(items, min(most, len(items)))


def _map(vectors: Mapping[str, Floats]) -> dict[str, Points]:
    """Project the vectors to 2D by t-SNE, or by multidimensional scaling where there are too few for it."""
    if not vectors:
        return {}
    units = normalize(np.array(list(vectors.values()), np.float64))
    # Notes that repeat each other would crowd out everyone's true neighbors.
    distinct, of_note = np.unique(units.round(5), axis=0, return_inverse=True)
    of_note = of_note.ravel()
    if len(distinct) == 1:
        points = np.zeros((1, 2))
    elif len(distinct) < _FEWEST_FOR_TSNE:
        points, _ = smacof(euclidean_distances(distinct), n_init=4, random_state=_SEED)
    elif len(distinct) <= _MOST_FOR_TSNE:
        points = _tsne(distinct)
    else:
        points = _around_a_sample(distinct)
    width = np.ptp(points, axis=0).max() or 1
    placed: Points = (points - points.mean(axis=0))[of_note] / width
    repeated = np.bincount(of_note)[of_note] > 1
    placed[repeated] += np.random.default_rng(_SEED).normal(0, _SCATTER, (repeated.sum(), 2))
    return dict(zip(vectors, placed, strict=True))


def _tsne(vectors: Points) -> Points:
    perplexity = min(_PERPLEXITY, max(len(vectors) / 5, 3))
    # scikit-learn's own rate is never below 50, which throws the notes of a small memory out of their clusters.
    tsne = TSNE(perplexity=perplexity, learning_rate=len(vectors) / 12, max_iter=500, random_state=_SEED)
    # On so few notes its threads mostly wait for each other, and for very long when the cores are busy.
    with threadpool_limits(1):
        points: Points = tsne.fit_transform(vectors)
    return points


def _around_a_sample(vectors: Points) -> Points:
    chosen = vectors[_sample(range(len(vectors)), _MOST_FOR_TSNE)]
    # Steep weights keep a note by its nearest, and out of the empty space between two clusters.
    nearest = KNeighborsRegressor(_NEAREST, weights=lambda distances: (distances + 1e-6) ** -16)
    points: Points = nearest.fit(chosen, _tsne(chosen)).predict(vectors)
    return points


def _graph(notes: Sequence[NoteRow]) -> Points:
    """Lay out the link graph, a point for each note. Each cluster is laid out alone, and set in rows, largest first."""
    positions = {note.id: position for position, note in enumerate(notes)}
    whole = nx.empty_graph(len(notes))
    for note in notes:
        related = (*note.links, note.superseded_by)
        whole.add_edges_from((positions[note.id], positions[id]) for id in related if id in positions)
    clusters = sorted(_clusters(whole), key=lambda cluster: (-len(cluster), cluster[0]))
    shapes = [_shape(whole.subgraph(cluster).copy(), cluster) for cluster in clusters]
    boxes = [np.ptp(shape, axis=0) + _CLUSTER_GAP for shape in shapes]
    row_width = math.sqrt(_GRAPH_ASPECT * sum(box.prod() for box in boxes))
    points = np.zeros((len(notes), 2))
    left = top = row_height = 0.0
    for cluster, shape, (width, height) in zip(clusters, shapes, boxes, strict=True):
        if left and left + width / 2 > row_width:
            left, top, row_height = 0.0, top - row_height, 0.0
        points[cluster] = shape + np.array([left - shape[:, 0].min(), top - shape[:, 1].max()])
        left, row_height = left + width, max(row_height, height)
    return points


def _clusters(whole: nx.Graph) -> Iterator[list[int]]:
    for component in nx.connected_components(whole):
        parts = []
        if len(component) > _MOST_IN_CLUSTER:
            parts = nx.community.louvain_communities(whole.subgraph(component).copy(), seed=_SEED)
        if len(parts) > 1:
            for part in parts:
                yield from _clusters(whole.subgraph(part).copy())
        else:
            yield sorted(component)


def _shape(cluster: nx.Graph, members: list[int]) -> Points:
    if len(members) <= 2:
        return np.array([[position, 0.0] for position in range(len(members))])
    if len(members) <= _MOST_FOR_KAMADA_KAWAI:
        located = nx.kamada_kawai_layout(cluster)
        scale = 1 / np.mean([math.dist(located[first], located[second]) for first, second in cluster.edges])
    else:
        located = nx.spring_layout(cluster, seed=_SEED)
        scale = 0.6 * math.sqrt(len(members))
    points = np.array([located[member] for member in members])
    points -= points.mean(axis=0)
    lying_flat: Points = points @ np.linalg.svd(points, full_matrices=False).Vh.T
    return lying_flat * float(scale)
