"""The one matcher: whether a text holds a phrase."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import regex

from amem.forgetting.phones import COUNTRY_CODE, national_number
from amem.forgetting.readings import INVISIBLE, SEAM, readings
from amem.text.words import UNSPACED

_CHARACTER = r"[\p{L}\p{N}\p{M}]"
#: Of a script that puts spaces between its words. Only there can the end of a word be seen.
_SPACED = rf"[{_CHARACTER}--[{UNSPACED}]]"
_LETTER = rf"[{_SPACED}--\p{{N}}]"

# What may stand between two characters of a phrase.
_MARKUP = rf"[*`~{INVISIBLE}]{{0,6}}+"
_LINE_BREAK = r"[ \t]{0,4}+\r?\n(?:[ \t>#]|//){0,80}+"
_GAP_CHARACTERS = rf"\s*`~_+\-\[\]\"“”«»{INVISIBLE}"
_GAP = rf"(?:{_LINE_BREAK}|[{_GAP_CHARACTERS}])++"
_DIGIT_GAP = rf"(?:{_LINE_BREAK}|[ \-*`{INVISIBLE}]){{0,5}}+"
_GROUP_GAP = rf"(?:{_LINE_BREAK}|[ \-*`{INVISIBLE}./()_]){{0,5}}+"

# A number this long is a phone's, a card's or an account's, and is the same one however its digits are grouped.
_LONG_NUMBER = 7
# From here on, not even a dot makes another number of it.
_VERY_LONG_NUMBER = 9
# A run this long is not two other words, so it may be wrapped with no hyphen.
_LONG_WORD = 10
# The quotes, markup or full stop around a phrase are no part of it, unless it is as short as "A*".
_SHORTEST_BARE = 4

# A comma is part of a number only if the whole can be one. In "12,739182,55" it parts the fields of a row.
_FIRST_GROUPS = r"(?<!\d,?)\d{1,3}(?:,\d{2,3})*"
_DECIMAL_COMMA = r" \d{1,3},(?=\d++(?!,\S))"

_NOTHING = "(?!)"
_WORDS = regex.compile(rf"({_CHARACTER}+)")
_ADDRESS = regex.compile(r"\S+@\S+|\S*\w\.[a-z]{2,}\S*")
_DECIMAL = regex.compile(r"\d{1,4}(?:\.\d+)+|\d+\.\d{1,2}")
_UUID = regex.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_UUID_GROUP = 4


class Phrase:
    """Matches whole words, numbers and addresses, whatever their case, accents, markup, escapes and wrapping."""

    def __init__(self, phrase: str, *, within_a_word: bool = False) -> None:
        self._given = phrase
        read = readings(phrase)[0].strip()
        self.words: list[str] = _WORDS.findall(read.replace(INVISIBLE, ""))
        patterns = [_pattern(read, within_a_word=True)] if within_a_word else [_pattern(read), *_as_dialed(read)]
        self._pattern = regex.compile("|".join(patterns), regex.VERSION1)

    @cached_property
    def within_a_word(self) -> "Phrase":
        """Matches only where the phrase is part of a longer word."""
        return Phrase(self._given, within_a_word=True)

    def found_in(self, text: str) -> bool:
        return any(next(self._spans(reading), None) for reading in readings(text))

    def pieces_holding(self, pieces: Sequence[str]) -> set[int]:
        """The positions of the pieces that hold any part of the phrase, in the text that they make together."""
        holding: set[int] = set()
        for reading in readings(SEAM.join(piece.replace(SEAM, " ") for piece in pieces)):
            parts = reading.split(SEAM)
            seams = list(accumulate(map(len, parts)))[: len(pieces) - 1]
            for start, end in self._spans("".join(parts)):
                holding.update(range(bisect_right(seams, start), bisect_right(seams, end - 1) + 1))
        return holding

    def _spans(self, reading: str) -> Iterator[tuple[int, int]]:
        for match in self._pattern.finditer(reading):
            if not _is_part_of_uuid(reading, *match.span()):
                yield match.span()


def _is_part_of_uuid(text: str, start: int, end: int) -> bool:
    """In a few thousand ids, any four digits turn up by chance."""
    if end - start > _UUID_GROUP:
        return False
    nearby = _UUID.finditer(text, max(start - 36, 0), end + 36)
    return any(found.start() <= start and end <= found.end() for found in nearby)


def _as_dialed(phrase: str) -> list[str]:
    """Patterns for a phone number with the country code that the phrase lacks, or without the one that it has."""
    number = national_number(phrase)
    if number is None:
        return []
    digits, has_code = number
    if has_code:
        return [_pattern(digits), _pattern(f"0{digits}")]
    code = rf"(?<!\d)(?:\+|00){COUNTRY_CODE}{_GROUP_GAP}(?:0{_GROUP_GAP})?"
    return [code + _GROUP_GAP.join(digits) + _end(digits, len(digits), is_address=False)]


def _pattern(phrase: str, *, within_a_word: bool = False) -> str:
    parts = _WORDS.split(phrase.replace(INVISIBLE, ""))
    if len(parts) == 1:  # symbols alone
        return rf"[\s{INVISIBLE}]*".join(map(regex.escape, "".join(parts[0].split()))) or _NOTHING
    opening, *inner, closing = parts
    words, breaks = inner[::2], inner[1::2]
    core = "".join(inner)
    if len(core) >= _SHORTEST_BARE:
        opening = opening.lstrip(' *`~_"“«([+')
        closing = closing.rstrip(' *`~_"”»)].,!?;:。')
    is_address = _ADDRESS.fullmatch(core) is not None
    # In these, other punctuation makes another address or number.
    is_exact = is_address or (_DECIMAL.fullmatch(core) is not None and not _is_dotted_phone(words))
    digits = sum(map(str.isdigit, core))

    body = _word(words[0], core, digits, is_exact)
    for (before, word), between in zip(pairwise(words), breaks, strict=True):
        variants = _punctuation(between) if is_exact else _break(before, between, word, digits)
        body += f"(?:{regex.escape(between)}|{variants})"
        body += _word(word, core, digits, is_exact)
    if within_a_word:
        return _glued(body, is_number=not any(map(str.isalpha, core)))
    start = _punctuation(opening) if opening else _start(core, digits)
    end = _punctuation(closing) if closing else _end(core, digits, is_address)
    return f"(?:{start}{body}{end})"


def _glued(body: str, *, is_number: bool) -> str:
    """More digits make another number, so only letters make a longer word of one."""
    neighbor = _LETTER if is_number else _SPACED
    glue = rf"[*{INVISIBLE}]{{0,3}}"
    whole = rf"(?<!\d){body}(?!\d)" if is_number else body
    return f"(?<follows>(?<={neighbor}{glue}))?{whole}(?(follows)|(?={glue}{neighbor}))"


def _is_dotted_phone(groups: Sequence[str]) -> bool:
    """As 415.555.0142 or 06.12.34.56.78, and unlike a decimal, a version or an IP address."""
    return len(groups) > 4 or (len(groups) > 2 and len(groups[-1]) > 3)


def _word(word: str, core: str, digits: int, is_exact: bool) -> str:
    pattern = regex.escape(word[0])
    for position, (before, character) in enumerate(pairwise(word), 1):
        if _is_unspaced(before) or _is_unspaced(character):
            # Korean has spaces, so there a space would make other words.
            is_korean = regex.match(r"\p{Hangul}", character)
            between = rf"{_MARKUP}(?:{_LINE_BREAK})?{_MARKUP}" if is_korean else f"(?:{_GAP})?"
        elif not is_exact and any(map(str.isdigit, word)):
            between = _within_code(word, position, core, digits)
        else:
            letters = core if is_exact else word
            hyphen = "-?" if len(letters) >= _LONG_WORD else f"[-{INVISIBLE}]"
            between = rf"(?:{hyphen}{_LINE_BREAK})?{_MARKUP}"
        pattern += between + regex.escape(character)
    return pattern


def _within_code(word: str, position: int, core: str, digits: int) -> str:
    """What may stand before the character at `position` of a word with digits."""
    is_thousands = word.isdigit() and (len(word) - position) % 3 == 0
    thousands = "[,']?" if is_thousands else ""
    if word == core and word.isdigit() and digits >= _VERY_LONG_NUMBER:
        return thousands + _GROUP_GAP
    if digits >= _VERY_LONG_NUMBER or len(word) >= _LONG_NUMBER:
        return rf"{thousands}[()]?{_DIGIT_GAP}\(?"
    return rf"{thousands}[`{INVISIBLE}]?(?:\*\*)?"


def _break(before: str, between: str, after: str, digits: int) -> str:
    """What may stand where the phrase has `between`."""
    if before[-1].isdigit() and after[0].isdigit():
        if regex.fullmatch(r"[ ,']", between) and len(after) == 3 and digits < _LONG_NUMBER:
            return rf"[ ,.'{INVISIBLE}]?"  # thousands
        if regex.fullmatch(r"[\s\-./(),_]+", between) and digits >= _LONG_NUMBER:
            return rf",?{_GROUP_GAP}"
        if not between.strip(" -"):
            return rf"(?:{_GAP})"
        return _punctuation(between)
    marks = regex.sub(f"[{_GAP_CHARACTERS}]", "", between)
    if marks.strip(".,:;") or "++" in between:
        return _punctuation(between)
    may_touch = any(character.isdigit() or _is_unspaced(character) for character in (before[-1], after[0]))
    # People leave out the dot of "Dr. Li" or the space after it, but not both.
    either = rf"(?:{_GAP}|[{regex.escape(marks)}])++" if marks else rf"(?:{_GAP}|\.(?={_CHARACTER}))"
    if not marks and _is_abbreviation(before):
        either = rf"(?:\.?{_GAP}|\.)"
    is_long = len(before) + len(after) >= _LONG_WORD + 2
    return f"(?:{either})?" if may_touch or is_long else either


def _is_abbreviation(word: str) -> bool:
    """An initial or a title, after which a dot ends no sentence."""
    return len(word) == 1 or regex.fullmatch("[bcdfghj-np-tv-xz]+|prof", word) is not None


def _punctuation(marks: str) -> str:
    loose = rf"(?:{_LINE_BREAK}|[*`{INVISIBLE}]){{0,4}}?"
    pattern = loose
    for mark in regex.findall(r"\s+|.", marks):
        pattern += rf"(?:{_LINE_BREAK}|[\s{INVISIBLE}]){{0,20}}" if mark.isspace() else regex.escape(mark)
        pattern += loose
    return pattern


def _start(core: str, digits: int) -> str:
    if _is_unspaced(core[0]):
        return ""
    continued = [_SPACED]
    if "@" in core:
        continued.append(rf"{_SPACED}[._+\-'{INVISIBLE}]")
    if core[0].isdigit():
        continued += [r"\d\.", rf"\d{INVISIBLE}"]
        if digits < _LONG_NUMBER:
            continued += [r"\d[:\-]", _DECIMAL_COMMA]
        if regex.match(r"\d{3}(?!\d)", core):
            continued.append(rf"{_FIRST_GROUPS},(?=\d{{3}}(?:,\d{{3}})*+(?!,?\d))")
    else:
        continued.append(rf"{_LETTER}[*{INVISIBLE}]{{1,3}}")
    return f"(?<!{'|'.join(continued)})"


def _end(core: str, digits: int, is_address: bool) -> str:
    if _is_unspaced(core[-1]):
        return ""
    continued = [_SPACED]
    if is_address:
        continued.append(rf"[.\-]{_SPACED}")
    if core[-1].isdigit():
        continued += [r"\.\d", rf"{INVISIBLE}\d"]
        if digits < _LONG_NUMBER:
            continued.append(r"[:\-]\d")
        if regex.search(r"(?<!\d)\d{1,3}$", core):
            continued.append(rf"(?<={_FIRST_GROUPS})(?:,\d{{3}})++(?!,?\d)")
    else:
        continued += [rf"[*{INVISIBLE}]{{1,3}}{_LETTER}", rf"'t(?!{_SPACED})"]  # "Don" ends in "Don's", not in "don't"
    return f"(?!{'|'.join(continued)})"


def _is_unspaced(character: str) -> bool:
    return regex.match(f"[{UNSPACED}]", character) is not None
