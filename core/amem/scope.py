"""The public interface to one user's memory. Each method hands its work to a lower layer."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import tzinfo
from types import EllipsisType
from typing import Any, Generic, Literal, TextIO

from typing_extensions import TypeVar

from amem._support import validation
from amem._support.concurrency import awaitable, foreground
from amem._support.filters import Filters
from amem._support.validation import When
from amem.conversation import editing
from amem.conversation.blocks import Blocks
from amem.conversation.context import (
    DEFAULT_BUDGET,
    DEFAULT_RECALL_BUDGET,
    Options,
    Shares,
    checked_shares,
    checked_tool_notes,
)
from amem.conversation.window import Meter, PagingPolicy, checked_policy
from amem.errors import InvalidInputError
from amem.extraction import documents, enrichment, given, graph, paging, records, writing
from amem.extraction.summarizing import Strategy, checked_strategy
from amem.forgetting import forget, purge
from amem.forgetting.selection import Selection
from amem.jobs.engine import Engine
from amem.retrieval.query import checked_request
from amem.storage import queue
from amem.text.dates import checked_timezone
from amem.thread import Thread, open_thread
from amem.tools import DEFAULT_RESULT_TOKENS, Toolbox
from amem.transfer import archive, importing
from amem.transfer.choices import Choices, Format
from amem.transfer.times import DateOrder
from amem.types import (
    Backlog,
    Document,
    Explanation,
    Fact,
    FactKind,
    Forgotten,
    Hit,
    Imported,
    Note,
    Recall,
    Revision,
    Stats,
)
from amem.values import Values

#: `AgenticMemory`, which makes scopes and so cannot be imported here.
Memory = TypeVar("Memory", default=Any)


class Scope(Generic[Memory]):
    """The memory of one user, team or agent. Get one from `AgenticMemory.scope`."""

    def __init__(self, memory: Memory, engine: Engine, id: str) -> None:
        self.memory = memory
        self.id = id
        self._scope_id = id
        self._engine = engine

    def __repr__(self) -> str:
        return f"Scope(of {self.memory!r})"

    def add(
        self,
        text: str,
        *,
        speaker: str | None = None,
        role: str | None = None,
        at: When | None = None,
        thread: str | None = None,
        project: str | None = None,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        keywords: Iterable[str] | None = None,
        tags: Iterable[str] | None = None,
        context: str | None = None,
    ) -> Note:
        """Store a note. It is durable and searchable on return; the model analyzes it later.

        `at` is when it was said. Adding a known `key` again changes nothing, or with other text corrects that note.
        The model leaves alone any `keywords`, `tags` or `context` that are given.
        """
        note = writing.draft(
            text,
            speaker=speaker,
            role=role,
            at=at,
            thread=thread,
            project=project,
            key=key,
            metadata=metadata,
            keywords=keywords,
            tags=tags,
            context=context,
        )
        return self._engine.writer.add(self.id, [note])[0].as_note(self.id)

    def add_many(self, items: Iterable[Mapping[str, Any] | str], *, revive: bool = True) -> list[Note]:
        """Store all of these or none. Each is a text, or a dict of `add`'s arguments.

        With `revive=False`, items whose key was forgotten are left out, as a caller that replays its input needs.
        """
        stored = self._engine.writer.add(self.id, writing.drafts(items), revive=revive)
        return [note.as_note(self.id) for note in stored]

    def get(self, id: str) -> Note | Fact:
        """The `Note` or the `Fact` with this id."""
        with self._engine.db.read(self.id) as data:
            fact = records.find(data, id)
            return fact.as_fact(self.id) if fact else graph.require(data, id).as_note(self.id)

    def history(self, id: str) -> list[Revision]:
        """A note's or a fact's revisions, oldest first. The last is how it stands."""
        with self._engine.db.read(self.id) as data:
            fact = records.find(data, id)
            return records.history(fact) if fact else writing.history(data, graph.require(data, id))

    def notes(
        self, limit: int | None = None, after: str | None = None, role: str | None = None, thread: str | None = None
    ) -> Iterator[Note]:
        """Notes in the order of storing. For the next page, pass the last one's id as `after`."""
        yield from paging.notes(self._engine.db, self.id, limit, after, role, thread)

    def add_fact(
        self,
        text: str,
        *,
        sources: str | Iterable[str] = (),
        kind: FactKind = "fact",
        topic: str | None = None,
        at: When | None = None,
        key: str | None = None,
        speaker: str | None = None,
        project: str | None = None,
        pinned: bool = False,
        expires: When | None = None,
        tags: Iterable[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Fact:
        """Store a fact, a standing rule or an outcome, which the model never rewrites.

        `sources` are the ids of the notes that it came from, and `at` and `speaker` are by default the first one's.
        Adding a known `key` with other text corrects that fact. A `pinned` fact stands in every prompt until it
        `expires`, and is then recalled as past.
        """
        fact = given.draft(
            text,
            sources=sources,
            kind=kind,
            topic=topic,
            at=at,
            key=key,
            speaker=speaker,
            project=project,
            pinned=pinned,
            expires=expires,
            tags=tags,
            metadata=metadata,
        )
        return given.add(self._engine.vectors, self.id, fact, self._engine.settings.max_revisions).as_fact(self.id)

    def facts(
        self,
        kind: FactKind | None = None,
        limit: int | None = None,
        after: str | None = None,
        *,
        held_back: bool = False,
    ) -> Iterator[Fact]:
        """The current facts in the order of storing. For the next page, pass the last one's id as `after`.

        With `held_back`, the facts that the model wrote and their sources do not bear out, which no prompt shows.
        """
        yield from paging.facts(self._engine.db, self.id, kind, limit, after, held_back=held_back)

    def profile(self, *, project: str | None = None) -> list[Fact]:
        """The pinned facts that hold now: all of them, or those that a conversation in `project` sees."""
        return paging.profile(self._engine.db, self.id, project)

    def update(
        self,
        id: str,
        *,
        text: str | None = None,
        tags: Iterable[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        pinned: bool | None = None,
        expires: When | EllipsisType | None = ...,
    ) -> Note | Fact:
        """Change a note or a fact, and return it. What is given replaces the old value, and leaves a revision.

        A note's new text also replaces its message's, and all that was derived from the old text goes.
        A value's note takes only tags; `Values.put` changes the rest.
        Only a fact takes `pinned` and `expires`, and `expires=None` removes its end.
        """
        return editing.update(self._engine.writer, self.id, id, text, tags, metadata, pinned, expires)

    def supersede(self, id: str, *, by: str | None) -> Note:
        """Mark a note as replaced by a later one, or with `by=None` as current. The model never overrules this."""
        with self._engine.db.write(self.id) as data:
            return graph.supersede(data, id, by).as_note(self.id)

    def reinforce(self, id: str, *, at: When | None = None) -> None:
        """Strengthen a note, which slows its decay where `Ranking.decay` is on."""
        when = time.time() if at is None else validation.moment(at, "at").timestamp()
        with self._engine.db.write(self.id) as data:
            note = graph.require(data, id)
            graph.reinforce(note, when)
            data.notes.save([note], "strength", "reinforced_at")

    def add_document(
        self,
        text: str,
        *,
        key: str,
        title: str | None = None,
        project: str | None = None,
        at: When | None = None,
        tags: Sequence[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Document:
        """Store a long text as pages with a gist each. Changed text under a known `key` replaces that document."""
        return documents.add(
            self._engine.writer,
            self.id,
            text,
            key=key,
            title=title,
            project=project,
            at=at,
            tags=tags,
            metadata=metadata,
        )

    def document(self, key: str) -> Document:
        with self._engine.db.read(self.id) as data:
            return documents.describe(data, key)

    def documents(self) -> Iterator[Document]:
        with self._engine.db.read(self.id) as data:
            return iter([documents.describe(data, document.key) for document in data.documents.find("key")])

    def read_page(self, key: str, number: int) -> str:
        """The full text of a document's page, counted from 1."""
        with self._engine.db.read(self.id) as data:
            return documents.read_page(data, key, number)

    def threads(self) -> Iterator[str]:
        """The ids of all threads, read in pages."""
        yield from paging.threads(self._engine.db, self.id)

    @foreground
    def search(
        self,
        query: str,
        k: int = 10,
        *,
        since: When | None = None,
        until: When | None = None,
        as_of: When | None = None,
        tags: Iterable[str] | None = None,
        thread: str | None = None,
        where: Mapping[str, Any] | None = None,
        also: Iterable[str] = (),
        projects: Iterable[str | None] | None = None,
        distinct: bool = False,
    ) -> list[Hit]:
        """The `k` best notes, best first.

        `since` and `until` are inclusive. `as_of` is like `until`, and also shows as current what was replaced only
        later. A note must have all of `tags`, and all of `where` in its metadata. With `distinct`, repeats of one
        statement, other than the best and the newest, come back only if too few other notes match.
        `also` names other scopes to search.
        It covers every project, unless `projects` lists some; None among them stands for what belongs to none.
        """
        filters = Filters.checked(since, until, as_of, tags, thread, where)
        if projects is not None:
            listed = validation.batch(projects, "projects")
            filters = replace(filters, projects={validation.optional_name(each, "a project") for each in listed})
        return self._engine.retriever.search(self.id, query, k, filters, self._others(also), distinct=distinct)

    @foreground
    def recall(
        self,
        query: str,
        budget: int = DEFAULT_RECALL_BUDGET,
        *,
        since: When | None = None,
        until: When | None = None,
        as_of: When | None = None,
        tags: Iterable[str] | None = None,
        thread: str | None = None,
        where: Mapping[str, Any] | None = None,
        also: Iterable[str] = (),
        project: str | None = None,
    ) -> Recall:
        """The profile, the rules, and the facts and notes that `query` needs, as text within `budget` tokens.

        `also` names other scopes to recall from, in the same budget. What belongs to a project is recalled only
        with that `project`.
        """
        request = checked_request(query, budget, Filters.checked(since, until, as_of, tags, thread, where), project)
        return self._engine.retriever.recall(self.id, request, budget, self._others(also)).recall

    def explain(
        self,
        query: str,
        id: str,
        budget: int = DEFAULT_RECALL_BUDGET,
        *,
        since: When | None = None,
        until: When | None = None,
        as_of: When | None = None,
        tags: Iterable[str] | None = None,
        thread: str | None = None,
        where: Mapping[str, Any] | None = None,
        also: Iterable[str] = (),
        project: str | None = None,
    ) -> Explanation:
        """Why `recall` with these arguments shows the note or fact with this id, or leaves it out."""
        request = checked_request(query, budget, Filters.checked(since, until, as_of, tags, thread, where), project)
        return self._engine.retriever.explain(self.id, request, budget, id, self._others(also))

    def enrich(self) -> int:
        """Queue for the model the notes, gists and summaries that were stored without one, and the notes that it has
        not read for facts. Returns their number.
        """
        return enrichment.queue_unanalyzed(self._engine.db, self.id, self._engine.settings)

    def forget(
        self,
        ids: str | Iterable[str] | None = None,
        *,
        phrase: str | None = None,
        thread: str | None = None,
        message_id: str | None = None,
        since: When | None = None,
        until: When | None = None,
        tags: Iterable[str] | None = None,
        where: Mapping[str, Any] | None = None,
        quotes: bool = False,
        dry_run: bool = False,
        rewrite: bool = True,
    ) -> Forgotten:
        """Remove the notes and messages that match all that is given, and every trace in text derived from them.

        A message takes its turn's replies and tool traffic with it, and a fact's id the notes that it came from.
        Later replies and tool traffic that repeat it go too. The user's own repeats are named in `quoted_by`, and go
        only with `quotes`.

        With `rewrite=False` the call does not wait for the bytes to leave the disk: they are `pending` until
        background work, `flush` or `compact` clears them.
        """
        selection = Selection.checked(
            ids=ids,
            message_id=message_id,
            phrase=phrase,
            since=since,
            until=until,
            tags=tags,
            thread=thread,
            where=where,
            quotes=quotes,
        )
        return forget.forget(
            self._engine.vectors, self._engine.count, self.id, selection, dry_run=dry_run, rewrite=rewrite
        )

    def erase(self, *, dry_run: bool = False) -> Forgotten:
        """Forget the whole scope, and its id."""
        if not dry_run:
            self._engine.temporary_chats.drop(self.id)
        return purge.erase(self._engine.db, self._engine.indexes, self.id, dry_run=dry_run)

    def thread(
        self,
        id: str,
        budget: int | Literal["default"] | None = "default",
        *,
        project: str | None = None,
        system: str | None = None,
        shares: Shares | None = None,
        recall_budget: int | None = None,
        policy: PagingPolicy | None = None,
        summarizer: Strategy = "refine",
        tool_schemas: Sequence[Mapping[str, Any]] = (),
        tool_notes: bool | Iterable[str] = False,
        also: Iterable[str] = (),
        timezone: str | tzinfo | None = None,
        media_tokens: int = 300,
        store: bool = True,
    ) -> "Thread[Scope[Memory]]":
        """A conversation, new or continued.

        Args:
            budget: The tokens of the whole prompt. With None, nothing is ever evicted. The default is 4,000,
                which gives way to a user message that is longer.
            project: The conversation recalls this project and what was said outside any, and its notes belong to it.
            system: A system message that heads every prompt and is not stored.
            shares: The parts of the budget for the summary and for recalled notes.
            recall_budget: The most tokens of recalled notes. By default what the rest of the prompt leaves.
            policy: Chooses the turns that leave the window. By default `FifoPolicy()`.
            summarizer: How evicted messages are summarized.
            tool_schemas: The tools that the model is given, so that they are counted. If the memory tools are among
                them, the model is warned before an eviction.
            tool_notes: Make notes of tools' calls and results too: of all tools, or of those with these names.
            also: Other scopes to recall from, and whose core blocks to show. Nothing is written to them.
            timezone: The user's, such as "Europe/Oslo". It dates the messages that have no `at`, and the prompt.
            media_tokens: What an image or another attachment is taken to cost.
            store: With False, a temporary chat: it reads the memory, and neither it nor its tools write to it.
        """
        if not isinstance(store, bool):
            raise InvalidInputError("store must be True or False")
        tokens = DEFAULT_BUDGET if budget == "default" else budget
        options = Options(
            budget=None if tokens is None else validation.whole_number(tokens, "budget", minimum=1),
            is_budget_chosen=budget != "default",
            project=validation.optional_name(project, "project"),
            system=None if system is None else validation.text(system, "system", blank=True),
            shares=checked_shares(shares),
            recall_budget=None if recall_budget is None else validation.whole_number(recall_budget, "recall_budget"),
            policy=checked_policy(policy),
            summarizer=checked_strategy(summarizer),
            tool_schemas=validation.walkable(validation.batch(tool_schemas, "tool_schemas"), "tool_schemas"),
            tool_notes=checked_tool_notes(tool_notes),
            also=self._others(also),
            timezone=checked_timezone(timezone),
            meter=Meter(self._engine.count, validation.whole_number(media_tokens, "media_tokens")),
        )
        return open_thread(self, self._engine, self.id, validation.name(id, "the thread id"), options, store)

    @property
    def blocks(self) -> Blocks:
        """The core blocks, which stand in every prompt of this scope."""
        return Blocks(self._engine.db, self.id, self.memory)

    @property
    def values(self) -> Values:
        """JSON values under paths, as `AMemStore` keeps them."""
        return Values(self._engine, self.id, self.memory)

    def tools(
        self, *, project: str | None = None, forget: bool = False, result_tokens: int = DEFAULT_RESULT_TOKENS
    ) -> Toolbox:
        """The memory tools, bound to this scope and `project`. In a conversation, prefer `Thread.tools`."""
        project = validation.optional_name(project, "project")
        return Toolbox(self._engine, self.id, forget=forget, result_tokens=result_tokens, project=project, owner=self)

    def export(self, file: str | os.PathLike[str] | TextIO) -> None:
        """Write the whole scope as JSON Lines, to a path or an open text file."""
        archive.export(self._engine.db, self.id, file)

    def import_file(
        self,
        path: str | os.PathLike[str],
        *,
        format: Format | None = None,
        thread: str | None = None,
        project: str | None = None,
        date_order: DateOrder | None = None,
        conversation: str | None = None,
        key: str | None = None,
        encoding: str | None = None,
        group: bool = False,
    ) -> Imported:
        """Store notes, a chat log, a document, a LoCoMo file, or an export of amem, ChatGPT, Claude or mem0.

        Nothing of a file with a fault is stored, and importing a file again adds nothing.

        Args:
            format: By default it is told from the content and the suffix.
            thread: For notes and messages that name none. A chat log's default is the file's name without its suffix.
            project: What is imported belongs to it. amem's own export names its projects itself.
            date_order: How to read a date such as 01/02/2024, which is otherwise refused.
            conversation: The one conversation to take from a LoCoMo file. By default, all of them.
            key: A document's key. By default the file's name, with its folder if another file has that name.
            encoding: The file's, such as "cp1251". By default it is detected.
            group: The file's several users share this memory. Otherwise such a file is refused.
        """
        choices = Choices(
            format=format,
            thread=thread,
            project=project,
            date_order=date_order,
            conversation=conversation,
            key=key,
            encoding=encoding,
            group=group,
        )
        return importing.import_file(self._engine.writer, self._engine.before_store, self.id, path, choices)[self.id]

    def flush(self, timeout: float | None = None) -> Backlog:
        """Run or wait for this scope's queued work, and say what remains."""
        return self._engine.flush(self.id, timeout)

    def stats(self) -> Stats:
        return queue.stats(self._engine.db, self.id)

    aadd = awaitable(add)
    aadd_many = awaitable(add_many)
    aadd_fact = awaitable(add_fact)
    aadd_document = awaitable(add_document)
    aprofile = awaitable(profile)
    aget = awaitable(get)
    ahistory = awaitable(history)
    aupdate = awaitable(update)
    asearch = awaitable(search)
    arecall = awaitable(recall)
    aenrich = awaitable(enrich)
    aexplain = awaitable(explain)
    aforget = awaitable(forget)
    aerase = awaitable(erase)
    aexport = awaitable(export)
    aimport_file = awaitable(import_file)
    aflush = awaitable(flush)
    astats = awaitable(stats)

    def _others(self, also: Iterable[str] | None) -> list[str]:
        others = validation.labels(also or (), "also")
        if self.id in others:
            raise InvalidInputError(
                "this scope is among those in also=, so its user would write to what all the others read. "
                "Keep users' ids apart from shared scopes' ids, for example with a prefix"
            )
        return others
