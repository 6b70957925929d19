"""Everything about a memory that can be tuned. The defaults suit most uses."""

from dataclasses import dataclass, field, fields
from string import Template

from amem._support import validation
from amem.errors import InvalidInputError
from amem.text.prompts import EXTRACTION_PROMPT, GIST_PROMPT, SUMMARY_PROMPT, UPDATE_PROMPT


@dataclass(frozen=True, kw_only=True)
class Prompts:
    """The prompts, as `string.Template` text. A replacement may use the placeholders of the default it replaces.

    `facts` and `analysis` name the same prompt, that of the background call which reads new notes. Replace either.
    """

    analysis: str = field(default=EXTRACTION_PROMPT, repr=False)
    facts: str = field(default=EXTRACTION_PROMPT, repr=False)
    summary: str = field(default=SUMMARY_PROMPT, repr=False)
    update: str = field(default=UPDATE_PROMPT, repr=False)
    gist: str = field(default=GIST_PROMPT, repr=False)

    def __post_init__(self) -> None:
        for prompt in fields(self):
            template = Template(validation.text(getattr(self, prompt.name), f"the {prompt.name} prompt"))
            known = set(Template(str(prompt.default)).get_identifiers())
            needed = known & {"notes", "text", "summary"}
            if not template.is_valid() or not needed <= set(template.get_identifiers()) <= known:
                raise InvalidInputError(
                    f"the {prompt.name} prompt must use {_placeholders(needed)} and may use {_placeholders(known)}; "
                    "write $$ for a dollar sign"
                )
        if len({self.facts, self.analysis} - {EXTRACTION_PROMPT}) > 1:
            raise InvalidInputError("facts and analysis name the same prompt, so replace only one of them")

    @property
    def extraction(self) -> str:
        return self.analysis if self.facts == EXTRACTION_PROMPT else self.facts


def _placeholders(names: set[str]) -> str:
    return ", ".join(f"${name}" for name in sorted(names))


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """The weight of each ranking signal, relative to its tuned value: 1 is as tuned and 0 turns it off."""

    meaning: float = 1.0
    words: float = 1.0
    neighbors: float = 1.0
    sitting: float = 1.0
    speaker: float = 1.0
    date: float = 1.0
    links: float = 1.0
    salience: float = 1.0
    #: How much a note's length counts against it when `recall` fills a budget.
    brevity: float = 1.0
    #: How well notes must match for `recall` to return them. At 0 it always fills the budget.
    floor: float = 1.0
    #: Favor notes that are recent or reinforced. This is the one signal that is off by default.
    decay: float = 0.0
    #: Days after which a note that was never reinforced has lost half its strength.
    half_life_days: float = 30.0

    def __post_init__(self) -> None:
        for weight in fields(self):
            validation.amount(getattr(self, weight.name), weight.name)
        if self.half_life_days == 0:
            raise InvalidInputError("half_life_days must be above 0")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How a memory analyzes, ranks and runs its background work."""

    #: Let the model write facts, outcomes and rules. Plain rules are recognized either way.
    facts: bool = True
    #: Link each new note and fact to related ones.
    link: bool = True
    #: Let the model add to a known fact, and rewrite the keywords, tags and context of a new note's neighbors.
    evolve: bool = True
    #: Let the model mark a fact or a note as replaced, and two facts as contradicting each other.
    supersede: bool = True
    #: The most notes that one model call analyzes. An exchange or a run that has more is still read whole.
    batch_size: int = 16
    max_links: int = 12
    max_revisions: int = 20
    #: The most model calls that this engine has in flight.
    concurrency: int = 2
    max_attempts: int = 6
    #: Seconds before the first retry of a job. The wait doubles each time.
    retry_delay: float = 2.0
    #: The memory that the search caches of all scopes share.
    cache_megabytes: int = 512
    #: Scopes with fewer notes are searched exactly even when `index` names Chroma.
    chroma_min_notes: int = 50_000
    #: Mask credentials and card numbers everywhere but in the conversation in which they were said.
    mask_secrets: bool = True
    #: The worker prunes conversations that are older than this. With None, they are kept.
    retention_days: int | None = None
    prompts: Prompts = Prompts()
    ranking: Ranking = Ranking()

    def __post_init__(self) -> None:
        for name in ("batch_size", "max_links", "concurrency", "max_attempts", "cache_megabytes"):
            validation.whole_number(getattr(self, name), name, minimum=1)
        validation.whole_number(self.max_revisions, "max_revisions", minimum=3)
        validation.whole_number(self.chroma_min_notes, "chroma_min_notes")
        if self.retention_days is not None:
            validation.whole_number(self.retention_days, "retention_days", minimum=1)
        validation.amount(self.retry_delay, "retry_delay")
        for name, kind in (("prompts", Prompts), ("ranking", Ranking)):
            if not isinstance(getattr(self, name), kind):
                raise InvalidInputError(f"{name} must be an amem.{kind.__name__}")
