"""`gpusel select`."""

import json
import sys
from argparse import Namespace
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import pandas as pd

import gpusel
from gpusel._display.summary import listing, run_line
from gpusel._files.names import find_column
from gpusel._files.read import is_typed, read_file
from gpusel._files.values import Conventions, typed_frame
from gpusel._files.write import check_destinations, check_table_suffix, write_table
from gpusel._plan import DECISION_NAMES
from gpusel._selectors import params
from gpusel._selectors.showing import result_of


def run(options: Namespace, selector_name: str) -> None:
    written = (options.output, options.subset, options.report, options.checkpoint)
    check_destinations(list(filter(None, written)), options.file)
    for path in filter(None, (options.output, options.subset)):
        check_table_suffix(path)
    params.check_count("--repeats", options.repeats, None, least=2)
    table, roles = _load(options)

    selector = getattr(gpusel, selector_name)(
        task=options.task,
        time_ordered=options.time_ordered,
        screens=False if options.no_screens else "auto",
        max_features=options.max_features,
        device=options.device,
        random_state=options.seed,
        client=options.scheduler,
        **({} if options.trials is None else {"n_trials": options.trials}),
    )
    X, y = table.drop(columns=list(roles.values())), table[roles["target"]]
    per_row: dict[str, Any] = {
        argument: table[roles[role]] if role in roles else None
        for argument, role in (("sample_weight", "weight"), ("groups", "group"))
    }
    result = result_of(selector.fit(X, y, checkpoint=options.checkpoint, **per_row))
    print(run_line(result), file=sys.stderr)
    answer: dict[str, Any] = {
        name: list(map(str, getattr(selector, f"{name}_"))) for name in DECISION_NAMES
    }
    last_line = ""
    if options.repeats:
        selector.set_params(random_state=selector.seed_)
        stable = gpusel.stability(selector, X, y, options.repeats, **per_row)
        result = replace(
            result, results=result.results.assign(frequency=stable.frequency.to_numpy())
        )
        answer |= {"stability": stable.index, "frequency": stable.frequency.rename(str).to_dict()}
        last_line = f"\n\nStability over {options.repeats} repeats: {stable.index:.2f}"

    print(json.dumps(answer) if options.json else listing(result) + last_line)
    if options.output:
        results = result.results.rename(index=str).reset_index()
        results["duplicate_of"] = results["duplicate_of"].map(str, na_action="ignore")
        write_table(results, options.output)
    if options.subset:
        kept = {*selector.selected_, *roles.values()}
        write_table(table[[name for name in table.columns if name in kept]], options.subset)
    if options.report:
        from gpusel._display.report import write_report

        write_report(result, options.report)


def _load(options: Namespace) -> tuple[pd.DataFrame, dict[str, Hashable]]:
    """The table without its dropped columns, and the columns that are not candidates."""
    table = read_file(options.file, options.target, options.encoding, options.sheet)
    names = list(table.columns)
    roles = {
        role: find_column(getattr(options, role), names, f"--{role}")
        for role in ("target", "group", "weight")
        if getattr(options, role) is not None
    }
    dropped = _listed(options.drop, names, "--drop")
    for role, name in roles.items():
        if name in dropped or list(roles.values()).count(name) > 1:
            raise ValueError(f"Column {name!r} is the {role}, and is also named by another flag.")
    if table.empty:
        raise ValueError(f"{options.file} has no rows.")

    table = table.drop(columns=dropped)
    levels = _listed(options.categorical, names, "--categorical")
    if is_typed(options.file):
        return table.astype({name: "category" for name in levels if name not in dropped}), roles
    levels += [roles["group"]] if "group" in roles else []
    conventions = Conventions(
        options.decimal, options.date_order, tuple(options.missing), tuple(levels)
    )
    table = typed_frame(table, conventions)
    if (gaps := table[roles["target"]].isna()).any():
        raise ValueError(
            f"The target is missing (NaN) in {gaps.sum()} of {len(gaps)} rows, first in row "
            f"{gaps.idxmax()}: drop them."
        )
    return table, roles


def _listed(typed: list[str], names: list[Hashable], flag: str) -> list[Hashable]:
    """Names may be separated by commas too, unless a column's own name has one."""
    whole = set(map(str, names))
    parts = [part for entry in typed for part in ([entry] if entry in whole else entry.split(","))]
    return [find_column(part, names, flag) for part in parts]
