"""One scope's memory: its contents, and searching, forgetting, conversations and transfer."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import tzinfo
from typing import TYPE_CHECKING, Any, Literal, TextIO

from amem._support import validation
from amem._support.concurrency import awaitable, foreground
from amem._support.filters import Filters
from amem._support.validation import When
from amem.contents import Contents
from amem.conversation.blocks import Blocks
from amem.conversation.context import (
    DEFAULT_BUDGET,
    DEFAULT_RECALL_BUDGET,
    Options,
    Shares,
    checked_shares,
    checked_tool_notes,
)
from amem.conversation.meter import Meter
from amem.conversation.policies import PagingPolicy, checked_policy
from amem.errors import InvalidInputError
from amem.extraction import enrichment, paging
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
    Explanation,
    Forgotten,
    Hit,
    Imported,
    Recall,
    Stats,
)
from amem.values import Values

if TYPE_CHECKING:
    from amem.memory import AgenticMemory


class Scope(Contents):
    """The memory of one user, team or agent. Get one from `AgenticMemory.scope`."""

    def __init__(self, memory: "AgenticMemory", engine: Engine, id: str) -> None:
        super().__init__(engine, id)
        self.memory = memory

    def __repr__(self) -> str:
        return f"Scope(of {self.memory!r})"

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
        projects: Iterable[str | None] | None = None,
        distinct: bool = False,
    ) -> list[Hit]:
        """The `k` best notes, best first.

        `since` and `until` are inclusive. `as_of` is like `until`, and also shows as current what was replaced only
        later. A note must have all of `tags`, and all of `where` in its metadata. With `distinct`, repeats of one
        statement, other than the best and the newest, come back only if too few other notes match.
        It covers every project, unless `projects` lists some; None among them stands for what belongs to none.
        """
        filters = Filters.checked(since, until, as_of, tags, thread, where)
        if projects is not None:
            listed = validation.batch(projects, "projects")
            filters = replace(filters, projects={validation.optional_name(each, "a project") for each in listed})
        return self._engine.retriever.search(self.id, query, k, filters, distinct=distinct)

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
        """Standing rules, and the facts and notes that best answer `query`, as text within `budget` tokens.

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
    ) -> "Thread[Scope]":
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
        return Toolbox(self._engine, self.id, forget=forget, result_tokens=result_tokens, project=project)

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
