"""The systems that a report compares: amem with its defaults, baselines, ablations and a control."""

from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace

from amem.evaluation.stores import Recipe
from amem.settings import Ranking

WHOLE = "whole transcript"
LATEST = "latest transcript"
SUMMARY = "summary buffer"
VECTORS = "vector RAG"
BM25 = "BM25"
PAPER = "A-MEM paper's retrieval"
PAPER_UNLINKED = "A-MEM paper's, links unused"
_SWEPT_BUDGETS = (300, 600, 1200, 2500, 5000)
_SWEPT_KS = (5, 10, 20, 30, 40, 50)


@dataclass(frozen=True)
class Size:
    """How much is recalled: a budget in tokens, the `k` best notes, or with neither, everything."""

    budget: int | None = None
    k: int | None = None

    def __str__(self) -> str:
        if self.budget:
            return f"{self.budget:,} tokens"
        return f"k = {self.k}" if self.k else "no limit"


SWEEP = (*(Size(budget=budget) for budget in _SWEPT_BUDGETS), *(Size(k=k) for k in _SWEPT_KS))


@dataclass(frozen=True)
class System:
    name: str
    group: str
    recipe: Recipe = field(default_factory=Recipe)
    ranking: Ranking = field(default_factory=Ranking)
    #: What a reader must know to judge the row.
    remark: str | None = None
    #: False if it cannot differ from the default, so that equal figures would pass for a finding.
    measured: bool = True

    def sizes(self, asked: list[Size], *, sweep: bool) -> list[Size]:
        if self.name == WHOLE:
            return [Size()]
        if sweep and self.group in ("default", "baselines"):
            asked = [*asked, *SWEEP]
        return [size for size in dict.fromkeys(asked) if size.budget or self.name != SUMMARY]


DEFAULT = System("amem", "default")


def chosen(groups: Collection[str], *, has_llm: bool, llm_analyzes: bool, given_facts: bool) -> list[System]:
    """The systems to report: amem, and those in `groups`.

    `llm_analyzes` is False without an LLM, and also when every note comes with all its fields.
    """
    ablations = _ablations(llm_analyzes)
    if llm_analyzes or given_facts:
        remark = "still has the rules that amem recognizes by itself, and they count toward coverage"
        ablations.append(System("without facts", "ablation", Recipe(facts=False), remark=remark))
    systems = [*_baselines(has_llm, llm_analyzes), *ablations, *_signals(), _control(llm_analyzes)]
    return [DEFAULT, *(system for system in systems if system.group in groups or "all" in groups)]


def _baselines(has_llm: bool, llm_analyzes: bool) -> list[System]:
    remarks = {
        WHOLE: "has no budget; its difference is from amem's first row",
        SUMMARY: "half the budget is the model's summary, and a paraphrase earns no evidence recall"
        if has_llm
        else "with no LLM, the summary is the most informative older turns, in half the budget",
        VECTORS: "ranks whole turns, as BM25 does, and skips one that is too long for what is left of the budget",
        PAPER: "each hit brings its linked notes, so at k it shows more than k"
        + ("" if llm_analyzes else "; no LLM analyzed the notes, so these are amem's local links"),
    }
    names = (WHOLE, LATEST, SUMMARY, VECTORS, BM25, PAPER, PAPER_UNLINKED)
    return [System(name, "baselines", remark=remarks.get(name)) for name in names]


def _ablations(llm_analyzes: bool) -> list[System]:
    no_evolution = System("without evolution", "ablation", Recipe(evolve=False))
    neither = System("without links and evolution", "ablation", Recipe(link=False, evolve=False))
    if llm_analyzes:
        return [no_evolution, neither]
    return [
        replace(no_evolution, measured=False, remark="cannot differ from amem unless an LLM analyzes the notes"),
        replace(neither, remark="no LLM analyzed the notes, so this shows only what local links are worth"),
    ]


def _signals() -> list[System]:
    # A weight is 1 when on and 0 when off. Any other field, such as a half-life, is not a signal.
    return [
        System(
            f"{weight.name} {'off' if weight.default else 'on'}",
            "signals",
            ranking=Ranking(**{weight.name: float(not weight.default)}),
        )
        for weight in fields(Ranking)
        if weight.default in (0, 1)
    ]


def _control(llm_analyzes: bool) -> System:
    remark = "is set against the LLM's analysis; run without --llm for the cost of bad links alone"
    return System(
        "random links and tags", "control", Recipe(random_model=True), remark=remark if llm_analyzes else None
    )
