"""`amem search`, `recall`, `show`, `scopes`, `stats` and `export`."""

import json
from dataclasses import asdict
from types import SimpleNamespace
from typing import Annotated, Any, TextIO, cast

import typer

from amem.cli import explaining, output
from amem.cli.common import (
    AnyScopeOption,
    EmbedderOption,
    IndexOption,
    JsonOption,
    MemoryOption,
    ScopeOption,
    open_memory,
    progress,
    report,
)
from amem.cli.options import AsOfOption, SinceOption, TagOption, ThreadOption, UntilOption, WhereOption, pairs
from amem.cli.output import excerpt, fact_excerpt, flat, headline, indented, say, say_fields, say_json
from amem.conversation.context import DEFAULT_RECALL_BUDGET
from amem.errors import InvalidInputError
from amem.memory import AgenticMemory
from amem.scope import Scope
from amem.types import Fact, Note, Revision

QueryArgument = Annotated[str, typer.Argument(help="A question, or words to look for.")]


def existing_scope(memory: AgenticMemory, id: str) -> Scope:
    """An empty result could hide a mistyped id, so this warns."""
    scope = memory.scope(id)
    if not scope.stats().scopes:
        output.logger.warning("the store holds nothing in this scope; `amem scopes` lists those that it has")
    return scope


def search(
    query: QueryArgument,
    memory: MemoryOption,
    scope: ScopeOption,
    k: Annotated[int, typer.Option("--k", "-k", help="The most notes to list.")] = 10,
    since: SinceOption = None,
    until: UntilOption = None,
    as_of: AsOfOption = None,
    tags: TagOption = None,
    thread: ThreadOption = None,
    where: WhereOption = None,
    embedder: EmbedderOption = None,
    index: IndexOption = "exact",
    as_json: JsonOption = False,
) -> None:
    """List the notes that match best, with their scores."""
    with open_memory(memory, embedder=embedder, index=index) as opened:
        hits = existing_scope(opened, scope).search(
            query, k, since=since, until=until, as_of=as_of, tags=tags, thread=thread, where=pairs(where, "--where")
        )
    if as_json:
        say_json(hits)
        return
    for hit in hits:
        say(f"{hit.score:.2f}  {headline(hit.note)}\n{indented(hit.note.content)}")
    if not hits:
        report("No notes match.")


def recall(
    query: QueryArgument,
    memory: MemoryOption,
    scope: ScopeOption,
    id: Annotated[str | None, typer.Argument(help="With --explain: the one note or fact to explain.")] = None,
    budget: Annotated[int, typer.Option(help="The most tokens to print.")] = DEFAULT_RECALL_BUDGET,
    also: Annotated[list[str] | None, typer.Option(help="Another scope to recall from. Repeat it for more.")] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Say why each note and fact is shown, and why the near misses are not.")
    ] = False,
    since: SinceOption = None,
    until: UntilOption = None,
    as_of: AsOfOption = None,
    tags: TagOption = None,
    thread: ThreadOption = None,
    where: WhereOption = None,
    embedder: EmbedderOption = None,
    index: IndexOption = "exact",
    as_json: JsonOption = False,
) -> None:
    """Print the notes that answer a question, as text for a prompt."""
    if id is not None and not explain:
        raise InvalidInputError("an id after the query needs --explain; put a query of several words in quotes")
    filters: dict[str, Any] = {"since": since, "until": until, "as_of": as_of, "tags": tags, "thread": thread}
    filters["where"] = pairs(where, "--where")
    with open_memory(memory, embedder=embedder, index=index) as opened:
        asked = [existing_scope(opened, name) for name in dict.fromkeys([scope, *(also or ())])]
        if id is not None:
            found = explaining.one(asked, query, budget, filters, id)
            if as_json:
                say_json(found.as_json())
            else:
                explaining.say_explained(found, scope)
            return
        recalled = asked[0].recall(query, budget, also=also or (), **filters)
        explained = explaining.shown_and_near_misses(asked, query, budget, filters) if explain else []
    if as_json:
        hits = [{"id": hit.note.id, "score": hit.score, "why": hit.why} for hit in recalled.hits]
        printed = {"text": recalled.text, "tokens": recalled.tokens, "notes": recalled.notes, "hits": hits}
        printed["facts"] = recalled.facts
        if explain:
            printed["explanations"] = [each.as_json() for each in explained]
        say_json(printed)
        return
    if recalled.text:
        say(recalled.text)
    else:
        report("No notes match.")
    for each in explained:
        say()
        explaining.say_explained(each, scope)


