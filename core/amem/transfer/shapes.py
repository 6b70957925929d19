"""Reads one JSON object as a note or as a message, in the shapes that people and frameworks write."""

import inspect
from collections.abc import Iterable
from datetime import datetime
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from amem._support.messages import ROLE_SYNONYMS, ROLES, Message
from amem._support.validation import Json, JsonObject, Name, parse
from amem.errors import InvalidInputError
from amem.extraction import writing
from amem.transfer.times import DateOrder, read_time

_TIME_FIELDS = (
    "at",
    "timestamp",
    "created_at",
    "createdat",
    "create_time",
    "created",
    "datetime",
    "date",
    "time",
    "ts",
)
_THREAD_FIELDS = ("thread", "thread_id", "threadid", "session_id", "sessionid", "conversation_id", "conversationid")
_NOTE_FIELDS = tuple(inspect.signature(writing.draft).parameters)
_KNOWN = {*_TIME_FIELDS, *_THREAD_FIELDS, *_NOTE_FIELDS, *Message.model_fields, "type", "messages", "turns"}
_NO_TEXT = 'a note needs a "text", and a message a "role" and its "content"'
_RESPONSES_ITEMS = ("function_call", "function_call_output")


def fields_of(value: dict[str, Any]) -> dict[str, Any]:
    """A copy with the known field names in lower case, and without those that are null."""
    fields: dict[str, Any] = {}
    for name, each in value.items():
        known = name.strip().lower()
        if known not in _KNOWN:
            fields[name] = each
        elif known in fields:
            raise InvalidInputError(f"it has the field {known!r} twice")
        elif each is not None:
            fields[known] = each
    return fields


def take_name(fields: dict[str, Any], names: Iterable[str]) -> str | None:
    """Remove the first of these fields that is filled in, and return it. Ids are often numbers."""
    for name in names:
        value = fields.pop(name, "")
        if not isinstance(value, str) or value.strip():
            return parse(Name, str(value) if type(value) is int else value, name).strip()
    return None


def take_thread(fields: dict[str, Any]) -> str | None:
    return take_name(fields, _THREAD_FIELDS)


def take_time(fields: dict[str, Any], order: DateOrder | None) -> datetime | None:
    if isinstance(fields.get("date"), str) and isinstance(fields.get("time"), str):
        fields["date"] = f"{fields['date']} {fields.pop('time')}"
    for name in _TIME_FIELDS:
        value = fields.pop(name, "")
        if str(value).strip():
            return read_time(value, order)
    return None


def from_pair(value: object) -> object:
    """Convert LangChain's [role, text] pair to a message dict. Any other value passes through."""
    match value:
        case [str(role), str(text)] if role.lower() in (*ROLES, *ROLE_SYNONYMS):
            return {"role": role, "content": text}
    return value


def messages_of(fields: dict[str, Any]) -> list[Any] | None:
    """The entries of an object that holds a conversation. None if the object is itself a note or a message."""
    if "text" in fields or "role" in fields:
        return None
    if isinstance(fields.get("messages"), list):
        return _with_system_and_reply(fields)
    return fields["turns"] if isinstance(fields.get("turns"), list) else None


def _with_system_and_reply(holder: dict[str, Any]) -> list[Any]:
    """A logged request's messages, with the system prompt and the reply that it keeps in separate fields."""
    system = [{"role": "system", "content": holder["system"]}] if holder.get("system") else []
    messages = [*system, *holder["messages"]]
    match holder.get("response"):
        case {"choices": [{"message": dict(reply)}, *_]} | ({"role": _} as reply):
            return [*messages, reply]
        case str(text) if text.strip():
            return [*messages, {"role": "assistant", "content": text}]
    return messages


def is_message(fields: dict[str, Any]) -> bool:
    if "text" in fields and "content" not in fields:
        return False
    return "role" in fields or "type" in fields


