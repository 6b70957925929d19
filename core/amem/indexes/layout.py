"""Divides a note into the text that is indexed, the chunks that are embedded, and the passages that can be shown."""

import json
import math
import re
from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from cachetools import LRUCache, cached

from amem._support.concurrency import fork_safe_lock
from amem._support.ports import Positions
from amem.storage.rows import NoteRow
from amem.text import fields, passages, speech
from amem.text.passages import Passage
from amem.text.tokens import count_tokens, split_by_tokens
from amem.text.words import index_terms

# The default model silently drops what follows 256 word pieces. This leaves room for the note's fields.
CHUNK_TOKENS = 150
# Each passage of a small JSON result has a vector of its own. In a large one, passages share them.
_MOST_SMALL_CHUNKS = 40
_LONGEST_CHUNK_OF_FIELDS = 500
_CACHED_CHARACTERS = 4_000_000
_WORD_JOINT = re.compile(r"_|(?<=[a-z]{2})(?=[A-Z][a-z])")


class PassageIndex:
    """The query-independent data that ranking needs for a note's passages: sizes, traits, parents and postings."""

    def __init__(self, found: list[Passage]) -> None:
        texts = [passage.text for passage in found]
        self.tokens = list(map(count_tokens, texts))
        self.traits = np.array(list(map(speech.traits, texts, self.tokens)), np.float32)
        #: The place of each passage's heading or record, or its own if it has none.
        self.parents = np.array([own if each.parent is None else each.parent for own, each in enumerate(found)])
        #: For each term, the places of the passages that have it.
        self.postings: dict[str, list[int]] = {}
        for place, text in enumerate(texts):
            for term in set(index_terms(as_words(text, keep=True))):
                self.postings.setdefault(term, []).append(place)


@dataclass(eq=False, repr=False)
class Layout:
    passages: list[Passage]
    #: The texts to embed, and for each passage the position of the one that holds it.
    chunks: list[str]
    chunk_of: Positions
    #: The note is JSON, and its passages are fields.
    is_fields: bool
    characters: int
    _index: PassageIndex | None = None

    @property
    def index(self) -> PassageIndex:
        # Before Python 3.12, cached_property would hold one lock for all layouts while a long one is read.
        self._index = self._index or PassageIndex(self.passages)
        return self._index


def searchable_fields(note: NoteRow) -> str:
    if not note.has_written_fields():
        return ""
    return " ".join(filter(None, [", ".join(note.keywords), ", ".join(note.tags), note.context]))


def indexed_text(note: NoteRow) -> str:
    if note.role != "tool":
        return note.content
    value = fields.parsed(note.content)
    return as_words(f"{call_text(note)} {note.content if value is None else fields.inline(value)}", keep=True)


def call_text(note: NoteRow) -> str:
    return f"{note.call['name']}({fields.inline(note.call['args'])})" if note.call else ""


def as_words(text: str, *, keep: bool = False) -> str:
    """`text` with identifiers like order_date and orderDate split into words. `keep` appends camelCase ones whole."""
    parted = _WORD_JOINT.sub(" ", text)
    whole = set(re.findall(r"\b[a-zA-Z]*[a-z]{2}[A-Z][a-z]\w*", text)) if keep else ()
    return " ".join([parted, *sorted(whole)])


def chunks_of(note: NoteRow) -> list[str]:
    if note.role == "tool":
        return layout_of(note).chunks
    return split_by_tokens(note.content, CHUNK_TOKENS)


def layout_of(note: NoteRow) -> Layout:
    return _layout(note.content, note.role == "tool", json.dumps(note.call["args"]) if note.call else "")


@cached(LRUCache(_CACHED_CHARACTERS, getsizeof=lambda layout: layout.characters), lock=fork_safe_lock())
def _layout(text: str, is_result: bool, arguments: str) -> Layout:
    value = fields.parsed(text) if is_result else None
    if value is None:
        found = passages.split(text) or [Passage(text)]
        pieces = split_by_tokens(text, CHUNK_TOKENS)
        ends = list(accumulate(map(len, pieces)))
        chunk_of = [bisect_right(ends, passage.start + len(passage.text) // 2) for passage in found]
    else:
        known = json.loads(arguments) if arguments else None
        found = fields.split(value, known if isinstance(known, dict) else {})
        pieces, chunk_of = _grouped(found)
    return Layout(found, pieces, np.array(chunk_of, np.intp), value is not None, len(text))


def _grouped(found: list[Passage]) -> tuple[list[str], list[int]]:
    most_passages = math.ceil(len(found) / _MOST_SMALL_CHUNKS)
    groups: list[list[str]] = [[]]
    chunk_of = []
    for passage in found:
        if len(groups[-1]) == most_passages or sum(map(len, groups[-1])) > _LONGEST_CHUNK_OF_FIELDS:
            groups.append([])
        groups[-1].append(as_words(passage.text))
        chunk_of.append(len(groups) - 1)
    return [", ".join(group) for group in groups], chunk_of
