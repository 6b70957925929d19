"""The first step: reads a request into what the features need."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import Literal

import regex

from amem._support import validation
from amem._support.filters import Filters
from amem.retrieval import tuning
from amem.text import inflections
from amem.text.dates import without_dates
from amem.text.words import FIRST_PERSON, UNSPACED, fold, index_terms, terms

_MOST_TERMS = 200
_MOST_EARLIER_TERMS = 30
_MOST_WORDS_OF_A_TOPIC = 3
_ASKING_FOR_MEMORIES = frozenset(terms("know remember recall tell told say said everything anything please"))
_LETTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]"
# An order number, a hash or a UUID: six or more characters that mix letters and digits.
_CODE = re.compile(r"\b(?=[\w-]{0,60}\d)(?=[\w-]{0,60}[A-Za-z])[A-Za-z\d][\w-]{5,}", re.ASCII)
_POINTS_BACK = re.compile(
    r"(?i)\b(?:it|its|that|those|these|this|they|them|their|he|him|his|she|her|there|ones?)\b|[那这它他她]"
)
# As in "that parcel" or "what was it going for".
_KNOWN_OR_PAST = re.compile(r"(?i)\b(?:that|those|was|were|did|had)\b")
# A first person that could be anybody's.
_ANYBODY = re.compile(
    r"(?i)\b(?:how (?:do|would)|should|can|could) i\b|\b(?:tell|give|show|help|write) me\b|\bi (?:need|want) an?\b"
)
_SAY = "say|tell|mention|give|ask|write|suggest|recommend|advise|offer|propose|explain|list|show|quote"
_SAID = (
    "said|told|mentioned|gave|asked|wrote|suggested|recommended|advised|offered|proposed|explained|listed|showed|quoted"
)
_WHO_SAID = re.compile(
    rf"(?i)\bdid (i|you) (?:\w+ )?(?:{_SAY})\b|\b(i|you)(?:'ve|'d| have| had)? (?:\w+ly )?(?:{_SAID})\b"
    r"|\b(?:how|what|which|why) (?:\w+ ){0,3}did (you)\b|\b(you)r (?:advice|answer|suggestions?|recommendations?)\b"
)


@dataclass(frozen=True, kw_only=True, repr=False)
class Request:
    text: str
    filters: Filters = field(default_factory=Filters)
    #: Recall reads this project and what belongs to none.
    project: str | None = None
    #: The last question, the reply to it and the question before. Any may be empty.
    earlier: tuple[str, ...] = ()
    #: Who "I" is, if the message has a name.
    asker: str | None = None
    today: date = field(default_factory=lambda: datetime.now(UTC).date())
    #: Show the standing rules; and the last conversation.
    rules: bool = True
    last_time: bool = False
    #: The text is a tool's result, which asks nothing. Only a close match is worth showing beside it.
    is_result: bool = False
    #: Notes and facts that the prompt shows already.
    except_ids: frozenset[str] = frozenset()
    #: Notes and facts that must be candidates, so that their fate can be told.
    explaining: frozenset[str] = frozenset()


@dataclass(frozen=True, repr=False)
class Part:
    """The message, or one of the turns before it."""

    weight: float
    #: With each named speaker as "I", since that is how they speak in their notes.
    spoken: str
    terms: list[str]
    #: A reply is long and of many things, so only its words count.
    is_embedded: bool = True


@dataclass(frozen=True, kw_only=True, repr=False)
class Query:
    request: Request
    #: The message comes first.
    parts: list[Part]
    #: Those of all parts, the message's first.
    terms: list[str]
    #: In order of mention.
    speakers: list[str]
    codes: list[str]
    #: Whose words it asks for, as in "what did you say".
    asks_for: Literal["user", "assistant"] | None
    #: It cannot be understood alone, as in "why was that?".
    leans: bool

    @property
    def asks_about_a_person(self) -> bool:
        """As in "What do you know about me?", which names no subject for a note to match."""
        message = self.parts[0]
        about_memory = (
            bool(message.terms or len(self.parts) == 1)
            and _ASKING_FOR_MEMORIES.issuperset(message.terms)
            and not _POINTS_BACK.search(message.spoken)
        )
        return about_memory and bool(FIRST_PERSON.search(message.spoken))

    @property
    def is_personal(self) -> bool:
        """It is about the user's own affairs, or is a bare topic to look up. "How do I boil an egg?" is neither."""
        text = self.request.text
        is_topic = len(text.split()) <= _MOST_WORDS_OF_A_TOPIC and not _ANYBODY.search(text)
        goes_on = self.leans and len(self.parts) > 1
        is_english = inflections.is_english(text)  # of other languages, nothing more is known
        return is_topic or goes_on or not is_english or _speaks_of_self(text) or bool(_KNOWN_OR_PAST.search(text))

    @property
    def is_vague(self) -> bool:
        """It says so little that it probably goes on from the last conversation. "Tell me a joke" does not."""
        return len(self.terms) <= tuning.MOST_TERMS_WHEN_VAGUE and (self.leans or self.is_personal)

    @property
    def is_dangling(self) -> bool:
        """It has no subject, as "how much was it?" or an opening "any news?", and no turn before it gives one."""
        text = self.request.text
        if len(self.terms) > tuning.MOST_TERMS_OF_A_FRAGMENT or len(self.parts) > 1 or self.speakers:
            return False
        return _POINTS_BACK.search(text) is not None or (self.request.last_time and not _speaks_of_self(text))

    def readable_share(self, *, latin_only: bool) -> float:
        """How much of the query an embedding model can make sense of. Codes and dates have features of their own."""
        spoken = " ".join(part.spoken for part in self.parts if part.is_embedded)
        letters = sum(map(str.isalpha, spoken))
        prose = _CODE.sub("", without_dates(spoken))
        readable = sum(letter.isalpha() and (letter < "\u0250" or not latin_only) for letter in prose)
        return readable / letters if letters else 0.0

    def forms(self, vocabulary: inflections.Vocabulary) -> list[list[str]]:
        """For each of `terms`, the terms of the scope that count as it."""
        forms = {term: {term} for term in self.terms}
        for part in self.parts:
            if inflections.is_english(part.spoken):
                continue
            for word in inflections.spelled_words(part.spoken)[:_MOST_TERMS]:
                for term in forms.keys() & terms(word):
                    forms[term].update(terms(" ".join(vocabulary.other_forms(word))))
        return [sorted(each) for each in forms.values()]


