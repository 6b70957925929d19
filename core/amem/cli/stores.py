"""`amem doctor`, `backup` and `migrate`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from amem._support.locations import DATABASE_FILE, folder_at, is_url
from amem.cli import doctor as checks
from amem.cli.common import (
    EmbedderOption,
    IndexOption,
    JsonOption,
    LLMOption,
    MemoryOption,
    open_memory,
    progress,
)
from amem.cli.output import counted, flat, say, say_json
from amem.errors import AmemError, InvalidInputError
from amem.storage import queue
from amem.storage.database import Database
from amem.storage.migrate import require_store


def doctor(
    memory: MemoryOption,
    llm: LLMOption = None,
    embedder: EmbedderOption = None,
    index: IndexOption = "exact",
    as_json: JsonOption = False,
) -> None:
    """Check the store, the embedder, the index and the LLM. Exits with 1 if anything is wrong."""

    def open_store() -> Database:
        require_store(memory)
        return Database(memory)

    with progress("Checking"):
        findings = checks.examine(open_store, llm=llm, embedder=embedder, index=index)
    failed = [finding.check for finding in findings if not finding.ok]
    if as_json:
        say_json({"ok": not failed, "checks": findings})
    else:
        for finding in findings:
            say(f"{'ok' if finding.ok else 'FAIL':<6}{finding.check:<10}{flat(finding.detail)}")
    if failed:
        raise AmemError(f"{counted(len(failed), 'check')} failed: {', '.join(failed)}")


def backup(
    destination: Annotated[str, typer.Argument(help="A new or empty folder.")],
    memory: MemoryOption,
    as_json: JsonOption = False,
) -> None:
    """Copy a store, while it is in use, to a new folder."""
    if folder_at(destination) is None:
        raise InvalidInputError("a backup goes to a folder; `amem migrate` copies to PostgreSQL")
    if (Path(destination).expanduser() / DATABASE_FILE).exists():
        raise InvalidInputError(f"{destination} already holds a memory; back up to a new folder")
    _copy(memory, destination, as_json=as_json)


def migrate(
    destination: Annotated[str, typer.Argument(help="The postgresql:// URL of an empty database.")],
    memory: MemoryOption,
    as_json: JsonOption = False,
) -> None:
    """Copy a SQLite store to PostgreSQL. The folder stays as it is."""
    if not is_url(destination):
        raise InvalidInputError("the destination must be a postgresql:// URL; `amem backup` copies to a folder")
    _copy(memory, destination, as_json=as_json)


def _copy(source: str, destination: str, *, as_json: bool) -> None:
    with open_memory(source, needs_vectors=False) as opened, progress("Copying"):
        opened.copy_to(destination)
    with closing(Database(destination)) as copy:
        counts = queue.stats(copy, None)
    if as_json:
        say_json({"destination": copy.label, "scopes": counts.scopes, "notes": counts.notes})
    else:
        say(f"Copied {counted(counts.notes, 'note')} in {counted(counts.scopes, 'scope')} to {copy.label}.")
