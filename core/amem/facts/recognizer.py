"""Finding plain standing instructions in a user's message, with no model.

A rule stands in every prompt, so a doubtful sentence makes none: it is still a note, and a model may yet keep it.
"""

import regex

from amem.facts import english, languages
from amem.facts.own_words import OMISSION, own_sentences

_LONGEST_RULE = 300
_MOST_RULES_PER_MESSAGE = 10
_BULLET = regex.compile(r"^(?:[-*•]|\d{1,2}[.)])\s+")
# A request may follow a remark, as in "I'm color-blind, so never use red".
_CLAUSE_BREAK = regex.compile(
    r"(?i)[,;]? (?:so|and|but)(?= (?:please|from now on)\b)|, so |, (?=please\b)|: |(?<=^I\b.*)(?:; | [-–—] |—)"
)


def standing_requests(message: str) -> list[str]:
    """The sentences in which the user says how the assistant should behave from now on."""
    sentences = [_BULLET.sub("", sentence) for sentence in own_sentences(message)]
    # "Answer in French" is a rule when it is all that is asked, and beside a task it is about that task.
    stands_alone = all(_is_about_style(sentence) or not _may_be_a_task(sentence) for sentence in sentences)
    found = [
        sentence
        for sentence in sentences
        if len(sentence) <= _LONGEST_RULE
        and OMISSION not in sentence
        and not english.is_reported(sentence)
        and (_is_standing(sentence) or (stands_alone and _is_about_style(sentence)))
    ]
    return list(dict.fromkeys(found))[:_MOST_RULES_PER_MESSAGE]


def _clauses(sentence: str) -> list[str]:
    plain = sentence.replace("’", "'").replace("*", "")
    return [plain, *(plain[found.end() :].strip() for found in _CLAUSE_BREAK.finditer(plain))]


def _is_standing(sentence: str) -> bool:
    return any(english.is_standing(clause) or languages.is_standing(clause) for clause in _clauses(sentence))


def _is_about_style(sentence: str) -> bool:
    return len(sentence) <= _LONGEST_RULE and (english.is_about_style(sentence) or languages.is_about_style(sentence))


def _may_be_a_task(sentence: str) -> bool:
    return OMISSION in sentence or not english.is_a_remark(sentence)
