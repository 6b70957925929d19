"""The commands that read: search, recall, the listings, show, stats, export and view."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, TextIO, cast

import typer
from rich import filesize

from amem.cli.opening import existing_scope, open_memory
from amem.cli.options import (
    AnyScopeOption,
    AsOfOption,
    EmbedderOption,
    IndexOption,
    JsonOption,
    MemoryOption,
    ProjectOption,
    ScopeOption,
    SinceOption,
    TagOption,
    ThreadOption,
    UntilOption,
    WhereOption,
    pairs,
)
from amem.cli.output import (
    excerpt,
    flat,
    headline,
    indented,
    progress,
    report,
    say,
    say_fields,
    say_json,
    text_of,
    write,
)
from amem.conversation.context import DEFAULT_RECALL_BUDGET
from amem.errors import InvalidInputError, NotFoundError
from amem.scope import Scope
from amem.types import Explanation, Fact, FactKind, Note, Revision
from amem.viewer.administration import Administration
from amem.viewer.page import DEFAULT_LIMIT, write_page

_PAGE = 50
_NEAR_MISSES = 10

QueryArgument = Annotated[str, typer.Argument(help="A question, or words to look for.")]
LimitOption = Annotated[int, typer.Option(min=1, help="The most to list.")]
AfterOption = Annotated[str | None, typer.Option(help="The last id of the page before.")]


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
    project: ProjectOption = None,
    embedder: EmbedderOption = None,
    index: IndexOption = "exact",
    as_json: JsonOption = False,
) -> None:
    """List the notes that match best, with their scores."""
    filters: dict[str, Any] = {"since": since, "until": until, "as_of": as_of, "tags": tags, "thread": thread}
    filters |= {"where": pairs(where, "--where"), "projects": None if project is None else [None, project]}
    with open_memory(memory, embedder=embedder, index=index) as opened:
        hits = existing_scope(opened, scope).search(query, k, **filters)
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
    project: ProjectOption = None,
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
    """Print the profile, the rules and what answers a question, as text for a prompt."""
    if id is not None and not explain:
        raise InvalidInputError("an id after the query needs --explain; put a query of several words in quotes")
    filters: dict[str, Any] = {"since": since, "until": until, "as_of": as_of, "tags": tags, "thread": thread}
    filters["where"] = pairs(where, "--where")
    with open_memory(memory, embedder=embedder, index=index) as opened:
        asked = [existing_scope(opened, name) for name in dict.fromkeys([scope, *(also or ())])]
        others = [other.id for other in asked[1:]]
        if id is not None:
            explanation = asked[0].explain(query, id, budget, also=others, project=project, **filters)
            if as_json:
                say_json({"id": id} | asdict(explanation))
            else:
                _say_explanation(asked, id, explanation)
            return
        recalled = asked[0].recall(query, budget, also=others, project=project, **filters)
        explanations = _shown_and_near_misses(asked, query, budget, project, filters) if explain else {}
        if as_json:
            hits = [{"id": hit.note.id, "score": hit.score, "why": hit.why} for hit in recalled.hits]
            printed = {"text": recalled.text, "tokens": recalled.tokens, "notes": recalled.notes, "hits": hits}
            printed["facts"] = recalled.facts
            if explain:
                printed["explanations"] = [{"id": id} | asdict(each) for id, each in explanations.items()]
            say_json(printed)
            return
        if recalled.text:
            say(recalled.text)
        else:
            report("No notes match.")
        for each, explanation in explanations.items():
            say()
            _say_explanation(asked, each, explanation)


def _shown_and_near_misses(
    scopes: Sequence[Scope], query: str, budget: int, project: str | None, filters: dict[str, Any]
) -> dict[str, Explanation]:
    """Explanations by id: what recall shows, and then the best that it leaves out. `scopes[1:]` act as `also`."""
    # Recall never reads a note that is far below the threshold, and search has no threshold.
    best = [hit.note.id for scope in scopes for hit in scope.search(query, _NEAR_MISSES, **filters)]
    own, *others = [scope.id for scope in scopes]
    found = Administration(scopes[0].memory).explain_recall(own, query, budget, project, filters, others, best)
    by_score = sorted(found, key=lambda id: (found[id].rank is None, -found[id].score))
    shown = [id for id in by_score if found[id].shown]
    missed = [id for id in by_score if not found[id].shown]
    return {id: found[id] for id in [*shown, *missed[:_NEAR_MISSES]]}


def _say_explanation(scopes: Sequence[Scope], id: str, explanation: Explanation) -> None:
    item = _find(scopes, id)
    say(excerpt(item) if item else id)
    if item and item.scope != scopes[0].id:
        say(f"    from the scope {flat(item.scope)}")
    say(f"    {explanation.reason}")
    if explanation.rank is not None:
        shares = "".join(f"  {signal} {share:+.2f}" for signal, share in explanation.why.items())
        say(f"    rank {explanation.rank}  score {explanation.score:.2f}{shares}")


def _find(scopes: Sequence[Scope], id: str) -> Note | Fact | None:
    for scope in scopes:
        with suppress(NotFoundError):
            return scope.get(id)
    return None


def profile(
    memory: MemoryOption, scope: ScopeOption, project: ProjectOption = None, as_json: JsonOption = False
) -> None:
    """List the pinned facts, which stand in every prompt. `amem add-fact` and `amem edit` change them."""
    with open_memory(memory, needs_vectors=False) as opened:
        pinned = existing_scope(opened, scope).profile(project=project)
    _say_page(pinned, "pinned facts", project, len(pinned), as_json=as_json)


def facts(
    memory: MemoryOption,
    scope: ScopeOption,
    kind: Annotated[FactKind | None, typer.Option(help="Only this kind.")] = None,
    held_back: Annotated[
        bool, typer.Option("--held-back", help="List the model's facts that their sources do not bear out.")
    ] = False,
    project: ProjectOption = None,
    limit: LimitOption = _PAGE,
    after: AfterOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the current facts, rules and outcomes, oldest first."""
    with open_memory(memory, needs_vectors=False) as opened:
        found = existing_scope(opened, scope).facts(kind, after=after, held_back=held_back)
        _say_page(found, "facts", project, limit, as_json=as_json)


