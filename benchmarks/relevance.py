"""What each tool finds of all relevant columns: a part of `benchmarks.quality`."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks import hidden, kinds, public, trust
from benchmarks.contenders import CONTENDERS, as_numbers, quietly
from benchmarks.generated import Problem
from benchmarks.markdown import to_markdown

_REAL_ROWS = 2000  # more would take the peers hours


def problems(folder: Path | None) -> dict[str, Callable[[int], Problem]]:
    names = (*public.BUNDLED, *(public.REAL if folder else ()))
    real = {name: partial(public.with_shuffled_copies, folder, name, _REAL_ROWS) for name in names}
    return {**real, **kinds.KINDS, **hidden.SMOOTH}


def measure(make: Callable[[int], Problem], method: str, seed: int) -> dict[str, Any]:
    """gpusel takes the table as it is. The peers get its text as numbers and its gaps filled."""
    if method.startswith("gpusel "):
        return trust.select(make, method.removeprefix("gpusel "), seed)
    problem = make(seed)
    X, y = as_numbers(problem.X, problem.y)
    return trust.counts(problem, quietly(CONTENDERS[method], X.fillna(X.min() - 1), y, seed))


def jobs(folder: Path | None, methods: list[str], seeds: range) -> Iterator[trust.Job]:
    for seed in seeds:
        for name, make in problems(folder).items():
            for method in filter(CONTENDERS.__contains__, methods):
                key = {"data": name, "method": method, "seed": seed}
                yield key, partial(measure, make, method, seed)


def report(records: pd.DataFrame) -> str:
    def cell(runs: pd.DataFrame) -> str:
        share = runs["found"].sum() / runs["relevant"].sum()
        return f"{share:.0%}, {(runs['false'] > 0).sum()} of {len(runs)}"

    def table(cells: "pd.Series[Any]") -> str:
        wide = cells.unstack().reindex(records["data"].unique()).fillna("")
        return to_markdown(wide.reset_index())

    keys = ["data", "method"]
    shares = records["false"] / (records["false"] + records["found"]).clip(lower=1)
    mean_shares = records.assign(share=shares).groupby(keys, sort=False)["share"].mean()
    sections = [
        "## Relevant columns found, and runs with any noise",
        table(records.groupby(keys, sort=False)[["found", "relevant", "false"]].apply(cell)),
        "## Mean share of noise in a selection",
        table(mean_shares.map("{:.2f}".format)),
    ]
    return "\n\n".join(sections) + "\n"
