"""Tells which arriving messages the transcript has already, and which stored ones their sender has abandoned.

Clients resend histories with the same ids, with new ids or with none, and they retry, regenerate and edit. Nothing
here writes.
"""

import json
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

from amem._support.messages import Message, block_text
from amem.storage import transcripts
from amem.storage.rows import MessageRow, State, digest
from amem.storage.scoped import ScopeData
from amem.storage.transcripts import TOMBSTONED, Entry

#: How messages arrive. "imported": a record of the past, in which every message counts. "new": ids are taken at their
#: word. "resent": a framework's history, whose ids may have been made afresh. "whole": the entire conversation.
Arrival: TypeAlias = Literal["imported", "new", "resent", "whole"]

# The transcript also holds tool traffic and branches that a client drops, so more of it is compared than arrives.
_STORED_PER_ARRIVING = 4
_LEAST_COMPARED = 500
# These bound the work on a history of many equal, or many unknown, messages.
_MOST_OVERLAPS_TRIED = 200
_MOST_LOOKED_AHEAD = 50
_MOST_RESTARTS = 10
# An id shorter than this may be a counter, which another chat also uses.
_SHORTEST_UNIQUE_ID = 16
_LONGEST_RETRY_DELAY = timedelta(hours=1)
_LEAST_SIMILARITY_OF_AN_EDIT = 0.75
_CHARACTERS_COMPARED = 500


@dataclass(slots=True, repr=False)
class Arriving:
    message: Message
    fingerprint: str
    id_digest: str | None = None
    #: The stored message that this one is.
    entry: Entry | None = None
    #: Whether `entry` was found by the id, so that other text is an edit of it.
    is_known_by_id: bool = False
    #: The user sent this unanswered message again under a new id, which the stored one should take.
    is_resent: bool = False
    #: The identical user message just before it, if this one is a retry.
    retries: "Arriving | None" = None


@dataclass(frozen=True, kw_only=True)
class Prefix:
    """The start of a history, which this process has recorded before and does not look at again."""

    first: Entry
    last: Entry
    #: The entry of its last user message.
    request: Entry | None
    #: Its last message, if that is the user's.
    unanswered: Message | None
    user_messages: int
    #: Whether the client gave it the same ids as before.
    has_stable_ids: bool


class _Mark(NamedTuple):
    role: str
    #: None for a forgotten message, of which only the role and the position are left.
    fingerprint: str | None


def fingerprint(message: Message) -> str:
    """A hash of what a message says. Clients that resend a reply leave out its reasoning, so that does not count."""
    role = "user" if message.delegated else message.role  # as it comes back in a framework's history
    has_blocks = isinstance(message.content, list) and role != "assistant"
    attachments = [block for block in message.content if block_text(block) is None] if has_blocks else []
    calls = [[call["id"], call["name"], call["args"]] for call in message.tool_calls]
    rest = json.dumps([attachments, calls], default=str) if attachments or calls else ""
    return digest(role, message.text, message.tool_call_id or "", rest)[:20]


