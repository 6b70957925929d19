"""Who is using a memory just now. LlamaIndex does not tell a memory, so this follows its spans and workflow context."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent, ReActAgent
from llama_index.core.agent.workflow.base_agent import DEFAULT_AGENT_NAME
from llama_index.core.chat_engine.types import BaseChatEngine
from llama_index.core.instrumentation.span import active_span_id
from llama_index.core.instrumentation.span_handlers import NullSpanHandler
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import BaseTool
from llama_index.core.workflow import Context
from llama_index_instrumentation import get_dispatcher
from workflows.errors import WorkflowRuntimeError

from amem import Message

_SCRATCHPAD = "scratchpad"


@dataclass(eq=False)
class Delegation:
    """One run of an agent or chat engine from within a tool."""

    agent: str
    caller: str | None
    #: What each memory knows of this run, which may be one of several at a time.
    turns: dict[int, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Span:
    #: The innermost agent, team of agents or chat engine.
    host: object = None
    #: The name of the tool that `host` is running.
    tool: str | None = None
    delegation: Delegation | None = None
    #: By memory block, the text that it last gave in this run of `host`.
    held_texts: dict[int, str] = field(default_factory=dict)
    #: Of each memory and block that this run of `host` has read, whether it stores.
    storing: set[bool] = field(default_factory=set)
    #: It is within a tool of a chat that none of them stores.
    is_temporary: bool = False

    def child(self, instance: object) -> "_Span":
        if isinstance(instance, BaseTool):
            is_temporary = self.is_temporary or self.storing == {False}
            return replace(self, tool=instance.metadata.name or "sub-agent", is_temporary=is_temporary)
        if instance is self.host or not isinstance(instance, BaseWorkflowAgent | AgentWorkflow | BaseChatEngine):
            return self
        if self.tool is None:
            return _Span(instance, None, self.delegation, storing=set(self.storing), is_temporary=self.is_temporary)
        delegation = Delegation(_name(instance) or self.tool, _name(self.host))
        return _Span(instance, None, delegation, is_temporary=self.is_temporary)


_open_spans: dict[str | None, _Span] = {}
_OUTSIDE = _Span()


class _Follower(NullSpanHandler):
    """Keeps no arguments or results, and nothing once a span has ended."""

    def span_enter(
        self,
        id_: str,
        bound_args: inspect.BoundArguments,
        instance: Any | None = None,
        parent_id: str | None = None,
        tags: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        span = _open_spans.get(parent_id, _OUTSIDE).child(instance)
        if span is not _OUTSIDE:
            _open_spans[id_] = span

    def span_exit(self, id_: str, *args: Any, **kwargs: Any) -> None:
        _open_spans.pop(id_, None)

    span_drop = span_exit


get_dispatcher().add_span_handler(_Follower())


def delegation() -> Delegation | None:
    return _current().delegation


def note_reading(*, stores: bool) -> None:
    """The agent that is at work, if any, reads a memory or a block."""
    span = _current()
    if span.host is not None and span.tool is None:
        span.storing.add(stores)


def is_temporary() -> bool:
    """Whether the caller works for a temporary chat, and so must store nothing whatever its own settings."""
    return _current().is_temporary


def is_in_turn() -> bool:
    """Whether an agent or chat engine is at work, as opposed to code that calls the memory itself."""
    return _current().host is not None


def attributed(message: Message, agent: str, caller: str | None) -> Message:
    """A message of a sub-agent's conversation, as it is stored."""
    if message.role == "user":
        return message.model_copy(update={"delegated": True, "name": message.name or caller})
    return message.model_copy(update={"name": message.name or agent}) if message.role == "assistant" else message


def held_texts() -> dict[int, str]:
    span = _current()
    return {} if span.host is None or span.tool else span.held_texts


async def team_member() -> str | None:
    """The name of the agent that is next to speak, in an `AgentWorkflow` of several."""
    host, agent = _current().host, await _next_agent()
    return agent.name if agent and isinstance(host, AgentWorkflow) and len(host.agents) > 1 else None


async def drops_system_message() -> bool:
    """A `ReActAgent` takes the first system message for its own system prompt, and puts its header there."""
    agent = await _next_agent()
    return isinstance(agent, ReActAgent) and not agent.system_prompt


async def tools() -> Sequence[object]:
    agent = await _next_agent()
    return (agent.tools if agent else None) or []


async def steps() -> list[ChatMessage]:
    """The calls and results of the turn in progress, which an agent gives its memory only when the turn is over."""
    context = _agents_context()
    return [] if context is None else list(await context.store.get(_SCRATCHPAD, default=[]))


async def replace_steps(messages: list[ChatMessage]) -> None:
    await Context.get_step_context().store.set(_SCRATCHPAD, messages)


async def _next_agent() -> BaseWorkflowAgent | None:
    host, context = _current().host, _agents_context()
    if context is not None and isinstance(host, AgentWorkflow):
        return host.agents.get(await context.store.get("current_agent_name", default=None))
    return host if context is not None and isinstance(host, BaseWorkflowAgent) else None


def _agents_context() -> Context | None:
    """Set if the caller is one of an agent's own steps, and not its tool or the code that awaits it."""
    span = _current()
    if span.tool or not isinstance(span.host, BaseWorkflowAgent | AgentWorkflow):
        return None
    try:
        return Context.get_step_context()
    except WorkflowRuntimeError:
        return None


def _current() -> _Span:
    return _open_spans.get(active_span_id.get(), _OUTSIDE)


def _name(host: object) -> str | None:
    return host.name if isinstance(host, BaseWorkflowAgent) and host.name != DEFAULT_AGENT_NAME else None
