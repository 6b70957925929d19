"""Fits the ranker on a folder of benchmark files and the project's own data, and measures it on what was left out."""

import argparse
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from importlib.resources import files
from pathlib import Path
from statistics import fmean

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
_WEIGHTS = {"agent-runs": 2, "locomo-5": 2, "locomo-5 with facts": 2, "junk facts": 1.5}
_WEIGHTS |= {"coding": 0.5, "records": 0.6, "diaries": 0.5, "facts alone": 0.4, "group chats": 0.4}


def fit(examples: dict[Store, list[Examples]], keep: Callable[[data.History], bool]) -> Model:
    kept = [(store.history.set, each) for store, found in examples.items() if keep(store.history) for each in found]
    sizes = Counter(name for name, _ in kept)
    return train([(each, _WEIGHTS.get(name, 1) * sizes[name] ** (_SIZE_POWER - 1)) for name, each in kept])


def folds(histories: Iterable[data.History]) -> dict[tuple[str, str], int]:
    """Each person's fold. A set of one person is thus left out whole."""
    origins = dict.fromkeys(history.origin for history in histories)
    return {origin: number % FOLDS for number, origin in enumerate(origins)}


def report(examples: dict[Store, list[Examples]], sets: list[str], *, is_quick: bool) -> None:
    fold_of = folds(store.history for store in examples)
    by_fold = [fit(examples, lambda each, fold=fold: fold_of[each.origin] != fold) for fold in range(FOLDS)]
    print(f"Recall within {BUDGET:,} tokens. Idle requests need nothing. Sets with facts give coverage.\n")
    without_facts = {each.history.origin: each for each in examples if each.history.set == each.history.origin[0]}
    print(f"| Set | Probes | {' | '.join(TITLES)} |\n|{'---|' * (len(TITLES) + 2)}")
    for name in sets:
        stores = [store for store in examples if store.history.set == name]
        origins = {store.history.origin[0] for store in stores}
        is_compared = not is_quick and origins == {name}
        unseen = fit(examples, lambda each, name=name: each.origin[0] != name) if is_compared else None
        columns = defaultdict(list)
        for store in stores:
            for probe in store.history.probes:
                outcome = store.ask(probe, by_fold[fold_of[store.history.origin]])
                figures = {"Idle tokens": outcome.tokens, "Private": outcome.is_private}
                if probe.quotes or probe.evidence:
                    figures = {"Cross-validated": outcome.recall, "Tokens": outcome.tokens}
                if probe.evidence and store.history.facts:
                    model, plain = by_fold[fold_of[store.history.origin]], without_facts[store.history.origin]
                    figures["Half the budget"] = store.ask(probe, model, BUDGET // 2).recall
                    figures["Without facts"] = plain.ask(probe, model).recall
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
        examples = {}
        for history in [*histories, *data.variants(histories)]:
            print(f"\r{history.scope[:70]:70}", end="", file=sys.stderr)
            store = stores[history.scope] = Store(memory, history, stores.get(history.name))
            examples[store] = store.examples()
        options.output.write_text(fit(examples, lambda _: True).dumps())
        print(f"\rWrote {options.output}", file=sys.stderr)
        report(
            examples,
            [*dict.fromkeys(each.set for each in histories), "small stores", "junk facts"],
            is_quick=options.quick,
        )


if __name__ == "__main__":
    main()