def notes(
    memory: MemoryOption,
    scope: ScopeOption,
    role: Annotated[str | None, typer.Option(help="Only notes with this role, such as user.")] = None,
    thread: ThreadOption = None,
    project: ProjectOption = None,
    limit: LimitOption = _PAGE,
    after: AfterOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the notes, oldest first."""
    with open_memory(memory, needs_vectors=False) as opened:
        found = existing_scope(opened, scope).notes(after=after, role=role, thread=thread)
        _say_page(found, "notes", project, limit, as_json=as_json)


def _say_page(items: Iterable[Note | Fact], noun: str, project: str | None, limit: int, *, as_json: bool) -> None:
    """Print the first `limit` items. With a `project`, only those that a conversation in it can recall."""
    visible = (item for item in items if project is None or item.project in (None, project))
    page = list(islice(visible, limit))
    if as_json:
        say_json(page)
        return
    for item in page:
        say(f"{headline(item)}\n{indented(text_of(item))}")
    if not page:
        report(f"No {noun}.")
    elif next(visible, None):
        report(f"There are more {noun}; go on with --after {page[-1].id}")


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
        return
    fields = {name.replace("_", " "): _field_text(value) for name, value in vars(shown).items() if name != "scope"}
    say_fields(fields | {"sources": "\n".join(map(excerpt, sources)), "links": "\n".join(map(excerpt, linked))})
    _say_history(history, context_name="topic" if isinstance(shown, Fact) else "context")


def _field_text(value: object) -> str:
    if not value:
        return ""
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list):
        return ", ".join(value)
    return "yes" if value is True else str(value)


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
        return
    numbers = asdict(counts)
    rest = {"store size": filesize.decimal(numbers.pop("store_bytes")), "pending": "; ".join(numbers.pop("pending"))}
    say_fields({name.replace("_", " "): f"{value:,.0f}" for name, value in numbers.items()} | rest)


def export(
    memory: MemoryOption,
    scope: ScopeOption,
    path: Annotated[str | None, typer.Option("--output", help="A file to write. By default, standard output.")] = None,
) -> None:
    """Write a whole scope as JSON Lines, which `amem import` reads."""
    with open_memory(memory, needs_vectors=False) as opened:
        exported = existing_scope(opened, scope)
        if path is None or path == "-":
            exported.export(cast(TextIO, SimpleNamespace(write=write)))
            return
        with progress("Exporting"):
            exported.export(path)


def view(
    memory: MemoryOption,
    scope: ScopeOption,
    output: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("memory.html"),
    query: Annotated[str | None, typer.Option(help="Show the prompt for this, and why the rest is left out.")] = None,
    budget: Annotated[int, typer.Option(help="The most tokens that --query recalls.")] = DEFAULT_RECALL_BUDGET,
    limit: Annotated[
        int, typer.Option(help="The most notes to show: those recalled, then the newest.")
    ] = DEFAULT_LIMIT,
    project: ProjectOption = None,
    embedder: EmbedderOption = None,
) -> None:
    """Write one HTML page that shows what a scope knows, and its conversations. It needs no server and no network."""
    with open_memory(memory, embedder=embedder, needs_vectors=query is not None) as opened:
        viewed = opened.scope(scope)
        stats = viewed.stats()
        if not stats.scopes:
            alike = get_close_matches(scope, list(opened.scopes()), n=1)
            advice = f"did you mean {alike[0]!r}?" if alike else "`amem scopes` lists those that it has"
            raise NotFoundError(f"the store has no scope {scope!r}; {advice}")
        with progress("Writing the page"):
            shown = write_page(viewed, output, query=query, budget=budget, limit=limit, project=project)
    report(f"Wrote {output} with {shown:,} of the scope's {stats.notes:,} notes.")
