"""Splits text into index terms, and detects its language by the function words in languages.toml.

Words are folded and stemmed, and read in pairs of characters where a script has no spaces.
"""

import re
import threading
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from itertools import chain, filterfalse

import regex
import Stemmer

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_RUNS = regex.compile(rf"([{UNSPACED}]+)|([[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED}]]+)", regex.VERSION1)
_ASCII_WORDS = re.compile(r"[a-z0-9]+")
_ACCENTS = regex.compile(r"[\u0300-\u036f]")
_UNDECOMPOSED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})

STOP_WORDS = frozenset(
    regex.findall(
        r"\w+",
        """a about after again all also am an and any are as at be because been before being both but by can could d
        did didn do does doesn doing don during each for from had has have having he her here hers herself him himself
        his how i if in into is isn it its itself just ll m me more most my myself no nor not now of off on once only
        or other our ours out over own re s same she should so some such t than that the their theirs them then there
        these they this those through to too under until up us ve very was wasn we were what when where which while who
        whom why will with would you your yours yourself""",
    )
)

FIRST_PERSON = regex.compile(r"(?i)\b(?:i|me|my|we|our)\b|我")
_UNSPACED_CHARACTER = regex.compile(rf"[{UNSPACED}]")
_WORD_SIZED_CHARACTER = regex.compile(r"[\p{Han}\p{Hangul}]")
# Stop words that change nothing when one statement is compared with another. Negations and tenses do.
_FILLERS = frozenset({"a", "an", "the", "really", "very", "just", "so", "also", "too", "still", "again", "oh", "well"})

_STEMMED_LANGUAGES = frozenset(Stemmer.algorithms())

_per_thread = threading.local()

_STEMMED_BY_TRUNCATION = 2
_SHORTEST_STEM = 4
# Russian and Arabic have shorter roots.
_SHORTEST_OTHER_STEM = 3


def fold(text: str) -> str:
    """`text` without case, accents or width variants."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_UNDECOMPOSED)


def words(text: str) -> list[str]:
    """The folded words of `text`, in order."""
    folded = fold(text)
    if folded.isascii():
        return _ASCII_WORDS.findall(folded)
    found: list[str] = []
    for unspaced, spaced in _RUNS.findall(folded):
        if len(unspaced) > 1:
            found += [unspaced[index : index + 2] for index in range(len(unspaced) - 1)]
        else:
            found.append(unspaced or spaced)
    return found


@lru_cache(maxsize=50_000)
def stem(word: str, language: str = "english") -> str:
    """The word's Snowball stem, or the word itself in a language that Snowball lacks."""
    if language not in _STEMMED_LANGUAGES:
        return word
    if not hasattr(_per_thread, language):  # a Snowball stemmer is not thread-safe
        setattr(_per_thread, language, Stemmer.Stemmer(language, 0))
    stemmed: str = getattr(_per_thread, language).stemWord(word)
    return stemmed


def characters(text: str) -> list[str]:
    """The single characters of the scripts that have no spaces."""
    return [] if text.isascii() else _UNSPACED_CHARACTER.findall(fold(text))


def terms(text: str) -> list[str]:
    """The stems of the words that carry meaning."""
    return [stem(word) for word in words(text) if word not in STOP_WORDS]


def index_terms(text: str, is_stop_word: Callable[[str], bool] | None = None) -> list[str]:
    """`terms`, and single Chinese and Korean characters, many of which are words by themselves."""
    found = [word for word in words(text) if word not in STOP_WORDS]
    if not text.isascii():
        found += _WORD_SIZED_CHARACTER.findall(fold(text))
    return list(map(stem, filterfalse(is_stop_word, found) if is_stop_word else found))


def statement(text: str) -> tuple[str, ...]:
    """A key that is equal for texts that differ only in case, accents, punctuation and filler words."""
    return tuple(word for word in words(text) if word not in _FILLERS) or (text,)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Language:
    """A language's function words, folded and by kind. languages.toml says what each kind is."""

    name: str
    #: ISO 639-1.
    code: str
    stop: frozenset[str]
    first_person: frozenset[str]
    second_person: frozenset[str]
    anaphora: frozenset[str]
    objection: frozenset[str]
    resumption: frozenset[str]
    recollection: frozenset[str]
    quantity: frozenset[str]
    advice: frozenset[str]

    def is_stop_word(self, word: str) -> bool:
        """Whether a folded word is a stop word. A Chinese, Japanese or Korean bigram is one if both characters are."""
        return word in self.stop or (len(word) == 2 and word >= "\u3040" and self.stop.issuperset(word))


def language_of(words: Iterable[str]) -> Language | None:
    """The language with the most function words among these folded words. English wins a tie."""
    speakers = _languages_by_word()
    votes = Counter(chain.from_iterable(filter(None, map(speakers.get, words))))
    return max(languages().values(), key=lambda language: votes.get(language, 0)) if votes else None


def root(word: str, language: Language | None) -> str | None:
    """The folded start that a word shares with its other forms, or None if that would match unrelated words too.

    A short query's language may be unknown or mistaken. Cutting off the ending is then nearly as good as stemming.
    """
    starts = map(fold, (stem(word, language.name) if language else word, word[:-_STEMMED_BY_TRUNCATION]))
    usable = (each for each in starts if len(each) >= (_SHORTEST_STEM if each.isascii() else _SHORTEST_OTHER_STEM))
    return min(usable, key=len, default=None)


@cache
def languages() -> dict[str, Language]:
    found = {}
    for name, table in tomllib.loads(files("amem.text").joinpath("languages.toml").read_text("utf-8")).items():
        code = table.pop("code")
        kinds = {kind: frozenset(fold(listed).split()) for kind, listed in table.items()}
        kinds["stop"] = kinds["stop"].union(kinds["first_person"], kinds["second_person"], kinds["anaphora"])
        found[name] = Language(name=name, code=code, **kinds)
    return found


@cache
def _languages_by_word() -> dict[str, list[Language]]:
    found: dict[str, list[Language]] = {}
    for language in languages().values():
        for word in language.stop:
            found.setdefault(word, []).append(language)
    return found
