"""`gpusel select`."""

import json
import sys
from argparse import Namespace
from collections.abc import Hashable

import pandas as pd

import gpusel
from gpusel._cli.summary import run_summary, selection_text
from gpusel._files.names import find_column
from gpusel._files.read import is_typed, read_file
from gpusel._files.values import Conventions, typed_frame
from gpusel._files.write import check_destinations, check_table_suffix, write_table
from gpusel._plan import DECISION_NAMES


def run(options: Namespace, selector_name: str) -> None:
    destinations = [path for path in (options.output, options.subset) if path]
    check_destinations([*destinations, *filter(None, [options.checkpoint])], options.file)
    for path in destinations:
        check_table_suffix(path)
    table, roles = _load(options)

    selector = getattr(gpusel, selector_name)(
        task=options.task,
        time_ordered=options.time_ordered,
        device=options.device,
        random_state=options.seed,
    )
    if options.trials is not None:
        selector.set_params(n_trials=options.trials)
    selector.fit(
        table.drop(columns=list(roles.values())),
        table[roles["target"]],
        sample_weight=table[roles["weight"]] if "weight" in roles else None,
        groups=table[roles["group"]] if "group" in roles else None,
        checkpoint=options.checkpoint,
    )

    print(run_summary(selector), file=sys.stderr)
    if options.json:
        names = {name: list(map(str, getattr(selector, f"{name}_"))) for name in DECISION_NAMES}
        print(json.dumps(names))
    else:
        print(selection_text(selector))
    if options.output:
        write_table(selector.results_.rename(index=str).reset_index(), options.output)
    if options.subset:
        kept = {*selector.selected_, *roles.values()}
        write_table(table[[name for name in table.columns if name in kept]], options.subset)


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
    return typed_frame(table, conventions), roles


def _listed(typed: list[str], names: list[Hashable], flag: str) -> list[Hashable]:
    """Names may be separated by commas too, unless a column's own name has one."""
    whole = set(map(str, names))
    parts = [part for entry in typed for part in ([entry] if entry in whole else entry.split(","))]
    return [find_column(part, names, flag) for part in parts]
