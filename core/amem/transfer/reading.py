"""Reads a file as text, or as JSON values that each know the line which an error should name."""

import codecs
import io
import json
import logging
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO, cast

import chardet

from amem._support import validation
from amem._support.validation import LongText, parse
from amem.errors import InvalidInputError

#: The most characters of one JSON entry, which bounds the memory that reading takes.
LARGEST_ENTRY = 100_000_000
BYTES_IN_MEMORY = 32 * 2**20
# Encoding detection reads as much as a document can hold, since its first non-ASCII byte may be anywhere.
_BYTES_DETECTED = validation.MAX_DOCUMENT
_CHARACTERS_PER_READ = 2**20
# A JSON value that ends, or fails, this close to the end of the buffer may only be unfinished.
_MARGIN = 32
_SPACE = re.compile(r"[\s\ufeff]*")  # joining files leaves their byte-order marks inside
_BLANK_LINES = re.compile(r"\ufeff?(?:\s*\n)?")
_NOT_JSON = "the file is cut off or is not valid JSON here"
# Marks bytes that cannot be decoded. U+FFFD cannot, since a file may hold that character, and none holds a surrogate.
_UNREADABLE = "\udfff"
codecs.register_error("amem.mark", lambda error: (_UNREADABLE, cast(UnicodeDecodeError, error).end))

logger = logging.getLogger("amem")


@contextmanager
def located(where: str) -> Iterator[None]:
    """Prefix `where` to the message of an `InvalidInputError` that is raised inside."""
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


