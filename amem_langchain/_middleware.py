"""Memory for `create_agent`, and for agents that are built on it, such as deepagents'."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypeVar, Unpack

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ModelRequest,
    ModelResponse,
    TracePolicy,
    omit_payload,
)
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import Runtime

from amem import AgenticMemory, BudgetError, Context, InvalidInputError, Message, Thread, to_thread
from amem.adapters import DEFAULT_RECALL_BUDGET, TEMPORARY, Location, checked_sub_agent
from amem_langchain import _guards, _providers
from amem_langchain._binding import Binding, ConversationOptions
from amem_langchain._messages import (
    FINAL,
    GIVEN_ID,
    SOURCE,
    TENTATIVE,
    History,
    as_text,
    extended,
    give_ids,
    paragraphs,
)
from amem_langchain._runs import Run, ToolCall, tool_call
from amem_langchain._tools import bound_tools, check_clashes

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
        recall_in: Where recalled notes go: at the start of the latest user message, which lets providers cache the
            history, or in the system message.
        tools: Give the model the memory tools.
        forget: Give it `memory_forget` too.
        sub_agent: This agent's name, if all its tasks come from other agents. One that a tool runs needs none.
        name: Must differ between two instances on one agent.
        options: `llm`, `embedder` and the other arguments of `AgenticMemory`, and `project`, `also`, `store`,
            `tool_notes` and the others of `Scope.thread`.
    """

    trace_policy = TracePolicy(process_inputs=omit_payload)  # the hooks' inputs are not masked

    def __init__(
        self,
        location: Location,
        *,
        scope: str | None = None,
        scope_key: str | None = "user_id",
        budget: int | None = None,
        recall_budget: int = DEFAULT_RECALL_BUDGET,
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
        self._binding = Binding(
            location, scope, scope_key, {**options, "budget": budget, "recall_budget": recall_budget}
        )
        self._budget = budget
        self._recall_in = recall_in
        self._name = name
        self._sub_agent = checked_sub_agent(sub_agent)
        self.tools = bound_tools(self._binding, forget=forget) if tools else []

    @property
    def name(self) -> str:
        return self._name

    @property
    def memory(self) -> AgenticMemory:
        return self._binding.memory

    def before_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> dict[str, Any] | None:
        """Check the set-up. Nothing is stored yet, since a guard may still refuse it."""
        messages = state["messages"]
        run, history, thread = self._open(state)
        is_per_user = run.stores and self._binding.fixed_scope is None
        if is_per_user and run.shared.scopes.setdefault(run.graph, run.scope_id) != run.scope_id:
            raise InvalidInputError(
                "two AMemMiddleware would store this conversation in different scopes, so one of them would mix "
                "users. Keep the one for the user, and read the other scope with also=[...]"
            )
        run.shared.answered.pop((run.graph, self.name), None)  # a workflow may run this agent more than once
        _guards.withhold_missed(thread, history, stores_replies=True)
        outer = tool_call.get()
        if outer and outer.briefing and messages[-1].text.startswith(outer.briefing):  # this agent recalls by itself
            task = messages[-1].model_copy(update={"content": messages[-1].text.removeprefix(outer.briefing)})
            return _marked([task], TENTATIVE) if run.is_temporary else {"messages": [task]}
        return _marked(messages, TENTATIVE) if run.is_temporary else None

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        step, result = _Step(self, request), []
        try:
            with step.watch.watching():
                response = handler(step.request)
            result = response.result
            return response
        finally:
            step.record(result)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], R]) -> R:
        with self._running(request, self._briefing(request)) as briefed:
            return handler(briefed)

    def after_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> dict[str, Any] | None:
        """Store the reply as the guards left it, or withhold a turn that ended in a notice instead."""
        messages = state["messages"]
        run, history, thread = self._open(state)
        key = (run.graph, self.name)
        answered = next((n for n, each in enumerate(messages) if each.id == run.shared.answered.get(key, "")), None)
        start = history.turn_start if answered is None else answered + 1
        replies = [
            each for each in messages[start:] if isinstance(each, AIMessage) and SOURCE not in each.additional_kwargs
        ]
        if key in run.shared.answered:
            is_said = answered is not None and len(replies) == 1
        else:  # a guard jumped here, or the run was resumed after the model's last call
            _guards.withhold_missed(thread, history, stores_replies=True)
            is_said = bool(replies) and _guards.is_from_model(replies[-1])
            is_said = is_said and bool(thread.knows([str(history.messages[start].id)]))
        if is_said:
            thread.record(history.messages)
            if answer := _structured_answer(state):
                thread.record(answer)
        else:  # the guard may have objected to any message that the client sent
            refused = (n for n, each in enumerate(messages) if n >= start or not _guards.is_restored(each))
            thread.record(history.messages, instead=dict.fromkeys(refused))
        return _marked(messages, FINAL) if run.is_temporary else None

    async def abefore_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> dict[str, Any] | None:
        return await self._in_thread(self.before_agent, state, runtime)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        step, result = await self._in_thread(_Step, self, request), []
        try:
            with step.watch.watching():
                response = await handler(step.request)
            result = response.result
            return response
        finally:
            await self._in_thread(step.record, result)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[R]]) -> R:
        with self._running(request, await self._in_thread(self._briefing, request)) as briefed:
            return await handler(briefed)

    async def aafter_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> dict[str, Any] | None:
        return await self._in_thread(self.after_agent, state, runtime)

    async def _in_thread(self, function: Callable[..., R], *arguments: Any) -> R:
        return await to_thread(Run(self._binding).scope_id, function, *arguments)

    def _join(self, state: AgentState[Any]) -> Run:
        give_ids(state["messages"])
        run = Run(self._binding, state=state)
        run.join()
        return run

    def _open(self, state: AgentState[Any]) -> tuple[Run, History, Thread]:
        run = self._join(state)
        history = History(state["messages"], run.conversation)
        return run, history, run.assign(run.thread(), history, self._sub_agent)

    def _briefing(self, request: ToolCallRequest) -> str:
        """The memory text to put before a task for deepagents' default sub-agent, which inherits no middleware."""
        name, arguments = request.tool_call["name"], request.tool_call["args"]
        task = arguments.get("description")
        if name != "task" or arguments.get("subagent_type") != "general-purpose" or not isinstance(task, str):
            return ""
        run = Run(self._binding, state=request.state)
        work = run.thread(budget=None).delegate("general-purpose", request.tool_call["id"] or name)
        context = run.traced(task, lambda: work.context(pending=Message(role="user", content=task)))
        return "".join(f"{text}\n\n" for text in (context.preamble, context.recalled) if text)

    @contextmanager
    def _running(self, request: ToolCallRequest, briefing: str) -> Iterator[ToolCallRequest]:
        run, asked = Run(self._binding, state=request.state), request.tool_call
        token = tool_call.set(ToolCall(asked["name"], run.agent, run.is_temporary, briefing))
        if briefing:
            arguments = asked["args"] | {"description": briefing + asked["args"]["description"]}
            request = request.override(tool_call={**asked, "args": arguments})
        try:
            yield request
        finally:
            tool_call.reset(token)


