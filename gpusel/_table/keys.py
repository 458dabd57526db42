"""Finds the columns that may be *keys*: rows that share their value belong together.

A customer's ID is a key, and so is the customer's income. Bins cannot show that, as each holds many
customers. So some rows with equal values are noted while the table is binned, and the codes then
tell whether those rows are alike in other columns too. No target is needed for any of this.
"""

import math

import numpy as np

from gpusel._backend.base import MISSING_KEY
from gpusel._backend.containers import array_module, to_host
from gpusel._readers.base import Block
from gpusel._readers.columns import Kind
from gpusel._table.binned import BinnedTable
from gpusel._types import Array, Floats, Ints

# All of these are judgements. `benchmarks.promises` guards them with panels of several kinds.

MIN_KEY_VALUES = 20
"""A key has at least this many values that repeat. With fewer, a column is a plain category."""

# Any float32 column repeats a few of its values by chance, in up to this share of a sample's rows.
_CHANCE_REPEATS_PER_ROW = 1 / 400

# Another column must be this much more correlated in tied rows than in those with the next value,
# and by so many standard errors.
_MIN_EXCESS_CORRELATION = 0.1
_MIN_STANDARD_ERRORS = 4

# Budgets of time. All suspects get a first look, and the best ones a closer one.
_MIN_SUSPECTS = 32
_MAX_SUSPECTS = 256
_CELLS_PER_SUSPECT = 2**16  # Of the sample.
_MIN_SUSPECTS_PER_BLOCK = 8
_MAX_COMPARED_COLUMNS = 256
_TIES_AT_FIRST_LOOK = 32
_N_CLOSER_LOOKS = 8
_MAX_TIES = 1024

# Ties are sought in ever more of the sample's rows, until there are enough.
_FIRST_ROWS_SORTED = 4096
_GROWTH_OF_ROWS_SORTED = 3


