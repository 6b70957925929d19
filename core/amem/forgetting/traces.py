"""The text of stored rows, and the words by which removed text is recognized in other text."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

import regex

from amem._support.messages import ROLES
from amem.forgetting.phrases import INVISIBLE, SPACED, readings
from amem.storage.rows import FIELDS, FactRow, MessageRow, NoteRow, RevisionRow
from amem.text.tokens import count_tokens, sentences
from amem.text.words import STOP_WORDS, UNSPACED, Language, fold, language_of, stem, words

#: An id such as "msg-12" only counts messages. It identifies nothing, and would match a short number by chance.
COUNTER = re.compile(r"(?:[a-z]{1,8}[-_:]?)?\d{1,5}")
_ENCODED_FILE = re.compile(r"(?:data:[^,]{0,200},)?[A-Za-z0-9+/=_-]{500,}")
# A separator that no phrase can match across. A plain line break would not do, since phrases may wrap.
_APART = "\n¶\n"

_ADDRESS = rf"{SPACED}++(?:[._+\-]{SPACED}++){{0,8}}+@{SPACED}++(?:[.\-]{SPACED}++)+"
_WORD = regex.compile(rf"{_ADDRESS}|\d++(?:[.:]\d++)+|{SPACED}+|[{UNSPACED}]+", regex.V1)
_ASCII_WORD = re.compile(r"\d+(?:[.:]\d+)+|[a-z0-9]+")
_UNSPACED = regex.compile(f"[{UNSPACED}]")
_THOUSANDS_COMMA = re.compile(r",(?<=\d,)(?=\d{3}(?!\d))(?<!\d{4},)")
_GROUPED_DIGITS = regex.compile(r"\d++(?:[ \-]\d++)+")
# A year, a time, a round or a small number, alone or with a short unit as in "50mg".
_EVERYDAY_FIGURE = regex.compile(r"(?:(?:19|20)\d\d|[\d.]+:[\d.:]+|\d\.?\d?[0.]*)\p{L}{0,3}|\p{L}\d")
_CAPITALIZED_MID_SENTENCE = regex.compile(r"(?<=[\p{L}\p{N},:] )\p{Lu}[\p{L}\p{M}]*")
# The tokenizer knows these only with their capital.
_CALENDAR = re.compile(r".*(?:day|uary|ember)")

# A word this long is looked for inside others too, as in the tag "mysafeword".
_SHORTEST_INSIDE = 6
# Comparing only the start of a word sees through the endings of any language.
_ROOT_LETTERS = 5
# A statement with fewer words that carry meaning, such as "That is great", recurs by chance.
_FEWEST_WORDS_RESTATED = 3


def note_text(note: NoteRow) -> str:
    """A note's content and the labels that came with it, without derived fields or its thread's name."""
    return _APART.join([note.content, labels_of(note)])


def labels_of(note: NoteRow) -> str:
    """`note_text` without the content."""
    metadata, named = dict(note.metadata), []
    if note.document:  # amem wrote these keys
        named = [metadata.pop("document", None), metadata.pop("title", None)]
        metadata.pop("page", None)
    role = None if note.role in (*ROLES, "document") else note.role
    given = [getattr(note, name) for name in note.given]
    labels = [note.speaker, role, note.key, _unless_counter(note.message_id), *named, metadata, *given]
    labels += (note.call or {}).values()
    return _joined([label for label in labels if label])


def revision_text(revision: RevisionRow) -> str:
    """A note's earlier content, and the fields that no model wrote."""
    written = {name for source in revision.sources for name in source["fields"]}
    fields = {"keywords": revision.keywords, "tags": revision.tags, "context": [revision.context]}
    labels = [label for name in FIELDS if name not in written for label in fields[name]]
    # Keywords that nobody gave are words of the content, out of their context.
    content = fold(revision.content)
    return _APART.join([revision.content, *(label for label in labels if fold(label) not in content)])


