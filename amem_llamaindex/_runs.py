"""Tracks which run of an agent or chat engine is using a memory.

LlamaIndex tells a memory nothing of its caller, and hands a sub-agent its task as plain text. Only the spans of its
instrumentation say which run started which, so the first memory that is made adds a span handler.
"""

import inspect
from dataclasses import dataclass, field, replace
from typing import Any

from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent, FunctionAgent
from llama_index.core.agent.workflow.base_agent import DEFAULT_AGENT_NAME
from llama_index.core.chat_engine.types import BaseChatEngine
from llama_index.core.instrumentation.span import active_span_id
from llama_index.core.instrumentation.span_handlers import NullSpanHandler
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import BaseTool
from llama_index.core.workflow import Context as WorkflowContext
from llama_index_instrumentation import get_dispatcher
from workflows.errors import WorkflowRuntimeError

from amem import Context, InvalidInputError, Message
from amem_llamaindex._messages import text_block, to_amem, without_memory, without_signed_thinking

#: The id prefix of a message that the agent or engine puts in the prompt itself.
UNSTORED = "pending:"
SEVERAL_SCOPES = (
    "this conversation would be stored in two scopes, and recalled for all who share either. Store it in the user's "
    "alone, and read the other with also=[...], or with an AMemBlock that has store=False"
)


@dataclass(eq=False)
class Delegation:
    """One run of an agent or chat engine from within a tool."""

    agent: str
    caller: str | None
    #: What each memory knows of this run, which may be one of several at a time.
    turns: dict[int, Any] = field(default_factory=dict)


@dataclass(eq=False)
class _Reads:
    """What one run has read from memories and blocks."""

    #: For each memory or block that was read, its scope and whether it stores.
    sources: set[tuple[str, bool]] = field(default_factory=set)
    project: str | None = None
    #: By memory block, the text that it last gave.
    texts: dict[int, str] = field(default_factory=dict)
    #: The agent's steps so far, each with its converted form, and the tool of each call in them.
    steps: list[tuple[ChatMessage, Message]] = field(default_factory=list)
    tool_names: dict[str | None, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    #: The innermost agent, team of agents or chat engine.
    host: object = None
    #: The name of the tool that `host` is running.
    tool: str | None = None
    delegation: Delegation | None = None
    #: Whether it works for a temporary chat, and so must store nothing whatever its own settings.
    is_temporary: bool = False
    #: The project of the conversation that it works for.
    project: str | None = None
    reads: _Reads = field(default_factory=_Reads)

    @property
    def is_host(self) -> bool:
        """Whether the caller is the agent or engine itself, and neither its tool nor code outside any run."""
        return self.host is not None and self.tool is None

    def note_reading(self, scope: str, project: str | None, *, stores: bool) -> None:
        if self.is_host:
            self.reads.sources.add((scope, stores))
            self.reads.project = self.reads.project or project
            if sum(stores for _, stores in self.reads.sources) > 1:
                raise InvalidInputError(SEVERAL_SCOPES)

    def child(self, instance: object) -> "Run":
        """The run of a span that `instance` opens within this one."""
        if isinstance(instance, BaseTool):
            stores_nothing = {stores for _, stores in self.reads.sources} == {False}
            return replace(
                self,
                tool=instance.metadata.name or "sub-agent",
                is_temporary=self.is_temporary or stores_nothing,
                project=self.reads.project or self.project,
            )
        if instance is self.host or not isinstance(instance, BaseWorkflowAgent | AgentWorkflow | BaseChatEngine):
            return self
        if self.tool is None:
            return replace(self, host=instance, reads=_Reads(set(self.reads.sources), self.reads.project))
        delegation = Delegation(_name(instance) or self.tool, _name(self.host))
        return replace(self, host=instance, tool=None, delegation=delegation, reads=_Reads())

    async def agent(self) -> BaseWorkflowAgent | None:
        """The agent that is next to speak, if the caller is one of an agent's own steps."""
        context = self._context()
        if context is not None and isinstance(self.host, AgentWorkflow):
            return self.host.agents.get(await context.store.get("current_agent_name", default=None))
        return self.host if context is not None and isinstance(self.host, BaseWorkflowAgent) else None

    async def steps(self) -> list[Message]:
        """The tool calls and results of the turn in progress, read from the agent's scratchpad and converted once.

        An agent gives them to its memory only when the turn is over.
        """
        agent, context, known = await self.agent(), self._context(), self.reads.steps
        if context is None or not isinstance(agent, FunctionAgent):
            return []
        scratchpad = await context.store.get(agent.scratchpad_key, default=[])
        changed = (position for position, step in enumerate(scratchpad[: len(known)]) if step is not known[position][0])
        del known[next(changed, len(scratchpad)) :]
        for step in scratchpad[len(known) :]:
            converted = to_amem([step], self.reads.tool_names)[0]
            known.append((step, converted.model_copy(update={"id": f"{UNSTORED}{len(known)}"})))
        return [message for _, message in known]

    async def follow(self, prompt: Context) -> None:
        """Update the agent's scratchpad: append to each tool result its recall, and drop stale signed thinking."""
        agent, context, known = await self.agent(), self._context(), self.reads.steps
        if context is None or not isinstance(agent, FunctionAgent):
            return
        additions = {prompt.window[position].id: text for position, text in prompt.additions}
        shown = {message.id: message for message in prompt.window}
        for position, (step, message) in enumerate(known):
            blocks = step.blocks
            if message.role == "tool":
                added = [text_block(additions[message.id])] if message.id in additions else []
                blocks = [*without_memory(step), *added]
            elif message.has_signed_thinking and not (message.id in shown and shown[message.id].has_signed_thinking):
                blocks, message = without_signed_thinking(step), message.without_signed_thinking()
            if blocks != step.blocks:
                known[position] = (step.model_copy(update={"blocks": blocks}), message)
        await context.store.set(agent.scratchpad_key, [step for step, _ in known])

    def _context(self) -> WorkflowContext | None:
        if self.tool or not isinstance(self.host, BaseWorkflowAgent | AgentWorkflow):
            return None
        try:
            return WorkflowContext.get_step_context()
        except WorkflowRuntimeError:
            return None


_OUTSIDE = Run()
_open_spans: dict[str | None, Run] = {}


class _Listener(NullSpanHandler):
    """A span handler that maps each open span to its `Run`, and keeps nothing once the span has ended."""

    def span_enter(
        self,
        id_: str,
        bound_args: inspect.BoundArguments,
        instance: Any | None = None,
        parent_id: str | None = None,
        tags: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        run = _open_spans.get(parent_id, _OUTSIDE).child(instance)
        if run is not _OUTSIDE:
            _open_spans[id_] = run

    def span_exit(self, id_: str, *args: Any, **kwargs: Any) -> None:
        _open_spans.pop(id_, None)

    span_drop = span_exit


def listen() -> None:
    dispatcher = get_dispatcher()
    if not any(isinstance(handler, _Listener) for handler in dispatcher.span_handlers):
        dispatcher.add_span_handler(_Listener())


def current() -> Run:
    return _open_spans.get(active_span_id.get(), _OUTSIDE)


def _name(host: object) -> str | None:
    return host.name if isinstance(host, BaseWorkflowAgent) and host.name != DEFAULT_AGENT_NAME else None
