"""The framework-neutral chat message."""

import json
from collections.abc import Callable, Mapping
from datetime import datetime
from difflib import get_close_matches
from typing import Any, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from amem._support import keeping, validation
from amem.errors import InvalidInputError

ROLES = ("system", "user", "assistant", "tool")
ROLE_SYNONYMS = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system", "function": "tool"}
_TEXT_BLOCKS = ("text", "input_text", "output_text")
_THINKING_BLOCKS = ("thinking", "reasoning", "reasoning_content")
# Where the frameworks and Bedrock put the signature of a thinking block, if not in the block itself.
_SIGNATURE_HOLDERS = ("extras", "additional_information", "reasoning_content")


class Message(BaseModel):
    """One message. Fields that amem does not know, such as a provider's own, are kept and handed back.

    `content` is text or a list of content blocks. `tool_calls` are `{"id", "name", "args"}`; OpenAI's shape is
    accepted too. A `transient` message may stand in a prompt and is never stored. A `delegated` one is a user message
    that an agent wrote, such as a task: the model gets it as the user's, and it is stored as the assistant's.
    """

    model_config = ConfigDict(extra="allow", frozen=True, hide_input_in_errors=True)

    role: str
    content: str | list[str | dict[str, Any]] = ""
    id: str | None = None
    name: str | None = None
    at: datetime | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    tool_calls: list[dict[str, Any]] = Field(default_factory=list)
    tool_call_id: str | None = None
    transient: bool = False
    delegated: bool = False
    temporary: bool = False

    def __init__(self, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ")
            if first["type"] == "missing":
                raise InvalidInputError('a message needs a "role"') from None
            raise InvalidInputError(f"a message's {first['loc'][0]} is invalid: {cause}") from None

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return [("role", self.role), ("id", self.id)]

    @property
    def text(self) -> str:
        """The text parts of the content."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(filter(None, map(block_text, self.content)))

    @property
    def is_final_reply(self) -> bool:
        """Whether it ends a turn: it is the assistant's, and calls no tool."""
        return self.role == "assistant" and not self.tool_calls

    @property
    def has_signed_thinking(self) -> bool:
        """Whether it has thinking that the provider accepts only after the very prompt that produced it."""
        return isinstance(self.content, list) and any(map(_is_signed_thinking, self.content))

    def without_signed_thinking(self) -> Self:
        if not self.has_signed_thinking:
            return self
        return self.model_copy(update={"content": [block for block in self.content if not _is_signed_thinking(block)]})

    def keepable(self) -> Self:
        """This message if the store can keep it, or else a copy without what is too large or is not JSON."""
        fields = {name: value for name, value in self if name != "at"}
        if keeping.can_keep(fields):
            return self
        fields = keeping.as_json(fields)
        if not keeping.can_keep(fields):
            fields = keeping.without_bulk(fields)
        return self.model_copy(update=fields if keeping.can_keep(fields) else {"transient": True})

    def to_openai(self) -> dict[str, Any]:
        """This message as the Chat Completions API takes it."""
        shaped: dict[str, Any] = {**(self.model_extra or {}), "role": self.role, "content": self.content}
        if self.name and self.role != "tool":
            shaped["name"] = self.name
        if self.tool_call_id:
            shaped["tool_call_id"] = self.tool_call_id
        if self.tool_calls:
            shaped["tool_calls"] = [_openai_call(call) for call in self.tool_calls]
        return shaped

    @field_validator("role")
    @classmethod
    def _known_role(cls, role: str) -> str:
        role = role.strip().lower()
        role = ROLE_SYNONYMS.get(role, role)
        if role not in ROLES:
            raise ValueError(f"it must be one of {', '.join(ROLES)}")
        return role

    @field_validator("content", mode="before")
    @classmethod
    def _absent_content(cls, content: object) -> object:
        return "" if content is None else validation.walkable(content, "it")

    @field_validator("id", "name", "tool_call_id")
    @classmethod
    def _short_name(cls, value: str | None) -> str | None:
        return validation.name(value, "it") if value and value.strip() else None

    @field_validator("at", mode="before")
    @classmethod
    def _aware_time(cls, at: object) -> datetime | None:
        return None if at is None else validation.moment(at, "it")

    @field_validator("metadata", mode="before")
    @classmethod
    def _json_metadata(cls, metadata: object) -> dict[str, Any]:
        return validation.metadata(metadata, "it") if metadata != {} else {}

    @field_validator("tool_calls", mode="before")
    @classmethod
    def _neutral_calls(cls, calls: object) -> list[dict[str, Any]]:
        if calls is None:
            return []
        return validation.walkable([_neutral_call(call) for call in validation.batch(calls, "it")], "it")


#: Returns a message as it may be stored, or None to skip it.
BeforeStore: TypeAlias = Callable[[Message], Message | None]


def as_message(value: object) -> Message:
    if isinstance(value, Mapping):
        value = Message(**{str(key): field for key, field in value.items()})
    if not isinstance(value, Message):
        raise InvalidInputError(f"a message must be an amem.Message or a dict, not {type(value).__name__}")
    if value.content:
        return value
    for name, field in (value.model_extra or {}).items():
        if field and (name in ("text", "message") or get_close_matches(name.lower(), ["content"], cutoff=0.8)):
            raise InvalidInputError(f"a message's text belongs in 'content', not in {name!r}")
    return value


def block_text(block: str | dict[str, Any]) -> str | None:
    """The text of a content block, or None if it is of another kind."""
    if isinstance(block, str):
        return block
    text = block.get("text")
    return text if isinstance(text, str) and block.get("type", "text") in _TEXT_BLOCKS else None


def _is_signed_thinking(block: str | dict[str, Any]) -> bool:
    if isinstance(block, str):
        return False
    if block.get("type") == "non_standard" and isinstance(block.get("value"), dict):  # LangChain's wrapper
        return _is_signed_thinking(block["value"])
    if block.get("type") == "redacted_thinking":
        return True
    holders = [block, *(block.get(name) for name in _SIGNATURE_HOLDERS)]
    signatures = [holder.get("signature") for holder in holders if isinstance(holder, dict)]
    return block.get("type") in _THINKING_BLOCKS and any(each and isinstance(each, str) for each in signatures)


def _neutral_call(call: object) -> dict[str, Any]:
    if not isinstance(call, Mapping):
        raise ValueError("each call must be a dict with id, name and args")
    neutral = dict(call)
    function = neutral.get("function")
    if isinstance(function, Mapping):
        del neutral["function"]
        neutral.pop("type", None)
        neutral.update(name=function.get("name"), args=_parsed_arguments(function.get("arguments") or {}))
    if not isinstance(neutral.get("name"), str) or not isinstance(neutral.setdefault("id", None), str | None):
        raise ValueError("each call needs a name, and its id must be a string")
    neutral.setdefault("args", {})
    return neutral


def _parsed_arguments(arguments: object) -> object:
    if not isinstance(arguments, str):
        return arguments
    try:
        return json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments  # models do write broken arguments, and the transcript keeps what they wrote


def _openai_call(call: dict[str, Any]) -> dict[str, Any]:
    arguments = call["args"] if isinstance(call["args"], str) else json.dumps(call["args"], ensure_ascii=False)
    extras = {key: value for key, value in call.items() if key not in ("name", "args")}
    return {**extras, "type": "function", "function": {"name": call["name"], "arguments": arguments}}
