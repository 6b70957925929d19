"""The measures. F1 and BLEU-1 follow the A-MEM paper's code, whose F1 is not LoCoMo's own."""

import math
from collections import Counter
from collections.abc import Sequence

import regex

from amem.text.quoting import one_line
from amem.text.words import UNSPACED
from amem.types import Note

# Unlike in that code, which is for English, each character of a script without spaces is a word.
_F1_WORD = regex.compile(rf"[{UNSPACED}]|[^\s.,!?。，！？{UNSPACED}]+")
_LETTER = rf"[\w--[{UNSPACED}]]"
# The Penn Treebank's main rules: clitics and punctuation stand apart; numbers and hyphenated words stay whole.
_BLEU_WORD = regex.compile(
    rf"{_LETTER}+(?=n't\b)|n't\b|'(?:s|m|d|ll|re|ve)\b|{_LETTER}+(?:(?:[-./]|[,:](?=\d)){_LETTER}+)*|\S", regex.VERSION1
)


def standing_whole(notes: Sequence[Note], text: str) -> set[str | None]:
    """The keys of the notes that `text` shows in full, and not as an excerpt."""
    shown = one_line(text)
    return {note.key for note in notes if one_line(note.content) in shown}


def f1(answer: str, reference: str) -> float:
    """The overlap of the two sets of lowercased words."""
    given, wanted = (set(_F1_WORD.findall(text.lower())) for text in (answer, reference))
    return 2 * len(given & wanted) / (len(given) + len(wanted)) if given and wanted else 0.0


def bleu1(answer: str, reference: str) -> float:
    """Clipped word precision, times the penalty for an answer that is shorter than the reference."""
    given, wanted = (Counter(_BLEU_WORD.findall(text.lower())) for text in (answer, reference))
    if not given:
        return 0.0
    return (given & wanted).total() / given.total() * math.exp(min(1 - wanted.total() / given.total(), 0))