def show(
    id: Annotated[str, typer.Argument(help="The id of a note or a fact, as `amem search` or `amem facts` prints it.")],
    memory: MemoryOption,
    scope: ScopeOption,
    as_json: JsonOption = False,
) -> None:
    """Print a note or a fact with its links and its history."""
    with open_memory(memory, needs_vectors=False) as opened:
        owner = opened.scope(scope)
        shown, history = owner.get(id), owner.history(id)
        linked = [owner.get(other) for other in shown.links]
        sources = [owner.get(source) for source in shown.sources] if isinstance(shown, Fact) else []
    if as_json:
        say_json(asdict(shown) | {"linked": linked, "history": history})
    elif isinstance(shown, Fact):
        _say_fact(shown, sources, [other for other in linked if isinstance(other, Fact)])
        _say_history(history, context_name="topic")
    else:
        _say_note(shown, linked)
        _say_history(history, context_name="context")


def _say_fact(fact: Fact, sources: list[Note], linked: list[Fact]) -> None:
    say_fields(
        {
            "id": fact.id,
            "text": fact.text,
            "kind": fact.kind,
            "topic": fact.topic,
            "at": fact.at.isoformat(" ", "seconds"),
            "speaker": fact.speaker,
            "key": fact.key,
            "tags": ", ".join(fact.tags),
            "metadata": json.dumps(fact.metadata, ensure_ascii=False) if fact.metadata else None,
            "replaced by": fact.superseded_by,
            "contradicts": ", ".join(fact.contradicts),
            "sources": "\n".join(map(excerpt, sources)),
            "links": "\n".join(map(fact_excerpt, linked)),
        }
    )


def _say_note(note: Note, linked: list[Note]) -> None:
    say_fields(
        {
            "id": note.id,
            "content": note.content,
            "at": note.at.isoformat(" ", "seconds"),
            "speaker": note.speaker,
            "role": note.role,
            "thread": note.thread,
            "message id": note.message_id,
            "key": note.key,
            "keywords": ", ".join(note.keywords),
            "tags": ", ".join(note.tags),
            "context": note.context,
            "metadata": json.dumps(note.metadata, ensure_ascii=False) if note.metadata else None,
            "replaced by": note.superseded_by,
            "links": "\n".join(map(excerpt, linked)),
        }
    )


def _say_history(history: list[Revision], context_name: str) -> None:
    say("\nhistory")
    before: dict[str, str] = {}
    for revision in history:
        say(f"  {revision.number}  {revision.at:%Y-%m-%d %H:%M}  {revision.cause}")
        fields = {
            "content": revision.content,
            "keywords": ", ".join(revision.keywords),
            "tags": ", ".join(revision.tags),
            context_name: revision.context,
        }
        for name, value in fields.items():
            if value != before.get(name, ""):
                say(f"       {name}: {flat(value)}")
        before = fields


def scopes(memory: MemoryOption, as_json: JsonOption = False) -> None:
    """List the ids of the scopes that hold anything."""
    with open_memory(memory, needs_vectors=False) as opened:
        ids = sorted(opened.scopes())
    if as_json:
        say_json(ids)
        return
    for id in ids:
        say(flat(id))


def stats(memory: MemoryOption, scope: AnyScopeOption = None, as_json: JsonOption = False) -> None:
    """Print sizes, the state of the queue and the use of the model."""
    with open_memory(memory, needs_vectors=False) as opened:
        counts = (opened if scope is None else existing_scope(opened, scope)).stats()
    if as_json:
        say_json(counts)
    else:
        numbers = asdict(counts)
        pending = "; ".join(numbers.pop("pending"))
        say_fields({name.replace("_", " "): f"{value:,.0f}" for name, value in numbers.items()} | {"pending": pending})


def export(
    memory: MemoryOption,
    scope: ScopeOption,
    path: Annotated[str | None, typer.Option("--output", help="A file to write. By default, standard output.")] = None,
) -> None:
    """Write a whole scope as JSON Lines, which `amem import` reads."""
    with open_memory(memory, needs_vectors=False) as opened:
        exported = existing_scope(opened, scope)
        if path in (None, "-"):
            exported.export(cast(TextIO, SimpleNamespace(write=output.write)))
            return
        with progress("Exporting"):
            exported.export(str(path))
