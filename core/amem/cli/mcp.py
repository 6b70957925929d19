"""`amem mcp`."""

from importlib.util import find_spec
from typing import Annotated

import typer

from amem._support import validation
from amem.cli.common import EmbedderOption, IndexOption, LLMOption, MemoryOption, ScopeOption, open_memory
from amem.cli.output import logging_live
from amem.errors import MissingExtraError


def mcp(
    memory: MemoryOption,
    scope: ScopeOption,
    forget: Annotated[bool, typer.Option("--forget", help="Also offer the tool that forgets.")] = False,
    llm: LLMOption = None,
    embedder: EmbedderOption = None,
    index: IndexOption = "exact",
) -> None:
    """Serve one scope's memory tools to an MCP client, on standard input and output."""
    if not find_spec("mcp"):
        raise MissingExtraError.naming("mcp", "amem mcp")
    from amem.mcp.server import serve_stdio

    validation.name(scope, "the scope id")
    with (
        logging_live(),
        open_memory(memory, llm=llm, embedder=embedder, index=index, create=True, worker=True) as opened,
    ):
        serve_stdio(opened.scope(scope), forget=forget)
