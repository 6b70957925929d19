"""What Claude asks of a prompt that changes from turn to turn: a cache breakpoint before the change, and no thinking
block after one."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage

from amem import Message
from amem_langchain._messages import digest

_MOST_BREAKPOINTS = 4
# The cache is searched only 20 blocks back from a breakpoint. After a long turn, the one before it still finds a hit.
_MOST_TURNS_MARKED = 2
#: In the `response_metadata` of a reply with signed thinking: a hash of the prompt that produced it.
_PROMPT = "amem_prompt"


def with_breakpoints(request: ModelRequest[Any]) -> ModelRequest[Any]:
    """If the request is cached, now or by a later middleware, mark the end of the turns that will not change.

    The cache is written only at a breakpoint. The usual one follows the recalled notes, which the next turn lacks.
    """
    if not any(kind.__name__ == "ChatAnthropic" for kind in type(request.model).__mro__):
        return request
    given = {field.name: getattr(request, field.name) for field in fields(request)}
    settings = {**getattr(request.model, "model_kwargs", {}), **request.model_settings}
    if not settings.get("cache_control"):
        return _NotYetCached(**given)
    free = min(_MOST_BREAKPOINTS - _breakpoints(request), _MOST_TURNS_MARKED)
    messages = list(request.messages)
    for position in _turn_ends(messages)[: max(free, 0)]:
        messages[position] = _marked(messages[position], settings["cache_control"])
    return ModelRequest(**given).override(messages=messages)


class _NotYetCached(ModelRequest[Any]):
    """Watches for the caching middleware. A breakpoint set before it could have the wrong lifetime, or be a fifth."""

    def override(self, **overrides: Any) -> ModelRequest[Any]:
        return with_breakpoints(super().override(**overrides))


def note_prompt(request: ModelRequest[Any], replies: Sequence[BaseMessage]) -> None:
    """The hash goes into the checkpoint with the reply, for a process that resumes the turn."""
    for reply in replies:
        if isinstance(reply, AIMessage) and _neutral(reply).has_signed_thinking:
            reply.response_metadata[_PROMPT] = _prompt_hash(request, len(request.messages))


def without_stale_thinking(request: ModelRequest[Any]) -> ModelRequest[Any]:
    """Leave out the thinking up to the last reply whose prompt is no longer what stands before it."""
    stale = [
        position
        for position, message in enumerate(request.messages)
        if _PROMPT in message.response_metadata
        and _neutral(message).has_signed_thinking
        and message.response_metadata[_PROMPT] != _prompt_hash(request, position)
    ]
    if not stale:
        return request
    messages = list(request.messages)
    for position, message in enumerate(messages[: stale[-1] + 1]):
        if isinstance(message, AIMessage):
            content = _neutral(message).without_signed_thinking().content
            messages[position] = message.model_copy(update={"content": content})
    return request.override(messages=messages)


def _neutral(message: BaseMessage) -> Message:
    return Message.model_construct(role="assistant", content=message.content)


def _prompt_hash(request: ModelRequest[Any], end: int) -> str:
    system = request.system_message.text if request.system_message else ""
    texts = [system, *(message.text for message in request.messages[:end])]
    return digest(*("".join(text.split()) for text in texts))  # a breakpoint drops a message's blank blocks


def _breakpoints(request: ModelRequest[Any]) -> int:
    """Those that the request has, with the one that `cache_control` puts at its end."""
    messages = filter(None, [request.system_message, *request.messages])
    blocks = [block for message in messages if isinstance(message.content, list) for block in message.content]
    tools = [tool if isinstance(tool, dict) else tool.extras for tool in request.tools]
    return 1 + sum(isinstance(part, dict) and "cache_control" in part for part in [*blocks, *tools])


def _turn_ends(messages: Sequence[AnyMessage]) -> list[int]:
    """The position of the last message that can take a breakpoint in each earlier turn, newest first."""
    ends = []
    is_wanted = False
    for position in reversed(range(len(messages))):
        message = messages[position]
        if isinstance(message, HumanMessage):
            is_wanted = True
        elif is_wanted and message.type in ("ai", "tool") and _is_plain_text(message):
            ends.append(position)
            is_wanted = False
    return ends


def _is_plain_text(message: AnyMessage) -> bool:
    blocks = message.content if isinstance(message.content, list) else []
    has_others = any(isinstance(block, dict) and block.get("type") != "text" for block in blocks)
    return bool(message.text.strip()) and not has_others


def _marked(message: AnyMessage, cache_control: dict[str, Any]) -> AnyMessage:
    parts = message.content if isinstance(message.content, list) else [message.content]
    blocks = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    blocks = [block for block in blocks if block["text"].strip()]  # the client drops empty ones
    blocks[-1] = blocks[-1] | {"cache_control": cache_control}
    # The client would rebuild the blocks of a message that is labeled as standard content, without the breakpoint.
    metadata = {name: value for name, value in message.response_metadata.items() if name != "output_version"}
    return message.model_copy(update={"content": blocks, "response_metadata": metadata})
