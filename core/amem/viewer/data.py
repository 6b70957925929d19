"""What the page's scripts are given, as JSON values. Notes refer to each other by their place in the list."""

import json
import re
from collections import Counter
from collections.abc import Collection, Container, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Any

from amem.storage.rows import NoteRow
from amem.types import Recall, Revision
from amem.viewer import layout
from amem.viewer.snapshot import Snapshot

_COLORS = 9
_WORDS = re.compile(r"\w+\s*|\W\s*")


def describe(seen: Snapshot) -> dict[str, Any]:
    places = _places(seen)
    groups, group_of_note = _color_groups(seen.notes)
    edges = [
        (places[note.id], places[other])
        for note in seen.notes
        for other in (*note.links, note.superseded_by)
        if other in places
    ]
    has_fields = any(note.has_written_fields() for note in seen.notes)
    with_fields = alone = layout.embedding_map([seen.with_fields[id] for id in places if id in seen.with_fields])
    if has_fields and seen.content_alone:
        alone = layout.turned_toward(layout.embedding_map([seen.content_alone[id] for id in places]), with_fields)
    return {
        "total": seen.total,
        "hasFields": has_fields,
        "embedderFailure": seen.embedder_failure,
        "groups": groups,
        "points": {
            "graph": _columns(layout.graph(len(places), edges), places, places),
            "content": _columns(alone, places, seen.content_alone),
            "fields": _columns(with_fields, places, seen.with_fields),
        },
        "notes": [
            _note(note, seen.histories.get(note.id, []), places) | {"group": group}
            for note, group in zip(seen.notes, group_of_note, strict=True)
        ],
    }


def describe_recall(recall: Recall, seen: Snapshot) -> dict[str, Any]:
    places = _places(seen)
    hits = [hit for hit in recall.hits if hit.note.id in places]  # another process may have forgotten one since
    return {
        "text": recall.text,
        "tokens": recall.tokens,
        "hits": [{"note": places[hit.note.id], "score": hit.score, "why": hit.why} for hit in hits],
    }


def _places(seen: Snapshot) -> dict[str, int]:
    return {note.id: place for place, note in enumerate(seen.notes)}


def _columns(points: layout.Points, ids: Collection[str], placed: Container[str]) -> list[list[float | None]]:
    """Every note's x, and every note's y. `points` has a row for each of `ids` that is `placed`."""
    return [[next(axis) if id in placed else None for id in ids] for axis in map(iter, points.round(4).T.tolist())]


def _note(note: NoteRow, history: Sequence[Revision], places: Mapping[str, int]) -> dict[str, Any]:
    links = [places[id] for id in sorted(note.links, key=note.links.__getitem__, reverse=True) if id in places]
    facts = {
        "id": note.id,
        "key": note.key,
        "role": note.role,
        "thread": note.thread,
        "document": note.document,
        "page": note.page,
        # As text, since JavaScript would round large whole numbers.
        "metadata": json.dumps(note.metadata, ensure_ascii=False) if note.metadata else None,
    }
    return {
        "content": note.content,
        "at": note.at.isoformat(timespec="seconds"),
        "speaker": note.speaker or note.role,
        "keywords": note.keywords,
        "tags": note.tags,
        "context": note.context,
        "facts": {name: value for name, value in facts.items() if value is not None},
        "links": links,
        "linksNotShown": len(note.links) - len(links),
        "superseded": note.superseded_by is not None,
        "successor": places.get(note.superseded_by or ""),
        "changes": [_change(before, after) for before, after in pairwise(history)],
    }


def _change(before: Revision, after: Revision) -> dict[str, Any]:
    fields = {
        "content": _text_difference(before.content, after.content),
        "context": _text_difference(before.context, after.context),
        "keywords": _label_difference(before.keywords, after.keywords),
        "tags": _label_difference(before.tags, after.tags),
    }
    return {
        "number": after.number,
        "dropped": after.number - before.number - 1,
        "cause": after.cause,
        "at": after.at.isoformat(timespec="seconds"),
        "fields": {name: parts for name, parts in fields.items() if any(fate != "kept" for fate, _ in parts)},
    }


def _text_difference(before: str, after: str) -> list[tuple[str, str]]:
    if before == after:
        return []
    old, new = _WORDS.findall(before), _WORDS.findall(after)
    parts = []
    for operation, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        was, now = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
        parts += [("kept", now)] if operation == "equal" else [("removed", was), ("added", now)]
    return [(fate, text) for fate, text in parts if text]


def _label_difference(before: Sequence[str], after: Sequence[str]) -> list[tuple[str, str]]:
    removed = [("removed", label) for label in before if label not in after]
    return removed + [("kept" if label in before else "added", label) for label in after]


def _color_groups(notes: Sequence[NoteRow]) -> tuple[list[dict[str, str]], list[int]]:
    """The commonest tags get the colors, and those left over go to keywords that notes without tags share.

    A note takes the first of its labels that has a color. The last group holds the notes with none.
    """
    labels = [[("tag", tag) for tag in note.tags] or [("keyword", word) for word in note.keywords] for note in notes]
    counts = Counter(label for of_note in labels for label in of_note)
    candidates = [label for label, count in counts.most_common() if label[0] == "tag" or count > 1]
    colored = sorted(candidates, key=lambda label: label[0] != "tag")[:_COLORS]
    chosen = [next((label for label in of_note if label in colored), ("other", "other")) for of_note in labels]
    sizes = Counter(chosen)
    groups = sorted(sizes, key=lambda label: (label[0] == "other", -sizes[label]))
    return [{"kind": kind, "name": name} for kind, name in groups], [groups.index(label) for label in chosen]
