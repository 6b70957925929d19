"""What is measured, whichever format it came in."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from amem._support import validation
from amem.errors import InvalidInputError
from amem.evaluation.scoring import letters_and_digits


@dataclass(frozen=True, repr=False)
class Quote:
    """A passage that an answer needs."""

    text: str
    #: Of the turn that holds it, if that is known.
    role: str | None


@dataclass(frozen=True, kw_only=True, repr=False)
class Question:
    text: str
    answer: str | None
    category: str
    #: Keys of the turns that answer it.
    evidence: tuple[str, ...] = ()
    quotes: tuple[Quote, ...] = ()
    #: The turns that lead up to it, the user's and the assistant's by turns.
    before: tuple[str, ...] = ()

    @property
    def in_context(self) -> str:
        """For whatever takes one text, and not a conversation."""
        return "\n".join([*self.before, self.text])


@dataclass(frozen=True, kw_only=True, repr=False)
class Conversation:
    """All that one memory holds, and the questions about it. It has either `items` or `runs`."""

    name: str
    questions: list[Question]
    #: Turns, for `Scope.add_many`.
    items: list[dict[str, Any]] = field(default_factory=list)
    #: An agent's messages by thread, for `Thread.append`.
    runs: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    #: For `Scope.add_fact`, but with the keys of turns as sources.
    facts: list[dict[str, Any]] = field(default_factory=list)


def checked_quotes(given: object, turns: Iterable[tuple[str | None, str]]) -> tuple[Quote, ...]:
    """`turns` are the roles and texts of those that may hold a quote. The first that does gives it its role."""
    if not given:
        return ()
    holders = [(role, letters_and_digits(text)) for role, text in turns]
    quotes = []
    for entry in validation.batch([given] if isinstance(given, str) else given, "the quotes"):
        text = validation.text(entry, "a quote")
        wanted = letters_and_digits(text)
        if not wanted:
            raise InvalidInputError(f"the quote {text[:40]!r} has no letters or digits, so any text would hold it")
        quotes.append(Quote(text, next((role for role, held in holders if wanted in held), None)))
    return tuple(quotes)


def checked_answer(answer: object) -> str | None:
    if not isinstance(answer, str | int | float | None):
        raise InvalidInputError(f"the answer must be text or a number, not {type(answer).__name__}")
    return None if answer is None else str(answer)
