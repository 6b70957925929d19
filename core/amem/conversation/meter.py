"""What a message costs in a prompt, and how to cut messages that cost too much."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from amem._support.messages import Message, as_json, block_text
from amem._support.ports import TokenCounter
from amem.text.tokens import largest_fitting

#: The role and the separators that chat formats put around each message.
MESSAGE_OVERHEAD = 4
_MEDIA = ("image", "audio", "video", "file", "document")
_CUT = "\n[… {:,} characters cut …]\n"
_MOST_CHARACTERS_PER_TOKEN = 16
# A list that is cut keeps a few items however small the room, and one more for every few characters allowed.
_FEWEST_ITEMS = 10
_CHARACTERS_PER_ITEM = 4
# The names of the fields in which providers keep a model's reasoning encrypted. The model does not read those as text.
_OPAQUE_FIELDS = ("signature", "encrypted")
# Claude's search results are encrypted too, but the model reads them, and they are billed on every later turn.
_CHARACTERS_PER_ENCRYPTED_TOKEN = 4
_ARGUMENT_FIELDS = ("input", "args", "arguments")


@dataclass(frozen=True)
class Meter:
    count: TokenCounter
    #: Providers bill an image by its size in pixels, not by the length of its encoding.
    media_tokens: int

    def message(self, message: Message) -> int:
        blocks = [message.content] if isinstance(message.content, str) else message.content
        calls = [[call["id"], call["name"], call["args"]] for call in message.tool_calls]
        extras = {name: value for name, value in (message.model_extra or {}).items() if value}
        others = filter(None, (calls, _readable(extras), message.name, message.tool_call_id))
        return MESSAGE_OVERHEAD + sum(map(self._block, blocks)) + sum(map(self.json, others))

    def json(self, value: object) -> int:
        return self.count(value if isinstance(value, str) else json.dumps(as_json(value), ensure_ascii=False))

    def cut(self, messages: Sequence[Message], budget: int) -> list[Message] | None:
        """The messages with their longest texts cut in the middle, visibly, so that they fit. None if they cannot."""

        def fits(length: int) -> bool:
            return sum(self.message(_cut_message(message, length)) for message in messages) <= budget

        length = largest_fitting(budget * _MOST_CHARACTERS_PER_TOKEN, fits)
        return None if length is None else [_cut_message(message, length) for message in messages]

    def uncuttable(self, messages: Sequence[Message]) -> int:
        """What the messages cost with their texts cut as far as can be."""
        return sum(self.message(_cut_message(message, 0)) for message in messages)

    def _block(self, block: str | dict[str, Any]) -> int:
        text = block_text(block)
        if text is not None:
            return self.count(text)
        assert isinstance(block, dict)
        is_media = any(kind in str(block.get("type") or list(block)) for kind in _MEDIA)
        if is_media:
            return self.media_tokens
        return self.json(_readable(block)) + _search_result_characters(block) // _CHARACTERS_PER_ENCRYPTED_TOKEN


def _search_result_characters(value: Any) -> int:
    if isinstance(value, dict):
        own = value.get("encrypted_content") if value.get("type") == "web_search_result" else None
        return len(own) if isinstance(own, str) else _search_result_characters(list(value.values()))
    return sum(map(_search_result_characters, value)) if isinstance(value, list) else 0


def _readable(value: Any) -> Any:
    """`value` without its signatures. A tool's arguments are text, whatever they are called."""
    if isinstance(value, list):
        return [_readable(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "redacted_thinking":
        return {}
    return {
        name: item if name in _ARGUMENT_FIELDS else _readable(item)
        for name, item in value.items()
        if not any(word in str(name).lower() for word in _OPAQUE_FIELDS)
    }


def _cut_message(message: Message, length: int) -> Message:
    content = (
        _cut_strings(message.content, length)
        if isinstance(message.content, str)
        else [_cut_block(block, length) for block in message.content]
    )
    calls = [{**call, "args": _cut_strings(call["args"], length)} for call in message.tool_calls]
    if content == message.content and calls == message.tool_calls:
        return message
    return message.model_copy(update={"content": content, "tool_calls": calls})


def _cut_block(block: str | dict[str, Any], length: int) -> Any:
    if isinstance(block, str):
        return _cut_strings(block, length)
    text = block_text(block)
    if text is not None:
        return {**block, "text": _cut_strings(text, length)}
    if block.get("type") == "tool_use" and "input" in block:  # Anthropic repeats a call's arguments here
        return {**block, "input": _cut_strings(block["input"], length)}
    return block


def _cut_strings(value: Any, length: int) -> Any:
    """Tool arguments stay valid JSON: long strings and lists in them are cut, each by itself."""
    if isinstance(value, dict):
        return {key: _cut_strings(item, length) for key, item in value.items()}
    if isinstance(value, list):
        most = _FEWEST_ITEMS + length // _CHARACTERS_PER_ITEM
        rest = [f"[… {len(value) - most:,} items cut …]"] if len(value) > most else []
        return [_cut_strings(item, length) for item in value[:most]] + rest
    if not isinstance(value, str) or len(value) <= length + len(_CUT):
        return value
    tail = length // 3  # a question often comes after the text that it is about
    return value[: length - tail] + _CUT.format(len(value) - length) + value[len(value) - tail :]
