"""A query and its filters, read into what the signals need."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
import regex

from amem import validation
from amem.indexes.catalog import Catalog
from amem.ports import Mask
from amem.storage.scoped import ScopeData
from amem.text.dates import without_dates
from amem.text.words import FIRST_PERSON, UNSPACED, fold, index_terms, terms

_MOST_TERMS = 200
_ASKING_FOR_MEMORIES = frozenset(terms("know remember recall tell told say said everything anything please"))
_LETTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]"
# An order number, a hash or a UUID: six or more characters that mix letters and digits.
_CODE = re.compile(r"\b(?=[\w-]{0,60}\d)(?=[\w-]{0,60}[A-Za-z])[A-Za-z\d][\w-]{5,}", re.ASCII)


@dataclass(frozen=True)
class Query:
    text: str
    #: With each named speaker as "I", since that is how they speak in their notes.
    spoken: str
    terms: list[str]
    #: In order of mention.
    speakers: list[str]
    codes: list[str]

    @property
    def asks_about_a_person(self) -> bool:
        """As in "What do you know about me?", which names no subject for a note to match."""
        return bool(FIRST_PERSON.search(self.spoken)) and _ASKING_FOR_MEMORIES.issuperset(self.terms)

    def readable_share(self, *, latin_only: bool) -> float:
        """How much of the query an embedding model can make sense of. Codes and dates have signals of their own."""
        if not (letters := sum(map(str.isalpha, self.spoken))):
            return 0.0
        prose = _CODE.sub("", without_dates(self.spoken))
        return sum(letter.isalpha() and (letter < "\u0250" or not latin_only) for letter in prose) / letters


def read_query(text: str, known_speakers: Iterable[str]) -> Query:
    folded, spoken = fold(text), text
    mentions = []
    for speaker in known_speakers:
        for name in dict.fromkeys([speaker, speaker.split()[0]]):
            if fold(name) not in folded:
                continue
            # A name that is also a common word, such as Will, counts only as it is written.
            flags = regex.VERSION1 | (regex.IGNORECASE if terms(name) else 0)
            pattern = regex.compile(rf"(?<!{_LETTER}){regex.escape(name)}(['’]s)?(?!{_LETTER})", flags)
            if found := pattern.search(text):
                mentions.append((found.start(), speaker))
                spoken = pattern.sub(lambda match: "my" if match[1] else "I", spoken)
                break
    query_terms = index_terms(without_dates(spoken))
    return Query(
        text=text,
        spoken=spoken,
        terms=list(dict.fromkeys(query_terms))[:_MOST_TERMS],
        speakers=[speaker for _, speaker in sorted(mentions)],
        codes=[code.lower() for code in _CODE.findall(without_dates(text))],
    )


@dataclass(frozen=True, kw_only=True)
class Filters:
    since: datetime | None = None
    until: datetime | None = None
    as_of: datetime | None = None
    tags: list[str] = field(default_factory=list)
    thread: str | None = None
    where: dict[str, Any] = field(default_factory=dict)
    #: Messages that the prompt shows already.
    except_messages: Collection[int] = ()

    @classmethod
    def checked(
        cls,
        since: validation.When | None,
        until: validation.When | None,
        as_of: validation.When | None,
        tags: Iterable[str] | None,
        thread: str | None,
        where: Mapping[str, Any] | None,
    ) -> "Filters":
        return cls(
            since=None if since is None else validation.moment(since, "since"),
            until=None if until is None else validation.moment(until, "until", end_of_day=True),
            as_of=None if as_of is None else validation.moment(as_of, "as_of", end_of_day=True),
            tags=[] if tags is None else [fold(tag) for tag in validation.labels(tags, "tags")],
            thread=validation.optional_name(thread, "thread"),
            where=validation.metadata(where, "where"),
        )

    def covers(self, at: datetime) -> bool:
        return (self.since is None or at >= self.since) and (self.until is None or at <= self.until)

    def mask(self, catalog: Catalog, data: ScopeData) -> Mask:
        allowed = catalog.alive.copy()
        if self.since:
            allowed &= catalog.moment >= self.since.timestamp()
        for limit in filter(None, (self.until, self.as_of)):
            allowed &= catalog.moment <= limit.timestamp()
        if self.thread is not None:
            allowed &= catalog.thread == catalog.threads.get(self.thread, len(catalog.threads))
        for tag in self.tags:
            allowed &= np.array([tag in tags for tags in catalog.tags], dtype=bool)
        if self.where:
            matching = np.zeros_like(allowed)
            matching[[catalog.rows[id] for id in data.notes_where(self.where)]] = True
            allowed &= matching
        if self.except_messages:
            allowed &= ~np.isin(catalog.message, list(self.except_messages))
        return allowed
