"""`amem eval`."""

import json
from contextlib import nullcontext
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from amem.cli.options import EmbedderOption, JsonOption
from amem.cli.output import progress, report
from amem.conversation.context import DEFAULT_RECALL_BUDGET
from amem.errors import InvalidInputError, LLMError


class Comparison(StrEnum):
    baselines = "baselines"
    ablation = "ablation"
    signals = "signals"
    control = "control"
    all = "all"


def evaluate(
    file: Annotated[
        Path,
        typer.Argument(
            help="JSON in LoCoMo's format, {name, turns, questions}, or an agent's runs as {name, threads, probes}."
        ),
    ],
    budget: Annotated[
        list[int] | None, typer.Option(min=1, help="Tokens to recall; 1200 by default. May be repeated.")
    ] = None,
    k: Annotated[
        list[int] | None, typer.Option("--k", "-k", min=1, help="Measure the k best notes. May be repeated.")
    ] = None,
    compare: Annotated[
        list[Comparison] | None,
        typer.Option(
            help="Add rows: other kinds of memory, amem without evolution, links or facts, each ranking signal "
            "switched, or a model that returns random links and tags. May be repeated."
        ),
    ] = None,
    sweep: Annotated[
        bool, typer.Option("--sweep", help="Also measure amem and any baselines over a range of budgets and k.")
    ] = False,
    conversation: Annotated[str | None, typer.Option(help="Measure only the conversation with this name.")] = None,
    notes: Annotated[
        Path | None, typer.Option(help="JSON with keywords, tags and context by turn key, for one conversation.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Ask only this many questions, a fixed sample.")] = None,
    # Not read from AMEM_LLM, since a run can make thousands of paid calls.
    llm: Annotated[
        str | None, typer.Option(help="openai:MODEL analyzes the notes and answers, scored by F1 and BLEU-1.")
    ] = None,
    embedder: EmbedderOption = None,
    work: Annotated[
        Path | None, typer.Option(help="Keep stores and results in this folder, and resume from what it holds.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the results to this PNG file.")] = None,
    as_json: JsonOption = False,
    facts: Annotated[
        Path | None,
        typer.Option(help="JSON with lists of {text, kind, topic, sources} by conversation. Adds coverage."),
    ] = None,
    one_thread: Annotated[
        bool, typer.Option("--one-thread", help="Store all of a user's runs as one endless thread.")
    ] = False,
) -> None:
    """Measure how much of each question's evidence and quotes is recalled."""
    from amem.evaluation import datasets, harness
    from amem.evaluation.report import summarize, text
    from amem.evaluation.systems import Size

    if plot:
        from amem.evaluation import plot as plotting

        plotting.check_target(plot)
    conversations = datasets.read(file, conversation)
    if notes:
        if len(conversations) > 1:
            raise InvalidInputError("--notes are for one conversation; name it with --conversation")
        conversations = [datasets.with_notes(conversations[0], notes)]
    if one_thread:
        conversations = [datasets.as_one_thread(each) for each in conversations]
    without_facts = []
    if facts:
        names = [each.name for each in conversations]
        conversations = datasets.with_facts(conversations, facts)
        without_facts = [name for name in names if all(each.name != name for each in conversations)]
    listed = sum(len(each.questions) for each in conversations)
    usable = sum(len(each.questions) for each in datasets.scorable(conversations, None))
    sizes = [*(Size(budget=each) for each in budget or ()), *(Size(k=each) for each in k or ())]
    plan = harness.Plan(
        conversations=datasets.scorable(conversations, limit),
        sizes=sizes or [Size(budget=DEFAULT_RECALL_BUDGET)],
        sweep=sweep,
        groups=compare or (),
        llm=llm,
        embedder=embedder,
    )
    if llm and not work:
        report("Without --work FOLDER, an interrupted run cannot resume.")
    with nullcontext(work) if work else TemporaryDirectory(prefix="amem-eval-") as folder:
        results = harness.run(plan, Path(folder), progress, report)
    summary = summarize(results, left_out=listed - usable, without_facts=without_facts)
    print(json.dumps(summary, indent=2) if as_json else text(summary))
    if plot:
        plotting.draw(summary, plot)
    failed = next((row for row in results.rows if row.failure), None)
    if failed:
        raise LLMError(f"some answers are missing, first for {failed.system.name}: {failed.failure}")
