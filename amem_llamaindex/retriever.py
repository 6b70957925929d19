"""Notes as nodes, for query engines and context chat engines."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from llama_index.core.callbacks import CallbackManager
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode

from amem import Hit, InvalidInputError, to_thread
from amem_llamaindex._opening import AnyEmbedder, AnyLLM, Location, open_engine

_FILTERS = ("since", "until", "as_of", "tags", "thread", "where")
_SHOWN_TO_THE_MODEL = ("at", "speaker", "status", "from")


class AMemRetriever(BaseRetriever):
    """Retrieves the `k` best notes of one scope, best first.

    Args:
        location: Where the memory is, or an open `AgenticMemory`.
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
        if filter is not None and not (isinstance(filter, Mapping) and filter.keys() <= set(_FILTERS)):
            raise InvalidInputError(f"filter takes {', '.join(_FILTERS)}; a note's metadata goes under where")
        self.memory = open_engine(location, llm, embedder, options).get()
        self.k = k
        self._scope = self.memory.scope(scope)
        others = dict.fromkeys([also] if isinstance(also, str) else also or ())
        self._also = [self.memory.scope(other) for other in others if other != scope]
        self._if_empty = if_empty
        self._filter = dict(filter or {})

    @classmethod
    def open(cls, location: Location, **arguments: Any) -> Self:
        """The constructor, under the name by which the other adapters are made."""
        return cls(location, **arguments)

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        query = query_bundle.query_str
        scopes = [self._scope, *self._also] if query.strip() else []
        hits = [hit for scope in scopes for hit in scope.search(query, self.k, distinct=True, **self._filter)]
        if self._also:
            hits = sorted(hits, key=lambda hit: hit.score, reverse=True)[: self.k]
        if not hits and self._if_empty:
            return [NodeWithScore(node=TextNode(text=self._if_empty), score=0.0)]
        return [_node(hit, self._scope.id) for hit in hits]

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await to_thread(self._scope.id, self._retrieve, query_bundle)


def _node(hit: Hit, own_scope: str) -> NodeWithScore:
    note = hit.note
    fields = {
        "at": note.at.isoformat(timespec="seconds"),
        "speaker": note.speaker or note.role,
        "status": note.superseded_by and "past, since replaced",
        "from": note.scope if note.scope != own_scope else None,
        "thread": note.thread,
        "tags": note.tags,
        "links": note.links,
        "superseded_by": note.superseded_by,
    }
    own = {name: value for name, value in fields.items() if value}
    metadata = note.metadata | own
    node = TextNode(
        id_=note.id,
        text=note.content,
        metadata=metadata,
        excluded_llm_metadata_keys=[name for name in metadata if name not in _SHOWN_TO_THE_MODEL or name not in own],
        excluded_embed_metadata_keys=list(metadata),
    )
    return NodeWithScore(node=node, score=hit.score)
