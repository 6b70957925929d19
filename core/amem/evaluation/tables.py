"""The report as text. The tables are Markdown, which reads well in a terminal and can be pasted into a page."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len

from amem.evaluation.figures import Report
from amem.evaluation.systems import DEFAULT, Size
from amem.text.quoting import one_line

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
            yield _by_role(scored, report["quotes_by_role"])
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


def _by_role(rows: list[dict[str, Any]], roles: dict[str, int]) -> str:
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
