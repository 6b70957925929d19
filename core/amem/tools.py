"""`Toolbox`: runs the memory tools for a model."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import Field, ValidationError

from amem._support import validation
from amem._support.concurrency import awaitable
from amem._support.filters import Filters
from amem._support.messages import Message, parsed_arguments
from amem._support.validation import (
    Count,
    NameOrBlank,
    QueryOrBlank,
    QueryText,
    checked,
)
from amem.conversation import blocks, sections
from amem.conversation.history import Conversation
from amem.conversation.tool_specs import READING_TOOLS, TOOL_NAMES, tool_specs
from amem.conversation.transcript import Credentials, answered_by, is_memory_result, related_threads, storable_text
from amem.errors import InvalidInputError, NotFoundError
from amem.extraction import documents, writing
from amem.forgetting.forget import forget
from amem.forgetting.phrases import Phrase
from amem.forgetting.selection import Selection
from amem.jobs.engine import Engine
from amem.retrieval.rendering import PAST
from amem.storage import transcripts
from amem.storage.rows import BlockRow, FactRow, NoteRow, digest, is_id
from amem.storage.scoped import ScopeData
from amem.text.quoting import entry, inert, one_line, quoted
from amem.text.tokens import clip, largest_fitting, split_by_tokens
from amem.text.words import fold, index_terms, terms
from amem.types import Forgotten, Note

T = TypeVar("T")

DEFAULT_RESULT_TOKENS = 800
ResultTokens: TypeAlias = Annotated[Count, Field(ge=100)]
_HEADER_TOKENS = 30
_TOKENS_PER_NOTE = 150
_TOKENS_PER_MESSAGE = 40
# The tokens shown of each link or source: enough to tell whether to open it.
_RELATED_TOKENS = 60
_CHARACTERS_BEFORE_MATCH = 40
_LONGEST_SCOPE_ID = 80
_MOST_HITS = 50
_MOST_BLOCKS = 8
_MOST_LEFT_LISTED = 8


@dataclass(frozen=True, repr=False)
class _Said:
    """A hit of `conversation_search`."""

    at: datetime
    who: str
    text: str


class Toolbox:
    """The memory tools, bound to one scope and at most one project. Get one from `Scope.tools` or `Thread.tools`."""

    def __init__(
        self,
        engine: Engine,
        scope: str,
        *,
        forget: bool,
        result_tokens: int,
        project: str | None = None,
        conversation: Conversation | None = None,
        owner: object = None,
    ) -> None:
        self.specs = tool_specs(forget=forget)
        self._engine = engine
        self._scope_id = scope
        self._owner = owner  # a memory closes when its last reference goes
        self._given_project = project
        self._conversation = conversation
        self._also = conversation.options.also if conversation else ()
        self._result_tokens = result_tokens
        self._room = self._result_tokens - _HEADER_TOKENS

    def run(self, name: str, arguments: Mapping[str, Any] | str) -> str:
        """The tool's result. A wrong call gives a message that the model can act on; a storage failure raises."""
        # The tools that write stay listed, so that the model can tell the user why nothing is saved.
        if self._conversation and self._conversation.temporary and name in TOOL_NAMES - READING_TOOLS:
            return "Error: this is a temporary chat, which can read the memory and cannot change it."
        spec = next((spec for spec in self.specs if spec.name == name), None)
        if spec is None:
            return f"Error: there is no such tool. The tools are {', '.join(spec.name for spec in self.specs)}."
        try:
            given = parsed_arguments("{}" if arguments == "" else arguments)
            result = getattr(self, f"_{name}")(**dict(spec.arguments.model_validate(given)))
        except ValidationError as error:
            faults = [f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors()[:3] if fault["loc"]]
            problems = one_line("; ".join(faults)) or "the arguments are not JSON, or not an object"
            result = f"Error: {problems}. {name} takes an object with {', '.join(spec.arguments.model_fields)}."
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
        return self._edit_block(block, blocks.appending(self._storable(text)))

    def _core_memory_replace(self, block: str, old: str, new: str) -> str:
        return self._edit_block(block, blocks.replacing(old, self._storable(new)))

    def _edit_block(self, name: str, change: Callable[[str | None], str]) -> str:
        """Apply `change` to a core block. In a project, only its own blocks can change, since all share the others."""
        project, count = self._project(), self._engine.count
        budget = self._conversation and self._conversation.options.budget

        def size(shown: list[BlockRow]) -> int:
            return count(sections.core_memory(blocks.tagged(shown)))

        with self._engine.db.write(self._scope_id) as data:
            before = blocks.shown_in(data, project)
            try:
                stored_name = blocks.stored_name(name, project)
                if data.blocks.first(name=stored_name) and all(block.name != stored_name for block in before):
                    raise InvalidInputError("that name is taken")
                edited = blocks.edit(data, stored_name, change, by_model=True, turn=self._turn(data), project=project)
                after = blocks.shown_in(data, project)
                if len(after) > max(_MOST_BLOCKS, len(before)):
                    raise InvalidInputError("no more blocks can be created")
                if budget and size(after) > max(budget // 2, size(before)):
                    raise InvalidInputError("core memory is full")
            except (InvalidInputError, NotFoundError) as error:
                names = ", ".join(blocks.shown_name(each) for each in before if each.project == project) or "none"
                limit = "" if project is None else " Blocks that all projects share cannot be changed from this one."
                raise InvalidInputError(
                    f"{error}. Blocks: {names}.{limit} Shorten one with core_memory_replace, or use memory_insert"
                ) from None
        return f"Saved. The block has {len(edited.text)} of {edited.size_limit} characters."

    @checked
    def _conversation_search(self, query: QueryOrBlank, since: str, until: str, page: int) -> str:
        """Search messages by words and dates: through their notes' index, and in SQL for tool results with no note."""
        if not (query.strip() or since or until):
            raise InvalidInputError("give a query, or since and until")
        if query.strip() and not index_terms(query):
            raise InvalidInputError("the query has only common words; add a name or a topic, or search by date")
        project = self._project()
        filters = Filters.given(since or None, until or None)
        ids = self._engine.retriever.containing(self._scope_id, query, replace(filters, projects={None, project}))
        with self._engine.db.read(self._scope_id) as data:
            found: list[str | _Said] = [*ids, *self._results_without_notes(data, query, filters, project)]

            def render(hit: str | _Said) -> str:
                note = data.notes.first(id=hit) if isinstance(hit, str) else None
                said = _Said(note.at, note.speaker or note.role or "", note.content) if note else hit
                if isinstance(said, str):
                    return "(just forgotten)"
                return f"{said.at:%Y-%m-%d} {one_line(said.who)}: {one_line(_from_match(said.text, query))}"

            return self._results(found, render, page, _TOKENS_PER_MESSAGE)

    def _results_without_notes(self, data: ScopeData, query: str, filters: Filters, project: str | None) -> list[_Said]:
        rows = [
            row for row in transcripts.results_holding(data, query.split()) if filters.admits_time(row.at.timestamp())
        ]
        noted = {seq for (seq,) in data.notes.values("message", message__in=[row.seq for row in rows])}
        rows = [row for row in rows if row.seq not in noted]
        threads = data.threads.values("digest", "name", "project", digest__in={row.thread for row in rows})
        names = {key: name for key, name, its_project in threads if its_project in (None, project)}
        credentials = Credentials().of_threads(data, related_threads(data, names.values())) if names else ()
        found = []
        for row in rows:
            if row.thread in names:
                message = row.as_message()
                text = data.mask(message.text, credentials)
                is_match = all(word in fold(text) for word in fold(query).split())
                if is_match and not is_memory_result(message, answered_by(data, row)):
                    found.append(_Said(row.at, message.name or "tool", text))
        return found

    def _memory_insert(self, text: str) -> str:
        text, project = self._storable(text), self._project()
        # The key makes a replayed call harmless.
        key = f"inserted:{digest(text) if project is None else digest(project, text)}"
        thread = self._conversation.parent if self._conversation else None
        note = writing.draft(text, thread=thread, project=project, key=key)
        with self._engine.db.read(self._scope_id) as data:
            note.turn = self._turn(data)
        return f"Saved as note {self._engine.writer.add(self._scope_id, [note])[0].id}."

    @checked
    def _memory_search(self, query: QueryText, page: int) -> str:
        with self._engine.db.read(self._scope_id) as data:
            asking = self._turn(data)  # the question that led to this search is no answer to it
        filters = Filters(projects={None, self._project()}, except_messages=[asking] if asking else [])
        hits = self._engine.retriever.search(
            self._scope_id, self._engine.db.mask(query), _MOST_HITS, filters, self._also
        )
        return self._results([hit.note for hit in hits], self._note_line, page)

    def _memory_open(self, id: str, page: int) -> str:
        project = self._project()
        scope, found = self._find(id.strip("[] "), project)
        with self._engine.db.read(scope) as data:
            rows = data.notes.find("seq", id__in=found.sources if isinstance(found, FactRow) else found.links)
        related = [row.as_note(scope) for row in rows if row.project in (None, project)]
        if isinstance(found, FactRow):
            past = PAST if found.superseded_by else ""
            lines = [f"[{found.id}] {self._origin(scope)}{found.at:%Y-%m-%d} {found.kind}{past}: {entry(found.text)}"]
            lines.append(f"Sources ({len(related)}):")
        else:
            lines = [self._note_line(found.as_note(scope))]
            lines += [f"Context: {one_line(found.context)}"] if found.context else []
            lines += [f"Replaced by: [{found.superseded_by}]"] if found.superseded_by else []
            lines.append(f"Links ({len(related)}):")
        lines += [clip(self._note_line(note), _RELATED_TOKENS) for note in related]
        return self._parts("\n".join(lines), page)

    def _document_read(self, key: str, number: int, page: int) -> str:
        project = self._project()
        with self._engine.db.read(self._scope_id) as data:
            keys = [
                document.key
                for document in (data.documents.find(digest=digest(key)) if key else data.documents.find("key"))
                if all(note.project in (None, project) for note in data.notes.find(limit=1, document=document.digest))
            ]
            if not key:
                listed = [documents.describe(data, each) for each in keys]
                return self._results(
                    listed, lambda d: f"key {quoted(d.key)}: {one_line(d.title)}, {d.pages} pages", page
                )
            if not keys:
                raise NotFoundError("this scope has no document with that key")
            if number:
                return self._parts(inert(documents.read_page(data, key, number)), page)
            gists = enumerate(documents.describe(data, key).gists, 1)
        return self._parts("\n".join(f"Number {number}: {one_line(gist)}" for number, gist in gists), page)

    @checked
    def _memory_forget(self, id: str, phrase: NameOrBlank) -> str:
        if bool(id) == bool(phrase.strip()):
            raise InvalidInputError("give either an id or a phrase")
        project = self._project()
        with self._engine.db.read(self._scope_id) as data:
            request = self._turn(data)  # the request to forget usually repeats what is to be forgotten
        selection = (
            Selection([id.strip("[] ")], also_turn=request)
            if id
            else Selection(phrase=Phrase(phrase), also_turn=request)
        )
        forgotten = forget(self._engine.vectors, self._engine.count, self._scope_id, selection, dry_run=False)
        return self._forgetting_report(forgotten, project)

    def _forgetting_report(self, forgotten: Forgotten, project: str | None) -> str:
        """The result of `memory_forget`: what was removed, what is left, and related notes that may need to go too."""
        report = [f"Forgot {len(forgotten.notes)} notes and {forgotten.messages} messages."]
        if forgotten.facts:
            rules = sum(fact.kind == "rule" for fact in forgotten.facts)
            report.append(f"Also forgot {len(forgotten.facts) - rules} facts and {rules} standing rules.")
        report += [f"Left: {reason}." for reason in forgotten.left]
        report += [f"Its bytes are still on the disk for now: {reason}." for reason in forgotten.pending]
        lines = [" ".join(report)]
        related = {note.id: note for note in (*forgotten.quoted_by, *forgotten.related)}
        visible = [note for note in related.values() if note.project in (None, project)]
        listed = visible[:_MOST_LEFT_LISTED]
        if listed:
            lines.append("These notes remain and may be on the same subject. Forget by id those that the user meant:")
            lines += [clip(self._note_line(note), _RELATED_TOKENS) for note in listed]
        if len(visible) > len(listed):
            lines.append(f"{len(visible) - len(listed)} more remain; memory_search finds them.")
        if len(related) > len(visible):
            lines.append(f"{len(related) - len(visible)} that may be on the subject remain in other projects.")
        return "\n".join(lines)

    def _project(self) -> str | None:
        conversation = self._conversation
        if conversation is None:
            return self._given_project
        with conversation.transcript.read(self._scope_id) as data:
            return conversation.project(data)

    def _turn(self, data: ScopeData) -> int | None:
        conversation = self._conversation
        return conversation.open_turn(data) if conversation and not conversation.temporary else None

    def _storable(self, text: str) -> str:
        """What the model wrote, after `before_store` and without credentials."""
        allowed = storable_text(self._engine.writer.before_store, text)
        if allowed is None:
            raise InvalidInputError("the application does not allow this text to be stored")
        with self._engine.db.read(self._scope_id) as data:
            masked: str = data.mask(allowed, self._conversation.credentials(data) if self._conversation else ())
        return masked

    def _find(self, id: str, project: str | None) -> tuple[str, NoteRow | FactRow]:
        """The note or fact with this id, and the scope that has it."""
        for scope in (self._scope_id, *self._also) if is_id(id) else ():
            with self._engine.db.read(scope) as data:
                found = data.notes.first(id=id) or data.facts.first(id=id, supported=True)
            if found and found.project in (None, project):
                return scope, found
        raise NotFoundError(f"this scope has no note with the id {id[:40]!r}")

    def _note_line(self, note: Note) -> str:
        who = note.speaker or note.role or "note"
        if note.role == "document":
            who = f"document {quoted(str(note.metadata.get('document')))}, number {note.metadata.get('page')}"
        past = PAST if note.superseded_by else ""
        return f"[{note.id}] {self._origin(note.scope)}{note.at:%Y-%m-%d} {one_line(who)}{past}: {entry(note.content)}"

    def _origin(self, scope: str) -> str:
        return "" if scope == self._scope_id else f"From {quoted(scope[:_LONGEST_SCOPE_ID])}, "

    def _results(self, found: Sequence[T], render: Callable[[T], str], page: int, least: int = _TOKENS_PER_NOTE) -> str:
        """One page of results, each with at least `least` tokens. Room that short ones leave goes to the others."""
        if not found:
            return "0 results."
        size, count = max(self._room // least, 1), self._engine.count
        pages = _checked_pages(page, math.ceil(len(found) / size))
        lines = [render(each) for each in found[(page - 1) * size :][:size]]
        room = self._room
        for done, position in enumerate(sorted(range(len(lines)), key=lambda position: len(lines[position]))):
            lines[position] = clip(lines[position], room // (len(lines) - done) - 1, count)
            room -= count(lines[position]) + 1
        return "\n".join([f"{len(found)} results, page {page} of {pages}:", *lines])

    def _parts(self, text: str, page: int) -> str:
        def fits(size: int) -> bool:
            return all(self._engine.count(part) <= self._room for part in split_by_tokens(text, max(size, 1)))

        # The splitter counts cl100k tokens, and the caller's counter may be stricter.
        size = self._room if fits(self._room) else largest_fitting(self._room, fits)
        parts = split_by_tokens(text, size or 1)
        pages = _checked_pages(page, len(parts))
        return parts[0] if pages == 1 else f"Page {page} of {pages} of this result:\n{parts[page - 1]}"


def _checked_pages(page: int, pages: int) -> int:
    if page > pages:
        raise InvalidInputError(f"page must be from 1 to {pages}")
    return pages


def _from_match(text: str, query: str) -> str:
    """The text from shortly before the first word of the query that it has, and no more than a result could show."""
    lowered = text.lower()
    found = [lowered.find(word) for word in (*query.lower().split(), *terms(query))]
    start = next((position for position in found if position >= 0), 0) - _CHARACTERS_BEFORE_MATCH
    if start <= 0:
        return text[: validation.MAX_NAME]
    start = text.find(" ", start, start + _CHARACTERS_BEFORE_MATCH) + 1 or start
    return f"… {text[start : start + validation.MAX_NAME]}"
