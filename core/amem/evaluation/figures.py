"""Turns outcomes into the report: means, with 95% bootstrap intervals over questions."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from amem.evaluation.harness import Outcome, Results, Row
from amem.evaluation.systems import DEFAULT, Size

SCORES = ("evidence_recall", "f1", "bleu1")
_COSTS = ("recalled_tokens", "llm_tokens", "llm_calls")
_RESAMPLES = 2000

#: What `--json` prints. The tables and the plot are drawn from it.
Report = dict[str, Any]


def estimate(values: Sequence[float]) -> dict[str, float]:
    sample = np.array(values)
    means = sample[np.random.default_rng(0).integers(len(sample), size=(_RESAMPLES, len(sample)))].mean(axis=1)
    low, high = np.percentile(means, [2.5, 97.5])
    return {"mean": round(float(sample.mean()), 4), "low": round(float(low), 4), "high": round(float(high), 4)}


def report(results: Results, *, left_out: int) -> Report:
    plan = results.plan
    categories = [question.category for each in plan.conversations for question in each.questions]
    defaults = {row.size: row for row in results.rows if row.system == DEFAULT}
    defaults[Size()] = results.rows[0]
    return {
        "conversations": [each.name for each in plan.conversations],
        "notes": sum(len(each.items) for each in plan.conversations),
        "questions": len(categories),
        "questions_left_out": left_out,
        "categories": dict(sorted(Counter(categories).items())),
        "embedder": results.embedder,
        "llm": plan.llm,
        "rows": [_row(row, defaults[row.size], categories) for row in results.rows],
    }


def _row(row: Row, default: Row, categories: list[str]) -> dict[str, Any]:
    def of(places: Sequence[int]) -> dict[str, Any]:
        return _figures(row, None if row is default else default, places)

    remarks = [row.system.remark]
    if row.unanalyzed_notes:
        remarks.append(f"the model gave no analysis of {row.unanalyzed_notes:,} notes")
    if row.failure:
        remarks.append(f"answers at {row.size} are not scored, since {row.failure}")
    places = range(len(row.outcomes))
    return {
        "system": row.system.name,
        "group": row.system.group,
        "budget": row.size.budget,
        "k": row.size.k,
        "remarks": [remark for remark in remarks if remark],
        "setup_llm_calls": row.setup_calls,
        "setup_llm_tokens": row.setup_tokens,
        "overall": of(places),
        "categories": {name: of([n for n in places if categories[n] == name]) for name in sorted(set(categories))},
    }


def _figures(row: Row, default: Row | None, places: Sequence[int]) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for measure in (*SCORES, *_COSTS):
        if not (values := _values(row, measure, places)):
            continue
        if measure in _COSTS:
            figures[measure] = round(sum(values) / len(values), 2)
            continue
        figures[measure] = estimate(values)
        if default and (others := _values(default, measure, places)):
            # Paired: each question is compared with itself, so a small effect can be told from none.
            differences = [value - other for value, other in zip(values, others, strict=True)]
            figures[f"{measure}_difference"] = estimate(differences)
    return figures


def _values(row: Row, measure: str, places: Sequence[int]) -> list[float]:
    # The answers given before a failure are not a fair sample.
    if row.failure and measure not in ("evidence_recall", "recalled_tokens"):
        return []
    outcomes: list[Outcome] = [row.outcomes[place] for place in places]
    return [outcome[measure] for outcome in outcomes if measure in outcome]
