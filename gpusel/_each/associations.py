"""`Associations`: what `select_each` found."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from gpusel._display.names import MAX_LENGTH_IN_TEXT, printable
from gpusel._display.summary import Summary
from gpusel._selectors import params
from gpusel._words import counted, in_words, quoted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LISTED = 5


@dataclass(frozen=True, repr=False, eq=False)
class Associations:
    """The pairs of a target and a column that `select_each` selected.

    Attributes
    ----------
    pairs : DataFrame
        A row for each selected pair, by target and then with the strongest evidence first. It holds
        ``target``, ``column``, ``p_value``, ``adjusted_p_value`` (the smallest `fdr` that would
        select it) and ``correlation``. The correlation is that of the normal scores, with any
        covariates regressed out. It is missing if either side has over two unordered levels.
    selected : dict
        The list of selected columns for every target, also for a skipped one.
    skipped : dict
        For each target that could not be used, the reason.
    warnings : list of str
        The messages of all warnings, even if they were silenced.
    targets, given : list
        The names of all targets, and of the covariates that vary.
    fdr : float
        The expected share of false rows in `pairs`, at most.
    n_rows, n_columns, n_tested_pairs : int
        The numbers that took part in the tests. Constant columns are not counted.
    device : str
        Where the tests ran.
    duration : float
        The seconds that the call took.

    Examples
    --------
    >>> import numpy as np
    >>> import gpusel
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 6))
    >>> links = gpusel.select_each(X, X[:, [4, 2]] + rng.normal(size=(500, 2)), fdr=0.01)
    >>> links.pairs[["target", "column", "correlation"]].round(1)
       target  column  correlation
    0       0       4          0.7
    1       1       2          0.7
    """

    __module__ = "gpusel"

    pairs: pd.DataFrame
    targets: list[Hashable]
    skipped: dict[Hashable, str]
    fdr: float
    n_rows: int
    n_columns: int
    n_tested_pairs: int
    given: list[Hashable]
    device: str
    duration: float
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def selected(self) -> dict[Hashable, list[Hashable]]:
        """The selected columns of every target, the surest first."""
        selected: dict[Hashable, list[Hashable]] = {target: [] for target in self.targets}
        for target, column in zip(self.pairs["target"], self.pairs["column"], strict=True):
            selected[target].append(column)
        return selected

    def summary(self) -> str:
        """Return what was tested and found, in words, with any warnings."""
        lines = [self._tested_line(), *self._found_lines()]
        lines += [f"Warning: {printable(message)}" for message in self.warnings]
        return Summary("\n".join(lines))

    def plot(
        self, *, ax: "Axes | None" = None, max_targets: int = 40, max_columns: int = 40
    ) -> "Axes":
        """Draw a heat map of the selected pairs, coloured by their correlation.

        It shows the targets with the most pairs, and the columns that those have most often. A dot
        marks every selected pair, as a curve or a class may have no correlation to show.
        """
        from gpusel._display.association_plot import plot_associations

        params.check_count("max_targets", max_targets)
        params.check_count("max_columns", max_columns)
        return plot_associations(self.pairs, ax, max_targets, max_columns)

    def __repr__(self) -> str:
        pairs = counted(len(self.pairs), "pair")
        return f"<gpusel.Associations: {pairs} for {counted(len(self.targets), 'target')}>"

    def _tested_line(self) -> str:
        columns = counted(self.n_columns, "column")
        targets = counted(len(self.targets) - len(self.skipped), "target")
        given = f", given {in_words(list(map(_quoted, self.given)))}" if self.given else ""
        return (
            f"select_each tested {columns} against {targets} in {counted(self.n_rows, 'row')}"
            f"{given}. It ran on {self.device} in {self.duration:.1f} s."
        )

    def _found_lines(self) -> list[str]:
        pairs = self.pairs
        rate = f"a false discovery rate of {100 * self.fdr:g}%"
        if pairs.empty:
            return [f"None of the {self.n_tested_pairs:,} pairs was selected at {rate}."]

        targets = counted(pairs["target"].nunique(), "target")
        columns = counted(pairs["column"].nunique(), "column")
        lines = [
            f"{len(pairs):,} of the {self.n_tested_pairs:,} pairs "
            f"{'was' if len(pairs) == 1 else 'were'} selected, linking {targets} with {columns}. "
            f"At {rate}, up to about {self.fdr * len(pairs):,.1f} of them may be false."
        ]
        surest = pairs.assign(strength=-pairs["correlation"].abs())
        surest = surest.sort_values(["p_value", "strength"], kind="stable").head(_MAX_LISTED)
        lines.append("The surest:")
        for target, column, correlation in surest[["target", "column", "correlation"]].itertuples(
            index=False
        ):
            # Adding 0.0 turns a rounded -0.0 into 0.0.
            size = (
                "" if pd.isna(correlation) else f" (correlation {round(correlation, 2) + 0.0:.2f})"
            )
            lines.append(f"  {_quoted(column)} for {_quoted(target)}{size}")

        counts = pairs["column"].value_counts().head(_MAX_LISTED)
        if shared := [f"{_quoted(name)} ({n:,})" for name, n in counts.items() if n > 1]:
            lines.append(f"The columns that matter for the most targets: {in_words(shared)}.")
        return lines


def _quoted(name: Hashable) -> str:
    return printable(quoted(name), MAX_LENGTH_IN_TEXT)
