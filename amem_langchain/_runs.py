"""The run that an adapter is called in: its user, project and thread, and if it is temporary or a sub-agent's."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from cachetools import LRUCache
from langchain_core.documents import Document
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import get_callback_manager_for_config
from langgraph.runtime import get_runtime

from amem import DEFAULT_THREAD, Context, InvalidInputError, Message, Thread
from amem.adapters import TEMPORARY, trace_entries
from amem_langchain._binding import Binding, as_id
from amem_langchain._messages import TENTATIVE, History

_UNNAMED = "sub-agent"


class ToolCall(NamedTuple):
    """A tool call that `AMemMiddleware` is running. Whatever the tool starts can read it, even in a run of its own."""

    tool: str
    caller: str | None
    is_temporary: bool
    #: Memory that was put before the tool's task, for a sub-agent that has no adapter.
    briefing: str


tool_call: ContextVar[ToolCall | None] = ContextVar("amem_tool_call", default=None)


@dataclass
class _Shared:
    """The state that adapters share within one run, or within one graph that a tool runs inside it."""

    #: The first graph in which an adapter kept the conversation, and whether any adapter of that graph stores it.
    graph: Hashable = None
    stores: bool = True
    #: Whether any adapter was given a message of a temporary chat. A summary may have replaced it since.
    has_mark: bool = False
    #: By graph, the scope into which its middleware writes.
    scopes: dict[Hashable, str] = field(default_factory=dict)
    #: By thread, the user's message that started the run, and where an adapter first saw it.
    openings: dict[str, tuple[Message, Hashable]] = field(default_factory=dict)
    #: By graph and middleware, the id of the last message that the model answered, or None if it answered none.
    answered: dict[Hashable, str | None] = field(default_factory=dict)


# LangGraph says nothing when a run ends, so old entries are pushed out.
_shared: LRUCache[Hashable, _Shared] = LRUCache(4096)
_shared_lock = threading.Lock()


class Run:
    """The run in progress, as an adapter sees it from one step. Constructing one never blocks."""

    def __init__(
        self, binding: Binding, config: RunnableConfig | None = None, inputs: object = None, state: object = None
    ):
        """Resolve the run's user, project and thread.

        The user may be named in `inputs`. `state` gives the messages; a user in it is only compared with a fixed scope.
        """
        self._binding, self._config, self._inputs = binding, ensure_config(config), inputs
        configurable, metadata = self._config["configurable"], self._config["metadata"]
        self._user = as_id(self._named(binding.scope_key))
        if self._user is None and binding.fixed_scope is not None:
            self._user = as_id(lookup(state, binding.scope_key))
        scope = self._user if binding.fixed_scope is None else binding.fixed_scope
        if scope is None:
            key = binding.scope_key
            in_inputs = "" if inputs is None else f"put {key!r} in the input, "
            raise InvalidInputError(
                f"amem cannot tell whose memory to use: give the adapter scope=..., {in_inputs}or run the graph with "
                f"context={{{key!r}: ...}} or config={{'configurable': {{{key!r}: ...}}}}, also when resuming"
            )
        if not isinstance(scope, str):
            raise InvalidInputError(f"the scope id must be a string, not {type(scope).__name__}")
        self.scope_id = scope
        self.project: str | None = binding.settings["project"] or as_id(self._named(binding.project_key))
        given = configurable.get("thread_id")
        self.thread_id = DEFAULT_THREAD if given in (None, "") else str(given)
        self.agent: str | None = metadata.get("lc_agent_name")
        self.call_id: str | None = metadata.get("lc_tool_call_id")
        self.conversation: Hashable = (scope, self.thread_id, self.call_id)
        # Where graphs cannot be told apart, each step counts as another graph, and so a temporary chat stays one.
        self.graph = frozenset(configurable.get("checkpoint_map") or [object()])
        control = lookup(_runtime(), "control")  # a run shares this object with its subgraphs, and no other run
        self.is_in_graph = control is not None
        with _shared_lock:
            self._root = _shared.setdefault((control, None), _Shared()) if control else _Shared()
            self.shared = (
                _shared.setdefault((control, self.graph), _Shared()) if control and self.call_id else self._root
            )
        messages = lookup(state, "messages")
        self._messages = messages if isinstance(messages, Sequence) else ()
        self.shared.has_mark |= TEMPORARY in chain.from_iterable(filter(None, map(extras_of, self._messages)))

    @property
    def is_temporary(self) -> bool:
        call = tool_call.get()
        is_inherited = call is not None and call.is_temporary
        return is_inherited or any(each.has_mark or not each.stores for each in (self.shared, self._root))

    @property
    def stores(self) -> bool:
        return self._binding.stores and not self.is_temporary

    def thread(self, id: str | None = None, **settings: Any) -> Thread:
        """The thread `id`, or by default the run's own, with the adapter's settings."""
        binding, stores = self._binding, self.stores
        if stores and self._user not in (None, self.scope_id):
            raise InvalidInputError(
                f"the adapter has a fixed scope, and the run names another user in {binding.scope_key!r}, so users' "
                "conversations would be recalled for one another. Leave scope out, and read shared knowledge with "
                "also=[...]. If the users do share one memory, as in a group chat, pass scope_key=None"
            )
        timezone = self._named(binding.timezone_key) or binding.settings.get("timezone")
        settings = binding.settings | {"project": self.project, "timezone": timezone, "store": stores} | settings
        return binding.memory.scope(self.scope_id).thread(id or self.thread_id, **settings)

    def traced(self, query: str, compose: Callable[[], Context]) -> Context:
        """Compose a prompt, and show the recall to the run's callbacks as a retriever step."""
        callbacks, memory = get_callback_manager_for_config(self._config), self._binding.memory
        if not callbacks.handlers:
            return compose()
        step = callbacks.on_retriever_start(None, memory.mask(query), name="amem")
        try:
            context = compose()
        except Exception as error:
            step.on_retriever_error(error)
            raise
        step.on_retriever_end(
            [
                Document(text, id=id, metadata={"id": id, "score": score, **more})
                for id, text, score, more in trace_entries(memory, context)
            ]
        )
        return context

    def join(self) -> None:
        """Register this adapter with the run. A chat is temporary if no adapter in its first graph stores it."""
        shared, stores = self.shared, self._binding.stores
        if shared.graph is None:
            shared.graph, shared.stores = self.graph, stores
        elif shared.graph == self.graph and stores and not shared.stores:
            marked = [extras for extras in map(extras_of, self._messages) if extras and TEMPORARY in extras]
            shared.stores, shared.has_mark = True, any(extras[TEMPORARY] != TENTATIVE for extras in marked)
            for extras in () if shared.has_mark else marked:
                del extras[TEMPORARY]

    def assign(self, chat: Thread, history: History, sub_agent: str | None) -> Thread:
        """The thread that `history` belongs to: `chat`, or a sub-agent's. LangChain sends tasks as human messages."""
        if sub_agent or self.call_id:
            call, agent = tool_call.get(), self.agent
            if call and agent in (None, call.caller):  # an agent with no name of its own inherits its caller's
                agent = call.tool
            return _delegate(chat, history, sub_agent or agent or _UNNAMED, call.caller if call else None)
        messages, asked = history.messages, history.asked
        if not asked:
            return chat
        place = (self.agent, len(self.graph))
        if chat.id not in self.shared.openings:
            if all(message.transient for message in messages[asked[-1] + 1 :]):
                self.shared.openings[chat.id] = (messages[asked[-1]], place)
            return chat

        opening, first_place = self.shared.openings[chat.id]
        own = [n for n in asked if messages[n].id == opening.id or messages[n].content == opening.content]
        is_elsewhere = len(self.graph) > 1 and (place != first_place or not own)
        if is_elsewhere and asked[-1] not in own and (own or history.turn_start == asked[0]):
            return _delegate(chat, history, self.agent or _UNNAMED, None)
        if len(self.graph) > 1 and own == asked and len(own) == 1:
            history.change(own[0], id=opening.id)  # the same question, handed on as a new message
        # Workers often report to a supervisor in a human message that bears their name.
        for position in asked:
            if own and position > own[-1] and messages[position].name not in (None, opening.name):
                history.change(position, delegated=True)
        return chat

    def _named(self, key: str | None) -> Any:
        return named_by_run(key, self._config, self._inputs)


