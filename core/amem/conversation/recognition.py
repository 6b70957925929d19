"""Tells which arriving messages the transcript has already, and which stored ones their sender has abandoned.

Clients resend histories with the same ids, with new ids or with none, and they retry, regenerate and edit. Two clients
can also share a thread, and a history can leave turns out. So a missing turn is never enough to call it abandoned: the
new message must repeat or resemble it. Nothing here writes.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from difflib import SequenceMatcher
from itertools import pairwise, takewhile
from typing import Literal, NamedTuple, TypeAlias

from amem._support.messages import Message, block_text
from amem.storage import transcripts
from amem.storage.rows import MessageRow, digest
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
# An id that is short, or is words and then a number, may be a counter that another chat also uses.
_COUNTER = re.compile(r".{1,15}|\D*[\W_]\d{1,6}")
# After this long, the same words are a new remark, and not another attempt at the old one.
_LONGEST_RETRY_DELAY = timedelta(hours=1)
_LEAST_SIMILARITY_OF_AN_EDIT = 0.75
_CHARACTERS_COMPARED = 250
_DISCARDABLE = (*transcripts.LIVE, "cleared")


@dataclass(slots=True, repr=False)
class Arriving:
    """A message of a batch, with what has been found out about it."""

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
    """The role and fingerprint by which messages are compared when a history is aligned with the transcript."""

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
    """Matches one batch of messages with the thread of this name. A sub-agent shares the ids of its `parent` thread.

    The fork is the last stored message that the batch has before its new ones.
    """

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
        if not self._has_branches or any(self._is_counter(each.message.id) for each in said):
            return []
        new = next((position for position, each in enumerate(said) if each.entry is None), None)
        if new is None:  # a client that resets to its first turn is about to send the second
            return self._other_first_attempts(said, 1) if self._arrival == "whole" else []
        message, fork = said[new].message, self._fork(said[:new])
        if message.delegated or any(each.entry for each in said[new:]):
            return []
        rows = self._rows_after(fork) if fork else self._just_cleared()
        later = [row for row in rows if row.state in _DISCARDABLE]
        if message.role == "user":
            return self._other_first_attempts(said, 2) or self._edited_turn(message, fork, later)
        return _regenerated(message, fork, later) if fork else []

    def _by_id(self, arriving: Sequence[Arriving]) -> None:
        data, with_ids = self._data, [(each, each.message.id) for each in arriving if each.message.id]
        for each, id in with_ids:
            each.id_digest = data.message_digest(self._parent, id)
        known = transcripts.entries_by_id(data, {each.id_digest for each, _ in with_ids if each.id_digest})
        qualified = set()
        for each, id in with_ids:
            entry = known.get(each.id_digest or "")
            is_same = entry is not None and (entry.state == "forgotten" or each.fingerprint in entry.versions)
            if self._is_counter(id) and not is_same:
                each.id_digest = data.message_digest(self._parent, f"{id}:{each.fingerprint}")
                qualified.add(each.id_digest)
        if qualified:
            known |= transcripts.entries_by_id(data, qualified)
        for each, _ in with_ids:
            each.entry = known.get(each.id_digest or "")
            each.is_known_by_id = each.entry is not None

    def _is_counter(self, id: str | None) -> bool:
        """Whether another chat of this thread may use the same id, which then names a message only with its text."""
        return self._holds_many_chats and self._arrival == "resent" and bool(id and _COUNTER.fullmatch(id))

    def _by_text(self, instructions: Sequence[Arriving]) -> None:
        """Match each arriving system message to a stored one that is in force and has the same fingerprint."""
        if instructions:
            current = {entry.versions[-1]: entry for entry in transcripts.instructions(self._data, self._key)}
            for each in instructions:
                each.entry = current.get(each.fingerprint)

    def _by_alignment(self, said: Sequence[Arriving]) -> None:
        """Match the messages that have no known id to stored ones, by their text and their order."""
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
        is_one_turn = self._prefix is None and sum(each.message.role == "user" for each in said) == 1
        if is_one_turn and self._arrival in ("new", "resent") and 0 in matches and said[0].message.at:
            row = self._data.messages.first(seq=stored[matches[0]].seq)
            if row and row.at != said[0].message.at:
                return  # the same exchange, word for word, at another time
        taken = {each.entry.seq for each in said if each.entry}
        for position, found in matches.items():
            if self._is_unsure(said[position]) and stored[found].seq not in taken:
                said[position].entry = stored[found]

    def _find_retries(self, said: Sequence[Arriving]) -> None:
        """Mark a user message that repeats the one just before it. A checkpoint keeps each attempt that failed."""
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
        """Find the stored message, if any, that the first new one sends again under a new id."""
        new = next((position for position, each in enumerate(said) if each.entry is None), None)
        if new is None or said[new].message.role != "user":
            return
        arriving, fork = said[new], self._fork(said[:new])
        # A retry repeats the thread's last message. A regeneration repeats the user's message after the fork.
        rows = self._data.messages.find("-seq", 1, thread=self._key, role__not="system")
        rows += [row for row in self._rows_after(fork) if row.role == "user"][:1] if fork else []
        taken, said_at = {each.entry.seq for each in said if each.entry}, arriving.message.at
        for row in rows:
            is_same = arriving.fingerprint in row.versions and row.body.get("name") in (None, arriving.message.name)
            is_same_time = said_at == row.at if said_at else _is_recent(row, None)
            if is_same and is_same_time and row.seq not in taken and row.state not in ("cleared", "discarded"):
                arriving.entry, arriving.is_resent = transcripts.entry_of(row), True
                return

    def _is_unsure(self, each: Arriving) -> bool:
        """Whether the message may be stored although no id says so."""
        return each.entry is None and (each.id_digest is None or self._arrival in ("resent", "whole"))

    def _ids_suffice(self, said: Sequence[Arriving]) -> bool:
        """Whether an unknown id proves a message new. It does in a single turn, or if the first id is known."""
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

    def _edited_turn(self, message: Message, fork: Entry | None, later: Sequence[MessageRow]) -> list[MessageRow]:
        """The stored turn that `message` edits or repeats, if any. Later turns stay, since they were really said."""
        old = next((row for row in later if row.role == "user"), None)
        if old is None or old.body.get("name") != message.name:
            return []
        turn = [row for row in later if row.turn == old.turn]
        is_last = all(row.turn <= old.turn for row in later)
        is_repeat = fingerprint(message) in old.versions
        if fork is None and self._data.messages.first(thread=self._key, state__in=transcripts.LIVE) is None:
            # After a reset to nothing this may be a new chat, so only the same message, sent again soon, replaces.
            return turn if is_repeat and is_last and _is_recent(old, message.at) else []
        if self._holds_many_chats and not (is_last and _is_recent(old, message.at)):
            return []
        # A message that never got its reply stays: the user may have gone on to a second one.
        is_edit = bool(_final_replies(turn)) and _resembles(old.as_message().text, message.text)
        is_replaced = is_last if is_repeat else is_edit
        return turn if is_replaced and not self._may_be_another_clients(old) else []

    def _may_be_another_clients(self, row: MessageRow) -> bool:
        """Whether this user message opened a history of its own, or came while the thread had two histories."""
        if row.state == "cleared" or self._arrival == "whole":
            return False  # a reset speaks for the whole thread
        openings = self._data.messages.find("-seq", 2, thread=self._key, opens_history=True, state__in=transcripts.LIVE)
        return row.opens_history or (len(openings) == 2 and _is_recent(openings[1], row.at))

    def _other_first_attempts(self, said: Sequence[Arriving], turns: int) -> list[MessageRow]:
        """If the history has this many turns, the other attempts at its first turn.

        Sent alone, an attempt looks like the next message of a client that sends only the newest. Once a history goes
        on from one attempt, the others are known to be abandoned.
        """
        prefix, messages = self._prefix, self._data.messages
        head = prefix.first if prefix else next((each.entry for each in said), None)
        asked = (prefix.user_messages if prefix else 0) + sum(each.message.role == "user" for each in said)
        if head is None or asked != turns:
            return []
        latest = messages.find("-seq", _MOST_RESTARTS, thread=self._key, role="user", state__not="discarded")
        kept = next((row for row in latest if row.seq == head.seq), None)
        if kept is None:
            return []

        def is_attempt(row: MessageRow) -> bool:
            is_edit = not self._holds_many_chats and _resembles(row.as_message().text, kept.as_message().text)
            is_alike = row.versions[:1] == kept.versions[:1] or is_edit
            return row.opens_history and is_alike and _is_recent(row, kept.at)

        attempts = [row.seq for row in takewhile(is_attempt, latest)]
        if kept.seq not in attempts:
            return []
        others = [seq for seq in attempts if seq != kept.seq and transcripts.is_answered(self._data, self._key, seq)]
        return messages.find("seq", thread=self._key, turn__in=others, state__in=_DISCARDABLE)


def _regenerated(reply: Message, fork: Entry, later: Sequence[MessageRow]) -> list[MessageRow]:
    """The stored messages that `reply` regenerates: the rest of the fork's turn, if the same speaker finished it."""
    if any(row.turn != fork.turn for row in later):
        return []  # the user went on from that reply, so it was not discarded
    return list(later) if any(each.name == reply.name for each in _final_replies(later)) else []