class _Step:
    """One model call: builds the request with memory in it, and afterwards records what reached the model."""

    def __init__(self, middleware: AMemMiddleware, request: ModelRequest[Any]) -> None:
        self._middleware, self._run = middleware, middleware._join(request.state)
        if middleware.tools:
            check_clashes(middleware._binding, request.tools)
        messages = _guards.with_last_id(request.state["messages"], request.messages)
        self._history = history = History(messages, self._run.conversation)
        # Earlier middleware may have changed the request. What it added is shown, and never stored.
        self._said = {message.id: message for message in request.state["messages"]}
        self._altered = set()
        for position, message in enumerate(history.originals):
            if message.id not in self._said:
                history.change(position, transient=True)
            elif self._said[message.id] is not message and self._said[message.id] != message:
                self._altered.add(position)
        history.asked = [position for position in history.asked if not history.messages[position].transient]
        # What no model has been given yet: the user's message, or the model's last call with its results.
        reply = next((n for n in reversed(range(len(history.messages))) if history.messages[n].role == "assistant"), -1)
        self._new = range(max(reply, history.turn_start), len(history.messages))
        self._key = (self._run.graph, middleware.name)
        self._sent_back = _guards.sent_back(history, self._run.shared.answered.get(self._key))
        context = self._run.traced(history.question, lambda: self._context(request))
        self._recalled = context.recalled
        self._prompt = self._compose(request.system_message, context)
        self.watch = _guards.ModelWatch(self._prompt)
        has_system = bool(self._prompt) and isinstance(self._prompt[0], SystemMessage)
        changes: Any = {
            "system_message": self._prompt[0] if has_system else None,
            "messages": self._prompt[has_system:],
        }
        request = request.override(**changes)
        self.request = _providers.with_breakpoints(request) if middleware._recall_in == "message" else request

    def record(self, result: Sequence[BaseMessage]) -> None:
        """Store what reached the model, also if the call failed, and withhold what a later middleware refused."""
        history, (prompt, is_answered) = self._history, self.watch.outcome(result)
        sent, given = ({each.id: each for each in messages} for messages in (self._prompt, prompt))
        instead: dict[int, Message | None] = dict.fromkeys([*self._altered, *self._new])
        for position in self._new if given else ():
            message, stored = history.originals[position], history.messages[position]
            if message.id in given and given[message.id].text != sent.get(message.id, message).text:
                message = given[message.id]
            content = _guards.storable_content(self._said.get(message.id, message), message, self._recalled)
            instead[position] = None if stored.transient else stored.model_copy(update={"content": content})
            is_unchanged = content == stored.content and position not in self._altered
            if position in history.asked[:-1] and (is_unchanged or _guards.is_restored(history.originals[position])):
                del instead[position]  # an earlier message of the turn stays withheld, if a guard refused it then
        for position in self._altered:  # the thread must know the version that the state will bring back
            (said,) = History([self._said[history.originals[position].id]]).messages
            history.change(position, content=said.content, tool_calls=said.tool_calls)
        self._thread.record(history.messages, instead=instead | dict.fromkeys(self._sent_back))
        answered = self._run.shared.answered
        answered[self._key] = next(reversed(self._said), None) if is_answered else answered.get(self._key)
        _providers.note_prompt(self._prompt, result)

    def _context(self, request: ModelRequest[Any]) -> Context:
        def context(**settings: Any) -> Context:
            chat = self._run.thread(**settings)
            self._thread = self._run.assign(chat, self._history, self._middleware._sub_agent)
            provisional = self._altered.union(self._new, self._sent_back)
            return self._thread.context(self._history.messages, provisional=provisional, cut=chosen is not None)

        chosen = self._middleware._budget
        limit = (getattr(request.model, "profile", None) or {}).get("max_input_tokens") or 0
        if not chosen and not limit:
            return context()
        system = str(request.system_message.text) if request.system_message else None
        schemas = [tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in request.tools]
        try:
            return context(budget=chosen or int(limit * _SHARE_OF_CONTEXT_LIMIT), system=system, tool_schemas=schemas)
        except BudgetError:
            if chosen:
                raise
            # The budget was only amem's estimate, and the agent may well have worked without it.
            return context(recall_budget=0)

    def _compose(self, system: SystemMessage | None, context: Context) -> list[BaseMessage]:
        """Build the whole prompt. Memory joins existing messages, since many chat templates need roles to alternate."""
        shown, preamble = self._history.shown(context), context.preamble
        humans = [position for position, message in shown.items() if isinstance(message, HumanMessage)]
        asked = [position for position in self._history.asked[-1:] if position in shown] or humans[-1:]
        if self._middleware._recall_in == "message" and asked:
            shown[asked[0]] = extended(shown[asked[0]], before=context.recalled)
        else:
            preamble = paragraphs(preamble, context.recalled)
        prompt = _providers.without_response_ids(filter(None, [system, *shown.values()]))
        if preamble and prompt and isinstance(prompt[0], SystemMessage):
            prompt[0] = extended(prompt[0], after=preamble)
        elif preamble:
            prompt.insert(0, SystemMessage(preamble))
        return _providers.without_stale_thinking(prompt)


def _marked(messages: Sequence[BaseMessage], mark: str) -> dict[str, Any]:
    """The update that marks a temporary chat's messages. The mark goes with them into checkpoints and other agents."""
    copies = []
    for message in messages:
        if message.additional_kwargs.get(TEMPORARY) not in (mark, FINAL):
            extras = message.additional_kwargs | {TEMPORARY: mark}
            if str(message.id).startswith(GIVEN_ID):  # the checkpoint lacks this id, and would keep both versions
                message.additional_kwargs = extras
            else:
                copies.append(message.model_copy(update={"additional_kwargs": extras}))
    return {"messages": copies}


def _structured_answer(state: AgentState[Any]) -> Message | None:
    """The agent's `ToolStrategy` response as an assistant message. The history has it only as a call's arguments."""
    answer, messages = state.get("structured_response"), state["messages"]
    if answer is None or not isinstance(messages[-1], ToolMessage):
        return None
    reply = next(message for message in reversed(messages) if isinstance(message, AIMessage))
    try:
        text = as_text(answer, "the structured response")
    except InvalidInputError:
        text = str(answer)
    return Message(role="assistant", content=text, id=f"{reply.id}:answer", name=reply.name)
