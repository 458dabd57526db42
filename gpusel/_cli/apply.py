"""`gpusel apply`: writes the columns of a file that a saved selection chose."""

import sys
from argparse import Namespace
from collections.abc import Hashable

import pandas as pd

import gpusel
from gpusel._cli.load import conventions_of, open_file
from gpusel._files.names import find_column, find_columns, normalize_name
from gpusel._files.read import TableFile, TextFile, TypedFile
from gpusel._files.write import check_destinations, check_table_suffix, copies_text, write_columns

_SELECTED = "The selected"  # stands in messages where a flag would, as no flag names these columns


def run(options: Namespace) -> None:
    for source in (options.file, options.selection):
        check_destinations([options.subset], source)
    check_table_suffix(options.subset)

    selected = _selected_names(options)
    wanted = selected + options.carry
    if not wanted:
        raise ValueError(f"{options.selection} selects no column.")

    file = open_file(options, wanted[0], _SELECTED)
    _check_has_columns(options, file, selected)
    carried = find_columns(options.carry, file.names, "--carry")
    kept = {find_column(name, file.names, _SELECTED) for name in selected} | {*carried, *file.keys}

    _write_subset(options, file, [name for name in file.names if name in kept], carried)
    print(f"Wrote {len(kept)} of {len(file.names)} columns to {options.subset}.", file=sys.stderr)


def _selected_names(options: Namespace) -> list[str]:
    """Load the selection, and return the names of the columns that its `subset` would keep."""
    selector = gpusel.load(options.selection)
    if not selector._fitted_on_frame:
        raise ValueError(f"{options.selection} was fitted on an array, so it names no columns.")
    empty_table = pd.DataFrame(columns=selector.results_.index)
    subset = selector.subset(
        empty_table, tentative=options.tentative, duplicates=not options.no_duplicates
    )
    return list(map(str, subset.columns))


def _check_has_columns(options: Namespace, file: TableFile, selected: list[str]) -> None:
    present = set(map(normalize_name, file.names))
    if missing := [name for name in selected if normalize_name(name) not in present]:
        raise ValueError(f"{options.file} lacks {len(missing)} of the selected columns: {missing}")


def _write_subset(
    options: Namespace, file: TableFile, names: list[Hashable], carried: list[Hashable]
) -> None:
    if isinstance(file, TextFile):
        file.grid.header.warn_of_repeats(names)
    if isinstance(file, TypedFile):
        file.warn_of_absent_columns(names)
    elif not copies_text(file, options.subset):
        # What is written is values and not the text of cells, so the columns must be read first.
        file.read(names, conventions_of(options, file, as_text=carried))
    write_columns(file, names, options.subset)
    if isinstance(file, TextFile):
        file.warn_of_short_rows()
