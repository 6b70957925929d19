"""`amem facts`, `notes` and `edit`: what a scope remembers, page by page."""

from typing import Annotated

import typer

from amem.cli.common import EmbedderOption, JsonOption, MemoryOption, ScopeOption, open_memory, report
from amem.cli.options import ThreadOption, pairs
from amem.cli.output import fact_headline, headline, indented, say, say_json
from amem.cli.reading import existing_scope
from amem.errors import InvalidInputError
from amem.types import FactKind

_PAGE = 50

LimitOption = Annotated[int, typer.Option(min=1, help="The most to list.")]
AfterOption = Annotated[str | None, typer.Option(help="The last id of the page before.")]


def facts(
    memory: MemoryOption,
    scope: ScopeOption,
    kind: Annotated[FactKind | None, typer.Option(help="Only this kind.")] = None,
    limit: LimitOption = _PAGE,
    after: AfterOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the current facts, rules and outcomes, oldest first."""
    with open_memory(memory, needs_vectors=False) as opened:
        found = list(existing_scope(opened, scope).facts(kind, limit + 1, after))
    if as_json:
        say_json(found[:limit])
        return
    for fact in found[:limit]:
        say(f"{fact_headline(fact)}\n{indented(fact.text)}")
    _report_rest([fact.id for fact in found], limit, "facts")


def notes(
    memory: MemoryOption,
    scope: ScopeOption,
    role: Annotated[str | None, typer.Option(help="Only notes with this role, such as user.")] = None,
    thread: ThreadOption = None,
    limit: LimitOption = _PAGE,
    after: AfterOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the notes, oldest first."""
    with open_memory(memory, needs_vectors=False) as opened:
        found = list(existing_scope(opened, scope).notes(limit + 1, after, role, thread))
    if as_json:
        say_json(found[:limit])
        return
    for note in found[:limit]:
        say(f"{headline(note)}\n{indented(note.content)}")
    _report_rest([note.id for note in found], limit, "notes")


def edit(
    id: Annotated[str, typer.Argument(help="The id of a note or a fact.")],
    memory: MemoryOption,
    scope: ScopeOption,
    text: Annotated[str | None, typer.Option(help="Its new text.")] = None,
    tags: Annotated[list[str] | None, typer.Option("--tag", help="A tag. Those given replace all its tags.")] = None,
    metadata: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="An entry. Those given replace all its metadata.")
    ] = None,
    embedder: EmbedderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change a note or a fact. What it said before stays in its history."""
    if text is None and not tags and not metadata:
        raise InvalidInputError("say what to change: --text, --tag or --metadata")
    new_metadata = pairs(metadata, "--metadata")
    with open_memory(memory, embedder=embedder, needs_vectors=False) as opened:
        edited = opened.scope(scope).update(id, text=text, tags=tags or None, metadata=new_metadata)
    if as_json:
        say_json(edited)
    else:
        say(f"Changed {edited.id}.")


def _report_rest(ids: list[str], limit: int, noun: str) -> None:
    if not ids:
        report(f"No {noun}.")
    elif len(ids) > limit:
        report(f"There are more {noun}; go on with --after {ids[limit - 1]}")
