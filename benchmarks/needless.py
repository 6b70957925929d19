"""How many tokens are recalled for requests that need no memory, beyond the rules and the last conversation.

    python -m benchmarks.needless FILE [--conversation NAME] [--facts FILE] [--work FOLDER]

FILE is any that `amem eval` reads. Each request of needless_requests.txt, which a model wrote, opens a new thread three
days after the last note, and all of `context().recalled` is counted. Only two things are taken off:

- the rules, with their heading;
- the lines of the notes that `explain` says are shown as the view of the last conversation, up to the smaller of the
  two shares reserved for that view. A line that cannot be traced to such a note is not taken off.

So the tags, today's date, all other headings and any match within the last conversation count against amem. Two more
columns help to read the result: how much of it is that view, past the smaller share; and the tokens of `recall`, which
shows no last conversation, less its rules.
"""

import argparse
import re
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from amem import Fact, Ranking, Scope
from amem.cli.output import progress
from amem.conversation.context import DEFAULT_RECALL_BUDGET
from amem.evaluation import asking, datasets
from amem.evaluation.scoring import letters_and_digits
from amem.evaluation.stores import SCOPE, Builder, Recipe, Store
from amem.retrieval import rendering, tuning
from amem.retrieval.candidate import Reason
from amem.text.quoting import one_line
from amem.text.tokens import count_tokens

REQUESTS = Path(__file__).with_name("needless_requests.txt").read_text(encoding="utf-8").splitlines()
COLUMNS = ("All", "Rules", "Last conversation", "Beyond these", "of which a longer view", "recall, beyond rules")


def tokens_of_rules(text: str, facts: list[Fact]) -> int:
    rules = tuple(one_line(fact.text) for fact in facts if fact.kind == "rule")
    _, heading, rest = text.partition(rendering.RULES_HEADING)
    lines = rest.splitlines()[: len(rules)]
    return count_tokens(heading + "\n".join(line for line in lines if line.endswith(rules)))


def tokens_of_notes(text: str, contents: list[str]) -> int:
    """Of the entries of the last conversation in `text` that show nothing but a part of one of `contents`."""
    _, _, rest = text.partition("(the last conversation):\n")
    held = [letters_and_digits(content) for content in contents]
    # An entry starts with one space and its speaker. Its later lines are indented further, or not at all.
    entries = re.split(r"\n(?= \S|- |\* |</memory>)", rest)
    shown = [(entry, letters_and_digits(entry.partition(": ")[2])) for entry in entries]
    return sum(count_tokens(entry) for entry, said in shown if said and any(said in each for each in held))


def measure(scope: Scope, store: Store, request: str, budget: int) -> tuple[int, ...]:
    """A figure for each of `COLUMNS`."""
    thread = asking.new_thread(scope, store.notes, [request], budget)
    context = thread.context()
    view = [note.content for note in context.notes if thread.explain(note.id).reason == Reason.LAST_TIME.value]
    everything = count_tokens(context.recalled)
    rules = tokens_of_rules(context.recalled, context.facts)
    whole_view = tokens_of_notes(context.recalled, view)
    last_time = min(whole_view, int(tuning.SHARE_OF_LAST_TIME * budget))
    recall = scope.recall(request, budget)
    beyond_rules = recall.tokens - tokens_of_rules(recall.text, recall.facts)
    return everything, rules, last_time, everything - rules - last_time, whole_view - last_time, beyond_rules


def print_row(name: str, figures: list[tuple[int, ...]]) -> None:
    print(f"| {name} | {' | '.join(f'{fmean(column):.0f}' for column in zip(*figures, strict=True))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--conversation")
    parser.add_argument("--facts", type=Path)
    parser.add_argument("--budget", type=int, default=DEFAULT_RECALL_BUDGET)
    parser.add_argument("--embedder")
    parser.add_argument("--work", type=Path, help="the work folder of amem eval, whose stores are then used")
    options = parser.parse_args()
    conversations = datasets.read(options.file, options.conversation)
    if options.facts:
        conversations = datasets.with_facts(conversations, options.facts)
    print(f"| Mean tokens, {len(REQUESTS)} requests | {' | '.join(COLUMNS)} |\n|{'---|' * (len(COLUMNS) + 1)}")
    overall = []
    with nullcontext(options.work) if options.work else TemporaryDirectory() as work:
        builder = Builder(Path(work), options.embedder, None, progress)
        for conversation in conversations:
            store = builder.build(conversation, Recipe())
            with store.open(Ranking()) as memory:
                figures = [measure(memory.scope(SCOPE), store, request, options.budget) for request in REQUESTS]
            print_row(conversation.name, figures)
            overall += figures
    print_row("All", overall)


if __name__ == "__main__":
    main()
