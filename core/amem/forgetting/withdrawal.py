"""The one rule for derived text: it goes if it was written from withdrawn text, or carries a word peculiar to it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from amem._support.ports import TokenCounter
from amem.forgetting.phrase import Phrase
from amem.forgetting.traces import Traces


@dataclass(frozen=True, kw_only=True)
class Sources:
    """What a text was written from."""

    #: Ids of notes.
    notes: Collection[str] = ()
    #: The `seq` of messages.
    messages: Collection[int] = ()
    #: Turns during which the model wrote it.
    turns: Collection[int | None] = ()
    #: A document's digest and the number of a page.
    pages: Collection[tuple[str, int]] = ()


@dataclass(kw_only=True)
class Withdrawn:
    """The sources whose text no longer stands. A kind of derived text adds its own, if others are made from it."""

    notes: set[str] = field(default_factory=set)
    messages: set[int] = field(default_factory=set)
    turns: set[int] = field(default_factory=set)
    pages: set[tuple[str, int]] = field(default_factory=set)


@dataclass(frozen=True, kw_only=True)
class Withdrawal:
    sources: Withdrawn
    #: Of all the withdrawn text.
    traces: Traces
    #: Of that text less the assistant's wording, which a developer's own text may share by chance.
    stated: Traces
    #: What is to be forgotten wherever it stands.
    phrase: Phrase | None = None
    #: An edit is made while a reply waits, so it must not read the whole scope. Forgetting may.
    is_edit: bool
    #: When the first of the withdrawn text was stored, and the scope's version then. Nothing older is derived from it.
    #: Forgetting looks at every version all the same, and gives 0.
    since: datetime | None
    since_version: int
    count: TokenCounter

    def reaches(self, text: str, sources: Sources) -> bool:
        """Whether derived text must go."""
        return self.cites(sources) or self.is_carried_by(text)

    def reaches_callers(self, text: str, written_at: datetime) -> bool:
        """Whether text that the caller wrote must go. An edit elsewhere never changes it."""
        if self.is_edit:
            return False
        if self.phrase and self.phrase.found_in(text):
            return True
        return self.since is not None and written_at >= self.since and self.stated.named_in(text)

    def cites(self, sources: Sources) -> bool:
        withdrawn = self.sources
        return not (
            withdrawn.notes.isdisjoint(sources.notes)
            and withdrawn.messages.isdisjoint(sources.messages)
            and withdrawn.turns.isdisjoint(sources.turns)
            and withdrawn.pages.isdisjoint(sources.pages)
        )

    def is_carried_by(self, text: str) -> bool:
        return bool(self.phrase and self.phrase.found_in(text)) or self.traces.carried_by(text)
