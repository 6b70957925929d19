"""`amem view`."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

import typer

from amem.cli.common import EmbedderOption, MemoryOption, ScopeOption, open_memory, progress, report
from amem.conversation.context import DEFAULT_RECALL_BUDGET
from amem.errors import NotFoundError
from amem.memory import AgenticMemory
from amem.viewer.page import DEFAULT_LIMIT, write_page


def view(
    memory: MemoryOption,
    scope: ScopeOption,
    output: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("memory.html"),
    query: Annotated[str | None, typer.Option(help="Show the prompt for this, and why the rest is left out.")] = None,
    budget: Annotated[int, typer.Option(help="The most tokens that --query recalls.")] = DEFAULT_RECALL_BUDGET,
    limit: Annotated[
        int, typer.Option(help="The most notes to show: those recalled, then the newest.")
    ] = DEFAULT_LIMIT,
    embedder: EmbedderOption = None,
) -> None:
    """Write one HTML page that shows what a scope knows, and its conversations. It needs no server and no network."""
    with open_memory(memory, embedder=embedder, needs_vectors=query is not None) as opened:
        viewed = opened.scope(scope)
        stats = viewed.stats()
        if not stats.scopes:
            raise NotFoundError(_no_such_scope(opened, scope))
        with progress("Writing the page"):
            shown = write_page(viewed, output, query=query, budget=budget, limit=limit)
    report(f"Wrote {output} with {shown:,} of the scope's {stats.notes:,} notes.")


def _no_such_scope(memory: AgenticMemory, id: str) -> str:
    alike = get_close_matches(id, list(memory.scopes()), n=1)
    advice = f"did you mean {alike[0]!r}?" if alike else "`amem scopes` lists those that it has"
    return f"the store has no scope {id!r}; {advice}"