@contextmanager
def seekable(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """The file itself, or a temporary copy of what a pipe gives."""
    if file.seekable():
        yield file
        return
    with SpooledTemporaryFile(BYTES_IN_MEMORY) as copy:
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        yield copy


class TextFile:
    """The text of a seekable file, which can be read more than once."""

    def __init__(self, file: IO[bytes], encoding: str | None) -> None:
        #: How many characters stand for bytes that the encoding has no meaning for, in what was read last.
        self.unreadable = 0
        self._reader = io.TextIOWrapper(file, encoding or _detected(file), errors="amem.mark")

    def pieces(self) -> Iterator[str]:
        """Yield the text in pieces, from its beginning."""
        self._reader.seek(0)
        self.unreadable = 0
        try:
            while piece := self._reader.read(_CHARACTERS_PER_READ):
                self.unreadable += piece.count(_UNREADABLE)
                yield piece.replace(_UNREADABLE, "\ufffd")
        except UnicodeError as error:
            raise InvalidInputError(f"it cannot be read as {self._reader.encoding}: {error}") from None

    def first_line(self) -> str:
        """The start of the first line that is not blank."""
        filled = (piece.lstrip("\ufeff").lstrip() for piece in self.pieces())
        return next(filter(None, filled), "").partition("\n")[0]

    def whole(self) -> str:
        text = ""
        for piece in self.pieces():
            text += piece
            if "\0" in piece:
                raise InvalidInputError("this is binary data, not text")
            if len(text) > validation.MAX_DOCUMENT:
                raise InvalidInputError(f"the text is longer than the limit of {validation.MAX_DOCUMENT:,} characters")
        return parse(LongText, _BLANK_LINES.sub("", text, count=1), "the text")

    def entries(self, wrappers: Collection[str] = ()) -> Iterator["Entry"]:
        """The JSON values at the top level, or for a list its members, one at a time.

        An object with a list under one of the names in `wrappers` stands for the members of that list.
        """
        return _JsonReader(self.pieces(), wrappers).entries()


def read_text(file: IO[bytes]) -> str:
    with seekable(file) as source:
        return TextFile(source, None).whole()


def _detected(file: IO[bytes]) -> str:
    found = chardet.detect(file.read(_BYTES_DETECTED), max_bytes=_BYTES_DETECTED, prefer_superset=False)["encoding"]
    # A larger file may go on from ASCII in UTF-8, and base64 in plain ASCII can pass for UTF-7.
    if found is None or found in ("ascii", "utf-7"):
        return "utf-8"
    if not found.lower().startswith("utf"):
        logger.warning("the text is read as %s; if that is wrong, name its encoding with --encoding (encoding=)", found)
    return found


@dataclass(frozen=True, repr=False)
class Entry:
    """A JSON value and where it stands in the file."""

    value: Any
    where: str
    #: Which of the file's top-level lists it is a member of, counted from 1. It is 0 outside any.
    list_number: int = 0
    #: The other fields of the object that holds this entry's list. Those after the list are added as they are read.
    wrapper: dict[str, Any] | None = None

    def members(self, values: list[Any]) -> Iterator["Entry"]:
        """The entries of a list within this value."""
        return (Entry(value, f"{self.where}, entry {position}") for position, value in enumerate(values, 1))


class _JsonReader:
    """Walks the outer lists and wrappers of a text that may be too large to hold, and decodes each value in them.

    ijson would do this, but its C parser garbles half of a surrogate pair, which JavaScript writes, and its Python
    parser keeps all that it has read.
    """

    def __init__(self, pieces: Iterator[str], wrappers: Collection[str]) -> None:
        self._pieces = pieces
        self._wrappers = wrappers
        self._buffer = ""
        self._position = 0
        self._line = 1
        self._is_at_end = False
        self._decoder = json.JSONDecoder()

    def entries(self) -> Iterator[Entry]:
        lists = 0
        while opening := self._peek():
            if opening == "[":
                lists += 1
                yield from self._list(lists, None)
            else:
                yield from self._entry(f"line {self._line}", 0, None)

    def _list(self, number: int, wrapper: dict[str, Any] | None) -> Iterator[Entry]:
        opening_line = self._line
        for position, _ in enumerate(self._members("]"), 1):
            where = f"line {self._line}" + (f", entry {position}" if self._line == opening_line else "")
            yield from self._entry(where, number, wrapper)

    def _entry(self, where: str, number: int, wrapper: dict[str, Any] | None) -> Iterator[Entry]:
        if wrapper is not None or not self._wrappers or self._peek() != "{":
            yield Entry(self._value(), where, number, wrapper)
            return
        fields: dict[str, Any] = {}
        wraps = False
        for _ in self._members("}"):
            name = self._value()
            if not isinstance(name, str) or not self._take(":"):
                raise self._fault(_NOT_JSON)
            if name in self._wrappers and self._peek() == "[":
                wraps = True
                yield from self._list(number, fields)
            else:
                fields[name] = self._value()
        if not wraps:
            yield Entry(fields, where, number)

    def _members(self, closing: str) -> Iterator[None]:
        """Steps through the list or object that opens here, stopping at the start of each member."""
        opening_line = self._line
        self._position += 1
        if self._take(closing):
            return
        yield
        while self._take(","):
            self._peek()
            yield
        if not self._take(closing):
            raise self._fault(_NOT_JSON, opening_line if closing == "}" else None)

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or error.pos + _MARGIN > len(self._buffer)
                if self._is_at_end or not may_go_on:
                    cause = error.msg.removesuffix(" at").removesuffix(" starting")
                    offset = error.pos - self._position
                    raise self._fault(f"{_NOT_JSON} ({cause}, {offset:,} characters into the value)") from None
            except (RecursionError, ValueError):
                raise self._fault("the JSON is nested too deeply or has too long a number") from None
            else:
                if self._is_at_end or end + _MARGIN <= len(self._buffer):
                    self._advance(end)
                    return value
            self._read_more()

    def _take(self, character: str) -> bool:
        is_next = self._peek() == character
        if is_next:
            self._position += 1
        return is_next

    def _peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            if space := _SPACE.match(self._buffer, self._position):
                self._advance(space.end())
            if self._position < len(self._buffer) or self._is_at_end:
                return self._buffer[self._position : self._position + 1]
            self._read_more()

    def _advance(self, position: int) -> None:
        self._line += self._buffer.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> None:
        """Double the unread part of the buffer, since a value that did not fit is decoded again from its start."""
        rest = self._buffer[self._position :]
        if len(rest) > LARGEST_ENTRY:
            raise self._fault(f"it is longer than the limit of {LARGEST_ENTRY:,} characters")
        self._buffer, self._position = rest, 0
        while not self._is_at_end and len(self._buffer) <= min(2 * len(rest), LARGEST_ENTRY):
            piece = next(self._pieces, "")
            self._buffer += piece
            self._is_at_end = not piece

    def _fault(self, cause: str, line: int | None = None) -> InvalidInputError:
        return InvalidInputError(f"line {line or self._line}: {cause}")
