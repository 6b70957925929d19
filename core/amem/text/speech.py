"""What kind of thing a message says. Beyond question marks and a few Chinese words, this knows only English."""

import re

from amem.text.words import FIRST_PERSON, STOP_WORDS, words

_THINKING = re.compile(r"(?is)\A(?:\s*<(think|thinking)>.*?(?:</\1>|\Z))+\s*|\A(?:(?!<think>).)*?</think>\n\s*")
_REQUEST = re.compile(r"(?i)(?:please )?\w+ me\b")  # as in "Tell me about", which says nothing of the speaker
_ENDS_IN_QUESTION = re.compile(r"[?？]\s*(?:\[[^\[\]]*\])?\s*\Z")  # perhaps followed by a bracketed attachment
_COURTESIES = frozenset(
    [
        "ah",
        "alright",
        "anything",
        "anytime",
        "appreciate",
        "awesome",
        "bye",
        "cheers",
        "cool",
        "course",
        "day",
        "else",
        "evening",
        "fine",
        "get",
        "glad",
        "good",
        "goodbye",
        "got",
        "great",
        "happy",
        "hello",
        "help",
        "helped",
        "helpful",
        "helps",
        "hey",
        "hi",
        "know",
        "let",
        "lot",
        "lovely",
        "makes",
        "morning",
        "much",
        "need",
        "nice",
        "night",
        "noted",
        "oh",
        "ok",
        "okay",
        "perfect",
        "please",
        "pleasure",
        "problem",
        "questions",
        "really",
        "see",
        "sense",
        "sounds",
        "sure",
        "talk",
        "thank",
        "thanks",
        "thx",
        "today",
        "understood",
        "welcome",
        "well",
        "worries",
        "谢谢",
        "好的",
        "你好",
        "再见",
        "不客",
        "客气",
    ]
)
_LONGEST_COURTESY = 120


def without_thinking(reply: str) -> str:
    """Reasoning models open a reply with their thoughts. Some chat templates leave out the opening tag."""
    return _THINKING.sub("", reply, count=1) if "think" in reply else reply


def asks(text: str) -> bool:
    return _ENDS_IN_QUESTION.search(text[-500:]) is not None


def is_about_oneself(text: str) -> bool:
    """A statement in the first person, and no question or request."""
    return bool(FIRST_PERSON.search(text)) and not asks(text) and not _REQUEST.match(text)


def is_filler(text: str) -> bool:
    """Greetings, thanks and the like, with nothing else."""
    if len(text) > _LONGEST_COURTESY:
        return False
    said = set(words(text))
    return not said.isdisjoint(_COURTESIES) and said - STOP_WORDS <= _COURTESIES
