"""The commands that write: add, add-fact, import, edit, supersede and merge."""

import math
from collections import Counter
from contextlib import closing
from dataclasses import asdict
from types import EllipsisType
from typing import Annotated

import typer

from amem._support.validation import Name, parse
from amem.cli.opening import existing_scope, finish, open_memory, remaining
from amem.cli.options import (
    STDIN,
    EmbedderOption,
    IndexOption,
    JsonOption,
    LLMOption,
    MemoryOption,
    ProjectOption,
    ScopeOption,
    WaitOption,
    input_file,
    input_text,
    pairs,
)
from amem.cli.output import counted, excerpt, flat, progress, report, say, say_json, say_result, tally
from amem.errors import InvalidInputError
from amem.extraction import given, writing
from amem.settings import Settings
from amem.transfer.importing import Import, remarks
from amem.transfer.options import Choices, Format, Outcome
from amem.transfer.times import DateOrder
from amem.types import Backlog, FactKind
from amem.viewer.administration import Administration

_MOST_NAMES_LISTED = 5
_NEVER = "never"

ExpiresOption = Annotated[
    str | None,
    typer.Option(help=f"The ISO date or time after which a fact leaves the profile and is past, or {_NEVER}."),
]


def add(
    text: Annotated[str, typer.Argument(help="What to remember, or - for standard input.")],
    memory: MemoryOption,
    scope: ScopeOption,
    speaker: Annotated[str | None, typer.Option(help="Who said it.")] = None,
    role: Annotated[str | None, typer.Option(help="Their role, such as user.")] = None,
    at: Annotated[str | None, typer.Option(help="When it was said, as an ISO date or time. By default, now.")] = None,
    thread: Annotated[str | None, typer.Option(help="The conversation that it belongs to.")] = None,
    project: ProjectOption = None,
    key: Annotated[str | None, typer.Option(help="Your own id for it. Other text under a known key corrects.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="A tag. May be repeated.")] = None,
    keyword: Annotated[list[str] | None, typer.Option(help="A keyword. May be repeated.")] = None,
    context: Annotated[str | None, typer.Option(help="One sentence on what it is about.")] = None,
    metadata: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="An entry of its metadata. May be repeated.")
    ] = None,
    wait: WaitOption = True,
    llm: LLMOption = None,
    embedder: EmbedderOption = None,
    index: IndexOption = "exact",
    as_json: JsonOption = False,
) -> None:
    """Store a note and print its id."""
    # Checked first, so that a wrong call creates no store.
    parse(Name, scope, "the scope id")
    draft = writing.draft(
        input_text(STDIN).strip() if text == STDIN else text,
        speaker=speaker,
        role=role,
        at=at,
        thread=thread,
        project=project,
        key=key,
        metadata=pairs(metadata, "--metadata"),
        keywords=keyword or None,
        tags=tag or None,
        context=context,
    )
    with open_memory(memory, llm=llm, embedder=embedder, index=index, create=True) as opened:
        id = Administration(opened).add(scope, draft)
        left = finish(opened, scope, wait=wait)
        note = opened.scope(scope).get(id)
    if as_json:
        say_json(asdict(note) | asdict(left))
        return
    say(note.id)
    if queued := remaining(left):
        report(queued)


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
    parse(Name, scope, "the scope id")
    with open_memory(memory, embedder=embedder, create=True, needs_vectors=False) as opened:
        fact = opened.scope(scope).add_fact(text, kind=kind, topic=topic, project=project, pinned=pin, expires=end)
    say_result(fact, fact.id, as_json=as_json)