class Recognizer:
    """Serves one batch of messages for the thread of this name. A sub-agent's ids are those of its `parent` thread."""

    def __init__(self, data: ScopeData, thread: str, parent: str, arrival: Arrival, prefix: Prefix | None) -> None:
        self._data = data
        self._key = digest(thread)
        self._parent = parent
        self._arrival = arrival
        self._prefix = prefix
        self._holds_many_chats = transcripts.holds_many_chats(parent)
        self._has_branches = arrival != "imported" and thread == parent
        self._later: dict[int, list[MessageRow]] = {}

    def recognize(self, messages: Sequence[Message]) -> list[Arriving]:
        arriving = [Arriving(message, fingerprint(message)) for message in messages]
        self._by_id(arriving)
        self._by_text([each for each in arriving if each.message.role == "system" and self._is_unsure(each)])
        said = [each for each in arriving if each.message.role != "system"]
        if self._arrival != "imported":
            self._find_retries(said)
        said = [each for each in said if each.retries is None and each.entry is not TOMBSTONED]
        if any(map(self._is_unsure, said)) and not self._ids_suffice(said):
            self._by_alignment(said)
        if self._arrival != "imported":
            self._find_resent(said)
        return arriving

    def abandoned(self, arriving: Sequence[Arriving]) -> list[MessageRow]:
        """The stored messages that the new ones replace: a regenerated reply, or a turn that was edited and resent."""
        said = [each for each in arriving if each.message.role != "system" and each.retries is None]
        new = next((position for position, each in enumerate(said) if each.entry is None), None)
        if not self._has_branches or (new is not None and any(each.entry for each in said[new:])):
            return []
        if new is None:  # a reset to the first turn comes just before the second
            return self._restarted(said, 1, ("cleared",)) if self._arrival == "whole" else []
        message, fork = said[new].message, self._fork(said[:new])
        if message.delegated:
            return []
        rows = self._rows_after(fork) if fork else self._just_cleared()
        later = [row for row in rows if row.state in (*transcripts.LIVE, "cleared")]
        if message.role == "user":
            return self._restarted(said, 2, transcripts.LIVE) + self._edited_turns(message, fork, later)
        return self._regenerated(message, fork, later) if fork else []

    def _by_id(self, arriving: Sequence[Arriving]) -> None:
        data, with_ids = self._data, [(each, each.message.id) for each in arriving if each.message.id]
        for each, id in with_ids:
            each.id_digest = data.message_digest(self._parent, id)
        known = transcripts.entries_by_id(data, {each.id_digest for each, _ in with_ids if each.id_digest})
        if self._holds_many_chats and self._arrival == "resent":
            # Each chat may count its messages from 0, so here a short id names a message only together with its text.
            qualified = set()
            for each, id in with_ids:
                entry = known.get(each.id_digest or "")
                is_same = entry is not None and (entry.state == "forgotten" or each.fingerprint in entry.versions)
                if len(id) < _SHORTEST_UNIQUE_ID and not is_same:
                    each.id_digest = data.message_digest(self._parent, f"{id}:{each.fingerprint}")
                    qualified.add(each.id_digest)
            known |= transcripts.entries_by_id(data, qualified)
        for each, _ in with_ids:
            each.entry = known.get(each.id_digest or "")
            each.is_known_by_id = each.entry is not None

    def _by_text(self, instructions: Sequence[Arriving]) -> None:
        """A system message is a stored one if it says the same as one that is in force."""
        if instructions:
            current = {entry.versions[-1]: entry for entry in transcripts.instructions(self._data, self._key)}
            for each in instructions:
                each.entry = current.get(each.fingerprint)

    def _by_alignment(self, said: Sequence[Arriving]) -> None:
        limit = max(_STORED_PER_ARRIVING * len(said), _LEAST_COMPARED)
        stored = transcripts.latest_entries(self._data, self._key, limit, self._prefix.last.seq if self._prefix else 0)
        if self._arrival != "whole":
            stored = [entry for entry in stored if entry.state != "cleared"]
        marks = [_mark(each.entry) if each.entry else _Mark(each.message.role, each.fingerprint) for each in said]
        stored_marks = list(map(_mark, stored))
        if self._prefix:
            matches = _retrace(stored_marks, marks)
        else:
            matches = _align(stored_marks, marks, is_whole_history=self._arrival == "whole")
        taken = {each.entry.seq for each in said if each.entry}
        for position, found in matches.items():
            if self._is_unsure(said[position]) and stored[found].seq not in taken:
                said[position].entry = stored[found]

    def _find_retries(self, said: Sequence[Arriving]) -> None:
        """A checkpoint keeps each attempt at a message whose model call failed."""
        prefix = self._prefix
        before = []
        if prefix and prefix.unanswered:
            before = [Arriving(prefix.unanswered, fingerprint(prefix.unanswered), entry=prefix.last)]
        for previous, each in pairwise([*before, *said]):
            first, second = previous.message, each.message
            is_same = (previous.fingerprint, first.name, first.at) == (each.fingerprint, second.name, second.at)
            if is_same and second.role == "user" and each.entry is None:
                each.retries = previous.retries or previous

    def _find_resent(self, said: Sequence[Arriving]) -> None:
        """The first new message may be a stored one that the client has dropped, and sends again under a new id."""
        new = next((position for position, each in enumerate(said) if each.entry is None), None)
        if new is None or said[new].message.role != "user":
            return
        arriving, fork = said[new], self._fork(said[:new])
        if fork:
            row = next((each for each in self._rows_after(fork) if each.role == "user"), None)
        else:
            row = self._data.messages.first("-seq", thread=self._key, role__not="system")
        if row is None or row.state in ("cleared", "discarded") or arriving.fingerprint not in row.versions:
            return
        said_at = arriving.message.at
        is_recent = said_at == row.at if said_at else datetime.now(UTC) - row.at < _LONGEST_RETRY_DELAY
        is_taken = any(each.entry and each.entry.seq == row.seq for each in said)
        if is_recent and not is_taken and row.body.get("name") in (None, arriving.message.name):
            arriving.entry = transcripts.entry_of(row)
            arriving.is_resent = True

    def _is_unsure(self, each: Arriving) -> bool:
        return each.entry is None and (each.id_digest is None or self._arrival in ("resent", "whole"))

    def _ids_suffice(self, said: Sequence[Arriving]) -> bool:
        """New ids on a single turn mean a new turn, and ids that are known from the start can be relied on."""
        if self._arrival == "whole" or any(each.id_digest is None for each in said):
            return False
        if self._prefix:
            return self._prefix.has_stable_ids
        return said[0].entry is not None or sum(each.message.role == "user" for each in said) < 2

    def _fork(self, known: Sequence[Arriving]) -> Entry | None:
        """The last stored message that the history has before its new ones."""
        entries = [self._prefix and self._prefix.last, *(each.entry for each in known)]
        return max((entry for entry in entries if entry and entry.seq), key=lambda entry: entry.seq, default=None)

    def _rows_after(self, fork: Entry) -> list[MessageRow]:
        if fork.seq not in self._later:
            rows = self._data.messages.find("seq", _LEAST_COMPARED, thread=self._key, seq__above=fork.seq)
            self._later[fork.seq] = [row for row in rows if row.role != "system" and row.state != "discarded"]
        return self._later[fork.seq]

    def _just_cleared(self) -> list[MessageRow]:
        """The end of the conversation, if a reset has set it aside and nothing has been said since."""
        messages, key = self._data.messages, self._key
        last = next(iter(transcripts.latest_entries(self._data, key, 1)), None)
        if last is None or last.state != "cleared":
            return []
        live = messages.first("-seq", thread=key, state__in=transcripts.LIVE, role__not="system")
        return messages.find("seq", _LEAST_COMPARED, thread=key, state="cleared", seq__above=live.seq if live else 0)

    def _regenerated(self, reply: Message, fork: Entry, later: Sequence[MessageRow]) -> list[MessageRow]:
        """The rest of the fork's turn, if the same speaker had finished it."""
        rest = [row for row in later if row.turn == fork.turn]
        if len(rest) < len(later):
            return []  # the user went on from that reply, so it was not discarded
        return rest if any(each.name == reply.name for each in _final_replies(rest)) else []

    def _edited_turns(self, message: Message, fork: Entry | None, later: Sequence[MessageRow]) -> list[MessageRow]:
        """The turn that `message` takes the place of. One that never got its reply stays, since it was really said."""
        old = next((row for row in later if row.role == "user"), None)
        if old is None or old.body.get("name") != message.name:
            return []
        turn = [row for row in later if row.turn == old.turn]
        from_there = [row for row in later if row.turn >= old.turn]
        is_only_turn = len(turn) == len(from_there)
        if fingerprint(message) in old.versions:
            return turn if fork or is_only_turn else []
        was_reset = fork is None and self._data.messages.first(thread=self._key, state__in=transcripts.LIVE) is None
        if was_reset or not _final_replies(turn):
            return []
        if _resembles(message.text, old.as_message().text):
            return turn if self._holds_many_chats else from_there
        return turn if is_only_turn and old.state != "cleared" and not self._holds_many_chats else []

    def _restarted(self, said: Sequence[Arriving], turns: int, states: tuple[State, ...]) -> list[MessageRow]:
        """Earlier attempts, in these states, at the first turn of a history of this many turns.

        Sent alone, an attempt looks like the next message of a client that sends only the newest. Once a history goes
        on from one attempt, the others are known to be abandoned.
        """
        prefix = self._prefix
        head = prefix.first if prefix else next((each.entry for each in said), None)
        asked = (prefix.user_messages if prefix else 0) + sum(each.message.role == "user" for each in said)
        if head is None or asked != turns:
            return []
        messages, attempts = self._data.messages, []
        rows = messages.find("-seq", _MOST_RESTARTS, thread=self._key, role="user", seq__below=head.seq + 1)
        for row in rows if rows and rows[0].seq == head.seq else []:
            is_edit = not self._holds_many_chats and _resembles(row.as_message().text, rows[0].as_message().text)
            is_alike = row.versions[:1] == head.versions[:1] or is_edit
            if not (row.opens_history and is_alike and (row.state in states or row.seq == head.seq)):
                break
            attempts.append(row.seq)
        answered = [seq for seq in attempts[1:] if transcripts.is_answered(self._data, self._key, seq)]
        found = messages.find("seq", thread=self._key, turn__in=answered)
        return [row for row in found if row.state in states]


