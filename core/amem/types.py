"""The values that amem returns. Their reprs leave out users' text, since reprs end up in logs."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, TypeAlias

Cause: TypeAlias = Literal["added", "corrected", "analyzed", "evolved", "replaced", "contradicted"]
FactKind: TypeAlias = Literal["fact", "rule", "outcome"]


@dataclass(frozen=True, kw_only=True)
class Note:
    """One thing that was said or stored, with the fields that help to find it again."""

    id: str
    scope: str = field(repr=False)
    key: str | None = field(repr=False)
    content: str = field(repr=False)
    at: datetime
    stored_at: datetime = field(repr=False)
    speaker: str | None = field(repr=False)
    role: str | None
    thread: str | None = field(repr=False)
    project: str | None = field(repr=False)
    message_id: str | None = field(repr=False)
    metadata: dict[str, Any] = field(repr=False)
    keywords: list[str] = field(repr=False)
    tags: list[str] = field(repr=False)
    context: str = field(repr=False)
    links: list[str]
    superseded_by: str | None


@dataclass(frozen=True, kw_only=True)
class Fact:
    """A short statement that stands by itself. `sources` are the ids of the notes that it came from.

    A "rule" is a standing instruction or preference, and an "outcome" is what the assistant advised, did or learned.
    """

    id: str
    scope: str = field(repr=False)
    key: str | None = field(repr=False)
    text: str = field(repr=False)
    kind: FactKind
    topic: str = field(repr=False)
    at: datetime
    speaker: str | None = field(repr=False)
    project: str | None = field(repr=False)
    #: A pinned fact is part of the profile, which stands in every prompt.
    pinned: bool
    #: After this time the fact leaves the profile, and is recalled as past.
    expires: datetime | None
    sources: list[str]
    links: list[str]
    #: The ids of the facts that disagree with this one, where neither is known to be the right one.
    contradicts: list[str]
    superseded_by: str | None
    tags: list[str] = field(repr=False)
    metadata: dict[str, Any] = field(repr=False)
    by_model: bool
    #: The model wrote it, and its sources do not bear it out. It is never in a prompt.
    held_back: bool


@dataclass(frozen=True, kw_only=True)
class Revision:
    """A note as it stood after one change. `sources` are the notes that the model saw when it wrote these fields."""

    number: int
    cause: Cause
    at: datetime
    content: str = field(repr=False)
    keywords: list[str] = field(repr=False)
    tags: list[str] = field(repr=False)
    context: str = field(repr=False)
    sources: list[str] = field(repr=False)


@dataclass(frozen=True)
class Hit:
    """A note that matches a query. `why` gives each signal's share; the shares add up to `score`."""

    note: Note
    score: float
    why: dict[str, float]


@dataclass(frozen=True)
class Recall:
    """Notes rendered for a prompt. `notes` are in the order of the text, `hits` best first."""

    text: str = field(default="", repr=False)
    notes: list[Note] = field(default_factory=list)
    tokens: int = 0
    hits: list[Hit] = field(default_factory=list, repr=False)
    #: The standing rules and the facts in the text.
    facts: list[Fact] = field(default_factory=list, repr=False)


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Why a note or fact was shown or left out. `rank` counts from 1, and is None if it could not be ranked."""

    shown: bool
    rank: int | None
    score: float
    why: dict[str, float]
    reason: str


@dataclass(frozen=True)
class Backlog:
    """The jobs that remain: `waiting` will run or be retried, `failed` have used up their attempts."""

    waiting: int
    failed: int


@dataclass(frozen=True, kw_only=True)
class Stats:
    """Sizes, queue health and model use. Tokens are the provider's own count where it gives one, or else amem's."""

    scopes: int
    notes: int
    #: Facts that the model wrote and their sources do not bear out. `Scope.facts(held_back=True)` lists them.
    held_back: int
    waiting: int
    retrying: int
    failed: int
    oldest_waiting_seconds: float
    llm_calls: int
    llm_failures: int
    #: Input and output together, which includes what an earlier release counted as one number.
    llm_tokens: int
    llm_input_tokens: int
    llm_output_tokens: int
    #: The size of the whole store, also in a scope's `stats`.
    store_bytes: int
    #: Why bytes of forgotten text, from any scope of the store, are still on disk. Empty when none are.
    pending: list[str] = field(default_factory=list, hash=False)


@dataclass(frozen=True, kw_only=True)
class Job:
    """Background work that has gone wrong at least once."""

    scope: str = field(repr=False)
    kind: str
    target: str
    attempts: int
    failed: bool
    error: str


@dataclass(frozen=True, kw_only=True)
class Block:
    """A version of a named core block: text that stands in every prompt of the scope. `limit` is in characters."""

    name: str
    text: str = field(repr=False)
    limit: int
    at: datetime
    #: Set for a block that the model wrote in a project. Only that project's prompts show it.
    project: str | None = None


@dataclass(frozen=True, kw_only=True)
class Document:
    """A long text kept as pages. `gists[0]` sums up page 1."""

    key: str = field(repr=False)
    title: str = field(repr=False)
    gists: list[str] = field(repr=False)

    @property
    def pages(self) -> int:
        return len(self.gists)


@dataclass(frozen=True, kw_only=True)
class Forgotten:
    """What `forget` or `erase` removed, or in a dry run would remove."""

    notes: list[Note]
    messages: int
    #: Ids of other notes whose model-written fields fell back to an earlier state.
    reset: list[str]
    #: Names of the core blocks that lost text.
    blocks: list[str] = field(repr=False)
    #: Notes that remain and repeat a statement or a rare word of the forgotten text, such as the user's own.
    quoted_by: list[Note]
    #: Why some bytes stay on disk until `compact`. Empty when they are all gone.
    pending: list[str]
    dry_run: bool
    #: The facts and rules that went, replaced ones included.
    facts: list[Fact] = field(default_factory=list)
    #: The new names of the threads whose names held the phrase.
    renamed: list[str] = field(default_factory=list)
    #: Where the phrase still stands, and what would remove it.
    left: list[str] = field(default_factory=list)
    #: Other notes that remain and may be on the same subject: said nearby or linked to it, the nearest first.
    related: list[Note] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Erased:
    """What `AgenticMemory.erase` removed, or in a dry run would remove."""

    #: Those of the ids that held anything.
    scopes: list[str] = field(repr=False)
    notes: int
    messages: int
    #: Why some bytes stay on disk until `compact`. Empty when they are all gone.
    pending: list[str]
    dry_run: bool


@dataclass(frozen=True, kw_only=True)
class Pruned:
    """What `AgenticMemory.prune` removed, or in a dry run would remove, and from how many scopes."""

    scopes: int
    notes: int
    messages: int
    facts: int
    #: Why some bytes stay on disk until `compact`. Empty when they are all gone.
    pending: list[str]
    dry_run: bool


@dataclass(frozen=True, kw_only=True)
class Merged:
    """What `AgenticMemory.merge` moved. Each dict maps a name that the account had too to the guest's new one."""

    notes: int
    messages: int
    facts: int
    threads: dict[str, str] = field(default_factory=dict, repr=False)
    #: Of notes, facts and saved values.
    keys: dict[str, str] = field(default_factory=dict, repr=False)
    documents: dict[str, str] = field(default_factory=dict, repr=False)
    #: Only blocks whose lines did not fit into the account's block of that name.
    blocks: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Imported:
    """What an import added. What the scope already held is not counted."""

    notes: int
    messages: int
    facts: int = 0
    #: The standing rules that it made or brought along.
    rules: int = 0
