"""The memory tools as LlamaIndex tools."""

from collections.abc import Callable
from typing import Any

from llama_index.core.agent.workflow import BaseWorkflowAgent
from llama_index.core.tools import FunctionTool, ToolMetadata

from amem import InvalidInputError, Scope, Toolbox, ToolSpec
from amem.adapters import Location
from amem_llamaindex import _runs
from amem_llamaindex._opening import AnyEmbedder, AnyLLM, open_engine


class MemoryTool(FunctionTool):
    scope: Scope


def memory_tools(
    location: Location,
    *,
    scope: str,
    project: str | None = None,
    llm: AnyLLM = None,
    embedder: AnyEmbedder = None,
    forget: bool = False,
    store: bool = True,
    **options: Any,
) -> list[FunctionTool]:
    """Tools with which an agent searches and edits one scope's memory. Beside an `AMemMemory`, use its `tools()`.

    The tool that forgets is included only with `forget=True`. With `store=False`, for a temporary chat, the tools that
    write refuse. With no `project` they work in that of the conversation which calls them.
    `options` are those of `AgenticMemory`.
    """
    owner = open_engine(location, llm, embedder, options).get().scope(scope)
    if not isinstance(store, bool):
        raise InvalidInputError("store must be True or False")

    def toolbox() -> Toolbox:
        run = _runs.current()
        if store and not run.is_temporary:
            return owner.tools(project=project or run.project, forget=forget)
        return owner.thread("temporary", project=project or run.project, store=False).tools(forget=forget)

    return function_tools(owner, toolbox)


def function_tools(scope: Scope, toolbox: Callable[[], Toolbox]) -> list[FunctionTool]:
    """The memory tools as `FunctionTool`s. Each call gets a new `toolbox()`, since its settings depend on the run."""
    return [_function_tool(scope, toolbox, spec) for spec in toolbox().specs]


def check_clashes(agent: BaseWorkflowAgent | None) -> None:
    """Raise if the agent has memory tools of the same name for different scopes. It would keep only the last."""
    first: dict[str | None, Scope] = {}
    for tool in (agent.tools if agent else None) or ():
        if isinstance(tool, MemoryTool):
            other = first.setdefault(tool.metadata.name, tool.scope)
            if other.id != tool.scope.id:
                raise InvalidInputError(
                    f"two sets of memory tools have the same names, such as {tool.metadata.name}, and the agent would "
                    "keep only one. Give it the tools of one scope, and read the others with also=[...]"
                )


def _function_tool(scope: Scope, toolbox: Callable[[], Toolbox], spec: ToolSpec) -> FunctionTool:
    def run(**arguments: Any) -> str:
        return toolbox().run(spec.name, arguments)

    async def arun(**arguments: Any) -> str:
        return await toolbox().arun(spec.name, arguments)

    metadata = ToolMetadata(name=spec.name, description=spec.description, fn_schema=spec.arguments)
    tool = MemoryTool(run, metadata, async_fn=arun)
    tool.scope = scope
    return tool
