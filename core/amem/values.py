"""JSON values under paths, for key-value interfaces such as LangGraph's store.

Each value is one note, so that recall, export, forgetting and erasing need know nothing more. The note's key spells
the path, its metadata holds the value, and its content is the text by which the value is found.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from amem._support import validation
from amem._support.filters import Filters
from amem.errors import InvalidInputError, NotFoundError
from amem.extraction import writing
from amem.jobs.engine import Engine
from amem.storage.rows import INDEXED, UNINDEXED, VALUE_KEY, NoteRow, digest
from amem.storage.scoped import in_pages

if TYPE_CHECKING:
    from amem.scope import Scope

_NO_TEXT = "(a value that is not indexed)"
_READ_AT_ONCE = 100


@dataclass(frozen=True, kw_only=True)
class Value:
    """What `Values.put` stored. `note_id` is of the note that holds it."""

    path: tuple[str, ...] = field(repr=False)
    value: Any = field(repr=False)
    created_at: datetime
    updated_at: datetime
    note_id: str


class Values:
    """A scope's JSON values, each under a path of strings. Get them from `Scope.values`."""

    def __init__(self, scope: "Scope", engine: Engine) -> None:
        self._scope = scope
        self._engine = engine

    def put(self, path: Sequence[str], value: Any, *, text: str | None = None) -> None:
        """Store or overwrite a value. Search and recall find it by `text` and show that; with None they never do."""
        new = _draft(path, value, text)
        writer = self._engine.writer
        with writer.db.write(self._scope.id) as data:
            old = data.notes.first(key_digest=new.key_digest)
            if old is not None and old.role != new.role:
                data.notes.set({"given": []}, id=old.id)  # or the model could never write its fields
            stored = writer.store(data, [new])
            (note,) = stored.notes
            # With its text unchanged, a note is left as it was.
            note.metadata, note.at = new.metadata, new.at
            data.notes.save([note], "metadata", "at")
        writer.vectors.embed_or_queue(self._scope.id, stored.changed)

    def paths(self) -> list[tuple[str, ...]]:
        """The path of each value, in the order in which they were first stored."""
        with self._engine.db.read(self._scope.id) as data:
            keys = data.notes.values("key", order="seq", role__in=[INDEXED, UNINDEXED])
            return [_path(key) for (key,) in keys if key and key.startswith(VALUE_KEY)]

    def read(self, paths: Iterable[Sequence[str]]) -> Iterator[Value]:
        """The values at those of `paths` that have one, in that order, read in pages."""
        for hashes in in_pages(_hashes(paths), _READ_AT_ONCE):
            with self._engine.db.read(self._scope.id) as data:
                found = {note.key_digest: note for note in data.notes.scan(key_digest__in=hashes)}
            yield from (_value(found[each]) for each in hashes if each in found and "value" in found[each].metadata)

    def search(self, query: str, paths: Iterable[Sequence[str]], k: int = 10) -> list[tuple[tuple[str, ...], float]]:
        """The `k` of `paths` whose texts best match `query`, with their scores, best first."""
        hits = self._engine.retriever.search(self._scope.id, query, k, Filters(ids=self._ids(paths)))
        return [(_path(hit.note.key), hit.score) for hit in hits if hit.note.key]

    def delete(self, paths: Iterable[Sequence[str]]) -> None:
        """Forget the values at these paths, as `Scope.forget` does with `rewrite=False`."""
        wanted = list(paths)
        while ids := self._ids(wanted):
            try:
                self._scope.forget(ids, rewrite=False)
            except NotFoundError:  # another caller has just deleted one of them
                continue
            return

    def _ids(self, paths: Iterable[Sequence[str]]) -> list[str]:
        with self._engine.db.read(self._scope.id) as data:
            return [id for (id,) in data.notes.values("id", key_digest__in=list(_hashes(paths)))]


def _draft(path: Sequence[str], value: Any, text: str | None) -> NoteRow:
    copy = validation.json_value(value, "the value", validation.MAX_DOCUMENT)
    if copy != value:
        raise InvalidInputError("the value is not JSON: a tuple in it would come back as a list")
    now = datetime.now(UTC)
    if text is None:
        # With every field given, the model has nothing to analyze.
        note = writing.draft(_NO_TEXT, role=UNINDEXED, key=_key(path), at=now, keywords=[], tags=[], context="")
    else:
        note = writing.draft(text, role=INDEXED, key=_key(path), at=now)
    note.metadata, note.stored_at = {"value": copy}, now
    return note


def _key(path: Sequence[str]) -> str:
    labels = [validation.text(label, "a part of a path", blank=True) for label in validation.batch(path, "a path")]
    return VALUE_KEY + json.dumps(labels, ensure_ascii=False)


def _hashes(paths: Iterable[Sequence[str]]) -> Iterator[str]:
    return (digest(_key(path)) for path in paths)


def _path(key: str) -> tuple[str, ...]:
    return tuple(json.loads(key.removeprefix(VALUE_KEY)))


def _value(note: NoteRow) -> Value:
    assert note.key is not None
    return Value(
        path=_path(note.key),
        value=note.metadata["value"],
        created_at=note.stored_at,
        updated_at=note.at,
        note_id=note.id,
    )
