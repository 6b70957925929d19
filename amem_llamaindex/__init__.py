"""amem for LlamaIndex."""

from amem import MissingExtraError

try:
    import llama_index.core  # noqa: F401
except ModuleNotFoundError as error:
    if error.name not in ("llama_index", "llama_index.core"):
        raise
    raise MissingExtraError.naming("llamaindex", "amem_llamaindex") from error

from amem_llamaindex.block import AMemBlock
from amem_llamaindex.memory import AMemMemory
from amem_llamaindex.retriever import AMemRetriever
from amem_llamaindex.tools import memory_tools

__all__ = ["AMemBlock", "AMemMemory", "AMemRetriever", "memory_tools"]
