"""Puts into words which columns act together."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from gpusel._display.names import MAX_LENGTH_IN_TEXT, labels_for
from gpusel._run.result import Result
from gpusel._words import counted, in_words, quoted

_MAX_SETS_OF_A_COLUMN = 3
_MAX_SETS_PER_LINE = 10


class Company(NamedTuple):
    """Whom one column acts with."""

    sets: list[list[Hashable]]  # Its partners' names in each of its sets, the strongest first.
    is_needed: bool  # Whether one of those sets is pure.

    def text(self, in_quotes: bool = True) -> str:
        """Return the partners as in "with 'b', and with 'c' and 'd'"."""
        sets = self.sets[:_MAX_SETS_OF_A_COLUMN]
        if in_quotes:
            sets = [[quoted(name) for name in names] for names in sets]
        parts = [f"with {names}" for names in _sets_in_words(sets)]
        if len(self.sets) > len(sets):
            parts.append(f"in {counted(len(self.sets) - len(sets), 'more set')}")
        return ", and ".join([", ".join(parts[:-1]), parts[-1]]) if parts[1:] else parts[0]

    def clause(self, is_first: bool = False) -> str:
        """Return the words on the partners, which may be the first that are said of a column."""
        if self.is_needed:
            return f"it acts mainly together {self.text()}"
        return f"it {'acts' if is_first else 'also acts'} together {self.text()}"


def companies(result: Result) -> dict[int, Company]:
    """Return by position the company of each column of a listed set, and of its stand-ins."""
    found: dict[int, Company] = {}
    for partner_set in result.partners.sets:
        for seat in partner_set.seats:
            others = [result.names[member] for member in partner_set.members if member != seat[0]]
            for column in seat:
                sets, is_needed = found.get(column, Company([], False))
                if others not in sets:
                    sets.append(others)
                found[column] = Company(sets, is_needed or partner_set.is_pure)
    return found


def interactions_line(result: Result) -> str:
    """Return the line that names the strongest sets, or an empty one if none is listed."""
    sets = [list(names) for names in result.interactions["columns"]]
    if not sets:
        return ""
    listed = "; ".join(_sets_in_words(sets[:_MAX_SETS_PER_LINE]))
    if len(sets) > _MAX_SETS_PER_LINE:
        listed += f"; and {counted(len(sets) - _MAX_SETS_PER_LINE, 'more set')}"
    return f"Acting together, strongest first: {listed}"


def search_line(result: Result) -> str:
    """Return the sentence on how far the search was complete, or an empty one if none ran."""
    if result.max_order < 2:
        return ""
    sets = "pair of" if result.max_order == 2 else f"combination of up to {result.max_order}"
    return f"Some columns tell nothing unless seen together, so every {sets} columns was tried."


def _sets_in_words(sets: list[list[Hashable]]) -> Iterator[str]:
    """Yield each set as "a, b and c". A long name is shortened, alike in all the sets."""
    texts = list(dict.fromkeys(str(name) for names in sets for name in names))
    label_of = dict(zip(texts, labels_for(texts, MAX_LENGTH_IN_TEXT), strict=True))
    for names in sets:
        yield in_words([label_of[str(name)] for name in names])
