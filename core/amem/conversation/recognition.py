"""Tells which of the messages that arrive are in the transcript already, though their ids are unknown."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from amem.conversation.alignment import Mark, align
from amem.storage import transcripts
from amem.storage.scoped import ScopeData
from amem.storage.transcripts import TOMBSTONED, Entry

#: "new": ids are taken at their word. "resent": a framework's history, whose ids may have been made afresh. "whole":
#: the caller's statement of the entire conversation.
Arrival: TypeAlias = Literal["new", "resent", "whole"]

# The transcript also holds tool traffic and branches that a client drops, so more of it is compared than arrives.
_STORED_PER_ARRIVING = 4
_LEAST_COMPARED = 500


class Arriving(NamedTuple):
    role: str
    fingerprint: str
    id_digest: str | None
    #: What the transcript has under its id.
    known: Entry | None


def recognize(data: ScopeData, thread: str, arriving: Mapping[int, Arriving], arrival: Arrival) -> dict[int, Entry]:
    """By position, the stored messages that unknown ones repeat."""
    unsure = {
        position: each
        for position, each in arriving.items()
        if each.known is None and (each.id_digest is None or arrival != "new")
    }
    recognized = _instructions(data, thread, unsure)
    said = {
        position: each for position, each in arriving.items() if each.role != "system" and each.known is not TOMBSTONED
    }
    if unsure.keys().isdisjoint(said) or _ids_suffice(list(said.values()), arrival):
        return recognized
    stored = transcripts.latest_entries(data, thread, max(_STORED_PER_ARRIVING * len(said), _LEAST_COMPARED))
    if arrival != "whole":
        stored = [entry for entry in stored if entry.state != "cleared"]
    marks = [_mark(each.known) if each.known else Mark(each.role, each.fingerprint) for each in said.values()]
    matches = align([_mark(entry) for entry in stored], marks, is_whole_history=arrival == "whole")
    taken = {each.known.seq for each in arriving.values() if each.known}
    for order, position in enumerate(said):
        if order in matches and position in unsure and stored[matches[order]].seq not in taken:
            recognized[position] = stored[matches[order]]
    return recognized


def _instructions(data: ScopeData, thread: str, unsure: Mapping[int, Arriving]) -> dict[int, Entry]:
    """A system message is the same if it says the same as a current one."""
    fingerprints = {position: each.fingerprint for position, each in unsure.items() if each.role == "system"}
    if not fingerprints:
        return {}
    current = {entry.versions[-1]: entry for entry in transcripts.instructions(data, thread)}
    return {position: current[each] for position, each in fingerprints.items() if each in current}


def _ids_suffice(said: list[Arriving], arrival: Arrival) -> bool:
    """New ids on a single turn mean a new turn, and ids that are known from the start can be relied on."""
    if arrival == "whole" or any(each.id_digest is None for each in said):
        return False
    return said[0].known is not None or sum(each.role == "user" for each in said) < 2


def _mark(entry: Entry) -> Mark:
    """A client resends a message as it first was. Of a forgotten one, only the role is left."""
    return Mark(entry.role, entry.versions[0] if entry.versions else None)
