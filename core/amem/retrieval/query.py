"""Reads a request into terms, vectors and named speakers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from functools import lru_cache

import regex

from amem._support.filters import Filters
from amem._support.ports import Floats
from amem.indexes.calibration import Scale
from amem.indexes.layout import as_words
from amem.indexes.words import WordIndex
from amem.text import speech
from amem.text.dates import without_dates
from amem.text.tokens import count_tokens
from amem.text.words import STOP_WORDS, UNSPACED, Language, fold, index_terms, languages, root, stem

_MOST_TERMS = 200
_MOST_EARLIER_TERMS = 30
# The turns before a message count as this many of its terms, and as more if it points back to them.
_EARLIER_AS_TERMS = 1.5
_EARLIER_AS_TERMS_WITH_ANAPHORA = 3.0
# The weights of the earlier turns: the last question, the reply to it, and the question before.
_EARLIER_WEIGHTS = (1.0, 0.6, 0.4)
_LETTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]"
_SPELLED_WORD = regex.compile(rf"[[\p{{L}}\p{{M}}]--[{UNSPACED}]]{{3,40}}", regex.VERSION1)
# An order number, a hash or a UUID: six or more characters that mix letters and digits.
_CODE = re.compile(r"\b(?=[\w-]{0,60}\d)(?=[\w-]{0,60}[A-Za-z])[A-Za-z\d][\w-]{5,}", re.ASCII)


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
    #: Show the profile and the standing rules.
    rules: bool = True
    #: Whether the message opens a conversation, and so may go on from the last one.
    last_time: bool = False
    #: Whether the text is a tool's result. That asks nothing, so only a close match is worth showing beside it.
    is_result: bool = False
    #: Notes and facts that the prompt shows already.
    except_ids: frozenset[str] = frozenset()
    #: Notes and facts that must be candidates, so that the recall can explain why they are shown or left out.
    explaining: frozenset[str] = frozenset()

    @property
    def now(self) -> datetime:
        """The time against which facts' expiry is checked."""
        if self.filters.as_of:
            return self.filters.as_of
        clock = datetime.now(UTC)
        return clock if abs((clock.date() - self.today).days) <= 1 else datetime.combine(self.today, time(12), UTC)


@dataclass(frozen=True, repr=False)
class Turn:
    """The message, or one of the turns before it."""

    weight: float
    #: The text with each named speaker replaced by "I", since that is how they speak in their notes.
    text: str
    terms: list[str]
    #: False for a reply, which is long and covers many things, so that only its terms count.
    is_embedded: bool = True


@dataclass(frozen=True, kw_only=True, repr=False)
class Query:
    request: Request
    #: The message, and then the earlier turns.
    turns: list[Turn]
    #: The distinct terms of all turns, the message's first.
    terms: list[str]
    #: The scope's speakers whom it names, in order of mention.
    speakers: list[str]
    #: The query's language, or None if it has no function word of any known language.
    language: Language | None
    #: The message's folded words.
    words: frozenset[str]

    @property
    def is_foreign(self) -> bool:
        return self.language.code != "en" if self.language else not self.request.text.isascii()

    @property
    def may_resume(self) -> bool:
        """Whether the message may continue the last conversation: it opens a new one, and refers back or is terse."""
        points_back = self.has("resumption") or self.has("anaphora") or len(self.terms) <= 1
        return self.request.last_time and points_back

    @property
    def code(self) -> str | None:
        """The whole message, if it is one identifier such as an order number."""
        found = _CODE.fullmatch(self.request.text.strip())
        return found[0] if found else None

    def has(self, kind: str) -> bool:
        """Whether the message has a function word of this kind, such as "anaphora"."""
        return not self.words.isdisjoint(getattr(self.language or languages()["english"], kind))

    def readable_share(self, *, latin_only: bool) -> float:
        """The share of the query's letters that an embedding model can read. It cannot read codes and dates."""
        text = " ".join(turn.text for turn in self.turns if turn.is_embedded)
        letters = sum(map(str.isalpha, text))
        prose = filter(str.isalpha, _CODE.sub("", without_dates(text)))
        return sum(letter < "\u0250" or not latin_only for letter in prose) / letters if letters else 0.0

    def forms(self, index: WordIndex) -> list[list[str]]:
        """For each of `terms`, the indexed terms that count as it.

        The index holds English stems, since a short note does not tell its language reliably. A query in another
        language also asks for the terms that have the root of one of its words.
        """
        forms = {term: {term} for term in self.terms}
        if self.is_foreign:
            text = " ".join(turn.text for turn in self.turns).replace("İ", "i").lower()
            for word in dict.fromkeys(_SPELLED_WORD.findall(text)):
                if (term := stem(fold(word))) in forms and (start := root(word, self.language)):
                    forms[term].update(index.forms_of(start))
        return [sorted(each) for each in forms.values()]


