"""Shows each recall to LlamaIndex's instrumentation and callbacks, as a retriever step."""

from collections.abc import Callable
from typing import Generic, TypeVar

from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode

from amem import Context, Recall, Scope, to_thread

R = TypeVar("R", Context, Recall)


class AMemRecall(BaseRetriever, Generic[R]):
    """One recall. Spans are named after this class."""

    def __init__(self, scope: Scope, recall: Callable[[], R]) -> None:
        super().__init__()
        self._scope = scope
        self._recall: Callable[[], R] = recall

    async def run(self, query: str) -> R:
        await self.aretrieve(query)
        return self._result

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await to_thread(self._scope.id, self._retrieve, query_bundle)

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        result = self._recall()
        self._result: R = result
        count = self._scope.memory.count_tokens
        if isinstance(result, Context):
            recall_tokens = count(result.recalled) + sum(count(text) for _, text in result.additions)
        else:
            recall_tokens = result.tokens

        def node(id: str, text: str, kind: str, score: float | None) -> NodeWithScore:
            metadata = {"kind": kind, "tokens": count(text), "recall_tokens": recall_tokens}
            return NodeWithScore(node=TextNode(id_=id, text=text, metadata=metadata), score=score)

        notes = [node(hit.note.id, hit.note.content, "note", hit.score) for hit in result.hits]
        return notes + [node(fact.id, fact.text, fact.kind, None) for fact in result.facts]
