"""One dataclass per table, from which `schema` makes its columns. `seq` gives the order of storing within a scope."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
import regex
from sqlalchemy import Integer, Text
from typing_extensions import TypedDict  # pydantic, which checks exports, cannot read typing's on Python 3.11

from amem._support.messages import Message
from amem._support.ports import Floats
from amem._support.validation import Moment
from amem.text.tokens import sentences
from amem.types import Cause, Fact, FactKind, Note

#: An id or a digest, which needs no escaping in a database.
Ascii: TypeAlias = Annotated[str, Text]
Int32: TypeAlias = Annotated[int, Integer]
#: A message's state: in the window, evicted and awaiting the summary, in the summary, a system message that a
#: newer one replaced, set aside by a reset, on a branch that the user abandoned, or an empty placeholder of a
#: refused or forgotten message, which stops a resent history from storing it.
State: TypeAlias = Literal[
    "window", "evicted", "summarized", "replaced", "cleared", "discarded", "withheld", "forgotten"
]
JobKind: TypeAlias = Literal["embed", "summarize", "analyze", "gist"]

FIELDS = ("keywords", "tags", "context")
#: The role of a note that holds a value with no text. No search finds it, and no prompt shows it.
UNINDEXED = "saved, not indexed"
#: The role of a note that holds any other value, and how the key of each value's note starts.
INDEXED = "saved"
VALUE_KEY = "value:"

#: Who chose a fact's words. A recognized rule or pin is a sentence of the user's, found with no model.
Author: TypeAlias = Literal["caller", "model", "recognizer"]


def digest(*parts: str) -> str:
    """A fixed-size hash of the parts. It stands in for names, which may be too long for a database index."""
    joined = "".join(f"{len(part)}:{part}" for part in parts)
    return hashlib.sha256(joined.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def is_id(value: object) -> bool:
    """Whether it could be a note's or a fact's id. A database may refuse other text even in a query."""
    return isinstance(value, str) and value.isascii() and value.isalnum()


class Source(TypedDict):
    """The provenance of some of a note's fields: the notes in the prompt from which the model wrote them."""

    fields: list[str]
    notes: list[str]


class Summary(TypedDict):
    step: int
    text: str


class Excerpt(TypedDict):
    """A line of the extract, from the message `seq`."""

    seq: int
    text: str


@dataclass(slots=True, kw_only=True, repr=False)
class ScopeRow:
    #: Random, so that a cache can never mistake a new scope for an erased one.
    pk: int
    digest: Ascii
    name: str
    #: Counts write transactions. Caches catch up from it.
    version: int = 0
    #: Random, and new with each version.
    stamp: int = 0
    #: Changes when caches must start afresh.
    generation: int = 0
    #: Changes when text is invalidated, so that replies to prompts read before then are dropped.
    epoch: int = 0
    llm_calls: int = 0
    llm_failures: int = 0
    #: Input and output together. Before format 3 they were not counted apart.
    llm_tokens: int = 0
    llm_input_tokens: int = 0
    llm_output_tokens: int = 0
    lease: Ascii | None = None
    lease_until: float = 0.0


#: The columns of a scope that count its use of the LLM.
USAGE = ("llm_calls", "llm_failures", "llm_tokens", "llm_input_tokens", "llm_output_tokens")


@dataclass(slots=True, kw_only=True, repr=False)
class NoteRow:
    id: Ascii
    seq: int = 0
    version: int = 0
    content: str
    at: Moment
    stored_at: Moment
    key: str | None = None
    key_digest: Ascii | None = None
    speaker: str | None = None
    role: str | None = None
    thread: str | None = None
    project: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    keywords: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    context: str = ""
    #: The fields that the caller gave, which the model leaves alone.
    given: list[str] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    revision: Int32 = 0
    analyzed: bool = False
    #: The model was asked for the facts in this content.
    read_for_facts: bool = False
    #: Linked note ids, each with the two notes' similarity.
    links: dict[str, float] = field(default_factory=dict)
    #: The first and last day (as ordinals) of each period that the content mentions.
    periods: list[list[int]] = field(default_factory=list)
    superseded_by: Ascii | None = None
    #: The caller set or undid `superseded_by`, so the model may not.
    supersession_fixed: bool = False
    strength: float = 1.0
    reinforced_at: float = 0.0
    #: The `seq` of the message that this note was made from, and of the user message that opened its turn.
    message: int | None = None
    message_id: str | None = None
    turn: int | None = None
    document: Ascii | None = None
    page: Int32 | None = None
    #: For a tool's result, the "name" and "args" of the call that it answers.
    call: dict[str, Any] | None = None

    def has_written_fields(self) -> bool:
        """Whether the fields say more than local analysis, which only repeats words of the content."""
        return bool(self.given or self.sources)

    def holds_value(self) -> bool:
        return self.role in (INDEXED, UNINDEXED) and (self.key or "").startswith(VALUE_KEY)

    def as_note(self, scope: str) -> Note:
        return Note(
            id=self.id,
            scope=scope,
            key=self.key,
            content=self.content,
            at=self.at,
            stored_at=self.stored_at,
            speaker=self.speaker,
            role=self.role,
            thread=self.thread,
            project=self.project,
            message_id=self.message_id,
            metadata=self.metadata,
            keywords=self.keywords,
            tags=self.tags,
            context=self.context,
            links=list(self.links),
            superseded_by=self.superseded_by,
        )


