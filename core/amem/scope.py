"""The public interface to one user's memory. Each method hands its work to a lower layer."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from itertools import islice
from types import EllipsisType
from typing import Annotated, Any, Generic, Literal, TextIO

from pydantic import AfterValidator, InstanceOf, SkipValidation, StrictBool
from typing_extensions import TypeVar

from amem._support import validation
from amem._support.concurrency import awaitable, foreground
from amem._support.filters import Filters
from amem._support.validation import (
    Count,
    End,
    Ids,
    Labels,
    LongText,
    Metadata,
    Moment,
    Name,
    NameOrBlank,
    Positive,
    QueryText,
    TextOrBlank,
    When,
    as_list_of,
    checked,
    parse,
)
from amem.conversation import editing
from amem.conversation.blocks import Blocks
from amem.conversation.context import (
    DEFAULT_BUDGET,
    DEFAULT_RECALL_BUDGET,
    Options,
    Shares,
)
from amem.conversation.history import Conversation
from amem.conversation.window import Meter, PagingPolicy, checked_policy
from amem.errors import InvalidInputError
from amem.extraction import documents, enrichment, given, graph, records, writing
from amem.extraction.summarizing import Strategy
from amem.forgetting import forget, purge
from amem.forgetting.phrases import Phrase
from amem.forgetting.selection import Selection
from amem.jobs.engine import Engine
from amem.retrieval.query import Request
from amem.storage import queue
from amem.text.dates import checked_timezone
from amem.thread import DEFAULT_THREAD, Thread
from amem.tools import DEFAULT_RESULT_TOKENS, ResultTokens, Toolbox
from amem.transfer import archive, importing
from amem.transfer.options import Choices, Format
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

    @checked
    def notes(
        self,
        limit: Count | None = None,
        after: Name | None = None,
        role: Name | None = None,
        thread: Name | None = None,
    ) -> Iterator[Note]:
        """Notes in the order of storing. For the next page, pass the last one's id as `after`."""
        where = {name: value for name, value in (("role", role), ("thread", thread)) if value is not None}
        rows = self._engine.db.scan(self.id, lambda data: data.notes, after, limit, **where)
        yield from (note.as_note(self.id) for note in islice(rows, limit))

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

    @checked
    def facts(
        self,
        kind: FactKind | None = None,
        limit: Count | None = None,
        after: Name | None = None,
        *,
        held_back: bool = False,
    ) -> Iterator[Fact]:
        """The current facts in the order of storing. For the next page, pass the last one's id as `after`.

        With `held_back`, the facts that the model wrote and their sources do not bear out, which no prompt shows.
        """
        where: dict[str, object] = {"supported": not held_back, **({"kind": kind} if kind else {})}
        rows = self._engine.db.scan(self.id, lambda data: data.facts, after, limit, **where)
        yield from islice((fact.as_fact(self.id) for fact in rows if fact.superseded_by is None), limit)

    @checked
    def profile(self, *, project: Name | None = None) -> list[Fact]:
        """The pinned facts that hold now: all of them, or those that a conversation in `project` sees."""
        with self._engine.db.read(self.id) as data:
            pinned, now = data.facts.find("seq", pinned=True), datetime.now(UTC)
        return [fact.as_fact(self.id) for fact in pinned if fact.stands(project or fact.project, now)]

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
        if text is None and tags is None and metadata is None and pinned is None and expires is ...:
            raise InvalidInputError("say what to change: text, tags or metadata, or a fact's pinned or expires")
        end = ... if expires is ... else parse(End | None, expires, "expires")
        edit = given.Edit(text=text, tags=tags, metadata=metadata, pinned=pinned, expires=end)
        return editing.update(self._engine.writer, self.id, id, edit)

    def supersede(self, id: str, *, by: str | None) -> Note:
        """Mark a note as replaced by a later one, or with `by=None` as current. The model never overrules this."""
        with self._engine.db.write(self.id) as data:
            return graph.supersede(data, id, by).as_note(self.id)

    def reinforce(self, id: str, *, at: When | None = None) -> None:
        """Strengthen a note, which slows its decay where `Ranking.decay` is on."""
        when = time.time() if at is None else parse(Moment, at, "at").timestamp()
        with self._engine.db.write(self.id) as data:
            note = graph.require(data, id)
            graph.reinforce(note, when)
            data.notes.save([note], "strength", "reinforced_at")

    @checked
    def add_document(
        self,
        text: LongText,
        *,
        key: Name,
        title: NameOrBlank | None = None,
        project: str | None = None,
        at: When | None = None,
        tags: Labels | None = None,
        metadata: Metadata | None = None,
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

    @checked
    def document(self, key: Name) -> Document:
        with self._engine.db.read(self.id) as data:
            return documents.describe(data, key)

    def documents(self) -> Iterator[Document]:
        with self._engine.db.read(self.id) as data:
            return iter([documents.describe(data, document.key) for document in data.documents.find("key")])

    @checked
    def read_page(self, key: Name, number: Positive) -> str:
        """The full text of a document's page, counted from 1."""
        with self._engine.db.read(self.id) as data:
            return documents.read_page(data, key, number)

    def threads(self) -> Iterator[str]:
        """The ids of all threads, read in pages."""
        page = [""]
        while page:
            with self._engine.db.read(self.id) as data:
                page = data.thread_names(after=page[-1])
            yield from page

    @foreground
    @checked
    def search(
        self,
        query: QueryText,
        k: Count = 10,
        *,
        since: When | None = None,
        until: When | None = None,
        as_of: When | None = None,
        tags: Labels | None = None,
        thread: Name | None = None,
        where: Metadata | None = None,
        also: Labels | None = (),
        projects: Annotated[Iterable[str | None], as_list_of(Name | None)] | None = None,
        distinct: bool = False,
    ) -> list[Hit]:
        """The `k` best notes, best first.

        `since` and `until` are inclusive. `as_of` is like `until`, and also shows as current what was replaced only
        later. A note must have all of `tags`, and all of `where` in its metadata. With `distinct`, repeats of one
        statement, other than the best and the newest, come back only if too few other notes match.
        `also` names other scopes to search.
        It covers every project, unless `projects` lists some; None among them stands for what belongs to none.
        """
        filters = Filters.given(since, until, as_of, tags, thread, where)
        filters = replace(filters, projects=None if projects is None else set(projects))
        return self._engine.retriever.search(self.id, query, k, filters, self._others(also), distinct=distinct)

    @foreground
    @checked
    def recall(
        self,
        query: QueryText,
        budget: Count = DEFAULT_RECALL_BUDGET,
        *,
        since: When | None = None,
        until: When | None = None,
        as_of: When | None = None,
        tags: Labels | None = None,
        thread: Name | None = None,
        where: Metadata | None = None,
        also: Labels | None = (),
        project: Name | None = None,
    ) -> Recall:
        """The profile, the rules, and the facts and notes that `query` needs, as text within `budget` tokens.

        `also` names other scopes to recall from, in the same budget. What belongs to a project is recalled only
        with that `project`.
        """
        request = Request(text=query, filters=Filters.given(since, until, as_of, tags, thread, where), project=project)
        return self._engine.retriever.recall(self.id, request, budget, self._others(also)).recall

    @checked
    def explain(
        self,
        query: QueryText,
        id: Name,
        budget: Count = DEFAULT_RECALL_BUDGET,
        *,
        since: When | None = None,
        until: When | None = None,
        as_of: When | None = None,
        tags: Labels | None = None,
        thread: Name | None = None,
        where: Metadata | None = None,
        also: Labels | None = (),
        project: Name | None = None,
    ) -> Explanation:
        """Why `recall` with these arguments shows the note or fact with this id, or leaves it out."""
        request = Request(text=query, filters=Filters.given(since, until, as_of, tags, thread, where), project=project)
        return self._engine.retriever.explain(self.id, request, budget, id, self._others(also))

    def enrich(self) -> int:
        """Queue for the model the notes, gists and summaries that were stored without one, and the notes that it has
        not read for facts. Returns their number.
        """
        return enrichment.queue_unanalyzed(self._engine.db, self.id, self._engine.settings)

    @checked
    def forget(
        self,
        ids: Ids | None = None,
        *,
        phrase: Name | None = None,
        thread: Name | None = None,
        message_id: Name | None = None,
        since: When | None = None,
        until: When | None = None,
        tags: Labels | None = None,
        where: Metadata | None = None,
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
        selection = Selection(
            ids=None if ids is None else list(ids),
            message_id=message_id,
            phrase=Phrase(phrase) if phrase else None,
            filters=Filters.given(since, until, None, tags, thread, where),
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

    @checked
    def thread(
        self,
        id: SkipValidation[str],
        budget: Positive | Literal["default"] | None = "default",
        *,
        project: Name | None = None,
        system: TextOrBlank | None = None,
        shares: InstanceOf[Shares] | None = None,
        recall_budget: Count | None = None,
        policy: SkipValidation[PagingPolicy | None] = None,
        summarizer: Strategy = "refine",
        tool_schemas: Annotated[Sequence[Mapping[str, Any]], as_list_of(Any), AfterValidator(validation.walkable)] = (),
        tool_notes: SkipValidation[bool | Iterable[str]] = False,
        also: Labels | None = (),
        timezone: SkipValidation[str | tzinfo | None] = None,
        media_tokens: Count = 300,
        store: StrictBool = True,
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
        named_tools = parse(Labels, tool_notes, "tool_notes") if isinstance(tool_notes, Iterable) else None
        options = Options(
            budget=DEFAULT_BUDGET if budget == "default" else budget,
            is_budget_chosen=budget != "default",
            project=project,
            system=system,
            shares=shares or Shares(),
            recall_budget=recall_budget,
            policy=checked_policy(policy),
            summarizer=summarizer,
            tool_schemas=tool_schemas,
            tool_notes=bool(tool_notes) if named_tools is None else frozenset(named_tools),
            also=self._others(also),
            timezone=checked_timezone(timezone),
            meter=Meter(self._engine.count, media_tokens),
        )
        if parse(Name, id, "the thread id") == DEFAULT_THREAD and project is not None:
            id = f"{DEFAULT_THREAD}:{project}"  # runs that name no thread may be in any project
        conversation = Conversation(self._engine, self.id, id, options)
        if not store:
            conversation.make_temporary()
        return Thread(self, self._engine, conversation)

    @property
    def blocks(self) -> Blocks:
        """The core blocks, which stand in every prompt of this scope."""
        return Blocks(self._engine.db, self.id, self.memory)

    @property
    def values(self) -> Values:
        """JSON values under paths, as `AMemStore` keeps them."""
        return Values(self._engine, self.id, self.memory)

    @checked
    def tools(
        self, *, project: Name | None = None, forget: bool = False, result_tokens: ResultTokens = DEFAULT_RESULT_TOKENS
    ) -> Toolbox:
        """The memory tools, bound to this scope and `project`. In a conversation, prefer `Thread.tools`."""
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
        return importing.import_file(self._engine.writer, self.id, path, choices)[self.id]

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
        others = list(also or ())
        if self.id in others:
            raise InvalidInputError(
                "this scope is among those in also=, so its user would write to what all the others read. "
                "Keep users' ids apart from shared scopes' ids, for example with a prefix"
            )
        return others