@dataclass(frozen=True, repr=False)
class Embedding:
    """A query's vectors, and the scales that calibrate their cosines."""

    #: The vector of the message alone, and its weighted average with those of the earlier turns.
    message: Floats
    whole: Floats
    #: The scales for cosines between the query and a note, and between two notes.
    scale: Scale
    note_scale: Scale
    #: The share of the query that the embedder can read.
    readable: float


def read_query(request: Request, known_speakers: Iterable[str]) -> Query:
    known_speakers = list(known_speakers)
    words, language = speech.words_and_language(request.text)
    if request.earlier:
        language = speech.words_and_language(" ".join([request.text, *request.earlier]))[1]
    spoken = language or languages()["english"]
    text, speakers = _in_first_person(request.text, known_speakers, spoken)
    if not speakers and request.asker in known_speakers and not spoken.first_person.isdisjoint(words):
        speakers = [request.asker or ""]
    turns = [Turn(1.0, text, _terms(text, spoken)[:_MOST_TERMS])]
    points_back = not spoken.anaphora.isdisjoint(words)
    as_terms = _EARLIER_AS_TERMS_WITH_ANAPHORA if points_back else _EARLIER_AS_TERMS
    weight = min(as_terms / max(len(turns[0].terms), 1), 1.0)
    for position, (earlier, share) in enumerate(zip(request.earlier, _EARLIER_WEIGHTS, strict=False)):
        if earlier.strip():
            text, named = _in_first_person(earlier, known_speakers, spoken)
            turns.append(Turn(weight * share, text, _terms(text, spoken)[:_MOST_EARLIER_TERMS], position != 1))
            speakers = speakers or (named if points_back else [])
    terms = list(dict.fromkeys(term for turn in turns for term in turn.terms))
    return Query(
        request=request, turns=turns, terms=terms, speakers=speakers, language=language, words=frozenset(words)
    )


def _terms(text: str, language: Language) -> list[str]:
    found = index_terms(as_words(without_dates(text), keep=True), language.is_stop_word)
    return list(dict.fromkeys(found))


def _in_first_person(text: str, known_speakers: list[str], language: Language) -> tuple[str, list[str]]:
    """The text with "I" for each speaker's name, and those speakers in order of mention."""
    folded, spoken = fold(text), text
    mentions = []
    for speaker in known_speakers:
        for name in dict.fromkeys([speaker, speaker.split()[0]]):
            if fold(name) in folded and (found := (pattern := _mention_of(name)).search(text)):
                mentions.append((found.start(), speaker))
                spoken = pattern.sub(_as_first_person if language.code == "en" else "", spoken)
                break
    return spoken, [speaker for _, speaker in sorted(mentions)]


def _as_first_person(mention: regex.Match[str]) -> str:
    return "my" if mention[1] else "I"


@lru_cache(maxsize=256)
def _mention_of(name: str) -> regex.Pattern[str]:
    """A pattern that finds a speaker's name in a query.

    A name that is also a common word, such as Bill, matches only with its capital. A word counts as common if the
    tokenizer has one token for it.
    """
    is_word = count_tokens(f" {name.lower()}") == 1
    spelled = regex.escape(name) if is_word and not name.islower() else f"(?i:{regex.escape(name)})"
    not_opening = r"(?<!\A)" if fold(name) in STOP_WORDS else ""  # as in "Will it rain?"
    return regex.compile(rf"{not_opening}(?<!{_LETTER}){spelled}(['’]s)?(?!{_LETTER})", regex.VERSION1)
