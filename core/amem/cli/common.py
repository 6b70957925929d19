"""The options and the output that commands share."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Annotated, NoReturn

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from amem._support.ports import LLM, Embedder
from amem.errors import EmbedderError
from amem.indexes.vectorizer import stored_embedder
from amem.memory import AgenticMemory
from amem.settings import Settings
from amem.storage.database import Database
from amem.storage.migrate import require_store
from amem.text.quoting import printable

MemoryOption = Annotated[str, typer.Option("--memory", envvar="AMEM_MEMORY", help="A folder or a postgresql:// URL.")]
ScopeOption = Annotated[str, typer.Option("--scope", envvar="AMEM_SCOPE", help="Whose memory, such as a user id.")]
AnyScopeOption = Annotated[
    str | None, typer.Option("--scope", envvar="AMEM_SCOPE", help="Only this scope. By default, all of them.")
]
LLMOption = Annotated[
    str | None, typer.Option("--llm", envvar="AMEM_LLM", help="openai:MODEL, for any compatible endpoint.")
]
EmbedderOption = Annotated[
    str | None, typer.Option("--embedder", envvar="AMEM_EMBEDDER", help="A sentence-transformers name or folder.")
]
IndexOption = Annotated[
    str, typer.Option("--index", envvar="AMEM_INDEX", help="exact, chroma, or the URL of a Chroma server.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def report(message: str) -> None:
    print(" ".join(printable(message).split()), file=sys.stderr)


@dataclass(frozen=True)
class _AbsentEmbedder:
    """Takes the place of an application's own embedder, so that its store opens."""

    name: str

    def embed(self, texts: Sequence[str]) -> NoReturn:
        raise EmbedderError("only the application has this embedder")


def open_memory(
    location: str,
    *,
    llm: LLM | str | None = None,
    embedder: Embedder | str | None = None,
    index: str = "exact",
    create: bool = False,
    needs_vectors: bool = True,
    worker: bool = False,
    settings: Settings | None = None,
    reembed: bool = False,
) -> AgenticMemory:
    """The store at `location`, which must exist unless `create`.

    Without `needs_vectors`, it opens even if its embedder is a Python object that only the application has.
    """
    if not create:
        require_store(location)
    if embedder is None and not needs_vectors:
        with closing(Database(location)) as db:
            stored = stored_embedder(db)
        if stored and not stored["source"]:
            embedder = _AbsentEmbedder(stored["name"])
    return AgenticMemory(
        location, llm, embedder=embedder, index=index, worker=worker, settings=settings, reembed=reembed
    )


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int | None], None]]:
    """A bar on stderr, if that is a terminal. Yields `update(done, total)`; a total of None is an unknown one."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task(printable(description), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
