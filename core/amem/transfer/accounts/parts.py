"""What the readers of other products' exports share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from amem._support import validation
from amem._support.messages import Message
from amem.errors import InvalidInputError
from amem.storage.facts import FactRow
from amem.storage.rows import NoteRow
from amem.transfer.times import DateOrder, read_time

S = TypeVar("S", bound="Shape")


@dataclass(kw_only=True, repr=False)
class Part:
    """One conversation or one memory, checked and ready to store."""

    #: Whose it is in the product that exported it, if that says.
    user: str | None = None
    thread: str | None = None
    messages: list[Message] = field(default_factory=list)
    #: Text that came with the messages, such as attachments.
    notes: list[NoteRow] = field(default_factory=list)
    facts: list[FactRow] = field(default_factory=list)

    @property
    def size(self) -> int:
        return len(self.messages) + len(self.notes) + len(self.facts)


class Shape(BaseModel):
    """The fields that amem reads of a record. The products add others all the time, and write null for any."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None}


def shaped(shape: type[S], record: object) -> S:
    try:
        return shape.model_validate(record)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))[:200] or "it"
        cause = "it must be a JSON object" if fault["type"] == "model_type" else fault["msg"]
        raise InvalidInputError(f"{where} is invalid: {cause}") from None


def time_of(value: Any, order: DateOrder | None) -> datetime | None:
    return read_time(value, order) if value else None


def said(*, id: str, role: str, text: str, at: datetime | None, title: str, source: str) -> Message:
    validation.text(text, "a message", validation.MAX_MESSAGE // 2)  # the limit holds for its JSON
    about = {"source": source}
    if title.strip():
        about["title"] = validation.name(title, "the title")
    return Message(id=id, role=role, content=text, at=at, metadata=about)


def branch(parents: Mapping[str, str | None], leaf: str) -> list[str]:
    """The ids from the root down to `leaf`. The other branches are edits and retries that the user left behind."""
    ids: dict[str, None] = {}
    current: str | None = leaf
    while current is not None and current in parents:
        if current in ids:
            raise InvalidInputError("its messages are each other's parents")
        ids[current] = None
        current = parents[current]
    return list(reversed(ids))
