"""The format 3 step for facts: creates the rules and pinned facts that old notes plainly ask for.

It also caps link weights at 1, and supersedes each fact whose source notes were superseded.
"""

import secrets
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from amem.storage.migrations.format_3 import bounded_links
from amem.storage.migrations.format_3.tables import Row, enqueue, insert, rows, scan, update
from amem.storage.rows import importance_of, successor_by_notes
from amem.text.requests import ROLE_PLAY_HOURS, plain_requests, sets_up_a_role_play
from amem.text.words import statement

_SEQ_BITS = 24


def upgrade() -> None:
    for scope in rows("amem_scopes", "pk version"):
        _bound_link_weights(scope["pk"])
        _recognize_requests(scope["pk"], scope["version"] + 1)
        _follow_notes(scope["pk"])


def _bound_link_weights(scope: int) -> None:
    for note in rows("amem_notes", "id links", scope=scope):
        if (links := bounded_links(note["links"])) != note["links"]:
            update("amem_notes", {"links": links}, scope=scope, id=note["id"])


def _recognize_requests(scope: int, version: int) -> None:
    rules = rows("amem_facts", "sources", scope=scope, kind="rule", supported=True)
    with_rules = {id for rule in rules for id in rule["sources"]}
    found: dict[object, Row] = {}
    role_play_ends: dict[str, datetime] = {}
    is_the_users = sa.text("lower(coalesce(role, speaker)) = 'user'")
    for note in scan("amem_notes", "id at content speaker thread message_id metadata", is_the_users, scope=scope):
        at = datetime.fromisoformat(note["at"])
        if note["thread"] is not None and sets_up_a_role_play(note["content"]):
            role_play_ends[note["thread"]] = at + timedelta(hours=ROLE_PLAY_HOURS)
        is_imported = note["message_id"] is not None and note["metadata"].get("source") in ("chatgpt", "claude")
        if is_imported or note["id"] in with_rules or at < role_play_ends.get(note["thread"], at):
            continue
        for kind, text in plain_requests(note["content"]):
            fact = found.setdefault((note["speaker"], statement(text)), _recognized(kind, text, note))
            fact["sources"] = list(dict.fromkeys([*fact["sources"], note["id"]]))
            fact["at"] = note["at"] if kind == "rule" else fact["at"]
    for number, fact in enumerate(found.values(), 1):
        insert("amem_facts", fact | {"scope": scope, "seq": (version << _SEQ_BITS) + number, "version": version})
        enqueue("embed", "amem_facts", scope=scope, id=fact["id"])
    if found:
        update("amem_scopes", {"version": version}, pk=scope)


def _recognized(kind: str, text: str, note: Row) -> Row:
    now = datetime.now(UTC).isoformat()
    wording = {"author": "recognizer", "text": text, "topic": "", "tags": [], "sources": [note["id"]]}
    return {
        **wording,
        "id": secrets.token_hex(8),
        "kind": kind,
        "at": note["at"],
        "stored_at": now,
        "speaker": note["speaker"],
        "supported": True,
        "pinned": kind == "fact",
        "importance": importance_of(text if kind == "fact" else ""),
        "links": [],
        "contradicts": [],
        "metadata": {},
        "revision": 0,
        "history": [{**wording, "number": 0, "cause": "added", "at": now, "shown": []}],
    }


def _follow_notes(scope: int) -> None:
    """Ends the facts whose notes were superseded, and lets `enrich` read again the notes of those held back."""
    superseded = {note["id"] for note in rows("amem_notes", "id", sa.text("superseded_by IS NOT NULL"), scope=scope)}
    for fact in rows("amem_facts", "id sources author supported", scope=scope, superseded_by=None):
        is_cited = sa.column("id").in_(fact["sources"])
        if not fact["supported"]:
            update("amem_notes", {"read_for_facts": False}, is_cited, scope=scope)
        elif superseded.intersection(fact["sources"]):
            said = scan("amem_notes", "role content superseded_by supersession_fixed", is_cited, scope=scope)
            successor = successor_by_notes([[*note.values()] for note in said], is_protected=fact["author"] == "caller")
            update("amem_facts", {"superseded_by": successor}, scope=scope, id=fact["id"])
