"""Phrase matching: whether a text holds a phrase, however either is formatted.

Both are normalized, and the phrase's letters and digits are looked for in a row. A place where they stand is a match if
what lies between them does not make other words or another number, and if the word does not go on beyond them.
"""

import html
import json
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from urllib.parse import unquote

import regex

from amem.text.words import UNSPACED, fold

#: Stands for whatever takes no room when text is shown. It may lie within a word, or be all that separates two.
INVISIBLE = "\u200b"
#: A letter or digit of a script that puts spaces between its words. Only there can the end of a word be seen.
SPACED = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED}]]"
_LETTER = rf"[{SPACED}--\p{{N}}]"
# Marks where two pieces of one text meet. It is a noncharacter, and normalizing keeps it.
_SEAM = "\ufdd0"

_IGNORABLE = regex.compile(r"\p{Default_Ignorable_Code_Point}+")
_LOOK_ALIKES = regex.compile(r"(?<apostrophe>[’‘ʼ])|(?<dash>[\p{Dash}--\-])|[\p{Nd}--0-9]", regex.V1)
_MAY_BE_ENCODED = re.compile(r"[\\%&<\x1b\x9b␛]|\^\[|\]\(|=\r?\n")
_UNICODE_ESCAPES = re.compile(r"(?:(?<!\\)\\++u[0-9a-fA-F]{4})+")
_ESCAPED_PUNCTUATION = re.compile(r"(?<!\\)\\++(?=[!-/:-@\[-`{-~])")
_ENTITY = re.compile(r"&(?:amp;)*+(#?\w{1,30};)")
_PERCENT_PUNCTUATION = re.compile(r"%(?:25)*(?:2[0-9a-fA-F]|3[a-fA-F]|40)")
_PERCENT_ESCAPES = re.compile(r"(?:%(?:25)*[0-9a-fA-F]{2})+")
# A terminal's escape character, as it is or as programs print it.
_ESCAPE = r"(?:\x1b|␛|\^\[|(?<!\\)\\++(?:x1[bB]|0?33|[eE]))"
_RENDERINGS = [
    (re.compile(rf"(?:(?:{_ESCAPE}\[|\x9b)[0-9;:]{{0,60}}[mK]|{_ESCAPE}\(B)+"), INVISIBLE),  # colors
    (re.compile(rf"(?:{_ESCAPE}\[|\x9b)[0-9;?]{{0,60}}[A-Za-z]"), " "),  # cursor movements
    (re.compile(r"(?<!\\)\\++[nrt\n]"), "\n"),
    (re.compile(r"=\r?\n"), ""),  # a soft line break in quoted-printable e-mail
    (re.compile(rf"(?i)</?(?:a|b|code|del|em|i|mark|s|span|strong|u|wbr)\b[^<>{_SEAM}]{{0,300}}>"), INVISIBLE),
    (re.compile(rf"</?[a-zA-Z][a-zA-Z0-9]*(?:\s[^<>{_SEAM}]{{0,300}})?/?>"), " "),
    (re.compile(rf"(?<=\])\([^()\s{_SEAM}]{{1,500}}\)"), ""),  # a Markdown link's target
]

_CHARACTER = regex.compile(r"([\p{L}\p{N}\p{M}])")
_GAP = r"(?<gap>[^\p{L}\p{N}\p{M}]*+)"
_UNSPACED = regex.compile(f"[{UNSPACED}]")
# With the indentation, quote marks or comment marks that open the next line.
_LINE_BREAK = r"[ \t]{0,4}+\r?\n(?:[ \t>#]|//){0,80}+"
_MARKUP = str.maketrans("", "", f"*`~{INVISIBLE}")
_BETWEEN_WORDS = set(' \n_+-[]"“”«»')
_BETWEEN_DIGITS = set(" \n-./()_")
_ADDRESS = regex.compile(r"\S+@\S+|\S*\w\.[a-z]{2,}\S*")
_ABBREVIATION = regex.compile(r"(?r)\b(?:\w|[bcdfghj-np-tv-xz]+|prof)\Z")
_UUID = regex.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_COUNTRY_CODE = r"(?>[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|[2-9]\d\d)"
_PHONE_NUMBER = regex.compile(rf"\(?(?:\+{_COUNTRY_CODE}|0)(?<national>[\d ().\-/]+)")
_AFTER_COUNTRY_CODE = regex.compile(r"(?<=(?<!\d)(?:\+|00)(?:[17]|[2-689]\d\d?)\W{0,5}(?:0\W{0,5})?)")

