"""A query and its filters, read into what the signals need."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import regex

from amem.filters import Filters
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


def admitted(filters: Filters, catalog: Catalog, data: ScopeData) -> Mask:
    allowed: Mask = catalog.alive & filters.admits_time(catalog.moment)
    if filters.thread is not None:
        allowed &= catalog.thread == catalog.threads.get(filters.thread, len(catalog.threads))
    if filters.tags:
        allowed &= np.array([filters.admits_tags(tags) for tags in catalog.tags], dtype=bool)
    if filters.where:
        matching = np.zeros_like(allowed)
        matching[[catalog.rows[id] for id in data.notes_with_metadata(filters)]] = True
        allowed &= matching
    if filters.ids is not None:
        allowed &= np.isin(np.arange(len(allowed)), [catalog.rows[id] for id in filters.ids if id in catalog.rows])
    if filters.except_messages:
        allowed &= ~np.isin(catalog.message, list(filters.except_messages))
    return allowed
