"""The commands that remove: forget, erase, prune and compact."""

import os
import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated

import typer

from amem.cli.opening import existing_scope, open_memory
from amem.cli.options import (
    DryRunOption,
    EmbedderOption,
    IndexOption,
    JsonOption,
    MemoryOption,
    ScopeOption,
    SinceOption,
    TagOption,
    ThreadOption,
    UntilOption,
    WhereOption,
    YesOption,
    input_text,
    pairs,
)
from amem.cli.output import counted, excerpt, flat, logger, progress, say, say_json, tally
from amem.errors import InvalidInputError, StorageError
from amem.types import Erased, Forgotten, Pruned

_MOST_DAYS = 100_000


def forget(
    memory: MemoryOption,
    scope: ScopeOption,
    ids: Annotated[list[str] | None, typer.Argument(help="Ids of notes or facts.")] = None,
    phrase: Annotated[str | None, typer.Option(help="Only what contains these words.")] = None,
    thread: ThreadOption = None,
    message_id: Annotated[str | None, typer.Option(help="A message of --thread, with its turn's replies.")] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    tags: TagOption = None,
    where: WhereOption = None,
    quotes: Annotated[bool, typer.Option("--quotes", help="Also remove the notes that quote it.")] = False,
    dry_run: DryRunOption = False,
    embedder: EmbedderOption = None,
    index: IndexOption = "exact",
    as_json: JsonOption = False,
) -> None:
    """Remove what matches all that is given, and every trace of it."""
    if not ids and all(given is None for given in (phrase, thread, message_id, since, until, tags, where)):
        raise InvalidInputError("say what to forget: ids, --phrase, --thread or a filter; `amem erase` takes a scope")
    with open_memory(memory, embedder=embedder, index=index, needs_vectors=False) as opened, progress("Forgetting"):
        forgotten = existing_scope(opened, scope).forget(
            ids or None,
            phrase=phrase,
            thread=thread,
            message_id=message_id,
            since=since,
            until=until,
            tags=tags,
            where=pairs(where, "--where"),
            quotes=quotes,
            dry_run=dry_run,
        )
    if as_json:
        say_json(forgotten)
        return
    say(f"{'Would forget' if dry_run else 'Forgot'} {_extent(forgotten)}.")
    for note in forgotten.notes:
        # Text that is gone should not live on in a terminal or a log.
        say(f"  {excerpt(note) if dry_run else note.id}")
    if forgotten.facts:
        say("Facts that go:")
        for fact in forgotten.facts:
            say(f"  {excerpt(fact) if dry_run else fact.id}")
    if forgotten.reset:
        say(f"Notes whose model-written fields fall back to an earlier state: {', '.join(forgotten.reset)}")
    if forgotten.blocks:
        say(f"Core blocks that lose text: {', '.join(map(flat, forgotten.blocks))}")
    if forgotten.renamed:
        say(f"Threads that were named after it become: {', '.join(forgotten.renamed)}")
    for reason in forgotten.left:
        say(f"Left: {reason}.")
    remaining = {"quote it": forgotten.quoted_by, "may be on the same subject": forgotten.related}
    for relation, notes in remaining.items():
        if notes:
            say(f"Notes that remain and {relation}; `amem forget ID` removes one:")
        for note in notes:
            say(f"  {excerpt(note)}")
    _say_pending(forgotten)


def erase(
    memory: MemoryOption,
    scopes: Annotated[
        list[str] | None,
        # The variable is read below, because typer would split an id at its spaces.
        typer.Option("--scope", help="Whose memory, such as a user id. May be repeated. By default, AMEM_SCOPE."),
    ] = None,
    listing: Annotated[
        str | None, typer.Option("--scopes-from", help="A file with one scope id on each line, or - for stdin.")
    ] = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    index: IndexOption = "exact",
    as_json: JsonOption = False,
) -> None:
    """Forget whole scopes, and their ids, with one rewrite of the store's file."""
    ids = _ids_to_erase(scopes or [], listing)
    with open_memory(memory, index=index, needs_vectors=False) as opened:
        run: Callable[..., Forgotten | Erased]
        if len(ids) == 1 and listing is None:
            run, doomed = existing_scope(opened, ids[0]).erase, f"{flat(ids[0])}, with "
        else:
            run, doomed = partial(opened.erase, ids), ""
        if not (yes or dry_run):
            if not sys.stdin.isatty():
                raise InvalidInputError("erasing cannot be undone; confirm with --yes, or look first with --dry-run")
            typer.confirm(f"Erase {doomed}{_extent(run(dry_run=True))}?", abort=True, err=True)
        with progress("Erasing"):
            erased = run(dry_run=dry_run)
    if isinstance(erased, Erased) and len(erased.scopes) < len(set(ids)):
        unknown = len(set(ids)) - len(erased.scopes)
        logger.warning("the store holds nothing under %s of these ids; `amem scopes` lists those that it has", unknown)
    if as_json:
        say_json(erased)
        return
    say(f"{'Would erase' if dry_run else 'Erased'} {_extent(erased)}.")
    _say_pending(erased)


def _ids_to_erase(named: list[str], listing: str | None) -> list[str]:
    if listing is not None:
        return named + [line.strip() for line in input_text(listing).split("\n") if line.strip()]
    if named:
        return named
    if default := os.environ.get("AMEM_SCOPE"):
        return [default]
    raise typer.BadParameter("say whose memory to erase, with --scope or --scopes-from")


def prune(
    memory: MemoryOption,
    before: Annotated[str | None, typer.Option(help="Remove what was said before this ISO date or time.")] = None,
    days: Annotated[int | None, typer.Option(help="Remove what was said more than this many days ago.")] = None,
    dry_run: DryRunOption = False,
    index: IndexOption = "exact",
    as_json: JsonOption = False,
) -> None:
    """Remove the old conversations of every scope, and what was derived from them. It can be stopped and run again."""
    if (before is None) == (days is None):
        raise InvalidInputError("give either --before DATE or --days NUMBER")
    if days is not None and not 0 < days <= _MOST_DAYS:
        raise InvalidInputError(f"--days must be from 1 to {_MOST_DAYS:,}; with 0, every conversation would go")
    cutoff = datetime.now(UTC) - timedelta(days=days or 0) if before is None else before
    with open_memory(memory, index=index, needs_vectors=False) as opened, progress("Pruning scopes") as update:
        pruned = opened.prune(before=cutoff, dry_run=dry_run, progress=update)
    if as_json:
        say_json(pruned)
        return
    say(f"{'Would prune' if dry_run else 'Pruned'} {tally(pruned)} from {counted(pruned.scopes, 'scope')}.")
    _say_pending(pruned)


def compact(memory: MemoryOption, index: IndexOption = "exact", as_json: JsonOption = False) -> None:
    """Clear the bytes that forgetting had to leave on disk."""
    with open_memory(memory, index=index, needs_vectors=False) as opened, progress("Compacting"):
        pending = opened.compact()
    if as_json:
        say_json({"pending": pending})
    if pending:
        raise StorageError(f"some deleted bytes remain: {'; '.join(pending)}")
    if not as_json:
        say("Compacted.")


def _extent(gone: Forgotten | Erased) -> str:
    messages = counted(gone.messages, "message")
    if isinstance(gone, Erased):
        return f"{counted(len(gone.scopes), 'scope')}, with {counted(gone.notes, 'note')} and {messages}"
    return f"{counted(len(gone.notes), 'note')} and {messages}"


def _say_pending(forgotten: Forgotten | Erased | Pruned) -> None:
    if forgotten.pending:
        say(f"Some bytes remain until `amem compact`: {'; '.join(forgotten.pending)}.")
