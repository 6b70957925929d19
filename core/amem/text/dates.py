"""Finds the dates and periods that a text mentions.

Patterns pick out English and Chinese spans, and dateparser resolves them: its own search is slow, and takes "may" or
"sat" for dates. In other languages, the words for months and days are first put into English.
"""

import calendar
import re
import threading
from collections.abc import Collection
from datetime import date, datetime, tzinfo
from functools import cache, lru_cache
from importlib import import_module
from typing import TypeAlias

import regex
from dateutil import tz

from amem._support.concurrency import no_fork
from amem.errors import InvalidInputError
from amem.text.words import language_of, words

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
_PAST_TENSE = re.compile(
    r"(?i)\b(?:\w{2,}[^e\W]ed|was|were|had|did|went|saw|got|met|came|took|made|bought|ran|since)\b"
)
_UPCOMING = re.compile(
    r"(?i)\b(?:coming up|upcoming|(?:have|got|anything) planned"
    r"|steht\b.{0,30}\ban|demnächst|por delante|à venir)\b|接下来"
)
# From dateparser's keys to words that the patterns above know.
_RELATIVE_WORDS = {
    "0 day ago": "today",
    "1 day ago": "yesterday",
    "2 day ago": "2 days ago",
    "in 1 day": "tomorrow",
} | {
    key.format(unit): f"{word} {unit}"
    for key, word in (("0 {} ago", "this"), ("1 {} ago", "last"), ("in 1 {}", "next"))
    for unit in ("week", "month", "year")
}
_SHORTEST_NAME = 4
_SAMPLE_CHARACTERS = 1000
_DAYS_IN_YEAR = 365
_ZONE_NAME = re.compile(r"[A-Za-z][\w/+:-]{0,60}")  # and no path, which dateutil would open
MOST_PERIODS_PER_NOTE = 2
_MOST_SPANS = 8
_MOST_YEARS = 20

_dateparser_is_not_thread_safe = threading.Lock()


def mentioned_periods(text: str, said: datetime) -> list[Period]:
    """The first periods that a note mentions. "Last Friday" counts from the day it was said."""
    text = _in_english(text)
    spans = [*_RELATIVE_DATE.findall(text)[:_MOST_SPANS], *_CALENDAR_DATE.findall(text)[:_MOST_SPANS]]
    periods = (_nearest(span.lower(), said.date(), text) for span in spans)
    return list(dict.fromkeys(filter(None, periods)))[:MOST_PERIODS_PER_NOTE]


def asked_periods(query: str, years: Collection[int], today: date) -> list[Period]:
    """The periods that a query asks about. A date with no year stands for that date in each of `years`."""
    query = _in_english(query)
    spans = []
    for span in _CALENDAR_DATE.findall(query)[:_MOST_SPANS]:
        if re.search(_YEAR, span):
            spans.append(span)
        else:
            spans += [
                f"{span} {year}" if span.isascii() else f"{year}年{span}" for year in sorted(years)[-_MOST_YEARS:]
            ]
    spans += _BARE_YEAR.findall(without_dates(query))[:_MOST_SPANS]
    if spans:
        periods = [_resolve(span.lower(), today) for span in spans]
    else:
        periods = [_nearest(span.lower(), today, query) for span in _RELATIVE_DATE.findall(query)[:_MOST_SPANS]]
    if not periods and _UPCOMING.search(query):
        return [(today.toordinal(), today.toordinal() + _DAYS_IN_YEAR)]
    return list(filter(None, periods))


def spelled_day(day: date) -> str:
    """A date as "3 May 2024": in English whatever the locale, and in fewer tokens than an ISO date."""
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


def _nearest(span: str, base: date, text: str) -> Period | None:
    """Resolve a date expression to the period near `base` that it most likely means.

    A weekday lies ahead unless `text` is in the past tense. A date with no year lies within half a year of `base`.
    """
    *qualifier, name = span.replace("weekend", "saturday").title().split()
    if name in _WEEKDAYS:
        ahead = (_WEEKDAYS.index(name) - base.weekday()) % 7
        if qualifier == ["Last"] or (ahead and qualifier != ["Next"] and _PAST_TENSE.search(text[:_SAMPLE_CHARACTERS])):
            ahead -= 7
        day = base.toordinal() + (ahead or (7 if qualifier == ["Next"] else 0))
        return day, day
    period = _resolve(span, base)
    if period and not re.search(_YEAR, span) and not _RELATIVE_DATE.fullmatch(span):
        years = round((base.toordinal() - period[0]) / _DAYS_IN_YEAR)
        return _resolve(span, date(base.year + years, base.month, 1)) if years and 1 < base.year < 9999 else period
    return period


def _in_english(text: str) -> str:
    language = language_of(words(text[:_SAMPLE_CHARACTERS]))
    if language is None or language.code in ("en", "zh"):
        return text
    pattern, english = _date_words(language.code)
    return pattern.sub(lambda found: english.get(found[1].casefold(), found[0]), text)


@cache
def _date_words(code: str) -> tuple[regex.Pattern[str], dict[str, str]]:
    """A pattern for a language's words for months and days, and the English for each."""
    with no_fork():
        table = import_module(f"dateparser.data.date_translation_data.{code}").info
    english: dict[str, str] = {}
    for name in (*_MONTHS, *_WEEKDAYS):
        spellings = table[name.lower()]
        shortest = min(_SHORTEST_NAME, max(map(len, spellings)))  # abbreviations are often other words too
        spellings = [each for each in spellings if len(each) >= shortest and not _CALENDAR_DATE.match(each)]
        english |= dict.fromkeys(map(str.casefold, spellings), f" of {name} " if name in _MONTHS else f" {name} ")
    for key, name in _RELATIVE_WORDS.items():
        english |= dict.fromkeys(map(str.casefold, table["relative-type"].get(key, ())), f" {name} ")
    letter = r"[\p{Latin}\p{Cyrillic}\p{Arabic}]"
    pattern = rf"(?i)(?:\.? | de )?(?<!{letter})(\L<names>)(?!{letter})(?: de(?= \d))? ?"
    return regex.compile(pattern, names=list(english)), english


@lru_cache(maxsize=4096)
def _resolve(span: str, base: date) -> Period | None:
    span = span.replace("号", "日")  # a form that dateparser lacks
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
