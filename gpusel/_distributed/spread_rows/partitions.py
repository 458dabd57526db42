"""A Dask table, read partition by partition. Only a sample of its rows reaches the caller.

Every choice follows from a row's number in the whole table, so the partitioning has no say.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpusel._backend.containers import array_module, on_device_of, to_host
from gpusel._distributed.client import computed, is_dask
from gpusel._distributed.spread_rows.aligned import cell_sums
from gpusel._table.binning import CUT_SAMPLE_ROWS
from gpusel._target.classes import MAX_CLASSES
from gpusel._target.per_row import read_weights
from gpusel._types import Array, Floats, Ints

_SAMPLE_CELLS = 2**25
_MIN_SAMPLE_ROWS = 1024


class Part(NamedTuple):
    """A partition's rows of positive weight."""

    X: Any
    y: pd.DataFrame
    weights: Floats | None
    numbers: Ints  # in the whole table

    @property
    def draws(self) -> Ints:
        """A fixed random number for each row."""
        return pd.util.hash_array(self.numbers + 1)


class _Survey(NamedTuple):
    n_rows: int
    n_kept: int
    weight: float
    n_missing: int
    n_infinite: int
    firsts: list["pd.Series[Any]"]  # of each output: its distinct values, by their first row


@dataclass(frozen=True)
class Partitions:
    client: Any
    parts: list[Any]  # delayed Parts; none is kept in memory
    n_rows: int
    mean_weight: float
    class_rows: Ints  # rows that between them have every class

    @classmethod
    def of(cls, client: Any, X: Any, y: Any, sample_weight: Any) -> "Partitions":
        from dask import delayed

        if y is None:
            raise ValueError("Selection requires y to be passed, but the target y is None")
        tables = _pieces(X)
        per_row = list(
            zip(
                _pieces_like(client, X, y, "y"),
                _pieces_like(client, X, sample_weight, "sample_weight"),
                strict=True,
            )
        )
        surveys = computed(client, [delayed(_survey)(*pair) for pair in per_row])
        total = pd.DataFrame(surveys).drop(columns="firsts").sum()
        n_rows = int(total["n_kept"])
        for fault, count in (("missing (NaN)", "n_missing"), ("infinite", "n_infinite")):
            if total[count]:
                raise ValueError(f"The target is {fault} in {total[count]:.0f} of {n_rows} rows.")
        if not n_rows:
            raise ValueError(
                "sample_weight is zero in every row." if total["n_rows"] else "X has no rows."
            )
        starts = np.cumsum([0, *(survey.n_rows for survey in surveys)]).tolist()
        parts = [
            delayed(_part)(table, *pair, start)
            for table, pair, start in zip(tables, per_row, starts, strict=False)
        ]
        return cls(client, parts, n_rows, total["weight"] / n_rows, _class_rows(surveys, starts))

    def each(self, function: Any, *arguments: Any) -> list[Any]:
        from dask import delayed

        tasks = [delayed(function)(part, *arguments) for part in self.parts]
        return computed(self.client, tasks)

    def sample(self, n_columns: int) -> Part:
        size = np.clip(_SAMPLE_CELLS // max(n_columns, 1), _MIN_SAMPLE_ROWS, CUT_SAMPLE_ROWS)
        drawn = self.each(_sample, size / self.n_rows, self.class_rows)
        X, y, weights, numbers = zip(*filter(None, drawn), strict=True)
        return Part(
            _stacked(X),
            _stacked(y),
            None if weights[0] is None else np.concatenate(weights),
            np.concatenate(numbers),
        )

    def checksums(self) -> dict[str, Ints]:
        found = self.each(_checksums)
        return {name: np.sum([sums[name] for sums in found], axis=0) for name in found[0]}


def _pieces(data: Any) -> list[Any]:
    if hasattr(data, "chunks"):
        data = data.rechunk({1: -1}) if data.ndim == 2 else data
        return list(data.to_delayed().ravel())
    return list(data.to_delayed())


def _pieces_like(client: Any, X: Any, data: Any, name: str) -> list[Any]:
    """`data` in the same pieces as the rows of `X`."""
    from dask import delayed

    tables = _pieces(X)
    if data is None:
        return [None] * len(tables)
    if not is_dask(data):
        lengths = computed(client, [delayed(len)(table) for table in tables])
        values = pd.DataFrame(to_host(data))
        if len(values) != sum(lengths):
            raise ValueError(
                f"X has {sum(lengths)} rows but {name} has {len(values)}: their lengths differ."
            )
        return [values.iloc[start:stop] for start, stop in pairwise(np.cumsum([0, *lengths]))]
    if hasattr(X, "chunks") and hasattr(data, "chunks") and X.shape[0] == data.shape[0]:
        data = data.rechunk({0: X.chunks[0]})
    if len(pieces := _pieces(data)) != len(tables):
        raise ValueError(
            f"X has {len(tables)} partitions but {name} has {len(pieces)}: partition them alike."
        )
    return pieces


def _kept(y: Any, sample_weight: Any) -> tuple[pd.DataFrame, Floats | None, Ints]:
    """The target and weights of the rows that count, and those rows' places."""
    y = pd.DataFrame(to_host(y)).reset_index(drop=True)
    if sample_weight is None:
        return y, None, np.arange(len(y))
    weights = read_weights(sample_weight, len(y), may_all_be_zero=True)
    assert weights is not None
    places = np.flatnonzero(weights)
    return y.iloc[places], weights[places], places


def _survey(y: Any, sample_weight: Any) -> _Survey:
    target, weights, _ = _kept(y, sample_weight)
    return _Survey(
        len(y),
        len(target),
        len(target) if weights is None else float(weights.sum()),
        int(target.isna().any(axis=1).sum()),
        int(target.select_dtypes("floating").isin([np.inf, -np.inf]).any(axis=1).sum()),
        [_first_of_each(column) for _, column in target.items()],
    )


def _first_of_each(values: "pd.Series[Any]") -> "pd.Series[Any]":
    return values.drop_duplicates().iloc[: MAX_CLASSES + 1].astype(object)


def _class_rows(surveys: list[_Survey], starts: list[int]) -> Ints:
    numbered = (
        [values.set_axis(values.index + start) for values in survey.firsts]
        for survey, start in zip(surveys, starts, strict=False)
    )
    outputs = zip(*numbered, strict=True)
    return np.concatenate([_first_of_each(pd.concat(output)).index for output in outputs])


def _part(X: Any, y: Any, sample_weight: Any, start: int) -> Part:
    if X.shape[0] != len(y):
        raise ValueError(
            f"A partition of X has {X.shape[0]} rows but that of y has {len(y)}: their lengths "
            "differ. Partition them alike."
        )
    target, weights, places = _kept(y, sample_weight)
    return Part(X if len(places) == len(y) else _rows(X, places), target, weights, places + start)


def _rows(X: Any, places: Ints) -> Any:
    if hasattr(X, "iloc"):
        return X.iloc[places]
    with on_device_of(X):
        return X[array_module(X).asarray(places)]


def _sample(part: Part, share: float, class_rows: Ints) -> Part | None:
    if not len(part.numbers):
        return None
    places = np.flatnonzero((part.draws < share * 2.0**64) | np.isin(part.numbers, class_rows))
    weights = None if part.weights is None else part.weights[places]
    return Part(to_host(_rows(part.X, places)), part.y.iloc[places], weights, part.numbers[places])


def _stacked(pieces: tuple[Any, ...]) -> Array:
    if not isinstance(pieces[0], pd.DataFrame):
        return np.concatenate(pieces)
    whole = pd.concat(pieces, ignore_index=True)
    # pandas gives up a category whose levels differ between the pieces.
    return whole.astype(dict.fromkeys(pieces[0].select_dtypes("category").columns, "category"))


def _checksums(part: Part) -> dict[str, Ints]:
    weights = np.ones(len(part.numbers)) if part.weights is None else part.weights
    tables = {"values in X": part.X, "target": part.y, "sample_weight": weights[:, None]}
    return {name: cell_sums(table, part.numbers) for name, table in tables.items()}
