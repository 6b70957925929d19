"""Recognizes a history that a client sends again without ids, or with new ones."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

# These bound the work on a history of many equal, or many unknown, messages.
_MOST_OVERLAPS_TRIED = 200
_MOST_LOOKED_AHEAD = 50


class Mark(NamedTuple):
    role: str
    #: None in the transcript for a forgotten message, of which only the role and the position are left.
    fingerprint: str | None


def align(stored: Sequence[Mark], incoming: Sequence[Mark], *, is_whole_history: bool) -> dict[int, int]:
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
    is_anchored = all(index in retraced for index in range(min(2, len(incoming)))) and (recognized or only_forgotten)
    return retraced if is_anchored and (not continued or len(retraced) > len(continued) + 1) else continued


def _overlap_with_end(stored: Sequence[Mark], incoming: Sequence[Mark]) -> dict[int, int]:
    if len(incoming) < 2:
        return {}  # a lone message is no history: a second "yes" is a second "yes"
    kept = [position for position, mark in enumerate(stored) if mark.fingerprint][-len(incoming) :]
    starts = [start for start, position in enumerate(kept) if stored[position] == incoming[0]]
    for start in starts[:_MOST_OVERLAPS_TRIED]:
        if all(stored[position] == mark for position, mark in zip(kept[start:], incoming, strict=False)):
            return dict(enumerate(kept[start:]))
    return {}


def _retrace(stored: Sequence[Mark], incoming: Sequence[Mark]) -> dict[int, int]:
    """Follow the incoming messages through the transcript, past tool traffic and branches that the client dropped."""
    positions: dict[Mark, list[int]] = {}
    for at, mark in enumerate(stored):
        positions.setdefault(mark, []).append(at)

    def next_at(mark: Mark, start: int) -> int | None:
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
            position = next_at(Mark(mark.role, None), cursor)
            position = position if position is not None and position < bound else None
        if position is not None:
            matched[index], cursor = position, position + 1
        elif index >= newest_turn:
            break
    return matched
