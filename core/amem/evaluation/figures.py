"""Turns outcomes into the report: means, with 95% bootstrap intervals over questions."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from amem.evaluation import measures
from amem.evaluation.cases import Question
from amem.evaluation.harness import Results, Row
from amem.evaluation.systems import DEFAULT, Size

_SCORES = (*measures.OF_RECALL, "f1", "bleu1")
_COSTS = ("recalled_tokens", "llm_tokens", "llm_calls")
_OF_ANSWERS = ("f1", "bleu1", "llm_tokens", "llm_calls")
_RESAMPLES = 2000

#: What `--json` prints. The tables and the plot are drawn from it.
Report = dict[str, Any]


def estimate(values: Sequence[float], weights: Sequence[int] | None = None) -> dict[str, float]:
    """Of one value for each question. With `weights`, the mean is pooled over what they count."""
    sample = np.array(values)
    counts = np.ones(len(sample)) if weights is None else np.array(weights)
    drawn = np.random.default_rng(0).integers(len(sample), size=(_RESAMPLES, len(sample)))
    low, high = np.percentile(np.average(sample[drawn], axis=1, weights=counts[drawn]), [2.5, 97.5])
    mean = np.average(sample, weights=counts)
    return {"mean": round(float(mean), 4), "low": round(float(low), 4), "high": round(float(high), 4)}


def report(results: Results, *, left_out: int, without_facts: Sequence[str]) -> Report:
    plan = results.plan
    questions = [question for each in plan.conversations for question in each.questions]
    defaults = {row.size: row for row in results.rows if row.system == DEFAULT}
    defaults[Size()] = results.rows[0]
    # With no facts, coverage would only repeat evidence recall.
    scores = [score for score in _SCORES if results.facts or score != "coverage"]
    roles = Counter(quote.role for question in questions for quote in question.quotes if quote.role)
    return {
        "conversations": [each.name for each in plan.conversations],
        "conversations_without_facts": list(without_facts),
        "notes": results.notes,
        "facts": results.facts,
        "questions": len(questions),
        "questions_left_out": left_out,
        "categories": _counted(questions),
        "questions_scored": _questions_scored(results.rows, questions, scores),
        "quotes_by_role": dict(sorted(roles.items())),
        "embedder": results.embedder,
        "llm": plan.llm,
        "rows": [_row(row, defaults[row.size], questions, scores) for row in results.rows],
    }


def _counted(questions: Sequence[Question]) -> dict[str, int]:
    return dict(sorted(Counter(question.category for question in questions).items()))


def _questions_scored(rows: list[Row], questions: list[Question], scores: list[str]) -> dict[str, dict[str, int]]:
    """By measure and category. A question may have evidence, quotes or an answer without the others."""
    counts = {}
    for score in scores:
        scored = max((_values(row, score, range(len(questions))) for row in rows), key=len)
        if scored:
            counts[score] = _counted([questions[position] for position in scored])
    return counts


def _row(row: Row, default: Row, questions: list[Question], scores: list[str]) -> dict[str, Any]:
    def of(positions: Sequence[int]) -> dict[str, Any]:
        return _figures(row, None if row is default else default, positions, scores)

    remarks = [row.system.remark]
    if row.unanalyzed_notes:
        remarks.append(f"the model gave no analysis of {row.unanalyzed_notes:,} notes")
    if row.failure:
        remarks.append(f"answers at {row.size} are not scored, since {row.failure}")
    positions = range(len(row.outcomes))
    return {
        "system": row.system.name,
        "group": row.system.group,
        "budget": row.size.budget,
        "k": row.size.k,
        "remarks": [remark for remark in remarks if remark],
        "setup_llm_calls": row.setup_calls,
        "setup_llm_tokens": row.setup_tokens,
        "overall": of(positions),
        "categories": {
            name: of([position for position in positions if questions[position].category == name])
            for name in _counted(questions)
        },
        "passage_recall_by_role": _by_role(row, questions),
    }


def _by_role(row: Row, questions: list[Question]) -> dict[str, dict[str, float]]:
    """Pooled over quotes, since a question may have several of one role's and none of another's."""
    figures = {}
    for role in sorted({quote.role for question in questions for quote in question.quotes if quote.role}):
        values = _values(row, measures.passages_of(role), range(len(row.outcomes)))
        if values:
            counts = [sum(quote.role == role for quote in questions[position].quotes) for position in values]
            figures[role] = estimate(list(values.values()), counts)
    return figures


def _figures(row: Row, default: Row | None, positions: Sequence[int], scores: list[str]) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for score in scores:
        values = _values(row, score, positions)
        others = _values(default, score, positions) if default else {}
        if values:
            figures[score] = estimate(list(values.values()))
        if values and others:
            # Paired: each question is compared with itself, so a small effect can be told from none.
            figures[f"{score}_difference"] = estimate([values[position] - others[position] for position in values])
    for cost in _COSTS:
        values = _values(row, cost, positions)
        if values:
            figures[cost] = round(sum(values.values()) / len(values), 2)
    return figures


def _values(row: Row, measure: str, positions: Sequence[int]) -> dict[int, float]:
    """By the question's position, for those that have this measure."""
    # The answers given before a failure are not a fair sample.
    if not row.outcomes or (row.failure and measure in _OF_ANSWERS):
        return {}
    return {position: row.outcomes[position][measure] for position in positions if measure in row.outcomes[position]}
