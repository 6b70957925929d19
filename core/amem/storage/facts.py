"""The table of facts, and its rows."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from typing import Any, Literal, TypeAlias

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, Table, Text
from typing_extensions import TypedDict  # pydantic, which checks exports, cannot read typing's on Python 3.11

from amem.storage.schema import SCOPED, AnyText, Json, Time, tables
from amem.types import Cause, Fact, FactKind

#: Who chose a fact's words. A recognized rule is a sentence of the user's, found with no model.
Author: TypeAlias = Literal["caller", "model", "recognizer"]


class Importance(IntEnum):
    """When the profile is full, the facts of the lowest importance leave it first."""

    #: The user or the application unpinned it, so the model may not pin it again.
    DECLINED = 0
    PREFERENCE = 1
    PLAN = 2
    #: Who the user is and what limits them, and whatever the user or the application pins.
    CORE = 3
    SAFETY = 4


facts = Table(
    "amem_facts",
    tables,
    Column("scope", BigInteger, primary_key=True, autoincrement=False),
    Column("id", Text, primary_key=True),
    Column("seq", BigInteger, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("text", AnyText, nullable=False),
    Column("kind", Text, nullable=False),
    Column("topic", AnyText, nullable=False),
    Column("at", Time, nullable=False),
    Column("stored_at", Time, nullable=False),
    Column("speaker", AnyText),
    Column("project", AnyText),
    Column("pinned", Boolean, nullable=False),
    Column("importance", Integer, nullable=False),
    Column("expires", Time),
    Column("key", AnyText),
    Column("key_digest", Text),
    Column("author", Text, nullable=False),
    Column("supported", Boolean, nullable=False),
    Column("doubted", Boolean, nullable=False),
    Column("sources", Json, nullable=False),
    Column("links", Json, nullable=False),
    Column("contradicts", Json, nullable=False),
    Column("superseded_by", Text),
    Column("tags", Json, nullable=False),
    Column("metadata", Json, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("history", Json, nullable=False),
    Column("vector", LargeBinary),
    Index("amem_facts_by_seq", "scope", "seq", unique=True),
    Index("amem_facts_by_key", "scope", "key_digest", unique=True),
    Index("amem_facts_by_version", "scope", "version"),
    Index("amem_facts_by_kind", "scope", "kind", "seq"),
    Index("amem_facts_by_pin", "scope", "pinned"),
)
SCOPED.append(facts)


class FactRevision(TypedDict):
    """A fact as it stood after one change."""

    number: int
    cause: Cause
    #: ISO text.
    at: str
    author: Author
    text: str
    topic: str
    tags: list[str]
    sources: list[str]
    #: The notes and facts in the prompt from which the model wrote this text.
    shown: list[str]


@dataclass(slots=True, kw_only=True, repr=False)
class FactRow:
    id: str
    seq: int = 0
    version: int = 0
    text: str
    kind: FactKind = "fact"
    topic: str = ""
    #: When it was first said; for a rule, when it was last asked for.
    at: datetime
    stored_at: datetime
    #: Whose fact or rule it is, if its sources name a speaker.
    speaker: str | None = None
    project: str | None = None
    #: Whether it belongs to the profile, until it `expires` or is superseded.
    pinned: bool = False
    importance: int = Importance.CORE.value
    expires: datetime | None = None
    key: str | None = None
    key_digest: str | None = None
    author: Author = "caller"
    #: False if the model wrote something that the sources do not bear out. Such a fact is never shown.
    supported: bool = True
    #: The model wrote it among many poor ones. Such a fact gets only the room that notes leave.
    doubted: bool = False
    #: Note ids.
    sources: list[str] = field(default_factory=list)
    #: Fact ids. Both relations are kept on both sides.
    links: list[str] = field(default_factory=list)
    contradicts: list[str] = field(default_factory=list)
    superseded_by: str | None = None
    tags: list[str] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    revision: int = 0
    #: Oldest first. The last is the fact as it stands.
    history: list[FactRevision] = field(default_factory=list)
    #: A unit vector as little-endian float32, or None until the text is embedded.
    vector: bytes | None = None

    def has_expired(self, now: datetime) -> bool:
        return self.expires is not None and self.expires < now

    def stands(self, project: str | None, now: datetime) -> bool:
        """Whether it is a rule or a pinned fact that holds in this project at this time."""
        is_current = self.supported and self.superseded_by is None and not self.has_expired(now)
        return (self.pinned or self.kind == "rule") and is_current and self.project in (None, project)

    def as_fact(self, scope: str) -> Fact:
        return Fact(
            id=self.id,
            scope=scope,
            key=self.key,
            text=self.text,
            kind=self.kind,
            topic=self.topic,
            at=self.at,
            speaker=self.speaker,
            project=self.project,
            pinned=self.pinned,
            expires=self.expires,
            sources=list(self.sources),
            links=list(self.links),
            contradicts=list(self.contradicts),
            superseded_by=self.superseded_by,
            tags=list(self.tags),
            metadata=self.metadata,
            by_model=self.author == "model",
            held_back=not self.supported,
        )
