"""The memory tools as LangChain tools."""

from typing import Any, Unpack

from langchain_core.tools import BaseTool
from pydantic import Field

from amem import AgenticMemory, tool_specs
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


def bound_tools(binding: Binding, *, forget: bool) -> list[BaseTool]:
    return [
        MemoryTool(name=spec.name, description=spec.description, args_schema=spec.arguments, binding=binding)
        for spec in tool_specs(forget=forget)
    ]


def memory_tools(
    location: Location,
    *,
    scope: str | None = None,
    scope_key: str = "user_id",
    forget: bool = False,
    **options: Unpack[EngineOptions],
) -> list[BaseTool]:
    """Tools with which a model searches, reads and writes its memory.

    Args:
        location: Where the memory is, or an open `AgenticMemory`.
        scope: Whose memory. By default the value of `scope_key` in the run's context or `configurable`.
        forget: Include `memory_forget`, which removes for good.
        options: `llm`, `embedder`, `callbacks` and the other arguments of `AgenticMemory`.
    """
    return bound_tools(Binding(location, scope, scope_key, options), forget=forget)
