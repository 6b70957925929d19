"""Reads one record of an export of ChatGPT, Claude or mem0. None of the three specifies its format."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import PurePosixPath
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel

from amem._support import validation
from amem._support.messages import Message
from amem._support.validation import Json, Name, parse
from amem.errors import InvalidInputError
from amem.extraction import given, writing
from amem.storage.rows import FactRow, NoteRow, digest
from amem.text.tokens import split_by_tokens
from amem.transfer.options import LeftOut
from amem.transfer.times import DateOrder, read_time


@dataclass(kw_only=True, repr=False)
class Part:
    """One conversation or one record of memories, checked and ready to store."""

    thread: str | None = None
    messages: list[Message] = field(default_factory=list)
    #: The text of the messages' attachments.
    notes: list[NoteRow] = field(default_factory=list)
    facts: list[FactRow] = field(default_factory=list)
    #: The sections of Claude's memory that `facts` give in full, each with its time if the export has one.
    sections: dict[str, datetime | None] = field(default_factory=dict)
    #: By the key of a line of Claude's memory, a digest of its heading and its position under that, counted from 1.
    positions: dict[str, tuple[str, int]] = field(default_factory=dict)
    left_out: LeftOut = field(default_factory=LeftOut)

    @property
    def size(self) -> int:
        return len(self.messages) + len(self.notes) + len(self.facts)


class _Shape(BaseModel):
    """Base model for a record's fields, in snake or camel case. Unknown fields and nulls are ignored."""

    model_config = ConfigDict(coerce_numbers_to_str=True, alias_generator=to_camel, populate_by_name=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None}


def _time(value: Any, order: DateOrder | None) -> datetime | None:
    return read_time(value, order) if value else None


def _message(*, id: str, role: str, text: str, at: datetime | None, title: str, source: str) -> Message:
    parse(Json, text, "a message")
    about = {"source": source}
    if title.strip():
        about["title"] = parse(Name, title, "the title")
    return Message(id=id, role=role, content=text, at=at, metadata=about)


def _branch(parents: Mapping[str, str | None], leaf: str, written: Callable[[str], datetime | None]) -> list[str]:
    """The ids from the root down to `leaf`, or if that is unknown, to the latest message with no reply.

    The other branches are edits and retries that the user left behind.
    """
    if leaf not in parents:
        answered = set(parents.values())
        leaves = [id for id in parents if id not in answered] or list(parents)
        leaf = max(reversed(leaves), key=lambda id: written(id) or datetime.min.replace(tzinfo=UTC))
    ids: dict[str, None] = {}
    current: str | None = leaf
    while current is not None and current in parents:
        if current in ids:
            raise InvalidInputError("its messages are each other's parents")
        ids[current] = None
        current = parents[current]
    return list(reversed(ids))


# ChatGPT: a conversation is a tree of messages, most of which the user never saw.

_SPOKEN_CONTENT = ("text", "multimodal_text", "code")
# The app draws citations and names between private-use characters: start, kind, separator, arguments, end.
_WIDGET = re.compile("\ue200([^\ue200-\ue202]*)\ue202?([^\ue200\ue201]*)\ue201|[\ue203\ue204\ue206]")
_CITATION = re.compile(r"【[^【】†\n]*(?:†|oaicite:)[^【】\n]*】")


class _Author(_Shape):
    role: str


class _Content(_Shape):
    content_type: str = "text"
    parts: tuple[Any, ...] = ()
    text: Any = None