def note_arguments(fields: dict[str, Any], order: DateOrder | None) -> dict[str, Any]:
    """The arguments of `add`. Other fields become metadata, so that nothing in the file is lost."""
    if "text" not in fields:
        raise InvalidInputError(_NO_TEXT)
    arguments: dict[str, Any] = {"at": take_time(fields, order), "thread": take_thread(fields)}
    arguments |= {name: take_name(fields, [name]) for name in ("key", "speaker", "role", "project")}
    role = str(arguments["role"]).lower()
    if role in ROLES:
        arguments["role"] = role
    arguments |= {name: fields.pop(name) for name in _NOTE_FIELDS if name in fields}
    for name in fields:
        if meant := _misspelled(name):
            raise InvalidInputError(f"{name!r} is not a field of a note; write {meant!r}, or move it into metadata")
    if fields:
        arguments["metadata"] = fields | parse(JsonObject, arguments.get("metadata"), "metadata")
    return arguments


@lru_cache(maxsize=256)
def _misspelled(name: str) -> str | None:
    return next(iter(get_close_matches(name.lower(), _NOTE_FIELDS, n=1, cutoff=0.85)), None)


def read_message(fields: dict[str, Any], order: DateOrder | None) -> tuple[str | None, Message]:
    """The thread that the message names, if any, and the message."""
    fields = _from_responses(fields) if fields.get("type") in _RESPONSES_ITEMS else _from_langchain(fields)
    if "role" not in fields:
        raise InvalidInputError('a message needs a "role"')
    for name in ("parts", "blocks"):
        if not fields.get("content") and isinstance(fields.get(name), list):
            fields["content"] = fields.pop(name)
    if not any(name in fields for name in ("content", "tool_calls", "function_call", "refusal", "audio")):
        raise InvalidInputError(_NO_TEXT)
    thread, at = take_thread(fields), take_time(fields, order)
    extra = fields.get("additional_kwargs")
    if at is None and isinstance(extra, dict):
        at = take_time(fields_of(extra), order)
    fields |= {"id": take_name(fields, ["id"]), "name": take_name(fields, ["name", "speaker"])}
    fields.pop("self", None)  # Message could not take it as a keyword
    return thread, Message(**parse(Json, fields, "the message") | {"at": at})


def _from_responses(item: dict[str, Any]) -> dict[str, Any]:
    """Convert a tool call or a tool output item of OpenAI's Responses API to a message's fields."""
    del item["type"]
    call_id = item.pop("call_id", None)
    if "output" in item:
        return {"role": "tool", "tool_call_id": call_id, "content": item.pop("output"), **item}
    function = {"name": item.pop("name", None), "arguments": item.pop("arguments", None)}
    return {"role": "assistant", "tool_calls": [{"id": call_id, "function": function}], **item}


def _from_langchain(fields: dict[str, Any]) -> dict[str, Any]:
    """Convert LangChain's `dumpd`, `messages_to_dict` or `model_dump` to a message's fields. Others pass through."""
    path = fields.get("id")
    if "lc" in fields and isinstance(fields.get("kwargs"), dict) and isinstance(path, list):
        fields = {"type": str(path[-1]) if path else "", **fields_of(fields["kwargs"])}
    elif "role" not in fields and isinstance(fields.get("data"), dict):
        inner = fields_of(fields.pop("data"))
        fields |= inner
    if "role" in fields and fields.get("type") not in ("message", "chat", "ChatMessageChunk"):
        return fields
    kind = fields.pop("type", None)
    if isinstance(kind, str):
        fields.setdefault("role", kind.lower().removesuffix("chunk").removesuffix("message"))
    extra = fields.get("additional_kwargs")
    if isinstance(extra, dict) and not fields.get("tool_calls"):
        fields["tool_calls"] = extra.pop("tool_calls", None)  # where LangChain kept them before 0.2
    calls = fields.get("tool_calls")
    if isinstance(calls, list):
        for call in calls:
            if isinstance(call, dict) and call.get("type") == "tool_call":
                del call["type"]
    return {name: value for name, value in fields.items() if value or name in ("content", "role", "id")}
