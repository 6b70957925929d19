"""Shows each recall to the run's callbacks, as a retriever step."""

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.documents import Document
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import get_callback_manager_for_config

from amem import AgenticMemory, Context, Message


def traced(
    memory: AgenticMemory, query: str, compose: Callable[[], Context], config: RunnableConfig | None = None
) -> Context:
    callbacks = get_callback_manager_for_config(ensure_config(config))
    if not callbacks.handlers:
        return compose()
    step = callbacks.on_retriever_start(None, query, name="amem")
    try:
        context = compose()
    except Exception as error:
        step.on_retriever_error(error)
        raise
    step.on_retriever_end(_documents(memory, context))
    return context


def question(messages: Sequence[Message]) -> str:
    return next((message.text for message in reversed(messages) if message.role == "user"), "")


def _documents(memory: AgenticMemory, context: Context) -> list[Document]:
    recall_tokens = sum(map(memory.count_tokens, [context.recalled, *(text for _, text in context.additions)]))

    def document(id: str, text: str, **metadata: Any) -> Document:
        sizes = {"tokens": memory.count_tokens(text), "recall_tokens": recall_tokens}
        return Document(text, id=id, metadata={"id": id, **metadata, **sizes})

    notes = [document(hit.note.id, hit.note.content, kind="note", score=hit.score) for hit in context.hits]
    return notes + [document(fact.id, fact.text, kind=fact.kind, score=None) for fact in context.facts]
