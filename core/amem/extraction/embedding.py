"""Giving facts their vectors. Each fact that lacks one has an "embed" job, so a failure here loses nothing."""

import logging
from collections.abc import Sequence

from amem.errors import EmbedderError
from amem.indexes.vectors import Refusals, Vectors

logger = logging.getLogger("amem")


def embed(vectors: Vectors, scope: str, ids: Sequence[str]) -> Refusals:
    """Embed outside any transaction, then keep the vectors of the facts that did not change meanwhile."""
    with vectors.db.read(scope) as data:
        texts = dict(data.facts.values("id", "text", id__in=ids))
    if not texts:
        return {}
    identity = vectors.vectorizer.described()
    embedded, refused = vectors.embed_isolating_failures(vectors.vectorizer.embed, texts)
    with vectors.db.write(scope) as data:
        facts = [fact for fact in data.facts.find(id__in=embedded) if fact.text == texts[fact.id]]
        for fact in facts:
            fact.vector = embedded[fact.id].astype("<f4").tobytes()
        vectors.record_embedder(data, identity)
        data.facts.save(facts, "vector")
        data.jobs.delete(kind="embed", target__in=[fact.id for fact in facts])
    vectors.indexes.note_change(scope)
    return refused


def embed_or_leave_queued(vectors: Vectors, scope: str, ids: Sequence[str]) -> None:
    try:
        embed(vectors, scope, ids)
    except EmbedderError as error:
        logger.warning("facts are stored, but found by their words alone until they are embedded: %s", error)
