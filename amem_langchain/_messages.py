"""LangChain's messages as amem's, and back."""

import hashlib
import json
import logging
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, convert_to_messages
from pydantic import PrivateAttr
from pydantic_core import PydanticSerializationError, to_json

from amem import Context, InvalidInputError, Message

M = TypeVar("M", bound=BaseMessage)

#: In `additional_kwargs`, marks a message that middleware wrote and nobody said.
SOURCE = "lc_source"
_UNSPOKEN = ("summarization", "amem")
_ROLES = ("human", "ai", "system", "tool", "function", "user", "assistant", "developer")
#: Stores hold ids that were made from these fields in this order, so the list must never change.
_HASHED_FIELDS = ("role", "content", "id", "name", "at", "metadata", "tool_calls", "tool_call_id", "transient")

logger = logging.getLogger("amem")


class _Positioned(Message):
    """Knows its position in the history, as does the copy that the core makes when it cuts a message."""

    _position: int = PrivateAttr(0)


class History:
    """A framework's messages, and the same as the core takes them.

    Args:
        messages: Message objects, or the dicts, tuples and strings that stand for them.
        state: The graph's own messages, if `messages` is a request that other middleware may have changed. What is
            not among them is shown and never stored.
        repeatable: Give every message without an id one that is the same whenever this history is given.
        strict: Refuse an invalid field. In a graph's run it is left out, since a checkpoint would bring it back.
    """

    def __init__(
        self,
        messages: Any,
        *,
        state: Iterable[BaseMessage] | None = None,
        repeatable: bool = False,
        strict: bool = False,
    ) -> None:
        self._originals = _normalized(messages)
        kept = None if state is None else {message.id: message for message in state}
        self.messages: list[Message] = []
        for position, original in enumerate(self._originals):
            in_state = kept is None or kept.get(original.id) is original or kept.get(original.id) == original
            self.messages.append(_positioned(original, position, transient=not in_state, strict=strict))
        # The core recognizes a resent history by its turns, and one turn is too little to go by.
        if repeatable or sum(message.role == "user" for message in self.messages) < 2:
            self.messages = _with_ids(self.messages)

    def change(self, position: int, **fields: Any) -> None:
        """Change how a message is stored. The model still gets the original."""
        self.messages[position] = self.messages[position].model_copy(update=fields)

    def shown(self, context: Context) -> list[BaseMessage]:
        """The framework's own objects for the system messages and the window, with copies only for what changed."""
        additions = dict(context.additions)
        staying = {
            message._position: (message, additions.get(position))
            for position, message in enumerate(context.window)
            if isinstance(message, _Positioned)
        }
        shown = []
        for position, (original, given) in enumerate(zip(self._originals, self.messages, strict=True)):
            if given.role == "system":
                shown.append(original)
            elif position in staying:
                message, addition = staying[position]
                is_whole = (message.content, message.tool_calls) == (given.content, given.tool_calls)
                kept = original if is_whole else _shortened(original, message)
                shown.append(extended(kept, addition) if addition else kept)
        return shown


def extended(message: M, text: str) -> M:
    if isinstance(message.content, str):
        return message.model_copy(update={"content": paragraphs(message.content, text)})
    return message.model_copy(update={"content": [*message.content, {"type": "text", "text": text}]})


def keepable(messages: Sequence[Message]) -> list[Message]:
    kept = [message.keepable() for message in messages]
    if any(new is not old for new, old in zip(kept, messages, strict=True)):
        logger.warning("Part of a message is too large or is not JSON, and is left out of the memory")
    return kept


def as_langchain(message: Message) -> BaseMessage:
    """For messages that were read from the store."""
    fields = {"role": message.role, "content": message.content, "id": message.id, "name": message.name}
    if message.role == "tool":
        fields["tool_call_id"] = message.tool_call_id or ""
    calls = [{key: call[key] for key in ("id", "name", "args")} for call in message.tool_calls]
    (converted,) = convert_to_messages([fields])
    if isinstance(converted, AIMessage):
        return AIMessage(
            content=converted.content,
            id=converted.id,
            name=converted.name,
            tool_calls=[call for call in calls if isinstance(call["args"], dict)],
            invalid_tool_calls=[call for call in calls if isinstance(call["args"], str)],
        )
    return converted


