"""Declares the commands and their flags."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from gpusel import _METHODS as METHODS
from gpusel import __version__
from gpusel._target import TASKS

# The settings of a flag that takes several columns, and may be repeated.
_COLUMN_LIST: dict[str, Any] = {
    "action": "extend",
    "nargs": "+",
    "default": [],
    "metavar": "COLUMN",
}


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="gpusel", description="Tell which columns of a table really matter."
    )
    parser.add_argument("--version", action="version", version=f"gpusel {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    demo = commands.add_parser("demo", help="select on a generated table with a known answer")
    _add_method_flags(demo, default_seed=0)

    # An abbreviation that works today would break when a later flag shares its start.
    select = commands.add_parser("select", help="select the columns of a file", allow_abbrev=False)
    _add_file_argument(select)
    select.add_argument("--target", required=True, metavar="COLUMN", help="the column to explain")
    _add_method_flags(select, default_seed=None)
    _add_selection_flags(select)
    _add_output_flags(select)
    _add_carry_flag(select)
    _add_reading_flags(select)

    each = commands.add_parser("each", help="select for many targets at once", allow_abbrev=False)
    _add_file_argument(each)
    _add_each_flags(each)
    _add_reading_flags(each)

    apply = commands.add_parser("apply", help="apply a saved selection", allow_abbrev=False)
    apply.add_argument("selection", type=Path, help="what `select --save` wrote")
    _add_file_argument(apply)
    _add_apply_flags(apply)
    _add_carry_flag(apply)
    _add_reading_flags(apply)
    return parser


def _number_or_word(text: str) -> float | str:
    """Return a number if the text is one. The selector checks any word."""
    try:
        return float(text)
    except ValueError:
        return text


def _add_file_argument(command: ArgumentParser) -> None:
    command.add_argument(
        "file", help="CSV, Parquet, Excel, JSON, ...; for Parquet also a folder, pattern or URL"
    )


def _add_method_flags(command: ArgumentParser, default_seed: int | None) -> None:
    add = command.add_argument
    add("--method", choices=METHODS, default="boruta-shap", help="default: %(default)s")
    add("--seed", type=int, default=default_seed, help="makes the run repeatable")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")


def _add_selection_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    block_list: dict[str, Any] = _COLUMN_LIST | {"metavar": "NAME=COLUMN,COLUMN"}
    add("--task", choices=("auto", *TASKS), default="auto")
    add("--alpha", type=float, help="the accepted chance of selecting any noise; 0.05 for Boruta")
    add("--fdr", type=float, help="for shadow-fdr and conditional: the share of noise; 0.1")
    add("--time-ordered", action="store_true", help="the rows are in time order")
    add(
        "--no-screens",
        action="store_true",
        help="the trials alone decide; Boruta has no error rate then",
    )
    add("--max-order", type=int, metavar="N", help="search all combinations of up to N columns")
    add("--drop", **_COLUMN_LIST, help="columns to leave out, such as IDs")
    add("--drop-missing-target", action="store_true", help="leave out rows without a target")
    add("--keep", **_COLUMN_LIST, help="columns that are always selected")
    add(
        "--given",
        **_COLUMN_LIST,
        help="the columns that you have: for --method conditional, or minimal for what to add",
    )
    add("--block", **block_list, help="columns that get one decision, such as a variable's dummies")
    add("--n-features", type=int, metavar="N", help="with --method minimal: keep exactly N")
    add(
        "--tolerance",
        type=_number_or_word,
        help="with --method minimal: the score that may be given up, or auto (default) or 1se",
    )
    add("--evaluate", action="store_true", help="also score the selection on unseen rows")
    add("--group", metavar="COLUMN", help="marks rows that belong together")
    add("--weight", metavar="COLUMN", help="holds each row's weight")
    add("--period", metavar="COLUMN", help="holds each row's period, in which columns are judged")
    add(
        "--event", metavar="COLUMN", help="for survival: whether the target's time ends in an event"
    )
    add("--exposure", metavar="COLUMN", help="for counts: the time or size at risk")
    add("--offset", metavar="COLUMN", help="a prediction on the link scale to start from")
    add("--trials", type=int, metavar="N", help="most trials; a larger N continues a checkpoint")
    add("--max-features", type=int, metavar="N", help="keep at most the N best columns")
    add("--repeats", type=int, metavar="N", help="also select on N row subsamples")
    add("--checkpoint", type=Path, metavar="FILE", help="stores each trial; rerun to continue")
    add("--scheduler", metavar="ADDRESS", help="spread the trials over this Dask cluster")


def _add_each_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--targets",
        **_COLUMN_LIST,
        required=True,
        help="names, or FIRST..LAST; if no other column is left, each is a target of the others",
    )
    add("--fdr", type=float, default=0.1, help="the accepted share of false pairs; %(default)s")
    add("--given", **_COLUMN_LIST, help="covariates to take out of both sides, such as a batch")
    add("--drop", **_COLUMN_LIST, help="columns to leave out, such as IDs")
    add("--group", metavar="COLUMN", help="marks rows that belong together")
    add("--weight", metavar="COLUMN", help="holds each row's weight")
    add("--time-ordered", action="store_true", help="the rows are in time order")
    add("--seed", type=int, help="makes the run repeatable")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--scheduler", metavar="ADDRESS", help="spread the targets over this Dask cluster")
    add("--output", type=Path, metavar="FILE", help="write the pairs, as CSV, Parquet, ...")
    add("--plot", type=Path, metavar="FILE", help="write a heat map, as PNG, SVG or PDF")


def _add_output_flags(command: ArgumentParser) -> None:
    add = command.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print the decisions and interactions as JSON")
    add("--output", type=Path, metavar="FILE", help="write the results table")
    add("--subset", type=Path, metavar="FILE", help="write the selected columns and the target")
    add("--report", type=Path, metavar="FILE", help="write an HTML report")
    add("--save", type=Path, metavar="FILE", help="write the selection, for `gpusel apply`")


def _add_apply_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--subset", type=Path, required=True, metavar="FILE", help="write the selected columns")
    add("--tentative", action="store_true", help="add the tentative columns")
    add("--no-duplicates", action="store_true", help="leave one of each group of near-duplicates")


def _add_carry_flag(command: ArgumentParser) -> None:
    command.add_argument("--carry", **_COLUMN_LIST, help="columns to copy to --subset, such as IDs")


def _add_reading_flags(command: ArgumentParser) -> None:
    add = command.add_argument_group("reading text and spreadsheets").add_argument
    add("--encoding", default="utf-8", help="any that Python knows; default: %(default)s")
    add("--separator", metavar="MARK", help="one character, tab or space; found if , ; | or tab")
    add("--no-header", action="store_true", help="the first row is data: columns are 1, 2, ...")
    add("--no-quotes", action="store_true", help="quotation marks are plain text")
    add("--sheet", help="a workbook's sheet; the first by default")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--date-order", choices=("dmy", "mdy"), help="how to read 01/02/2024")
    add("--missing", action="append", default=[], metavar="TEXT", help="also means a missing value")
    add("--categorical", **_COLUMN_LIST, help="columns of levels, even if they look like numbers")