class _ChatGPTMessage(_Shape):
    author: _Author
    content: _Content = _Content()
    create_time: Any = None
    recipient: str = "all"
    channel: str = "final"
    metadata: Mapping[str, Any] = {}

    def shown_text(self) -> str:
        is_shown = (
            self.author.role in ("user", "assistant")
            and self.content.content_type in _SPOKEN_CONTENT
            and self.recipient == "all"  # any other is a tool
            and self.channel != "analysis"
            and not self.metadata.get("is_visually_hidden_from_conversation")
        )
        if not is_shown:
            return ""
        # A part is a text, a transcription of speech, or a pointer to a file.
        texts = [part.get("text") if isinstance(part, dict) else part for part in self.content.parts]
        text = "\n".join(each for each in texts or [self.content.text] if isinstance(each, str) and each)
        return _CITATION.sub("", _WIDGET.sub(_as_drawn, text)) if self.author.role == "assistant" else text


class _Node(_Shape):
    parent: str | None = None
    message: _ChatGPTMessage | None = None


class _ChatGPTConversation(_Shape):
    id: str = ""
    conversation_id: str = ""
    title: str = ""
    create_time: Any = None
    current_node: str = ""
    mapping: Mapping[str, _Node] = {}
    is_do_not_remember: bool = False
    is_temporary_chat: bool = False


def chatgpt_conversation(record: object, order: DateOrder | None) -> Part:
    conversation = parse(_ChatGPTConversation, record)
    if conversation.is_do_not_remember or conversation.is_temporary_chat:
        return Part(left_out=LeftOut(do_not_remember=1))
    messages = {id: node.message for id, node in conversation.mapping.items() if node.message}
    if not conversation.mapping:
        return Part()

    def written(id: str) -> datetime | None:
        return _time(messages[id].create_time, order) if id in messages else None

    ids = _branch({id: node.parent for id, node in conversation.mapping.items()}, conversation.current_node, written)
    thread = conversation.conversation_id or conversation.id or digest(ids[0], str(conversation.create_time))
    part = Part(thread=parse(Name, thread, "its id"))
    at = _time(conversation.create_time, order)
    for id in ids:
        if id in messages and (text := messages[id].shown_text()).strip():
            at, role = written(id) or at, messages[id].author.role
            part.messages.append(
                _message(id=id, role=role, text=text, at=at, title=conversation.title, source="chatgpt")
            )
    part.left_out.add("unspoken", len(messages) - len(part.messages))
    return part


def _as_drawn(widget: re.Match[str]) -> str:
    """The text for one of ChatGPT's inline widgets: an entity's name, and nothing for citations and the rest."""
    if (widget[1] or "").endswith("entity"):
        with suppress(ValueError, LookupError, TypeError):
            return str(json.loads(widget[2])[1])
    return ""


# Claude's conversations.

