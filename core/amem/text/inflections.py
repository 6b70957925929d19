"""Finds a word's other forms in any language that Snowball stems, without being told the language.

Short texts do not tell their language reliably. So the index holds English stems, and a query that is not English
also asks for each known word that shares a stem with one of its own in some language.
"""

import re
import threading
from collections.abc import Iterable
from functools import lru_cache

import regex
import Stemmer

from amem.text.tokens import count_tokens
from amem.text.words import STOP_WORDS, UNSPACED, fold

_WORD = regex.compile(rf"[[\p{{L}}\p{{M}}]--[{UNSPACED}]]{{3,40}}", regex.VERSION1)
_ASCII_WORD = re.compile(r"[a-z]{3,40}")
_ANY_WORD = regex.compile(r"\p{L}+")
_LANGUAGES = [name for name in Stemmer.algorithms() if name not in ("english", "porter", "dutch_porter")]
# Stop words that are also common in other languages, and so prove nothing.
_AMBIGUOUS = regex.compile(r"\w\w?|also|her|over|was|will")
_ENGLISH_SHARE = 0.2
_ONE_TOKEN_SHARE = 0.7
_WORDS_SAMPLED = 40
# A shorter stem would join unrelated words. Languages with short roots, such as Russian, need three letters.
_SHORTEST_STEM = 3
_SHORTEST_ASCII_STEM = 4

_per_thread = threading.local()


class Vocabulary:
    """The words of a scope as they were written, by their first letters."""

    def __init__(self, words: Iterable[str] = ()) -> None:
        self.words = set(words)
        self._by_start: dict[str, list[str]] | None = None

    def add(self, text: str) -> None:
        new = set(spelled_words(text)) - self.words
        self.words |= new
        if self._by_start is not None:
            _file(new, self._by_start)

    def other_forms(self, word: str) -> list[str]:
        if self._by_start is None:
            self._by_start = _file(self.words, {})
        stems = _stems(word)
        starts = tuple({fold(stem)[:-1] for _, stem in stems})
        alike = (other for other in self._by_start.get(fold(word)[:2], ()) if fold(other).startswith(starts))
        return sorted(other for other in alike if not stems.isdisjoint(_stems(other)))


def spelled_words(text: str) -> list[str]:
    """In lower case, with the accents that stemmers need."""
    lowered = text.replace("İ", "i").lower()
    if lowered.isascii():
        return _ASCII_WORD.findall(lowered)
    found: list[str] = _WORD.findall(lowered)
    return found


def is_english(text: str) -> bool:
    """It has many English stop words; or some, among words that the tokenizer knows whole, as it does English ones."""
    words = _ANY_WORD.findall(text.lower())[:_WORDS_SAMPLED]
    stop_words = [word for word in words if word in STOP_WORDS]
    if sum(not _AMBIGUOUS.fullmatch(word) for word in stop_words) >= _ENGLISH_SHARE * len(words):
        return True
    known = sum(word.isascii() and count_tokens(f" {word}") == 1 for word in words)
    return len(stop_words) > 1 and known >= _ONE_TOKEN_SHARE * len(words)


def _file(words: Iterable[str], by_start: dict[str, list[str]]) -> dict[str, list[str]]:
    for word in words:
        by_start.setdefault(fold(word)[:2], []).append(word)
    return by_start


@lru_cache(maxsize=5000)
def _stems(word: str) -> frozenset[tuple[str, str]]:
    if not hasattr(_per_thread, "stemmers"):  # a Snowball stemmer is not thread-safe
        _per_thread.stemmers = {language: Stemmer.Stemmer(language, 0) for language in _LANGUAGES}
    shortest = _SHORTEST_ASCII_STEM if fold(word).isascii() else _SHORTEST_STEM
    stems = ((language, stemmer.stemWord(word)) for language, stemmer in _per_thread.stemmers.items())
    return frozenset((language, stem) for language, stem in stems if len(stem) >= shortest)
