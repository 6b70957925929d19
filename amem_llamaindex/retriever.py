"""Retrievers that give notes as LlamaIndex nodes: for query engines and context chat engines, and for traces."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Self, TypeVar

from llama_index.core.callbacks import CallbackManager
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode

from amem import Context, Hit, InvalidInputError, Recall, Scope, to_thread
from amem.adapters import Location, checked_filter, retrieve, trace_entries
from amem_llamaindex import _runs
from amem_llamaindex._opening import AnyEmbedder, AnyLLM, open_engine

R = TypeVar("R", Context, Recall)

_SHOWN_TO_THE_MODEL = ("at", "speaker", "status", "from")


class AMemRetriever(BaseRetriever):
    """Retrieves the `k` best notes of one scope, best first.

    Args:
        location: Where the memory is, or an open `AgenticMemory`.
        project: Notes of this project are found too. Otherwise only those outside any project are.
        filter: Any of `since`, `until`, `as_of`, `tags`, `thread` and `where`, as for `Scope.search`.
        if_empty: The text of one node that is returned when no note is found. Given no node, LlamaIndex's engines
            answer "Empty Response" without asking the model.
        also: Other scopes to search. Their nodes say which they are `from`.
        options: Those of `AgenticMemory`.
    """

    def __init__(
        self,
        location: Location,
        *,
        scope: str,
        project: str | None = None,
        k: int = 4,
        llm: AnyLLM = None,
        embedder: AnyEmbedder = None,
        filter: Mapping[str, Any] | None = None,
        if_empty: str | None = None,
        callback_manager: CallbackManager | None = None,
        also: Sequence[str] = (),
        **options: Any,
    ) -> None:
        super().__init__(callback_manager=callback_manager)
        if not isinstance(k, int) or k < 1:
            raise InvalidInputError("k must be a whole number of at least 1")
        self._filter = checked_filter(filter)
        self.memory = open_engine(location, llm, embedder, options).get()
        self.k = k
        self._scope = self.memory.scope(scope)
        self._scope.thread("any", project=project, also=also)  # writes nothing, and checks them
        self._also = also
        self._project = project
        self._if_empty = if_empty

    @classmethod
    def open(cls, location: Location, **arguments: Any) -> Self:
        """Call the constructor. The other adapters are made with `open`, so this one can be too."""
        return cls(location, **arguments)

    def retrieve(self, str_or_query_bundle: str | QueryBundle) -> list[NodeWithScore]:
        """Search the notes. Credentials in the query are masked first, since retrieval events carry it into traces."""
        return super().retrieve(self._masked(str_or_query_bundle))

    async def aretrieve(self, str_or_query_bundle: str | QueryBundle) -> list[NodeWithScore]:
        return await super().aretrieve(self._masked(str_or_query_bundle))

    def _masked(self, query: str | QueryBundle) -> str:
        masked: str = self.memory.mask(query if isinstance(query, str) else query.query_str)
        return masked

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return self._search(query_bundle.query_str, self._project or _runs.current().project)

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        project = self._project or _runs.current().project
        return await to_thread(self._scope.id, self._search, query_bundle.query_str, project)

    def _search(self, query: str, project: str | None) -> list[NodeWithScore]:
        hits = retrieve(self._scope, query, self.k, self._filter, project, self._also) if query.strip() else []
        if not hits and self._if_empty:
            return [NodeWithScore(node=TextNode(text=self._if_empty), score=0.0)]
        return [_node(hit, self._scope) for hit in hits]


def _node(hit: Hit, own_scope: Scope) -> NodeWithScore:
    note = hit.note
    fields = {
        "at": note.at.isoformat(timespec="seconds"),
        "speaker": note.speaker or note.role,
        "status": note.superseded_by and "past, since replaced",
        "from": note.scope if note.scope != own_scope.id else None,
        "thread": note.thread,
        "tags": note.tags,
        "links": note.links,
        "superseded_by": note.superseded_by,
    }
    own = {name: value for name, value in fields.items() if value}
    metadata = own_scope.memory.mask(note.metadata) | own  # a saved value is stored as it was put
    node = TextNode(
        id_=note.id,
        text=note.content,
        metadata=metadata,
        excluded_llm_metadata_keys=[name for name in metadata if name not in _SHOWN_TO_THE_MODEL or name not in own],
        excluded_embed_metadata_keys=list(metadata),
    )
    return NodeWithScore(node=node, score=hit.score)


class AMemRecall(BaseRetriever, Generic[R]):
    """Shows one recall to LlamaIndex's instrumentation and callbacks, as a retriever step named after this class."""

    def __init__(self, scope: Scope, recall: Callable[[], R]) -> None:
        super().__init__()
        self._scope = scope
        self._recall: Callable[[], R] = recall

    async def run(self, query: str) -> R:
        await self.aretrieve(self._scope.memory.mask(query))
        return self._result

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await to_thread(self._scope.id, self._retrieve, query_bundle)

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        self._result: R = self._recall()
        return [
            NodeWithScore(node=TextNode(id_=id, text=text, metadata=metadata), score=score)
            for id, text, score, metadata in trace_entries(self._scope.memory, self._result)
        ]
