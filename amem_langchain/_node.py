"""Memory as a step of a LangGraph workflow."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Unpack

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from typing_extensions import TypedDict

from amem import AgenticMemory, InvalidInputError, to_thread
from amem.adapters import DEFAULT_RECALL_BUDGET, TEMPORARY, Location, checked_sub_agent
from amem_langchain._binding import Binding, ConversationOptions
from amem_langchain._guards import withhold_missed
from amem_langchain._messages import TENTATIVE, History, as_text, digest, paragraphs
from amem_langchain._providers import without_response_ids
from amem_langchain._runs import Run, extras_of, lookup


class Window(TypedDict):
    """What a node with a budget returns beside the recalled text."""

    #: A summary of the messages that no longer fit, as text for a system message. Empty while all of them do.
    summary: str
    messages: list[BaseMessage]


class AMemNode(Runnable[Any, dict[str, Any]]):
    """Stores what is new in a graph's state, and returns recalled text. Running it again is harmless.

    Args:
        location: Where the memory is, or an open `AgenticMemory`.
        scope: Whose memory. By default the value of `scope_key` in the run's context, `configurable` or state.
        messages_key: The conversation in the state, if it has one. With None, messages are not read.
        record: Other keys of the state to store. A list gives a note for each item.
        query_key: The key whose value to recall for. By default the latest user message is used.
        output_key: Gets the profile, core blocks and recalled notes as one string. With None, the node only stores.
        recall_budget: The most tokens of recalled notes.
        budget: The tokens of the recalled text, summary and window together. Turns on `window_key`.
        window_key: Gets a `Window`.
        flush: Finish analysis, linking and evolution before recalling: True, or the most seconds to wait.
        sub_agent: The name of this graph, if all its tasks come from other agents. One that a tool runs needs none.
        options: As for `AMemMiddleware`.
    """

    def __init__(
        self,
        location: Location,
        *,
        scope: str | None = None,
        scope_key: str | None = "user_id",
        messages_key: str | None = "messages",
        record: str | Sequence[str] = (),
        query_key: str | None = None,
        output_key: str | None = "memories",
        recall_budget: int = DEFAULT_RECALL_BUDGET,
        budget: int | None = None,
        window_key: str = "window",
        flush: bool | float = False,
        sub_agent: str | None = None,
        **options: Unpack[ConversationOptions],
    ) -> None:
        self._recorded = [record] if isinstance(record, str) else list(record)
        written = {output_key, window_key if budget else None} - {None}
        both = written.intersection([messages_key, *self._recorded])
        if both:
            raise InvalidInputError(f"the node would store what it recalls, as it both writes and reads {both.pop()!r}")
        if not isinstance(flush, int | float) or flush < 0:
            raise InvalidInputError("flush must be True, False or a number of seconds")
        budgets = {"budget": budget, "recall_budget": recall_budget if output_key else 0}
        self._binding = Binding(location, scope, scope_key, {**options, **budgets})
        self._is_bounded = budget is not None
        self._messages_key = messages_key
        self._query_key = query_key
        self._output_key = output_key
        self._window_key = window_key
        self._flush = flush
        self._sub_agent = checked_sub_agent(sub_agent)

    @property
    def memory(self) -> AgenticMemory:
        return self._binding.memory

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> dict[str, Any]:
        """Store what is new in the state `input`, and return the state update with the recalled text and any window."""
        messages, query = lookup(input, self._messages_key), lookup(input, self._query_key)
        if messages is None and query is None and (self._query_key or not self._recorded):
            raise InvalidInputError(
                f"the state has no {self._query_key or self._messages_key or 'query'!r}; "
                "name the keys that the node reads with messages_key, query_key or record"
            )
        query = None if query is None else as_text(query, f"the state's {self._query_key!r}")
        messages = [] if messages is None else messages
        run = Run(self._binding, config, input, {"messages": messages})
        run.join()
        history = History(messages, run.conversation, strict=not run.is_in_graph)
        if run.is_temporary and run.is_in_graph:
            _mark(messages)
        thread = run.thread()
        if run.stores and (notes := list(self._notes(input, thread.id, run.project))):
            thread.scope.add_many(notes, revive=False)  # a checkpoint keeps offering what has been forgotten
        thread = run.assign(thread, history, self._sub_agent)
        withhold_missed(thread, history, stores_replies=False)
        bounded = self._is_bounded
        if self._flush:
            # With a budget this evicts too, so that the flush also writes the summary.
            (thread.context if bounded else thread.record)(history.messages)
            thread.scope.flush(None if self._flush is True else self._flush)
        # Without a window, nothing says that later steps show the model the state's earlier messages.
        if not self._output_key and not bounded:
            thread.record(history.messages)
            return {}
        compose = partial(thread.context, history.messages, query=query, repeat=not bounded)
        context = run.traced(history.question if query is None else query, compose) if self._output_key else compose()

        update: dict[str, Any] = {}
        if self._output_key:
            # With a window, memories that match a tool's result are appended to that result instead.
            additions = [] if bounded else [text for _, text in context.additions]
            update[self._output_key] = paragraphs(context.core_memory, context.recalled, *additions)
        if bounded:
            # In a dict, since LangGraph streams to the user any message that it finds directly under a key.
            shown = without_response_ids(history.shown(context).values())
            update[self._window_key] = Window(summary=context.earlier, messages=shown)
        return update

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> dict[str, Any]:
        return await to_thread(Run(self._binding, config, input).scope_id, self.invoke, input, config)

    def _notes(self, state: object, thread: str, project: str | None) -> Iterator[dict[str, Any]]:
        for key in self._recorded:
            value = lookup(state, key)
            items = value if isinstance(value, list | tuple) else [value]
            for item in items:
                text = "" if item in (None, {}) else as_text(item, f"the state's {key!r}")
                if text.strip():
                    yield {
                        "text": text,
                        "speaker": key,
                        "thread": thread,
                        "project": project,
                        "key": f"state:{digest(thread, key, text, *filter(None, [project]))}",
                        "metadata": {"state_key": key},
                    }


def _mark(messages: Sequence[object]) -> None:
    """Mark a temporary chat's messages in place, since a channel without ids would append marked copies."""
    for extras in map(extras_of, messages):
        if extras is None:
            raise InvalidInputError(
                "a temporary chat's messages must be message objects or dicts: amem marks them, so that no later run "
                "stores them. Give the state's channel the reducer add_messages"
            )
        extras.setdefault(TEMPORARY, TENTATIVE)