# A phone, card or account number of this length is the same one however it is grouped.
_LONG_NUMBER = 7
_SHORTEST_PHONE_NUMBER = 8
# So many letters in a row are not other words by chance, wherever they are joined or wrapped.
_LONG_PHRASE = 10
# The quotes, markup or full stop around a phrase are no part of it, unless it is as short as "A*".
_SHORTEST_BARE = 4

# A comma is part of a number only if the whole can be one. In "12,739182,55" it separates the fields of a row.
_FIRST_GROUPS = r"(?<!\d,?)\d{1,3}(?:,\d{2,3})*"
_WITHIN_WORD = regex.compile(
    rf"(?<={SPACED})(?={SPACED})|(?<={_LETTER}[*{INVISIBLE}]{{0,3}})(?=[*{INVISIBLE}]{{0,3}}{_LETTER})"
    rf"|(?<={_LETTER})(?='t(?!{SPACED}))",  # "Don" ends in "Don's", and not in "don't"
    regex.V1,
)
_WITHIN_NUMBER = regex.compile(
    rf"(?<=\d[.{INVISIBLE}])(?=\d)|(?<=\d)(?=[.{INVISIBLE}]\d)|(?<={_FIRST_GROUPS})(?=(?:,\d{{3}})++(?!,?\d))"
    rf"|(?<={_FIRST_GROUPS},)(?=\d{{3}}(?:,\d{{3}})*+(?!,?\d))"
)
_WITHIN_SHORT_NUMBER = regex.compile(r"(?<=\d[:\-])(?=\d)|(?<=\d)(?=[:\-]\d)|(?<= \d{1,3},)(?=\d++(?!,\S))")
_AFTER_MAILBOX = regex.compile(rf"(?<={SPACED}[._+\-'{INVISIBLE}])", regex.V1)
_BEFORE_DOMAIN = regex.compile(rf"[.\-]{SPACED}", regex.V1)


def readings(text: str) -> list[str]:
    """`text` without case, accents and escapes. If it is ambiguous, as the path C:\\new is, both readings."""
    if not _MAY_BE_ENCODED.search(text):
        return [_folded(text)]
    # Tools return JSON as text, often nested.
    literal = _UNICODE_ESCAPES.sub(lambda run: json.loads('"' + re.sub(r"\\+", r"\\", run[0]) + '"'), text)
    literal = _ESCAPED_PUNCTUATION.sub("", literal)
    literal = _ENTITY.sub(lambda entity: html.unescape(f"&{entity[1]}"), literal)
    literal = _PERCENT_PUNCTUATION.sub(_unquoted, literal)
    rendered = _PERCENT_ESCAPES.sub(_unquoted, literal)
    for pattern, replacement in _RENDERINGS:
        rendered = pattern.sub(replacement, rendered)
    return [_folded(each) for each in dict.fromkeys([literal, rendered])]


def _unquoted(escapes: re.Match[str]) -> str:
    return unquote(re.sub("%(?:25)+(?=[0-9a-fA-F]{2})", "%", escapes[0]))


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    return _LOOK_ALIKES.sub(_plain, _IGNORABLE.sub(INVISIBLE, fold(text)))


def _plain(match: regex.Match[str]) -> str:
    if match["apostrophe"]:
        return "'"
    return "-" if match["dash"] else str(unicodedata.digit(match[0], 0))


