"""Adapts a prompt that changes on each turn to providers' prompt caching, signed thinking and server-side history."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import fields
from functools import lru_cache
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage

from amem import Message

_MOST_BREAKPOINTS = 4
# The cache is searched only 20 blocks back from a breakpoint. After a long turn, the one before it still finds a hit.
_MOST_TURNS_MARKED = 2
#: In the `response_metadata` of a reply with signed thinking: a hash of the prompt that produced it.
_PROMPT = "amem_prompt"


def without_response_ids(messages: Iterable[BaseMessage]) -> list[BaseMessage]:
    """The messages without OpenAI's response ids, so that the whole prompt is sent each time.

    With `use_previous_response_id`, ChatOpenAI sends only what follows a reply's id, and the server keeps the rest. The
    server's copy would hold every earlier recall and all forgotten text.
    """
    return [
        _without_metadata(message, "id") if str(message.response_metadata.get("id")).startswith("resp_") else message
        for message in messages
    ]


def with_breakpoints(request: ModelRequest[Any]) -> ModelRequest[Any]:
    """Add cache breakpoints at the ends of finished turns, if the request is cached now or by a later middleware.

    The cache is written only at a breakpoint. The usual one follows the recalled notes, which the next turn lacks.
    """
    model, clients = request.model, {kind.__name__ for kind in type(request.model).__mro__}
    is_converse = "ChatBedrockConverse" in clients or getattr(model, "beta_use_converse_api", False)
    # For Claude on Converse, the client sets such a breakpoint itself.
    is_nova = is_converse and "nova" in str(getattr(model, "base_model_id", None) or getattr(model, "model_id", ""))
    if not is_nova and (is_converse or clients.isdisjoint({"ChatAnthropic", "ChatBedrock"})):
        return request
    given = {field.name: getattr(request, field.name) for field in fields(request)}
    control = {**(getattr(model, "model_kwargs", None) or {}), **request.model_settings}.get("cache_control")
    if not control:
        return _NotYetCached(**given)
    if "ChatBedrock" in clients and not is_converse:
        # This client drops a block's lifetime, and Bedrock refuses a longer one after it.
        given["model_settings"] = request.model_settings | {"cache_control": {"type": "ephemeral"}}
    free = min(_MOST_BREAKPOINTS - _breakpoints(request), _MOST_TURNS_MARKED)
    messages = list(request.messages)
    for position in _turn_ends(messages, ("ai",) if is_nova else ("ai", "tool"))[: max(free, 0)]:
        parts = messages[position].content
        texts = [parts] if isinstance(parts, str) else parts
        blocks = [{"type": "text", "text": part} if isinstance(part, str) else part for part in texts]
        blocks = [block for block in blocks if block["text"].strip()]  # the clients drop empty ones
        marked = (
            [blocks[-1], {"cachePoint": {"type": "default"}}] if is_nova else [blocks[-1] | {"cache_control": control}]
        )
        # The client would rebuild the blocks of a message that is labeled as standard content, without the breakpoint.
        plain = _without_metadata(messages[position], "output_version")
        messages[position] = plain.model_copy(update={"content": [*blocks[:-1], *marked]})
    return ModelRequest(**given).override(messages=messages)


class _NotYetCached(ModelRequest[Any]):
    """A request that gets its cache breakpoints once a later middleware turns caching on.

    A breakpoint that is set earlier could have the wrong lifetime, or exceed the provider's limit of four.
    """

    def override(self, **overrides: Any) -> ModelRequest[Any]:
        return with_breakpoints(super().override(**overrides))


def note_prompt(prompt: Sequence[BaseMessage], replies: Sequence[BaseMessage]) -> None:
    """Save the prompt's hash in each reply with signed thinking, so that a process that resumes the turn has it too."""
    for reply in replies:
        if isinstance(reply, AIMessage) and _neutral(reply).has_signed_thinking:
            reply.response_metadata[_PROMPT] = _prefix_hashes(prompt)[-1]


def without_stale_thinking(prompt: list[BaseMessage]) -> list[BaseMessage]:
    """The prompt without signed thinking, up to and including the last reply whose own prompt has since changed."""
    signed = [
        n for n, each in enumerate(prompt) if _PROMPT in each.response_metadata and _neutral(each).has_signed_thinking
    ]
    hashes = _prefix_hashes(prompt) if signed else []
    last_stale = max((n for n in signed if prompt[n].response_metadata[_PROMPT] != hashes[n]), default=-1)
    return [
        message.model_copy(update={"content": _neutral(message).without_signed_thinking().content})
        if position <= last_stale and isinstance(message, AIMessage)
        else message
        for position, message in enumerate(prompt)
    ]


def _neutral(message: BaseMessage) -> Message:
    return Message.model_construct(role="assistant", content=message.content)


def _without_metadata(message: Any, key: str) -> Any:
    kept = {name: value for name, value in message.response_metadata.items() if name != key}
    return message.model_copy(update={"response_metadata": kept})


def _prefix_hashes(prompt: Sequence[BaseMessage]) -> list[str]:
    """For each position, a hash of the texts before it."""
    running, hashes = hashlib.sha256(), [""]
    for message in prompt:
        running.update(_text_hash(message.content if isinstance(message.content, str) else str(message.text)))
        hashes.append(running.hexdigest()[:32])
    return hashes


@lru_cache(2048)
def _text_hash(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()


def _breakpoints(request: ModelRequest[Any]) -> int:
    """Count the request's cache breakpoints, including the one that `cache_control` puts at its end."""
    messages = filter(None, [request.system_message, *request.messages])
    blocks = [block for message in messages if isinstance(message.content, list) for block in message.content]
    tools = [tool if isinstance(tool, dict) else tool.extras for tool in request.tools]
    marks = {"cache_control", "cachePoint"}
    return 1 + sum(isinstance(part, dict) and not marks.isdisjoint(part) for part in [*blocks, *tools])


def _turn_ends(messages: Sequence[AnyMessage], types: Sequence[str]) -> list[int]:
    """The position of the last message of plain text in each of the latest finished turns, newest first."""
    ends: list[int] = []
    is_wanted = False
    for position in reversed(range(len(messages))):
        message = messages[position]
        if isinstance(message, HumanMessage):
            is_wanted = len(ends) < _MOST_TURNS_MARKED
        elif is_wanted and message.type in types and message.text.strip():
            blocks = message.content if isinstance(message.content, list) else []
            if all(isinstance(block, str) or block.get("type") == "text" for block in blocks):
                ends.append(position)
                is_wanted = False
    return ends