def as_text(value: object, what: str) -> str:
    """A chain's input or a step's result as text. Structured values become JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, BaseMessage):
        return str(value.text)
    if isinstance(value, Document):
        return value.page_content
    try:
        return json.dumps(json.loads(to_json(value)), ensure_ascii=False)
    except PydanticSerializationError:
        raise InvalidInputError(f"{what} must be text or JSON, not {type(value).__name__}") from None


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _normalized(messages: Any) -> list[BaseMessage]:
    if not isinstance(messages, Sequence) or isinstance(messages, str):
        raise InvalidInputError(f"the messages must be a list, not {type(messages).__name__}")
    try:
        return convert_to_messages(messages)
    except (ValueError, NotImplementedError, KeyError, TypeError):  # LangChain's error quotes the message
        raise InvalidInputError(
            "each message must be a LangChain message, a (role, text) pair, or a dict with role and content"
        ) from None


def _positioned(message: BaseMessage, position: int, *, transient: bool, strict: bool) -> _Positioned:
    role, name = message.role if isinstance(message, ChatMessage) else message.type, message.name
    role = role.removesuffix("MessageChunk").lower()
    if role not in _ROLES and isinstance(message, ChatMessage):
        role, name = "user", name or message.role
    # A call with broken arguments gets a result too, and the two must stay together.
    calls = [*message.tool_calls, *message.invalid_tool_calls] if isinstance(message, AIMessage) else []
    extras = message.additional_kwargs
    fields: dict[str, Any] = {
        "content": message.content,
        "id": message.id,
        "name": name,
        "at": extras.get("at"),
        "metadata": extras.get("metadata") or {},
        "tool_calls": [{"id": call["id"], "name": call["name"] or "", "args": call["args"]} for call in calls],
        "tool_call_id": getattr(message, "tool_call_id", None),
        "transient": transient or extras.get(SOURCE) in _UNSPOKEN,
        "delegated": extras.get("delegated") is True and role in ("human", "user"),
    }
    try:
        positioned = _Positioned(role=role, **fields)
    except InvalidInputError:
        if strict:
            raise
        if not _is_valid("tool_calls", fields["tool_calls"]):  # their results need them
            fields["tool_calls"] = [call | {"args": {}} for call in fields["tool_calls"]]
        positioned = _Positioned(role=role, **{key: value for key, value in fields.items() if _is_valid(key, value)})
    positioned._position = position
    return positioned


def _is_valid(field: str, value: object) -> bool:
    try:
        Message(role="user", **{field: value})
    except InvalidInputError as error:
        logger.warning("Part of a message is left out of the memory: %s", error)
        return False
    return True


def _with_ids(messages: Sequence[Message]) -> list[Message]:
    """Each missing id stands for the message and all that was said before it."""
    if all(message.id for message in messages):
        return list(messages)
    identified, so_far = [], ""
    for message in messages:
        if message.role != "system":  # a system message may change from one request to the next
            fields = {name: getattr(message, name) for name in _HASHED_FIELDS} | {"id": None}
            so_far = digest(so_far, repr(fields))
            message = message if message.id else message.model_copy(update={"id": so_far})
        identified.append(message)
    return identified


def _shortened(original: BaseMessage, cut: Message) -> BaseMessage:
    changes: dict[str, Any] = {"content": cut.content}
    if isinstance(original, AIMessage):
        calls = zip(original.tool_calls, cut.tool_calls, strict=False)
        changes["tool_calls"] = [{**call, "args": shorter["args"]} for call, shorter in calls]
    return original.model_copy(update=changes)
