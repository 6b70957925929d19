"""Long-term memory for LLM agents: linked, evolving notes, and conversations that always fit their budget."""

from amem._support.concurrency import to_thread
from amem._support.messages import Message
from amem._support.ports import CutOffReply, Embedder, Reply
from amem.conversation.blocks import Blocks
from amem.conversation.context import Context, Shares
from amem.conversation.tool_specs import ToolSpec, tool_specs
from amem.conversation.window import FifoPolicy, PagingPolicy, RelevancePolicy, Turn
from amem.errors import (
    AmemError,
    BudgetError,
    EmbedderError,
    EmbedderMismatchError,
    InvalidInputError,
    LLMError,
    MissingExtraError,
    NotFoundError,
    StorageError,
)
from amem.extraction.summarizing import summarize
from amem.memory import AgenticMemory
from amem.scope import Scope
from amem.settings import Prompts, Ranking, Settings
from amem.thread import DEFAULT_THREAD, Thread
from amem.tools import Toolbox
from amem.types import (
    Backlog,
    Block,
    Document,
    Erased,
    Explanation,
    Fact,
    Forgotten,
    Hit,
    Imported,
    Job,
    Merged,
    Note,
    Pruned,
    Recall,
    Revision,
    Stats,
)
from amem.values import Value, Values

__all__ = [
    "DEFAULT_THREAD",
    "AgenticMemory",
    "AmemError",
    "Backlog",
    "Block",
    "Blocks",
    "BudgetError",
    "Context",
    "CutOffReply",
    "Document",
    "Embedder",
    "EmbedderError",
    "EmbedderMismatchError",
    "Erased",
    "Explanation",
    "Fact",
    "FifoPolicy",
    "Forgotten",
    "Hit",
    "Imported",
    "InvalidInputError",
    "Job",
    "LLMError",
    "Merged",
    "Message",
    "MissingExtraError",
    "NotFoundError",
    "Note",
    "PagingPolicy",
    "Prompts",
    "Pruned",
    "Ranking",
    "Recall",
    "RelevancePolicy",
    "Reply",
    "Revision",
    "Scope",
    "Settings",
    "Shares",
    "Stats",
    "StorageError",
    "Thread",
    "ToolSpec",
    "Toolbox",
    "Turn",
    "Value",
    "Values",
    "summarize",
    "to_thread",
    "tool_specs",
]
