"""Memory for `create_agent`."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeVar, Unpack, cast

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import Runtime

from amem import AgenticMemory, BudgetError, Context, InvalidInputError, Message, Thread, to_thread
from amem_langchain import _anthropic, _teams, _temporary
from amem_langchain._binding import RECALL_BUDGET, Binding, ConversationOptions, current_run
from amem_langchain._engine import Location
from amem_langchain._messages import SOURCE, History, as_text, extended, paragraphs
from amem_langchain._tools import bound_tools, check_clashes
from amem_langchain._tracing import question, traced

R = TypeVar("R")

# The rest is for the reply, and for tokenizers that count more than amem's does.
_SHARE_OF_CONTEXT_LIMIT = 0.85


class AMemMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    """Records an agent's conversations, and shows the model what it remembers. It adds nothing to the history.

    Args:
        location: Where the memory is, or an open `AgenticMemory`.
        scope: Whose memory. By default the value of `scope_key` in the run's context or `configurable`.
        budget: The tokens of the whole prompt. By default 85% of the limit in the model's profile, if it has one.
        recall_budget: The most tokens of recalled notes.
        recall_in: Where recalled notes go: in a message of their own before the latest user message, which lets
            providers cache the history, or in the system message, for models that insist on alternating roles.
        tools: Give the model the memory tools.
        forget: Give it `memory_forget` too.
        sub_agent: This agent's name, if all its tasks come from other agents. One that a tool runs needs none.
        name: Must differ between two instances on one agent.
        options: `llm`, `embedder`, `callbacks` and the other arguments of `AgenticMemory`, and `also`, `store`,
            `timezone`, `policy`, `shares`, `summarizer`, `tool_notes` and `media_tokens` as for `Scope.thread`.
    """

    def __init__(
        self,
        location: Location,
        *,
        scope: str | None = None,
        scope_key: str | None = "user_id",
        budget: int | None = None,
        recall_budget: int = RECALL_BUDGET,
        recall_in: Literal["message", "system"] = "message",
        tools: bool = False,
        forget: bool = False,
        sub_agent: str | None = None,
        name: str = "AMemMiddleware",
        **options: Unpack[ConversationOptions],
    ) -> None:
        if recall_in not in ("message", "system"):
            raise InvalidInputError('recall_in must be "message" or "system"')
        if forget and not tools:
            raise InvalidInputError("forget=True adds one of the memory tools, so it needs tools=True")
        self._binding = Binding(location, scope, scope_key, options, budget=budget, recall_budget=recall_budget)
        self._recall_in = recall_in
        self._name = name
        self._sub_agent = _teams.checked_name(sub_agent)
        self.tools = bound_tools(self._binding, forget=forget) if tools else []

    @property
    def name(self) -> str:
        return self._name

    @property
    def memory(self) -> AgenticMemory:
        return self._binding.memory

    def before_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        """Stores the user's words before a model can fail or a summary can replace them."""
        self._record(state)

    def after_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        self._record(state)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        request = self._with_memory(request)
        return self._noted(request, handler(request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], R]) -> R:
        with _temporary.running_tool(current_run(), stores=self._binding.stores):
            return handler(request)

    async def abefore_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        await to_thread(self._binding.scope_id(), self._record, state)

    async def aafter_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        await to_thread(self._binding.scope_id(), self._record, state)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        request = await to_thread(self._binding.scope_id(), self._with_memory, request)
        return self._noted(request, await handler(request))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[R]]) -> R:
        with _temporary.running_tool(current_run(), stores=self._binding.stores):
            return await handler(request)

    def _record(self, state: AgentState[Any]) -> None:
        self._binding.note_conversation()
        history = History(state["messages"])
        thread = self._thread(history)
        thread.record(history.messages)
        answer = _structured_answer(state)
        if answer:
            thread.record(answer)

    def _noted(self, request: ModelRequest[Any], response: ModelResponse[Any]) -> ModelResponse[Any]:
        _anthropic.note_prompt(request, response.result)
        _teams.note_calls(self._binding.scope_id(), response.result)
        return response

    def _thread(self, history: History, **settings: Any) -> Thread:
        return _teams.assign(self._binding.thread(**settings), history, self._sub_agent)

    def _with_memory(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        if self.tools:
            check_clashes(self._binding, request.tools)
        history = History(request.messages, state=request.state["messages"])
        context = traced(self.memory, question(history.messages), lambda: self._context(request, history))
        system, messages, preamble = request.system_message, history.shown(context), context.preamble
        if self._recall_in == "system":
            preamble = paragraphs(preamble, context.recalled)
        elif context.recalled:
            asked = (position for position, message in enumerate(messages) if isinstance(message, HumanMessage))
            recalled = HumanMessage(context.recalled, additional_kwargs={SOURCE: "amem"})
            messages.insert(max(asked, default=len(messages)), recalled)
        if preamble:
            if system is None and messages and isinstance(messages[0], SystemMessage):
                system, messages = messages[0], messages[1:]  # many models take only one
            system = SystemMessage(preamble) if system is None else extended(system, preamble)
        request = request.override(system_message=system, messages=cast(list[AnyMessage], messages))
        request = _anthropic.without_stale_thinking(request)
        return _anthropic.with_breakpoints(request) if self._recall_in == "message" else request

    def _context(self, request: ModelRequest[Any], history: History) -> Context:
        chosen = self._binding.budget
        limit = (getattr(request.model, "profile", None) or {}).get("max_input_tokens") or 0
        if not chosen and not limit:
            return self._thread(history).context(history.messages)
        budget = chosen or int(limit * _SHARE_OF_CONTEXT_LIMIT)
        system = str(request.system_message.text) if request.system_message else None
        schemas = [tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in request.tools]
        try:
            return self._thread(history, budget=budget, system=system, tool_schemas=schemas).context(history.messages)
        except BudgetError:
            if chosen:
                raise
            # The budget was only amem's estimate, and the agent may well have worked without it.
            return self._thread(history, recall_budget=0).context(history.messages)


def _structured_answer(state: AgentState[Any]) -> Message | None:
    """With a `ToolStrategy`, the answer is the arguments of a call, and no message says it."""
    answer, messages = state.get("structured_response"), state["messages"]
    if answer is None or not messages or not isinstance(messages[-1], ToolMessage):
        return None
    reply = next((message for message in reversed(messages) if isinstance(message, AIMessage)), None)
    if reply is None:
        return None
    try:
        text = as_text(answer, "the structured response")
    except InvalidInputError:
        text = str(answer)
    return Message(role="assistant", content=text, id=f"{reply.id}:answer", name=reply.name)
