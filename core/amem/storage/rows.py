"""One dataclass per table. `seq` columns give the order of storing within a scope."""

import hashlib
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, TypeAlias

import numpy as np
from typing_extensions import TypedDict  # pydantic, which checks exports, cannot read typing's on Python 3.11

from amem._support.messages import Message
from amem._support.ports import Floats
from amem.types import Cause, Note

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


def digest(*parts: str) -> str:
    """A fixed-size stand-in for names of any length, which an index could not hold."""
    joined = "".join(f"{len(part)}:{part}" for part in parts)
    return hashlib.sha256(joined.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def is_id(value: object) -> bool:
    """Whether it could be a note's or a fact's id. A database may refuse other text even in a query."""
    return isinstance(value, str) and value.isascii() and value.isalnum()


class Source(TypedDict):
    """The notes in the prompt from which the model wrote these fields."""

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
    digest: str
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
    lease: str | None = None
    lease_until: float = 0.0


#: The columns of a scope that count its use of the LLM.
USAGE = ("llm_calls", "llm_failures", "llm_tokens", "llm_input_tokens", "llm_output_tokens")


@dataclass(slots=True, kw_only=True, repr=False)
class NoteRow:
    id: str
    seq: int = 0
    version: int = 0
    content: str
    at: datetime
    stored_at: datetime
    key: str | None = None
    key_digest: str | None = None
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
    revision: int = 0
    analyzed: bool = False
    #: The model was asked for the facts in this content.
    read_for_facts: bool = False
    #: Linked note ids, each with the two notes' similarity.
    links: dict[str, float] = field(default_factory=dict)
    #: The first and last day (as ordinals) of each period that the content mentions.
    periods: list[list[int]] = field(default_factory=list)
    superseded_by: str | None = None
    #: The caller set or undid `superseded_by`, so the model may not.
    supersession_fixed: bool = False
    strength: float = 1.0
    reinforced_at: float = 0.0
    #: The `seq` of the message that this note was made from, and of the user message that opened its turn.
    message: int | None = None
    message_id: str | None = None
    turn: int | None = None
    document: str | None = None
    page: int | None = None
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

    id: str
    version: int
    dimensions: int
    data: bytes

    def matrix(self) -> Floats:
        return np.frombuffer(self.data, dtype="<f4").reshape(-1, self.dimensions)


@dataclass(slots=True, kw_only=True, repr=False)
class RemovalRow:
    version: int
    id: str


@dataclass(slots=True, kw_only=True, repr=False)
class RevisionRow:
    note: str
    number: int
    cause: Cause
    at: datetime
    content: str
    keywords: list[str]
    tags: list[str]
    context: str
    sources: list[Source]


@dataclass(slots=True, kw_only=True, repr=False)
class ThreadRow:
    digest: str
    name: str
    project: str | None = None
    #: The latest few rolling summaries, oldest first. Forgetting falls back on an earlier one.
    summaries: list[Summary] = field(default_factory=list)
    excerpts: list[Excerpt] = field(default_factory=list)
    summarizer: str = "refine"
    summary_budget: int = 0


@dataclass(slots=True, kw_only=True, repr=False)
class MessageRow:
    seq: int
    thread: str
    role: str
    state: State = "window"
    id_digest: str | None = None
    turn: int
    at: datetime
    stored_at: datetime
    body: dict[str, Any] = field(default_factory=dict)
    #: Fingerprints of each version seen; the last is the one in `body`.
    versions: list[str] = field(default_factory=list)
    summary_step: int = 0
    #: It arrived as the first message of a history, so its sender knew of nothing before it.
    opens_history: bool = False
    #: It holds a credential, which is masked where later messages repeat it.
    has_secret: bool = False

    def as_message(self) -> Message:
        return Message.model_construct(**{**self.body, "role": self.role, "at": self.at})


@dataclass(slots=True, kw_only=True, repr=False)
class BlockRow:
    name: str
    number: int
    text: str
    size_limit: int
    at: datetime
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
    digest: str
    key: str
    title: str


@dataclass(slots=True, kw_only=True, repr=False)
class PageRow:
    """A page's text is its passages, which are notes."""

    document: str
    number: int
    gist: str
    by_model: bool = False


@dataclass(slots=True, kw_only=True, repr=False)
class JobRow:
    """Work on a note, thread or page. It holds no text."""

    kind: JobKind
    target: str
    seq: int
    needs_llm: bool
    queued_at: float
    #: When `due_at` was set. If the clock reads earlier than this, it has stepped back, and the job is due.
    scheduled_at: float = 0.0
    due_at: float
    attempts: int = 0
    failed: bool = False
    error: str | None = None


@dataclass(slots=True, kw_only=True, repr=False)
class SavedIndexRow:
    """A piece of a saved index, which holds the scope's words and can be rebuilt from the other tables."""

    part: str
    #: A long part is cut into pieces, since databases limit the size of a value.
    piece: int
    data: bytes
