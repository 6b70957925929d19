"""Notes as LangChain documents."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig
from pydantic import Field, PrivateAttr, SkipValidation

from amem import AgenticMemory, Hit, InvalidInputError, to_thread
from amem_langchain._binding import Binding
from amem_langchain._engine import EngineOptions, Location

_FILTERS = ("since", "until", "as_of", "tags", "thread", "where")
_NOTE_FIELDS = ("id", "speaker", "role", "thread", "keywords", "tags", "context", "links", "superseded_by")


class AMemRetriever(BaseRetriever):
    """Searches a scope's notes. `invoke` and `ainvoke` also take `k` and `filter`, for one call.

    Args:
        location: Where the memory is, or an open `AgenticMemory`.
        scope: Whose memory. By default the value of `scope_key` in the run's context or `configurable`.
        k: The most documents to return, counting those that links bring in.
        filter: Any of `since`, `until`, `as_of`, `tags`, `thread` and `where`, as for `Scope.search`.
        also: Other scopes to search. A document's `scope` says which it is from.
        options: `llm`, `embedder`, `callbacks` and the other arguments of `AgenticMemory`.
    """

    k: SkipValidation[int] = 4
    filter: dict[str, Any] = Field(default_factory=dict, repr=False)
    _also: list[str] = PrivateAttr()
    _binding: Binding = PrivateAttr()

    def __init__(
        self,
        location: Location,
        *,
        scope: str | None = None,
        scope_key: str = "user_id",
        k: int = 4,
        filter: Mapping[str, Any] | None = None,
        also: Sequence[str] = (),
        **options: Unpack[EngineOptions],
    ) -> None:
        if "tags" in options:  # on other retrievers it labels traces, and here it would be taken for a filter
            raise InvalidInputError(
                "filter notes with filter={'tags': ...}, and tag traces with .with_config(tags=...)"
            )
        super().__init__()
        self.k, self.filter = k, _checked(filter)
        self._also = [also] if isinstance(also, str) else list(also or ())
        self._binding = Binding(location, scope, scope_key, options)

    @property
    def memory(self) -> AgenticMemory:
        return self._binding.memory

    # BaseRetriever does not hand the config on, and the user may be named there.
    def invoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        return super().invoke(input, config, **kwargs, _scope=self._binding.scope_id(config))

    async def ainvoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        return await super().ainvoke(input, config, **kwargs, _scope=self._binding.scope_id(config))

    def _get_relevant_documents(self, query: str, **arguments: Any) -> list[Document]:
        return self._search(query, **arguments)

    async def _aget_relevant_documents(self, query: str, **arguments: Any) -> list[Document]:
        return await to_thread(arguments["_scope"], self._search, query, **arguments)

    def _search(
        self, query: str, _scope: str, k: int | None = None, filter: object = None, **others: Any
    ) -> list[Document]:
        unknown = sorted(others.keys() - {"verbose"})
        if unknown:
            raise InvalidInputError(f"a search takes k and filter={{...}}, not {unknown[0]!r}")
        k, filters = self.k if k is None else k, self.filter | _checked(filter)
        scopes = [self.memory.scope(id) for id in dict.fromkeys([_scope, *self._also])]
        hits = [hit for scope in scopes for hit in scope.search(query, k, distinct=True, **filters)]
        if not self._also:
            return [_document(hit) for hit in hits]
        best = sorted(hits, key=lambda hit: hit.score, reverse=True)[:k]
        return [_document(hit, scope=hit.note.scope) for hit in best]


def _checked(filter: object) -> dict[str, Any]:
    if filter is None:
        return {}
    if not isinstance(filter, Mapping) or not filter.keys() <= set(_FILTERS):
        raise InvalidInputError(f"filter must be a dict with any of {', '.join(_FILTERS)}; metadata goes under where")
    return dict(filter)


def _document(hit: Hit, **more: str) -> Document:
    note = hit.note
    own = {name: getattr(note, name) for name in _NOTE_FIELDS} | {"at": note.at.isoformat(), "score": hit.score}
    return Document(note.content, id=note.id, metadata=note.metadata | own | more)
