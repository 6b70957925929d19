"""What kind of thing a message says. Beyond question marks and a few Chinese words, this knows only English."""

import re

from amem.text.words import FIRST_PERSON, STOP_WORDS, words

_THINKING = re.compile(r"(?is)\A(?:\s*<(think|thinking)>.*?(?:</\1>|\Z))+\s*|\A(?:(?!<think>).)*?</think>\n\s*")
_REQUEST = re.compile(r"(?i)(?:please )?\w+ me\b")  # as in "Tell me about", which says nothing of the speaker
_ENDS_IN_QUESTION = re.compile(r"[?？]\s*(?:\[[^\[\]]*\])?\s*\Z")  # perhaps followed by a bracketed attachment
_COURTESY = re.compile(
    r"""(?ix)\b(?:alright|appreciate|awesome|bye|cheers|cool|glad|goodbye|got[ ]it|great|hello|hey|hi|noted|ok|okay
    |perfect|sure|thanks?|thx|understood|welcome|anything[ ]else|good[ ](?:morning|evening|night)|makes[ ]sense
    |no[ ](?:problem|worries)|sounds[ ]good)\b|谢谢|好的|你好|再见|不客气"""
)
# What may come with a courtesy and still say nothing.
_PLEASANTRIES = frozenset(
    words("ah anytime day good happy help helped helpful helps lot much nice oh please really today well")
)
_QUESTION_WORD = re.compile(r"(?i)\b(?:what|when|where|which|who|why|how (?!can i help|are you))\b")
_LONGEST_COURTESY = 120


def without_thinking(reply: str) -> str:
    """Reasoning models open a reply with their thoughts. Some chat templates leave out the opening tag."""
    return _THINKING.sub("", reply, count=1) if "<" in reply and "think" in reply else reply


def asks(text: str) -> bool:
    return _ENDS_IN_QUESTION.search(text[-500:]) is not None


def is_about_oneself(text: str) -> bool:
    """A statement in the first person, and no question or request."""
    return bool(FIRST_PERSON.search(text)) and not asks(text) and not _REQUEST.match(text)


def is_filler(text: str) -> bool:
    """Greetings, thanks and the like, with nothing else."""
    if len(text) > _LONGEST_COURTESY or _QUESTION_WORD.search(text):
        return False
    rest, courtesies = _COURTESY.subn(" ", text)
    return courtesies > 0 and set(words(rest)) - STOP_WORDS <= _PLEASANTRIES