def import_file(
    file: Annotated[str, typer.Argument(help="The file, or - for standard input.")],
    memory: MemoryOption,
    scope: Annotated[
        str | None,
        typer.Option(envvar="AMEM_SCOPE", help="Whose memory. With --split-by, only for entries that lack the field."),
    ] = None,
    split_by: Annotated[
        str | None, typer.Option(metavar="FIELD", help="The field that names each entry's scope, such as user_id.")
    ] = None,
    group: Annotated[bool, typer.Option("--group", help="The file's several users share one memory.")] = False,
    format: Annotated[Format | None, typer.Option(help="By default, told from the content and the suffix.")] = None,
    thread: Annotated[
        str | None, typer.Option(help="For notes and messages that name none. A chat log's default is the file's name.")
    ] = None,
    project: ProjectOption = None,
    encoding: Annotated[str | None, typer.Option(help="The file's, such as cp1251. By default, detected.")] = None,
    date_order: Annotated[DateOrder | None, typer.Option(help="How to read a date such as 01/02/2024.")] = None,
    conversation: Annotated[str | None, typer.Option(help="Only this conversation of a LoCoMo file.")] = None,
    key: Annotated[str | None, typer.Option(help="A document's key. By default, the file's name.")] = None,
    wait: WaitOption = True,
    llm: LLMOption = None,
    embedder: EmbedderOption = None,
    index: IndexOption = "exact",
    as_json: JsonOption = False,
) -> None:
    """Store a file: notes, a chat log, a document, LoCoMo, or an export of amem, ChatGPT, Claude or mem0."""
    if parse(Name | None, scope, "the scope id") is None and split_by is None:
        raise typer.BadParameter("give --scope, or --split-by for a file with several users")
    choices = Choices(
        format=format,
        thread=thread,
        project=project,
        date_order=date_order,
        conversation=conversation,
        key=key,
        encoding=encoding,
        split_by=split_by,
        group=group,
    )
    with input_file(file) as source:
        with progress("Reading") as update:
            read = Import(source, None if file == STDIN else file, scope, choices, update)
        with closing(read), open_memory(memory, llm=llm, embedder=embedder, index=index, create=True) as opened:
            admin, outcomes = Administration(opened), {}
            with progress("Storing and embedding") as update:
                for each in read.scopes:
                    outcomes[each] = admin.store_import(each, read, update)
            calls = sum(_model_calls(admin, each) for each in outcomes) if llm else 0
            if calls:
                report(f"Analysis takes about {counted(calls, 'model call')}. Ctrl-C leaves the rest queued.")
            lefts = [finish(opened, each, wait=wait) for each in outcomes]
    left = Backlog(sum(each.waiting for each in lefts), sum(each.failed for each in lefts))
    if as_json:
        about = {"format": read.format, "conversations": read.conversations, "model_calls": calls}
        scopes = {each: vars(outcome) for each, outcome in outcomes.items()}
        left_out = sum((Counter(each.left_out) for each in outcomes.values()), Counter(read.left_out))
        say_json(
            about | ({"scopes": scopes} if split_by else scopes[read.scopes[0]]) | {"left_out": left_out} | asdict(left)
        )
        return
    for each, outcome in outcomes.items():
        described = "\n".join(_described(read, outcome))
        say(f"{flat(each)}: {described}" if split_by else described)
    for remark in remarks(read, outcomes.values()):
        report(f"{flat(remark)}.")
    if queued := remaining(left):
        say(queued)


def _model_calls(admin: Administration, scope: str) -> int:
    """Estimate the LLM calls for the scope's queued jobs. Notes are analyzed in batches, and the rest one by one."""
    with admin.read(scope) as data:
        jobs = data.jobs.count(needs_llm=True, failed=False)
        notes = data.jobs.count(needs_llm=True, failed=False, kind="analyze")
    return math.ceil(notes / Settings.batch_size) + jobs - notes


def _described(read: Import, outcome: Outcome) -> list[str]:
    if not (outcome.notes or outcome.messages or outcome.facts or outcome.replaced or outcome.blocks):
        return ["Nothing new to import."]
    added = [counted(outcome.notes, "note")] if read.format != "mem0" else []
    if outcome.messages:
        added.append(counted(outcome.messages, "message"))
    if outcome.facts or not added:
        added.append(counted(outcome.facts, "fact"))
    threads = (
        f" into {counted(len(outcome.threads), 'thread')}: {_listed(list(outcome.threads))}" if outcome.threads else ""
    )
    lines = [f"Imported {' and '.join(added)}{threads}."]
    if outcome.rules:
        lines.append(
            f"That adds {counted(outcome.rules, 'standing rule')} to every prompt. "
            "`amem facts --kind rule` lists the rules, and `amem forget ID` removes one with its note."
        )
    if outcome.replaced:
        kind = "fact" if read.format in ("mem0", "claude") else "note"
        lines.append(f"Replaced {counted(outcome.replaced, kind)} of which the file has a later version.")
    if outcome.blocks:
        lines.append(f"Added lines to {counted(outcome.blocks, 'core block')} of the same name.")
    if len(read.conversations) > 1:
        lines.append(
            f"The file holds {len(read.conversations):,} conversations ({_listed(read.conversations)}), each now under "
            "its own keys and threads. To give one a scope to itself, import it with --conversation NAME."
        )
    return lines


def _listed(names: list[str]) -> str:
    listed = ", ".join(map(flat, names[:_MOST_NAMES_LISTED]))
    return f"{listed}, …" if len(names) > _MOST_NAMES_LISTED else listed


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
    say_result(edited, f"Changed {edited.id}.", as_json=as_json)


def supersede(
    id: Annotated[str, typer.Argument(help="The note that no longer holds.")],
    memory: MemoryOption,
    scope: ScopeOption,
    by: Annotated[str | None, typer.Option(help="The later note that replaces it.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Mark it as current again.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Mark a note as replaced by a later one, or as current again."""
    if undo == (by is not None):
        raise InvalidInputError("give either --by ID or --undo")
    with open_memory(memory, needs_vectors=False) as opened:
        note = opened.scope(scope).supersede(id, by=by)
    say_result(note, excerpt(note), as_json=as_json)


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