class KeyFinder:
    """Notes tied rows block by block, and finds the keys once the table has its codes."""

    def __init__(self, n_columns: int) -> None:
        self._n_columns = n_columns
        self._n_repeated = np.zeros(n_columns, np.int32)
        self._ties: dict[int, Ints] = {}

    def add(self, sample: Array, block: Block, n_repeated: Array) -> None:
        """Note the ties in a block's `sample`, given how many values each column repeats there."""
        n_repeated = to_host(n_repeated)
        self._n_repeated[block.span] = n_repeated
        min_repeated = max(MIN_KEY_VALUES, _CHANCE_REPEATS_PER_ROW * len(sample))
        suspects = np.flatnonzero(n_repeated >= min_repeated)

        is_number = np.equal(block.kinds, Kind.NUMBER)[suspects]
        likeliest_first = suspects[np.lexsort((-n_repeated[suspects], is_number))]
        affordable = len(sample) * self._n_columns // _CELLS_PER_SUSPECT
        n_suspects = min(max(affordable, _MIN_SUSPECTS), _MAX_SUSPECTS)
        quota = math.ceil(n_suspects * len(block.positions) / self._n_columns)
        for place in likeliest_first[: max(quota, _MIN_SUSPECTS_PER_BLOCK)].tolist():
            n_wanted = min(n_repeated[place] // 2, _MAX_TIES // 2)
            self._ties[int(block.positions[place])] = _ties_in(sample[:, place], n_wanted)

    def key_sizes(self, table: BinnedTable, sampled_rows: Ints) -> Ints:
        """Return how many values each key repeats, and 0 for any other column.

        `sampled_rows` has the table's number of each row of the sample, or -1 if it lacks that row.
        """
        ties = {column: sampled_rows[rows] for column, rows in self._ties.items()}
        ties = {column: rows[:, (rows >= 0).all(axis=0)] for column, rows in ties.items()}
        suspects = [column for column in ties if ties[column].shape[1] >= MIN_KEY_VALUES // 2]

        if len(suspects) > _N_CLOSER_LOOKS:
            evidence = [
                _evidence(table, column, ties[column][:, :_TIES_AT_FIRST_LOOK])
                for column in suspects
            ]
            suspects = [suspects[place] for place in np.argsort(evidence)[-_N_CLOSER_LOOKS:]]

        # The best of many comparisons reaches the root by chance.
        n_comparisons = max(len(ties) * min(self._n_columns, _MAX_COMPARED_COLUMNS), 1)
        min_evidence = max(_MIN_STANDARD_ERRORS, 1 + math.sqrt(2 * math.log(n_comparisons)))
        sizes = np.zeros(self._n_columns, np.int32)
        for column in suspects:
            if _evidence(table, column, ties[column]) >= min_evidence:
                sizes[column] = self._n_repeated[column]
        return sizes


def is_missing(values: Array) -> Array:
    """Return which of a column's values, as a reader gives them, are missing."""
    return values == MISSING_KEY if values.dtype.kind == "i" else values != values


def _ties_in(values: Array, n_wanted: int) -> Ints:
    """Return 3 x ties: two rows with one value, and a row with the next, in random order.

    Each repeated value gives one tie, so that a frequent one, such as 0, counts for no more.
    """
    rng = np.random.default_rng(0)
    xp = array_module(values)
    n_sorted = _FIRST_ROWS_SORTED
    while True:
        # A random order keeps the rows of a tie from being neighbours in a sorted file.
        rows = rng.choice(len(values), min(n_sorted, len(values)), replace=False)
        drawn = to_host(values[xp.asarray(rows)])
        is_present = ~is_missing(drawn)
        order = np.argsort(drawn[is_present], kind="stable")
        in_order = drawn[is_present][order]

        starts = np.flatnonzero(in_order[1:] != in_order[:-1]) + 1
        starts_after_a_tie = starts[np.diff(starts, prepend=0) >= 2]
        if len(starts_after_a_tie) >= n_wanted or n_sorted >= len(values):
            places = rng.permutation(starts_after_a_tie)[:_MAX_TIES] + np.array([[-2], [-1], [0]])
            return rows[is_present][order][places]
        n_sorted *= _GROWTH_OF_ROWS_SORTED


def _evidence(table: BinnedTable, column: int, ties: Ints) -> float:
    """Return by how many standard errors some other column is more alike in `column`'s ties.

    Rows with the next value are the control. They are just as alike where two columns are merely
    correlated, as a house's area and its number of rooms are.
    """
    others = np.delete(np.arange(table.n_columns), column)
    nearest = np.argsort(np.abs(others - column), kind="stable")[:_MAX_COMPARED_COLUMNS]
    if not len(nearest):
        return 0
    compared = np.sort(others[nearest])
    codes = to_host(table.gather(compared, ties.ravel()))
    assert table.n_bins is not None
    # A missing value counts as a column's largest.
    values = np.minimum(codes, table.n_bins[compared, None], dtype=np.float32)
    values -= values.mean(axis=1, keepdims=True)
    first, second, following = np.hsplit(values, 3)

    variances: Floats = (values**2).mean(axis=1, keepdims=True) + 1e-9
    excess = ((second - following) ** 2 - (second - first) ** 2) / (2 * variances)
    correlations = excess.mean(axis=1)
    standard_errors = (excess.std(axis=1) + 1e-9) / ties.shape[1] ** 0.5
    is_large = correlations >= _MIN_EXCESS_CORRELATION

    # The ties of a rounded measurement are alike too, but mostly as its neighbouring values are.
    of_neighbours = 1 - ((second - following) ** 2).mean(axis=1) / (2 * variances[:, 0])
    is_clear = (of_neighbours > _MIN_STANDARD_ERRORS / ties.shape[1] ** 0.5) & values.any(axis=1)
    is_number = table.kinds[column] == Kind.NUMBER
    if is_number and correlations[is_large].sum() < of_neighbours[is_clear].sum():
        return 0
    return float((is_large * correlations / standard_errors).max())
