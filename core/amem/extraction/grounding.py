"""Checks what the model wrote against the notes that it read, in the same way in every language.

The check catches a fact with an invented quote, one that has nothing to do with its notes, and an invented id or
amount. It cannot catch a wrong conclusion drawn in the right words.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import regex

from amem.extraction.reply import Description, ProposedFact
from amem.extraction.request import Request, Shown
from amem.extraction.rules import is_from_the_user
from amem.storage.rows import NoteRow
from amem.text.words import STOP_WORDS, fold, language_of, languages, words

_SHARE_OF_POOR_FACTS = 1 / 3
_WORDS_OF_A_SHORT_STATEMENT = 8
_SHARE_OF_A_DESCRIPTION = 1 / 4
_ENTRIES_TO_JUDGE_BY = 3
_GRAM = 4
# The share of a quote that its source must have. Models fix typos and drop a word when they quote.
_SHARE_OF_A_QUOTE = 0.75
# Words match by their first letters, which does for a stemmer in any language.
_PREFIX = 4
_HAN = regex.compile(r"\p{Han}")
_NOT_ALPHANUMERIC = regex.compile(r"[^\p{L}\p{N}]+")
_NUMBER = regex.compile(r"\d+(?:[.,]\d{3}(?!\d))*")
_YEAR = regex.compile(r"(?:19|20)\d\d")
# Only numbers of at least this many digits are checked. Shorter ones, like dates, are often worked out from words.
_CHECKED_DIGITS = 3

# Code, quoted lines, markup, long quotations, and all that follows a letter's header or a line that ends in a colon.
_ENCLOSED = regex.compile(
    r"""(?imsx) ```.*?(?:```|\Z) | ^[ ]*>[^\n]* | <(\w+)[^<>]{0,200}>.*?</\1>
    | "[^"]{80,}" | “[^”]{80,}” | «[^»]{80,}»
    | ^(?:from|subject|fwd?|dear|von|betreff|de|asunto)(?::|(?<=dear)[ ]).*
    | (?<=[:：])[ ]*\n(?!\s*(?:[-*•]|\d[.)])[ ]).*"""
)
_AFTER_A_QUESTION = regex.compile(r"(?s)(?<=[?？])[ ]*\n.*")
_LONGEST_AFTERTHOUGHT = 200


@dataclass(frozen=True, kw_only=True, repr=False)
class Grounds:
    #: The cited notes that bear on the fact, in the order of storing.
    sources: list[NoteRow]
    #: The note that has the quote. None if the fact fails the check.
    quoted: NoteRow | None
    #: Whether a person said it in their own words, as a pin or a rule requires.
    is_first_hand: bool = False


@dataclass(frozen=True, repr=False)
class Checked:
    #: Each distinct fact of a reply, with its grounds.
    facts: list[tuple[ProposedFact, Grounds]]
    #: False if the model seems too small for the task. It may then add facts that pass, and do nothing else.
    is_sound: bool


def check(facts: Sequence[ProposedFact], request: Request) -> Checked:
    """Check each proposed fact against its sources, and judge whether the reply as a whole is sound.

    A very small model copies a note in place of a fact, writes it over and over, and pins at random.
    """
    distinct = {(fact.text, *fact.sources): fact for fact in facts}.values()
    checked = [(fact, _grounds(fact, request), _is_copied_speech(fact, request)) for fact in distinct]
    poor = len(facts) - sum(grounds.quoted is not None and not is_copy for _, grounds, is_copy in checked)
    is_sound = poor <= max(1, _SHARE_OF_POOR_FACTS * len(facts))
    judged = []
    for fact, grounds, is_copy in checked:
        quoted = None if is_copy and len(distinct) < len(facts) else grounds.quoted
        is_first_hand = grounds.is_first_hand and is_sound and not is_copy
        judged.append((fact, replace(grounds, quoted=quoted, is_first_hand=is_first_hand)))
    return Checked(judged, is_sound)


def credible_descriptions(entries: Sequence[Description], request: Request) -> list[tuple[NoteRow, Description]]:
    """The note descriptions that can be trusted, each with its note.

    Small models give several notes one description, or describe the wrong notes.
    """
    described = {entry.n: (shown, entry) for entry in entries if (shown := request.note(entry.n))}.values()
    new = [(shown, entry) for shown, entry in described if shown in request.new]
    fitting = 0
    for shown, entry in new:
        written = content_words(" ".join([*entry.keywords, entry.context]))
        fitting += len(written & content_words(_text(shown))) >= _SHARE_OF_A_DESCRIPTION * len(written)
    if len(new) >= _ENTRIES_TO_JUDGE_BY and fitting < len(new) / 2:
        return []
    uses = Counter(context for context, _ in {(entry.context, shown.excerpt) for shown, entry in new if entry.context})
    return [(shown.note, entry) for shown, entry in described if uses[entry.context] <= (shown in request.new)]


def _is_copied_speech(fact: ProposedFact, request: Request) -> bool:
    """Whether the text is a note's own words, and those are no short statement that could stand alone."""
    if not any(_letters(fact.text) in _letters(shown.excerpt) for shown in request.shown):
        return False
    said = words(fact.text)
    language = language_of(said)
    first_person = language.first_person if language else frozenset()
    if fact.kind == "rule":  # a command can be kept as it was said
        return "?" in fold(fact.text) or not first_person.isdisjoint(said[:1])
    return "?" in fold(fact.text) or not first_person.isdisjoint(said) or len(said) > _WORDS_OF_A_SHORT_STATEMENT


