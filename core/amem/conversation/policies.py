"""Paging policies: which turns leave the window, and when."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from amem._support import validation
from amem._support.messages import Message
from amem.errors import InvalidInputError
from amem.text.words import terms


@dataclass(frozen=True, eq=False)
class Turn:
    """A user message with the replies and tool traffic that follow it."""

    messages: tuple[Message, ...] = field(repr=False)
    tokens: int

    @property
    def text(self) -> str:
        return "\n".join(message.text for message in self.messages)

    @property
    def pinned(self) -> bool:
        """Whether any of its messages has `metadata={"pinned": True}`."""
        return any(message.metadata.get("pinned") is True for message in self.messages)


class PagingPolicy(Protocol):
    def __call__(self, queue: Sequence[Turn], budget: int, /) -> Iterable[Turn]:
        """The turns that leave a window of `budget` tokens. `queue` is oldest first.

        It must be pure, since it is also asked what it would do. Whatever it returns, the newest turn stays, and
        the oldest turns leave until the window fits.
        """


@dataclass(frozen=True, kw_only=True)
class FifoPolicy:
    """Once the window passes `trigger`, the oldest turns leave until it is within `target`.

    An int is a number of tokens, a float a share of the window's budget. The gap between the two keeps the prompt's
    prefix stable, and summary calls rare.
    """

    trigger: float = 1.0
    target: float = 0.7

    def __post_init__(self) -> None:
        for name, size in (("trigger", self.trigger), ("target", self.target)):
            if validation.amount(size, name) > 1 and isinstance(size, float):
                raise InvalidInputError(f"{name} must be a whole number of tokens or a share up to 1.0")
        if type(self.trigger) is type(self.target) and self.target > self.trigger:
            raise InvalidInputError("target must not be above trigger")

    def __call__(self, queue: Sequence[Turn], budget: int, /) -> list[Turn]:
        trigger = _tokens(self.trigger, budget)
        target = min(_tokens(self.target, budget), trigger)
        size = sum(turn.tokens for turn in queue)
        if size <= trigger:
            return []
        leaving = []
        for turn in self._leaving_order(queue):
            if size <= target:
                break
            leaving.append(turn)
            size -= turn.tokens
        return leaving

    def _leaving_order(self, queue: Sequence[Turn]) -> Sequence[Turn]:
        return queue[:-1]


def _tokens(size: float, budget: int) -> float:
    return min(size * budget if isinstance(size, float) else size, budget)


@dataclass(frozen=True, kw_only=True)
class RelevancePolicy(FifoPolicy):
    """Like FIFO, but turns that share words with the newest one stay longer, and pinned turns longest."""

    def _leaving_order(self, queue: Sequence[Turn]) -> Sequence[Turn]:
        asked = set(terms(queue[-1].text))
        shared = [asked.intersection(terms(turn.text)) for turn in queue[:-1]]
        # A word that most turns have says little about any of them.
        holders = {term: sum(term in each for each in shared) for term in asked}

        def claim_to_stay(position: int) -> tuple[bool, float]:
            relevance = sum(1 / holders[term] for term in shared[position])
            return queue[position].pinned, relevance + position / len(queue)

        return [queue[position] for position in sorted(range(len(shared)), key=claim_to_stay)]


def checked_policy(policy: PagingPolicy | None) -> PagingPolicy:
    if policy is not None and (not callable(policy) or isinstance(policy, type)):
        raise InvalidInputError("policy must be a function or an object such as FifoPolicy()")
    return policy or FifoPolicy()
