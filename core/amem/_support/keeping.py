"""Reduces what the store would refuse to what it can keep."""

import math
from collections.abc import Mapping
from typing import Any

from amem._support import validation
from amem.errors import InvalidInputError

LEFT_OUT = "[left out: it could not be stored]"
# These leave room for JSON's escapes, which can make a text six times as long.
_LONGEST_CONTENT = validation.MAX_MESSAGE // 10
_LONGEST_VALUE = validation.MAX_MESSAGE // 100


def can_keep(fields: Mapping[str, Any]) -> bool:
    """Whether the store takes a message with these fields."""
    filled = {name: value for name, value in fields.items() if value}
    if all(isinstance(value, str) and len(value) <= _LONGEST_VALUE for value in filled.values()):
        return True  # as most are, and a long history is asked about on every turn
    try:
        validation.json_value(dict(fields), "a message", validation.MAX_MESSAGE)
    except InvalidInputError:
        return False
    return True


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
    return LEFT_OUT


def without_bulk(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of an oversized message, with the start of its text, and without its large attachments."""
    content = fields["content"]
    blocks = [content] if isinstance(content, str) else content
    room = _LONGEST_CONTENT // max(len(blocks), 1)
    kept = [_block_within(block, room) for block in blocks]
    calls = [call | {"args": _small(call["args"], {"arguments": LEFT_OUT})} for call in fields["tool_calls"]]
    others = {name: _small(value, None) for name, value in fields.items() if name not in ("content", "tool_calls")}
    return others | {"content": kept[0] if isinstance(content, str) else kept, "tool_calls": calls}


def _block_within(block: str | dict[str, Any], room: int) -> str | dict[str, Any]:
    if len(str(block)) <= room:
        return block
    if isinstance(block, str):
        return f"{block[:room]}\n{LEFT_OUT}"
    text = block.get("text")
    return {"type": "text", "text": _block_within(text, room) if isinstance(text, str) else LEFT_OUT}


def _small(value: Any, otherwise: Any) -> Any:
    return value if len(str(value)) <= _LONGEST_VALUE else otherwise
