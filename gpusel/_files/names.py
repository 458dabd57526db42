"""Finds the column that a typed name means."""

import difflib
import unicodedata
from collections.abc import Hashable, Sequence

from gpusel._display.output import as_text


def folded(name: object) -> str:
    """Without the apostrophe that keeps a name such as =1+1 from running in a spreadsheet."""
    text = str(name)
    text = text[1:] if as_text(text[1:]) == text else text
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def holds(cells: list[str], name: str) -> bool:
    return folded(name) in folded(" ".join(cells)) and folded(name) in map(folded, cells)


def find_column(typed: str, names: Sequence[Hashable], flag: str) -> Hashable:
    """The column of that name, else the only one that differs in letter case or spaces."""
    matches = [name for name in names if str(name) == typed]
    matches = matches or [name for name in names if folded(name) == folded(typed)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(f"{flag} {typed!r} could mean any of the columns {matches}.")
    by_folded = {folded(name): str(name) for name in names}
    near = [by_folded[name] for name in difflib.get_close_matches(folded(typed), by_folded)]
    listed = ", ".join(map(repr, near or list(by_folded.values())[:10]))
    hint = f"Did you mean {listed}?" if near else f"The columns begin with {listed}."
    raise ValueError(f"{flag}: there is no column {typed!r}. {hint}")


def find_columns(typed: list[str], names: Sequence[Hashable], flag: str) -> list[Hashable]:
    """Names may be separated by commas too, unless a column's own name has one."""
    whole = set(map(str, names))
    parts = [part for entry in typed for part in ([entry] if entry in whole else entry.split(","))]
    return [find_column(part, names, flag) for part in parts]
