"""Finding plain standing instructions in a user's message, with no model.

A rule stands in every prompt, so a doubtful sentence makes none: it is still a note, and a model may yet keep it.
"""

import regex

from amem.extraction import english, languages, one_chat
from amem.extraction.own_words import OMISSION, own_sentences
from amem.text.words import terms

_LONGEST_RULE = 300
_MOST_RULES_PER_MESSAGE = 10
_BULLET = regex.compile(r"^(?:[-*•]|\d{1,2}[.)])\s+")
# A request may follow a remark, as in "I'm color-blind, so never use red".
_CLAUSE_BREAK = regex.compile(
    r"(?i)[,;]? (?:so|and|but)(?= (?:please|from now on)\b)|, so |, (?=please\b)|: |(?<=^I\b.*)(?:; | [-–—] |—)"
)


def standing_requests(message: str) -> list[str]:
    """The sentences in which the user says how the assistant should behave from now on."""
    sentences = _sentences(message)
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
    if not found:
        return []
    lasting, _ = _lasting_and_limited(sentences)
    return [sentence for sentence in dict.fromkeys(found) if sentence in lasting][:_MOST_RULES_PER_MESSAGE]


def limits_to_one_chat(message: str, request: str) -> bool:
    """Whether a request, in a model's words, comes from a part of the message that holds only for this chat."""
    lasting, limited = _lasting_and_limited(_sentences(message))
    wording = set(terms(request))
    in_lasting = len(wording.intersection(terms(" ".join(lasting))))
    in_limited = len(wording.intersection(terms(" ".join(limited))))
    return bool(limited) and in_limited >= in_lasting


def _sentences(message: str) -> list[str]:
    return [_BULLET.sub("", sentence) for sentence in own_sentences(message)]


def _lasting_and_limited(sentences: list[str]) -> tuple[list[str], list[str]]:
    # A limit stands near the start, and the patterns are slow on a page that has no full stop.
    limits = one_chat.limited([sentence[:_LONGEST_RULE] for sentence in sentences])
    lasting = [sentence for sentence, is_limited in zip(sentences, limits, strict=True) if not is_limited]
    limited = [sentence for sentence, is_limited in zip(sentences, limits, strict=True) if is_limited]
    return lasting, limited


def _clauses(sentence: str) -> list[str]:
    plain = sentence.replace("’", "'").replace("*", "")
    return [plain, *(plain[found.end() :].strip() for found in _CLAUSE_BREAK.finditer(plain))]


def _is_standing(sentence: str) -> bool:
    return any(english.is_standing(clause) or languages.is_standing(clause) for clause in _clauses(sentence))


def _is_about_style(sentence: str) -> bool:
    return len(sentence) <= _LONGEST_RULE and (english.is_about_style(sentence) or languages.is_about_style(sentence))


def _may_be_a_task(sentence: str) -> bool:
    return OMISSION in sentence or not english.is_a_remark(sentence)
