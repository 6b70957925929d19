"""Fits the ranker on a folder of benchmark files and the project's own data, and measures it on what was left out."""

import argparse
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from statistics import fmean
from typing import NamedTuple
from zlib import crc32

from amem import AgenticMemory, Settings
from amem.providers.local_embedder import DEFAULT_MODEL
from amem.retrieval.model import Model
from benchmarks.fit import data
from benchmarks.fit.stores import BUDGET, CachedEmbedder, Examples, Store
from benchmarks.fit.training import train

FOLDS = 4
TITLES = (
    *("Cross-validated", "Tokens", "Set left out", "Vectors", "Vectors and BM25"),
    *("Idle tokens", "Private", "Half the budget", "Without facts"),
)
# A set's weight grows with this power of its probes, so that large sets do not drown the small ones.
_SIZE_POWER = 0.4
_WEIGHTS = {"agent-runs": 2, "locomo-5": 2, "locomo-5 with facts": 2, "sdebench": 2, "junk facts": 1.5}
_WEIGHTS |= {"coding": 0.5, "records": 0.6, "diaries": 0.5, "facts alone": 0.4, "group chats": 0.4}


class Labelled(NamedTuple):
    history: data.History
    probe: data.Probe
    examples: Examples


def fit(examples: Sequence[Labelled], keep: Callable[[Labelled], bool]) -> Model:
    kept = list(filter(keep, examples))
    sizes = Counter(each.history.set for each in kept)
    weights = {name: _WEIGHTS.get(name, 1) * size ** (_SIZE_POWER - 1) for name, size in sizes.items()}
    return train([(each.examples, weights[each.history.set]) for each in kept])


def folds(histories: Sequence[data.History]) -> Callable[[data.History, data.Probe], int]:
    """A probe's fold is its person's. In a set of only one person, the probes themselves are dealt out."""
    origins = list(dict.fromkeys(history.origin for history in histories))
    people = Counter(name for name, _ in origins)

    def fold_of(history: data.History, probe: data.Probe) -> int:
        is_alone = people[history.origin[0]] == 1
        return (crc32(probe.message.encode()) if is_alone else origins.index(history.origin)) % FOLDS

    return fold_of


def report(
    stores: Sequence[Store], examples: Sequence[Labelled], sets: list[str], cache: Path, *, is_quick: bool
) -> None:
    """Each fold's model is kept in `cache`, for other measurements on the people that it left out."""
    fold_of = folds([store.history for store in stores])
    by_fold = [
        fit(examples, lambda each, fold=fold: fold_of(each.history, each.probe) != fold) for fold in range(FOLDS)
    ]
    for fold, model in enumerate(by_fold):
        (cache / f"fold-{fold}.json").write_text(model.dumps())
    print(f"Recall within {BUDGET:,} tokens. Idle requests need nothing. Sets with facts give coverage.\n")
    without_facts = {each.history.origin: each for each in stores if each.history.set == each.history.origin[0]}
    print(f"| Set | Probes | {' | '.join(TITLES)} |\n|{'---|' * (len(TITLES) + 2)}")
    for name in sets:
        of_set = [store for store in stores if store.history.set == name]
        origins = {store.history.origin[0] for store in of_set}
        is_compared = not is_quick and origins == {name}
        unseen = fit(examples, lambda each, name=name: each.history.origin[0] != name) if is_compared else None
        columns = defaultdict(list)
        for store in of_set:
            for probe in store.history.probes:
                model = by_fold[fold_of(store.history, probe)]
                outcome = store.ask(probe, model)
                figures = {"Idle tokens": outcome.tokens, "Private": outcome.is_private}
                if probe.quotes or probe.evidence:
                    figures = {"Cross-validated": outcome.recall, "Tokens": outcome.tokens}
                if probe.evidence and store.history.facts:
                    figures["Half the budget"] = store.ask(probe, model, BUDGET // 2).recall
                    figures["Without facts"] = without_facts[store.history.origin].ask(probe, model).recall
                if probe.quotes and unseen:
                    figures["Set left out"] = store.ask(probe, unseen).recall
                    figures["Vectors"] = store.search_plainly(probe, with_bm25=False)
                    figures["Vectors and BM25"] = store.search_plainly(probe, with_bm25=True)
                for title, figure in figures.items():
                    columns[title].append(figure)
        cells = (f"{fmean(columns[each]):.{0 if 'okens' in each else 3}f}" if columns[each] else "" for each in TITLES)
        print(f"| {name} | {len(columns['Tokens'])} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="JSON files that `amem eval` reads, and optionally facts.json")
    parser.add_argument("--vectors", type=Path, default=Path(".benchmarks/vectors.db"), help="the cache of vectors")
    parser.add_argument("--output", type=Path, default=files("amem.retrieval") / "model.json")
    parser.add_argument("--quick", action="store_true", help="skip the baselines, and leaving out each set")
    options = parser.parse_args()
    if not any(options.folder.glob("*.json")):
        parser.error(f"{options.folder} holds no JSON files")
    options.vectors.parent.mkdir(exist_ok=True)
    histories = data.read(options.folder)
    embedder, settings = CachedEmbedder(DEFAULT_MODEL, options.vectors), Settings(cache_megabytes=4000)
    with AgenticMemory(":memory:", embedder=embedder, worker=False, settings=settings) as memory:
        stores: dict[str, Store] = {}
        examples: list[Labelled] = []
        for history in [*histories, *data.variants(histories)]:
            print(f"\r{history.scope[:70]:70}", end="", file=sys.stderr)
            store = stores[history.scope] = Store(memory, history, stores.get(history.name))
            examples += [Labelled(history, *each) for each in store.examples()]
        options.output.write_text(fit(examples, lambda _: True).dumps())
        print(f"\rWrote {options.output}", file=sys.stderr)
        sets = [*dict.fromkeys(each.set for each in histories), "small stores", "junk facts"]
        report(list(stores.values()), examples, sets, options.vectors.parent, is_quick=options.quick)


if __name__ == "__main__":
    main()
