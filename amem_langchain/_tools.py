"""The memory tools as LangChain tools."""

from collections.abc import Iterable
from typing import Any, Unpack

from langchain_core.tools import BaseTool
from pydantic import Field

from amem import AgenticMemory, InvalidInputError, to_thread, tool_specs
from amem_langchain._binding import Binding
from amem_langchain._engine import EngineOptions, Location


class MemoryTool(BaseTool):
    """No argument names the user or the thread: they come from the run, where the model cannot change them."""

    binding: Binding = Field(exclude=True, repr=False)

    @property
    def memory(self) -> AgenticMemory:
        return self.binding.memory

    def _run(self, /, *text: str, **arguments: Any) -> str:
        arguments |= zip(self.args, text, strict=False)  # text-only agents pass one bare string
        return self.binding.thread().tools(forget=self.name == "memory_forget").run(self.name, arguments)

    async def _arun(self, /, *text: str, **arguments: Any) -> str:
        return await to_thread(self.binding.scope_id(), self._run, *text, **arguments)


def bound_tools(binding: Binding, *, forget: bool) -> list[BaseTool]:
    return [
        MemoryTool(name=spec.name, description=spec.description, args_schema=spec.arguments, binding=binding)
        for spec in tool_specs(forget=forget)
    ]


def check_clashes(binding: Binding, tools: Iterable[object]) -> None:
    """Of several tools with one name an agent keeps the last, so a user's words could go to another scope."""
    for tool in tools:
        if isinstance(tool, MemoryTool) and tool.binding is not binding:
            is_same_scope = tool.memory is binding.memory and tool.binding.scope_id() == binding.scope_id()
            if not is_same_scope or tool.binding.stores != binding.stores:
                raise InvalidInputError(
                    f"two sets of memory tools have the same names, such as {tool.name}, and the agent would keep only "
                    "one. Give it the tools of one scope, and read the others with also=[...]"
                )


def memory_tools(
    location: Location,
    *,
    scope: str | None = None,
    scope_key: str = "user_id",
    forget: bool = False,
    store: bool = True,
    **options: Unpack[EngineOptions],
) -> list[BaseTool]:
    """Tools with which a model searches, reads and writes its memory.

    Args:
        location: Where the memory is, or an open `AgenticMemory`.
        scope: Whose memory. By default the value of `scope_key` in the run's context or `configurable`.
        forget: Include `memory_forget`, which removes for good.
        store: With False, for a temporary chat, the tools that write refuse.
        options: `llm`, `embedder`, `callbacks` and the other arguments of `AgenticMemory`.
    """
    return bound_tools(Binding(location, scope, scope_key, {**options, "store": store}), forget=forget)