def _final_replies(rows: Sequence[MessageRow]) -> list[Message]:
    return [each for each in map(MessageRow.as_message, rows) if each.is_final_reply and not each.delegated]


def _is_recent(row: MessageRow, at: datetime | None) -> bool:
    """Whether the stored message was said within the retry delay of `at`, or with None, of now."""
    return abs((at or datetime.now(UTC)) - row.at) < _LONGEST_RETRY_DELAY


def _resembles(old: str, new: str) -> bool:
    """Whether `new` reads as an edit of `old`: it adds to its end, or changes little."""
    if not old.strip():
        return False  # two pictures without text are not alike
    matcher = SequenceMatcher(None, _ends(old), _ends(new), autojunk=False)
    return new.startswith(old) or matcher.ratio() >= _LEAST_SIMILARITY_OF_AN_EDIT


def _ends(text: str) -> str:
    """The start and end of a long text. Both are compared, since different messages may open with the same template."""
    return text if len(text) <= 2 * _CHARACTERS_COMPARED else text[:_CHARACTERS_COMPARED] + text[-_CHARACTERS_COMPARED:]


def _mark(entry: Entry) -> _Mark:
    """The mark of a stored message's first version, since that is the one that a client resends."""
    return _Mark(entry.role, entry.versions[0] if entry.versions else None)


