"""Measures the search for columns that act together: `python -m benchmarks.interactions`."""

import argparse
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import pandas as pd

import gpusel
from benchmarks import public, together
from benchmarks.markdown import to_markdown
from benchmarks.store import Store
from benchmarks.together import Case, Make

_PEER_TABLES = ((20_000, 100), (100_000, 300))


def fitted(case: Case, seed: int, **options: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gpusel.SelectionWarning)
        selector = gpusel.BorutaShap(random_state=seed, **case.options, **options)
        return selector.fit(case.X, case.y, **case.per_row)


def listed_sets(selector: Any) -> set[tuple[int, ...]]:
    """Return the sets of `interactions_`, by their columns' positions."""
    position_of = {name: position for position, name in enumerate(selector.results_.index)}
    return {
        tuple(map(position_of.__getitem__, names)) for names in selector.interactions_["columns"]
    }


def measure(make: Make, seed: int) -> dict[str, bool]:
    """The search comes before the trials, so two of those will do."""
    case = make(seed)
    selector = fitted(case, seed, n_jobs=1, n_trials=2)
    sets = listed_sets(selector)
    return {
        "all selected": all(selector.support_[list(each)].all() for each in case.sets),
        "all named": sets.issuperset(case.sets),
        "any other set": bool(sets.difference(case.sets)),
    }


def counts(make: Make, seeds: range) -> dict[str, int]:
    runs = joblib.Parallel(n_jobs=-1)(joblib.delayed(measure)(make, seed) for seed in seeds)
    return {"runs": len(runs)} | {name: sum(run[name] for run in runs) for name in runs[0]}


def known_sets(folder: Path | None) -> dict[str, Make]:
    orders = (3, 4, 5) if folder else ()
    parities = {f"rebate_xor{k}": partial(together.public_parity, folder, k) for k in orders}
    return {**parities, **together.WITH_SETS, **together.WITHOUT_SETS}


def additive(folder: Path | None) -> dict[str, Make]:
    """The real tables take turns over the seeds."""
    names = (*public.BUNDLED, *((*public.REAL, "madelon") if folder else ()))
    return {kind: partial(_additive, folder, names, kind) for kind in together.KINDS}


def _additive(folder: Path | None, names: tuple[str, ...], kind: str, seed: int) -> Case:
    return together.additive(folder, names[seed % len(names)], kind, seed)


def beside_interpret(shape: tuple[int, int], seed: int) -> dict[str, Any]:
    """`measure_interactions` gives no test, so it is told how many pairs are true.

    Its time leaves out the additive model that it should start from, whose scores it is given.
    gpusel's is that of a whole default fit.
    """
    from interpret.utils import measure_interactions
    from sklearn.linear_model import LinearRegression

    case = together.several_pairs(seed, *shape)
    additive_scores = LinearRegression().fit(case.X, case.y).predict(case.X)
    started = time.perf_counter()
    ranked = measure_interactions(case.X, case.y, len(case.sets), init_score=additive_scores)
    peer_seconds = time.perf_counter() - started

    selector = fitted(case, seed)
    sets = listed_sets(selector)
    return {
        "true pairs": len(case.sets),
        "gpusel": len(sets.intersection(case.sets)),
        "gpusel, other sets": len(sets.difference(case.sets)),
        "gpusel, seconds": selector.duration_,
        "interpret": len({pair for pair, _ in ranked}.intersection(case.sets)),
        "interpret, seconds": peer_seconds,
        "ratio": peer_seconds / selector.duration_,
    }


def run_part(part: str, options: argparse.Namespace) -> Iterator[tuple[dict[str, Any], Any]]:
    """Yield the key of each of a part's records, and the function that measures it."""
    first = options.first_seed
    if part == "peer":
        fitted(together.several_pairs(0, 3000, 100), 0)  # This compiles the kernels.
        for shape in _PEER_TABLES:
            for seed in range(first, first + options.turns):
                key = {"table": "{:,} x {:,}".format(*shape), "seed": seed}
                yield key, partial(beside_interpret, shape, seed)
        return
    tables = known_sets(options.data) if part == "sets" else additive(options.data)
    for name, make in tables.items():
        yield {"table": name}, partial(counts, make, range(first, first + options.runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["sets", "additive", "peer"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--data", type=Path, help="folder of the public data sets")
    parser.add_argument("--results", type=Path, default=Path("benchmark-results"))
    parser.add_argument("--runs", type=int, default=20, help="of each table")
    parser.add_argument("--turns", type=int, default=2, help="beside the peer")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    for part in options.parts:
        store = Store(options.results / f"interactions-{part}.jsonl")
        for key, work in run_part(part, options):
            store.once(key, work)
        table: pd.DataFrame = store.frame().round(2)
        print(f"\n## {part}\n\n{to_markdown(table)}\n", flush=True)


if __name__ == "__main__":
    main()