class Phrase:
    """Matches whole words, numbers and addresses, whatever their case, accents, markup, escapes and wrapping."""

    def __init__(self, text: str) -> None:
        self.text = text
        normalized = readings(text)[0].replace(INVISIBLE, "").strip()
        self._needles = [_Needle(each) for each in (normalized, *_dialed_at_home(normalized)) if each]

    def found_in(self, text: str) -> bool:
        return any(next(self._spans(reading), None) for reading in readings(text))

    def found_within_a_word(self, text: str) -> bool:
        """Whether the phrase is part of a longer word. More digits make another number, which does not count."""
        return any(needle.is_within_a_word(reading) for reading in readings(text) for needle in self._needles[:1])

    def pieces_holding(self, pieces: Sequence[str]) -> set[int]:
        """The positions of the pieces that hold any part of the phrase, in the text that they make together."""
        holding: set[int] = set()
        for reading in readings(_SEAM.join(piece.replace(_SEAM, " ") for piece in pieces)):
            parts = reading.split(_SEAM)
            seams = list(accumulate(map(len, parts)))[: len(pieces) - 1]
            for start, end in self._spans("".join(parts)):
                holding.update(range(bisect_right(seams, start), bisect_right(seams, end - 1) + 1))
        return holding

    def _spans(self, reading: str) -> Iterator[tuple[int, int]]:
        return (span for needle in self._needles for span in needle.spans(reading))


def _dialed_at_home(phrase: str) -> list[str]:
    """A phone number without its country code, with and without the zero that is dialed within the country."""
    number = _PHONE_NUMBER.fullmatch(phrase)
    digits = regex.sub(r"\D", "", number["national"]).removeprefix("0") if number else ""
    return [digits, f"0{digits}"] if len(digits) >= _SHORTEST_PHONE_NUMBER else []