def _align(stored: Sequence[_Mark], incoming: Sequence[_Mark], *, is_whole_history: bool) -> dict[int, int]:
    """For each incoming message that the transcript already has, its position there.

    Content alone proves nothing, since people repeat themselves. Messages are the same only in a run that continues
    the transcript's end, or in a history of several turns whose order the transcript shares.
    """
    continued = _overlap_with_end(stored, incoming)
    if not is_whole_history and sum(mark.role == "user" for mark in incoming) < 2:
        return continued
    retraced = _retrace_latest(stored, incoming)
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


def _retrace_latest(stored: Sequence[_Mark], incoming: Sequence[_Mark]) -> dict[int, int]:
    """Run `_retrace` from each likely start, and return the alignment that matches most of the earlier turns.

    A tie goes to the latest start, since a history may be only a tail.
    """
    earlier = _newest_turn(incoming) or len(incoming)
    starts = [at for at, mark in enumerate(stored) if at and mark == incoming[0]][-_MOST_RESTARTS:]
    matches = (_retrace(stored, incoming, start) for start in (*reversed(starts), 0))
    return max(matches, key=lambda matched: sum(index < earlier for index in matched))


def _newest_turn(incoming: Sequence[_Mark]) -> int:
    return max((index for index, mark in enumerate(incoming) if mark.role == "user"), default=0)


def _retrace(stored: Sequence[_Mark], incoming: Sequence[_Mark], cursor: int = 0) -> dict[int, int]:
    """Match incoming messages to stored ones in order, and return the stored position of each by its index.

    It skips the tool traffic and branches that the client dropped.
    """
    positions: dict[_Mark, list[int]] = {}
    for at, mark in enumerate(stored):
        positions.setdefault(mark, []).append(at)

    def next_at(mark: _Mark, start: int) -> int | None:
        candidates = positions.get(mark, [])
        found = bisect_left(candidates, start)
        return candidates[found] if found < len(candidates) else None

    newest_turn = _newest_turn(incoming)
    matched: dict[int, int] = {}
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
