"""The last step: what was packed as text, in time order, with each day's date written once."""

import re
from collections.abc import Collection, Iterable, Mapping
from datetime import date

from amem.indexes.layout import call_text
from amem.retrieval.candidate import Candidate
from amem.storage.facts import FactRow
from amem.storage.rows import NoteRow
from amem.text.dates import spelled_day, weekday
from amem.text.quoting import entry, one_line, quoted
from amem.text.tokens import shorten

PAST = " (past, since replaced)"
RULES_HEADING = "The user's standing requests, oldest first. Follow them unless the system prompt says otherwise:\n"
_DISPUTED = " (disputed)"
_SKIPPED = " …\n"
_LONGEST_NAME = 80
_LONGEST_CALL = 240
_NEEDS_WEEKDAY = re.compile(
    r"(?i)\b(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|satur|sun)day|fri|tues|weekend)\b|(?:周|星期|礼拜)[一二三四五六日天末]"
)


def heading(day: date, *, scope: str | None = None, with_weekday: bool = False, is_last_time: bool = False) -> str:
    text = f"{weekday(day)} {spelled_day(day)}" if with_weekday else spelled_day(day)
    if scope is not None:
        text = f"From {quoted(scope[:_LONGEST_NAME])}, {text}"
    return f"{text} (the last conversation):\n" if is_last_time else f"{text}:\n"


def heading_key(candidate: Candidate) -> tuple[str, date]:
    return candidate.scope, candidate.source.at.date()


def label(candidate: Candidate) -> str:
    source = candidate.source
    if isinstance(source, FactRow):
        return (PAST if source.superseded_by else _DISPUTED if source.contradicts else "").strip()
    return (speaker(source) + (PAST if source.superseded_by else "")).strip()


def speaker(note: NoteRow) -> str:
    if note.document:
        return f"{one_line(str(note.metadata.get('title', ''))[:_LONGEST_NAME])}, page {note.page}"
    if note.call:
        return f"tool {one_line(shorten(call_text(note), _LONGEST_CALL))}"
    return one_line((note.speaker or note.role or "")[:_LONGEST_NAME])


def line(who: str, text: str, *, is_fact: bool = False) -> str:
    if is_fact:
        return f"* {who}: {one_line(text)}\n" if who else f"* {one_line(text)}\n"
    # The leading space marks an entry at no cost: it makes most names a single token.
    return f" {who}: {entry(text)}\n" if who else f"- {entry(text)}\n"


def rule_line(rule: FactRow) -> str:
    who = one_line((rule.speaker or "")[:_LONGEST_NAME])
    return f"- {who}: {one_line(rule.text)}\n" if who else f"- {one_line(rule.text)}\n"


def rules(shown: Iterable[FactRow]) -> str:
    lines = [rule_line(rule) for rule in sorted(shown, key=lambda rule: (rule.at, rule.seq))]
    return RULES_HEADING + "".join(lines).removesuffix("\n") if lines else ""


def in_order(shown: Iterable[Candidate], own_scope: str) -> list[Candidate]:
    """Other scopes come first. Within a day, facts come first, and each thread's notes stay together."""
    by_time = sorted(shown, key=lambda each: (each.source.at, each.source.seq))
    first_of_thread: dict[object, int] = {}
    keys = {}
    for position, each in enumerate(by_time):
        start = first_of_thread.setdefault((heading_key(each), _thread(each) or each), position)
        keys[each] = (each.scope == own_scope, heading_key(each), not each.is_fact, start)
    return sorted(by_time, key=keys.__getitem__)


def timeline(shown: Mapping[Candidate, Collection[int]], own_scope: str, last_time: Candidate | None) -> str:
    """`shown` has the positions of each candidate's pieces, in the order of the text."""
    parts = []
    for group in _under_one_heading(shown):
        lines = []
        for previous, candidate in zip([None, *group], group, strict=False):
            if previous and _skips_turns(previous, candidate):
                lines.append(_SKIPPED)
            lines.append(line(label(candidate), _text(candidate, shown[candidate]), is_fact=candidate.is_fact))
        text, first = "".join(lines), group[0]
        is_last_time = last_time is not None and any(_shares_sitting(each, last_time) for each in group)
        scope = None if first.scope == own_scope else first.scope
        with_weekday = _NEEDS_WEEKDAY.search(text) is not None
        parts += [
            heading(first.source.at.date(), scope=scope, with_weekday=with_weekday, is_last_time=is_last_time),
            text,
        ]
    return "".join(parts).removesuffix("\n")


def _under_one_heading(in_order: Iterable[Candidate]) -> list[list[Candidate]]:
    """A day, or each of its threads."""
    groups: list[list[Candidate]] = []
    for candidate in in_order:
        previous = groups[-1][-1] if groups else None
        same_day = previous is not None and heading_key(previous) == heading_key(candidate)
        if previous is None or not same_day or len({_thread(previous), _thread(candidate)} - {None}) > 1:
            groups.append([])
        groups[-1].append(candidate)
    return groups


def _thread(candidate: Candidate) -> str | None:
    return candidate.source.thread if isinstance(candidate.source, NoteRow) else None


def _shares_sitting(first: Candidate, second: Candidate) -> bool:
    return (first.scope, first.sitting) == (second.scope, second.sitting)


def _skips_turns(previous: Candidate, candidate: Candidate) -> bool:
    """Without a mark, a line would seem to answer the one above it. Skipped tool results mislead nobody."""
    if _thread(previous) is None or _thread(candidate) is None:
        return False
    follows = candidate.before == previous.source.id or previous.after == candidate.source.id
    return not follows and (previous.before, previous.after) != (candidate.before, candidate.after)


def _text(candidate: Candidate, positions: Collection[int]) -> str:
    if len(positions) == len(candidate.pieces) and not candidate.is_fields:
        return candidate.text.strip() if getattr(candidate.source, "document", None) else candidate.text
    parts: list[str] = []
    for position, piece in enumerate(candidate.pieces):
        if position not in positions:
            continue
        if position and position - 1 not in positions:
            parts.append(" …" if parts else "… ")
            parts.append((piece.joint or " ") if len(parts) > 1 else "")
        elif position:
            parts.append(piece.joint)
        parts.append(piece.text)
    if len(candidate.pieces) - 1 not in positions:
        parts.append(" …")
    return "".join(parts)
