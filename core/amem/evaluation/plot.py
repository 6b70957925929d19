"""The report as a picture: recall against budget and k, and each system's difference from amem."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from amem._support import files
from amem.errors import InvalidInputError, MissingExtraError
from amem.evaluation.harness import OF_RECALL
from amem.evaluation.report import TITLES, Report, heading, size_of
from amem.evaluation.systems import DEFAULT

try:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
except ImportError:
    raise MissingExtraError.naming("viz", "amem eval --plot") from None

_AXES = {"budget": "Budget (tokens)", "k": "k (notes, before any linked ones are added)"}
_MARKERS = "osD^vPX"
_PANEL_INCHES = 5.2
_LEAST_WIDTH_INCHES = 8


def check_target(path: Path) -> None:
    """Raise unless `path` names a PNG file in an existing folder, so that a long run does not fail at its end."""
    if path.suffix.lower() != ".png":
        raise InvalidInputError("--plot must name a .png file")
    if path.is_dir() or not path.parent.is_dir():
        raise InvalidInputError(f"cannot write {path}: it must be a file in a folder that exists")


def draw(report: Report, path: Path) -> None:
    """Plot the report to a PNG file, with a row of panels for each measure of recall."""
    rows = [row for row in report["rows"] if row["overall"]]
    swept = [axis for axis in _AXES if len({row[axis] for row in rows} - {None}) > 1]
    lines = [_panels(rows, swept, each) for each in OF_RECALL if each in report["questions_scored"]]
    width = max(_PANEL_INCHES * len(lines[0]), _LEAST_WIDTH_INCHES)
    figure = Figure(figsize=(width, _PANEL_INCHES * len(lines)), layout="constrained")
    grid = figure.subplots(len(lines), len(lines[0]), squeeze=False)
    for axes, panel in zip(grid.flat, chain.from_iterable(lines), strict=True):
        panel(axes)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    if swept:
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(f"{heading(report)}; 95% intervals", parse_math=False, wrap=True)
    with files.replacing(path, private=False) as file:
        figure.savefig(file, format="png", dpi=130)


def _panels(rows: list[dict[str, Any]], swept: list[str], measure: str) -> list[Callable[[Axes], None]]:
    first, *others = rows
    curves = [row for row in rows if row["group"] in ("default", "baselines")]
    panels: list[Callable[[Axes], None]] = [partial(_curves, curves, measure, axis) for axis in swept]
    # The baselines are far behind, and on the same scale would hide the small differences.
    peers = [row for row in others if size_of(row) == size_of(first)]
    baselines = [row for row in peers if row["group"] == "baselines"]
    variations = [row for row in peers if row["group"] != "baselines"]
    if baselines and not swept:
        panels.append(partial(_differences, baselines, measure))
    if variations:
        panels.append(partial(_differences, variations, measure))
    return panels or [partial(_categories, first, measure)]


def _curves(rows: list[dict[str, Any]], measure: str, axis: str, axes: Axes) -> None:
    names = dict.fromkeys(row["system"] for row in rows if row["budget"] or row["k"])
    for number, name in enumerate(names):
        points = sorted((row for row in rows if row["system"] == name and row[axis]), key=lambda row: row[axis])
        if not points:
            continue
        sizes = [row[axis] for row in points]
        mean, low, high = ([row["overall"][measure][n] for row in points] for n in ("mean", "low", "high"))
        width = 2.5 if name == DEFAULT.name else 1.2
        marker = _MARKERS[number % len(_MARKERS)]
        axes.plot(sizes, mean, color=f"C{number}", marker=marker, markersize=5, linewidth=width, label=name)
        axes.fill_between(sizes, low, high, color=f"C{number}", alpha=0.12, linewidth=0)
    for row in rows:
        if not row["budget"] and not row["k"]:
            label = f"{row['system']} ({row['overall']['recalled_tokens']:,.0f} tokens)"
            axes.axhline(row["overall"][measure]["mean"], color="gray", linestyle=":", label=label)
    if axis == "budget":
        axes.set_xscale("log")
        axes.minorticks_off()
    ticks = sorted({row[axis] for row in rows} - {None})
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.set(xlabel=_AXES[axis], ylabel=TITLES[measure], ylim=(0, 1.03))


def _differences(rows: list[dict[str, Any]], measure: str, axes: Axes) -> None:
    _intervals(axes, {row["system"]: row["overall"][f"{measure}_difference"] for row in rows})
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel(f"{TITLES[measure]} less amem's, {size_of(rows[0])}")


def _categories(row: dict[str, Any], measure: str, axes: Axes) -> None:
    parts = {"all questions": row["overall"], **row["categories"]}
    _intervals(axes, {name: figures[measure] for name, figures in parts.items() if measure in figures})
    axes.set(xlabel=f"{TITLES[measure]}, {size_of(row)}", xlim=(0, 1.03))


def _intervals(axes: Axes, figures: dict[str, dict[str, float]]) -> None:
    positions = range(len(figures))
    mean, low, high = ([figure[name] for figure in figures.values()] for name in ("mean", "low", "high"))
    axes.hlines(positions, low, high)
    axes.plot(mean, positions, "o")
    axes.set_yticks(positions, list(figures), parse_math=False)
    axes.set_ylim(len(figures) - 0.5, -0.5)
