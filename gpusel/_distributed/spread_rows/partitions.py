"""Reads a Dask table partition by partition. Only a sample of its rows reaches the caller.

Every choice follows from a row's number in the whole table, so the partitioning has no say.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpusel._backend.containers import array_module, is_dask, on_device_of, to_host
from gpusel._distributed.client import compute
from gpusel._distributed.spread_rows.aligned import column_checksums
from gpusel._readers.labels import LabelComparison, compare_labels, labels_of, refuse_reordered
from gpusel._table.binning import CUT_SAMPLE_ROWS
from gpusel._target.classes import MAX_CLASSES
from gpusel._target.per_row import read_weights
from gpusel._types import Array, Floats, Ints

# The caller's sample has about CUT_SAMPLE_ROWS rows. A wide table gets fewer, to keep within a
# budget for the caller's memory, which is 256 MiB of float64. The floor is a judgement: fewer rows
# would give rough cuts.
_MAX_SAMPLE_CELLS = 2**25
_MIN_SAMPLE_ROWS = 1024

_NOTE_ON_LABELS = (
    "With Dask, whose from_pandas sorts the rows by their labels, take it from the same frame as "
    "X. Or else compute it, and X.index, first."
)


class Part(NamedTuple):
    """The rows of positive weight of one partition, or of a sample of all partitions."""

    X: Any
    y: pd.DataFrame
    weights: Floats | None
    row_numbers: Ints  # The rows' positions in the whole table.

    @property
    def row_hashes(self) -> Ints:
        """A uint64 for each row that looks random, and depends only on the row's number."""
        return pd.util.hash_array(self.row_numbers + 1)  # The hash of 0 is 0.


class _Survey(NamedTuple):
    """What a first pass finds in one partition's target and weights.

    All but `n_rows` count only the rows of positive weight. `first_occurrences` holds the distinct
    values of each output, indexed by the partition's first row that has each.
    """

    n_rows: int
    n_weighted_rows: int
    total_weight: float
    n_missing: int
    n_infinite: int
    first_occurrences: list["pd.Series[Any]"]


@dataclass(frozen=True)
class Partitions:
    """A Dask table with its target and weights.

    Attributes
    ----------
    client : distributed.Client
        It computes the partitions.
    parts : list
        A delayed `Part` for each partition. None is kept in memory: each pass computes them anew.
    label_comparisons : dict
        For the target and the weights, a delayed comparison of each partition's index with X's.
    n_rows : int
        The number of rows of positive weight.
    mean_weight : float
        The mean weight of those rows.
    class_rows : array
        The numbers of some rows that between them have every class.
    """

    client: Any
    parts: list[Any]
    label_comparisons: dict[str, list[Any]]
    n_rows: int
    mean_weight: float
    class_rows: Ints

    @classmethod
    def of(cls, client: Any, X: Any, y: Any, sample_weight: Any) -> "Partitions":
        """Check the target and the weights in one pass, and pair them with the partitions of X."""
        from dask import delayed

        if y is None:
            raise ValueError("Selection requires y to be passed, but the target y is None")
        tables = _delayed_partitions(X)
        targets = _partitioned_like(client, X, y, "y")
        weights = _partitioned_like(client, X, sample_weight, "sample_weight")

        surveys = compute(client, list(map(delayed(_survey), targets, weights)))
        totals = pd.DataFrame(surveys).drop(columns="first_occurrences").sum()
        _check_totals(totals)
        n_rows = int(totals["n_weighted_rows"])

        # The pieces of an array in memory are frames too, but their labels are not the caller's.
        arguments = [("y", y, targets), ("sample_weight", sample_weight, weights)]
        label_comparisons = {
            name: list(map(delayed(_compare_labels), tables, pieces))
            for name, data, pieces in arguments
            if is_dask(data) or labels_of(data) is not None
        }

        first_rows = np.cumsum([0, *(survey.n_rows for survey in surveys[:-1])]).tolist()
        return cls(
            client,
            parts=list(map(delayed(_part), tables, targets, weights, first_rows)),
            label_comparisons=label_comparisons,
            n_rows=n_rows,
            mean_weight=totals["total_weight"] / n_rows,
            class_rows=_class_rows(surveys, first_rows),
        )

    def sample(self, n_columns: int) -> Part:
        """Return a random sample of the rows, on the host, with a row of every class.

        This is the first pass over X, so it also refuses X's index labels in another order.
        """
        n_affordable = _MAX_SAMPLE_CELLS // max(n_columns, 1)
        share = np.clip(n_affordable, _MIN_SAMPLE_ROWS, CUT_SAMPLE_ROWS) / self.n_rows
        sampling = self._tasks(_sample_of_part, share, self.class_rows)
        comparisons, *samples = compute(self.client, [self.label_comparisons, *sampling])
        for name, by_part in comparisons.items():
            refuse_reordered(name, by_part, note=_NOTE_ON_LABELS)

        present = [sample for sample in samples if sample is not None]
        X, y, weights, row_numbers = zip(*present, strict=True)
        return Part(
            _stacked(X),
            _stacked(y),
            None if weights[0] is None else np.concatenate(weights),
            np.concatenate(row_numbers),
        )

    def checksums(self) -> dict[str, Ints]:
        """Return a checksum of each column of X, the target and the weights, over all rows."""
        by_part = compute(self.client, self._tasks(_checksums_of_part))
        return {name: np.sum([sums[name] for sums in by_part], axis=0) for name in by_part[0]}

    def _tasks(self, function: Any, *arguments: Any) -> list[Any]:
        """Return ``function(part, *arguments)`` for each part, delayed."""
        from dask import delayed

        return [delayed(function)(part, *arguments) for part in self.parts]


