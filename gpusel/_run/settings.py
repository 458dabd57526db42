"""What a run is to do, and with which data."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gpusel._methods.base import Method
from gpusel._models.libraries import task_of
from gpusel._readers.base import Reader
from gpusel._repairs.copied_rows import copy_groups
from gpusel._run.fingerprint import fingerprint
from gpusel._run.result import Wording
from gpusel._table.binned import BinnedTable
from gpusel._target.per_row import name_of, take_rows, warn_if_reordered
from gpusel._target.reading import read_target
from gpusel._target.target import Target
from gpusel._types import Ints, Mask
from gpusel._user_table import Table, reader_of

CheckpointPath = str | PathLike[str] | None


class Earlier(NamedTuple):
    """What a selector that ran first leaves to a minimal set, for each column."""

    passed: Mask
    relevant: Mask  # those of them that it did not reject
    reasons: NDArray[np.str_] | None = None  # if it was one of gpusel's
    may_widen: bool = False  # the user did not choose it


@dataclass(frozen=True)
class Settings:
    """`prepare` replaces each "auto" by what it comes to."""

    name: str
    method: Method
    wording: Wording
    settings: Mapping[
        str, Any
    ]  # every parameter as the user gave it, for a checkpoint and a report
    defaults: Mapping[str, Any]
    model: Any  # an estimator of any library, or None
    task: str
    importance: str | Callable[..., Any]
    explainer: str
    explain_rows: int | str | None
    train_rows: int | str | None
    cv: Any  # a number, a splitter, or its splits
    time_ordered: bool
    screens: bool | str
    shortlist: bool | str  # "auto" stays where it may pay; the screens then tell
    keep: Iterable[Hashable] | Hashable
    blocks: Mapping[Hashable, Iterable[Hashable]] | None
    max_features: int | None
    device: str
    random_state: int | np.random.Generator | np.random.RandomState | None
    n_jobs: int | None
    max_duration: float | None
    progress: bool | None
    checkpoint: CheckpointPath = None
    earlier: Earlier | None = None

    @property
    def n_threads(self) -> int | None:
        return self.n_jobs or getattr(self.model, "n_jobs", None) or None

    @property
    def row_limits(self) -> tuple[int | None, int | None]:
        """Of training and of explaining."""
        assert not isinstance(self.train_rows, str)
        assert not isinstance(self.explain_rows, str)
        return self.train_rows, self.explain_rows

    @property
    def earlier_reasons(self) -> NDArray[np.str_] | None:
        return self.earlier.reasons if self.earlier else None

    @property
    def given_columns(self) -> Any:
        """Those that a conditional test takes as known. They are kept too."""
        return self.method.given_columns()

    def value_of(self, name: str) -> Any:
        return getattr(self, name, getattr(self.method, name, None))

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """Set the fields that `values` name, here or in the method."""
        method = replace(self.method, **fields_in(values, self.method))
        return replace(self, **fields_in(values, self), method=method)


def fields_in(values: Mapping[str, Any], kind: Any) -> dict[str, Any]:
    return {field.name: values[field.name] for field in fields(kind) if field.name in values}


@dataclass(frozen=True)
class FitData:
    """The arguments of `fit`, in the caller's containers. Runs that share them read them once."""

    X: Any
    y: Any
    sample_weight: Any = None
    groups: Any = None
    exposure: Any = None
    offset: Any = None

    @cached_property
    def source(self) -> Reader:
        return reader_of(self.X)

    def read(self, spec: Settings) -> "ReadData":
        tasks = spec.task, None if spec.model is None else task_of(spec.model)
        if tasks not in self._read:
            self.source.check_not_empty()
            labels = self.source.row_labels()
            for name in ("y", "sample_weight", "groups", "exposure", "offset"):
                warn_if_reordered(labels, getattr(self, name), name)
            per_row = self.y, self.sample_weight, self.groups
            rows = read_target(*per_row, self.source.n_rows, *tasks, self.exposure, self.offset)
            self._read[tasks] = ReadData(self.source, rows, name_of(self.y))
        return self._read[tasks]

    def take(self, rows: Ints) -> "FitData":
        X = self.X.take(rows) if isinstance(self.X, Table) else take_rows(self.X, rows)
        per_row = self.y, self.sample_weight, self.groups, self.exposure, self.offset
        return FitData(X, *(take_rows(each, rows) for each in per_row))

    @cached_property
    def _read(self) -> dict[tuple[str, str | None], "ReadData"]:
        return {}


class ReadData:
    def __init__(self, source: Reader, rows: Target, target_name: Any) -> None:
        self.source, self.rows, self.target_name = source, rows, target_name
        self._copy_groups: list[Ints | None] = []

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        return fingerprint(self.source, self.rows)

    def copy_groups(self, table: BinnedTable) -> Ints | None:
        """The first run's table serves later ones, which bin only some columns."""
        self._copy_groups = self._copy_groups or [copy_groups(self.source, table)]
        return self._copy_groups[0]
