"""The notes, facts and blocks, as the JSON values that the page's scripts are given."""

import json
from itertools import groupby
from typing import Any

from amem.extraction import records
from amem.storage.facts import FactRow
from amem.storage.rows import BlockRow, NoteRow, digest
from amem.types import Revision
from amem.viewer import changes
from amem.viewer.snapshot import Snapshot


def describe(seen: Snapshot) -> dict[str, Any]:
    titles = {document.digest: document.title for document in seen.documents}
    return {
        "total": seen.total,
        "notes": [_note(note, seen.histories.get(note.id, []), titles) for note in seen.notes],
        "facts": [_fact(fact) for fact in seen.facts],
        "blocks": [_block(list(versions)) for _, versions in groupby(seen.blocks, lambda block: block.name)],
        "documents": [{"id": each.digest, "key": each.key, "title": each.title} for each in seen.documents],
    }


def as_text(value: object) -> str:
    """Users' JSON goes to the page as text, since JavaScript would round large whole numbers."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def call_text(call: dict[str, Any]) -> str:
    return f"{call['name']}({as_text(call['args'])})"


def _note(note: NoteRow, history: list[Revision], titles: dict[str, str]) -> dict[str, Any]:
    details = {
        "context": note.context,
        "keywords": note.keywords,
        "tags": note.tags,
        "call": note.call and call_text(note.call),
        "thread": note.thread,
        "document": titles.get(note.document or ""),
        "page": note.page and str(note.page),
        "role": note.role,
        "key": note.key,
        "metadata": note.metadata and as_text(note.metadata),
        "id": note.id,
    }
    return {
        "id": note.id,
        "kind": "note",
        "text": note.content,
        "at": note.at.isoformat(timespec="seconds"),
        "speaker": note.speaker or note.role,
        "thread": note.thread and digest(note.thread),
        "document": note.document,
        "details": _filled(details),
        "links": sorted(note.links, key=note.links.__getitem__, reverse=True),
        "successor": note.superseded_by,
        "changes": changes.of_revisions(history, "context"),
    }


def _fact(fact: FactRow) -> dict[str, Any]:
    details = {
        "topic": fact.topic,
        "tags": fact.tags,
        "key": fact.key,
        "metadata": fact.metadata and as_text(fact.metadata),
        "id": fact.id,
    }
    return {
        "id": fact.id,
        "kind": fact.kind,
        "text": fact.text,
        "at": fact.at.isoformat(timespec="seconds"),
        "speaker": fact.speaker,
        "author": fact.author,
        "unsupported": not fact.supported,
        "details": _filled(details),
        "sources": fact.sources,
        "links": fact.links,
        "contradicts": fact.contradicts,
        "successor": fact.superseded_by,
        "changes": changes.of_revisions(records.history(fact), "topic"),
    }


def _block(versions: list[BlockRow]) -> dict[str, Any]:
    block = versions[-1]
    return {
        "id": f"block-{block.name}",
        "kind": "block",
        "text": block.text,
        "at": block.at.isoformat(timespec="seconds"),
        "details": {"name": block.name, "size": f"{len(block.text):,} of {block.size_limit:,} characters"},
        "changes": changes.of_block(versions),
    }


def _filled(details: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in details.items() if value}