def named_by_run(key: str | None, config: RunnableConfig, inputs: object = None) -> Any:
    """The value of `key` in the current run's context, its `configurable` or `inputs`, in that order."""
    found = (lookup(holder, key) for holder in (lookup(_runtime(), "context"), config["configurable"], inputs))
    return next((value for value in found if value is not None), None)


def _runtime() -> object:
    with suppress(RuntimeError, KeyError):  # outside any runnable, or in one that is not part of a graph
        return get_runtime()
    return None


def lookup(holder: object, key: str | None) -> Any:
    """The value of `key` in a state or a context, which may be a dict, a dataclass or a pydantic model; or None."""
    if key is None:
        return None
    return holder.get(key) if isinstance(holder, Mapping) else getattr(holder, key, None)


def extras_of(message: object) -> dict[str, Any] | None:
    """The dict that holds amem's marks on a message. None for a pair or a string, which cannot be marked."""
    return message if isinstance(message, dict) else getattr(message, "additional_kwargs", None)


def _delegate(chat: Thread, history: History, agent: str, caller: str | None) -> Thread:
    """The sub-agent's thread for the latest task. Earlier messages become transient, as they are stored elsewhere."""
    for position in range(history.turn_start):
        history.change(position, transient=True)
    task_id = history.messages[history.asked[-1]].id if history.asked else None
    return chat.delegate(agent, task_id or agent, caller=caller)
