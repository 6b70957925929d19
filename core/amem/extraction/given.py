"""The facts that a caller adds and edits. The model never rewrites them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from types import EllipsisType
from typing import Any, get_args

from amem._support import validation
from amem.errors import InvalidInputError, NotFoundError
from amem.extraction import records
from amem.extraction.writing import check_key_is_free
from amem.indexes.vectors import Vectors
from amem.storage.facts import FactRow, Importance
from amem.storage.rows import NoteRow, digest, is_id
from amem.storage.scoped import ScopeData
from amem.types import FactKind

LONGEST_TEXT = 10_000


def checked_kind(kind: FactKind) -> FactKind:
    if kind not in get_args(FactKind):
        raise InvalidInputError("kind must be 'fact', 'rule' or 'outcome'")
    return kind


def checked_pinned(pinned: object) -> bool:
    if not isinstance(pinned, bool):
        raise InvalidInputError("pinned must be True or False")
    return pinned


def checked_expiry(expires: validation.When | None) -> datetime | None:
    return None if expires is None else validation.moment(expires, "expires", end_of_day=True)


def draft(
    text: str,
    *,
    sources: str | Iterable[str] = (),
    kind: FactKind = "fact",
    topic: str | None = None,
    at: validation.When | None = None,
    key: str | None = None,
    speaker: str | None = None,
    project: str | None = None,
    pinned: bool = False,
    expires: validation.When | None = None,
    tags: Iterable[str] | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> FactRow:
    """A checked fact, not yet stored. If `at` is not given, it equals `stored_at` until then."""
    fact = records.draft(validation.text(text, "a fact's text", LONGEST_TEXT), checked_kind(kind), "caller", [])
    ids = [sources] if isinstance(sources, str) else validation.batch(sources, "sources")
    fact.sources = list(dict.fromkeys(validation.name(id, "a source, such as note.id,") for id in ids))
    fact.topic = "" if topic is None else validation.text(topic, "topic", validation.MAX_NAME, blank=True)
    fact.at = fact.stored_at if at is None else validation.moment(at, "at")
    fact.key = validation.optional_name(key, "key")
    fact.key_digest = None if key is None else digest(key)
    fact.speaker = validation.optional_name(speaker or None, "speaker")
    fact.project = validation.optional_name(project, "project")
    if checked_pinned(pinned):
        records.pin(fact)
    fact.expires = checked_expiry(expires)
    fact.tags = [] if tags is None else validation.labels(tags, "tags")
    fact.metadata = validation.metadata(metadata)
    return fact


def add(vectors: Vectors, scope: str, fact: FactRow, max_revisions: int) -> FactRow:
    with vectors.db.write(scope) as data:
        stored = store(data, fact, max_revisions)
    if stored.vector is None:
        records.embed_or_leave_queued(vectors, scope, [stored.id])
    return stored


def store(data: ScopeData, fact: FactRow, max_revisions: int) -> FactRow:
    """Insert a draft. One whose key is known corrects that fact, and one that repeats a fact adds its sources."""
    fact.text, fact.metadata = data.mask(fact.text), data.mask(fact.metadata)
    sources = _sources(data, fact.sources)
    states_time = fact.at != fact.stored_at
    if sources:
        fact.at = fact.at if states_time else sources[0].at
        fact.speaker = fact.speaker or sources[0].speaker
    projects = {fact.project, *(note.project for note in sources)} - {None}
    if len(projects) > 1:
        raise InvalidInputError("a fact and its sources cannot belong to different projects")
    fact.project = next(iter(projects), None)
    known = data.facts.first(key_digest=fact.key_digest) if fact.key else _repeated(data, fact)
    if known is None:
        records.insert(data, [fact])
        return fact
    check_key_is_free(known.project, fact.project)
    before = replace(known)
    if (known.text, known.kind) != (fact.text, fact.kind):
        known.text, known.kind, known.expires = fact.text, fact.kind, fact.expires
        known.at = fact.at if states_time or sources else known.at
        for name in ("sources", "topic", "speaker", "tags", "metadata"):
            setattr(known, name, getattr(fact, name) or getattr(known, name))
    known.project, known.expires = fact.project or known.project, fact.expires or known.expires
    if fact.pinned or known.pinned:
        records.pin(known)
    if known != before:
        records.revise(data, known, "corrected", max_revisions)
        data.invalidate()
    records.add_sources(data, known, sources)
    return known


def edit(
    data: ScopeData,
    fact: FactRow,
    *,
    text: str | None,
    tags: list[str] | None,
    metadata: dict[str, Any] | None,
    pinned: bool | None,
    expires: datetime | EllipsisType | None,
    max_revisions: int,
) -> None:
    """What is None stays as it is, but for `expires`, which stays if it is `...`."""
    before = replace(fact)
    text, metadata = data.mask(text), data.mask(metadata)
    if text is not None and text != fact.text:
        fact.text, fact.author = validation.text(text, "a fact's text", LONGEST_TEXT), "caller"
    if not fact.supported and (text is not None or pinned):  # the caller vouches for what was held back
        fact.supported, fact.author = True, "caller"
        records.queue_embedding(data, [fact])
    fact.tags = fact.tags if tags is None else tags
    fact.metadata = fact.metadata if metadata is None else metadata
    fact.expires = fact.expires if expires is ... else expires
    if pinned is False:
        fact.pinned, fact.importance = False, Importance.DECLINED.value
    elif pinned or (fact.pinned and fact.text != before.text):
        records.pin(fact, Importance(max(fact.importance, Importance.CORE)))
    if fact != before:
        records.revise(data, fact, "corrected", max_revisions)
        data.invalidate()


def _sources(data: ScopeData, ids: list[str]) -> list[NoteRow]:
    found = {note.id: note for note in data.notes.scan(id__in=[id for id in ids if is_id(id)])}
    for id in ids:
        if id not in found:
            raise NotFoundError(f"a fact's sources must be notes, and this scope has none with the id {id[:40]!r}")
    return [found[id] for id in ids]


def _repeated(data: ScopeData, fact: FactRow) -> FactRow | None:
    for known in data.facts.find("seq", kind=fact.kind, text=fact.text, author="caller"):
        is_alike = (known.speaker, known.tags, known.metadata) == (fact.speaker, fact.tags, fact.metadata)
        if is_alike and known.project == fact.project and known.superseded_by is None:
            return known
    return None
