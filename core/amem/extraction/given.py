"""The facts that a caller adds and edits. The model never rewrites them."""

from dataclasses import dataclass, replace
from datetime import datetime
from types import EllipsisType

from pydantic import SkipValidation, StrictBool

from amem._support.validation import (
    End,
    Ids,
    Labels,
    Metadata,
    Moment,
    Name,
    NameOrBlank,
    Speaker,
    Text,
    When,
    checked,
    checked_fields,
    parse,
)
from amem.errors import InvalidInputError, NotFoundError
from amem.extraction import records
from amem.extraction.writing import check_key_is_free
from amem.indexes.vectors import Vectors
from amem.storage.rows import FactRow, Importance, NoteRow, digest, is_id
from amem.storage.scoped import ScopeData
from amem.types import FactKind


@checked_fields
@dataclass(frozen=True, kw_only=True, repr=False)
class Edit:
    """The arguments of `Scope.update`. None leaves a field unchanged, except for `expires`, where `...` does."""

    text: Text | None
    tags: Labels | None
    metadata: Metadata | None
    pinned: StrictBool | None
    expires: SkipValidation[datetime | EllipsisType | None]


@checked
def draft(
    text: Name,
    *,
    sources: Ids = (),
    kind: FactKind = "fact",
    topic: NameOrBlank | None = None,
    at: When | None = None,
    key: Name | None = None,
    speaker: Speaker = None,
    project: Name | None = None,
    pinned: StrictBool = False,
    expires: When | None = None,
    tags: Labels | None = None,
    metadata: Metadata | None = None,
) -> FactRow:
    """A fact that is not yet stored. If `at` is not given, it equals `stored_at` until then."""
    fact = replace(
        records.draft(text, kind, "caller", []),
        sources=list(dict.fromkeys(sources)),
        topic=topic or "",
        key=key,
        key_digest=key and digest(key),
        speaker=speaker,
        project=project,
        expires=parse(End | None, expires, "expires"),
        tags=list(tags or ()),
        metadata=dict(metadata or {}),
    )
    fact.at = parse(Moment | None, at, "at") or fact.stored_at
    if pinned:
        records.pin(fact)
    return fact


def add(vectors: Vectors, scope: str, fact: FactRow, max_revisions: int) -> FactRow:
    with vectors.db.write(scope) as data:
        stored = store(data, fact, max_revisions)
    if stored.vector is None:
        vectors.embed_facts_or_leave_queued(scope, [stored.id])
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


def apply_edit(data: ScopeData, fact: FactRow, edit: Edit, max_revisions: int) -> None:
    before = replace(fact)
    text, metadata, pinned = data.mask(edit.text), data.mask(edit.metadata), edit.pinned
    if text is not None and text != fact.text:
        fact.text, fact.author = parse(Name, text, "a fact's text"), "caller"
    if not fact.supported and (text is not None or pinned):  # the caller vouches for what was held back
        fact.supported, fact.author = True, "caller"
        records.queue_embedding(data, [fact])
    fact.tags = fact.tags if edit.tags is None else list(edit.tags)
    fact.metadata = fact.metadata if metadata is None else metadata
    fact.expires = fact.expires if edit.expires is ... else edit.expires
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
