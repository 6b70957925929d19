"""Writes what was packed as text, in time order, with each day's date written once."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from itertools import groupby

from amem.indexes.layout import call_text
from amem.retrieval.candidates import Candidate
from amem.storage.rows import FactRow, NoteRow
from amem.text.dates import spelled_day, weekday
from amem.text.quoting import entry, one_line, quoted
from amem.text.tokens import shorten

PAST = " (past, since replaced)"
_SKIPPED = " …\n"
_ANSWERS_ANOTHER = " (answering another message)"
_LONGEST_NAME = 80
_LONGEST_CALL = 240
_MOST_DATES = 12
_NEEDS_WEEKDAY = re.compile(
    r"(?i)\b(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|satur|sun)day|fri|tues|weekend)\b|(?:周|星期|礼拜)[一二三四五六日天末]"
)


def timeline(shown: Mapping[Candidate, Collection[int]], own_scope: str) -> str:
    """Render candidates under date headings. `shown` maps each, in display order, to the places of its passages."""
    parts = []
    for group in (list(each) for _, each in groupby(shown, heading_key)):
        lines = []
        for previous, candidate in zip([None, *group], group, strict=False):
            remark = ""
            if previous and _skips_turns(previous, candidate):
                if _seems_to_answer(previous, candidate):
                    remark = _ANSWERS_ANOTHER
                else:
                    lines.append(_SKIPPED)
            lines.append(line(candidate, _text(candidate, shown[candidate]), remark))
        text = "".join(lines)
        parts += [heading(group[0], own_scope, with_weekday=bool(_NEEDS_WEEKDAY.search(text))), text]
    return "".join(parts).removesuffix("\n")


def in_order(shown: Iterable[Candidate], own_scope: str) -> list[Candidate]:
    """Sort candidates for display: other scopes first, then by day. In a day, facts lead, and threads stay together."""
    by_time = sorted(shown, key=lambda each: (each.source.at, each.source.seq))
    first_of_thread: dict[object, int] = {}
    keys = {}
    for position, each in enumerate(by_time):
        start = first_of_thread.setdefault((heading_key(each), _thread(each) or each), position)
        keys[each] = (each.scope == own_scope, heading_key(each), isinstance(each.source, NoteRow), start)
    return sorted(by_time, key=keys.__getitem__)


def heading_key(candidate: Candidate) -> tuple[str, date, bool]:
    return candidate.scope, candidate.source.at.date(), candidate.in_last_session


def heading(candidate: Candidate, own_scope: str, *, with_weekday: bool = False) -> str:
    day = candidate.source.at.date()
    text = f"{weekday(day)} {spelled_day(day)}" if with_weekday else spelled_day(day)
    if candidate.scope != own_scope:
        text = f"From {quoted(candidate.scope[:_LONGEST_NAME])}, {text}"
    return f"{text} (the last conversation):\n" if candidate.in_last_session else f"{text}:\n"


def line(candidate: Candidate, text: str, remark: str = "") -> str:
    who = (label(candidate) + remark).strip()
    if isinstance(candidate.source, FactRow):
        return f"* {who}: {one_line(text)}\n" if who else f"* {one_line(text)}\n"
    return note_line(who, text)


def label(candidate: Candidate) -> str:
    source = candidate.source
    if isinstance(source, FactRow):
        return _fact_label(candidate, source)
    return speaker(source) + (PAST if source.superseded_by else "") + _repeats(candidate.repeats)


def note_line(who: str, text: str) -> str:
    # The leading space marks an entry at no cost: it makes most names a single token.
    return f" {who}: {entry(text)}\n" if who else f"- {entry(text)}\n"


def speaker(note: NoteRow) -> str:
    if note.document:
        return f"{_name(str(note.metadata.get('title', '')))}, page {note.page}"
    if note.call:
        return f"tool {one_line(shorten(call_text(note), _LONGEST_CALL))}"
    return _name(note.speaker or note.role or "")


def _name(name: str) -> str:
    return name if name.isalnum() and len(name) <= _LONGEST_NAME else one_line(name[:_LONGEST_NAME])


def _fact_label(candidate: Candidate, fact: FactRow) -> str:
    """A fact's label: its speaker, and whether it is past or disputed.

    A fact names its own subject, so the speaker is given only if the fact is in their words or only a tool said it.
    """
    name = _name(fact.speaker or "")
    marks = (name or "user") if fact.author == "recognizer" else name if name.startswith("tool ") else ""
    if fact.superseded_by:
        marks += PAST
    elif candidate.has_expired and fact.expires:
        marks += f" (past, ended {spelled_day(fact.expires.date())})"
    elif fact.contradicts:
        marks += " (disputed)"
    return marks


def _repeats(days: Sequence[date]) -> str:
    if not days:
        return ""
    listed = list(dict.fromkeys(days))
    if len(listed) > _MOST_DATES:
        return f" (said {len(days)} times, from {spelled_day(days[0])} to {spelled_day(days[-1])})"
    return f" (said {len(days)} times: {', '.join(map(spelled_day, listed))})"


def _thread(candidate: Candidate) -> str | None:
    return candidate.source.thread if isinstance(candidate.source, NoteRow) else None


def _skips_turns(previous: Candidate, candidate: Candidate) -> bool:
    """Whether spoken turns are left out between two shown notes. Omitted tool results do not count."""
    if _thread(previous) is None or _thread(candidate) is None:
        return False
    follows = candidate.before == previous.source.id or previous.after == candidate.source.id
    is_same_step = (previous.session, previous.before, previous.after) == (
        candidate.session,
        candidate.before,
        candidate.after,
    )
    return not follows and not is_same_step


def _seems_to_answer(previous: Candidate, candidate: Candidate) -> bool:
    """Whether a reader would take the line for the answer to the one above it."""
    assert isinstance(previous.source, NoteRow) and isinstance(candidate.source, NoteRow)
    roles = previous.source.role, candidate.source.role
    is_other_speaker = (roles[0], previous.source.speaker) != (roles[1], candidate.source.speaker)
    return roles == ("user", "assistant") or (previous.asks and is_other_speaker and roles[1] != "tool")


def _text(candidate: Candidate, places: Collection[int]) -> str:
    source, passages = candidate.source, candidate.passages
    if len(passages) > 1 and len(places) == len(passages) and isinstance(source, NoteRow) and not candidate.is_fields:
        return source.content.strip()
    parts: list[str] = []
    for place in sorted(places):
        if place and place - 1 not in places:
            parts.append(f" …{passages[place].joint or ' '}" if parts else "… ")
        elif place:
            parts.append(passages[place].joint)
        parts.append(passages[place].text)
    text = "".join(parts) if len(passages) - 1 in places else f"{''.join(parts)} …"
    return text.strip() if isinstance(source, NoteRow) and source.document else text
