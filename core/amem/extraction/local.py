"""Analysis that needs no model."""

from collections import Counter

import regex

from amem.text.words import STOP_WORDS, UNSPACED, fold

_MOST_KEYWORDS = 5
_SAMPLE_CHARACTERS = 20_000
_CANDIDATES = regex.compile(rf"[{UNSPACED}]{{2,4}}|[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED}]]{{3,}}", regex.VERSION1)
_LONGEST_KEYWORD = 40


def keywords(content: str) -> list[str]:
    """The content's most telling words: repeated, long, or capitalized within a sentence."""
    weights: Counter[str] = Counter()
    sample = content[:_SAMPLE_CHARACTERS]
    for match in _CANDIDATES.finditer(sample):
        word = match[0]
        if len(word) <= _LONGEST_KEYWORD and fold(word) not in STOP_WORDS:
            opens_sentence = sample[max(match.start() - 2, 0) : match.start()].strip() in ("", ".", "!", "?")
            weights[word.lower()] += min(len(word), 9) + (6 if word[0].isupper() and not opens_sentence else 0)
    return [word for word, _ in weights.most_common(_MOST_KEYWORDS)]
