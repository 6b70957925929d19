"""`amem view`."""

from pathlib import Path
from typing import Annotated

import typer

from amem.cli.common import EmbedderOption, MemoryOption, ScopeOption, open_memory, progress, report
from amem.conversation.context import DEFAULT_RECALL_BUDGET
from amem.viewer.page import DEFAULT_LIMIT, write_page


def view(
    memory: MemoryOption,
    scope: ScopeOption,
    output: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("memory.html"),
    query: Annotated[str | None, typer.Option(help="Show what this recalls, and why.")] = None,
    budget: Annotated[int, typer.Option(help="The most tokens that --query recalls.")] = DEFAULT_RECALL_BUDGET,
    limit: Annotated[
        int, typer.Option(help="The most notes to show: those recalled, then the newest.")
    ] = DEFAULT_LIMIT,
    embedder: EmbedderOption = None,
) -> None:
    """Write one HTML page that shows a scope's notes, links and history. It needs no server and no network."""
    with open_memory(memory, embedder=embedder, needs_vectors=query is not None) as opened:
        viewed = opened.scope(scope)
        with progress("Drawing the graph and the maps"):
            shown = write_page(viewed, output, query=query, budget=budget, limit=limit)
        total = viewed.stats().notes
    report(f"Wrote {output} with {shown:,} of the scope's {total:,} notes.")
