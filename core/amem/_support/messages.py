"""The framework-neutral chat message, and how one is reduced to what the store can keep."""

import json
import math
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Self, TypeAlias

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from amem._support import validation
from amem._support.validation import (
    Json,
    JsonObject,
    Moment,
    NameOrBlank,
    parse,
)
from amem.errors import InvalidInputError

ROLES = ("system", "user", "assistant", "tool")
ROLE_SYNONYMS = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system", "function": "tool"}
_TEXT_BLOCKS = ("text", "input_text", "output_text")
_THINKING_BLOCKS = ("thinking", "reasoning", "reasoning_content")
# Where the frameworks and Bedrock put the signature of a thinking block, if not in the block itself.
_SIGNATURE_HOLDERS = ("extras", "additional_information", "reasoning_content")
_LEFT_OUT = "[left out: it could not be stored]"
# Of an oversized message, each attachment, argument list and other field may keep this many characters.
_LONGEST_PART = validation.MAX_DOCUMENT // 100
_OptionalName: TypeAlias = Annotated[
    NameOrBlank | None, AfterValidator(lambda name: name if name and name.strip() else None)
]


class Message(BaseModel):
    """One message. Fields that amem does not know, such as a provider's own, are kept and handed back.

    `content` is text or a list of content blocks. `tool_calls` are `{"id", "name", "args"}`; OpenAI's shape is
    accepted too. Three marks say how a message is remembered:

    - `transient`: nobody said it, as with a middleware's notice. It may stand in a prompt and is never stored.
    - `delegated`: a user message that an agent wrote, such as a task. It is stored as the assistant's.
    - `temporary`: it comes from a temporary chat. A thread that is given one becomes temporary too.
    """

    model_config = ConfigDict(extra="allow", frozen=True, hide_input_in_errors=True)

    role: str
    content: str | list[str | dict[str, Any]] = ""
    id: _OptionalName = None
    name: _OptionalName = None
    at: Moment | None = None
    metadata: JsonObject = Field(default_factory=dict)
    tool_calls: list[dict[str, Any]] = Field(default_factory=list)
    tool_call_id: _OptionalName = None
    transient: bool = False
    delegated: bool = False
    temporary: bool = False

    def __init__(self, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise validation.refusal(error, f"a message's {error.errors()[0]['loc'][0]} is invalid: it", ()) from None

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return [("role", self.role), ("id", self.id)]

    @property
    def text(self) -> str:
        """The text parts of the content."""
        if isinstance(self.content, str):
            return self.content
        parts: list[str] = []
        for previous, block in zip([None, *self.content], self.content, strict=False):
            if text := block_text(block):
                # Claude starts and ends a block wherever a citation does, even in mid-sentence.
                runs_on = previous and block_text(previous) and (_is_cited(previous) or _is_cited(block))
                parts += [text] if runs_on or not parts else ["\n", text]
        return "".join(parts)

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
        if _is_storable(fields):
            return self
        fields = as_json(fields)
        if not _is_storable(fields):
            fields = _without_bulk(fields)
        return self.model_copy(update=fields if _is_storable(fields) else {"transient": True})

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
            raise ValueError(f"must be one of {', '.join(ROLES)}")
        return role

    @field_validator("content", mode="before")
    @classmethod
    def _absent_content(cls, content: object) -> object:
        return "" if content is None else validation.walkable(content)

    @field_validator("tool_calls", mode="wrap")
    @classmethod
    def _neutral_calls(cls, calls: object, as_dicts: ValidatorFunctionWrapHandler) -> list[dict[str, Any]]:
        return validation.walkable(list(map(_neutral_call, as_dicts([] if calls is None else calls))))


#: Returns a message as it may be stored, or None to skip it.
BeforeStore: TypeAlias = Callable[[Message], Message | None]


def as_message(value: object) -> Message:
    if not isinstance(value, Message):
        if not isinstance(value, Mapping):
            raise InvalidInputError(f"a message must be an amem.Message or a dict, not {type(value).__name__}")
        value = Message(**{str(key): field for key, field in value.items()})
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


def as_json(value: Any, levels_left: int = validation.MAX_DEPTH) -> Any:
    """`value` with a mark in place of each part that JSON cannot hold, or that lies too deep."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if levels_left and isinstance(value, Mapping):
        return {str(key): as_json(item, levels_left - 1) for key, item in value.items()}
    if levels_left and isinstance(value, list | tuple):
        return [as_json(item, levels_left - 1) for item in value]
    return _LEFT_OUT


def _is_storable(fields: Mapping[str, Any]) -> bool:
    if all(isinstance(value, str | bool) and len(str(value)) <= _LONGEST_PART for value in fields.values() if value):
        return True  # most messages, which need not be encoded to tell
    try:
        parse(Json, dict(fields))
    except InvalidInputError:
        return False
    return True


def _without_bulk(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of an oversized message, without its large attachments, and with as much of its text as fits."""
    content = fields["content"]
    kept = {name: _if_small(value, None) for name, value in fields.items()}
    kept["tool_calls"] = [
        call | {"args": _if_small(call["args"], {"arguments": _LEFT_OUT})} for call in fields["tool_calls"]
    ]
    blocks = [
        _if_small(block, {"type": "text", "text": block_text(block) or _LEFT_OUT})
        for block in ([content] if isinstance(content, str) else content)
    ]
    kept["content"] = blocks
    excess = len(json.dumps(kept, ensure_ascii=False)) - validation.MAX_DOCUMENT
    for position in reversed(range(len(blocks))):
        text = block_text(blocks[position]) or ""
        if excess > 0 and len(text) > _LONGEST_PART:
            encoded = len(json.dumps(text, ensure_ascii=False))
            # Escapes make text longer as JSON, and need not be spread evenly, so the cut repeats until it is enough.
            while excess > 0 and len(text) > _LONGEST_PART:
                length = len(text) - excess * len(text) // encoded - 2 * len(_LEFT_OUT)
                text = f"{text[: max(length, 0)]}\n{_LEFT_OUT}"
                shorter = len(json.dumps(text, ensure_ascii=False))
                excess, encoded = excess - (encoded - shorter), shorter
            blocks[position] = {"type": "text", "text": text}
    return kept | {"content": block_text(blocks[0]) if isinstance(content, str) else blocks}


def _if_small(value: Any, otherwise: Any) -> Any:
    return value if len(str(value)) <= _LONGEST_PART else otherwise


def _is_cited(block: str | dict[str, Any]) -> bool:
    return isinstance(block, dict) and bool(block.get("citations") or block.get("annotations"))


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


def _neutral_call(call: dict[str, Any]) -> dict[str, Any]:
    neutral = dict(call)
    function = neutral.get("function")
    if isinstance(function, Mapping):
        del neutral["function"]
        neutral.pop("type", None)
        neutral.update(name=function.get("name"), args=parsed_arguments(function.get("arguments") or {}))
    if not isinstance(neutral.get("name"), str) or not isinstance(neutral.setdefault("id", None), str | None):
        raise ValueError("must have a name for each call, and strings for ids")
    neutral.setdefault("args", {})
    return neutral


def parsed_arguments(arguments: object) -> object:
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
