"""The records of Claude's export: conversations, and the memory that Claude wrote about the user."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pydantic import Field

from amem._support import validation
from amem._support.messages import Message
from amem.extraction import given, writing
from amem.storage.facts import FactRow
from amem.storage.rows import NoteRow, digest
from amem.text import chunks
from amem.transfer.accounts.parts import Part, Shape, branch, said, shaped, time_of
from amem.transfer.times import DateOrder

_ROLES = {"human": "user", "user": "user", "assistant": "assistant"}
_NO_PARENT = "00000000-"
_HEADING = re.compile(r"#+\s+(.+)|\*\*([^*]+)\*\*:?|\*([^*]+)\*")
_BULLET = re.compile(r"[-*+]\s+")
# A paragraph of memory is several statements, and a fact is recalled whole or not at all.
_FACT_TOKENS = 100


class _Block(Shape):
    type: str = ""
    text: Any = None


class _Attachment(Shape):
    file_name: str = ""
    extracted_content: str = ""


class _Message(Shape):
    uuid: str = ""
    parent_message_uuid: str = ""
    sender: str
    created_at: Any = None
    text: str = ""
    content: list[_Block] | str = ""
    attachments: list[_Attachment] = Field(default_factory=list)


class _Account(Shape):
    uuid: str | None = None


class _Conversation(Shape):
    uuid: str
    name: str = ""
    created_at: Any = None
    account: _Account = _Account()
    current_leaf_message_uuid: str = ""
    chat_messages: list[_Message] = Field(default_factory=list)


class _MemoryFile(Shape):
    path: str = ""
    content: str = ""


class _Memory(Shape):
    account_uuid: str | None = None
    conversations_memory: str = ""
    project_memories: dict[str, str | None] = Field(default_factory=dict)
    memory_files: list[_MemoryFile] = Field(default_factory=list)


def read(record: object, order: DateOrder | None) -> Part:
    conversation = shaped(_Conversation, record)
    part = Part(user=conversation.account.uuid, thread=validation.name(conversation.uuid, "its uuid"))
    messages = {each.uuid or f"message-{position}": each for position, each in enumerate(conversation.chat_messages)}
    at = time_of(conversation.created_at, order)
    for id in _kept(messages, conversation.current_leaf_message_uuid, order):
        message = messages[id]
        role = _ROLES.get(message.sender.lower())
        if role is None:
            continue
        at = time_of(message.created_at, order) or at
        attached = [each for each in message.attachments if each.extracted_content.strip()]
        text = _text(message)
        if not text.strip():
            text = " ".join(f"[attached: {each.file_name or 'text'}]" for each in attached)
        if text:
            spoken = said(id=id, role=role, text=text, at=at, title=conversation.name, source="claude")
            part.messages.append(spoken)
            part.notes += _attachment_notes(attached, spoken, conversation.uuid)
    return part


def _kept(messages: dict[str, _Message], leaf: str, order: DateOrder | None) -> list[str]:
    """An export lists every edit and retry and does not say which was kept, so that is taken to be the latest."""
    if not any(message.parent_message_uuid in messages for message in messages.values()):
        return list(messages)
    # Older messages may name no parent. Only where every reply names one does a message with none start a branch.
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

    def written(id: str) -> float:
        at = time_of(messages[id].created_at, order)
        return at.timestamp() if at else 0.0

    answered = set(parents.values())
    leaves = [id for id in messages if id not in answered] or list(messages)
    return branch(parents, leaf if leaf in messages else max(reversed(leaves), key=written))


def _text(message: _Message) -> str:
    """Where there are blocks, `text` is empty or has the thinking and the tool calls mixed in."""
    if isinstance(message.content, str) or not message.content:
        return str(message.content or message.text)
    texts = [block.text for block in message.content if block.type in ("text", "voice_note")]
    return "\n\n".join(text for text in texts if isinstance(text, str) and text.strip())


def _attachment_notes(attached: list[_Attachment], message: Message, thread: str) -> Iterator[NoteRow]:
    """Notes of their own, so that a pasted text is never taken for the user's words."""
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


def read_memory(record: object, order: DateOrder | None) -> Part:
    memory = shaped(_Memory, record)
    texts = {"conversations": memory.conversations_memory}
    texts |= {f"project {id}": text or "" for id, text in memory.project_memories.items()}
    texts |= {f"file {each.path or position}": each.content for position, each in enumerate(memory.memory_files)}
    facts = [fact for name, text in texts.items() for fact in _facts(text, f"{memory.account_uuid} {name}")]
    return Part(user=memory.account_uuid, facts=facts)


def _facts(markdown: str, name: str) -> Iterator[FactRow]:
    """A fact is known by its position under its heading, so that a later export corrects it."""
    topic = ""
    seen: Counter[str] = Counter()
    for line in map(str.strip, markdown.splitlines()):
        if heading := _HEADING.fullmatch(line):
            topic = heading[heading.lastindex or 0]
        elif any(map(str.isalnum, line)):
            bullet = _BULLET.match(line)
            text = line[bullet.end() :] if bullet else line
            for piece in map(str.strip, chunks.split(text, _FACT_TOKENS)):
                seen[topic] += 1
                key = f"claude:{digest(name, topic)}:{seen[topic]}"
                if piece:
                    yield given.draft(piece, topic=topic, key=key, metadata={"source": "claude"})
