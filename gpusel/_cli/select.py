"""`gpusel select`."""

import json
import sys
from argparse import Namespace
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

import gpusel
from gpusel._cli.flags import with_flags
from gpusel._display.answers import run_line
from gpusel._display.summary import listing
from gpusel._files.columns import Conventions
from gpusel._files.grid import RowError
from gpusel._files.names import find_column, find_columns
from gpusel._files.read import (
    FileOptions,
    TableFile,
    TextFile,
    blaming_short_rows,
    open_table,
    without_extra_rows,
)
from gpusel._files.write import check_destinations, check_table_suffix, write_columns, write_table
from gpusel._plan import DECISION_NAMES
from gpusel._readers.lazy import LazyReader
from gpusel._run.result import Comparison, with_frequencies
from gpusel._selectors import params
from gpusel._selectors.base import result_of
from gpusel._table.table import reader_of
from gpusel._warnings import recording_warnings, warn

_PER_ROW = {
    "sample_weight": "weight",
    "groups": "group",
    "exposure": "exposure",
    "offset": "offset",
}
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


class Loaded(NamedTuple):
    X: pd.DataFrame | LazyReader  # the columns to test
    table: pd.DataFrame  # those read so far, which include the ones that have roles
    roles: dict[str, Hashable]
    names: list[Hashable]  # of all but the dropped ones


def run(options: Namespace) -> None:
    written = (options.output, options.subset, options.report, options.checkpoint, options.save)
    check_destinations(list(filter(None, written)), options.file)
    for path in filter(None, (options.output, options.subset)):
        check_table_suffix(path)
    params.check_count("--repeats", options.repeats, None, least=2)
    if options.n_features is not None and options.method != "minimal":
        raise ValueError("--n-features needs --method minimal. The others take --max-features.")
    if options.tolerance is not None and options.method != "minimal":
        raise ValueError("--tolerance needs --method minimal.")
    is_conditional = options.method == "conditional"
    if options.given and not is_conditional:
        raise ValueError("--given needs --method conditional. The others take --keep.")
    if is_conditional and (options.trials is not None or options.no_screens):
        raise ValueError("--method conditional takes neither --trials nor --no-screens.")
    has_fdr = is_conditional or options.method == "shadow-fdr"
    level, other = ("fdr", "alpha") if has_fdr else ("alpha", "fdr")
    if getattr(options, other) is not None:
        raise ValueError(f"--method {options.method} takes --{level}, not --{other}.")
    params.check_range(f"--{level}", getattr(options, level), 0, 1, None)
    options.task = "survival" if options.event and options.task == "auto" else options.task
    if (options.task == "survival") != bool(options.event):
        raise ValueError("--task survival and --event go together, with the time as --target.")
    if options.task == "ranking" and options.group is None:
        raise ValueError("--task ranking needs --group: the query of each row.")
    with recording_warnings() as of_the_file:
        file = open_file(options, options.target, "--target")
        X, table, roles, names = _load(options, file)

    y: Any = table[roles["target"]]
    if options.event is not None:
        y = table[[roles["target"], roles["event"]]]
    selector = _selector(options, reader_of(X).names)
    per_row: dict[str, Any] = {
        argument: table[roles[role]] if role in roles else None
        for argument, role in _PER_ROW.items()
    }
    selector.fit(X, y, checkpoint=options.checkpoint, **per_row)._file = options.file.name
    result = result_of(selector)
    result = replace(result, warnings=of_the_file + list(map(with_flags, result.warnings)))
    print(run_line(result), file=sys.stderr)
    answer: dict[str, Any] = {
        name: list(map(str, getattr(selector, f"{name}_"))) for name in DECISION_NAMES
    }
    selector.set_params(random_state=selector.seed_)
    if options.save:
        selector.save(options.save)
    paragraphs, evaluation = [], None
    if options.evaluate:
        evaluation = gpusel.evaluate(selector, X, y, **per_row)
        answer["evaluation"] = _as_json(evaluation)
        paragraphs.append(evaluation.summary())
    if options.repeats:
        stable = gpusel.stability(selector, X, y, options.repeats, **per_row)
        result = with_frequencies(result, stable.frequency)
        answer |= {"stability": stable.index, "frequency": stable.frequency.rename(str).to_dict()}
        paragraphs.append(f"Stability over {options.repeats} repeats: {stable.index:.2f}")

    print(
        json.dumps(answer)
        if options.json
        else "\n\n".join([listing(result, with_flags), *paragraphs])
    )
    if options.output:
        results = result.results.rename(index=str).reset_index()
        for name in results.columns.intersection(["duplicate_of", "twin"]):
            results[name] = results[name].map(str, na_action="ignore")
        write_table(results, options.output)
    if options.subset:
        left_out = {*selector.rejected_, *selector.tentative_}
        with recording_warnings(of_the_file):
            write_columns(file, [name for name in names if name not in left_out], options.subset)
    if options.report:
        from gpusel._display.page import write_report

        write_report(result, options.report, evaluation)


