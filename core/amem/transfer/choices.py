"""The options of an import."""

import io
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from amem._support import validation
from amem.errors import InvalidInputError
from amem.transfer.times import DateOrder

Product: TypeAlias = Literal["chatgpt", "claude", "mem0"]
Format: TypeAlias = Literal["export", "notes", "chat", "locomo", "text", "chatgpt", "claude", "mem0"]

PRODUCTS = get_args(Product)
_FORMATS_BY_CHOICE = {
    "thread": ("notes", "chat"),
    "conversation": ("locomo",),
    "key": ("text",),
    "split_by": ("notes", "chat", *PRODUCTS),
    "project": ("notes", "chat", "locomo", "text", *PRODUCTS),
}


@dataclass(frozen=True, kw_only=True, repr=False)
class Choices:
    """`Scope.import_file` says what each means."""

    format: Format | None = None
    thread: str | None = None
    project: str | None = None
    date_order: DateOrder | None = None
    conversation: str | None = None
    key: str | None = None
    encoding: str | None = None
    split_by: str | None = None
    group: bool = False

    def __post_init__(self) -> None:
        for name, allowed in (("format", get_args(Format)), ("date_order", get_args(DateOrder))):
            if getattr(self, name) not in (None, *allowed):
                raise InvalidInputError(f"{name} must be one of {', '.join(allowed)}")
        for name in (*_FORMATS_BY_CHOICE, "encoding"):
            validation.optional_name(getattr(self, name), name)
        if not isinstance(self.group, bool):
            raise InvalidInputError("group must be True or False")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InvalidInputError("encoding must name a text encoding, such as utf-8 or cp1251") from None

    def check_apply_to(self, format: Format) -> None:
        for name, formats in _FORMATS_BY_CHOICE.items():
            if getattr(self, name) is not None and format not in formats:
                raise InvalidInputError(f"{name} applies to the format {' or '.join(formats)}, and this is {format}")
