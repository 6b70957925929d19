"""amem for LangChain and LangGraph."""

from typing import TYPE_CHECKING

from amem import MissingExtraError

try:
    import langchain.agents  # noqa: F401
except ModuleNotFoundError as error:
    raise MissingExtraError.naming("langchain", "amem_langchain") from error

from amem_langchain._middleware import AMemMiddleware
from amem_langchain._node import AMemNode, Window
from amem_langchain._store import AMemStore
from amem_langchain._tools import AMemRetriever, memory_tools

# AMemMemory is left out, so that `import *` works without langchain-classic.
__all__ = ["AMemMiddleware", "AMemNode", "AMemRetriever", "AMemStore", "Window", "memory_tools"]

if TYPE_CHECKING:
    from amem_langchain._classic import AMemMemory as AMemMemory
else:

    def __getattr__(name: str) -> object:
        if name != "AMemMemory":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from amem_langchain._classic import AMemMemory

        return AMemMemory
