"""The memory as LangChain tools for a model, and as a retriever for a chain."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolRuntime
from pydantic import Field, PrivateAttr, SkipValidation

from amem import AgenticMemory, Hit, InvalidInputError, to_thread, tool_specs
from amem.adapters import Location, checked_filter, retrieve
from amem_langchain._binding import Binding, ReadingOptions
from amem_langchain._runs import Run

_NOTE_FIELDS = ("id", "speaker", "role", "thread", "project", "keywords", "tags", "context", "links", "superseded_by")


class MemoryTool(BaseTool):
    """One memory tool. Its user and thread come from the run, where the model cannot change them."""

    binding: Binding = Field(exclude=True, repr=False)

    @property
    def memory(self) -> AgenticMemory:
        return self.binding.memory

    @property
    def func(self) -> object:
        """`_run`, exposed so that LangGraph sees its signature and passes the runtime, which shows a temporary chat."""
        return self._run

    def _parse_input(self, tool_input: str | dict[str, Any], tool_call_id: str | None) -> str | dict[str, Any]:
        if isinstance(tool_input, str) or not isinstance(tool_input.get("runtime"), ToolRuntime):
            return super()._parse_input(tool_input, tool_call_id)
        own = {name: value for name, value in tool_input.items() if name != "runtime"}  # the schema allows no others
        return dict(super()._parse_input(own, tool_call_id), runtime=tool_input["runtime"])  # type: ignore[arg-type]

    def _run(self, /, *text: str, runtime: ToolRuntime[Any, Any] | None = None, **arguments: Any) -> str:
        arguments |= zip(self.args, text, strict=False)  # text-only agents pass one bare string
        thread = Run(self.binding, state=runtime and runtime.state).thread()
        return thread.tools(forget=self.name == "memory_forget").run(self.name, arguments)

    async def _arun(self, /, *text: str, **arguments: Any) -> str:
        return await to_thread(Run(self.binding).scope_id, self._run, *text, **arguments)


def bound_tools(binding: Binding, *, forget: bool) -> list[BaseTool]:
    return [
        MemoryTool(name=spec.name, description=spec.description, args_schema=spec.arguments, binding=binding)
        for spec in tool_specs(forget=forget)
    ]


def check_clashes(binding: Binding, tools: Iterable[object]) -> None:
    """Raise if `tools` has memory tools bound to another memory, scope, project or `store` setting than `binding`.

    Of several tools with one name an agent keeps the last, so a user's words could go to another scope.
    """

    def target(each: Binding) -> object:
        run = Run(each)
        return each.memory, run.scope_id, run.project, run.stores

    for tool in tools:
        if isinstance(tool, MemoryTool) and tool.binding is not binding and target(tool.binding) != target(binding):
            raise InvalidInputError(
                f"two sets of memory tools have the same names, such as {tool.name}, and the agent would keep only "
                "one. Give it the tools of one scope, and read the others with also=[...]"
            )


def memory_tools(
    location: Location,
    *,
    scope: str | None = None,
    scope_key: str | None = "user_id",
    forget: bool = False,
    store: bool = True,
    **options: Unpack[ReadingOptions],
) -> list[BaseTool]:
    """Tools with which a model searches, reads and writes its memory.

    Args:
        location: Where the memory is, or an open `AgenticMemory`.
        scope: Whose memory. By default the value of `scope_key` in the run's context or `configurable`.
        forget: Include `memory_forget`, which removes for good.
        store: With False, for a temporary chat, the tools that write refuse.
        options: `project`, `project_key`, `also`, and the arguments of `AgenticMemory`.
    """
    return bound_tools(Binding(location, scope, scope_key, {**options, "store": store}), forget=forget)


class AMemRetriever(BaseRetriever):
    """Searches a scope's notes. `invoke` and `ainvoke` also take `k` and `filter`, for one call.

    Args:
        location: Where the memory is, or an open `AgenticMemory`.
        scope: Whose memory. By default the value of `scope_key` in the run's context or `configurable`.
        k: The most documents to return, counting those that links bring in.
        filter: Any of `since`, `until`, `as_of`, `tags`, `thread` and `where`, as for `Scope.search`.
        options: `project`, `project_key`, `also`, and the arguments of `AgenticMemory`.
    """

    k: SkipValidation[int] = 4
    filter: dict[str, Any] = Field(default_factory=dict, repr=False)
    _binding: Binding = PrivateAttr()

    def __init__(
        self,
        location: Location,
        *,
        scope: str | None = None,
        scope_key: str | None = "user_id",
        k: int = 4,
        filter: Mapping[str, Any] | None = None,
        **options: Unpack[ReadingOptions],
    ) -> None:
        if "tags" in options:  # on other retrievers it labels traces, and here it would be taken for a filter
            raise InvalidInputError(
                "filter notes with filter={'tags': ...}, and tag traces with .with_config(tags=...)"
            )
        super().__init__()
        self.k, self.filter = k, checked_filter(filter)
        self._binding = Binding(location, scope, scope_key, options)

    @property
    def memory(self) -> AgenticMemory:
        return self._binding.memory

    # BaseRetriever traces the query, and does not hand on the config, where the user may be named.
    def invoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        return super().invoke(self.memory.mask(input), config, **kwargs, _run=Run(self._binding, config))

    async def ainvoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        run = Run(self._binding, config)
        query = await to_thread(run.scope_id, lambda: self.memory.mask(input))
        return await super().ainvoke(query, config, **kwargs, _run=run)

    async def _aget_relevant_documents(self, query: str, **arguments: Any) -> list[Document]:
        return await to_thread(arguments["_run"].scope_id, self._get_relevant_documents, query, **arguments)

    def _get_relevant_documents(  # type: ignore[override]  # BaseRetriever passes what the signature asks for
        self, query: str, _run: Run, k: int | None = None, filter: object = None, **others: Any
    ) -> list[Document]:
        unknown = sorted(others.keys() - {"verbose"})
        if unknown:
            raise InvalidInputError(f"a search takes k and filter={{...}}, not {unknown[0]!r}")
        k, filters = self.k if k is None else k, self.filter | checked_filter(filter)
        also = self._binding.settings.get("also") or ()
        hits = retrieve(self.memory.scope(_run.scope_id), query, k, filters, _run.project, also)
        return [_document(hit, scope=hit.note.scope) if also else _document(hit) for hit in hits]


def _document(hit: Hit, **more: str) -> Document:
    note = hit.note
    own = {name: getattr(note, name) for name in _NOTE_FIELDS} | {"at": note.at.isoformat(), "score": hit.score}
    return Document(note.content, id=note.id, metadata=note.metadata | own | more)
