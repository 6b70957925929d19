"""Converts LlamaIndex's messages to amem's, and back."""

import base64
import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ContentBlock, TextBlock, ThinkingBlock, ToolCallBlock
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from amem import InvalidInputError, Message, Thread, tool_specs
from amem.adapters import TEMPORARY

_BLOCK: TypeAdapter[ContentBlock] = TypeAdapter(ContentBlock)
_ROLES = {"chatbot": "assistant", "model": "assistant", "developer": "system", "function": "tool"}
_BYTES = "$bytes"
# More levels than the store keeps, so that it marks the cut and warns, and fewer than `Message` refuses.
_DEEPEST = 100
_REASONING = "react_reasoning"
_MEMORY_TOOLS = "|".join(spec.name for spec in tool_specs(forget=True))
_MEMORY_OBSERVATION = re.compile(
    rf"(\nAction: (?:{_MEMORY_TOOLS})\nAction Input: [^\n]*\nObservation: ).*?(?=\nThought: )", re.DOTALL
)
# Where providers put the id, name and arguments of a call that is only in `additional_kwargs`.
_CALL_FIELDS = {
    "id": ("id", "tool_id", "toolUseId"),
    "name": ("name", "tool_name"),
    "args": ("arguments", "args", "input", "tool_kwargs"),
}

logger = logging.getLogger("amem")


class _LiteralText(TextBlock):
    """Text in which nothing is filled in. LlamaIndex's context engines treat every message as a template."""

    @property
    def templatable_attributes(self) -> list[str]:
        return []


def text_block(text: str) -> TextBlock:
    return _LiteralText(text=text) if "{" in text else TextBlock(text=text)


def to_amem(messages: Iterable[ChatMessage], tool_names: dict[str | None, str] | None = None) -> list[Message]:
    """Convert messages to amem's, without the text that a memory put into them, so that it is not stored again.

    `tool_names` maps the id of each earlier call to its tool, and is updated with the calls in these messages.
    """
    converted = []
    tool_names = {} if tool_names is None else tool_names
    for message in messages:
        if not isinstance(message, ChatMessage):
            raise InvalidInputError(f"a message must be a ChatMessage, not {type(message).__name__}")
        blocks = without_memory(message)
        if blocks or message.role != "system":
            converted.append(_stored(message, blocks, tool_names))
            tool_names.update((call["id"], call["name"]) for call in converted[-1].tool_calls)
    return converted


def mark_temporary(message: ChatMessage) -> None:
    # OpenAI's client sends all the `additional_kwargs` of a message that has a call among them.
    if not message.additional_kwargs.keys() & {"tool_calls", "function_call"}:
        message.additional_kwargs[TEMPORARY] = True


def without_signed_thinking(message: ChatMessage) -> list[ContentBlock]:
    def is_signed(block: ContentBlock) -> bool:
        return (
            isinstance(block, ThinkingBlock) and Message(role="assistant", content=[_block(block)]).has_signed_thinking
        )

    return [block for block in message.blocks if not is_signed(block)]


def from_amem(message: Message) -> ChatMessage:
    extras = message.model_extra or {}
    kwargs = _restored(extras.get("additional_kwargs", {}))
    if message.tool_call_id:
        kwargs["tool_call_id"] = message.tool_call_id
    blocks = _blocks(message.content)
    for call in message.tool_calls:
        position = call.get("position", len(blocks))
        if position is not None:
            id = None if call.get("anonymous") else call["id"]
            blocks.insert(position, ToolCallBlock(tool_call_id=id, tool_name=call["name"], tool_kwargs=call["args"]))
    converted = ChatMessage(role=extras.get("llamaindex_role", message.role), blocks=blocks, additional_kwargs=kwargs)
    if message.temporary:
        mark_temporary(converted)
    return converted


def without_memory(message: ChatMessage) -> list[ContentBlock]:
    if message.role == "system":
        return [block for block in message.blocks if not _is_injected(block)]
    if message.role == "user":  # its last block is the user's own, whatever it looks like
        return [block for block in message.blocks[:-1] if not _is_injected(block)] + message.blocks[-1:]
    if message.role == "tool":  # and here the first is the tool's own
        return message.blocks[:1] + [block for block in message.blocks[1:] if not _is_injected(block)]
    return list(message.blocks)


def _is_injected(block: ContentBlock) -> bool:
    return isinstance(block, TextBlock) and Thread.is_memory_text(block.text)


