"""Converts a snapshot to the JSON values that the page's scripts are given."""

import heapq
import json
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from difflib import SequenceMatcher
from itertools import groupby, pairwise
from typing import Any, TypeAlias

import regex

from amem._support.messages import block_text
from amem.errors import EmbedderError
from amem.extraction import records, writing
from amem.retrieval.features import DESCRIPTIONS
from amem.scope import Scope
from amem.storage.rows import BlockRow, FactRow, MessageRow, NoteRow, ThreadRow, digest
from amem.text.words import UNSPACED
from amem.types import Explanation, Revision
from amem.viewer.administration import Administration
from amem.viewer.snapshot import Snapshot

#: Each part is "kept", "added" or "removed", with its text.
Difference: TypeAlias = list[tuple[str, str]]

# A word, or one character of a script that is written without spaces, and the spaces after it.
_TOKEN = regex.compile(rf"(?:[\w--[{UNSPACED}]]+|\X)\s*", regex.VERSION1)
# The page shows two decimals.
_DECIMALS = 3


def describe(seen: Snapshot, scope: str) -> dict[str, Any]:
    titles = {document.digest: document.title for document in seen.documents}
    return {
        "scope": scope,
        "scopeArgument": f"--scope={shlex.quote(scope)}",
        "total": seen.total,
        "notes": [_note(seen, note, titles) for note in seen.notes],
        "facts": [_fact(seen, fact) for fact in seen.facts],
        "blocks": [_block(seen, list(versions)) for _, versions in groupby(seen.blocks, lambda block: block.name)],
        "documents": [{"id": each.digest, "key": each.key, "title": each.title} for each in seen.documents],
        "threads": _threads(seen),
    }


def describe_prompt(seen: Snapshot, scope: Scope, query: str, budget: int, project: str | None) -> dict[str, Any]:
    """The text that a new conversation would get for `query`, and why each note, fact and block is in it or not."""
    admin = Administration(scope.memory)
    ids = [note.id for note in seen.notes] + [fact.id for fact in seen.facts]
    asked = admin.prompt_for(scope.id, query, budget, project, ids)
    fates = {id: _fate(asked.explanations[id], excerpted=id in asked.excerpted) for id in ids}
    for block in seen.blocks:
        shown = block.project in (None, project)
        reason = "shown: it is a core block" if shown else "left out: it belongs to another project"
        fates[_block_id(block)] = _fate(Explanation(shown=shown, rank=None, score=0, why={}, reason=reason))
    return {
        "query": query,
        "budget": budget,
        "text": asked.text,
        "tokens": scope.memory.count_tokens(asked.text),
        "byWordsAlone": asked.by_words_alone,
        "embedderFailure": _embedder_failure(admin, query) if asked.by_words_alone else None,
        "signals": DESCRIPTIONS,
        "fates": fates,
    }


