"""Tells the user's words from those that agents write to one another, which LangChain also sends as human messages."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig, ensure_config

from amem import InvalidInputError, Message, Thread
from amem_langchain._binding import current_run
from amem_langchain._messages import History
from amem_langchain._recent import Recent

_UNNAMED = "sub-agent"


@dataclass(frozen=True)
class _Opening:
    """The user's message that started a run."""

    #: The nodes that lead to the graph in which an adapter first saw it.
    path: tuple[str, ...]
    id: str | None
    text_hash: int
    speaker: str | None

    def is_same(self, message: Message) -> bool:
        return hash(message.text) == self.text_hash or (self.id is not None and message.id == self.id)


@dataclass(frozen=True)
class _Call:
    tool: str
    caller: str | None


_openings: Recent[_Opening] = Recent()
_calls: Recent[_Call] = Recent()


def checked_name(sub_agent: str | None) -> str | None:
    if sub_agent is not None and not (isinstance(sub_agent, str) and sub_agent.strip()):
        raise InvalidInputError("sub_agent must be the agent's name")
    return sub_agent


def note_calls(scope: str, replies: Iterable[BaseMessage]) -> None:
    """A sub-agent is told only the id of the tool call that runs it. This lets it find the tool and the caller."""
    for reply in replies:
        if isinstance(reply, AIMessage):
            for call in reply.tool_calls:
                _calls.put((scope, call["id"]), _Call(call["name"], reply.name))


def assign(chat: Thread, history: History, sub_agent: str | None, config: RunnableConfig | None = None) -> Thread:
    """The thread that `history` belongs to: `chat`, or a sub-agent's. Marks in `history` what is not the user's."""
    metadata = ensure_config(config)["metadata"]
    path = _graph_path(metadata.get("langgraph_checkpoint_ns", ""))
    agent: str | None = metadata.get("lc_agent_name")
    call_id: str | None = metadata.get("lc_tool_call_id")
    if sub_agent or call_id:
        call = _calls.get((chat.scope.id, call_id))
        # An agent with no name of its own inherits its caller's.
        if call and agent in (None, call.caller):
            agent = call.tool
        return _delegated(chat, history, sub_agent or agent or _UNNAMED, call.caller if call else None, call_id)

    run, asked = current_run(), _asked(history.messages)
    if run is None or not asked:
        return chat
    latest = history.messages[asked[-1]]
    opening = _openings.get((run, chat.id))
    if opening is None:
        if asked[-1] == len(history.messages) - 1:
            _openings.put((run, chat.id), _Opening(path, latest.id, hash(latest.text), latest.name))
        return chat

    own = [position for position in asked if opening.is_same(history.messages[position])]
    is_elsewhere = bool(path) and path != opening.path
    if is_elsewhere and not opening.is_same(latest) and (own or _task_start(history.messages) == asked[0]):
        return _delegated(chat, history, agent or path[-1], None, None)
    if is_elsewhere and own == asked[:1] == asked[-1:]:
        history.change(asked[0], id=opening.id or latest.id)  # the same question, handed on as a new message
    # Workers often report to a supervisor in a human message that bears their name.
    for position in asked:
        message = history.messages[position]
        if own and position > own[-1] and message.name not in (None, opening.speaker):
            history.change(position, delegated=True)
    return chat


def _delegated(chat: Thread, history: History, agent: str, caller: str | None, call_id: str | None) -> Thread:
    """What comes before the task is the caller's conversation or an earlier task, and is stored where it was said."""
    start = _task_start(history.messages)
    for position in range(start):
        history.change(position, transient=True)
    tasks = _asked(history.messages)
    for position in tasks:
        history.change(position, name=history.messages[position].name or caller)
    task_id = history.messages[tasks[-1]].id if tasks else None
    return chat.delegate(agent, task_id or call_id or agent)


def _asked(messages: Sequence[Message]) -> list[int]:
    return [position for position, each in enumerate(messages) if each.role == "user" and not each.transient]


def _task_start(messages: Sequence[Message]) -> int:
    """The position of the first of the last run of user messages."""
    asked = _asked(messages)
    start = asked.pop() if asked else 0
    while asked and asked[-1] == start - 1:
        start = asked.pop()
    return start


def _graph_path(namespace: str) -> tuple[str, ...]:
    """A namespace reads "node:task id|2|node:task id", where a number counts the graphs that one node has run."""
    nodes = [part.partition(":")[0] for part in namespace.split("|")[:-1]]
    return tuple(node for node in nodes if not node.isdigit())
