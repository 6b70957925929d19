"""Text as a person would read it: without the escapes, markup and invisible characters that may disguise a word."""

import html
import json
import re
import unicodedata
from urllib.parse import unquote

import regex

from amem.text.words import fold

#: Stands for whatever takes no room when text is shown. It may lie within a word, or be all that parts two.
INVISIBLE = "\u200b"
#: Marks where two pieces of one text meet. It is a noncharacter, and every reading keeps it.
SEAM = "\ufdd0"

_IGNORABLE = regex.compile(r"\p{Default_Ignorable_Code_Point}+")
_LOOK_ALIKES = regex.compile(r"(?<apostrophe>[’‘ʼ])|(?<dash>[\p{Dash}--\-])|[\p{Nd}--0-9]", regex.VERSION1)
_UNICODE_ESCAPES = re.compile(r"(?:(?<!\\)\\++u[0-9a-fA-F]{4})+")
_ESCAPED_PUNCTUATION = re.compile(r"(?<!\\)\\++(?=[!-/:-@\[-`{-~])")
_ENTITY = re.compile(r"&(?:amp;)*+(#?\w{1,30};)")
_PERCENT_ESCAPES = re.compile(r"(?:%(?:25)*[0-9a-fA-F]{2})+")
_PERCENT_PUNCTUATION = re.compile(r"%(?:25)*(?:2[0-9a-fA-F]|3[a-fA-F]|40)")
_ESCAPED_SPACE = re.compile(r"(?<!\\)\\++[nrt\n]")
_SOFT_LINE_BREAK = re.compile(r"=\r?\n")  # of quoted-printable e-mail
_INLINE_TAG = re.compile(rf"</?(?:a|b|code|del|em|i|mark|s|span|strong|u|wbr)\b[^<>{SEAM}]{{0,300}}>", re.IGNORECASE)
_OTHER_TAG = re.compile(rf"</?[a-zA-Z][a-zA-Z0-9]*(?:\s[^<>{SEAM}]{{0,300}})?/?>")
_LINK_TARGET = re.compile(rf"(?<=\])\([^()\s{SEAM}]{{1,500}}\)")
# A terminal's escape character, as it is or as programs print it.
_ESCAPE = r"(?:\x1b|␛|\^\[|(?<!\\)\\++(?:x1[bB]|0?33|[eE]))"
_COLORS = re.compile(rf"(?:(?:{_ESCAPE}\[|\x9b)[0-9;:]{{0,60}}[mK]|{_ESCAPE}\(B)+")
_OTHER_CONTROLS = re.compile(rf"(?:{_ESCAPE}\[|\x9b)[0-9;?]{{0,60}}[A-Za-z]")
_MAY_BE_DISGUISED = re.compile(r"[\\%&<\x1b\x9b␛]|\^\[|\]\(|=\r?\n")


def readings(text: str) -> list[str]:
    """`text` folded. Where it can be read in two ways, as with the path C:\\new or a link's target, both."""
    if not _MAY_BE_DISGUISED.search(text):
        return [_folded(text)]
    literal = _unescaped(text)
    rendered = _rendered(literal)
    return [_folded(literal)] if rendered == literal else [_folded(literal), _folded(rendered)]


def _unescaped(text: str) -> str:
    """Decode the escapes that can mean nothing else. Tools return JSON as text, often nested."""
    text = _UNICODE_ESCAPES.sub(lambda run: json.loads('"' + re.sub(r"\\+", r"\\", run[0]) + '"'), text)
    text = _ESCAPED_PUNCTUATION.sub("", text)
    text = _ENTITY.sub(lambda entity: html.unescape(f"&{entity[1]}"), text)
    return _PERCENT_PUNCTUATION.sub(_unquoted, text)


def _rendered(text: str) -> str:
    text = _PERCENT_ESCAPES.sub(_unquoted, text)
    text = _COLORS.sub(INVISIBLE, text)
    text = _OTHER_CONTROLS.sub(" ", text)
    text = _ESCAPED_SPACE.sub("\n", text)
    text = _SOFT_LINE_BREAK.sub("", text)
    text = _INLINE_TAG.sub(INVISIBLE, text)
    text = _OTHER_TAG.sub(" ", text)
    return _LINK_TARGET.sub("", text)


def _unquoted(escapes: re.Match[str]) -> str:
    return unquote(re.sub("%(?:25)+(?=[0-9a-fA-F]{2})", "%", escapes[0]))


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    return _LOOK_ALIKES.sub(_plain, _IGNORABLE.sub(INVISIBLE, fold(text)))


def _plain(match: regex.Match[str]) -> str:
    if match["apostrophe"]:
        return "'"
    if match["dash"]:
        return "-"
    return str(unicodedata.digit(match[0], 0))