def fact_text(fact: FactRow) -> str:
    """All that a fact says or ever said."""
    revisions = [[revision["text"], revision["topic"], revision["tags"]] for revision in fact.history]
    return _joined([revisions, fact.speaker, fact.key, fact.metadata])


def message_text(message: MessageRow) -> str:
    """A message's content, tool calls, ids and metadata."""
    fields = dict(message.body)
    content = fields.pop("content", "")
    blocks = [_without_own_keys(block) for block in content] if isinstance(content, list) else content
    calls = [_without_own_keys(call | {"id": _unless_counter(call["id"])}) for call in fields.pop("tool_calls", [])]
    ids = [_unless_counter(fields.pop(name, None)) for name in ("id", "tool_call_id")]
    return _joined([blocks, calls, ids, list(fields.values())])


def _unless_counter(id: str | None) -> str | None:
    return None if id is None or COUNTER.fullmatch(id) else id


def _without_own_keys(part: object) -> object:
    """The values of a content block or a tool call, without its keys and type, which are not the user's words."""
    return [value for key, value in part.items() if key != "type"] if isinstance(part, Mapping) else part


def _joined(value: object) -> str:
    keys: list[str] = []
    values = "\n".join(_values(value, keys))
    return _APART.join([values, *keys])


def _values(value: Any, keys: list[str]) -> Iterator[str]:
    """The strings and numbers in `value`. Its keys are added to `keys`."""
    if isinstance(value, dict):
        keys += value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _values(item, keys)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield "" if _ENCODED_FILE.fullmatch(str(value)) else str(value)


def words_in(text: str) -> list[str]:
    """The normalized words of `text`. An address or a number is one word, whatever its punctuation."""
    found: list[str] = []
    for reading in readings(text):
        plain = _THOUSANDS_COMMA.sub("", reading.replace(INVISIBLE, ""))
        if plain.isascii() and "@" not in plain:  # the same result several times faster, and a whole scope is read
            found += _ASCII_WORD.findall(plain)
        else:
            for word in _WORD.findall(plain):
                found += words(word) if _UNSPACED.match(word) else [word]
    return found


def stems_in(text: str) -> set[str]:
    return set(map(stem, set(words_in(text))))


def is_rare(word: str, sentence: str) -> bool:
    """Whether a normalized word can identify the sentence that it came from: a code, an address or an unusual word.

    The tokenizer serves as a dictionary, since it has one token for each everyday English word. It splits the everyday
    words of other languages too, so there a word must be a name or be split far more than those around it.
    """
    if "@" in word or any(map(str.isdigit, word)):
        return not _EVERYDAY_FIGURE.fullmatch(word)
    tokens = min(count_tokens(f" {word}"), count_tokens(f" {stem(word)}"))
    if tokens == 1 or _UNSPACED.match(word) or (_CALENDAR.fullmatch(word) and count_tokens(f" {word.title()}") == 1):
        return False
    found = words_in(sentence)
    others = [count_tokens(f" {other}") for other in found if other != word and other.isalpha()]
    language = language_of(found)
    if not others or (language and language.code == "en"):
        return True
    is_name = word in map(fold, _CAPITALIZED_MID_SENTENCE.findall(sentence))
    return tokens >= (3 if is_name else max(4, 2 * fmean(others)))