class _Needle:
    """One normalized spelling of a phrase: its letters and digits, and the gaps between them."""

    def __init__(self, phrase: str) -> None:
        opening, *self._parts = _CHARACTER.split(phrase)
        closing = self._parts.pop() if self._parts else ""
        self._core = "".join(self._parts)
        if len(self._core) >= _SHORTEST_BARE:
            opening, closing = opening.lstrip(' *`~_"“«([+'), closing.rstrip(' *`~_"”»)].,!?;:。')
        self._opening, self._closing = opening, closing
        self._characters = self._parts[::2]
        self._digits = sum(map(str.isdigit, self._core))
        self._is_address = _ADDRESS.fullmatch(self._core) is not None
        body = _GAP.join(map(regex.escape, self._characters))
        symbols = rf"[\s{INVISIBLE}]*".join(map(regex.escape, "".join(phrase.split())))
        self._pattern = regex.compile(_with_markup(opening) + body + _with_markup(closing) if body else symbols)

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        for start, end in self._places(text):
            if self._starts_at(text, start) and self._ends_at(text, end) and not _is_part_of_uuid(text, start, end):
                yield start, end

    def is_within_a_word(self, text: str) -> bool:
        for start, end in self._places(text):
            is_other_number = self._core.isdigit() and (text[:start][-1:].isdigit() or text[end : end + 1].isdigit())
            is_other_address = "@" in self._core
            if not (is_other_number or is_other_address) and any(_WITHIN_WORD.match(text, at) for at in (start, end)):
                return True
        return False

    def _places(self, text: str) -> Iterator[tuple[int, int]]:
        for match in self._pattern.finditer(text, overlapped=True):
            gaps = match.capturesdict().get("gap", [])
            if all(self._allows(2 * number + 1, gap) for number, gap in enumerate(gaps)):
                yield match.span()

    def _starts_at(self, text: str, position: int) -> bool:
        if self._opening or (self._digits >= _SHORTEST_PHONE_NUMBER and _AFTER_COUNTRY_CODE.match(text, position)):
            return True
        return not (self._goes_on(text, position) or ("@" in self._core and _AFTER_MAILBOX.match(text, position)))

    def _ends_at(self, text: str, position: int) -> bool:
        if self._closing or not self._core:
            return True
        return not (self._goes_on(text, position) or (self._is_address and _BEFORE_DOMAIN.match(text, position)))

    def _goes_on(self, text: str, position: int) -> bool:
        """Whether `position` lies within one word or number."""
        if _WITHIN_WORD.match(text, position) or _WITHIN_NUMBER.match(text, position):
            return True
        return self._digits < _LONG_NUMBER and _WITHIN_SHORT_NUMBER.match(text, position) is not None

    def _allows(self, index: int, gap: str) -> bool:
        """Whether `gap` may stand where the phrase has `_parts[index]`."""
        if gap == self._parts[index]:
            return True
        before, after = self._parts[index - 1], self._parts[index + 1]
        wanted, found = _visible(self._parts[index]), _visible(gap)
        if found == "-\n" and not wanted:
            return True
        if self._is_address:
            return found.replace("\n", "") == wanted
        if wanted and found and found.strip() == wanted.strip():
            return True
        if before.isdigit() and after.isdigit():
            return self._allows_between_digits(index, wanted, found)
        is_unspaced = _UNSPACED.search(before + after) is not None
        is_long = len(self._characters) >= _LONG_PHRASE
        if not wanted:
            if is_unspaced:  # Korean has spaces, so there a space would make other words
                return found in ("", "\n") or (set(found) <= _BETWEEN_WORDS and not regex.match(r"\p{Hangul}", after))
            return not found or (found == "\n" and is_long) or self._groups_a_code(found)
        if not gap:
            return is_long or is_unspaced or before.isdigit() or after.isdigit()
        if "++" in wanted and "++" not in found:
            return False
        # A full stop and a space end a sentence, unless they follow a title or an initial.
        may_have_dot = found == "." or _ABBREVIATION.search("".join(self._parts[:index]))
        return set(found) <= _BETWEEN_WORDS | set(wanted) | set("." if may_have_dot else "")

    def _allows_between_digits(self, index: int, wanted: str, found: str) -> bool:
        following = regex.match(r"\d+", "".join(self._parts[index + 1 :]))
        is_thousands = following is not None and len(following[0]) % 3 == 0
        if is_thousands and wanted in ("", " ", ",", "'") and found in ("", " ", ",", "'", "."):
            return True
        if not wanted:  # a dot in another place makes another decimal, version or IP address
            found = found.removeprefix(",") if is_thousands else found
            is_regrouped = self._digits > _LONG_NUMBER + 1 and "." not in self._core and set(found) <= _BETWEEN_DIGITS
            return not found or is_regrouped or self._groups_a_code(found)
        if self._digits >= _LONG_NUMBER:
            return set(found) <= _BETWEEN_DIGITS | {","}
        return not wanted.strip(" -") and set(found) <= _BETWEEN_WORDS and bool(found or self._groups_a_code(found))

    def _groups_a_code(self, gap: str) -> bool:
        return self._digits > 0 and len(self._core) >= _LONG_NUMBER and set(gap) <= set(" \n-()")


def _visible(gap: str) -> str:
    """A gap without markup, and with one character for each line break or run of spaces."""
    unwrapped = regex.sub(_LINE_BREAK, "\n", gap.replace(f"{INVISIBLE}\n", "-\n"))  # that was a soft hyphen
    return regex.sub(r"[^\S\n]+", " ", unwrapped.translate(_MARKUP))


def _with_markup(marks: str) -> str:
    """A pattern for punctuation at either end of a phrase."""
    loose = rf"(?:{_LINE_BREAK}|[*`{INVISIBLE}]){{0,4}}?"
    each = (r"\s{0,20}" if mark.isspace() else regex.escape(mark) for mark in marks)
    return loose.join(["", *each, ""]) if marks else ""


def _is_part_of_uuid(text: str, start: int, end: int) -> bool:
    """Whether a match of up to four characters lies in a UUID. Among thousands of ids, any four digits occur."""
    nearby = _UUID.finditer(text, max(start - 36, 0), end + 36) if end - start <= 4 else ()
    return any(found.start() <= start and end <= found.end() for found in nearby)
