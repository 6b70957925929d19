"""Puts notes in order within their conversations, and divides these into sessions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from amem._support.ports import Mask, Positions

NONE = -1
# A user who returns to a thread after this many seconds has usually come for something else.
LONGEST_PAUSE = 3600
# A thread that never pauses is cut into stretches of about the length of one task.
_MOST_TURNS = 20
_TURNS_PER_STRETCH = 5


@dataclass(frozen=True)
class Chains:
    """For each of `rows`: the spoken notes before and after it, and the first row of its session."""

    rows: Positions
    before: Positions
    after: Positions
    session: Positions


def chain(
    rows: Positions, run: NDArray[np.int64], moment: NDArray[np.float64], from_user: Mask, spoken: Mask
) -> Chains:
    """The other arguments have a value for each of `rows`. A run is one thread's notes of one day, all of them."""
    order = np.lexsort((rows, moment, run))
    rows, run, moment = rows[order], run[order], moment[order]
    from_user, spoken = from_user[order], spoken[order]
    positions = np.arange(len(rows))
    starts_run = np.diff(run, prepend=run[0] - 1) != 0
    run_number = np.cumsum(starts_run)

    def within_run(others: Positions) -> Positions:
        others = others.clip(0, len(rows) - 1)
        is_neighbor = (run_number[others] == run_number) & spoken[others] & (others != positions)
        return np.where(is_neighbor, rows[others], NONE)

    last_spoken = np.maximum.accumulate(np.where(spoken, positions, 0))
    next_spoken = np.minimum.accumulate(np.where(spoken, positions, len(rows) - 1)[::-1])[::-1]
    before = within_run(np.concatenate([[0], last_spoken[:-1]]))
    after = within_run(np.concatenate([next_spoken[1:], [len(rows) - 1]]))

    starts = starts_run | (from_user & (np.diff(moment, prepend=moment[0]) > LONGEST_PAUSE))
    number = np.cumsum(starts) - 1
    turns_so_far: Positions = np.cumsum(from_user) - from_user
    turn = turns_so_far - turns_so_far[starts][number]
    turns = np.bincount(number, from_user)[number]
    starts |= (turns > _MOST_TURNS) & from_user & (turn > 0) & (turn % _TURNS_PER_STRETCH == 0)
    return Chains(rows, before, after, rows[starts][np.cumsum(starts) - 1])
