"""A conversation of ChatGPT's export: a tree of messages, most of which the user never saw."""

import json
import re
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import Field

from amem._support import validation
from amem.storage.rows import digest
from amem.transfer.accounts.parts import Part, Shape, branch, said, shaped, time_of
from amem.transfer.times import DateOrder

_SPOKEN_CONTENT = ("text", "multimodal_text", "code")
# The app draws citations and names between private-use characters: start, kind, separator, arguments, end.
_WIDGET = re.compile("\ue200([^\ue200-\ue202]*)\ue202?([^\ue200\ue201]*)\ue201|[\ue203\ue204\ue206]")


class _Author(Shape):
    role: str


class _Content(Shape):
    content_type: str = "text"
    parts: list[Any] = Field(default_factory=list)
    text: Any = None


class _Message(Shape):
    author: _Author
    content: _Content = _Content()
    create_time: Any = None
    recipient: str = "all"
    channel: str = "final"
    metadata: dict[str, Any] = Field(default_factory=dict)


class _Node(Shape):
    parent: str | None = None
    message: _Message | None = None


class _Conversation(Shape):
    id: str = ""
    conversation_id: str = ""
    title: str = ""
    create_time: Any = None
    current_node: str = ""
    mapping: dict[str, _Node] = Field(default_factory=dict)


def read(record: object, order: DateOrder | None) -> Part:
    conversation = shaped(_Conversation, record)
    nodes = conversation.mapping
    if not nodes:
        return Part()
    ids = branch({id: node.parent for id, node in nodes.items()}, _leaf(conversation, order))
    thread = conversation.conversation_id or conversation.id or digest(ids[0], str(conversation.create_time))
    part = Part(thread=validation.name(thread, "its id"))
    at = time_of(conversation.create_time, order)
    for id in ids:
        message = nodes[id].message
        if message is None or not _was_shown(message):
            continue
        at = time_of(message.create_time, order) or at
        role, text = message.author.role, _text(message.content)
        if role == "assistant":
            text = _WIDGET.sub(_as_drawn, text)
        if text.strip():
            part.messages.append(said(id=id, role=role, text=text, at=at, title=conversation.title, source="chatgpt"))
    return part


def _leaf(conversation: _Conversation, order: DateOrder | None) -> str:
    """The message on the user's screen. Where the export does not say, it is the latest with no reply."""
    nodes = conversation.mapping
    if conversation.current_node in nodes:
        return conversation.current_node

    def written(id: str) -> float:
        message = nodes[id].message
        at: datetime | None = time_of(message.create_time, order) if message else None
        return at.timestamp() if at else 0.0

    answered = {node.parent for node in nodes.values()}
    leaves = [id for id in nodes if id not in answered] or list(nodes)
    return max(reversed(leaves), key=written)


def _was_shown(message: _Message) -> bool:
    return (
        message.author.role in ("user", "assistant")
        and message.content.content_type in _SPOKEN_CONTENT
        and message.recipient == "all"  # any other is a tool
        and message.channel != "analysis"
        and not message.metadata.get("is_visually_hidden_from_conversation")
    )


def _text(content: _Content) -> str:
    """A part is a text, a transcription of speech, or a pointer to a file."""
    texts = [part.get("text") if isinstance(part, dict) else part for part in content.parts] or [content.text]
    return "\n".join(text for text in texts if isinstance(text, str) and text)


def _as_drawn(widget: re.Match[str]) -> str:
    """An entity stands for its name in the sentence. Citations and the rest point to what the export leaves out."""
    if (widget[1] or "").endswith("entity"):
        with suppress(ValueError, LookupError, TypeError):
            return str(json.loads(widget[2])[1])
    return ""
