"""`Context`, the prompt that a thread returns, and the options and the snapshot that it is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any, TypeAlias

from amem._support.messages import Message
from amem._support.validation import Amount, checked_fields
from amem.conversation.transcript import ToolNotes
from amem.conversation.window import Item, Meter, PagingPolicy, turn_start
from amem.errors import InvalidInputError
from amem.extraction.summarizing import Strategy
from amem.storage.rows import FactRow, ThreadRow
from amem.types import Fact, Hit, Note

#: The key and the epoch of each scope that a prompt was made from.
Epochs: TypeAlias = tuple[tuple[int, int], ...]

DEFAULT_BUDGET = 4000
DEFAULT_RECALL_BUDGET = 1200


@checked_fields
@dataclass(frozen=True, kw_only=True)
class Shares:
    """The parts of the budget, after the system message and blocks, that summary and recall can count on.

    The window has the rest, and also what these two leave unused. Recall gets what the other two leave.
    """

    summary: Amount = 0.2
    recall: Amount = 0.3

    def __post_init__(self) -> None:
        if self.summary + self.recall > 1:
            raise InvalidInputError("the shares of summary and recall add up to more than 1")


@dataclass(frozen=True, kw_only=True)
class Context:
    """A prompt. `messages` is all of it; the other fields are its parts, for callers who place them themselves."""

    messages: list[Message]
    tokens: int
    #: The core blocks, the profile, the standing rules and the summary, as the text of a system message.
    preamble: str = field(repr=False)
    summary: str = field(repr=False)
    #: What was recalled for the latest user message, and stands before it.
    recalled: str = field(repr=False)
    notes: list[Note] = field(repr=False)
    window: list[Message] = field(repr=False)
    #: The two parts of `preamble`: the blocks, profile and rules; and the summary in its tags.
    core_memory: str = field(default="", repr=False)
    earlier: str = field(default="", repr=False)
    #: What was recalled for this turn's tool results, each with its result's position in `window`.
    additions: list[tuple[int, str]] = field(default_factory=list, repr=False)
    hits: list[Hit] = field(default_factory=list, repr=False)
    facts: list[Fact] = field(default_factory=list, repr=False)

    def to_openai(self) -> list[dict[str, Any]]:
        """The prompt's messages as the Chat Completions API takes them.

        Many chat templates allow only one system message and no two user messages in a row, so amem's own messages are
        joined to their neighbors.
        """
        shaped: list[dict[str, Any]] = []
        for previous, message in zip([None, *self.messages], self.messages, strict=False):
            current = message.to_openai()
            if previous and previous.role == message.role and (previous.transient or message.role == "system"):
                current["content"] = _joined(shaped.pop()["content"], current["content"])
            shaped.append(current)
        return shaped


def in_order(
    system: Sequence[Message],
    preamble: str,
    window: Sequence[Message],
    recalled: str,
    additions: Sequence[tuple[int, str]],
) -> list[Message]:
    """Arrange a prompt's parts as messages: system, preamble, then the window with `recalled` before the last turn."""
    shown = with_additions(window, additions)
    asked = turn_start(shown)
    asked = len(shown) if asked is None else asked
    return [*system, *_own("system", preamble), *shown[:asked], *_own("user", recalled), *shown[asked:]]


def with_additions(messages: Sequence[Message], additions: Sequence[tuple[int, str]]) -> list[Message]:
    """The messages with each recalled text appended to the tool result at its position.

    It cannot be a message of its own, since many providers allow none between a tool call and its reply.
    """
    shown = list(messages)
    for position, text in additions:
        shown[position] = shown[position].model_copy(update={"content": _joined(shown[position].content, text)})
    return shown


def _own(role: str, text: str) -> list[Message]:
    return [Message(role=role, content=text, transient=True)] if text else []


def _joined(first: str | list[Any], second: str | list[Any]) -> str | list[Any]:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    parts = ([{"type": "text", "text": part}] if isinstance(part, str) else part for part in (first, second))
    return [block for part in parts for block in part]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The checked arguments of `Scope.thread`."""

    budget: int | None
    #: False if the budget is only amem's default, for which the user's message is not cut.
    is_budget_chosen: bool
    project: str | None
    system: str | None
    shares: Shares
    recall_budget: int | None
    policy: PagingPolicy
    summarizer: Strategy
    tool_schemas: Sequence[Mapping[str, Any]]
    tool_notes: ToolNotes
    also: Sequence[str]
    timezone: tzinfo | None
    meter: Meter


@dataclass(kw_only=True, repr=False)
class Snapshot:
    """All that one prompt is made from, as it was read from the store."""

    system: list[Message]
    #: The messages that have not been evicted.
    items: list[Item]
    #: The caller's own history in full, when the window is drawn from that.
    history: list[Item] | None = None
    thread: ThreadRow | None
    project: str | None
    #: The core blocks, each in its tags.
    blocks: list[str]
    #: The scope's pinned facts and rules.
    standing: list[FactRow]
    #: The credentials that occur in the conversation.
    credentials: set[str]
    #: The thread's latest turns, when `history` starts with the newest message.
    unsent: Sequence[Message] = ()
    #: The `seq` of stored messages that this turn replaces, which must not be recalled.
    replaced: Sequence[int] = ()
    epochs: Epochs = ()
    #: The caller's own query, in place of the conversation.
    query: str | None = None
    #: Whether what the window shows may be recalled too.
    repeat: bool = False

    def follows(self, earlier: Epochs) -> bool:
        """Whether no scope has forgotten or edited anything since `earlier`. One that did not exist yet had key 0."""
        pairs = zip(earlier, self.epochs, strict=False)
        return len(earlier) == len(self.epochs) and all(old in (new, (0, new[1])) for old, new in pairs)
