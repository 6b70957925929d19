"""Whether a fact that the model wrote is borne out by its sources, judged by words alone.

This catches what small models get wrong: an invented name or number, the wrong speaker, a dropped "not", and text
that has little to do with the notes it cites. It cannot catch a wrong conclusion drawn in the right words.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import regex

from amem.extraction.own_words import own_sentences
from amem.extraction.rules import is_from_the_user
from amem.indexes.layout import indexed_text
from amem.storage.rows import NoteRow
from amem.text.chunks import sentences
from amem.text.dates import spelled_day, without_dates
from amem.text.words import FIRST_PERSON, STOP_WORDS, fold, stem, terms, words
from amem.types import FactKind

_LEAST_SHARED_TERMS = 1 / 3
_LEAST_SHARED_TERMS_OF_A_RULE = 1 / 2
# "Sweden" supports "Swedish".
_SHARED_PREFIX = 4
_MOST_CHARACTERS = 50_000
_MOST_TERMS_OF_A_THIN_FACT = 4
_SHARE_OF_A_THIN_FACT = 1 / 3

_ROLES = frozenset({"user", "assistant", "agent", "customer"})
# The words that reporting adds to what was said.
_REPORTING = frozenset(
    terms(
        "said says told asked wants plans likes thinks feels found finds advised suggested recommended explained "
        "named called went got used shared week month year before around"
    )
)
_COUNTS = {"two": "2", "three": "3", "four": "4", "five": "5", "six": "6", "seven": "7", "eight": "8", "nine": "9"}
_COUNTS |= {"ten": "10", "eleven": "11", "twelve": "12", "fifteen": "15", "twenty": "20", "thirty": "30", "twice": "2"}
# These can support a number, but in a fact they seldom claim one.
_LOOSE_COUNTS = {"one": "1", "once": "1", "first": "1", "second": "2", "both": "2", "couple": "2", "pair": "2"}
_NUMBER_WORDS = _COUNTS | _LOOSE_COUNTS | {"third": "3", "dozen": "12", "decade": "10"}
_NUMBER = regex.compile(r"\d+(?:[.,]\d+)*")
_THOUSANDS = regex.compile(r"(\d+)[kK]\b")
_CAPITALIZED = regex.compile(r"\b\p{Lu}[\p{L}\p{M}]+")
_OPENING_VERB = regex.compile(r"^(?:\w{3,}(?:ed|ing)|Gave|Said|Told|Wrote|Found|Sent|Made|Took|Besides)\b")
_CALENDAR_WORD = regex.compile(
    r"\b(?:(?:19|20)\d\d|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|January|February|March|April|May|June|July|August"
    r"|September|October|November|December)\b"
)
_DAY_RANGE = regex.compile(r"\b\d\d?(?:[-–]| to | and )(?=\d\d? \p{Lu})")
_RELATIVE_TIME = regex.compile(
    r"(?i)\b(?:ago|last|next|since|recently|yesterday|tomorrow|tonight|\w*days?|week\w*|months?|years?|summer|winter"
    r"|spring|fall|autumn|mon|tues?|wed|thu|thurs|fri|sat|sun)\b|\d{4}-\d\d|\d/\d"
)
_SECOND_PERSON = regex.compile(r"(?i)\b(?:you|your|yours|ya)\b|你|您")
_REFERS_BACK = regex.compile(r"(?i)\b(?:he|she|it|they|him|her|them|his|its|their|there|that|this|those|one|yes)\b")
_NEGATED = regex.compile(r"(?i)(?:\bnot|n['’]t|\bnever|\bno longer)\s+(?:(?:really|ever|a|an|the|be|been)\s+)*(\w+)")
_NEGATIVE = regex.compile(
    r"(?i)n['’]t\b|\b(?:not?|never|none|neither|cannot|without|yet|than|instead|(?:dis|un|non|avoid|stop|quit|lack|fail"
    r"|refus|declin|den[iy]|hate|gave|used|former|want|hope|plan|wish|would)\w*)\b"
)
_WILL = regex.compile(r"(?i)\b(?:want|ask|prefer|like|said|say|told|request|instruct|wish|authori|agree)\w*")
_QUOTATION = regex.compile(r'"[^"]*"|“[^“”]*”|(?<!\w)\'[^\']*\'(?!\w)')
# A reader could not tell whose such words are. An "I" after a name, as in "World War I", is a numeral.
_COPIED_SPEECH = regex.compile(
    r"^(?:My|We|Our|You|Your|He|She|They|His|Her|Their|Hi|Hey|Hello|Thanks)\b|\?$"
    r"|(?<!\p{Lu}\w* )\bI(?=[ '’])|\b(?:my|our|your)\b"
)
_TELLING = regex.compile(r"\b(?:advise|suggest|recommend|ask|encourage|offer)(?:e?d|s)\b")
_LASTING = regex.compile(
    r"(?i)\b(?:always|never|ever|every|each|all|whenever|when|now|forward|future|default|prefer\w*|rather|like|hate"
    r"|stop|quit|again|anymore|keep|remember|only|no|not|don'?t|less|more|too|call me|answers|replies|responses"
    r"|siempre|sempre|nunca|prefiero|prefiro|toujours|jamais|immer|nie|altijd|nooit)\b|[^\x00-\x7f\p{P}]"
)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    sources: Sequence[NoteRow]
    #: The turn before each source, in which its "she" or "there" may be named.
    before: Sequence[NoteRow] = ()
    #: The texts of the known facts that it builds on.
    known: Sequence[str] = ()
    #: Everyone who speaks in the prompt.
    speakers: Collection[str] = ()


def is_supported(text: str, kind: FactKind, evidence: Evidence) -> bool:
    if kind == "rule":
        return _is_the_users_request(text, evidence)
    if _COPIED_SPEECH.search(_QUOTATION.sub("", text)):
        return False
    said = "\n".join(_text_of(note) for note in evidence.sources)
    around = [said, *evidence.known]
    for note in evidence.before:
        if "?" in note.content or _REFERS_BACK.search(said):
            around.append(_text_of(note))
    context = "\n".join(around)
    claimed = _claimed_terms(text, evidence.speakers)
    return (
        _share_found(claimed, context) >= _LEAST_SHARED_TERMS
        and _share_found(claimed, said) > 0
        and _has_its_names(text, " ".join([context, *evidence.speakers]))
        and _has_its_numbers(text, context)
        and _has_its_dates(text, context, evidence.sources)
        and _has_its_speaker(text, claimed, evidence)
        and not _drops_a_negation(text, claimed, said)
    )


def subject(text: str, speakers: Collection[str]) -> str | None:
    """The speaker with whose name the fact begins; "user" if it begins with "The user"."""
    opening = words(text.removeprefix("The "))
    for speaker in sorted({*speakers, "user"}):
        name = words(speaker)
        if name and opening[:1] == name[:1]:
            return speaker
    return None


def may_be_lasting(sources: Sequence[NoteRow]) -> bool:
    """Whether anything in these notes suggests that a request is meant for more than once."""
    return any(_LASTING.search(_text_of(note)) for note in sources)


def keeps_the_details(old: str, new: str) -> bool:
    """Whether `new` still has every name and number of `old`."""
    return _numbers(old) <= _numbers(new) and _has_its_names(old, new)


def bearing_on(text: str, sources: Sequence[NoteRow], speakers: Collection[str]) -> list[NoteRow]:
    """The sources without those cited for nothing. An answer to a cited question needs no word of the fact."""
    claimed = _claimed_terms(text, speakers)
    kept: list[NoteRow] = []
    for note in sources:
        said = _text_of(note)
        answers = (
            bool(kept) and "?" in kept[-1].content and (kept[-1].speaker, kept[-1].role) != (note.speaker, note.role)
        )
        if answers or _share_found(claimed, said) > 0:
            kept.append(note)
    # Words that none of these has may rephrase one of the others.
    is_explained = _share_found(claimed, " ".join(_text_of(note) for note in kept)) == 1
    return kept if is_explained else list(sources)


def holders_of_numbers(text: str, sources: Sequence[NoteRow], others: Sequence[NoteRow]) -> list[NoteRow]:
    """For each number that the fact has and its sources lack, such as an order's, the first of `others` with it."""
    lacking = _numbers(_undated(text)) - _numbers_in("\n".join(map(_text_of, sources)))
    holders = []
    for note in others:
        if held := lacking & _numbers_in(_text_of(note)):
            holders.append(note)
            lacking -= held
    return holders


