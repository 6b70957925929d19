"""Lays out any choice of a conversation's turns as `recall` would, so that every row pays the same per turn."""

from collections.abc import Iterable, Sequence
from datetime import date
from functools import cached_property
from itertools import groupby

from amem.retrieval import rendering
from amem.storage.rows import NoteRow
from amem.text.dates import spelled_day
from amem.text.tokens import count_tokens
from amem.types import Note, Recall


class Transcript:
    """Turns are known by their positions in `notes`, which are in time order."""

    def __init__(self, notes: Sequence[Note]) -> None:
        self.notes = sorted(notes, key=lambda note: note.at)
        self.positions = {note.id: position for position, note in enumerate(self.notes)}
        self._days = [note.at.date() for note in self.notes]

    @cached_property
    def lines(self) -> list[str]:
        return [_line(note) for note in self.notes]

    @cached_property
    def _line_tokens(self) -> list[int]:
        return [count_tokens(line) for line in self.lines]

    @cached_property
    def _heading_tokens(self) -> dict[date, int]:
        return {day: count_tokens(f"{spelled_day(day)}:\n") for day in set(self._days)}

    def show(self, positions: Iterable[int], preamble: str = "") -> Recall:
        ordered = sorted(set(positions))
        text = preamble + self._under_headings(ordered)
        return Recall(text, [self.notes[each] for each in ordered], count_tokens(text))

    def _under_headings(self, ordered: list[int]) -> str:
        parts = []
        for day, positions in groupby(ordered, key=self._days.__getitem__):
            parts += [f"{spelled_day(day)}:\n", *(self.lines[each] for each in positions)]
        return "".join(parts).removesuffix("\n")

    def fitting(self, best_first: Iterable[int], budget: int, *, skip: bool = True) -> list[int]:
        """The turns that fit. One that is too long is skipped, or without `skip` ends the choice."""
        taken: dict[int, None] = {}
        paid_days: set[date] = set()
        for position in best_first:
            day = self._days[position]
            cost = self._line_tokens[position] + (0 if day in paid_days else self._heading_tokens[day])
            if position in taken or (cost > budget and skip):
                continue
            if cost > budget:
                break
            taken[position] = None
            paid_days.add(day)
            budget -= cost
        return list(taken)

    def show_within(self, best_first: list[int], budget: int, preamble: str = "") -> Recall:
        """`fitting` adds up the parts, and the budget must hold for the whole."""
        for kept in range(len(best_first), -1, -1):
            if (shown := self.show(best_first[:kept], preamble)).tokens <= budget:
                return shown
        return Recall()


def _line(note: Note) -> str:
    row = NoteRow(
        id=note.id, content=note.content, at=note.at, stored_at=note.stored_at, speaker=note.speaker, role=note.role
    )
    return rendering.note_line(rendering.speaker(row), note.content)
