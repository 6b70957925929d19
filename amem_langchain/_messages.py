"""Converts LangChain's messages to amem's, and back."""

import hashlib
import json
import logging
import threading
from collections.abc import Hashable, Sequence
from copy import copy
from typing import Any, TypeVar

from cachetools import LRUCache
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, convert_to_messages
from pydantic import PrivateAttr
from pydantic_core import PydanticSerializationError, to_json

from amem import Context, InvalidInputError, Message
from amem.adapters import TEMPORARY

M = TypeVar("M", bound=BaseMessage)

#: LangChain's key in `additional_kwargs` for a message that middleware wrote and nobody said.
SOURCE = "lc_source"
#: The values of the `TEMPORARY` mark. It is tentative while a later adapter in the same graph may still store the chat.
TENTATIVE, FINAL = "tentative", "final"
GIVEN_ID = "amem-"
_ROLES = ("human", "ai", "system", "tool", "function", "user", "assistant", "developer")
#: Stores hold ids that were made from these fields in this order, so the list must never change.
_HASHED_FIELDS = ("role", "content", "id", "name", "at", "metadata", "tool_calls", "tool_call_id", "transient")

logger = logging.getLogger("amem")


class _Positioned(Message):
    """A message that knows its position in the history, as does the copy that the core makes when it cuts one."""

    _position: int = PrivateAttr(0)


#: Each recent conversation's converted messages, with what each was made from, so a step converts only what is new.
_converted: LRUCache[Hashable, list[tuple[dict[str, Any], Message]]] = LRUCache(128)
_converted_lock = threading.Lock()


class History:
    """A framework's messages (`originals`), and the same as the core takes them (`messages`).

    Args:
        messages: Message objects, or the dicts, tuples and strings that stand for them.
        conversation: Names the conversation, if its history comes again on each step.
        repeatable: Give every message without an id one that is the same whenever this history is given.
        strict: Refuse an invalid field. In a graph's run it is left out, since a checkpoint would bring it back.
    """

    def __init__(
        self, messages: Any, conversation: Hashable = None, *, repeatable: bool = False, strict: bool = False
    ) -> None:
        self.originals = _normalized(messages)
        with _converted_lock:
            known = _converted.get(conversation, [])
        converted: list[tuple[dict[str, Any], Message]] = []
        for position, original in enumerate(self.originals):
            source, message = known[position] if position < len(known) else ({}, None)
            if source.get("id") != original.id:  # LangGraph gives a history that a client resends new ids
                source = source | {"id": original.id}
            if message is None or source != vars(original):
                source, message = _source(original), _positioned(original, position, strict=strict)
            elif message.id != original.id:
                message = message.model_copy(update={"id": original.id})
            converted.append((source, message))
        if conversation is not None:
            with _converted_lock:
                _converted[conversation] = converted
        self.messages = [message for _, message in converted]
        #: The positions of the user's messages.
        self.asked = [n for n, message in enumerate(self.messages) if message.role == "user" and not message.transient]
        # The core recognizes a resent history by its turns, and one turn is too little to go by.
        if repeatable or len(self.asked) < 2:
            self.messages = _with_ids(self.messages)

    @property
    def question(self) -> str:
        return self.messages[self.asked[-1]].text if self.asked else ""

    @property
    def turn_start(self) -> int:
        """The position of the latest user message, or of the first if several stand in a row."""
        start = self.asked[-1] if self.asked else 0
        while start and self.messages[start - 1].role == "user" and not self.messages[start - 1].transient:
            start -= 1
        return start

    def change(self, position: int, **fields: Any) -> None:
        """Change how a message is stored. The model still gets the original."""
        self.messages[position] = self.messages[position].model_copy(update=fields)

    def shown(self, context: Context) -> dict[int, BaseMessage]:
        """The system messages and the window as LangChain messages, by position. Those that changed are copies."""
        additions = dict(context.additions)
        shown = {n: self.originals[n] for n, message in enumerate(self.messages) if message.role == "system"}
        positions = {id(message): n for n, message in enumerate(self.messages)}
        for index, message in enumerate(context.window):
            position = positions.get(id(message))
            if position is not None:
                shown[position] = self.originals[position]
            elif isinstance(message, _Positioned):
                position = message._position
                given, original = self.messages[position], self.originals[position]
                is_whole = (message.content, message.tool_calls) == (given.content, given.tool_calls)
                shown[position] = original if is_whole else _shortened(original, message)
            if position is not None and index in additions:
                shown[position] = extended(shown[position], after=additions[index])
        return dict(sorted(shown.items()))


