"""The stand-in for a summary: the most informative lines, word for word."""

import heapq
from collections.abc import Sequence

from amem.ports import TokenCounter
from amem.text import chunks
from amem.text.tokens import clip
from amem.text.words import FIRST_PERSON, STOP_WORDS, stem, words

_FIGURE_WEIGHT = 5.0
_QUESTION_WEIGHT, _FIRST_PERSON_WEIGHT = 0.5, 1.3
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
        if costs[position] > budget or not (actual := worth(position)):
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
    """Longer words are rarer, and codes and amounts cannot be guessed back."""
    scale = (
        _QUESTION_WEIGHT if line.endswith(("?", "？")) else _FIRST_PERSON_WEIGHT if FIRST_PERSON.search(line) else 1.0
    )
    return {
        stem(word): scale * (min(len(word), 8) / 5 if word.isalpha() or len(word) < 3 else _FIGURE_WEIGHT)
        for word in words(line)
        if word not in STOP_WORDS
    }