def _is_dask_array(collection: Any) -> bool:
    return hasattr(collection, "chunks")


def _delayed_partitions(collection: Any) -> list[Any]:
    """Return a Dask frame, series or array as delayed pieces, each of some whole rows."""
    if not _is_dask_array(collection):
        return list(collection.to_delayed())
    if collection.ndim == 2:
        collection = collection.rechunk({1: -1})
    return list(collection.to_delayed().ravel())


def _partitioned_like(client: Any, X: Any, data: Any, name: str) -> list[Any]:
    """Return the argument called `name` in one piece for each partition of X."""
    from dask import delayed

    tables = _delayed_partitions(X)
    if data is None:
        return [None] * len(tables)

    if not is_dask(data):
        lengths = compute(client, [delayed(len)(table) for table in tables])
        frame = pd.DataFrame(to_host(data))
        if len(frame) != sum(lengths):
            raise ValueError(
                f"X has {sum(lengths)} rows but {name} has {len(frame)}: their lengths differ."
            )
        return [frame.iloc[start:stop] for start, stop in pairwise(np.cumsum([0, *lengths]))]

    if _is_dask_array(X) and _is_dask_array(data) and X.shape[0] == data.shape[0]:
        data = data.rechunk({0: X.chunks[0]})
    pieces = _delayed_partitions(data)
    if len(pieces) != len(tables):
        raise ValueError(
            f"X has {len(tables)} partitions but {name} has {len(pieces)}: partition them alike."
        )
    return pieces


def _check_totals(totals: "pd.Series[Any]") -> None:
    """Refuse a faulty target or an empty table, given the sums of the surveys' fields."""
    n_rows = int(totals["n_weighted_rows"])
    faults = {"missing (NaN)": totals["n_missing"], "infinite": totals["n_infinite"]}
    for fault, n_faulty in faults.items():
        if n_faulty:
            raise ValueError(f"The target is {fault} in {n_faulty:.0f} of {n_rows} rows.")
    if not totals["n_rows"]:
        raise ValueError("X has no rows.")
    if not n_rows:
        raise ValueError("sample_weight is zero in every row.")


