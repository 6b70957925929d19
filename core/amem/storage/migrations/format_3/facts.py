"""Facts can be pinned to the profile and can expire, and old notes give the rules and pins that they plainly ask for.

A link's weight is now at most 1, and a fact ends with the notes that it rests on.
"""

import secrets
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa
from alembic import op

from amem.storage.facts import importance_of, successor_by_notes
from amem.storage.schema import AnyText, Json
from amem.text.requests import ROLE_PLAY_HOURS, plain_requests, sets_up_a_role_play
from amem.text.words import statement

_SEQ_BITS = 24


def _table(name: str, plain: str, text: str = "", json: str = "") -> sa.TableClause:
    kinds = {
        **dict.fromkeys(plain.split()),
        **dict.fromkeys(text.split(), AnyText()),
        **dict.fromkeys(json.split(), Json()),
    }
    return sa.table(name, *(sa.column(column, kind) for column, kind in kinds.items()))


_scopes = _table("amem_scopes", "pk version")
_notes = _table(
    "amem_notes",
    "scope id seq at message_id superseded_by supersession_fixed read_for_facts",
    text="content role speaker thread",
    json="links metadata",
)
_facts = _table(
    "amem_facts",
    "scope id seq version kind at stored_at author supported pinned importance superseded_by revision",
    text="text topic speaker",
    json="sources links contradicts tags metadata history",
)
_jobs = _table("amem_jobs", "scope kind target seq needs_llm failed attempts queued_at due_at")


def upgrade() -> None:
    op.add_column("amem_facts", sa.Column("pinned", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("amem_facts", sa.Column("importance", sa.Integer, nullable=False, server_default="3"))
    op.add_column("amem_facts", sa.Column("expires", sa.Text))
    op.drop_column("amem_facts", "doubted")
    op.create_index("amem_facts_by_pin", "amem_facts", ["scope", "pinned"])
    op.execute("DELETE FROM amem_properties WHERE name = 'rules_owed'")
    for scope, version in op.get_bind().execute(sa.select(_scopes)).all():
        _bound_link_weights(scope)
        _recognize_requests(scope, version + 1)
        _follow_notes(scope)


def bounded_links(links: Mapping[str, float]) -> dict[str, float]:
    """Earlier formats added 1 to the weight of a link that the model chose. Such a link now has the weight 1."""
    return {id: min(weight, 1.0) for id, weight in links.items()}


def _bound_link_weights(scope: int) -> None:
    notes = op.get_bind().execute(sa.select(_notes.c.id, _notes.c.links).filter_by(scope=scope))
    for id, links in [(id, links) for id, links in notes if bounded_links(links) != links]:
        op.execute(_notes.update().filter_by(scope=scope, id=id).values(links=bounded_links(links)))


def _recognize_requests(scope: int, version: int) -> None:
    connection = op.get_bind()
    cited = connection.execute(sa.select(_facts.c.kind, _facts.c.sources).filter_by(scope=scope, supported=True))
    with_rules = {id for kind, sources in cited if kind == "rule" for id in sources}
    found: dict[object, dict[str, Any]] = {}
    role_play_ends: dict[str, datetime] = {}
    is_the_users = sa.func.lower(sa.func.coalesce(_notes.c.role, _notes.c.speaker)) == "user"
    for note in connection.execute(sa.select(_notes).filter_by(scope=scope).where(is_the_users).order_by("seq")):
        at = datetime.fromisoformat(note.at)
        if note.thread is not None and sets_up_a_role_play(note.content):
            role_play_ends[note.thread] = at + timedelta(hours=ROLE_PLAY_HOURS)
        is_imported = note.message_id is not None and note.metadata.get("source") in ("chatgpt", "claude")
        if is_imported or note.id in with_rules or at < role_play_ends.get(note.thread, at):
            continue
        for kind, text in plain_requests(note.content):
            fact = found.setdefault((note.speaker, statement(text)), _recognized(kind, text, note))
            fact["sources"] = list(dict.fromkeys([*fact["sources"], note.id]))
            fact["at"] = note.at if kind == "rule" else fact["at"]
    for number, fact in enumerate(found.values(), 1):
        place = {"scope": scope, "seq": (version << _SEQ_BITS) + number}
        op.execute(_facts.insert().values(**fact, **place, version=version))
        job = {"needs_llm": False, "failed": False, "attempts": 0, "queued_at": time.time(), "due_at": time.time()}
        op.execute(_jobs.insert().values(**job, **place, kind="embed", target=fact["id"]))
    if found:
        op.execute(_scopes.update().filter_by(pk=scope).values(version=version))


def _recognized(kind: str, text: str, note: sa.Row[Any]) -> dict[str, Any]:
    now = datetime.now(UTC).isoformat()
    wording = {"author": "recognizer", "text": text, "topic": "", "tags": [], "sources": [note.id]}
    return {
        **wording,
        "id": secrets.token_hex(8),
        "kind": kind,
        "at": note.at,
        "stored_at": now,
        "speaker": note.speaker,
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
    connection, notes = op.get_bind(), _notes.c
    superseded = set(
        connection.scalars(sa.select(notes.id).filter_by(scope=scope).where(notes.superseded_by.is_not(None)))
    )
    columns = (_facts.c.id, _facts.c.sources, _facts.c.author, _facts.c.supported)
    for id, sources, author, supported in connection.execute(
        sa.select(*columns).filter_by(scope=scope, superseded_by=None)
    ).all():
        cited = (notes.scope == scope) & notes.id.in_(sources)
        if not supported:
            op.execute(_notes.update().where(cited).values(read_for_facts=False))
        elif superseded.intersection(sources):
            said = sa.select(notes.role, notes.content, notes.superseded_by, notes.supersession_fixed).where(cited)
            successor = successor_by_notes(
                connection.execute(said.order_by("seq")).all(), is_protected=author == "caller"
            )
            op.execute(_facts.update().filter_by(scope=scope, id=id).values(superseded_by=successor))
