"""Makes all that a temporary chat runs temporary too: its tools' agents, and its subgraphs."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from langchain_core.runnables import ensure_config

from amem_langchain._recent import Recent

#: By run and graph, whether any adapter that the graph has used so far stores its conversation.
_stores: Recent[bool] = Recent()
#: An agent that a tool gives a thread id of its own starts a new run, which knows nothing of its caller's.
_in_tool: ContextVar[bool] = ContextVar("amem_in_tool_of_temporary_chat", default=False)


def note_adapter(run: Hashable | None, *, stores: bool) -> None:
    """The graph that is running has an adapter that keeps a conversation."""
    graph = (run, _graph())
    if run is not None:
        _stores.put(graph, stores or bool(_stores.get(graph)))


def is_inherited(run: Hashable | None) -> bool:
    graph = _graph()
    # A number counts the graphs that one node has run, which stand side by side.
    outer = [graph[:depth] for depth, part in enumerate(graph) if not part.isdigit()]
    return _in_tool.get() or any(_stores.get((run, each)) is False for each in outer)


@contextmanager
def running_tool(run: Hashable | None, *, stores: bool) -> Iterator[None]:
    is_temporary = not stores and not _stores.get((run, _graph()))
    token = _in_tool.set(is_temporary or _in_tool.get())
    try:
        yield
    finally:
        _in_tool.reset(token)


def _graph() -> tuple[str, ...]:
    """The tasks that lead to the graph that is running."""
    namespace: str = ensure_config()["metadata"].get("langgraph_checkpoint_ns", "")
    return tuple(namespace.split("|")[:-1])
