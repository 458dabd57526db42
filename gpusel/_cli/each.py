"""`gpusel each`: tests the columns of a file against many targets, and writes the pairs."""

import sys
from argparse import Namespace
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

import gpusel
from gpusel._cli.load import conventions_of, open_file
from gpusel._display.output import replacing
from gpusel._files.names import find_column, find_columns
from gpusel._files.read import TableFile, TextFile, without_extra_rows
from gpusel._files.write import check_destinations, check_table_suffix, write_table
from gpusel._readers.lazy import LazyReader
from gpusel._selectors import params

_RANGE_MARK = ".."
_PICTURE_SUFFIXES = (".png", ".svg", ".pdf")


def run(options: Namespace) -> None:
    params.check_range("--fdr", options.fdr, 0, 1)
    _check_output_paths(options)
    file = _open(options)

    roles = {
        flag: [] if name is None else [find_column(name, file.names, flag)]
        for flag, name in (("--weight", options.weight), ("--group", options.group))
    }
    roles["--given"] = find_columns(options.given, file.names, "--given")
    roles["--drop"] = find_columns(options.drop, file.names, "--drop")
    targets = _find_targets(options.targets, file.names, _flags_by_column(roles))
    dropped = set(roles["--drop"])
    names, read = _open_columns(options, file, dropped, as_text=roles["--group"])

    present = set(names)
    targets = [name for name in targets if name in present]
    untested = {*targets, *file.keys, *(name for named in roles.values() for name in named)}
    tested = [name for name in names if name not in untested]
    links = gpusel.select_each(
        read(tested or targets),
        read(targets) if tested else None,
        fdr=options.fdr,
        given=read(roles["--given"]) if roles["--given"] else None,
        sample_weight=_only_column(read, roles["--weight"]),
        groups=_only_column(read, roles["--group"]),
        time_ordered=options.time_ordered,
        device=options.device,
        random_state=options.seed,
        client=options.scheduler,
    )

    if options.output:
        write_table(links.pairs.astype({"target": str, "column": str}), options.output)
    print(replace(links, warnings=[]).summary())  # The warnings have been shown.
    if options.plot:
        _write_picture(links, options.plot)
    if not options.output and len(links.pairs):
        print("Pass --output pairs.csv to write all the pairs.", file=sys.stderr)


def _check_output_paths(options: Namespace) -> None:
    check_destinations([path for path in (options.output, options.plot) if path], options.file)
    if options.output:
        check_table_suffix(options.output)
    if options.plot and options.plot.suffix.lower() not in _PICTURE_SUFFIXES:
        known = ", ".join(_PICTURE_SUFFIXES)
        raise ValueError(f"Cannot tell the format of {options.plot}: end it in {known}.")


def _open(options: Namespace) -> TableFile:
    """Open the file. The first target helps to find its header, so it must be a single name."""
    entry = options.targets[0]
    first = entry.partition(",")[0].partition(_RANGE_MARK)[0]
    try:
        return open_file(options, first or entry, "--targets")
    except ValueError:
        if first == entry:
            raise
        return open_file(options, entry, "--targets")  # A name may itself hold such a mark.


def _flags_by_column(roles: dict[str, list[Hashable]]) -> dict[Hashable, str]:
    flags: dict[Hashable, str] = {}
    for flag, names in roles.items():
        for name in names:
            if flags.setdefault(name, flag) != flag:
                raise ValueError(f"Column {name!r} is named by both {flags[name]} and {flag}.")
    return flags


def _find_targets(
    entries: list[str], names: list[Hashable], flags: dict[Hashable, str]
) -> list[Hashable]:
    """Return the columns that the entries name. FIRST..LAST leaves out any that has `flags`."""
    exact_names = {str(name): name for name in names}
    targets: list[Hashable] = []
    for entry in entries:
        for part in [entry] if entry in exact_names else entry.split(","):
            first, mark, last = part.partition(_RANGE_MARK)
            if mark and part not in exact_names:
                ends = [names.index(find_column(end, names, "--targets")) for end in (first, last)]
                targets += [name for name in names[min(ends) : max(ends) + 1] if name not in flags]
                continue
            name = (
                exact_names[part] if part in exact_names else find_column(part, names, "--targets")
            )
            if name in flags:
                raise ValueError(f"Column {name!r} is named by both --targets and {flags[name]}.")
            targets.append(name)
    return list(dict.fromkeys(targets))


def _open_columns(
    options: Namespace, file: TableFile, dropped: set[Hashable], as_text: list[Hashable]
) -> tuple[list[Hashable], Any]:
    """Return the names of the file's columns, and a function that gives a table of any of them."""
    conventions = conventions_of(options, file, as_text)
    names = [name for name in file.names if name not in dropped]
    if isinstance(file, TextFile):
        table = without_extra_rows(file.read(names, conventions))
        file.warn_of_short_rows()
        return list(table.columns), table.__getitem__

    file.warn_of_absent_columns(names)

    def read(columns: list[Hashable]) -> LazyReader:
        return LazyReader(columns, file.parts.n_rows, lambda some: file.read(some, conventions))

    return names, read


def _only_column(read: Any, names: list[Hashable]) -> Any:
    if not names:
        return None
    table = read(names)
    return table.series(0) if isinstance(table, LazyReader) else table.iloc[:, 0]


def _write_picture(links: Any, path: Path) -> None:
    import matplotlib

    matplotlib.use("agg")  # There may be no window system.
    with replacing(path) as draft:
        links.plot().figure.savefig(draft, dpi=150)
