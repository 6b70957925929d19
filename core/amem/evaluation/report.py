"""Turns outcomes into a report of means with bootstrap intervals, and that into Markdown tables."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from rich.cells import cell_len

from amem.evaluation.datasets import Question
from amem.evaluation.harness import OF_RECALL, Results, Row, passages_of
from amem.evaluation.systems import DEFAULT, Size
from amem.text.quoting import one_line

_SCORES = (*OF_RECALL, "f1", "bleu1")
_COSTS = ("recalled_tokens", "llm_tokens", "llm_calls")
_OF_ANSWERS = ("f1", "bleu1", "llm_tokens", "llm_calls")
_RESAMPLES = 2000

#: What `--json` prints. The tables and the plot are drawn from it.
Report = dict[str, Any]


def estimate(values: Sequence[float], weights: Sequence[int] | None = None) -> dict[str, float]:
    """The mean of `values`, one for each question, and its 95% bootstrap interval. With `weights`, a weighted mean."""
    sample = np.array(values)
    counts = np.ones(len(sample)) if weights is None else np.array(weights)
    drawn = np.random.default_rng(0).integers(len(sample), size=(_RESAMPLES, len(sample)))
    low, high = np.percentile(np.average(sample[drawn], axis=1, weights=counts[drawn]), [2.5, 97.5])
    mean = np.average(sample, weights=counts)
    return {"mean": round(float(mean), 4), "low": round(float(low), 4), "high": round(float(high), 4)}


def summarize(results: Results, *, left_out: int, without_facts: Sequence[str]) -> Report:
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
    """Count the scored questions by measure and category. A question may lack evidence, quotes or an answer."""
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
    """Passage recall for each role, pooled over quotes, since questions differ in how many they have of each role."""
    figures = {}
    for role in sorted({quote.role for question in questions for quote in question.quotes if quote.role}):
        values = _values(row, passages_of(role), range(len(row.outcomes)))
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
    """The row's values of `measure` by question position, for those of `positions` that have one."""
    # The answers given before a failure are not a fair sample.
    if not row.outcomes or (row.failure and measure in _OF_ANSWERS):
        return {}
    return {position: row.outcomes[position][measure] for position in positions if measure in row.outcomes[position]}


TITLES = {
    "evidence_recall": "Evidence recall",
    "passage_recall": "Passage recall",
    "coverage": "Coverage",
    "f1": "F1",
    "bleu1": "BLEU-1",
}
_MEANINGS = {
    "evidence_recall": "Evidence recall is the share of a question's evidence turns shown whole, not answer accuracy.",
    "passage_recall": "Passage recall is the share of a question's quotes shown, comparing letters and digits alone.",
    "coverage": "Coverage also counts a turn that a shown fact cites. It is an upper bound, as facts drop detail.",
}


def heading(report: Report) -> str:
    held = f"{report['notes']:,} turns"
    if report["facts"]:
        held += f" and {report['facts']:,} facts"
    llm = f"LLM {report['llm']}" if report["llm"] else "no LLM"
    return one_line(f"{report['questions']:,} questions on {held}; embedder {report['embedder']}; {llm}")


def size_of(row: dict[str, Any]) -> Size:
    return Size(row["budget"], row["k"])


def text(report: Report) -> str:
    return "\n\n".join(_parts(report))


def _parts(report: Report) -> Iterator[str]:
    sizes = [size_of(row) for row in report["rows"] if row["system"] == DEFAULT.name]
    rows = [row for row in report["rows"] if row["overall"]]
    rows.sort(key=lambda row: sizes.index(size_of(row)) if size_of(row) in sizes else 0)
    yield heading(report)
    for measure, categories in report["questions_scored"].items():
        scored = [row for row in rows if measure in row["overall"]]
        yield _overall(scored, measure, TITLES[measure])
        yield _by_category(scored, measure, TITLES[measure], categories)
        if measure == "passage_recall" and report["quotes_by_role"]:
            yield _role_table(scored, report["quotes_by_role"])
    answered = [row for row in rows if "llm_calls" in row["overall"]]
    if answered:
        yield _costs(answered, report["notes"])
    yield "\n".join(f"- {remark}" for remark in dict.fromkeys(_remarks(report)))


def _remarks(report: Report) -> list[str]:
    remarks = [f"{row['system']}: {remark}." for row in report["rows"] for remark in row["remarks"]]
    remarks += [meaning for measure, meaning in _MEANINGS.items() if measure in report["questions_scored"]]
    if report["quotes_by_role"]:
        remarks.append("Passages by role are pooled over quotes, by the role of the first source turn that holds each.")
    remarks.append("Brackets hold 95% bootstrap intervals over questions; those of differences are paired.")
    if report["questions_left_out"]:
        remarks.append(f"Left out as adversarial or without evidence: {report['questions_left_out']:,} questions.")
    if report["conversations_without_facts"]:
        names = one_line(", ".join(report["conversations_without_facts"]))
        remarks.append(f"Left out because the file of facts has none for them: {names}.")
    return remarks


def _overall(rows: list[dict[str, Any]], measure: str, title: str) -> str:
    figures = [row["overall"] for row in rows]
    columns = {
        title: [_interval(each[measure]) for each in figures],
        "Difference from amem": [_interval(each.get(f"{measure}_difference"), "+") for each in figures],
        "Tokens recalled": [f"{each['recalled_tokens']:,.0f}" for each in figures],
    }
    return _table("System", rows, [(name, cells) for name, cells in columns.items() if any(cells)])


def _by_category(rows: list[dict[str, Any]], measure: str, title: str, categories: dict[str, int]) -> str:
    columns = [
        (f"{one_line(name)} ({count})", [_interval(row["categories"][name].get(measure)) for row in rows])
        for name, count in categories.items()
    ]
    return _table(title, rows, columns)


def _role_table(rows: list[dict[str, Any]], roles: dict[str, int]) -> str:
    columns = [
        (f"{one_line(role)} ({count})", [_interval(row["passage_recall_by_role"][role]) for row in rows])
        for role, count in roles.items()
    ]
    return _table("Passages by role", rows, columns)


def _costs(rows: list[dict[str, Any]], notes: int) -> str:
    columns = {
        "Calls per question": [f"{row['overall']['llm_calls']:.2f}" for row in rows],
        "Tokens per question": [f"{row['overall']['llm_tokens']:,.0f}" for row in rows],
        "Calls per turn stored": [f"{row['setup_llm_calls'] / notes:.2f}" for row in rows],
        "Tokens per turn stored": [f"{row['setup_llm_tokens'] / notes:,.0f}" for row in rows],
    }
    return _table("LLM use", rows, list(columns.items()))


def _interval(figure: dict[str, float] | None, sign: str = "") -> str:
    if figure is None:
        return ""
    mean, low, high = (f"{figure[name]:{sign}z.3f}".replace("0.", ".") for name in ("mean", "low", "high"))
    return f"{mean} [{low}, {high}]"


def _table(corner: str, rows: list[dict[str, Any]], columns: Sequence[tuple[str, list[str]]]) -> str:
    labels = [(corner, [row["system"] for row in rows]), ("Within", [str(size_of(row)) for row in rows])]
    padded = []
    for title, cells in (*labels, *columns):
        title = title.replace("|", r"\|")
        width = max(map(cell_len, [title, *cells]))
        padded.append([cell + " " * (width - cell_len(cell)) for cell in (title, "-" * width, *cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded, strict=True))
