"""The options that several commands take, and how their values are read."""

import json
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Annotated, Any, BinaryIO

import typer

from amem.errors import InvalidInputError
from amem.transfer import reading

STDIN = "-"

MemoryOption = Annotated[str, typer.Option("--memory", envvar="AMEM_MEMORY", help="A folder or a postgresql:// URL.")]
ScopeOption = Annotated[str, typer.Option("--scope", envvar="AMEM_SCOPE", help="Whose memory, such as a user id.")]
AnyScopeOption = Annotated[
    str | None, typer.Option("--scope", envvar="AMEM_SCOPE", help="Only this scope. By default, all of them.")
]
LLMOption = Annotated[
    str | None, typer.Option("--llm", envvar="AMEM_LLM", help="openai:MODEL, for any compatible endpoint.")
]
EmbedderOption = Annotated[
    str | None, typer.Option("--embedder", envvar="AMEM_EMBEDDER", help="An embedding model's name or folder.")
]
IndexOption = Annotated[
    str, typer.Option("--index", envvar="AMEM_INDEX", help="exact, chroma, or the URL of a Chroma server.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ProjectOption = Annotated[
    str | None, typer.Option("--project", envvar="AMEM_PROJECT", help="The project to work in, such as a repository.")
]
SinceOption = Annotated[str | None, typer.Option(help="Only what was said from this ISO date or time on.")]
UntilOption = Annotated[str | None, typer.Option(help="Only what was said up to and including this ISO date or time.")]
AsOfOption = Annotated[str | None, typer.Option(help="Like --until, and what was replaced later counts as current.")]
TagOption = Annotated[list[str] | None, typer.Option("--tag", help="Only notes with this tag. May be repeated.")]
ThreadOption = Annotated[str | None, typer.Option(help="Only this thread.")]
WhereOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="Only notes with this metadata. May be repeated.")
]
WaitOption = Annotated[bool, typer.Option(help="Finish the queued work before exiting, or leave it to a worker.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Say what would go, and change nothing.")]
YesOption = Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")]


def pairs(given: list[str] | None, option: str) -> dict[str, Any] | None:
    """Parse NAME=VALUE arguments into a dict. A value is read as JSON if it is JSON, and as text otherwise."""
    found: dict[str, Any] = {}
    for name, equals, value in (pair.partition("=") for pair in given or ()):
        if not equals or not name or name in found:
            raise InvalidInputError(f"{option} takes NAME=VALUE, and each name once")
        try:
            found[name] = json.loads(value, parse_constant=str)
        except ValueError:
            found[name] = value
    return found or None


def input_file(path: str) -> AbstractContextManager[BinaryIO]:
    return nullcontext(sys.stdin.buffer) if path == STDIN else reading.opened(path)


def input_text(path: str) -> str:
    with input_file(path) as file, reading.located("standard input" if path == STDIN else path):
        return reading.read_text(file)
