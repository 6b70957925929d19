"""The evaluation's metrics. F1 and BLEU-1 follow the A-MEM paper's code, whose F1 is not LoCoMo's own."""

import math
import unicodedata
from collections import Counter
from collections.abc import Sequence

import regex

from amem.text.quoting import one_line
from amem.text.words import UNSPACED
from amem.types import Fact, Note

# Unlike in the paper's code, which is for English, each character of a script without spaces is a word.
_F1_WORD = regex.compile(rf"[{UNSPACED}]|[^\s.,!?。，！？{UNSPACED}]+")
_LETTER = rf"[\w--[{UNSPACED}]]"
# The Penn Treebank's main rules: clitics and punctuation stand apart; numbers and hyphenated words stay whole.
_BLEU_WORD = regex.compile(
    rf"{_LETTER}+(?=n't\b)|n't\b|'(?:s|m|d|ll|re|ve)\b|{_LETTER}+(?:(?:[-./]|[,:](?=\d)){_LETTER}+)*|\S", regex.VERSION1
)
# Many scripts write their vowels as marks.
_NEITHER_LETTER_NOR_DIGIT = regex.compile(r"[^\p{L}\p{M}\p{N}]+")


def letters_and_digits(text: str) -> str:
    """The text's letters and digits, casefolded, so that a passage matches whether it is Markdown, JSON or a list."""
    return _NEITHER_LETTER_NOR_DIGIT.sub("", unicodedata.normalize("NFC", text).casefold())


def share_standing(passages: Sequence[str], text: str) -> float:
    """The share of `passages` that `text` contains, comparing only letters and digits."""
    shown = letters_and_digits(text)
    return sum(letters_and_digits(passage) in shown for passage in passages) / len(passages)


def cited_sources(facts: Sequence[Fact], text: str) -> set[str]:
    """The ids of the notes that are cited by a fact that `text` shows in full."""
    shown = one_line(text)
    return {id for fact in facts if one_line(fact.text) in shown for id in fact.sources}


def standing_whole(notes: Sequence[Note], text: str) -> set[str | None]:
    """The keys of the notes that `text` shows in full, and not as an excerpt."""
    shown = one_line(text)
    return {note.key for note in notes if one_line(note.content) in shown}


def f1(answer: str, reference: str) -> float:
    """The F1 score of the answer's set of lowercased words against the reference's."""
    given, wanted = (set(_F1_WORD.findall(text.lower())) for text in (answer, reference))
    return 2 * len(given & wanted) / (len(given) + len(wanted)) if given and wanted else 0.0


def bleu1(answer: str, reference: str) -> float:
    """Clipped word precision, times the penalty for an answer that is shorter than the reference."""
    given, wanted = (Counter(_BLEU_WORD.findall(text.lower())) for text in (answer, reference))
    if not given:
        return 0.0
    return (given & wanted).total() / given.total() * math.exp(min(1 - wanted.total() / given.total(), 0))
