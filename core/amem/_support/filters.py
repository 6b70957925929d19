"""`Filters`: the limits by time, thread, tags and metadata that searching and forgetting share."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from amem._support.validation import End, Moment, When, parse
from amem.text.words import fold


@dataclass(frozen=True, kw_only=True)
class Filters:
    since: datetime | None = None
    until: datetime | None = None
    as_of: datetime | None = None
    tags: list[str] = field(default_factory=list)
    thread: str | None = None
    where: dict[str, Any] = field(default_factory=dict)
    #: The only notes to consider.
    ids: Collection[str] | None = None
    #: The only projects to consider, where None stands for what belongs to no project. By default, all.
    projects: Collection[str | None] | None = None
    #: Only notes that were stored before the one with this `seq`.
    before_seq: int | None = None
    #: Messages that the prompt shows already.
    except_messages: Collection[int] = ()

    @staticmethod
    def given(
        since: When | None = None,
        until: When | None = None,
        as_of: When | None = None,
        tags: Iterable[str] | None = None,
        thread: str | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> "Filters":
        """The filters for arguments that `Scope` has checked. Only the times still need to be read."""
        return Filters(
            since=parse(Moment | None, since, "since"),
            until=parse(End | None, until, "until"),
            as_of=parse(End | None, as_of, "as_of"),
            tags=[fold(tag) for tag in tags or ()],
            thread=thread,
            where=dict(where or {}),
        )

    def admits_time(self, timestamps: Any) -> Any:
        """Whether a timestamp, or each of an array, is within `since`, `until` and `as_of`, which are inclusive."""
        first = self.since.timestamp() if self.since else -math.inf
        last = min((limit.timestamp() for limit in (self.until, self.as_of) if limit), default=math.inf)
        return (timestamps >= first) & (timestamps <= last)

    def admits_thread(self, thread: str | None) -> bool:
        return self.thread in (None, thread)

    def admits_tags(self, tags: Iterable[str]) -> bool:
        return set(self.tags) <= set(map(fold, tags))

    def admits_metadata(self, metadata: Mapping[str, Any]) -> bool:
        return self.where.items() <= metadata.items()

    def admits(self, at: datetime, thread: str | None, tags: Iterable[str], metadata: Mapping[str, Any]) -> bool:
        in_time = self.admits_time(at.timestamp())
        return in_time and self.admits_thread(thread) and self.admits_tags(tags) and self.admits_metadata(metadata)
