"""Whether a word is rare in its language, and so can identify the text that it came from."""

from enum import IntEnum
from functools import cache

import regex
import Stemmer

from amem.text.tokens import count_tokens
from amem.text.words import STOP_WORDS, UNSPACED, fold

# A word used once in a million is one that most speakers say now and then.
_EVERYDAY_FREQUENCY = 1e-6
# A text is in a language if this share of its words are everyday words there.
_SHARE_OF_A_LANGUAGE = 0.6
# A text this short is a name or a label, and in no language.
_LONGEST_LABEL = 3
_CHARACTERS_SAMPLED = 500
_FEWEST_DIGITS = 3
_LANGUAGES_BY_SCRIPT = {
    "Latin": ("en", "es", "fr", "it", "de", "pt", "nl"),
    "Cyrillic": ("ru",),
    "Arabic": ("ar",),
}
_YEAR = regex.compile(r"(?:19|20)\d\d")
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
_CAPITALIZED_MID_SENTENCE = regex.compile(r"(?<=[\p{L}\p{N},:] )\p{Lu}[\p{L}\p{M}]*")
# The tokenizer knows these only with their capital, and the dictionary leaves them out as names.
_CALENDAR_ENDINGS = ("day", "uary", "ember")


class Rarity(IntEnum):
    EVERYDAY = 0
    #: There are no frequencies for its language.
    UNKNOWN = 1
    RARE = 2


def is_plainly_everyday(word: str) -> bool:
    """The quick part of `rarity`, which needs no dictionary: the tokenizer has one token for each common word."""
    if any(map(str.isdigit, word)):
        return _is_everyday_figure(word)
    if word in STOP_WORDS or count_tokens(f" {word}") == 1:
        return True
    return word.endswith(_CALENDAR_ENDINGS) and count_tokens(f" {word.title()}") == 1


def rarity(word: str, text: str) -> Rarity:
    """Of a folded word, number or address, as `text` uses it."""
    if is_plainly_everyday(word):
        return Rarity.EVERYDAY
    if regex.match(f"[{UNSPACED}]", word):
        return Rarity.UNKNOWN
    if not _LETTERS.fullmatch(word):
        return Rarity.RARE
    script, languages = _script_of(word)
    around = _LETTERS.findall(fold(text[:_CHARACTERS_SAMPLED]))
    found = [each for each in around if each != word and _script_of(each)[0] == script]
    if len(found) >= _LONGEST_LABEL:
        for language in languages:
            if sum(_is_in(language, each) for each in found) >= _SHARE_OF_A_LANGUAGE * len(found):
                return _rarity_in(language, word, text)
    if any(_is_in(language, word) for language in languages):
        return Rarity.EVERYDAY
    is_label = bool(languages) and len(found) < _LONGEST_LABEL
    return Rarity.RARE if is_label or _is_name(word, text) else Rarity.UNKNOWN


def _rarity_in(language: str, word: str, text: str) -> Rarity:
    if _is_in(language, word):
        return Rarity.EVERYDAY
    # Outside English the dictionaries lack irregular forms, and the tokenizer needs two tokens for common words.
    if language != "en" and count_tokens(f" {word}") <= 2 and not _is_name(word, text):
        return Rarity.EVERYDAY
    return Rarity.RARE


def _is_name(word: str, text: str) -> bool:
    return word in map(fold, _CAPITALIZED_MID_SENTENCE.findall(text))


def _is_everyday_figure(word: str) -> bool:
    """A year, a time, a round or a small number, alone or with a short unit as in "50mg"."""
    figure = regex.fullmatch(r"([\d.:]+)\p{L}{0,3}|\p{L}(\d)", word)
    if figure is None:
        return False
    digits = (figure[1] or figure[2]).replace(".", "")
    return ":" in digits or bool(_YEAR.fullmatch(digits)) or len(digits.rstrip("0")) < _FEWEST_DIGITS


def _script_of(word: str) -> tuple[str, tuple[str, ...]]:
    for script, languages in _LANGUAGES_BY_SCRIPT.items():
        if regex.match(rf"\p{{{script}}}", word):
            return script, languages
    return "", ()


def _is_in(language: str, word: str) -> bool:
    """By its stem, since the dictionaries lack many inflections. A stemmer cannot be shared between threads."""
    return Stemmer.Stemmer(language, 0).stemWord(word) in _everyday_stems(language)


@cache
def _everyday_stems(language: str) -> frozenset[str]:
    from spellchecker import SpellChecker  # a dictionary takes a few tenths of a second, so only when one is needed

    counts = SpellChecker(language=language).word_frequency
    least = counts.total_words * _EVERYDAY_FREQUENCY
    everyday = [fold(word) for word, count in counts.items() if count >= least]
    return frozenset(Stemmer.Stemmer(language, 0).stemWords(everyday))
