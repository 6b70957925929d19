"""Where each note stands in the graph and on the maps. Seeded, so the same memory gives the same picture."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from sklearn.manifold import TSNE, smacof
from sklearn.metrics import euclidean_distances
from sklearn.preprocessing import normalize

from amem.ports import Floats

Points: TypeAlias = NDArray[np.float64]

_SEED = 0
_FEWEST_FOR_TSNE, _TSNE_DIMENSIONS, _PERPLEXITY = 8, 50, 30
# Both of networkx's layouts take time in the square of the notes, and Kamada-Kawai much more of it.
_MOST_FOR_KAMADA_KAWAI, _MOST_IN_CLUSTER = 100, 400
_GRAPH_ASPECT, _CLUSTER_GAP = 2.6, 0.9


def embedding_map(vectors: Sequence[Floats]) -> Points:
    """t-SNE, or multidimensional scaling where there are too few notes for it."""
    if not vectors:
        return np.zeros((0, 2))
    # Notes that repeat each other would crowd out everyone's true neighbors.
    distinct, of_note = np.unique(normalize(np.array(vectors, np.float64)).round(5), axis=0, return_inverse=True)
    if len(distinct) == 1:
        points = np.zeros((1, 2))
    elif len(distinct) < _FEWEST_FOR_TSNE:
        points, _ = smacof(euclidean_distances(distinct), n_init=4, random_state=_SEED)
    else:
        left, strengths, _ = np.linalg.svd(distinct - distinct.mean(axis=0), full_matrices=False)
        components = (left * strengths)[:, :_TSNE_DIMENSIONS]
        perplexity = min(_PERPLEXITY, max(len(distinct) / 5, 3))
        # scikit-learn's own rate is never below 50, which throws the notes of a small memory out of their clusters.
        rate = len(distinct) / 12 if len(distinct) < 600 else "auto"
        tsne = TSNE(perplexity=perplexity, learning_rate=rate, max_iter=500, random_state=_SEED)
        points = tsne.fit_transform(components)
    placed: Points = (points - points.mean(axis=0))[of_note.ravel()] / (np.ptp(points, axis=0).max() or 1)
    repeated = np.bincount(of_note.ravel())[of_note.ravel()] > 1
    placed[repeated] += np.random.default_rng(_SEED).normal(0, 0.008, (repeated.sum(), 2))  # so each can be chosen
    return placed


def turned_toward(points: Points, other: Points) -> Points:
    """`points` rotated or mirrored to lie most like `other`. t-SNE's orientation is arbitrary."""
    left, _, right = np.linalg.svd(points.T @ other)
    turned: Points = points @ left @ right
    return turned


def graph(size: int, edges: Iterable[tuple[int, int]]) -> Points:
    """Each cluster is laid out by itself, and the clusters are set in rows, largest first."""
    whole = nx.empty_graph(size)
    whole.add_edges_from(edges)
    clusters = sorted(_clusters(whole), key=lambda cluster: (-len(cluster), cluster[0]))
    shapes = [_shape(whole.subgraph(cluster), cluster) for cluster in clusters]
    boxes = [np.ptp(shape, axis=0) + _CLUSTER_GAP for shape in shapes]
    row_width = math.sqrt(_GRAPH_ASPECT * sum(box.prod() for box in boxes))
    points = np.zeros((size, 2))
    left = top = row_height = 0.0
    for cluster, shape, (width, height) in zip(clusters, shapes, boxes, strict=True):
        if left and left + width / 2 > row_width:
            left, top, row_height = 0.0, top - row_height, 0.0
        points[cluster] = shape + np.array([left - shape[:, 0].min(), top - shape[:, 1].max()])
        left, row_height = left + width, max(row_height, height)
    return points


def _clusters(whole: nx.Graph) -> Iterator[list[int]]:
    for component in nx.connected_components(whole):
        large = len(component) > _MOST_IN_CLUSTER
        parts = nx.community.louvain_communities(whole.subgraph(component).copy(), seed=_SEED) if large else []
        if len(parts) > 1:
            for part in parts:
                yield from _clusters(whole.subgraph(part).copy())
        else:
            yield sorted(component)


def _shape(cluster: nx.Graph, members: list[int]) -> Points:
    if len(members) <= 2:
        return np.array([[place, 0.0] for place in range(len(members))])
    if len(members) <= _MOST_FOR_KAMADA_KAWAI:
        places = nx.kamada_kawai_layout(cluster)
        scale = 1 / np.mean([math.dist(places[first], places[second]) for first, second in cluster.edges])
    else:
        places = nx.spring_layout(cluster, seed=_SEED)
        scale = 0.6 * math.sqrt(len(members))
    points = np.array([places[member] for member in members])
    points -= points.mean(axis=0)
    lying_flat: Points = points @ np.linalg.svd(points, full_matrices=False).Vh.T
    return lying_flat * float(scale)