@dataclass(slots=True, kw_only=True, repr=False)
class VectorRow:
    """A note's unit vectors, one per chunk, as little-endian float32."""

    id: Ascii
    version: int
    dimensions: Int32
    data: bytes

    def matrix(self) -> Floats:
        return np.frombuffer(self.data, dtype="<f4").reshape(-1, self.dimensions)


@dataclass(slots=True, kw_only=True, repr=False)
class RemovalRow:
    version: int
    id: Ascii


@dataclass(slots=True, kw_only=True, repr=False)
class RevisionRow:
    note: Ascii
    number: Int32
    cause: Cause
    at: Moment
    content: str
    keywords: list[str]
    tags: list[str]
    context: str
    sources: list[Source]


@dataclass(slots=True, kw_only=True, repr=False)
class ThreadRow:
    digest: Ascii
    name: str
    project: str | None = None
    #: The latest few rolling summaries, oldest first. Forgetting falls back on an earlier one.
    summaries: list[Summary] = field(default_factory=list)
    excerpts: list[Excerpt] = field(default_factory=list)
    summarizer: Ascii = "refine"
    summary_budget: Int32 = 0


@dataclass(slots=True, kw_only=True, repr=False)
class MessageRow:
    seq: int
    thread: Ascii
    role: Ascii
    state: State = "window"
    id_digest: Ascii | None = None
    turn: int
    at: Moment
    stored_at: Moment
    body: dict[str, Any] = field(default_factory=dict)
    #: Fingerprints of each version seen; the last is the one in `body`.
    versions: list[str] = field(default_factory=list)
    summary_step: Int32 = 0
    #: It arrived as the first message of a history, so its sender knew of nothing before it.
    opens_history: bool = False
    #: It holds a credential, which is masked where later messages repeat it.
    has_secret: bool = False

    def as_message(self) -> Message:
        return Message.model_construct(**{**self.body, "role": self.role, "at": self.at})


@dataclass(slots=True, kw_only=True, repr=False)
class BlockRow:
    name: Ascii
    number: Int32
    text: str
    size_limit: Int32
    at: Moment
    current: bool = True
    by_model: bool = False
    #: The turn during which the model made this edit.
    turn: int | None = None
    #: When it was written, among the scope's notes and messages. None counts as after them all.
    seq: int | None = None
    #: Set for a block that the model wrote in a project. Only that project's prompts show it.
    project: str | None = None


@dataclass(slots=True, kw_only=True, repr=False)
class DocumentRow:
    digest: Ascii
    key: str
    title: str


@dataclass(slots=True, kw_only=True, repr=False)
class PageRow:
    """One page of a document, with its gist. Its text is stored in its passages, which are notes."""

    document: Ascii
    number: Int32
    gist: str
    by_model: bool = False


@dataclass(slots=True, kw_only=True, repr=False)
class JobRow:
    """Work on a note, thread or page. It holds no text."""

    kind: JobKind
    target: Ascii
    seq: int
    needs_llm: bool
    queued_at: float
    #: When `due_at` was set. If the clock reads earlier than this, it has stepped back, and the job is due.
    scheduled_at: float = 0.0
    due_at: float
    attempts: Int32 = 0
    failed: bool = False
    error: str | None = None


@dataclass(slots=True, kw_only=True, repr=False)
class SavedIndexRow:
    """A piece of a saved index, which holds the scope's words and can be rebuilt from the other tables."""

    part: Ascii
    #: A long part is cut into pieces, since databases limit the size of a value.
    piece: Int32
    data: bytes


class Importance(IntEnum):
    """A pinned fact's priority. When the profile is full, the facts of the lowest importance leave it first."""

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
    """The id of the note that supersedes a fact, if the fact's source notes are all superseded, or else None.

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
    id: Ascii
    seq: int = 0
    version: int = 0
    text: str
    kind: FactKind = "fact"
    topic: str = ""
    #: When it was first said; for a rule, when it was last asked for.
    at: Moment
    stored_at: Moment
    #: Whose fact or rule it is, if its sources name a speaker.
    speaker: str | None = None
    project: str | None = None
    #: Whether it belongs to the profile, until it `expires` or is superseded.
    pinned: bool = False
    importance: Int32 = Importance.CORE.value
    expires: Moment | None = None
    key: str | None = None
    key_digest: Ascii | None = None
    author: Author = "caller"
    #: False if the model wrote something that the sources do not bear out. Such a fact is held back from prompts.
    supported: bool = True
    #: Note ids.
    sources: list[str] = field(default_factory=list)
    #: Fact ids. Both relations are kept on both sides.
    links: list[str] = field(default_factory=list)
    contradicts: list[str] = field(default_factory=list)
    #: The id of the fact that replaced it, or of the note that superseded its sources.
    superseded_by: Ascii | None = None
    tags: list[str] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    revision: Int32 = 0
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


def said_order(row: NoteRow | FactRow) -> tuple[float, int]:
    """A sort key: by when it was said, and then by when it was stored."""
    return row.at.timestamp(), row.seq