def _stored(message: ChatMessage, blocks: list[ContentBlock], tool_names: Mapping[str | None, str]) -> Message:
    given = message.role.value
    role = _ROLES.get(given, given)
    # ChatMessage has already copied legacy `images` into its blocks, and would do so again.
    kwargs = _json({name: value for name, value in message.additional_kwargs.items() if name != "images"})
    is_temporary = bool(kwargs.pop(TEMPORARY, False))
    answered = kwargs.pop("tool_call_id", None) if role == "tool" else None
    content = [_block(block) for block in blocks if not isinstance(block, ToolCallBlock)]
    text = content[0]["text"] if [block["type"] for block in content] == ["text"] else None
    last_content = max((n for n, block in enumerate(blocks) if not isinstance(block, ToolCallBlock)), default=0)
    calls = [
        _call(block.tool_call_id, block.tool_name, _json(block.tool_kwargs))
        | ({"position": position} if position < last_content else {})
        for position, block in enumerate(blocks)
        if isinstance(block, ToolCallBlock)
    ]
    extras = {"additional_kwargs": kwargs, "llamaindex_role": given != role and given}
    name = tool_names.get(answered) or kwargs.get("name")
    said = _without_reasoning(text) if text and role == "assistant" else text
    return Message(
        role=role,
        content=content if said is None else said,
        name=name if isinstance(name, str) else None,
        tool_calls=calls or _provider_calls(kwargs.get("tool_calls")),
        tool_call_id=answered,
        temporary=is_temporary,
        **{key: value for key, value in extras.items() if value},
    )


def _block(block: ContentBlock) -> dict[str, Any]:
    if isinstance(block, TextBlock):
        return {"type": "text", "text": block.text}
    fields = _json(block.model_dump(exclude_none=True))
    return {"type": fields.pop("block_type"), **fields}


def _blocks(content: str | list[str | dict[str, Any]]) -> list[ContentBlock]:
    blocks: list[ContentBlock] = []
    reasoning = ""
    if isinstance(content, str):
        content = [content] if content else []
    for part in content:
        fields = {"type": "text", "text": part} if isinstance(part, str) else part
        kind = fields.get("type", "text")
        if kind == _REASONING:
            reasoning = fields["steps"]
        elif kind == "text":
            blocks.append(text_block(reasoning + fields["text"]))
        else:
            try:
                blocks.append(_BLOCK.validate_python({**_restored(fields), "block_type": kind}))
            except ValidationError:  # its file is gone, or another framework wrote it
                blocks.append(TextBlock(text=f"[{kind} not available]"))
    return blocks


def _without_reasoning(text: str) -> str | list[dict[str, Any]]:
    """Split a ReActAgent's reply into a block of steps and its answer, so that only the answer becomes a note."""
    start = text.find("\nAnswer: ", text.rfind("\nThought: ") + 1) if text.startswith("Thought: ") else -1
    if start < 0:
        return text
    start += len("\nAnswer: ")
    # A copy of recalled notes would outlive their being forgotten.
    steps = _MEMORY_OBSERVATION.sub(r"\1[not kept]", text[:start])
    return [{"type": _REASONING, "steps": steps}, {"type": "text", "text": text[start:]}]


def _call(id: str | None, name: str, args: object) -> dict[str, Any]:
    """A tool call in amem's form. With no id it takes the tool's name, by which such providers match its result."""
    return {"id": id or name, "name": name, "args": args} | ({} if id else {"anonymous": True})


def _provider_calls(calls: object) -> list[dict[str, Any]]:
    """The tool calls from `additional_kwargs` in amem's form, so that the window keeps each with its results."""
    if not isinstance(calls, list):
        return []
    neutral = []
    for call in calls:
        flat = {**call, **(call.get("function") or {})} if isinstance(call, dict) else {}
        found = {part: next((flat[key] for key in keys if flat.get(key)), None) for part, keys in _CALL_FIELDS.items()}
        if found["name"]:
            call = _call(found["id"], found["name"], found["args"] or {})
            neutral.append(call | {"position": None})  # it had no block
    return neutral


def _json(value: Any, levels_left: int = _DEEPEST) -> Any:
    """The value as JSON data. Objects become dicts, as in LlamaIndex's chat store, and bytes (signatures) base64."""
    if not levels_left:
        return None
    if isinstance(value, BaseModel):
        return _json(value.model_dump(), levels_left)
    if isinstance(value, bytes):
        return {_BYTES: base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {str(key): _json(item, levels_left - 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json(item, levels_left - 1) for item in value]
    if isinstance(value, float):
        return value
    return to_jsonable_python(value, fallback=_public_attributes)


def _public_attributes(value: object) -> object:
    attributes = {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
    if not attributes:
        logger.warning("A value of type %s has no JSON form, and is left out of the memory", type(value).__name__)
    return attributes or None


def _restored(value: Any) -> Any:
    if isinstance(value, dict):
        if value.keys() == {_BYTES}:
            return base64.b64decode(value[_BYTES])
        return {key: _restored(item) for key, item in value.items()}
    return [_restored(item) for item in value] if isinstance(value, list) else value
