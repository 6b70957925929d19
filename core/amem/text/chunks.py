"""Splitting long text at its most natural boundaries."""

from functools import lru_cache
from itertools import pairwise

import regex
from semantic_text_splitter import TextSplitter

from amem.text.tokens import count_tokens

_SENTENCE_BREAK = regex.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+")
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


def sentences(text: str) -> list[str]:
    return [stripped for part in _SENTENCE_BREAK.split(text) if (stripped := part.strip())]