_CLAUDE_ROLES = {"human": "user", "user": "user", "assistant": "assistant"}
_NO_PARENT = "00000000-"
# Before content blocks, thinking and artifacts stood in a reply's text. A reply that was stopped leaves one open.
_UNSPOKEN = re.compile(r"\s*<(antThinking|antArtifact)\b.*?(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE)


class _Block(_Shape):
    type: str = ""
    text: Any = None


class _Attachment(_Shape):
    file_name: str = ""
    extracted_content: str = ""


class _ClaudeMessage(_Shape):
    uuid: str = ""
    parent_message_uuid: str = ""
    sender: str
    created_at: Any = None
    text: str = ""
    content: list[_Block] | str = ""
    attachments: tuple[_Attachment, ...] = ()

    def shown_text(self) -> str:
        """The text that the user saw. Where there are blocks, `text` is ignored: it may hold thinking and calls."""
        text = self.content or self.text
        if isinstance(text, list):
            texts = [block.text for block in text if block.type in ("text", "voice_note")]
            text = "\n\n".join(each for each in texts if isinstance(each, str) and each.strip())
        if self.sender.lower() == "assistant" and _UNSPOKEN.search(text):
            return _UNSPOKEN.sub("", text).strip()
        return text


class _ClaudeConversation(_Shape):
    uuid: str
    name: str = ""
    created_at: Any = None
    current_leaf_message_uuid: str = ""
    chat_messages: tuple[_ClaudeMessage, ...] = ()


def claude_conversation(record: object, order: DateOrder | None) -> Part:
    conversation = parse(_ClaudeConversation, record)
    part = Part(thread=parse(Name, conversation.uuid, "its uuid"))
    messages = {each.uuid or f"message-{position}": each for position, each in enumerate(conversation.chat_messages)}
    if not messages:
        return part

    def written(id: str) -> datetime | None:
        return _time(messages[id].created_at, order)

    is_tree = any(message.parent_message_uuid in messages for message in messages.values())
    at = _time(conversation.created_at, order)
    for id in _branch(_parents(messages), conversation.current_leaf_message_uuid, written) if is_tree else messages:
        role, text = _CLAUDE_ROLES.get(messages[id].sender.lower()), messages[id].shown_text()
        attached = [each for each in messages[id].attachments if each.extracted_content.strip()]
        if not text.strip():
            text = " ".join(f"[attached: {each.file_name or 'text'}]" for each in attached)
        if role and text:
            at = written(id) or at
            part.messages.append(_message(id=id, role=role, text=text, at=at, title=conversation.name, source="claude"))
            part.notes += _attachment_notes(attached, part.messages[-1], conversation.uuid)
    part.left_out.add("unspoken", len(messages) - len(part.messages))
    return part


def _parents(messages: dict[str, _ClaudeMessage]) -> dict[str, str | None]:
    """Map each message's id to its parent's.

    Older messages may name no parent, and then follow the previous message. Such a message is a root only if every
    reply in the conversation names its parent.
    """
    is_linked = all(each.parent_message_uuid in messages for each in messages.values() if each.sender == "assistant")
    parents: dict[str, str | None] = {}
    previous = None
    for id, message in messages.items():
        parent = message.parent_message_uuid
        if parent in messages:
            parents[id] = parent
        elif is_linked and (not parent or parent.startswith(_NO_PARENT)):
            parents[id] = None
        else:
            parents[id] = previous
        previous = id
    return parents


def _attachment_notes(attached: list[_Attachment], message: Message, thread: str) -> Iterator[NoteRow]:
    """Yield the attachments' text as notes of their own, so that pasted text is never taken for the user's words."""
    for position, attachment in enumerate(attached):
        content = attachment.extracted_content
        for start in range(0, len(content), validation.MAX_TEXT):
            piece = content[start : start + validation.MAX_TEXT]
            if piece.strip():
                key = f"claude:{digest(thread, str(message.id))}:{position}:{start}"
                about = message.metadata | {"file_name": attachment.file_name}
                note = writing.draft(piece, role="attachment", at=message.at, thread=thread, key=key, metadata=about)
                note.message_id = message.id
                yield note


# Claude's memory: Markdown, in a summary, in one text for each project, and lately in files.

_FRONT_MATTER = re.compile(r"\A[\s\ufeff]*---\s*\n.*?^---[ \t\r]*$", re.DOTALL | re.MULTILINE)
_HEADING = re.compile(r"#+\s+(.+)|\*\*([^*]+)\*\*:?|\*([^*]+)\*")
_BULLET_AND_TAG = re.compile(r"\A(?:[-*+]\s+)?(?:\[(?:stated|observed)\]\s*)?", re.IGNORECASE)
_WIKI_LINK = re.compile(r"\[\[([^\[\]]+)\]\]")
# A paragraph of memory is several statements, and a fact is recalled whole or not at all.
_FACT_TOKENS = 100


class _MemoryFile(_Shape):
    path: str = ""
    content: str = ""
    updated_at: Any = None


class _ClaudeMemory(_Shape):
    account_uuid: str = ""
    conversations_memory: str = ""
    project_memories: Mapping[str, str | None] = {}
    memory_files: tuple[_MemoryFile, ...] = ()


def claude_memory(record: object, order: DateOrder | None) -> Part:
    memory = parse(_ClaudeMemory, record)
    part = Part()

    def add_section(name: str, kind: str, markdown: str, at: datetime | None, topic: str, person: str) -> str:
        section = f"{memory.account_uuid}/{name.lstrip('/')}"
        front_matter = _FRONT_MATTER.match(markdown)
        skipped = len(list(_statements(front_matter[0]))) if front_matter else 0
        positions = Counter({"": skipped})
        for heading, statement in _statements(_FRONT_MATTER.sub("", markdown)):
            text = f"About {person}: {statement}" if person else statement
            # A fact is known by its text, since lines move from one export to the next.
            key = f"claude:{digest(*text.casefold().rstrip('.').split())}"
            about = {"source": "claude", "section": section}
            part.facts.append(given.draft(text, topic=heading or topic, at=at, key=key, metadata=about))
            positions[heading] += 1
            part.positions[key] = digest(f"{memory.account_uuid or None} {kind}{name}", heading), positions[heading]
        return section

    for file in memory.memory_files:
        at, (subject, person) = _time(file.updated_at, order), _subject_and_person(file.path)
        part.sections[add_section(file.path, "file ", file.content, at, subject, person)] = at
    # The files took the place of the undated summaries, so those are older than any file.
    earliest = min(filter(None, part.sections.values()), default=None)
    summarized = earliest and earliest - timedelta(days=1)
    for name, summary in {"conversations": memory.conversations_memory, **memory.project_memories}.items():
        if summary:
            kind = "project " if name in memory.project_memories else ""
            part.sections[add_section(name, kind, summary, summarized, "", "")] = None
    return part


def _subject_and_person(path: str) -> tuple[str, str]:
    """The topic of a memory file, from its path, and for a file under /people/ the person that it is about."""
    _, is_person, name = f"/{path}".casefold().partition("/people/")
    if is_person:
        person = re.sub(r"[-_/]+", " ", name.removesuffix(PurePosixPath(name).suffix)).title()
        return person, person
    return re.sub(r"[-_]+", " ", PurePosixPath(path).stem), ""


def _statements(markdown: str) -> Iterator[tuple[str, str]]:
    """Yield (heading, statement) for each line of Markdown, without its markup. A long line comes in pieces."""
    heading = ""
    for line in map(str.strip, markdown.splitlines()):
        if found := _HEADING.fullmatch(line):
            heading = found[found.lastindex or 0]
            continue
        statement = _WIKI_LINK.sub(r"\1", _BULLET_AND_TAG.sub("", line))
        for piece in map(str.strip, split_by_tokens(statement, _FACT_TOKENS)):
            if any(map(str.isalnum, piece)):
                yield heading, piece


# mem0: a memory is a statement that a model has already extracted, so it is stored as a fact.

_KEPT_AS_METADATA = {"user_id", "agent_id", "app_id", "run_id", "role", "updated_at", "expiration_date"}


class _Mem0Memory(_Shape):
    id: str = ""
    memory: str
    user_id: str | None = None
    agent_id: str | None = None
    app_id: str | None = None
    run_id: str | None = None
    actor_id: str | None = None
    role: str | None = None
    created_at: Any = None
    updated_at: Any = None
    expiration_date: Any = None
    categories: tuple[str, ...] = ()
    metadata: Mapping[str, Any] = {}


def mem0_memory(record: object, order: DateOrder | None) -> Part:
    memory = parse(_Mem0Memory, record)
    expires = _time(memory.expiration_date, order)
    fact = given.draft(
        memory.memory,
        at=_time(memory.created_at or memory.updated_at, order),
        key=f"mem0:{memory.id or digest(memory.memory)}",
        speaker=memory.actor_id,
        expires=expires.date() if expires else None,
        tags=memory.categories,
        metadata={
            "source": "mem0",
            **memory.model_dump(include=_KEPT_AS_METADATA, exclude_none=True),
            **memory.metadata,
        },
    )
    if fact.has_expired(datetime.now(UTC)):
        return Part(left_out=LeftOut(expired=1))  # mem0 no longer shows it either
    return Part(facts=[fact])