def _selector(options: Namespace, candidates: list[Hashable]) -> Any:
    screens = False if options.no_screens else "auto"
    given = {"n_trials": options.trials, "alpha": options.alpha, "fdr": options.fdr}
    own: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if options.method == "minimal":
        screen = gpusel.BorutaShap(screens=screens, **own) if own else "auto"
        own = {"screen": screen, "n_features": options.n_features}
        own |= {} if options.tolerance is None else {"tolerance": options.tolerance}
    if options.given:
        own["given"] = find_columns(options.given, candidates, "--given")
    return getattr(gpusel, options.selector)(
        task=options.task,
        time_ordered=options.time_ordered,
        screens=screens,
        keep=find_columns(options.keep, candidates, "--keep") or None,
        blocks=_blocks(options.block, candidates) or None,
        max_features=options.max_features,
        device=options.device,
        random_state=options.seed,
        client=options.scheduler,
        **own,
    )


def _blocks(entries: list[str], candidates: list[Hashable]) -> dict[str, list[Hashable]]:
    """A name that comes again adds to its block."""
    blocks: dict[str, list[Hashable]] = {}
    for entry in entries:
        name, _, columns = entry.partition("=")
        if not (name and columns):
            raise ValueError(f"--block takes NAME=COLUMN,COLUMN, not {entry!r}.")
        blocks.setdefault(name, []).extend(find_columns([columns], candidates, "--block"))
    return blocks


def _as_json(evaluation: Comparison) -> dict[str, Any]:
    names = ("score_all", "score_selected", "difference", "difference_se", "score_kept")
    figures = {name: getattr(evaluation, name) for name in names}
    interval = evaluation.difference_interval
    return {
        "score": evaluation.score_name,
        **{name: None if pd.isna(value) else value for name, value in figures.items()},
        "difference_interval": None if pd.isna(interval[0]) else interval,
        "selected": [list(map(str, selected)) for selected in evaluation.folds["selected"]],
    }


def _load(options: Namespace, file: TableFile) -> Loaded:
    names = file.names
    roles = {
        role: find_column(getattr(options, role), names, f"--{role}")
        for role in ("target", "event", *_PER_ROW.values())
        if getattr(options, role) is not None
    }
    dropped = find_columns(options.drop, names, "--drop")
    carried = find_columns(options.carry, names, "--carry")
    if both := [name for name in carried if name in dropped]:
        raise ValueError(f"Column {both[0]!r} is named by both --carry and --drop.")
    for role, name in roles.items():
        if name in dropped or list(roles.values()).count(name) > 1:
            raise ValueError(f"Column {name!r} is the {role}, and is also named by another flag.")

    as_text = [name for name in carried if name not in roles.values()]
    grouping = [roles["group"]] if "group" in roles else []
    wanted = [name for name in names if name not in dropped]
    how = conventions(options, file, as_text + grouping)
    if isinstance(file, TextFile):
        table = without_extra_rows(file.read(wanted, how))
        wanted = list(table.columns)
    else:
        table = file.read(list(roles.values()), how)
    if table.empty:
        raise ValueError(f"{options.file} has no rows.")
    with blaming_short_rows(file):
        table = _with_targets(table, roles, options.drop_missing_target)
    untested = {*roles.values(), *as_text}
    tested = [name for name in wanted if name not in untested]
    if isinstance(file, TextFile):
        file.warn_of_short_rows()
        return Loaded(table[tested], table, roles, wanted)
    file.warn_of_absent_columns(wanted)
    rows: Any = slice(None) if len(table) == file.parts.n_rows else table.index - 1
    X = LazyReader(tested, len(table), lambda some: file.read(some, how).iloc[rows])
    return Loaded(X, table, roles, wanted)


def _with_targets(table: pd.DataFrame, roles: dict[str, Hashable], drop: bool) -> pd.DataFrame:
    gaps = table[[roles[role] for role in ("target", "event") if role in roles]].isna().any(axis=1)
    if not gaps.any():
        return table
    first = gaps.idxmax()
    fact = f"The target is missing (NaN) in {gaps.sum()} of {len(gaps)} rows, first in row {first}"
    if not drop:
        raise RowError(first, f"{fact}. Pass --drop-missing-target to leave them out.")
    warn(f"{fact}. They are left out.")
    return table[~gaps]


def open_file(options: Namespace, named: str, flag: str) -> TableFile:
    separator = _SEPARATORS.get(options.separator, options.separator)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise ValueError(f"--separator takes one character, tab or space, not {separator!r}.")
    quotes, has_header = not options.no_quotes, not options.no_header
    reading = FileOptions(options.encoding, separator, quotes, has_header, options.sheet)
    return open_table(options.file, named, flag, reading)


def conventions(options: Namespace, file: TableFile, as_text: list[Hashable]) -> Conventions:
    levels = find_columns(options.categorical, file.names, "--categorical")
    levels += as_text if isinstance(file, TextFile) else []
    return Conventions(options.decimal, options.date_order, tuple(options.missing), tuple(levels))
