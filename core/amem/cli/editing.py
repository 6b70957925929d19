"""The commands that change what a scope holds: add-fact, edit and merge."""

from types import EllipsisType
from typing import Annotated

import typer

from amem._support import validation
from amem.cli.opening import existing_scope, open_memory
from amem.cli.options import EmbedderOption, IndexOption, JsonOption, MemoryOption, ProjectOption, ScopeOption, pairs
from amem.cli.output import flat, progress, say, say_json, tally
from amem.errors import InvalidInputError
from amem.extraction import given
from amem.types import FactKind

_NEVER = "never"

ExpiresOption = Annotated[
    str | None,
    typer.Option(help=f"The ISO date or time after which a fact leaves the profile and is past, or {_NEVER}."),
]


def add_fact(
    text: Annotated[str, typer.Argument(help="A short statement that stands by itself.")],
    memory: MemoryOption,
    scope: ScopeOption,
    pin: Annotated[bool, typer.Option("--pin", help="Put it in the profile, which stands in every prompt.")] = False,
    expires: ExpiresOption = None,
    kind: Annotated[FactKind, typer.Option(help="A rule is a standing instruction.")] = "fact",
    topic: Annotated[str | None, typer.Option(help="What it is about, in a word or two.")] = None,
    project: ProjectOption = None,
    embedder: EmbedderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Store a fact or a rule, and print its id."""
    end = None if expires == _NEVER else expires
    given.draft(text, kind=kind, topic=topic, project=project, expires=end)  # so that a wrong call creates no store
    validation.name(scope, "the scope id")
    with open_memory(memory, embedder=embedder, create=True, needs_vectors=False) as opened:
        fact = opened.scope(scope).add_fact(text, kind=kind, topic=topic, project=project, pinned=pin, expires=end)
    if as_json:
        say_json(fact)
    else:
        say(fact.id)


def edit(
    id: Annotated[str, typer.Argument(help="The id of a note or a fact.")],
    memory: MemoryOption,
    scope: ScopeOption,
    text: Annotated[str | None, typer.Option(help="Its new text.")] = None,
    tags: Annotated[list[str] | None, typer.Option("--tag", help="A tag. Those given replace all its tags.")] = None,
    metadata: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="An entry. Those given replace all its metadata.")
    ] = None,
    pinned: Annotated[
        bool | None, typer.Option("--pin/--unpin", help="Put a fact in the profile, or take it out.")
    ] = None,
    expires: ExpiresOption = None,
    embedder: EmbedderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change a note or a fact. What it said before stays in its history."""
    if text is None and not tags and not metadata and pinned is None and expires is None:
        raise InvalidInputError("say what to change: --text, --tag, --metadata, --pin, --unpin or --expires")
    new_metadata = pairs(metadata, "--metadata")
    end: str | EllipsisType | None = ...
    if expires is not None:
        end = None if expires == _NEVER else expires
    with open_memory(memory, embedder=embedder, needs_vectors=False) as opened:
        edited = opened.scope(scope).update(
            id, text=text, tags=tags or None, metadata=new_metadata, pinned=pinned, expires=end
        )
    if as_json:
        say_json(edited)
    else:
        say(f"Changed {edited.id}.")


def merge(
    guest: Annotated[str, typer.Argument(help="The scope to move, which is empty afterwards.")],
    into: Annotated[str, typer.Option(help="The scope that gets its memory.")],
    memory: MemoryOption,
    index: IndexOption = "exact",
    as_json: JsonOption = False,
) -> None:
    """Move a whole scope into another, as when a visitor signs in."""
    with open_memory(memory, index=index, needs_vectors=False) as opened, progress("Merging"):
        merged = opened.merge(existing_scope(opened, guest).id, into=into)
    if as_json:
        say_json(merged)
        return
    say(f"Moved {tally(merged)} into {flat(into)}.")
    renamed = {"thread": merged.threads, "key": merged.keys, "document": merged.documents, "block": merged.blocks}
    for kind, names in renamed.items():
        for old, new in names.items():
            say(f"Both had the {kind} {flat(old)}, so the guest's is now {flat(new)}.")
