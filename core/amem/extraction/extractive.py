"""The stand-in for a summary: the most informative lines, word for word."""

import heapq
from collections.abc import Sequence

from amem._support.ports import TokenCounter
from amem.text import chunks
from amem.text.tokens import clip
from amem.text.words import FIRST_PERSON, STOP_WORDS, stem, words

# An ordinary word weighs about 1. Longer words are rarer, up to a point.
_ORDINARY_LENGTH = 5
_LONGEST_COUNTED = 8
# Codes and amounts cannot be guessed back.
_FIGURE_WEIGHT = 5.0
# A question states little, and what people say of themselves is what they expect to be remembered.
_QUESTION_WEIGHT = 0.5
_FIRST_PERSON_WEIGHT = 1.3
# Added to each line's cost, so that a bare "Great!" does not beat a sentence with a fact in it.
_LINE_OVERHEAD = 6


def most_informative(lines: Sequence[str], budget: int, count: TokenCounter) -> list[int]:
    """The positions, in order, of the lines that say the most distinct things within `budget` tokens."""
    weights = [_word_weights(line) for line in lines]
    costs = [count(line) + 1 for line in lines]
    covered: set[str] = set()

    def worth(position: int) -> float:
        new = sum(weight for term, weight in weights[position].items() if term not in covered)
        return new / (costs[position] + _LINE_OVERHEAD)

    # A line's worth only falls as others are chosen, so a stale value is rechecked only when it reaches the top.
    heap = [(-worth(position), position) for position in range(len(lines))]
    heapq.heapify(heap)
    chosen = []
    while heap:
        assumed, position = heapq.heappop(heap)
        if costs[position] > budget:
            continue
        actual = worth(position)
        if not actual:
            continue
        if actual < -assumed:
            heapq.heappush(heap, (-actual, position))
            continue
        chosen.append(position)
        covered.update(weights[position])
        budget -= costs[position]
    return sorted(chosen)


def extract(text: str, budget: int, count: TokenCounter) -> str:
    sentences = chunks.sentences(text)
    return clip(
        " ".join(sentences[i] for i in most_informative(sentences, budget, count)) or text.strip(), budget, count
    )


def _word_weights(line: str) -> dict[str, float]:
    scale = 1.0
    if line.endswith(("?", "？")):
        scale = _QUESTION_WEIGHT
    elif FIRST_PERSON.search(line):
        scale = _FIRST_PERSON_WEIGHT
    return {stem(word): scale * _weight(word) for word in words(line) if word not in STOP_WORDS}


def _weight(word: str) -> float:
    is_figure = not word.isalpha() and len(word) >= 3
    return _FIGURE_WEIGHT if is_figure else min(len(word), _LONGEST_COUNTED) / _ORDINARY_LENGTH
