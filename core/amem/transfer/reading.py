"""A file's lines and JSON values, each with the line that an error should name."""

import codecs
import io
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import IO, Any, BinaryIO, TextIO

import chardet

from amem._support import validation
from amem.errors import InvalidInputError

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}\n]')
_NOT_SPACE = re.compile(r"\S")
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252")
# All of any document, whose first accent may stand anywhere.
_BYTES_LOOKED_AT = validation.MAX_DOCUMENT

logger = logging.getLogger("amem")


@contextmanager
def located(where: str) -> Iterator[None]:
    """Say where in the input an error arose."""
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(f"{where}: {error}") from None


def opened(path: str | os.PathLike[str]) -> BinaryIO:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InvalidInputError("path must be the path of a file")
    try:
        return Path(path).expanduser().open("rb")
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None


@dataclass(frozen=True, repr=False)
class Decoded:
    #: The beginning, to look at without reading `text`.
    start: str
    text: TextIO


def decoded(file: IO[bytes]) -> Decoded:
    """The text of a file or a pipe. Its beginning tells the encoding."""
    head = file.read(_BYTES_LOOKED_AT)
    found = chardet.detect(head, max_bytes=_BYTES_LOOKED_AT, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
    encoding = codecs.lookup(found["encoding"] or "utf-8").name
    if encoding == "cp1252" and head.isascii():  # nothing has told the two apart
        encoding = "utf-8"
    if encoding == "cp1252":
        logger.warning("the text is not UTF-8 and is read as Windows-1252; if it is neither, save it as UTF-8")
    whole = io.BytesIO(head) if len(head) < _BYTES_LOOKED_AT else io.BufferedReader(_Rejoined(head, file))
    return Decoded(head.decode(encoding, "replace"), io.TextIOWrapper(whole, encoding))


class _Rejoined(io.RawIOBase):
    """A pipe cannot be rewound."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)


def numbered_lines(text: TextIO) -> Iterator[tuple[int, str]]:
    for number in count(1):
        try:
            line = text.readline(validation.MAX_LINE + 1)
        except UnicodeDecodeError as error:
            # The decoder reads ahead, so the fault may lie some lines on.
            number += error.object[: error.start].count(b"\n")
            raise InvalidInputError(f"line {number}: this is not UTF-8 text; save the file as UTF-8") from None
        if not line:
            return
        if len(line) > validation.MAX_LINE and not line.endswith("\n"):
            raise InvalidInputError(f"line {number}: it is longer than the limit of {validation.MAX_LINE:,} characters")
        yield number, line


def whole_text(lines: Iterable[tuple[int, str]]) -> str:
    text = io.StringIO()
    for number, line in lines:
        if "\0" in line:
            raise InvalidInputError(f"line {number}: this is binary data, not text")
        text.write(line)
        if text.tell() > validation.MAX_DOCUMENT:
            raise InvalidInputError(f"the text is longer than the limit of {validation.MAX_DOCUMENT:,} characters")
    return validation.text(text.getvalue(), "the text", validation.MAX_DOCUMENT)


@dataclass(frozen=True, repr=False)
class Entry:
    """A JSON value and where it stands in the file."""

    value: Any
    line: int
    #: Its position in a list, where the line alone would not find it.
    position: int | None = None
    #: The first line of each object within, by the object's id().
    starts: dict[int, int] = field(default_factory=dict)

    @property
    def where(self) -> str:
        return f"line {self.line}" + (f", entry {self.position}" if self.position else "")

    def each(self, values: list[Any]) -> Iterator["Entry"]:
        """The entries of a list within this value."""
        for position, value in enumerate(values, 1):
            line = self.starts.get(id(value), self.line)
            yield Entry(value, line, position if line == self.line else None, self.starts)


def json_entries(lines: Iterator[tuple[int, str]], *, one_per_line: bool) -> Iterator[Entry]:
    """The top-level values. JSON Lines stream; values that span lines are read at once."""
    is_first = True
    for number, line in lines:
        if not line.strip():
            continue
        try:
            with _explained(number):
                value = json.loads(line.rstrip().lstrip("\ufeff"))  # joining files leaves their marks inside
        except InvalidInputError:
            if not is_first or (one_per_line and line.strip() not in ("{", "[")):
                raise
            yield from _spanning("".join(chain([line], (later for _, later in lines))).rstrip(), number)
            return
        is_first = False
        yield Entry(value, number)


@contextmanager
def _explained(first_line: int) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        raise InvalidInputError(
            f"line {first_line + error.lineno - 1}: this is not valid JSON at column {error.colno} "
            f"({error.msg.removesuffix(' at').removesuffix(' starting')})"
        ) from None
    except (RecursionError, ValueError):
        raise InvalidInputError(f"line {first_line}: the JSON is nested too deeply or has too long a number") from None


def _spanning(text: str, first_line: int) -> Iterator[Entry]:
    starts: dict[int, int] = {}
    object_lines = _object_lines(text, first_line)

    def remember(value: dict[str, Any]) -> dict[str, Any]:
        starts[id(value)] = next(object_lines)
        return value

    decoder, position, line = json.JSONDecoder(object_hook=remember), 0, first_line
    start = _NOT_SPACE.search(text)
    while start:
        line += text.count("\n", position, start.start())
        position = start.start()
        with _explained(first_line):
            value, end = decoder.raw_decode(text, position)
        yield Entry(value, line, None, starts)
        start = _NOT_SPACE.search(text, end)


def _object_lines(text: str, line: int) -> Iterator[int]:
    """The first line of each object, in the order in which they close, which is how the decoder reports them."""
    unclosed = []
    for token in _TOKEN.finditer(text):
        match text[token.start()]:
            case "\n":
                line += 1
            case "{":
                unclosed.append(line)
            case "}":
                yield unclosed.pop()