def masked(seen: Snapshot, described: dict[str, Any]) -> dict[str, Any]:
    """`described` with credentials masked in every text but ids, since an all-digit id can look like a card number."""
    ids = {note.id for note in seen.notes} | {fact.id for fact in seen.facts}

    def mask(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: mask(each) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return [mask(each) for each in value]
        return seen.mask(value) if isinstance(value, str) and value not in ids else value

    return {name: mask(each) for name, each in described.items()}


def _embedder_failure(admin: Administration, query: str) -> str | None:
    """The embedder's error on `query`, or None if it works: recall also skips it for filler and unsupported scripts."""
    try:
        admin.embed([writing.draft(query)])
    except EmbedderError as error:
        return str(error)
    return None


def _fate(explanation: Explanation, *, excerpted: bool = False) -> dict[str, Any]:
    return {
        "shown": explanation.shown,
        "excerpted": excerpted,
        "rank": explanation.rank,
        "score": round(explanation.score, _DECIMALS),
        "why": {signal: round(share, _DECIMALS) for signal, share in explanation.why.items()},
        "reason": explanation.reason,
    }


def _note(seen: Snapshot, note: NoteRow, titles: dict[str, str]) -> dict[str, Any]:
    details = {
        "context": note.context,
        "keywords": note.keywords,
        "tags": note.tags,
        "call": note.call and _call_text(note.call),
        "thread": note.thread,
        "project": note.project,
        "document": titles.get(note.document or ""),
        "page": note.page and str(note.page),
        "role": note.role,
        "key": note.key,
        "metadata": note.metadata and _as_text(note.metadata),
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
        "changes": _revision_changes(seen, seen.histories.get(note.id, []), "context"),
    }


def _fact(seen: Snapshot, fact: FactRow) -> dict[str, Any]:
    details = {
        "topic": fact.topic,
        "project": fact.project,
        "expires": fact.expires and fact.expires.isoformat(timespec="seconds"),
        "tags": fact.tags,
        "key": fact.key,
        "metadata": fact.metadata and _as_text(fact.metadata),
        "id": fact.id,
    }
    return {
        "id": fact.id,
        "kind": fact.kind,
        "text": fact.text,
        "at": fact.at.isoformat(timespec="seconds"),
        "speaker": fact.speaker,
        "author": fact.author,
        "pinned": fact.pinned,
        "expired": fact.has_expired(datetime.now(UTC)),
        "heldBack": not fact.supported,
        "details": _filled(details),
        "sources": fact.sources,
        "links": fact.links,
        "contradicts": fact.contradicts,
        "successor": fact.superseded_by,
        "changes": _revision_changes(seen, records.history(fact), "topic"),
    }


def _block(seen: Snapshot, versions: list[BlockRow]) -> dict[str, Any]:
    block = versions[-1]
    size = f"{len(block.text):,} of {block.size_limit:,} characters"
    return {
        "id": _block_id(block),
        "kind": "block",
        "text": block.text,
        "at": block.at.isoformat(timespec="seconds"),
        "details": _filled({"name": block.name, "project": block.project, "size": size}),
        "changes": _block_changes(seen, versions),
    }


def _block_id(block: BlockRow) -> str:
    return f"block-{block.name}"


def _filled(details: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in details.items() if value}


def _as_text(value: object) -> str:
    """A user's JSON value as text for the page, since JavaScript would round large whole numbers."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _call_text(call: dict[str, Any]) -> str:
    return f"{call['name']}({_as_text(call['args'])})"


def _threads(seen: Snapshot) -> list[dict[str, Any]]:
    """The threads that have anything on the page, the latest first."""
    threads = {thread.digest: thread for thread in seen.threads}
    messages: dict[str, list[MessageRow]] = defaultdict(list)
    for message in seen.messages:
        messages[message.thread].append(message)
    # Notes can be added to a thread without being messages of it.
    added: dict[str, list[NoteRow]] = defaultdict(list)
    for note in seen.notes:
        if note.thread and note.message is None:
            id = digest(note.thread)
            threads.setdefault(id, ThreadRow(digest=id, name=note.thread, project=note.project))
            added[id].append(note)
    note_of = {note.message: note for note in seen.notes if note.message is not None}
    described = [
        {
            "id": id,
            "name": thread.name,
            "project": thread.project,
            "summary": thread.summaries[-1]["text"] if thread.summaries else "",
            "extract": "\n".join(line["text"] for line in thread.excerpts),
            "notShown": seen.thread_lengths[id] - len(messages[id]),
            "entries": _entries(messages[id], added[id], note_of),
        }
        for id, thread in threads.items()
        if messages[id] or added[id]
    ]
    return sorted(described, key=lambda thread: datetime.fromisoformat(thread["entries"][-1]["at"]), reverse=True)


def _entries(
    messages: Sequence[MessageRow], added: Sequence[NoteRow], note_of: Mapping[int, NoteRow]
) -> list[dict[str, Any]]:
    """A thread's messages and added notes, merged by time. Messages always keep the transcript's order."""
    entries = []
    tool_of_call: dict[str | None, str] = {}
    rows: list[Sequence[MessageRow | NoteRow]] = [messages, added]
    for row in heapq.merge(*rows, key=lambda row: row.at):
        entry: dict[str, Any] = {"at": row.at.isoformat(timespec="seconds"), "role": row.role}
        if isinstance(row, NoteRow):
            entry |= {"note": row.id, "speaker": row.speaker}
        else:
            entry |= _message(row, note_of.get(row.seq), tool_of_call)
        entries.append(entry)
    return entries


def _message(row: MessageRow, note: NoteRow | None, tool_of_call: dict[str | None, str]) -> dict[str, Any]:
    message = row.as_message()
    tool_of_call.update({call["id"]: call["name"] for call in message.tool_calls})
    entry: dict[str, Any] = {"state": row.state, "speaker": message.name}
    if row.role == "tool":
        entry["speaker"] = message.name or tool_of_call.get(message.tool_call_id)
    if note:
        entry["note"] = note.id
    # The page has the note's text already.
    if note is None or note.content != message.text:
        entry["text"] = message.text
    if message.tool_calls:
        entry["calls"] = [_call_text(call) for call in message.tool_calls]
    if isinstance(message.content, list):
        others = [block for block in message.content if isinstance(block, dict) and block_text(block) is None]
        entry["attachments"] = [str(block.get("type", "attachment")) for block in others]
    return entry


def _revision_changes(seen: Snapshot, history: Sequence[Revision], context_name: str) -> list[dict[str, Any]]:
    """Each revision as its difference from the one before."""
    changes = []
    for before, after in pairwise(history):
        fields = {
            "text": _text_difference(seen, before.content, after.content),
            context_name: _text_difference(seen, before.context, after.context),
            "keywords": _label_difference(before.keywords, after.keywords),
            "tags": _label_difference(before.tags, after.tags),
        }
        changes.append(_change(before, after, after.cause, fields))
    return changes


def _block_changes(seen: Snapshot, versions: Sequence[BlockRow]) -> list[dict[str, Any]]:
    changes = []
    for before, after in pairwise(versions):
        cause = "edited by the model" if after.by_model else "edited"
        changes.append(_change(before, after, cause, {"text": _text_difference(seen, before.text, after.text)}))
    return changes


def _change(
    before: Revision | BlockRow, after: Revision | BlockRow, cause: str, fields: dict[str, Difference]
) -> dict[str, Any]:
    return {
        "number": after.number,
        "dropped": after.number - before.number - 1,
        "cause": cause,
        "at": after.at.isoformat(timespec="seconds"),
        "fields": {name: parts for name, parts in fields.items() if any(fate != "kept" for fate, _ in parts)},
    }


def _text_difference(seen: Snapshot, before: str, after: str) -> Difference:
    # Masked first, since a credential that is split into parts would not be recognized.
    old, new = (_TOKEN.findall(seen.mask(text)) for text in (before, after))
    parts = []
    for operation, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        was, now = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
        if operation == "equal":
            parts.append(("kept", now))
        else:
            parts += [("removed", was), ("added", now)]
    return [(fate, text) for fate, text in parts if text]


def _label_difference(before: Sequence[str], after: Sequence[str]) -> Difference:
    removed = [("removed", label) for label in before if label not in after]
    return removed + [("kept" if label in before else "added", label) for label in after]
