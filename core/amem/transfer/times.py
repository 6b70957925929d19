"""Parses the dates and times in imported files. An ambiguous one is refused, not guessed."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from typing import Literal, TypeAlias

from dateutil import parser

from amem._support.validation import Moment, parse
from amem.errors import InvalidInputError

DateOrder: TypeAlias = Literal["dmy", "mdy", "ymd"]

_NUMBER = re.compile(r"([0-9]+)(?:\.[0-9]*)?")
_COMPACT_DATE = re.compile(r"(?:19|20)[0-9]{6}(?:[0-9]{4}|[0-9]{6})?")
# Ticks per second, by the digits that a time between 1973 and 2286 has in that unit.
_TICKS = {9: 1, 10: 1, 12: 10**3, 13: 10**3, 15: 10**6, 16: 10**6, 18: 10**9, 19: 10**9}
_NUMERIC_DATE = re.compile(r"(?<![\d:])(\d{1,4})([-/. ]) ?(\d\d?)\2 ?(\d{1,4})(?!\d|:\d)")
_EAST_ASIAN_DATE = re.compile(r"(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일号]")
# dateutil reads GMT+1 as POSIX does, an hour west. Whoever wrote the file meant east.
_ZONE_NAME_BESIDE_OFFSET = re.compile(r"(?:GMT|UTC) ?(?=[+-]\d)|(?<=[+-]\d{4}) \(.*\)$|(?<=[+-]\d\d:\d\d)\[.*\]$")
# Only those that name one zone: CST, IST and BST each name several.
_ZONE_HOURS = {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2, "JST": 9}
_DEFAULTS = (datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 15, tzinfo=UTC))
_LONGEST = 100
_UNREADABLE = "the time is neither a date, such as 2024-03-01T09:30:00, nor a Unix time"


def read_time(value: object, order: DateOrder | None) -> datetime:
    """Parse a date or a Unix time into an aware datetime, in UTC if `value` names no zone."""
    if isinstance(value, bool) or not isinstance(value, str | int | float) or len(str(value)) > _LONGEST:
        raise InvalidInputError(_UNREADABLE)
    text = " ".join(str(value).split())
    number = _NUMBER.fullmatch(text)
    if number and not _COMPACT_DATE.fullmatch(text):
        if len(number[1]) not in _TICKS:
            raise InvalidInputError(_UNREADABLE)
        return datetime.fromtimestamp(float(text) / _TICKS[len(number[1])], UTC)
    if not number:
        with suppress(InvalidInputError):
            return parse(Moment, text, "the time")
    text = _ZONE_NAME_BESIDE_OFFSET.sub(" ", _EAST_ASIAN_DATE.sub(r"\1-\2-\3 ", text))
    text = _NUMERIC_DATE.sub(lambda found: _numeric_date(found, order).isoformat(), text, count=1)
    try:
        # dateutil fills in what is missing from a default, so two defaults show what that is.
        one, other = (parser.parse(text, default=default, tzinfos=_zone) for default in _DEFAULTS)
    except InvalidInputError:
        raise
    except (ValueError, OverflowError):
        raise InvalidInputError(_UNREADABLE) from None
    for part in ("year", "month", "day"):
        if getattr(one, part) != getattr(other, part):
            raise InvalidInputError(f"the date {text!r} has no {part}; write it in full")
    return parse(Moment, one, "the time")


def _numeric_date(found: re.Match[str], order: DateOrder | None) -> date:
    parts = (found[1], found[3], found[4])
    if len(parts[0]) > 2:
        order = "ymd"
    possible = [order] if order else ["dmy", "mdy", "ymd"]
    readings = set()
    for each in possible:
        year, month, day = (parts[each.index(letter)] for letter in "ymd")
        if len(year) in (2, 4):
            with suppress(ValueError):
                readings.add(date(parser.parserinfo().convertyear(int(year)), int(month), int(day)))
    if len(readings) > 1:
        raise InvalidInputError(
            f"the date {found[0]!r} is ambiguous; say how to read it with --date-order (date_order=) dmy, mdy or ymd"
        )
    if not readings:
        raise InvalidInputError(f"{found[0]!r} is not a date" + (f" in the order {order}" if order else ""))
    return readings.pop()


def _zone(name: str | None, offset: int | None) -> timezone | None:
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if name is None:
        return None
    if name not in _ZONE_HOURS:
        raise InvalidInputError(f"the time zone {name!r} is unknown or ambiguous; write an offset such as +01:00")
    return timezone(timedelta(hours=_ZONE_HOURS[name]))
