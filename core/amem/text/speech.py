"""Query-independent traits of a message, such as whether it is a question, an objection or filler."""

import math
import re
from typing import NamedTuple

from amem.text.words import STOP_WORDS, Language, characters, language_of, languages, words

_THINKING = re.compile(r"(?is)\A(?:\s*<(think|thinking)>.*?(?:</\1>|\Z))+\s*|\A(?:(?!<think>).)*?</think>\n\s*")
_ENDS_IN_QUESTION = re.compile(r"[?？]\s*(?:\[[^\[\]]*\])?\s*\Z")  # perhaps followed by a bracketed attachment
_COURTESY = re.compile(
    r"""(?ix)\b(?:alright|appreciate|awesome|bye|cheers|cool|glad|goodbye|got[ ]it|great|hello|hey|hi|noted|ok|okay
    |perfect|sure|thanks?|thx|understood|welcome|anything[ ]else|good[ ](?:morning|evening|night)|makes[ ]sense
    |no[ ](?:problem|worries)|sounds[ ]good|danke|hallo|gracias|hola|merci|bonjour|obrigad[oa]|olá|grazie|ciao
    |спасибо|привет)\b|谢谢|好的|你好|再见|不客气|ありがとう|こんにちは"""
)
# What may come with a courtesy and still say nothing.
_PLEASANTRIES = frozenset(
    words("ah anytime day good happy help helped helpful helps lot much nice oh please really today well")
)
_QUESTION_WORD = re.compile(r"(?i)\b(?:what|when|where|which|who|why|how (?!can i help|are you))\b")
_LONGEST_COURTESY = 120
# A digit other than zero, and other than a list's numbering.
_FIGURE = re.compile(r"[1-9](?!\d?[.)]\s)")
_NAME = re.compile(r"[\w,*] \**[A-Z]")
# Tools report failures in English, whatever language their users speak.
_FAILURE = re.compile(r"(?i)(?:error|exception|traceback|fail(?:ed|ure)|denied|timed out|not found)\b")
_SAMPLE_CHARACTERS = 1500
_OPENINGS = (4, 12)
_USUAL_TOKENS = 30


class Traits(NamedTuple):
    """What the ranker knows of a text apart from any query. Each is 0 for a plain text of usual length."""

    length: float
    first_person: float
    question: float
    #: 1 if it opens with a denial or a correction, and 0.5 if one follows soon.
    objection: float
    filler: float
    figures: float
    names: float
    #: The share of function words, which tells sentences from lists of keywords, code and data.
    function_words: float
    failure: float


def traits(text: str, tokens: int) -> Traits:
    sample = text[:_SAMPLE_CHARACTERS]
    spoken, language = words_and_language(sample)
    language = language or languages()["english"]
    return Traits(
        length=math.log(min(tokens + 1, _SAMPLE_CHARACTERS) / _USUAL_TOKENS),
        first_person=_saturated(sum(map(language.first_person.__contains__, spoken))),
        question=_ENDS_IN_QUESTION.search(text[-500:]) is not None,
        objection=sum(not language.objection.isdisjoint(_opening(sample, spoken, size)) for size in _OPENINGS) / 2,
        filler=is_filler(text),
        figures=_saturated(len(_FIGURE.findall(sample)) / 2),
        names=_saturated(len(_NAME.findall(sample))),
        function_words=sum(map(language.is_stop_word, spoken)) / (len(spoken) or 1),
        failure=_FAILURE.search(sample) is not None,
    )


def words_and_language(text: str) -> tuple[list[str], Language | None]:
    """The text's folded words, with the single characters of scripts that have no spaces, and their language."""
    spoken = words(text) + characters(text)
    return spoken, language_of(spoken)


def _opening(text: str, spoken: list[str], size: int) -> list[str]:
    return [*spoken[:size], *characters(text[:size])]


def _saturated(count: float) -> float:
    return count / (count + 1)


def without_thinking(reply: str) -> str:
    """`reply` without a reasoning model's leading <think> block. Some chat templates leave out the opening tag."""
    return _THINKING.sub("", reply, count=1) if "<" in reply and "think" in reply else reply


def is_filler(text: str) -> bool:
    """Whether the text holds only greetings, thanks and the like."""
    if len(text) > _LONGEST_COURTESY or _QUESTION_WORD.search(text):
        return False
    rest, courtesies = _COURTESY.subn(" ", text)
    return courtesies > 0 and set(words(rest)) - STOP_WORDS <= _PLEASANTRIES
