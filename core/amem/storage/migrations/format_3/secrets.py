"""Masks the credentials that earlier releases kept in notes and in derived text.

Nothing is lost. A transcript keeps its messages as they were, and a note or fact that the application added keeps its
original text in its history.
"""

import json
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from amem.storage.migrations.format_3 import holds_credential
from amem.storage.migrations.format_3.tables import REVISED, Row, enqueue, record_correction, rows, scan, update
from amem.text.secrets import credentials, masked_value

_NOTE_TEXT = "content context keywords tags"


def mark_messages() -> None:
    messages = scan("amem_messages", "scope seq body")
    for scope, seq in [(row["scope"], row["seq"]) for row in messages if holds_credential(row["body"])]:
        update("amem_messages", {"has_secret": True}, scope=scope, seq=seq)


def mask_derived_text() -> None:
    for scope in (row["pk"] for row in rows("amem_scopes", "pk")):
        if known := _credentials_of(scope):
            _mask_notes(scope, known)
            _mask_facts(scope, known)
            _mask(known, "amem_threads", "digest", "summaries excerpts", scope=scope)
            _mask(known, "amem_pages", "document number", "gist", scope=scope)
            _mask(known, "amem_blocks", "name number", "text", scope=scope, by_model=True)


def _credentials_of(scope: int) -> set[str]:
    """All credentials in a scope's notes, messages and facts, so that unlabeled repeats can be masked too."""
    found: set[str] = set()
    documents = defaultdict(list)
    for note in scan("amem_notes", "content call metadata document", scope=scope):
        found |= credentials(note["content"]) | credentials(json.dumps([note["call"], note["metadata"]]))
        if note["document"]:
            documents[note["document"]].append(note["content"])
    for passages in documents.values():  # a private key is longer than a passage
        found |= credentials("".join(passages))
    for table, column in (("amem_messages", "body"), ("amem_facts", "text")):
        for row in scan(table, column, scope=scope):
            found |= credentials(json.dumps(row[column], ensure_ascii=False))
    return found


def _mask_notes(scope: int, known: Collection[str]) -> None:
    for note in rows("amem_notes", f"{REVISED} role message call metadata", scope=scope):
        holds_value = (note["role"] or "").startswith("saved")
        new = _masked(note, f"{_NOTE_TEXT} call" if holds_value else f"{_NOTE_TEXT} call metadata", known)
        if new == note:
            continue
        if note["message"] is None and not holds_value:
            record_correction(note, new)
        else:
            _mask(known, "amem_revisions", "number", _NOTE_TEXT, scope=scope, note=note["id"])
        update("amem_notes", new, scope=scope, id=note["id"])
        enqueue("embed", "amem_notes", scope=scope, id=note["id"])


def _mask_facts(scope: int, known: Collection[str]) -> None:
    for fact in rows("amem_facts", "id author revision text topic history", scope=scope):
        new = _masked(fact, "text topic" if fact["author"] == "caller" else "text topic history", known)
        if new == fact:
            continue
        if fact["author"] == "caller":
            new["revision"] += 1
            change = {"number": new["revision"], "cause": "corrected", "text": new["text"], "topic": new["topic"]}
            new["history"] = [*fact["history"], fact["history"][-1] | change]
        update("amem_facts", new | {"vector": None}, scope=scope, id=fact["id"])
        enqueue("embed", "amem_facts", scope=scope, id=fact["id"])


def _mask(known: Collection[str], table: str, keys: str, columns: str, **where: Any) -> None:
    for row in rows(table, f"{keys} {columns}", **where):
        new = _masked(row, columns, known)
        if new != row:
            update(table, new, **where, **{key: row[key] for key in keys.split()})


def _masked(row: Row, columns: str, known: Collection[str]) -> Row:
    new = row | {column: masked_value(row[column], known) for column in columns.split()}
    if "keywords" in columns:  # keywords are lowercase parts of a credential
        own = " ".join(secret for secret in known if secret in row["content"]).lower()
        new["keywords"] = [keyword for keyword in new["keywords"] if keyword.lower() not in own]
    return new
