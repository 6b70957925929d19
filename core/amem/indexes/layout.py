"""How a note is read: the text that is indexed, the chunks that are embedded, and the passages that can be shown."""

import json
import math
import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from amem.storage.rows import NoteRow
from amem.text import chunks, fields, passages
from amem.text.passages import Passage
from amem.text.speech import without_thinking

# The default model silently drops what follows 256 word pieces. This leaves room for the note's fields.
CHUNK_TOKENS = 150
# Each passage of a small JSON result has a vector of its own. In a large one, passages share them.
_MOST_SMALL_CHUNKS = 40
_LONGEST_CHUNK_OF_FIELDS = 500
_LONGEST_CACHED = 20_000
_WORD_JOINT = re.compile(r"_|(?<=[a-z]{2})(?=[A-Z][a-z])")


@dataclass(frozen=True, eq=False)
class Layout:
    passages: list[Passage]
    #: The texts to embed, and for each passage the position of the one that holds it.
    chunks: list[str]
    chunk_of: list[int]
    is_fields: bool


def said(note: NoteRow) -> str:
    """Notes of format 1 may still hold a model's thinking."""
    return without_thinking(note.content) if note.role == "assistant" else note.content


def searchable_fields(note: NoteRow) -> str:
    if not note.has_written_fields():
        return ""
    return " ".join(filter(None, [", ".join(note.keywords), ", ".join(note.tags), note.context]))


def indexed_text(note: NoteRow) -> str:
    if note.role != "tool":
        return said(note)
    value = fields.parsed(note.content)
    return as_words(f"{call_text(note)} {note.content if value is None else fields.inline(value)}", keep=True)


def call_text(note: NoteRow) -> str:
    return f"{note.call['name']}({fields.inline(note.call['args'])})" if note.call else ""


def as_words(text: str, *, keep: bool = False) -> str:
    """With names such as order_date and orderDate taken apart. `keep` leaves them findable as they were, too."""
    parted = _WORD_JOINT.sub(" ", text)
    whole = set(re.findall(r"\b[a-zA-Z]*[a-z]{2}[A-Z][a-z]\w*", text)) if keep else ()
    return " ".join([parted, *sorted(whole)])


def chunks_of(note: NoteRow) -> list[str]:
    if note.role == "tool":
        return layout_of(note).chunks
    return chunks.split(note.content, CHUNK_TOKENS)


def layout_of(note: NoteRow) -> Layout:
    read = _cached_layout if len(note.content) <= _LONGEST_CACHED else _layout
    call = json.dumps(note.call) if note.call else ""
    return read(said(note), note.role == "tool", call)


def _layout(text: str, is_result: bool, call: str) -> Layout:
    value = fields.parsed(text) if is_result else None
    if value is None:
        found = passages.split(text)
        pieces = chunks.split(text, CHUNK_TOKENS)
        ends = list(accumulate(map(len, pieces)))
        chunk_of = [bisect_right(ends, passage.start + len(passage.text) // 2) for passage in found]
        return Layout(found, pieces, chunk_of, is_fields=False)
    arguments = json.loads(call)["args"] if call else None
    found = fields.split(value, arguments if isinstance(arguments, dict) else {})
    return Layout(found, *_grouped(found), is_fields=True)


_cached_layout = lru_cache(maxsize=1024)(_layout)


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