def checked_request(text: str, budget: int, filters: Filters, project: str | None = None) -> Request:
    validation.whole_number(budget, "budget")
    text = validation.text(text, "the query", validation.MAX_QUERY)
    return Request(text=text, filters=filters, project=validation.optional_name(project, "project"))


def read_query(request: Request, known_speakers: Iterable[str]) -> Query:
    known_speakers = list(known_speakers)
    spoken, speakers = _in_first_person(request.text, known_speakers)
    if not speakers and request.asker in known_speakers and _speaks_of_self(request.text):
        speakers = [request.asker or ""]
    message = Part(1.0, spoken, _terms(spoken)[:_MOST_TERMS])
    leans = len(message.terms) <= tuning.MOST_TERMS_OF_A_FRAGMENT or _POINTS_BACK.search(request.text) is not None
    as_terms = tuning.EARLIER_TERMS_WHEN_LEANING if leans else tuning.EARLIER_TERMS
    weight = min(as_terms / max(len(message.terms), 1), 1.0)
    parts = [message]
    for position, (text, share) in enumerate(zip(request.earlier, tuning.EARLIER_TURNS, strict=False)):
        if text.strip():
            earlier, named = _in_first_person(text, known_speakers)
            parts.append(
                Part(weight * share, earlier, _terms(earlier)[:_MOST_EARLIER_TERMS], is_embedded=position != 1)
            )
            speakers = speakers or (named if leans else [])
    return Query(
        request=request,
        parts=parts,
        terms=list(dict.fromkeys(term for part in parts for term in part.terms)),
        speakers=speakers,
        codes=[code.lower() for code in _CODE.findall(without_dates(request.text))],
        asks_for=_whose_words(request.text),
        leans=leans,
    )


def _speaks_of_self(text: str) -> bool:
    return FIRST_PERSON.search(_ANYBODY.sub("", text)) is not None


def _terms(text: str) -> list[str]:
    return list(dict.fromkeys(index_terms(without_dates(text))))


def _whose_words(text: str) -> Literal["user", "assistant"] | None:
    found = _WHO_SAID.search(text.replace("’", "'"))
    if found is None:
        return None
    return "user" if "".join(found.groups("")).lower() == "i" else "assistant"


def _in_first_person(text: str, known_speakers: list[str]) -> tuple[str, list[str]]:
    """The text with "I" for each speaker's name, and those speakers in order of mention."""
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
    return spoken, [speaker for _, speaker in sorted(mentions)]
