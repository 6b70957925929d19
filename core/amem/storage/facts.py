"""The row of a fact, and the rules that follow from its columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from typing import Any, Literal, TypeAlias

import regex
from typing_extensions import TypedDict  # pydantic, which checks exports, cannot read typing's on Python 3.11

from amem.text.chunks import sentences
from amem.types import Cause, Fact, FactKind

#: Who chose a fact's words. A recognized rule or pin is a sentence of the user's, found with no model.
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


# A fact that the user or the application pins has no model to rate it, so these stems mark a safety constraint.
_SAFETY = regex.compile(
    r"(?i)all?[eé]rg|ana[pf]h?[iy]la|epi-?pen|intol[eé]ran|unverträglich|c[oe]+l[ií]a[cq]|zöliak|diab[eè]t|epilep"
    r"|asth?ma|insulin|warfarin|pacemaker|pregnan|аллерг|алерг|过敏|過敏|アレルギ|알레르기|حساسية|एलर्जी"
)


def importance_of(text: str, otherwise: Importance = Importance.CORE) -> int:
    return int(Importance.SAFETY if _SAFETY.search(text) else otherwise)


def successor_by_notes(sources: Sequence[Sequence[Any]], *, is_protected: bool) -> str | None:
    """The note that ends a fact, because it supersedes all that the fact rests on.

    Each source is a note's role, content, `superseded_by` and `supersession_fixed`. The caller's verdict on a note
    always counts. The model's counts only for a note of one sentence, and never for a protected fact.
    """
    said = [source for source in sources if source[0] not in ("assistant", "tool")] or sources
    for _, content, successor, is_fixed in said:
        if successor is None or not (is_fixed or (len(sentences(content)) == 1 and not is_protected)):
            return None
    return str(said[-1][2]) if said else None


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
    #: False if the model wrote something that the sources do not bear out. Such a fact is held back from prompts.
    supported: bool = True
    #: Note ids.
    sources: list[str] = field(default_factory=list)
    #: Fact ids. Both relations are kept on both sides.
    links: list[str] = field(default_factory=list)
    contradicts: list[str] = field(default_factory=list)
    #: The id of the fact that replaced it, or of the note that superseded its sources.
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
