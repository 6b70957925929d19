"""The words by which withdrawn text is recognized in other text: those rare in the language and in the scope."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import regex

from amem.forgetting.rarity import Rarity, is_plainly_everyday, rarity
from amem.forgetting.readings import INVISIBLE, readings
from amem.text.words import STOP_WORDS, UNSPACED, stem, words

# A word is looked for inside another, as in a tag like "mysafeword", only if chance could not put it there.
_SHORTEST_INSIDE = 6
_LONGEST_COMPOUND = 60
_PASSAGE_WORDS = 4

_SPACED = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED}]]"
_ADDRESS = rf"{_SPACED}++(?:[._+\-]{_SPACED}++){{0,8}}+@{_SPACED}++(?:[.\-]{_SPACED}++)+"
_UNIT = regex.compile(rf"{_ADDRESS}|\d++(?:[.:]\d++)+|{_SPACED}+|[{UNSPACED}]+", regex.VERSION1)
_PLAIN_UNIT = re.compile(r"\d+(?:[.:]\d+)+|[a-z0-9]+")
_THOUSANDS_COMMA = re.compile(r",(?<=\d,)(?=\d{3}(?!\d))(?<!\d{4},)")
_GROUPED_DIGITS = regex.compile(r"\d++(?:[ \-]\d++)+")
_UNSPACED = regex.compile(f"[{UNSPACED}]")


def units(text: str) -> list[str]:
    """The words of `text`. An address or a number is one, whatever its punctuation."""
    found: list[str] = []
    for reading in readings(text):
        plain = _THOUSANDS_COMMA.sub("", reading.replace(INVISIBLE, ""))
        if plain.isascii() and "@" not in plain:  # the same result several times faster, and a whole scope is read
            found += _PLAIN_UNIT.findall(plain)
            continue
        for unit in _UNIT.findall(plain):
            found += words(unit) if _UNSPACED.match(unit) else [unit]
    return found


def passages(found: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """The runs of words that are too particular to be said twice by chance."""
    runs = zip(*(found[start:] for start in range(_PASSAGE_WORDS)), strict=False)
    return (run for run in runs if len(STOP_WORDS.intersection(run)) <= _PASSAGE_WORDS // 2)


class Traces:
    """Nothing is worked out before it is asked for, since most edits have no derived text to ask about."""

    def __init__(self, texts: Iterable[str], is_still_said: Callable[[str, str], bool]) -> None:
        """`is_still_said(word, text)` tells whether a word of that text is also in something that stays."""
        self._texts = list(texts)
        self._is_still_said = is_still_said
        self._rarities: dict[str, Rarity] = {}
        self._verdicts: dict[str, Rarity] = {}

    def carried_by(self, text: str) -> bool:
        """Whether a model's text has, in any form, a word of the withdrawn text that is not known to be everyday."""
        for unit in units(text):
            if unit not in self._verdicts:
                self._verdicts[unit] = self._verdict(unit, text)
            if self._verdicts[unit] != Rarity.EVERYDAY:
                return True
        return False

    def named_in(self, text: str) -> bool:
        """Whether a person's text has a word of the withdrawn text itself, and one that is known to be rare."""
        return any(unit in self._origins and self._rarity(unit) == Rarity.RARE for unit in units(text))

    def has_stem(self, stemmed: str) -> bool:
        """Whether the withdrawn text has a word with this stem, however common."""
        return stemmed in self._by_stem

    def copied_in(self, listing: str) -> bool:
        """Whether a listing of stored texts, each after a colon, shows one of the withdrawn ones, or a part of it."""
        if not self._passages.isdisjoint(passages(units(listing))):
            return True
        return any(tuple(units(line.partition(": ")[2])) in self._first_lines for line in listing.splitlines())

    def _verdict(self, unit: str, text: str) -> Rarity:
        origins = [unit] if unit in self._origins else list(self._forms_in(unit))
        best = max(map(self._rarity, origins), default=Rarity.EVERYDAY)
        is_other_form = best != Rarity.EVERYDAY and unit not in self._origins
        if is_other_form and (is_plainly_everyday(unit) or self._is_still_said(unit, text)):
            return Rarity.EVERYDAY
        return best

    def _forms_in(self, unit: str) -> Iterator[str]:
        """The withdrawn words of which `unit` is an inflection or a compound."""
        yield from self._by_stem.get(stem(unit), ())
        if len(unit) <= _LONGEST_COMPOUND:
            for start in range(len(unit) - _SHORTEST_INSIDE + 1):
                for end in range(start + _SHORTEST_INSIDE, len(unit) + 1):
                    if (
                        unit[start:end] in self._origins
                        and not unit[start:end].isdigit()
                        and "@" not in unit[start:end]
                    ):
                        yield unit[start:end]

    def _rarity(self, word: str) -> Rarity:
        """In the language and the scope together. The cheapest test comes first."""
        if word not in self._rarities:
            text = self._origins[word]
            is_common = is_plainly_everyday(word) or self._is_still_said(word, text)
            self._rarities[word] = Rarity.EVERYDAY if is_common else rarity(word, text)
        return self._rarities[word]

    @cached_property
    def _origins(self) -> dict[str, str]:
        """Each withdrawn word, and the first line that has it."""
        origins: dict[str, str] = {}
        for line in (line for text in self._texts for line in text.splitlines()):
            found = units(line)
            mailboxes = [part for unit in found if "@" in unit for part in words(unit.partition("@")[0])]
            ungrouped = [regex.sub(r"\D", "", number) for number in _GROUPED_DIGITS.findall(line)]
            for word in (*found, *mailboxes, *ungrouped):
                origins.setdefault(word, line)
        return origins

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        by_stem: dict[str, list[str]] = {}
        for word in self._origins:
            by_stem.setdefault(stem(word), []).append(word)
        return by_stem

    @cached_property
    def _passages(self) -> set[tuple[str, ...]]:
        return {passage for text in self._texts for passage in passages(units(text))}

    @cached_property
    def _first_lines(self) -> set[tuple[str, ...]]:
        return {tuple(units(text.lstrip().partition("\n")[0])) for text in self._texts} - {()}
