"""A note or fact on its way to the prompt. It needs no cache, so candidates of any kind and scope pack together."""

from dataclasses import dataclass, field
from enum import Enum

from amem.storage.facts import FactRow
from amem.storage.rows import NoteRow


class Reason(Enum):
    """Why a candidate stands in the text or does not."""

    MATCH = "shown: it matches the query"
    PASSAGES = "shown in part: its passages that match the query"
    COMPANION = "shown: a better match needs it beside it"
    NEWER = "shown: it is a later statement on the subject of a better match"
    LAST_TIME = "shown: it is part of the view of the last conversation"
    RULE = "shown: it is a standing rule"
    FLOOR = "left out by the floor: it matches too weakly"
    FILLER = "left out as filler: it holds only greetings or thanks"
    BUDGET = "left out by the budget: better matches took the room"
    RANK = "left out by the budget: so many notes rank above it that it was not read"
    WEAK_REQUEST = "left out by the floor: nothing matches well enough to earn more of the budget"
    REPEAT = "left out as a repeat: the text says this already"
    FILTER = "left out by a filter"
    WINDOW = "left out: it stands in the window already"
    RULES_FULL = "left out by the budget: newer or more relevant rules took the rules' share"
    OTHERS_RULE = "left out: it is another speaker's rule"
    REPLACED_RULE = "left out: a later rule replaced it"
    UNSUPPORTED = "left out: it failed the check against its sources"

    @property
    def is_shown(self) -> bool:
        return self.value.startswith("shown")


@dataclass(slots=True, repr=False)
class Piece:
    """The whole text, or one passage of it."""

    text: str
    #: By cl100k. Budgets are kept with the user's counter.
    tokens: int
    score: float
    joint: str = ""
    parent: int | None = None


@dataclass(eq=False, kw_only=True, slots=True, repr=False)
class Candidate:
    source: NoteRow | FactRow
    scope: str
    score: float
    why: dict[str, float]
    pieces: list[Piece]
    #: All of it, as it stands when every piece is shown.
    text: str
    #: Its place among its scope's notes or facts, from 1.
    rank: int = 0
    #: The share of its score that its own words and meaning earn.
    own_match: float = 0.0
    #: It is JSON, shown by its fields.
    is_fields: bool = False
    #: Only its best passage is worth showing.
    is_brief: bool = False
    #: Equal for the notes of one sitting; and the ids of the spoken notes beside it.
    sitting: int | None = None
    before: str | None = None
    after: str | None = None
    in_errand: bool = False
    #: It never stands without this one, which replaces it.
    replacement: "Candidate | None" = None
    #: What the user had come for. The start of that always stands with it.
    occasion: "Candidate | None" = None
    #: What comes with it if it is among the best, and why.
    companions: list[tuple["Candidate", Reason]] = field(default_factory=list)
    #: Set if it must not be chosen for its own sake.
    barred: Reason | None = None

    @property
    def tokens(self) -> int:
        return sum(piece.tokens for piece in self.pieces)

    @property
    def fact(self) -> FactRow:
        assert isinstance(self.source, FactRow)
        return self.source

    @property
    def is_fact(self) -> bool:
        return isinstance(self.source, FactRow)


@dataclass(kw_only=True, repr=False)
class Gathered:
    """What one scope offers."""

    notes: list[Candidate] = field(default_factory=list)
    facts: list[Candidate] = field(default_factory=list)
    #: Most deserving first.
    rules: list[Candidate] = field(default_factory=list)
    #: The last conversation: its opening, and then its notes from the end backward.
    last_time: list[Candidate] = field(default_factory=list)
    #: The share of the budget that its evidence deserves.
    need: float = 0.0
    #: False if weak matches are wanted too.
    has_floor: bool = True
    #: The message says so little that it probably goes on from the last conversation.
    is_vague: bool = False
    #: The embedder was down, or cannot read the query.
    by_words_alone: bool = False
