"""`gpusel apply`."""

import sys
from argparse import Namespace

import pandas as pd

import gpusel
from gpusel._cli.select import conventions, open_file
from gpusel._files.names import find_column, find_columns, normalize_name
from gpusel._files.read import TypedFile
from gpusel._files.write import check_destinations, check_table_suffix, copies_text, write_columns


def run(options: Namespace) -> None:
    for source in (options.file, options.selection):
        check_destinations([options.subset], source)
    check_table_suffix(options.subset)
    selector = gpusel.load(options.selection)
    if not selector._fitted_on_frame:
        raise ValueError(f"{options.selection} was fitted on an array, so it names no columns.")
    seen = pd.DataFrame(columns=selector.results_.index)
    chosen = selector.subset(
        seen, tentative=options.tentative, duplicates=not options.no_duplicates
    )
    wanted = list(map(str, chosen.columns))
    if not wanted + options.carry:
        raise ValueError(f"{options.selection} selects no column.")

    file = open_file(options, (wanted + options.carry)[0], "The selected")
    names = file.names
    present = set(map(normalize_name, names))
    if missing := [name for name in wanted if normalize_name(name) not in present]:
        raise ValueError(f"{options.file} lacks {len(missing)} of the selected columns: {missing}")
    carried = find_columns(options.carry, names, "--carry")
    kept = {*carried, *(find_column(name, names, "The selected") for name in wanted)}
    in_order = [name for name in names if name in kept]
    if isinstance(file, TypedFile):
        file.warn_of_absent_columns(in_order)
    elif not copies_text(file, options.subset):
        file.read(in_order, conventions(options, file, carried))
    write_columns(file, in_order, options.subset)
    if not isinstance(file, TypedFile):
        file.warn_of_short_rows()
    print(f"Wrote {len(kept)} of {len(names)} columns to {options.subset}.", file=sys.stderr)
