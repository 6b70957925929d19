"""Takes messages into one thread: prepares them, writes them in one transaction, and embeds their notes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from amem._support.messages import BeforeStore, Message
from amem.conversation import histories, transcript
from amem.conversation.address import Address
from amem.conversation.context import Options
from amem.conversation.recognition import Arrival
from amem.conversation.thinking import HeldPrompts
from amem.conversation.transcript import Recorded
from amem.extraction import graph
from amem.extraction.writing import NoteWriter, Replaced
from amem.storage import transcripts
from amem.storage.rows import NoteRow
from amem.storage.scoped import ScopeData

# Embedding more than this would make the reply wait, so the worker does it.
_MOST_CHARACTERS_EMBEDDED_AT_ONCE = 20_000

logger = logging.getLogger("amem")


@dataclass(frozen=True, repr=False)
class Intake:
    address: Address
    options: Options
    writer: NoteWriter
    before_store: BeforeStore | None
    held_prompts: HeldPrompts

    def record(self, messages: Sequence[Message], arrival: Arrival) -> Recorded:
        whole = self._prepared(messages)
        prepared = [_keepable(message) for message in whole] if arrival == "resent" else whole
        with self.address.transcript.write(self.address.scope) as data:
            recorded = self._write(data, prepared, arrival)
        if not self.address.is_stored:
            self._drop_copies(prepared, recorded)
        if any(whole[position] is not prepared[position] for position in histories.newly_stored(recorded)):
            logger.warning("Part of a message is too large or is not JSON, and is left out of the memory")
        if messages and messages[-1].is_final_reply:
            self.held_prompts.release(self.address.identity)
        self._embed(recorded)
        return recorded

    def reset(self, messages: Sequence[Message]) -> None:
        """Make these messages the whole conversation."""
        prepared = self._prepared(messages)
        with self.address.transcript.write(self.address.scope) as data:
            recorded = self._write(data, prepared, "whole")
            histories.keep_only(data, self.address.key, recorded.entries, self.options.meter.count)
            if not self.address.is_stored:
                cleared = [row.seq for row in transcripts.in_state(data, self.address.key, "cleared")]
                self._drop(data, data.notes.find(message__in=cleared))
                self._drop(data, data.notes.find(turn__in=cleared))  # those of its sub-agents
        self.held_prompts.release(self.address.identity)
        self._embed(recorded)

    def _prepared(self, messages: Sequence[Message]) -> list[Message | None]:
        if delegation := self.address.delegation:
            messages = [_of_sub_agent(message, delegation.agent) for message in messages]
        return transcript.storable(self.before_store if self.address.is_stored else None, messages)

    def _write(self, data: ScopeData, prepared: Sequence[Message | None], arrival: Arrival) -> Recorded:
        return transcript.record(
            self.writer,
            data,
            self.address.thread,
            prepared,
            arrival=arrival,
            tool_notes=self.options.tool_notes,
            timezone=self.options.timezone,
            parent=self.address.parent,
        )

    def _drop_copies(self, messages: Sequence[Message | None], recorded: Recorded) -> None:
        """A temporary chat may go on from a stored one. Its notes of that part would escape edits and forgetting."""
        address = self.address
        with address.store.read(address.scope) as data:
            known = histories.entries_in(data, address.parent, messages)
        copies = [entry.seq for position in known if (entry := recorded.entries[position])]
        if copies:
            with address.transcript.write(address.scope) as data:
                self._drop(data, data.notes.find(message__in=copies))

    def _drop(self, data: ScopeData, notes: Sequence[NoteRow]) -> None:
        graph.remove(data, notes)
        self.writer.withdraw(data, Replaced(notes=notes))

    def _embed(self, recorded: Recorded) -> None:
        if self.address.is_stored:
            short = [note for note in recorded.notes if len(note.content) <= _MOST_CHARACTERS_EMBEDDED_AT_ONCE]
            self.writer.vectors.embed_or_queue(self.address.scope, short)


def _of_sub_agent(message: Message, agent: str) -> Message:
    if message.role == "user":
        return message.model_copy(update={"delegated": True})
    if message.role == "assistant" and not message.delegated:
        return message.model_copy(update={"name": message.name or agent})
    return message


def _keepable(message: Message | None) -> Message | None:
    kept = message and message.keepable()
    return None if kept is None or kept.transient else kept
