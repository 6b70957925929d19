"""Reads the part of a scope that the page shows, and changes nothing."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from amem.administration import Administration
from amem.errors import EmbedderError
from amem.indexes.vectors import EMBED_BATCH
from amem.notes import revisions
from amem.ports import Floats
from amem.scope import Scope
from amem.storage.rows import NoteRow
from amem.storage.scoped import in_pages
from amem.types import Revision

logger = logging.getLogger("amem")


@dataclass(frozen=True, repr=False)
class Snapshot:
    #: In the order in which they were said.
    notes: list[NoteRow]
    #: The number of notes in the whole scope.
    total: int
    #: Only of the notes that have changed.
    histories: dict[str, list[Revision]]
    #: Each note's vector as it is searched, and that of its content alone. Only `embedder_failure` leaves gaps.
    with_fields: dict[str, Floats]
    content_alone: dict[str, Floats]
    embedder_failure: str | None


def take(scope: Scope, required: Sequence[str], limit: int) -> Snapshot:
    """The `required` notes, and as many of the newest as `limit` leaves room for."""
    admin = Administration(scope.memory)
    with admin.read(scope.id) as data:
        newest_first = [id for *_, id in sorted(map(tuple, data.notes.values("at", "seq", "id")), reverse=True)]
        ids = list(dict.fromkeys([*required, *newest_first]))[: max(limit, len(required))]
        notes = sorted(data.notes.scan(id__in=ids), key=lambda note: (note.at, note.seq))
        histories = {note.id: revisions.history(data, note) for note in notes if note.revision}
        outdated = {id for (id,) in data.jobs.values("target", kind="embed")}
        vectors = {row.id: row.matrix().mean(axis=0) for row in data.vectors.scan(id__in=ids)}
    stripped = [replace(note, keywords=[], tags=[], context="") for note in notes if note.has_written_fields()]
    try:
        vectors |= _embed(admin, [note for note in notes if note.id not in vectors or note.id in outdated])
        alone, failure = vectors | _embed(admin, stripped), None
    except EmbedderError as error:
        logger.warning("the page's maps have only the stored vectors: %s", error)
        alone, failure = {} if stripped else vectors, str(error)
    return Snapshot(notes, len(newest_first), histories, vectors, alone, failure)


def _embed(admin: Administration, notes: Sequence[NoteRow]) -> dict[str, Floats]:
    if notes:
        admin.check_embedder()
    return {
        note.id: chunks.mean(axis=0)
        for page in in_pages(notes, EMBED_BATCH)
        for note, chunks in zip(page, admin.embed(page), strict=True)
    }