def _grounds(fact: ProposedFact, request: Request) -> Grounds:
    cited = [shown for shown in map(request.note, fact.sources) if shown]
    # A correct quote makes up for a wrong note number. If the assistant only echoes the user, the user's note counts.
    candidates = sorted([*cited, *request.new], key=lambda shown: (shown not in cited, not _is_a_persons(shown.note)))
    quoted = next((shown for shown in candidates if has_quote(_text(shown), fact.quote)), None)
    if quoted is None:
        return Grounds(sources=_in_order(cited or request.new[:1]), quoted=None)
    results = (shown for shown in request.shown if shown.note.role == "tool" and _is_a_persons(quoted.note))
    quoted = next((each for each in results if _is_mostly_from(each.excerpt, fact, rather_than=quoted.excerpt)), quoted)
    claimed = content_words(fact.text) - content_words(" ".join(each.note.speaker or "" for each in request.shown))
    # Forgetting a fact takes its sources, so it must not cite notes that have nothing to do with it.
    sources = [quoted, *(shown for shown in cited if claimed & content_words(_text(shown)))]
    sources += [answer for question, answer in pairwise(cited) if question in sources and "?" in fold(question.excerpt)]
    # A bare "yes" says what the turn before it asked.
    evidence = " ".join(map(_text, [*sources, *_turn_before(quoted, request)]))
    everything = " ".join([*map(_text, request.shown), *(known.text for known in request.known)])
    is_related = claimed & content_words(evidence) or _han_words(fact.text) & _han_words(evidence)
    if not is_related or not _numbers(fact.text) <= _numbers(everything):
        return Grounds(sources=_in_order(sources), quoted=None)
    return Grounds(sources=_in_order(sources), quoted=quoted.note, is_first_hand=_is_first_hand(fact, quoted))


def has_quote(text: str, quote: str) -> bool:
    """Whether `text` has nearly all of `quote`, whatever the case, accents, spaces and punctuation."""
    text, quote = _letters(text), _letters(quote)
    grams = [quote[start : start + _GRAM] for start in range(max(len(quote) - _GRAM + 1, 1))]
    return bool(quote) and sum(gram in text for gram in grams) >= _SHARE_OF_A_QUOTE * len(grams)


def _letters(text: str) -> str:
    return _NOT_ALPHANUMERIC.sub("", fold(text))


def content_words(text: str) -> set[str]:
    """The prefixes of the text's words, without stop words. They serve as stems in any language."""
    found = words(text)
    language = language_of(found)
    return {
        word[:_PREFIX] for word in found if word not in STOP_WORDS and not (language and language.is_stop_word(word))
    }


def _han_words(text: str) -> set[str]:
    """The text's Chinese characters, without stop words. One can be a word, which character bigrams would miss."""
    return set(_HAN.findall(text)) - languages()["chinese"].stop


def _is_first_hand(fact: ProposedFact, quoted: Shown) -> bool:
    if not _is_a_persons(quoted.note):
        return False
    own = _ENCLOSED.sub(" ", quoted.excerpt)
    # What follows a question on new lines is usually the text that the question is about.
    rest = _AFTER_A_QUESTION.search(own)
    if rest and (fact.kind == "rule" or len(rest[0]) > _LONGEST_AFTERTHOUGHT):
        own = own[: rest.start()]
    return has_quote(own, fact.quote) and not _is_mostly_from(quoted.excerpt, fact, rather_than=own)


def _is_mostly_from(text: str, fact: ProposedFact, *, rather_than: str) -> bool:
    """Whether the fact's words come mostly from `text`, and not from `rather_than`.

    Checking only the quote would let a model put a tool's or a pasted text's words in the user's mouth.
    """
    claimed, own = content_words(fact.text), content_words(rather_than)
    return len((claimed & content_words(text)) - own) > 2 * len(claimed & own)


def _is_a_persons(note: NoteRow) -> bool:
    """Whether a note holds a person's words. One with no role does, unless a model saved it with a memory tool."""
    return is_from_the_user(note) or (note.role is None and not (note.key or "").startswith("inserted:"))


def _turn_before(shown: Shown, request: Request) -> list[Shown]:
    note = shown.note
    earlier = [each for each in request.shown if each.note.thread == note.thread and each.note.seq < note.seq]
    return sorted(earlier, key=lambda each: each.note.seq)[-1:] if note.thread else []


def _text(shown: Shown) -> str:
    return f"{shown.who} {shown.excerpt}" if shown.note.call else shown.excerpt


def _numbers(text: str) -> set[str]:
    """The ids and amounts in `text`, without separators and outer zeros, so that "125k" matches "125,000"."""
    found = (number for number in _NUMBER.findall(text) if not _YEAR.fullmatch(number))
    return {digits for number in found if len(digits := regex.sub(r"\D", "", number).strip("0")) >= _CHECKED_DIGITS}


def _in_order(shown: Sequence[Shown]) -> list[NoteRow]:
    return sorted({each.note.id: each.note for each in shown}.values(), key=lambda note: note.seq)