def added_terms(text: str, sources: Sequence[NoteRow]) -> set[str]:
    """The stems in a fact that none of its sources has."""
    said = " ".join(map(_text_of, sources))
    return _claimed_terms(text, [note.speaker for note in sources if note.speaker]) - set(terms(said))


def is_thin(text: str, sources: Sequence[NoteRow]) -> bool:
    """Whether it has only a few words of a note that says much more, as in "Ada talked about work"."""
    claimed = _claimed_terms(text, [note.speaker for note in sources if note.speaker])
    said = set(terms(" ".join(map(_text_of, sources))))
    return len(claimed) <= _MOST_TERMS_OF_A_THIN_FACT and len(claimed) < _SHARE_OF_A_THIN_FACT * len(said)


def _is_the_users_request(text: str, evidence: Evidence) -> bool:
    if not all(map(is_from_the_user, evidence.sources)):
        return False
    said = "\n".join(sentence for note in evidence.sources for sentence in own_sentences(note.content))
    context = "\n".join([said, *evidence.known])
    claimed = _claimed_terms(text, evidence.speakers) - set(terms("always never answer reply respond use give"))
    after_the_verb = text.partition(" ")[2]
    return (
        _share_found(claimed, context) >= _LEAST_SHARED_TERMS_OF_A_RULE
        and _share_found(claimed, said) > 0
        and _has_its_names(after_the_verb, " ".join([context, *evidence.speakers]))
        and _has_its_numbers(text, context)
    )


def _text_of(note: NoteRow) -> str:
    """For a tool's result, with the call that it answers."""
    return indexed_text(note)[:_MOST_CHARACTERS]