def _final_replies(rows: Sequence[MessageRow]) -> list[Message]:
    return [each for each in map(MessageRow.as_message, rows) if each.is_final_reply and not each.delegated]


def _resembles(first: str, second: str) -> bool:
    matcher = SequenceMatcher(None, first[:_CHARACTERS_COMPARED], second[:_CHARACTERS_COMPARED], autojunk=False)
    return matcher.ratio() >= _LEAST_SIMILARITY_OF_AN_EDIT


def _mark(entry: Entry) -> _Mark:
    """A client resends a message as it first was."""
    return _Mark(entry.role, entry.versions[0] if entry.versions else None)


def _align(stored: Sequence[_Mark], incoming: Sequence[_Mark], *, is_whole_history: bool) -> dict[int, int]:
    """For each incoming message that the transcript already has, its position there.

    Content alone proves nothing, since people repeat themselves. Messages are the same only in a run that continues
    the transcript's end, or in a history of several turns whose order the transcript shares.
    """
    continued = _overlap_with_end(stored, incoming)
    if not is_whole_history and sum(mark.role == "user" for mark in incoming) < 2:
        return continued
    retraced = _retrace(stored, incoming)
    recognized = any(stored[position].fingerprint for position in retraced.values())
    only_forgotten = all(mark.fingerprint is None for mark in stored)
    opening = range(min(1 if is_whole_history else 2, len(incoming)))
    is_anchored = all(index in retraced for index in opening) and (recognized or only_forgotten)
    return retraced if is_anchored and (not continued or len(retraced) > len(continued) + 1) else continued


