"""The records of a JSON text that is too large to hold, one at a time.

ijson would do this, but its C parser garbles half of a surrogate pair, which JavaScript writes, and its Python parser
keeps all that it has read. Here the standard decoder reads each value, and only the lists around them are walked.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from amem.errors import InvalidInputError

#: The most characters of one record, which is what bounds the memory that an import takes.
LARGEST_RECORD = 100_000_000
_CHARACTERS_PER_READ = 2**20
# A value that ends, or fails, this close to the end of what was read may only be unfinished.
_MARGIN = 32
# The fields under which a list of records may stand.
_WRAPPERS = ("results", "memories", "conversations")
_SPACE = re.compile(r"[\s\ufeff]*")
_NOT_JSON = "the file is cut off or is not valid JSON here"


class RecordStream:
    """A record stands alone, in a list, in a wrapper's list, or in a list of wrappers. Top-level values may repeat."""

    def __init__(self, text: TextIO) -> None:
        #: The fields of the record that is being read, as far as they are known.
        self.unfinished: dict[str, Any] = {}
        self._text = text
        self._buffer = ""
        self._position = 0
        self._is_at_end = False
        self._read_for_record = 0
        self._decoder = json.JSONDecoder()

    def __iter__(self) -> Iterator[Any]:
        while self._peek():
            if self._peek() == "[":
                for _ in self._members("]"):
                    yield from self._record(may_wrap=True)
            else:
                yield from self._record(may_wrap=True)

    def _record(self, *, may_wrap: bool) -> Iterator[Any]:
        self._read_for_record = 0
        if self._peek() != "{":
            yield self._value()
            return
        fields = self.unfinished = {}
        wraps = False
        for _ in self._members("}"):
            name = self._value()
            if not isinstance(name, str) or not self._take(":"):
                raise InvalidInputError(_NOT_JSON)
            if may_wrap and name in _WRAPPERS and self._peek() == "[":
                wraps = True
                for _ in self._members("]"):
                    yield from self._record(may_wrap=False)
            else:
                fields[name] = None  # known by its name, even if its value proves to be cut off
                fields[name] = self._value()
        if not wraps:
            yield fields

    def _members(self, closing: str) -> Iterator[None]:
        """Steps through the list or object that opens here, stopping before each member."""
        self._position += 1
        if self._take(closing):
            return
        yield
        while self._take(","):
            yield
        if not self._take(closing):
            raise InvalidInputError(_NOT_JSON)

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or error.pos + _MARGIN > len(self._buffer)
                if self._is_at_end or not may_go_on:
                    raise InvalidInputError(_NOT_JSON) from None
            except (RecursionError, ValueError):
                raise InvalidInputError("the JSON is nested too deeply or has too long a number") from None
            else:
                if self._is_at_end or end + _MARGIN <= len(self._buffer):
                    self._position = end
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
            space = _SPACE.match(self._buffer, self._position)
            self._position = space.end() if space else self._position
            if self._position < len(self._buffer) or self._is_at_end:
                return self._buffer[self._position : self._position + 1]
            self._read_more()

    def _read_more(self) -> None:
        room = LARGEST_RECORD - self._read_for_record
        if room <= 0:
            raise InvalidInputError(f"it is longer than the limit of {LARGEST_RECORD:,} characters")
        rest = self._buffer[self._position :]
        try:
            # Doubling, since a value that does not fit is decoded again from its start.
            more = self._text.read(min(max(len(rest), _CHARACTERS_PER_READ), room))
        except UnicodeDecodeError:
            raise InvalidInputError("this is not UTF-8 text; save the file as UTF-8") from None
        self._buffer, self._position, self._is_at_end = rest + more, 0, not more
        self._read_for_record += len(more)