def _undated(text: str) -> str:
    return _CALENDAR_WORD.sub(" ", without_dates(_DAY_RANGE.sub("", text)))


def _claimed_terms(text: str, speakers: Collection[str]) -> set[str]:
    everything = set(terms(text)) - set(terms(" ".join([*speakers, *_ROLES])))
    return (everything & set(terms(_undated(text)))) - _REPORTING or everything


def _share_found(claimed: set[str], text: str) -> float:
    return len(claimed.intersection(terms(text))) / max(len(claimed), 1)


def _has_its_names(text: str, context: str) -> bool:
    found = {*words(context), *words(_NUMBER.sub(" ", context))}  # "TRK" is in "TRK6841"
    stems = set(map(stem, found))
    prefixes = {word[:_SHARED_PREFIX] for word in found if len(word) > _SHARED_PREFIX}
    for name in map(fold, _CAPITALIZED.findall(_OPENING_VERB.sub("", _undated(text)))):
        is_derived = name.endswith(("an", "ish", "ese")) and name[:_SHARED_PREFIX] in prefixes
        if not (name in STOP_WORDS or name in _ROLES or stem(name) in stems or is_derived):
            return False
    return True


def _numbers(text: str) -> set[str]:
    """Without separators and idle zeros, so that 1,200.00 is 1200."""
    plain = (regex.sub(r"[.,]0{1,2}$", "", number) for number in _NUMBER.findall(text))
    return {regex.sub(r"\D", "", number).lstrip("0") for number in plain} - {""}


def _has_its_numbers(text: str, context: str) -> bool:
    claimed = _numbers(_undated(text)) | {_COUNTS[word] for word in words(text) if word in _COUNTS}
    return claimed <= _numbers_in(context)


def _numbers_in(context: str) -> set[str]:
    """However they are written."""
    found = _numbers(context) | _numbers(context.replace(",", " ")) | {f"{n}000" for n in _THOUSANDS.findall(context)}
    return found | {_NUMBER_WORDS[word] for word in words(context) if word in _NUMBER_WORDS}


def _has_its_dates(text: str, context: str, sources: Sequence[NoteRow]) -> bool:
    """A date must be stated, be the day of a source, or be worked out from a word such as "yesterday"."""
    if _RELATIVE_TIME.search(context) or not regex.fullmatch(r"[\x00-\x7f\P{L}]*", context):
        return True
    days = " ".join(f"{note.at:%A} {spelled_day(note.at.date())} {note.at.date()}" for note in sources)
    stated = f"{context} {days}"
    months = {fold(word)[:3] for word in _CALENDAR_WORD.findall(text) if word.isalpha()}
    return _numbers(text) - _numbers(_undated(text)) <= _numbers(stated) and months <= {
        word[:3] for word in words(stated)
    }


def _has_its_speaker(text: str, claimed: set[str], evidence: Evidence) -> bool:
    """What one person says of themselves must not be put down to another."""
    who = subject(text, evidence.speakers)
    if who is None:
        return True
    own = [note for note in evidence.sources if note.speaker == who or (who == "user" and is_from_the_user(note))]
    if not own and all(note.role == "tool" for note in evidence.sources):
        return not _WILL.search(text)  # a record can say what someone has, but not what they ask for
    if not own and any(note.role == "assistant" for note in evidence.sources):
        return any(note.role == "tool" for note in evidence.sources) and not _WILL.search(text)
    others = {speaker for speaker in evidence.speakers if speaker != who}
    names_another = any(words(speaker)[:1] == [word] for speaker in others for word in words(text))
    if own and (names_another or _TELLING.search(text)):
        return True  # it is about what they said to each other
    about_them, about_others = [], []
    for note in evidence.sources:
        is_own = any(note is each for each in own) or (note.speaker is None and note.role is None)
        for sentence in sentences(_text_of(note)):
            of_speaker = FIRST_PERSON.search(sentence) is not None
            of_listener = _SECOND_PERSON.search(sentence) is not None and not of_speaker
            if is_own and not (of_listener and others):
                about_them.append(sentence)
            elif is_own:
                about_others.append(sentence)
            elif of_listener or _names(who, sentence):
                about_them.append(sentence)
            elif of_speaker or not own:
                about_others.append(sentence)
    return _share_found(claimed, " ".join(about_them)) >= _share_found(claimed, " ".join(about_others))


def _names(who: str, sentence: str) -> bool:
    """Whether the sentence speaks of this person, and does not only address them."""
    name = regex.escape(fold(who).split()[0])
    return regex.search(rf"\b{name}\b(?![,.!?:]| [-–—]|$)", fold(sentence)) is not None


def _drops_a_negation(text: str, claimed: set[str], said: str) -> bool:
    if _NEGATIVE.search(text):
        return False
    negated = set(terms(" ".join(_NEGATED.findall(said)))) - set(terms(_NEGATED.sub(" ", said)))
    return not negated.isdisjoint(terms(text)) and _share_found(claimed, said) == 1
