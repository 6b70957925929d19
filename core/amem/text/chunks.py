"""Splitting long text at its most natural boundaries."""

import re
from functools import lru_cache
from itertools import pairwise

import regex
from semantic_text_splitter import TextSplitter

from amem.text.tokens import count_tokens

# A full stop after a title such as "Dr" or within "e.g." ends no sentence.
_SENTENCE_END = re.compile(r"(?<!\b[A-Z][a-z])(?<!\b[A-Z]rs)(?<!\.\w)[.!?][\"'”’)*]*\s+|[。！？]|\n+")
_SURROGATE = regex.compile(r"[\ud800-\udfff]")
# The splitter slows down on long unbroken runs, so it is handed a bounded stretch at a time.
_CHUNKS_PER_STRETCH = 8


@lru_cache(maxsize=16)
def _splitter(size: int) -> TextSplitter:
    return TextSplitter.from_callback(count_tokens, size, trim=False)


def split(text: str, size: int) -> list[str]:
    """Pieces of about `size` cl100k tokens at most. Joined, they are `text` again."""
    if len(text) <= size * 8 and count_tokens(text) <= size:
        return [text]
    encodable = _SURROGATE.sub("\ufffd", text)
    stretch = size * 4 * _CHUNKS_PER_STRETCH
    starts = [0]
    while starts[-1] < len(text):
        base = starts[-1]
        offsets = [base + offset for offset, _ in _splitter(size).chunk_indices(encodable[base : base + stretch])]
        # The stretch's last piece may end in mid-sentence, so the next stretch starts with it.
        is_last = base + stretch >= len(text)
        starts += offsets[1:] + ([min(base + stretch, len(text))] if is_last or len(offsets) == 1 else [])
    return [text[start:end] for start, end in pairwise(starts)]


def sentence_ends(text: str) -> list[int]:
    """The offset after each sentence and the space that follows it."""
    return [found.end() for found in _SENTENCE_END.finditer(text)]


def sentences(text: str) -> list[str]:
    bounds = [0, *sentence_ends(text), len(text)]
    return [sentence for start, end in pairwise(bounds) if (sentence := text[start:end].strip())]
