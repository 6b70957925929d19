"""The points and the colors of the graph and the maps, as JSON values. Each list follows the order of the notes."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from amem._support.ports import Floats
from amem.errors import EmbedderError
from amem.indexes.vectors import EMBED_BATCH
from amem.storage.rows import NoteRow
from amem.storage.scoped import in_pages
from amem.viewer import layout
from amem.viewer.administration import Administration
from amem.viewer.snapshot import Snapshot

#: "tag" or "keyword", and its text.
Label: TypeAlias = tuple[str, str]

# As many as the page's palette has.
_COLORS = 9
# Embedding is by far the slowest step, so a map that needs new vectors shows a sample of a large scope.
_MOST_EMBEDDED = 300
_DECIMALS = 4

logger = logging.getLogger("amem")


def describe(seen: Snapshot, admin: Administration) -> dict[str, Any]:
    ids = [note.id for note in seen.notes]
    has_fields = any(note.has_written_fields() for note in seen.notes)
    searched = dict(seen.vectors)
    alone: dict[str, Floats] = {}
    failure = None
    try:
        waiting = [note for note in seen.notes if note.id not in seen.vectors or note.id in seen.outdated]
        searched |= _embed(admin, _sample(waiting))
        if has_fields:
            stripped = [replace(note, keywords=[], tags=[], context="") for note in _sample(seen.notes)]
            alone = _embed(admin, stripped)
    except EmbedderError as error:
        logger.warning("the page's maps have only the stored vectors: %s", error)
        failure = str(error)

    with_fields = _map(ids, searched)
    content = with_fields
    if has_fields:
        content = _turned_toward(_map(ids, alone), with_fields)
    return {
        "hasFields": has_fields,
        "embedderFailure": failure,
        "colored": [{"kind": kind, "name": name} for kind, name in _colored(seen.notes)],
        "points": {
            "graph": _columns(ids, dict(zip(ids, _graph(seen.notes), strict=True))),
            "content": _columns(ids, content),
            "fields": _columns(ids, with_fields),
        },
    }


def _sample(notes: Sequence[NoteRow]) -> list[NoteRow]:
    return [notes[position] for position in layout.sample(len(notes), _MOST_EMBEDDED)]


def _embed(admin: Administration, notes: Sequence[NoteRow]) -> dict[str, Floats]:
    if notes:
        admin.check_embedder()
    return {
        note.id: chunks.mean(axis=0)
        for page in in_pages(notes, EMBED_BATCH)
        for note, chunks in zip(page, admin.embed(page), strict=True)
    }


def _map(ids: Sequence[str], vectors: Mapping[str, Floats]) -> dict[str, layout.Points]:
    embedded = [id for id in ids if id in vectors]
    return dict(zip(embedded, layout.embedding_map([vectors[id] for id in embedded]), strict=True))


def _turned_toward(points: dict[str, layout.Points], other: dict[str, layout.Points]) -> dict[str, layout.Points]:
    shared = [id for id in points if id in other]
    if not shared:
        return points
    turn = layout.turn_toward(np.array([points[id] for id in shared]), np.array([other[id] for id in shared]))
    return {id: point @ turn for id, point in points.items()}


def _graph(notes: Sequence[NoteRow]) -> layout.Points:
    positions = {note.id: position for position, note in enumerate(notes)}
    edges = [
        (positions[note.id], positions[other])
        for note in notes
        for other in (*note.links, note.superseded_by)
        if other in positions
    ]
    return layout.graph(len(notes), edges)


def _columns(ids: Sequence[str], points: Mapping[str, layout.Points]) -> list[list[float | None]]:
    """Every note's x, and every note's y. A note with no point has None."""
    return [[round(float(points[id][axis]), _DECIMALS) if id in points else None for id in ids] for axis in (0, 1)]


def _colored(notes: Sequence[NoteRow]) -> list[Label]:
    """The commonest tags get the colors, and those left over go to keywords that notes without tags share."""
    tags = Counter(tag for note in notes for tag in note.tags)
    keywords = Counter(word for note in notes if not note.tags for word in note.keywords)
    labels = [("tag", tag) for tag, _ in tags.most_common()]
    labels += [("keyword", word) for word, count in keywords.most_common() if count > 1]
    return labels[:_COLORS]
