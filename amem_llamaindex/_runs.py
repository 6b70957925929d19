"""Who is using a memory just now. LlamaIndex does not tell a memory, so this follows its spans and workflow context."""

import inspect
from dataclasses import dataclass, field, replace
from typing import Any

from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent
from llama_index.core.agent.workflow.base_agent import DEFAULT_AGENT_NAME
from llama_index.core.chat_engine.types import BaseChatEngine
from llama_index.core.instrumentation.span import active_span_id
from llama_index.core.instrumentation.span_handlers import NullSpanHandler
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import BaseTool
from llama_index.core.workflow import Context
from llama_index_instrumentation import get_dispatcher
from workflows.errors import WorkflowRuntimeError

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

    def child(self, instance: object) -> "_Span":
        if isinstance(instance, BaseTool):
            return replace(self, tool=instance.metadata.name or "sub-agent")
        if instance is self.host or not isinstance(instance, BaseWorkflowAgent | AgentWorkflow | BaseChatEngine):
            return self
        if self.tool is None:
            return replace(self, host=instance)
        return _Span(instance, None, Delegation(_name(instance) or self.tool, _name(self.host)))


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


async def team_member() -> str | None:
    """The name of the agent that is next to speak, in an `AgentWorkflow` of several."""
    host, context = _current().host, _agents_context()
    if context is None or not isinstance(host, AgentWorkflow) or len(host.agents) < 2:
        return None
    name: str | None = await context.store.get("current_agent_name", default=None)
    return name


async def steps() -> list[ChatMessage]:
    """The calls and results of the turn in progress, which an agent gives its memory only when the turn is over."""
    context = _agents_context()
    return [] if context is None else list(await context.store.get(_SCRATCHPAD, default=[]))


async def replace_steps(messages: list[ChatMessage]) -> None:
    await Context.get_step_context().store.set(_SCRATCHPAD, messages)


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
