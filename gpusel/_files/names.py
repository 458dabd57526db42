"""Finds the column that a typed name means."""

import difflib
import unicodedata
from collections.abc import Hashable, Sequence

from gpusel._display.output import as_text

_MAX_LISTED_NAMES = 10  # in the message for a name that resembles no column


def normalize_name(name: object) -> str:
    """Return the form in which names are compared, which ignores letter case and extra spaces.

    It also lacks the apostrophe that keeps a name such as =1+1 from running in a spreadsheet.
    """
    text = str(name)
    if as_text(text[1:]) == text:
        text = text[1:]
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def contains_name(cells: list[str], name: str) -> bool:
    """Return whether one of the cells is `name`, once both are normalized."""
    normalized = normalize_name(name)
    # One search of the whole row is quick, and rules out most rows.
    if normalized not in normalize_name(" ".join(cells)):
        return False
    return normalized in map(normalize_name, cells)


def find_column(typed: str, names: Sequence[Hashable], flag: str) -> Hashable:
    """Return the column named `typed`, or else the only one that differs in letter case or spaces.

    If there is none, the error names the `flag` that `typed` came with, and suggests columns.
    """
    matches = [name for name in names if str(name) == typed]
    if not matches:
        matches = [name for name in names if normalize_name(name) == normalize_name(typed)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(f"{flag} {typed!r} could mean any of the columns {matches}.")
    raise ValueError(f"{flag}: there is no column {typed!r}. {_suggestion(typed, names)}")


def find_columns(typed: list[str], names: Sequence[Hashable], flag: str) -> list[Hashable]:
    """Return the columns that the entries of `typed` name.

    An entry may hold several names with commas between them, unless it is itself a column's name.
    """
    exact_names = set(map(str, names))
    columns = []
    for entry in typed:
        parts = [entry] if entry in exact_names else entry.split(",")
        columns += [find_column(part, names, flag) for part in parts]
    return columns


def _suggestion(typed: str, names: Sequence[Hashable]) -> str:
    """Return a sentence that lists the names most like `typed`, or else the first few."""
    spellings = {normalize_name(name): str(name) for name in names}
    if similar := difflib.get_close_matches(normalize_name(typed), spellings):
        listed = ", ".join(repr(spellings[name]) for name in similar)
        return f"Did you mean {listed}?"
    listed = ", ".join(map(repr, list(spellings.values())[:_MAX_LISTED_NAMES]))
    return f"The columns begin with {listed}."