class Traces:
    """The words of removed text, by their stems.

    Nothing is worked out before it is asked for, since most edits have no derived text to ask about.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = list(texts)
        self._is_rare: dict[str, bool] = {}

    def shared_with(self, text: str) -> set[str]:
        return self._origins.keys() & stems_in(text)

    def rare(self, stems: Iterable[str]) -> set[str]:
        """The rare ones among `stems`, which must all be stems of the removed text."""
        for each in set(stems) - self._is_rare.keys():
            self._is_rare[each] = is_rare(*self._origins[each])
        return {each for each in stems if self._is_rare[each]}

    def within_words_of(self, text: str) -> set[str]:
        """The rare stems that are part of a longer word in `text`."""
        parts = {
            word[start:end]
            for word in set(words_in(text))
            if len(word) < 10 * _SHORTEST_INSIDE and not word.isdigit() and "@" not in word
            for start in range(len(word))
            for end in range(start + _SHORTEST_INSIDE, len(word) + 1)
        }
        return self.rare(parts & self._origins.keys())

    def spellings(self, stemmed: str) -> set[str]:
        """The first removed word with this stem, folded and as its sentence spells it, since SQL folds no accents."""
        word, sentence = self._origins[stemmed]
        return {word, *(each for each in regex.findall(r"\w+", sentence) if fold(each) == word)}

    @cached_property
    def _origins(self) -> dict[str, tuple[str, str]]:
        """By its stem, each word that carries meaning, and the start of the first sentence that has it."""
        origins: dict[str, tuple[str, str]] = {}
        for sentence in (sentence for text in self._texts for sentence in sentences(text)):
            found = words_in(sentence)
            mailboxes = [part for word in found if "@" in word for part in words(word.partition("@")[0])]
            ungrouped = [regex.sub(r"\D", "", number) for number in _GROUPED_DIGITS.findall(sentence)]
            start = sentence[:500]
            for word in (*_without_stop_words(found, language_of(found)), *mailboxes, *ungrouped):
                origins.setdefault(stem(word), (word, start))
        return origins


class _Statement(NamedTuple):
    stems_by_root: dict[str, str]
    #: It is a part of a sentence about the speaker, which counts only where it is said back to them.
    is_about_oneself: bool


class Statements:
    """Finds sentences that say again, perhaps in another order or person, what removed sentences said."""

    def __init__(self, texts: Iterable[str], *, however_short: bool) -> None:
        """Index the sentences of `texts`. With `however_short`, also short texts and clauses like "I am pregnant"."""
        self._by_root: dict[str, list[_Statement]] = defaultdict(list)
        for text in texts:
            parts = list(map(words_in, sentences(text)))
            for found in parts:
                language = language_of(found)
                stems = _stems_by_root(found, language)
                is_whole = however_short and len(parts) == 1 and len(found) >= _FEWEST_WORDS_RESTATED
                if len(stems) >= _FEWEST_WORDS_RESTATED or is_whole:
                    self._add(_Statement(stems, False))
                if however_short and language:
                    starts = [position for position, word in enumerate(found) if word in language.first_person]
                    for start, end in pairwise([*starts, len(found)]):
                        self._add(_Statement(_stems_by_root(found[start:end], language), True))

    def _add(self, statement: _Statement) -> None:
        """Index a statement under its three longest words only, which keeps the posting lists short."""
        for root, _ in sorted(statement.stems_by_root.items(), key=lambda item: -len(item[1]))[:3]:
            self._by_root[root].append(statement)

    def restated_in(self, text: str) -> set[str]:
        """The stems of removed statements that `text` repeats: half of a statement's at least, in one sentence."""
        restated: set[str] = set()
        for found in map(words_in, sentences(text) if self._by_root else ()):
            language = language_of(found)
            roots = _stems_by_root(found, language).keys()
            is_said_back = language is not None and not language.second_person.isdisjoint(found)
            for stems, is_about_oneself in (each for root in roots for each in self._by_root.get(root, ())):
                shared = roots & stems.keys()
                is_enough = len(shared) >= min(len(stems), max(_FEWEST_WORDS_RESTATED, len(stems) / 2))
                if is_enough and (is_said_back or not is_about_oneself):
                    restated.update(stems[root] for root in shared)
        return restated


def _stems_by_root(found: list[str], language: Language | None) -> dict[str, str]:
    stems = map(stem, _without_stop_words(found, language))
    return {each[:_ROOT_LETTERS] if each.isalpha() else each: each for each in stems}


def _without_stop_words(found: list[str], language: Language | None) -> list[str]:
    return [word for word in found if word not in STOP_WORDS and not (language and language.is_stop_word(word))]