def _overlap_with_end(stored: Sequence[_Mark], incoming: Sequence[_Mark]) -> dict[int, int]:
    if len(incoming) < 2:
        return {}  # a lone message is no history: a second "yes" is a second "yes"
    kept = [position for position, mark in enumerate(stored) if mark.fingerprint][-len(incoming) :]
    starts = [start for start, position in enumerate(kept) if stored[position] == incoming[0]]
    for start in starts[:_MOST_OVERLAPS_TRIED]:
        if all(stored[position] == mark for position, mark in zip(kept[start:], incoming, strict=False)):
            return dict(enumerate(kept[start:]))
    return {}


def _retrace(stored: Sequence[_Mark], incoming: Sequence[_Mark]) -> dict[int, int]:
    """Follow the incoming messages through the transcript, past tool traffic and branches that the client dropped."""
    positions: dict[_Mark, list[int]] = {}
    for at, mark in enumerate(stored):
        positions.setdefault(mark, []).append(at)

    def next_at(mark: _Mark, start: int) -> int | None:
        candidates = positions.get(mark, [])
        found = bisect_left(candidates, start)
        return candidates[found] if found < len(candidates) else None

    newest_turn = max((index for index, mark in enumerate(incoming) if mark.role == "user"), default=0)
    matched: dict[int, int] = {}
    cursor = 0
    for index, mark in enumerate(incoming):
        position = next_at(mark, cursor)
        if position is None and index < newest_turn:
            # It may be a forgotten one, if a placeholder stands before the next message that is recognized.
            later = (next_at(other, cursor) for other in incoming[index + 1 : index + _MOST_LOOKED_AHEAD])
            bound = next((found for found in later if found is not None), len(stored))
            position = next_at(_Mark(mark.role, None), cursor)
            position = position if position is not None and position < bound else None
        if position is not None:
            matched[index], cursor = position, position + 1
        elif index >= newest_turn:
            break
    return matched
