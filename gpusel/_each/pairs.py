"""Gathers the pairs of all blocks, and selects among them at one false discovery rate."""

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._each.associations import Associations
from gpusel._each.targets import Block, Targets
from gpusel._screens.pairs.rounds import Found, PairTests
from gpusel._stats import q_values_among
from gpusel._table.dependence import run_spans
from gpusel._types import Floats, Ints

# A column drifts if so many neighbouring rows count as one. Only a warning depends on it.
_MIN_DRIFTING_SPAN = 2


class Pairs:
    """The pairs that could be selected at a rate of `fdr`. Of all others, only the number counts.

    Attributes
    ----------
    tested_targets : set of int
        The targets that had anything to explain.
    """

    def __init__(self, fdr: float) -> None:
        self.tested_targets: set[int] = set()
        self._fdr = fdr
        self._drifting_targets: set[int] = set()
        no_pairs = np.empty(0, int)
        self._by_block: list[tuple[Ints, Ints, Floats, Floats, Floats]] = [
            (no_pairs, no_pairs, np.empty(0), np.empty(0), np.empty(0))
        ]
        self._selected = (no_pairs, no_pairs)

    def add(self, block: Block, found: Found) -> None:
        """Take in the tests of one block."""
        self.tested_targets.update(block.targets[found.is_usable].tolist())
        self._drifting_targets.update(block.targets[found.drifts].tolist())
        may_pass = found.p_values <= self._fdr
        outputs = found.outputs[may_pass]
        self._by_block.append(
            (
                block.targets[outputs],
                found.columns[may_pass],
                found.p_values[may_pass],
                found.correlations[may_pass],
                block.outputs.shares[outputs],
            )
        )

    def associations(
        self, tests: PairTests, targets: Targets, device: str, duration: float
    ) -> Associations:
        """Select by the rule of Benjamini and Hochberg, and return the result."""
        tested = np.array(sorted(self.tested_targets), int)
        n_pairs = len(tested) * len(tests.columns)
        if targets.are_columns:
            n_pairs -= int(np.isin(tested, tests.columns).sum())

        of_targets, of_columns, p_values, correlations = self._by_target()
        adjusted = q_values_among(p_values, n_pairs)
        chosen = np.flatnonzero(adjusted <= self._fdr)
        strengths = np.nan_to_num(np.abs(correlations[chosen]))
        chosen = chosen[np.lexsort((-strengths, p_values[chosen], of_targets[chosen]))]
        self._selected = (of_targets[chosen], of_columns[chosen])

        column_names = tests.table.names
        columns = {
            "target": pd.Series(targets.names_of(of_targets[chosen]), dtype=object),
            "column": pd.Series([column_names[each] for each in of_columns[chosen]], dtype=object),
            "p_value": p_values[chosen],
            "adjusted_p_value": adjusted[chosen],
            "correlation": correlations[chosen],
        }
        skipped = sorted(targets.skipped.keys() - self.tested_targets)
        return Associations(
            pairs=to_host(pd.DataFrame(columns).infer_objects()),
            targets=targets.names_of(targets.positions),
            skipped={targets.reader.names[each]: targets.skipped[each] for each in skipped},
            fdr=self._fdr,
            n_rows=tests.table.n_rows,
            n_columns=len(tests.columns),
            n_tested_pairs=n_pairs,
            given=[] if tests.given is None else tests.given.names,
            device=device,
            duration=duration,
        )

    def n_drifting(self, tests: PairTests) -> int:
        """Return in how many of the selected pairs both sides are alike in neighbouring rows."""
        of_targets, of_columns = self._selected
        suspects = of_columns[np.isin(of_targets, list(self._drifting_targets))]
        if not len(suspects):
            return 0
        columns, n_pairs = np.unique(suspects, return_counts=True)
        rng = np.random.default_rng(tests.seed)
        spans = run_spans(tests.table.select(columns), np.arange(tests.table.n_rows), rng)
        return int(n_pairs[spans >= _MIN_DRIFTING_SPAN].sum())

    def _by_target(self) -> tuple[Ints, Ints, Floats, Floats]:
        """Return each pair's target, column, p-value and correlation.

        The p-values of a target's classes are combined by Simes' rule, and have no one direction.
        """
        fields = [np.concatenate(field) for field in zip(*self._by_block, strict=True)]
        order = np.lexsort((fields[2], fields[1], fields[0]))
        targets, columns, p_values, correlations, shares = (field[order] for field in fields)
        is_first = (np.diff(targets, prepend=-1) != 0) | (np.diff(columns, prepend=-1) != 0)
        firsts = np.flatnonzero(is_first)
        ranks = 1 + np.arange(len(order)) - firsts[is_first.cumsum() - 1]
        combined = np.minimum.reduceat(p_values / (ranks * shares), firsts).clip(max=1)
        correlations = np.where(shares == 1, correlations, np.nan)
        return targets[firsts], columns[firsts], combined, correlations[firsts]
