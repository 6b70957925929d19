"""Runs the memory tools for a model."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from amem._support import validation
from amem._support.concurrency import awaitable
from amem._support.filters import Filters
from amem._support.messages import Message
from amem.contents import Contents
from amem.conversation import blocks, overflow, sections
from amem.conversation.calls import with_origin
from amem.conversation.tool_specs import READING_TOOLS, TOOL_NAMES, tool_specs
from amem.errors import InvalidInputError, NotFoundError
from amem.extraction import writing
from amem.forgetting.forget import forget
from amem.forgetting.selection import Selection
from amem.jobs.engine import Engine
from amem.retrieval.rendering import PAST
from amem.storage import transcripts
from amem.storage.rows import MessageRow, digest
from amem.storage.scoped import ScopeData
from amem.text import chunks
from amem.text.quoting import entry, inert, one_line, quoted
from amem.text.tokens import clip, largest_fitting
from amem.text.words import fold, stem, words
from amem.types import Fact, Note

DEFAULT_RESULT_TOKENS = 800
_LEAST_RESULT_TOKENS = 100
_HEADER_TOKENS = 30
_TOKENS_PER_RESULT = 150
# Of each link or source, enough to tell whether to open it.
_RELATED_TOKENS = 60
_LONGEST_SCOPE_ID = 80
_MOST_HITS = 50
_MOST_BLOCKS = 8


class Toolbox:
    """The memory tools, bound to one scope. Get one from `Scope.tools` or `Thread.tools`."""

    def __init__(
        self,
        scope: Contents,
        engine: Engine,
        thread: str | None,
        *,
        forget: bool,
        result_tokens: int,
        budget: int | None = None,
        also: Sequence[str] = (),
        read_only: bool = False,
    ) -> None:
        self.specs = tool_specs(forget=forget)
        self._scope = scope
        self._scope_id = scope.id
        self._engine = engine
        self._thread = thread
        self._budget = budget
        self._also = [Contents(engine, id) for id in also]
        self._read_only = read_only
        self._result_tokens = validation.whole_number(result_tokens, "result_tokens", _LEAST_RESULT_TOKENS)
        self._room = self._result_tokens - _HEADER_TOKENS

    def run(self, name: str, arguments: Mapping[str, Any] | str) -> str:
        """The tool's result. A wrong call gives a message that the model can act on; a storage failure raises."""
        # The tools that write stay listed, so that the model can tell the user why nothing is saved.
        if self._read_only and name in TOOL_NAMES - READING_TOOLS:
            return "Error: this is a temporary chat, which can read the memory and cannot change it."
        spec = next((spec for spec in self.specs if spec.name == name), None)
        if spec is None:
            return f"Error: there is no such tool. The tools are {', '.join(spec.name for spec in self.specs)}."
        try:
            given = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
            result = getattr(self, f"_{name}")(**dict(spec.arguments.model_validate(given)))
        except (json.JSONDecodeError, RecursionError, ValidationError) as error:
            faults = error.errors() if isinstance(error, ValidationError) else []
            problems = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults[:3])
            takes = ", ".join(spec.arguments.model_fields)
            result = (
                f"Error: {one_line(problems) or 'the arguments are not JSON'}. {name} takes an object with {takes}."
            )
        except (InvalidInputError, NotFoundError) as error:
            result = f"Error: {one_line(str(error))}."
        return clip(result, self._result_tokens, self._engine.count)

    def answer(self, call: Mapping[str, Any]) -> Message:
        """Run one of a message's `tool_calls`, and return the message to append."""
        (call,) = Message(role="assistant", tool_calls=[call]).tool_calls
        return Message(
            role="tool", name=call["name"], tool_call_id=call["id"], content=self.run(call["name"], call["args"])
        )

    arun = awaitable(run)
    aanswer = awaitable(answer)

    def _core_memory_append(self, block: str, text: str) -> str:
        return self._edit_block(block, blocks.appending(text))

    def _core_memory_replace(self, block: str, old: str, new: str) -> str:
        return self._edit_block(block, blocks.replacing(old, new))

    def _edit_block(self, name: str, change: Callable[[str | None], str]) -> str:
        with self._engine.db.write(self._scope.id) as data:
            before = data.current_blocks()
            try:
                edited = blocks.edit(data, name, change, by_model=True, turn=self._turn(data))
                after = data.current_blocks()
                if len(after) > max(_MOST_BLOCKS, len(before)):
                    raise InvalidInputError("no more blocks can be created")
                sizes = [self._engine.count(sections.blocks(each)) for each in (before, after)]
                if self._budget and sizes[1] > max(self._budget // 2, sizes[0]):
                    raise InvalidInputError("core memory is full")
            except (InvalidInputError, NotFoundError) as error:
                names = ", ".join(block.name for block in before) or "none"
                raise InvalidInputError(
                    f"{error}. Blocks: {names}. Shorten one with core_memory_replace, or use memory_insert"
                ) from None
        return f"Saved. The block has {len(edited.text)} of {edited.size_limit} characters."

    def _conversation_search(self, query: str, since: str, until: str, page: int) -> str:
        if not (query.strip() or since or until):
            raise InvalidInputError("give a query, or since and until")
        filters = Filters.checked(since or None, until or None)
        wanted = {stem(word) for word in words(validation.text(query, "query", validation.MAX_QUERY, blank=True))}

        def matches(row: MessageRow) -> bool:
            if row.state in transcripts.HIDDEN or row.role == "system" or not filters.admits_time(row.at.timestamp()):
                return False
            text = row.as_message().text
            if not text:
                return False
            return fold(query) in fold(text) or (bool(wanted) and wanted <= set(map(stem, words(text))))

        def render(row: MessageRow) -> str:
            message = row.as_message()
            text = overflow.spoken(message)
            if len(text) > _TOKENS_PER_RESULT * 3:  # start a long message where it matches
                best = max(
                    chunks.sentences(text), key=lambda s: len(wanted.intersection(map(stem, words(s)))), default=""
                )
                text = ("… " if text.find(best) > 0 else "") + text[text.find(best) :]
            return f"{row.at:%Y-%m-%d %H:%M} {one_line(message.name or message.role)}: {entry(text)}"

        with self._engine.db.read(self._scope.id) as data:
            stored = with_origin(data, data.messages.scan("seq"))
            found = [row for row, is_memory_result in stored if not is_memory_result and matches(row)]
        return self._results(sorted(found, key=lambda row: (row.at, row.seq), reverse=True), render, page)

    def _memory_insert(self, text: str) -> str:
        # The key makes a replayed call harmless.
        note = writing.draft(text, thread=self._thread, key=f"inserted:{digest(text)}")
        with self._engine.db.read(self._scope.id) as data:
            note.turn = self._turn(data)
        return f"Saved as note {self._engine.writer.add(self._scope.id, [note])[0].id}."

    def _memory_search(self, query: str, page: int) -> str:
        with self._engine.db.read(self._scope.id) as data:
            asking = self._turn(data)  # the question that led to this search is no answer to it
        filters = Filters(except_messages=[asking] if asking else [])
        hits = self._engine.retriever.search(self._scope.id, query, _MOST_HITS, filters)
        for other in self._also:
            hits += self._engine.retriever.search(other.id, query, _MOST_HITS, Filters())
        if self._also:
            hits = sorted(hits, key=lambda hit: hit.score, reverse=True)[:_MOST_HITS]
        return self._results([hit.note for hit in hits], self._note_line, page)

    def _memory_open(self, id: str, page: int) -> str:
        owner, note = self._find(id.strip("[] "))
        if isinstance(note, Fact):
            past = PAST if note.superseded_by else ""
            lines = [f"[{note.id}] {self._origin(note)}{note.at:%Y-%m-%d} {note.kind}{past}: {entry(note.text)}"]
            lines.append(f"Sources ({len(note.sources)}):")
            lines += [clip(self._note_line(owner.get(source)), _RELATED_TOKENS) for source in note.sources]
            return self._parts("\n".join(lines), page)
        with self._engine.db.read(owner.id) as data:
            linked = [row.as_note(note.scope) for row in data.notes.find("seq", id__in=note.links)]
        lines = [self._note_line(note)]
        if note.context:
            lines.append(f"Context: {one_line(note.context)}")
        if note.superseded_by:
            lines.append(f"Replaced by: [{note.superseded_by}]")
        lines += [f"Links ({len(linked)}):", *(clip(self._note_line(other), _RELATED_TOKENS) for other in linked)]
        return self._parts("\n".join(lines), page)

    def _document_read(self, key: str, number: int, page: int) -> str:
        if not key:
            documents = list(self._scope.documents())
            return self._results(
                documents, lambda d: f"key {quoted(d.key)}: {one_line(d.title)}, {d.pages} pages", page
            )
        if number:
            return self._parts(inert(self._scope.read_page(key, number)), page)
        gists = enumerate(self._scope.document(key).gists, 1)
        return self._parts("\n".join(f"Number {number}: {one_line(gist)}" for number, gist in gists), page)

    def _memory_forget(self, id: str, phrase: str) -> str:
        if bool(id) == bool(phrase):
            raise InvalidInputError("give either an id or a phrase")
        with self._engine.db.read(self._scope.id) as data:
            request = self._turn(data)  # the request to forget usually repeats what is to be forgotten
        selection = Selection.checked(ids=id.strip("[] ") or None, phrase=phrase or None, also_turn=request)
        forgotten = forget(self._engine.vectors, self._engine.count, self._scope.id, selection, dry_run=False)
        report = [f"Forgot {len(forgotten.notes)} notes and {forgotten.messages} messages."]
        if forgotten.facts:
            rules = sum(fact.kind == "rule" for fact in forgotten.facts)
            report.append(f"Also forgot {len(forgotten.facts) - rules} facts and {rules} standing rules.")
        return " ".join([*report, *(f"Left: {reason}." for reason in forgotten.left)])

    def _find(self, id: str) -> tuple[Contents, Note | Fact]:
        try:
            return self._scope, self._scope.get(id)
        except NotFoundError:
            for other in self._also:
                with suppress(NotFoundError):
                    return other, other.get(id)
            raise

    def _note_line(self, note: Note) -> str:
        who = note.speaker or note.role or "note"
        if note.role == "document":
            who = f"document {quoted(str(note.metadata.get('document')))}, number {note.metadata.get('page')}"
        past = PAST if note.superseded_by else ""
        return f"[{note.id}] {self._origin(note)}{note.at:%Y-%m-%d} {one_line(who)}{past}: {entry(note.content)}"

    def _origin(self, found: Note | Fact) -> str:
        return "" if found.scope == self._scope.id else f"From {quoted(found.scope[:_LONGEST_SCOPE_ID])}, "

    def _turn(self, data: ScopeData) -> int | None:
        return transcripts.current_turn(data, digest(self._thread)) if self._thread else None

    def _results(self, found: Sequence[Any], render: Callable[[Any], str], page: int) -> str:
        if not found:
            return "0 results."
        size = max(self._room // _TOKENS_PER_RESULT, 1)
        pages = _checked_pages(page, math.ceil(len(found) / size))
        lines = (
            clip(render(each), self._room // size - 1, self._engine.count) for each in found[(page - 1) * size :][:size]
        )
        return "\n".join([f"{len(found)} results, page {page} of {pages}:", *lines])

    def _parts(self, text: str, page: int) -> str:
        def fits(size: int) -> bool:
            return all(self._engine.count(part) <= self._room for part in chunks.split(text, max(size, 1)))

        # The splitter counts cl100k tokens, and the caller's counter may be stricter.
        size = self._room if fits(self._room) else largest_fitting(self._room, fits)
        parts = chunks.split(text, size or 1)
        pages = _checked_pages(page, len(parts))
        return parts[0] if pages == 1 else f"Page {page} of {pages} of this result:\n{parts[page - 1]}"


def _checked_pages(page: int, pages: int) -> int:
    if page > pages:
        raise InvalidInputError(f"page must be from 1 to {pages}")
    return pages
