"""The options and the output that commands share."""

import sys
from typing import Annotated

import typer

from amem.text.quoting import printable

MemoryOption = Annotated[str, typer.Option("--memory", envvar="AMEM_MEMORY", help="A folder or a postgresql:// URL.")]
ScopeOption = Annotated[str, typer.Option("--scope", envvar="AMEM_SCOPE", help="Whose memory, such as a user id.")]
LLMOption = Annotated[
    str | None, typer.Option("--llm", envvar="AMEM_LLM", help="openai:MODEL, for any compatible endpoint.")
]
EmbedderOption = Annotated[
    str | None, typer.Option("--embedder", envvar="AMEM_EMBEDDER", help="A sentence-transformers name or folder.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def report(message: str) -> None:
    print(" ".join(printable(message).split()), file=sys.stderr)
