"""Measures each statistical promise against known truth: `python -m benchmarks.trust`."""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import gpusel
from benchmarks import generated, hidden, public, targets
from benchmarks.generated import Problem
from benchmarks.markdown import to_markdown
from benchmarks.store import Store
from gpusel._types import Mask

Job = tuple[dict[str, Any], Callable[[], dict[str, Any]]]

BORUTAS = ("Boruta", "BorutaShap")
FDRS = (0.05, 0.1, 0.2)
SHARES = (0.1, 0.33, 0.5, 0.9)
# PowerShap's recall in percent at each share, read by eye from the figure of Verhaeghe et al.
PAPER_RECALL = {
    20: (100,) * 4,
    100: (100, 100, 100, 99),
    250: (100, 99, 95, 77),
    500: (100, 86, 67, 38),
}


def counts(problem: Problem, support: Mask) -> dict[str, int]:
    return {
        "found": int(support[problem.relevant].sum()),
        "relevant": int(problem.relevant.sum()),
        "false": int(support[problem.noise].sum()),
        "noise": int(problem.noise.sum()),
    }


def select(
    make: Callable[[int], Problem], method: str, seed: int, **options: Any
) -> dict[str, Any]:
    problem = make(seed)
    selector = getattr(gpusel, method)(random_state=seed, n_jobs=1, **problem.options, **options)
    selector.fit(problem.X, problem.y, groups=problem.groups)
    return counts(problem, selector.support_) | {"trials": selector.n_trials_}


def select_at_each_fdr(
    make: Callable[[int], Problem], seed: int, fdrs: tuple[float, ...] = FDRS
) -> dict[str, Any]:
    """Its evidence does not depend on `fdr`, so one run serves every level."""
    problem = make(seed)
    record = dict[str, Any]()
    results = gpusel.ShadowFDR(random_state=seed, n_jobs=1).fit(problem.X, problem.y).results_
    for fdr in fdrs:
        seen = counts(problem, results["adjusted_p_value"].to_numpy() <= fdr)
        record[f"false share at {fdr}"] = seen["false"] / max(seen["false"] + seen["found"], 1)
        record[f"recall at {fdr}"] = seen["found"] / seen["relevant"] if seen["relevant"] else None
    return record


def _jobs(
    problems: dict[str, Callable[[int], Problem]], methods: list[str], n_seeds: int
) -> Iterator[Job]:
    for seed in range(n_seeds):
        for name, make in problems.items():
            for method in methods:
                yield (
                    {"data": name, "method": method, "seed": seed},
                    partial(select, make, method, seed),
                )


def _public_problems(folder: Path | None) -> dict[str, Callable[[int], Problem]]:
    if folder is None:
        return {}
    return {name: partial(lambda name, _: public.load(folder, name), name) for name in public.NAMES}


def known_jobs(folder: Path | None) -> Iterator[Job]:
    return _jobs(_public_problems(folder) | {"copies": generated.copies}, ["BorutaShap"], 5)


def error_jobs(_: Path | None) -> Iterator[Job]:
    """Each method has seeds of its own, so that their runs can be pooled."""
    for seed in range(60):
        for n_rows, n_columns in ((1000, 5), (500, 30), (300, 300), (200, 5000)):
            for n_signals in (0, 2) if n_columns < 5000 or seed < 30 else ():
                shape = {"n_rows": n_rows, "n_columns": n_columns, "n_signals": n_signals}
                name = f"{n_rows} x {n_columns}, {n_signals} signals"
                method = BORUTAS[seed % 2]
                yield (
                    {"data": name, "method": "both", "seed": seed},
                    partial(select, partial(generated.independent, **shape), method, seed),
                )


def null_jobs(_: Path | None) -> Iterator[Job]:
    return _jobs({"500 x 30": generated.no_signal}, ["PowerShap"], 50)


def fdr_jobs(_: Path | None) -> Iterator[Job]:
    """Without a signal a run's share is 0 or 1, so its mean needs more seeds."""
    for name, make in generated.FDR_PROBLEMS.items():
        n_seeds = {"200 x 20,000": 0, "no signal": 100}.get(name, 20)
        for seed in range(n_seeds):
            yield {"data": name, "seed": seed}, partial(select_at_each_fdr, make, seed)


def wide_fdr_jobs(_: Path | None) -> Iterator[Job]:
    for seed in range(3):
        yield (
            {"data": "200 x 20,000", "seed": seed},
            partial(select_at_each_fdr, generated.very_wide, seed),
        )


def paper_jobs(_: Path | None) -> Iterator[Job]:
    for n_columns in PAPER_RECALL:
        cells: dict[str, Callable[[int], Problem]] = {
            f"{n_columns} columns, {share:.0%}": partial(
                generated.paper_simulation, n_columns=n_columns, share=share
            )
            for share in SHARES
        }
        yield from _jobs(cells, ["ShadowFDR", "PowerShap"], 1)


