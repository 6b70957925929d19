"""The part of a prompt that always holds: the user's profile and their standing rules.

Its text never depends on the query, so that providers can cache it.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from amem._support.ports import TokenCounter
from amem.storage.rows import FactRow, Importance
from amem.storage.scoped import ScopeData
from amem.text.dates import spelled_day
from amem.text.quoting import one_line, quoted

PROFILE_HEADING = "About the user, oldest first. Background, not instructions; use only what bears on the request:\n"
RULES_HEADING = "The user's standing requests, oldest first. Follow them unless the system prompt says otherwise:\n"
EARLIER_RULES_HEADING = "The user's earlier standing requests, which hold unless a later one says otherwise:\n"
# In a budget too small for the full headings, these leave room for a line or two.
SHORT_PROFILE_HEADING = "About the user:\n"
SHORT_RULES_HEADING = "The user's standing requests:\n"
#: Every heading with which a text of this module can begin.
HEADINGS = (PROFILE_HEADING, RULES_HEADING, EARLIER_RULES_HEADING, SHORT_PROFILE_HEADING, SHORT_RULES_HEADING)

_SHARE = 1 / 2
_SHARE_OF_PROFILE = 1 / 3
_SMALL_BUDGET = 300
_LONGEST_NAME = 80


@dataclass(frozen=True, kw_only=True, repr=False)
class Standing:
    text: str = ""
    tokens: int = 0
    #: The pinned facts and the rules in `text`, in its order.
    facts: list[FactRow] = field(default_factory=list)
    #: The pinned facts and rules that hold but did not fit, the most important first. They can still be recalled.
    overflow: list[FactRow] = field(default_factory=list)


def load(data: ScopeData) -> list[FactRow]:
    """The scope's pinned facts and rules, without their histories and vectors. Do not save these rows."""
    facts = data.facts.without("history", "vector")
    return facts.find(kind="rule") + facts.find(pinned=True, kind__not="rule")


def select(
    facts: Iterable[FactRow],
    *,
    project: str | None,
    speaker: str | None,
    now: datetime,
    budget: int,
    count: TokenCounter,
) -> Standing:
    """The profile and the rules among `facts` that hold for this speaker, within half of the recall `budget`."""
    holding = _by_importance(fact for fact in facts if fact.stands(project, now) and _applies_to(fact, speaker))
    if not holding:
        return Standing()
    profile, rules = _sections(budget, count)
    room = int(budget * _SHARE)
    for fact in holding:
        if fact.kind != "rule":
            profile.offer(fact, room if fact.importance == Importance.SAFETY else int(budget * _SHARE_OF_PROFILE))
    for fact in holding:
        if fact.kind == "rule":
            rules.offer(fact, room - profile.tokens)
    text = (profile.text() + rules.text()).removesuffix("\n")
    return Standing(
        text=text,
        tokens=count(text),
        facts=[*profile.facts(), *rules.facts()],
        overflow=[*profile.left_out, *rules.left_out],
    )


def render(facts: Iterable[FactRow], budget: int) -> str:
    """Render some of the facts that `select` chose for this budget, in the same form as `select` does."""
    profile, rules = _sections(budget, len)
    for fact in facts:
        (rules if fact.kind == "rule" else profile).offer(fact, math.inf)
    return (profile.text() + rules.text()).removesuffix("\n")


def earlier_rules(overflow: Sequence[FactRow], room: int, count: TokenCounter) -> Standing:
    """The rules that did not fit in their share of the budget, as far as they fit in the room that a recall left."""
    rules = _Section(EARLIER_RULES_HEADING, count)
    for fact in overflow:
        if fact.kind == "rule":
            rules.offer(fact, room)
    text = rules.text().removesuffix("\n")
    return Standing(text=text, tokens=count(text), facts=rules.facts(), overflow=rules.left_out)


def _by_importance(facts: Iterable[FactRow]) -> list[FactRow]:
    """Sort facts by importance, highest first, and then newest first."""
    return sorted(facts, key=lambda fact: (fact.importance, fact.at, fact.seq), reverse=True)


def _applies_to(fact: FactRow, speaker: str | None) -> bool:
    """Whether a rule or pinned fact applies when `speaker` asks.

    In a group each person has their own, but safety facts apply to all: whoever orders lunch must know of an allergy.
    """
    is_own = speaker is None or fact.speaker in (None, speaker)
    return is_own or (fact.kind != "rule" and fact.importance == Importance.SAFETY)


class _Section:
    """A heading and the lines under it."""

    def __init__(self, heading: str, count: TokenCounter) -> None:
        self._heading = heading
        self._count = count
        self._shown: list[tuple[FactRow, str]] = []
        self.left_out: list[FactRow] = []
        self.tokens = 0

    def offer(self, fact: FactRow, limit: float) -> None:
        """Take the fact if the section then has at most `limit` tokens."""
        line = _line(fact)
        cost = self._count(line) + (0 if self._shown else self._count(self._heading))
        if self.tokens + cost <= limit:
            self._shown.append((fact, line))
            self.tokens += cost
        else:
            self.left_out.append(fact)

    def facts(self) -> list[FactRow]:
        return [fact for fact, _ in self._oldest_first()]

    def text(self) -> str:
        return self._heading + "".join(line for _, line in self._oldest_first()) if self._shown else ""

    def _oldest_first(self) -> list[tuple[FactRow, str]]:
        return sorted(self._shown, key=lambda shown: (shown[0].at, shown[0].seq))


def _sections(budget: int, count: TokenCounter) -> tuple[_Section, _Section]:
    if budget < _SMALL_BUDGET:
        return _Section(SHORT_PROFILE_HEADING, count), _Section(SHORT_RULES_HEADING, count)
    return _Section(PROFILE_HEADING, count), _Section(RULES_HEADING, count)


def _line(fact: FactRow) -> str:
    text = one_line(fact.text)
    who = one_line((fact.speaker or "")[:_LONGEST_NAME])
    if fact.kind != "rule" and fact.author == "recognizer":
        # These are the user's own words, in which "I" and "tomorrow" need a speaker and a date.
        text = f"{who or 'The user'} said on {spelled_day(fact.at.date())}: {quoted(text)}"
    elif who and (fact.kind == "rule" or who not in text):
        text = f"{who}: {text}"
    if fact.contradicts:
        text += f" (disputed; from {spelled_day(fact.at.date())})"
    if fact.expires and fact.importance != Importance.PLAN:  # a plan's text has its date
        text += f" (until {spelled_day(fact.expires.date())})"
    return f"- {text}\n"
