"""The report as text. The tables are Markdown, which reads well in a terminal and can be pasted into a page."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len

from amem.evaluation.figures import Report
from amem.evaluation.systems import DEFAULT, Size
from amem.text.quoting import one_line

TITLES = {"evidence_recall": "Evidence recall", "f1": "F1", "bleu1": "BLEU-1"}


def heading(report: Report) -> str:
    return one_line(
        f"{report['questions']:,} questions on {report['notes']:,} turns; embedder {report['embedder']}; "
        + (f"LLM {report['llm']}" if report["llm"] else "no LLM")
    )


def size_of(row: dict[str, Any]) -> Size:
    return Size(row["budget"], row["k"])


def text(report: Report) -> str:
    return "\n\n".join(_parts(report))


def _parts(report: Report) -> Iterator[str]:
    sizes = [size_of(row) for row in report["rows"] if row["system"] == DEFAULT.name]
    rows = [row for row in report["rows"] if row["overall"]]
    rows.sort(key=lambda row: sizes.index(size_of(row)) if size_of(row) in sizes else 0)
    yield heading(report)
    for measure, title in TITLES.items():
        if scored := [row for row in rows if measure in row["overall"]]:
            yield _overall(scored, measure, title)
            yield _by_category(scored, measure, title, report["categories"])
    if answered := [row for row in rows if "llm_calls" in row["overall"]]:
        yield _costs(answered, report["notes"])
    remarks = [f"{row['system']}: {remark}." for row in report["rows"] for remark in row["remarks"]]
    remarks.append("Evidence recall is the share of a question's evidence turns shown whole, not answer accuracy.")
    remarks.append("Brackets hold 95% bootstrap intervals over questions; those of differences are paired.")
    if report["questions_left_out"]:
        remarks.append(f"Left out as adversarial or without evidence: {report['questions_left_out']:,} questions.")
    yield "\n".join(f"- {remark}" for remark in dict.fromkeys(remarks))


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