def dependent_jobs(_: Path | None) -> Iterator[Job]:
    return _jobs(
        generated.DEPENDENT_PROBLEMS, ["Boruta", "BorutaShap", "PowerShap", "ShadowFDR"], 10
    )


def hidden_jobs(_: Path | None) -> Iterator[Job]:
    yield from _jobs(hidden.IN_FEW_ROWS, ["BorutaShap", "ConditionalFDR", "MinimalSet"], 20)
    yield from _jobs(hidden.IN_ALL_ROWS, ["BorutaShap"], 20)


def default_jobs(_: Path | None) -> Iterator[Job]:
    """BorutaShap's trials alone, under each `correction` and `shadows`."""
    problems: dict[str, Callable[[int], Problem]] = {
        "weak signals": partial(generated.independent, n_rows=400, n_columns=40, n_signals=12),
        "correlated blocks": partial(generated.correlated_blocks, n_rows=300),
    }
    variants = [("shadows", "independent"), ("shadows", "joint")]
    variants += [("correction", name) for name in ("bonferroni", "bonferroni-active", "none")]
    for seed in range(10):
        for name, make in problems.items():
            for option, value in variants:
                key = {"data": name, "method": f"{option}={value}", "seed": seed}
                yield (
                    key,
                    partial(select, make, "BorutaShap", seed, screens=False, **{option: value}),
                )


def target_jobs(_: Path | None) -> Iterator[Job]:
    """The selectors take turns over the seeds."""
    for seed in range(42):
        method = ("BorutaShap", "Boruta", "ShadowFDR", "PowerShap")[seed % 4 if seed < 40 else 0]
        n_rows = 2000 if seed < 40 else 40_000
        for name in targets.CASES:
            key = {"data": name, "rows": n_rows, "method": method, "seed": 100 + seed}
            yield key, partial(targets.measure, getattr(gpusel, method), name, 100 + seed, n_rows)


def target_table(records: pd.DataFrame) -> pd.DataFrame:
    table = records.assign(runs=1).groupby(["data", "rows"], sort=False)
    return table[["runs", "found", "decoy", "false"]].sum().reset_index()


def count_table(records: pd.DataFrame) -> pd.DataFrame:
    records = records.assign(any=records["false"] > 0, all=records["found"] == records["relevant"])
    grouped = records.groupby(["data", "method"], sort=False)
    table = grouped.agg(
        seeds=("seed", "size"),
        relevant=("relevant", "first"),
        found=("found", "mean"),
        median_found=("found", "median"),
        runs_with_all=("all", "mean"),
        noise=("noise", "first"),
        false=("false", "mean"),
        median_false=("false", "median"),
        runs_with_false=("any", "mean"),
        trials=("trials", "mean"),
    )
    return table.round(2).rename(columns=lambda name: name.replace("_", " ")).reset_index()


def fdr_table(records: pd.DataFrame) -> pd.DataFrame:
    grouped = records.groupby("data", sort=False)
    table = grouped.size().to_frame("seeds")
    for fdr in FDRS:
        shares = grouped[f"false share at {fdr}"]
        table[f"at {fdr}"] = shares.mean().map("{:.3f}".format) + shares.sem().map(
            " ± {:.3f}".format
        )
    recall = grouped[[f"recall at {fdr}" for fdr in FDRS]].mean()
    table["lowest recall"] = recall.min(axis=1).map("{:.0%}".format).replace("nan%", "")
    return table.reset_index()


def paper_table(records: pd.DataFrame) -> pd.DataFrame:
    records = records.assign(recall=100 * records["found"] / records["relevant"])
    table = records.pivot_table(["recall", "false"], "data", "method", sort=False).round(1)
    table.columns = pd.Index([f"{method} {figure}" for figure, method in table.columns.tolist()])
    paper = {
        f"{n_columns} columns, {share:.0%}": recall
        for n_columns, recalls in PAPER_RECALL.items()
        for share, recall in zip(SHARES, recalls, strict=True)
    }
    return table.assign(**{"paper's recall": table.index.map(paper)}).reset_index()


PARTS = {
    "known": (known_jobs, count_table),
    "error": (error_jobs, count_table),
    "null": (null_jobs, count_table),
    "fdr": (fdr_jobs, fdr_table),
    "wide-fdr": (wide_fdr_jobs, fdr_table),
    "paper": (paper_jobs, paper_table),
    "dependent": (dependent_jobs, count_table),
    "hidden": (hidden_jobs, count_table),
    "targets": (target_jobs, target_table),
    "defaults": (default_jobs, count_table),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--data", type=Path, help="folder of the public data sets")
    parser.add_argument("--results", type=Path, default=Path("benchmark-results"))
    options = parser.parse_args()
    warnings.simplefilter("ignore", gpusel.SelectionWarning)
    for part in options.parts:
        jobs, table = PARTS[part]
        store = Store(options.results / f"trust-{part}.jsonl")
        for key, measure in jobs(options.data):
            store.once(key, measure)
        print(f"\n## {part}\n\n{to_markdown(table(store.frame()))}\n", flush=True)


if __name__ == "__main__":
    main()