def extended(message: M, *, before: str = "", after: str = "") -> M:
    """The message with amem's text around its own."""
    if not before and not after:
        return message
    if isinstance(message.content, str):
        return message.model_copy(update={"content": paragraphs(before, message.content, after)})
    first, last = ([{"type": "text", "text": text}] if text else [] for text in (before, after))
    return message.model_copy(update={"content": [*first, *message.content, *last]})


def give_ids(messages: list[Any]) -> None:
    """Give each message without an id one that is the same on every run, in place.

    deepagents' checkpoint keeps a string or a pair input without an id. If middleware replaced such a message, the
    checkpoint has both versions, and the later one takes the place of the first.
    """
    by_id: dict[str, BaseMessage] = {}
    for message in messages:
        by_id[message.id or GIVEN_ID + digest(next(reversed(by_id), ""), message.text)] = message
    for id, message in by_id.items():
        if message.id is None:
            message.id = id
    if len(by_id) < len(messages):
        messages[:] = by_id.values()


def as_langchain(message: Message) -> BaseMessage:
    """Convert a stored message to a LangChain message."""
    fields: dict[str, Any] = {"content": message.content, "id": message.id, "name": message.name}
    fields["additional_kwargs"] = {TEMPORARY: FINAL} if message.temporary else {}
    if message.role != "assistant":
        answers = {"tool_call_id": message.tool_call_id or ""} if message.role == "tool" else {}
        return convert_to_messages([{"role": message.role, **fields, **answers}])[0]
    calls = [{key: call[key] for key in ("id", "name", "args")} for call in message.tool_calls]
    valid, invalid = ([call for call in calls if isinstance(call["args"], kind)] for kind in (dict, str))
    return AIMessage(**fields, tool_calls=valid, invalid_tool_calls=invalid)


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


def _source(message: BaseMessage) -> dict[str, Any]:
    """A copy of the message's fields, to detect later whether middleware has changed them in place."""
    return {name: copy(value) for name, value in vars(message).items()}


def _positioned(message: BaseMessage, position: int, *, strict: bool) -> _Positioned:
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
        "transient": SOURCE in extras and role != "tool",  # a stored call needs its result
        "delegated": extras.get("delegated") is True and role in ("human", "user"),
        "temporary": TEMPORARY in extras,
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


def _with_ids(messages: list[Message]) -> list[Message]:
    """The messages, with each missing id set to a hash of that message and those before it. System ones get none."""
    if all(message.id for message in messages):
        return messages
    identified, so_far = [], ""
    for message in messages:
        if message.role != "system":  # a system message may change from one request to the next
            so_far = digest(so_far, repr({name: getattr(message, name) for name in _HASHED_FIELDS} | {"id": None}))
            message = message if message.id else message.model_copy(update={"id": so_far})
        identified.append(message)
    return identified


def _shortened(original: BaseMessage, cut: Message) -> BaseMessage:
    changes: dict[str, Any] = {"content": cut.content}
    if isinstance(original, AIMessage):
        calls = zip(original.tool_calls, cut.tool_calls, strict=False)
        changes["tool_calls"] = [{**call, "args": shorter["args"]} for call, shorter in calls]
    return original.model_copy(update=changes)