def _class_rows(surveys: list[_Survey], first_rows: list[int]) -> Ints:
    """Return the numbers of the rows in which each output first has each of its values."""
    class_rows = []
    for output in range(len(surveys[0].first_occurrences)):
        in_whole_table = []
        for survey, first_row in zip(surveys, first_rows, strict=True):
            values = survey.first_occurrences[output]
            in_whole_table.append(values.set_axis(values.index + first_row))
        class_rows.append(_first_occurrences(pd.concat(in_whole_table)).index)
    return np.concatenate(class_rows)


def _first_occurrences(values: "pd.Series[Any]") -> "pd.Series[Any]":
    """Return the distinct values with their index, but only enough to show that they are many."""
    return values.drop_duplicates().iloc[: MAX_CLASSES + 1].astype(object)


def _stacked(pieces: tuple[Any, ...]) -> Array:
    """Return the rows of several arrays or frames as one."""
    if not isinstance(pieces[0], pd.DataFrame):
        return np.concatenate(pieces)
    whole = pd.concat(pieces, ignore_index=True)
    # pandas gives up a category whose levels differ between the pieces.
    return whole.astype(dict.fromkeys(pieces[0].select_dtypes("category").columns, "category"))


# The functions below run on the workers, on one partition each.


def _survey(y: Any, sample_weight: Any) -> _Survey:
    target, weights, _ = _weighted_rows(y, sample_weight)
    is_infinite = target.select_dtypes("floating").isin([np.inf, -np.inf])
    return _Survey(
        n_rows=len(y),
        n_weighted_rows=len(target),
        total_weight=len(target) if weights is None else float(weights.sum()),
        n_missing=int(target.isna().any(axis=1).sum()),
        n_infinite=int(is_infinite.any(axis=1).sum()),
        first_occurrences=[_first_occurrences(column) for _, column in target.items()],
    )


def _part(X: Any, y: Any, sample_weight: Any, first_row: int) -> Part:
    """Return the Part of a partition that starts at `first_row` of the whole table."""
    if X.shape[0] != len(y):
        raise ValueError(
            f"A partition of X has {X.shape[0]} rows but that of y has {len(y)}: their lengths "
            "differ. Partition them alike."
        )
    target, weights, positions = _weighted_rows(y, sample_weight)
    if len(positions) < len(y):
        X = _take_rows(X, positions)
    return Part(X, target, weights, positions + first_row)


def _compare_labels(X: Any, data: Any) -> LabelComparison | None:
    return compare_labels(labels_of(X), labels_of(data))


def _weighted_rows(y: Any, sample_weight: Any) -> tuple[pd.DataFrame, Floats | None, Ints]:
    """Return the target, the weights and the positions of the rows whose weight is not 0."""
    y = pd.DataFrame(to_host(y)).reset_index(drop=True)
    weights = read_weights(sample_weight, len(y), may_all_be_zero=True)
    if weights is None:
        return y, None, np.arange(len(y))
    positions = np.flatnonzero(weights)
    return y.iloc[positions], weights[positions], positions


def _take_rows(X: Any, positions: Ints) -> Any:
    if hasattr(X, "iloc"):
        return X.iloc[positions]
    with on_device_of(X):
        return X[array_module(X).asarray(positions)]


def _sample_of_part(part: Part, share: float, class_rows: Ints) -> Part | None:
    """Return about that share of a part's rows, and its `class_rows`. An empty part gives None."""
    if not len(part.row_numbers):
        return None
    is_drawn = part.row_hashes < share * 2.0**64
    positions = np.flatnonzero(is_drawn | np.isin(part.row_numbers, class_rows))
    return Part(
        to_host(_take_rows(part.X, positions)),
        part.y.iloc[positions],
        None if part.weights is None else part.weights[positions],
        part.row_numbers[positions],
    )


def _checksums_of_part(part: Part) -> dict[str, Ints]:
    """Return the checksums under the names that a checkpoint stores."""
    weights = np.ones(len(part.row_numbers)) if part.weights is None else part.weights
    tables = {"values in X": part.X, "target": part.y, "sample_weight": weights[:, None]}
    return {name: column_checksums(table, part.row_numbers) for name, table in tables.items()}
