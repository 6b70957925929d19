"""The days that a text speaks of, in English or Chinese.

Patterns pick out the spans and dateparser resolves them: its own search is slow, and takes "may" or "sat" for dates.
"""

import calendar
import re
import threading
from collections.abc import Collection
from datetime import date, datetime, tzinfo
from functools import lru_cache
from typing import TypeAlias

from dateutil import tz

from amem._support.concurrency import no_fork
from amem.errors import InvalidInputError

#: The first and last day, as ordinals.
Period: TypeAlias = tuple[int, int]

_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTH = "(?:" + "|".join([*_MONTHS, "Sept", *(month[:3] for month in _MONTHS)]) + ")"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_YEAR = r"(?:19|20)\d\d"
_WEEKDAY = r"(?:mon|tues|wednes|thurs|fri|satur|sun)day"
_CALENDAR_DATE = re.compile(
    rf"""(?<![\d-]){_YEAR}[-/]\d\d?[-/]\d\d?(?![\d-])
    | (?:{_YEAR}年)?(?:\d{{1,2}}|十[一二]?|[一二三四五六七八九])月(?:\d{{1,2}}[日号])?
    | \b(?:{_DAY}\s?(?:of\s)?{_MONTH}|{_MONTH}\.?\s{_DAY})\b(?:,?\s?{_YEAR})?
    | \b{_MONTH},?\s?{_YEAR}
    | (?:(?<=\bin\s)|(?<=\bof\s)|(?<=during\s)|(?<=early\s)|(?<=late\s)|(?<=mid.)){_MONTH}\b""",
    re.IGNORECASE | re.VERBOSE,
)
_BARE_YEAR = re.compile(rf"(?<![\da-z-]){_YEAR}(?![\da-z-])", re.IGNORECASE)
_RELATIVE_DATE = re.compile(
    rf"""\b(?:(?:day\s(?:before|after)\s)?(?:yesterday|tomorrow) | today | tonight
    | (?:last|next|this)\s(?:night|morning|week(?:end)?|month|year|{_WEEKDAY})
    | \w{{1,8}}\s(?:day|week|month|year)s?\sago | {_WEEKDAY})\b
    | [前昨今明后]天 | \d{{1,2}}天前 | [上下本]周 | [上下]个月 | [去明]年""",
    re.IGNORECASE | re.VERBOSE,
)
_ZONE_NAME = re.compile(r"[A-Za-z][\w/+:-]{0,60}")  # and no path, which dateutil would open
MOST_PERIODS_PER_NOTE = 2
_MOST_SPANS = 8
_MOST_YEARS = 20

_dateparser_is_not_thread_safe = threading.Lock()


def mentioned_periods(text: str, said: datetime) -> list[Period]:
    """The first periods that a note mentions. "Last Friday" counts from the day it was said."""
    spans = [*_RELATIVE_DATE.findall(text)[:_MOST_SPANS], *_CALENDAR_DATE.findall(text)[:_MOST_SPANS]]
    periods = (_resolve(span.lower(), said.date()) for span in spans)
    return list(dict.fromkeys(filter(None, periods)))[:MOST_PERIODS_PER_NOTE]


def asked_periods(query: str, years: Collection[int], today: date) -> list[Period]:
    """The periods that a query asks about. A date with no year stands for that date in each of `years`."""
    spans = []
    for span in _CALENDAR_DATE.findall(query)[:_MOST_SPANS]:
        if re.search(_YEAR, span):
            spans.append(span)
        else:
            spans += [
                f"{span} {year}" if span.isascii() else f"{year}年{span}" for year in sorted(years)[-_MOST_YEARS:]
            ]
    spans += _BARE_YEAR.findall(without_dates(query))[:_MOST_SPANS]
    spans = spans or _RELATIVE_DATE.findall(query)[:_MOST_SPANS]
    return list(filter(None, (_resolve(span.lower(), today) for span in spans)))


def spelled_day(day: date) -> str:
    """In English whatever the locale, and in fewer tokens than an ISO date."""
    return f"{day.day} {_MONTHS[day.month - 1]} {day.year}"


def checked_timezone(zone: object) -> tzinfo | None:
    if zone is None or isinstance(zone, tzinfo):
        return zone
    found = tz.gettz(zone) if isinstance(zone, str) and _ZONE_NAME.fullmatch(zone) else None
    if found is None:
        raise InvalidInputError('timezone must be a name such as "Europe/Oslo", an offset such as "UTC-8", or a tzinfo')
    return found


def weekday(day: date) -> str:
    return _WEEKDAYS[day.weekday()]


def without_dates(query: str) -> str:
    return _CALENDAR_DATE.sub(" ", query)


@lru_cache(maxsize=4096)
def _resolve(span: str, base: date) -> Period | None:
    span = span.replace("weekend", "saturday").replace("号", "日")  # two forms that dateparser lacks
    with no_fork(), _dateparser_is_not_thread_safe:
        from dateparser.date import DateDataParser  # slow to import, and most text has no date

        settings = {"RELATIVE_BASE": datetime.combine(base, datetime.min.time())}
        found = DateDataParser(["en" if span.isascii() else "zh"], settings=settings).get_date_data(span)
    if (day := found.date_obj) is None:
        return None
    if found.period == "year":
        return date(day.year, 1, 1).toordinal(), date(day.year, 12, 31).toordinal()
    if found.period == "month":
        first = day.replace(day=1).toordinal()
        return first, first + calendar.monthrange(day.year, day.month)[1] - 1
    reach = 3 if found.period == "week" else 0
    return day.toordinal() - reach, day.toordinal() + reach
