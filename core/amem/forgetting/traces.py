"""The words by which forgotten text can be recognized in text that was derived from it."""

import json
import re
from collections.abc import Iterable, Iterator

import regex

from amem.storage.rows import MessageRow, NoteRow
from amem.text.tokens import count_tokens
from amem.text.words import STOP_WORDS, UNSPACED, fold, stem, words

_SHORTEST_SUBSTRING, _MOST_SUBSTRINGS = 6, 2000
_QUOTE_WORDS = 4
_ENCODED_FILE = re.compile(r"(?:data:[^,]{0,200},)?[A-Za-z0-9+/=_-]{500,}")
_SPACED_LETTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]"
_ESCAPES = re.compile(r"(?:(?<!\\)\\++(?:u[0-9a-fA-F]{4}|[nrt/]))+")


def _readable(text: str) -> str:
    """With a copy in which JSON's escapes are decoded, since tools return JSON as text, often nested."""
    decoded = _ESCAPES.sub(lambda run: json.loads('"' + re.sub(r"\\+", r"\\", run[0]) + '"'), text)
    return text if decoded == text else f"{text}\n{decoded}"


def _words(text: str) -> list[str]:
    return words(_readable(text))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key not in ("type", "id", "tool_call_id")]
    if isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, str):
        if not _ENCODED_FILE.fullmatch(value):
            yield value
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield str(value)


def own_text(note: NoteRow) -> str:
    """All that the caller put in a note, as opposed to what was derived."""
    given = [getattr(note, name) for name in note.given]
    return "\n".join([note.content, *_strings([note.speaker, list(note.metadata.values()), given])])


def message_text(message: MessageRow) -> str:
    return "\n".join(_strings(message.body))


class Phrase:
    """Matches whole words, ignoring case, accents and the kind of white space: "Ann" is not found in "planning"."""

    def __init__(self, phrase: str) -> None:
        folded = fold(phrase).strip()
        start = rf"(?<!{_SPACED_LETTER})" if regex.match(_SPACED_LETTER, folded[:1], regex.VERSION1) else ""
        end = rf"(?!{_SPACED_LETTER})" if regex.match(_SPACED_LETTER, folded[-1:], regex.VERSION1) else ""
        parts = (regex.sub("['’]", "['’]", regex.escape(part)) for part in folded.split() or [phrase])
        self._pattern = regex.compile(start + r"\s+".join(parts) + end, regex.VERSION1)

    def found_in(self, text: str) -> bool:
        return self._pattern.search(fold(_readable(text))) is not None


class Traces:
    """Starts with all the words of the forgotten text. Each surviving text takes its words out again."""

    def __init__(self, forgotten: Iterable[str], said: Iterable[str], phrase: Phrase | None) -> None:
        """`said` is the part of the `forgotten` text that others might quote: no names of speakers or metadata."""
        self.phrase = phrase
        self._unique = {word for text in forgotten for word in _words(text)} - STOP_WORDS
        self._stems = {stem(word) for word in self._unique}
        self._substrings: re.Pattern[str] | None = None
        spoken = [_words(text) for text in said]
        self._passages = {passage for each in spoken for passage in _passages(each)}
        self._rare = {word for word in set().union(*spoken) if _is_rare(word)}

    def survives(self, text: str) -> None:
        found = set(_words(text))
        self._unique -= found
        self._stems.difference_update(map(stem, found))

    def not_telling(self, name: str) -> None:
        self._rare.difference_update(words(name))

    def quoted_in(self, text: str) -> bool:
        found = _words(text)
        return not self._rare.isdisjoint(found) or not self._passages.isdisjoint(_passages(found))

    def carried_by(self, text: str) -> bool:
        """Whether derived text has a word that only the forgotten text had, in any form. Call `survives` first."""
        if self.phrase and self.phrase.found_in(text):
            return True
        if any(word in self._unique or stem(word) in self._stems for word in _words(text)):
            return True
        if self._substrings is None:  # for a word inside another, as in a tag like "mysafeword"
            long = sorted(
                word for word in self._unique if len(word) >= _SHORTEST_SUBSTRING and stem(word) in self._stems
            )
            self._substrings = re.compile("|".join(map(re.escape, long[:_MOST_SUBSTRINGS])) or "(?!)")
        return self._substrings.search(fold(text)) is not None


def _passages(found: list[str]) -> Iterator[tuple[str, ...]]:
    runs = zip(*(found[start:] for start in range(_QUOTE_WORDS)), strict=False)
    return (run for run in runs if len(STOP_WORDS.intersection(run)) <= _QUOTE_WORDS // 2)


def _is_rare(word: str) -> bool:
    """The tokenizer has a single token for each common English word."""
    return word.isascii() and len(word) >= 4 and word not in STOP_WORDS and count_tokens(f" {word}") > 1
