"""The memory tools as LlamaIndex tools."""

from typing import Any

from llama_index.core.tools import FunctionTool, ToolMetadata

from amem import Toolbox, ToolSpec
from amem_llamaindex._opening import AnyEmbedder, AnyLLM, Location, open_engine


def memory_tools(
    location: Location,
    *,
    scope: str,
    llm: AnyLLM = None,
    embedder: AnyEmbedder = None,
    forget: bool = False,
    store: bool = True,
    **options: Any,
) -> list[FunctionTool]:
    """Tools with which an agent searches and edits one scope's memory. Beside an `AMemMemory`, use its `tools()`.

    The tool that forgets is included only with `forget=True`. With `store=False`, for a temporary chat, the tools that
    write refuse. `options` are those of `AgenticMemory`.
    """
    owner = open_engine(location, llm, embedder, options).get().scope(scope)
    source = owner if store is True else owner.thread("temporary", store=store)
    return function_tools(source.tools(forget=forget))


def function_tools(toolbox: Toolbox) -> list[FunctionTool]:
    return [_function_tool(toolbox, spec) for spec in toolbox.specs]


def _function_tool(toolbox: Toolbox, spec: ToolSpec) -> FunctionTool:
    def run(**arguments: Any) -> str:
        return toolbox.run(spec.name, arguments)

    async def arun(**arguments: Any) -> str:
        return await toolbox.arun(spec.name, arguments)

    metadata = ToolMetadata(name=spec.name, description=spec.description, fn_schema=spec.arguments)
    return FunctionTool(run, metadata, async_fn=arun)
