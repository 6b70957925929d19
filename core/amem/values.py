"""JSON values under paths, for key-value interfaces such as LangGraph's store.

Each value is one note, so that recall, export, forgetting and erasing need know nothing more. The note's key spells
the path, its metadata holds the value, and its content is the text by which the value is found.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from typing import Any, TypeAlias

from pydantic import SkipValidation

from amem._support.filters import Filters
from amem._support.validation import (
    Count,
    Json,
    Name,
    QueryText,
    TextOrBlank,
    checked,
    parse,
)
from amem.errors import InvalidInputError
from amem.extraction import writing
from amem.forgetting import purge
from amem.forgetting.forget import remove_by_provenance
from amem.forgetting.selection import Removal
from amem.jobs.engine import Engine
from amem.storage import lookups
from amem.storage.paths import key_of, path_of, sortable
from amem.storage.rows import INDEXED, UNINDEXED, NoteRow, digest
from amem.text.secrets import MASK

Path: TypeAlias = tuple[str, ...]

_NO_TEXT = "(a value that is not indexed)"
_LARGEST_PAGE = 500


@dataclass(frozen=True, kw_only=True)
class Value:
    """What `Values.put` stored. `note_id` is of the note that holds it."""

    path: Path = field(repr=False)
    value: Any = field(repr=False)
    created_at: datetime
    updated_at: datetime
    note_id: str


class Values:
    """A scope's JSON values, each under a path of strings. Get them from `Scope.values`.

    All labels of a path but the last are its namespace.
    """

    def __init__(self, engine: Engine, scope: str, owner: object) -> None:
        self._engine = engine
        self._scope = scope
        self._owner = owner  # a memory closes when its last reference goes

    def put(self, path: Sequence[str], value: Any, *, text: str | None = None, project: str | None = None) -> None:
        """Store or overwrite a value. Search and recall find it by `text` and show that; with None they never do.

        With a `project`, only that project's conversations recall it. Every other method covers all projects.
        """
        new = _draft(path, value, text, project)
        writer = self._engine.writer
        with writer.db.write(self._scope) as data:
            # The text may quote a credential without the name of the field that marks it as one.
            writing.mask_credentials(data, new, _masked_texts(value, data.mask(value)) if text else ())
            if old := data.notes.first(key_digest=new.key_digest):
                # With the fields of a value that had no text still given, the model could never write them.
                data.notes.set({"given": old.given if old.role == new.role else [], "project": project}, id=old.id)
            stored = writer.store(data, [new])
            (note,) = stored.notes
            # With its text unchanged, a note is left as it was.
            note.metadata, note.at = new.metadata, new.at
            data.notes.save([note], "metadata", "at")
        writer.vectors.embed_or_queue(self._scope, stored.changed)

    def paths(self) -> list[Path]:
        """The path of each value, in the order in which they were first stored."""
        with self._engine.db.read(self._scope) as data:
            keys = data.notes.values("key", order="seq", role__in=[INDEXED, UNINDEXED])
            return [path for (key,) in keys if (path := path_of(key)) is not None]

    def newest(
        self, prefix: Sequence[str] = (), *, likely: Mapping[str, str | int] | None = None
    ) -> Iterator[tuple[datetime, Path]]:
        """When each value whose namespace starts with `prefix` was last put, and its path, newest first.

        `likely` speeds up a caller that filters: values that have none such field at any depth are left out.
        """
        prefix, before = _checked(prefix), None
        for size in _page_sizes():
            with self._engine.db.read(self._scope) as data:
                page = lookups.newest_values(data, prefix, likely or {}, before, size)
            for at, id, key in page:
                before = at, id
                if (path := path_of(key)) is not None and path[:-1][: len(prefix)] == prefix:
                    yield at, path
            if len(page) < size:
                return

    def namespaces(self, prefix: Sequence[str] = (), *, depth: int | None = None) -> Iterator[Path]:
        """The namespaces under `prefix`, in order. Of those that agree up to `depth`, only the first."""
        prefix = _checked(prefix)
        start, end = sortable(prefix), sortable(prefix) + lookups.LAST
        while True:
            with self._engine.db.read(self._scope) as data:
                found = lookups.next_namespace(data, start, end)
            if found is None:
                return
            stored, keys = found
            namespaces = sorted({path[:-1] for path in map(path_of, keys) if path is not None})
            yield from (namespace for namespace in namespaces if namespace[: len(prefix)] == prefix)
            is_deep = depth is not None and len(namespaces[0]) >= depth
            start = sortable(namespaces[0][:depth]) + lookups.LAST if is_deep else stored + b"\0"

    def read(self, paths: Iterable[Sequence[str]]) -> Iterator[Value]:
        """The values at those of `paths` that have one, in that order, read in pages."""
        remaining = map(_checked, paths)
        for size in _page_sizes():
            page = [(path, digest(key_of(path))) for path in islice(remaining, size)]
            if not page:
                return
            with self._engine.db.read(self._scope) as data:
                found = {note.key_digest: note for note in data.notes.scan(key_digest__in=[key for _, key in page])}
            for path, key in page:
                if (note := found.get(key)) and "value" in note.metadata:
                    value = note.metadata["value"]
                    yield Value(path=path, value=value, created_at=note.stored_at, updated_at=note.at, note_id=note.id)

    @checked
    def search(
        self, query: QueryText, paths: SkipValidation[Iterable[Sequence[str]]], k: Count = 10
    ) -> list[tuple[Path, float]]:
        """The `k` of `paths` whose texts best match `query`, with their scores, best first."""
        with self._engine.db.read(self._scope) as data:
            ids = [id for (id,) in data.notes.values("id", key_digest__in=_digests(paths))]
        hits = self._engine.retriever.search(self._scope, query, k, Filters(ids=ids))
        return [(path, hit.score) for hit in hits if (path := path_of(hit.note.key)) is not None]

    def delete(self, paths: Iterable[Sequence[str]]) -> None:
        """Remove the values at these paths, with their earlier texts and what was derived from them.

        The bytes are `pending` until background work, `flush` or `compact` purges them.
        """
        vectors, keys = self._engine.vectors, _digests(paths)
        with vectors.db.write(self._scope) as data:
            notes = data.notes.find(key_digest__in=keys)
            if not notes:
                return
            reset = remove_by_provenance(data, Removal(notes, [], set()), self._engine.count, is_old=False)
            purge.record_pending(data, vectors.db, vectors.indexes)
        vectors.indexes.note_change(self._scope)
        vectors.embed_or_queue(self._scope, reset)


def _draft(path: Sequence[str], value: Any, text: str | None, project: str | None) -> NoteRow:
    copy = parse(Json, value, "the value")
    if copy != value:
        raise InvalidInputError("the value is not JSON: a tuple in it would come back as a list")
    now, key = datetime.now(UTC), key_of(_checked(path))
    if text is None:
        # With every field given, the model has nothing to analyze.
        note = writing.draft(_NO_TEXT, role=UNINDEXED, key=key, at=now, keywords=[], tags=[], context="")
    else:
        note = writing.draft(text, role=INDEXED, key=key, at=now)
    note.metadata, note.stored_at, note.project = {"value": copy}, now, parse(Name | None, project, "project")
    return note


def _masked_texts(value: Any, masked: Any) -> set[str]:
    """The texts within a value that masking replaces whole."""
    if isinstance(value, dict):
        value, masked = list(value.values()), list(masked.values())
    if isinstance(value, list):
        return {text for pair in zip(value, masked, strict=True) for text in _masked_texts(*pair)}
    return {value} if masked == MASK else set()


def _checked(path: Sequence[str]) -> Path:
    return tuple(parse(list[TextOrBlank], path, "path"))


def _digests(paths: Iterable[Sequence[str]]) -> list[str]:
    return [digest(key_of(_checked(path))) for path in paths]


def _page_sizes() -> Iterator[int]:
    """Pages start small, since a caller may want only the first result."""
    size = 4
    while True:
        yield size
        size = min(size * 4, _LARGEST_PAGE)
