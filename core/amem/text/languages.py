"""Tells a text's language by its function words, which languages.toml lists."""

import tomllib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import chain

from amem.text.words import fold, stem

_STEMMED_BY_TRUNCATION = 2
_SHORTEST_STEM = 4
# Russian and Arabic have shorter roots.
_SHORTEST_OTHER_STEM = 3


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Language:
    """The words are folded. languages.toml says what each kind is."""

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
        """Chinese, Japanese and Korean are read in pairs of characters. A pair of two stop words is one too."""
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
