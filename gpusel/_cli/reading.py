"""Applies the reading flags."""

from argparse import Namespace
from collections.abc import Hashable

from gpusel._files.columns import Conventions
from gpusel._files.names import find_columns
from gpusel._files.read import FileOptions, TableFile, TextFile, open_table

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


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
