"""Everything that can be done with one scope's memory."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import tzinfo
from typing import TYPE_CHECKING, Any, TextIO

from amem import validation
from amem.awaitable import awaitable
from amem.blocks import Blocks
from amem.conversation import editing
from amem.conversation.context import DEFAULT_RECALL_BUDGET, Options, Shares
from amem.conversation.meter import Meter
from amem.conversation.noting import checked_tool_notes
from amem.conversation.policies import FifoPolicy, PagingPolicy
from amem.errors import InvalidInputError
from amem.facts import given, records
from amem.filters import Filters
from amem.forgetting import erase, forget
from amem.forgetting.selection import Selection
from amem.notes import documents, enrichment, graph, paging, revisions, writing
from amem.precedence import urgent
from amem.retrieval.query import checked_request
from amem.runtime.engine import Engine
from amem.storage import queue
from amem.summaries.strategies import Strategy, checked_strategy
from amem.text.dates import checked_timezone
from amem.thread import Thread
from amem.toolbox import DEFAULT_RESULT_TOKENS, Toolbox
from amem.transfer import archive, importing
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
from amem.validation import When
from amem.values import Values

if TYPE_CHECKING:
    from amem.memory import AgenticMemory


class Scope:
    """The memory of one user, team or agent. Get one from `AgenticMemory.scope`."""

    def __init__(self, memory: "AgenticMemory", engine: Engine, id: str) -> None:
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

    def get(self, id: str) -> Any:
        """The `Note` or the `Fact` with this id."""
        with self._engine.db.read(self.id) as data:
            fact = records.find(data, id)
            return fact.as_fact(self.id) if fact else graph.require(data, id).as_note(self.id)

    def history(self, id: str) -> list[Revision]:
        """A note's or a fact's revisions, oldest first. The last is how it stands."""
        with self._engine.db.read(self.id) as data:
            fact = records.find(data, id)
            return records.history(fact) if fact else revisions.history(data, graph.require(data, id))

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
        tags: Iterable[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Fact:
        """Store a fact, a standing rule or an outcome, which the model never rewrites.

        `sources` are the ids of the notes that it came from, and `at` and `speaker` are by default the first one's.
        Adding a known `key` with other text corrects that fact.
        """
        fact = given.draft(
            text, sources=sources, kind=kind, topic=topic, at=at, key=key, speaker=speaker, tags=tags, metadata=metadata
        )
        return given.add(self._engine.vectors, self.id, fact, self._engine.settings.max_revisions).as_fact(self.id)

    def facts(self, kind: FactKind | None = None, limit: int | None = None, after: str | None = None) -> Iterator[Fact]:
        """The current facts in the order of storing. For the next page, pass the last one's id as `after`."""
        yield from paging.facts(self._engine.db, self.id, kind, limit, after)

    def update(
        self,
        id: str,
        *,
        text: str | None = None,
        tags: Iterable[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Any:
        """Change a note or a fact, and return it. What is given replaces the old value, and leaves a revision.

        A note's new text also replaces its message's, and all that was derived from the old text goes.
        """
        return editing.update(self._engine.writer, self.id, id, editing.Edit.checked(text, tags, metadata))

    def threads(self) -> Iterator[str]:
        """The ids of all threads, read in pages."""
        page = [""]
        while page:
            with self._engine.db.read(self.id) as data:
                page = data.thread_names(after=page[-1])
            yield from page

    @urgent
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
        distinct: bool = False,
    ) -> list[Hit]:
        """The `k` best notes, best first.

        `since` and `until` are inclusive. `as_of` is like `until`, and also shows as current what was replaced only
        later. A note must have all of `tags`, and all of `where` in its metadata. With `distinct`, repeats of one
        statement, other than the best and the newest, take only the places that no other note fills.
        """
        filters = Filters.checked(since, until, as_of, tags, thread, where)
        return self._engine.retriever.search(self.id, query, k, filters, distinct=distinct)

    @urgent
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
    ) -> Recall:
        """Standing rules, and the facts and notes that best answer `query`, as text within `budget` tokens.

        `also` names other scopes to recall from, in the same budget.
        """
        request = checked_request(query, budget, Filters.checked(since, until, as_of, tags, thread, where))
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
    ) -> Explanation:
        """Why `recall` with these arguments shows the note or fact with this id, or leaves it out."""
        request = checked_request(query, budget, Filters.checked(since, until, as_of, tags, thread, where))
        return self._engine.retriever.explain(self.id, request, budget, id, self._others(also))

    def supersede(self, id: str, *, by: str | None) -> Note:
        """Mark a note as replaced by a later one, or with `by=None` as current. The model never overrules this."""
        with self._engine.db.write(self.id) as data:
            notes, note = graph.Graph(data), graph.require(data, id)
            notes.set_replacement(note, None if by is None else graph.require(data, by))
            notes.save()
        return note.as_note(self.id)

    def reinforce(self, id: str, *, at: When | None = None) -> None:
        """Strengthen a note, which slows its decay where `Ranking.decay` is on."""
        when = time.time() if at is None else validation.moment(at, "at").timestamp()
        with self._engine.db.write(self.id) as data:
            graph.reinforce(note := graph.require(data, id), when)
            data.notes.save([note], "strength", "reinforced_at")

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
        With `quotes`, later notes and tool traffic go too if they repeat a rare word or a passage that was new in it.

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
        return erase.erase(self._engine.db, self._engine.indexes, self.id, dry_run=dry_run)

    def thread(
        self,
        id: str,
        budget: int | None = 4000,
        *,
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
    ) -> Thread:
        """A conversation, new or continued.

        Args:
            budget: The tokens of the whole prompt. With None, nothing is ever evicted.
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
        if policy is not None and (not callable(policy) or isinstance(policy, type)):
            raise InvalidInputError("policy must be a function or an object such as FifoPolicy()")
        if shares is not None and not isinstance(shares, Shares):
            raise InvalidInputError("shares must be an amem.Shares")
        if not isinstance(store, bool):
            raise InvalidInputError("store must be True or False")
        options = Options(
            budget=None if budget is None else validation.whole_number(budget, "budget", minimum=1),
            system=None if system is None else validation.text(system, "system", blank=True),
            shares=shares or Shares(),
            recall_budget=None if recall_budget is None else validation.whole_number(recall_budget, "recall_budget"),
            policy=policy or FifoPolicy(),
            summarizer=checked_strategy(summarizer),
            tool_schemas=validation.walkable(validation.batch(tool_schemas, "tool_schemas"), "tool_schemas"),
            tool_notes=checked_tool_notes(tool_notes),
            also=self._others(also),
            timezone=checked_timezone(timezone),
            meter=Meter(self._engine.count, validation.whole_number(media_tokens, "media_tokens")),
        )
        return Thread(self, self._engine, validation.name(id, "the thread id"), options, store=store)

    @property
    def blocks(self) -> Blocks:
        """The core blocks, which stand in every prompt of this scope."""
        return Blocks(self._engine.db, self.id, self.memory)

    @property
    def values(self) -> Values:
        """JSON values under paths, as `AMemStore` keeps them."""
        return Values(self, self._engine)

    def tools(self, *, forget: bool = False, result_tokens: int = DEFAULT_RESULT_TOKENS) -> Toolbox:
        """The memory tools, bound to this scope. In a conversation, prefer `Thread.tools`."""
        return Toolbox(self, self._engine, None, forget=forget, result_tokens=result_tokens)

    def add_document(
        self,
        text: str,
        *,
        key: str,
        title: str | None = None,
        at: When | None = None,
        tags: Sequence[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Document:
        """Store a long text as pages with a gist each. Changed text under a known `key` replaces that document."""
        return documents.add(
            self._engine.writer, self.id, text, key=key, title=title, at=at, tags=tags, metadata=metadata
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

    def export(self, file: str | os.PathLike[str] | TextIO) -> None:
        """Write the whole scope as JSON Lines, to a path or an open text file."""
        archive.export(self._engine.db, self.id, file)

    def import_file(
        self,
        path: str | os.PathLike[str],
        *,
        format: importing.Format | None = None,
        thread: str | None = None,
        date_order: DateOrder | None = None,
        conversation: str | None = None,
        key: str | None = None,
    ) -> Imported:
        """Store notes, a chat log, a document, a LoCoMo file, or an export of amem, ChatGPT, Claude or mem0.

        Nothing of a file with a fault is stored, and importing a file again adds nothing.

        Args:
            format: By default it is told from the content and the suffix.
            thread: For notes and messages that name none. A chat log's default is the file's name without its suffix.
            date_order: How to read a date such as 01/02/2024, which is otherwise refused.
            conversation: The one conversation to take from a LoCoMo file. By default, all of them.
            key: A document's key. By default, the file's name.
        """
        choices = importing.Choices(
            format=format, thread=thread, date_order=date_order, conversation=conversation, key=key
        )
        return importing.import_file(self._engine.writer, self._engine.before_store, self.id, path, choices)

    def flush(self, timeout: float | None = None) -> Backlog:
        """Run or wait for this scope's queued work, and say what remains."""
        return self._engine.flush(self.id, timeout)

    def stats(self) -> Stats:
        return queue.stats(self._engine.db, self.id)

    aadd = awaitable(add)
    aadd_many = awaitable(add_many)
    aadd_fact = awaitable(add_fact)
    aadd_document = awaitable(add_document)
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
        return [scope for scope in validation.labels(also or (), "also") if scope != self.id]
