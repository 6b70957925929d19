"""Tells whose export a JSON text is, by the fields of its records."""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, Literal, TextIO, TypeAlias

from amem.errors import InvalidInputError
from amem.transfer.accounts import chatgpt, claude, mem0
from amem.transfer.accounts.parts import Part
from amem.transfer.accounts.streaming import RecordStream
from amem.transfer.reading import located
from amem.transfer.times import DateOrder

Product: TypeAlias = Literal["chatgpt", "claude", "mem0"]

# An empty conversation may have no field that tells.
_RECORDS_LOOKED_AT = 100
_END = object()


@dataclass(frozen=True)
class Kind:
    product: Product
    #: What an error calls one record.
    name: str
    #: A record that has any of these fields is of this kind.
    telltales: tuple[str, ...]
    read: Callable[[object, DateOrder | None], Part]


_KINDS = (
    Kind("chatgpt", "conversation", ("mapping", "current_node"), chatgpt.read),
    Kind("claude", "conversation", ("chat_messages",), claude.read),
    Kind("claude", "memory", ("conversations_memory", "project_memories", "memory_files"), claude.read_memory),
    Kind("mem0", "memory", ("memory",), mem0.read),
)
# The fields of notes, chat logs and LoCoMo, any of which may also have a field called "memory" or "mapping".
_OTHER_FORMATS = {"text", "content", "parts", "blocks", "data", "kwargs", "messages", "turns", "conversation"}
_TELLING = _OTHER_FORMATS.union(*(kind.telltales for kind in _KINDS))


def kind_of(start: str) -> Kind | None:
    """`start` is the text, or as much of its beginning as is at hand."""
    stream = RecordStream(io.StringIO(start))
    with suppress(InvalidInputError):  # the reader that is chosen will name the fault
        for record in islice(stream, _RECORDS_LOOKED_AT):
            if not isinstance(record, dict) or _TELLING.intersection(record):
                break
    fields = stream.unfinished.keys()
    if fields & _OTHER_FORMATS:
        return None
    return next((kind for kind in _KINDS if fields & kind.telltales), None)


def records(text: TextIO, kind: Kind) -> Iterator[tuple[str, Any]]:
    """Each record, after the words by which an error should name it."""
    stream = iter(RecordStream(text))
    for number in count(1):
        where = f"{kind.name} {number}"
        with located(where):
            record = next(stream, _END)
            # Most fields are optional, so another kind of record would pass for an empty one.
            if isinstance(record, dict) and _TELLING.intersection(record) and not record.keys() & kind.telltales:
                raise InvalidInputError("this is a record of another product or format; import it by itself")
        if record is _END:
            return
        yield where, record
