"""`mean_abs_shap`: the fused kernel for a model that the user trained."""

from collections.abc import Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import xgboost
from numpy.typing import NDArray
from scipy import sparse

from gpusel._backend.containers import frame_values, is_cudf, on_device, to_host
from gpusel._backend.devices import choose_backend
from gpusel._backend.forks import despite_a_fork
from gpusel._table.rows import read_weights
from gpusel._table.source import Source
from gpusel._trial.importance.booster_shap import contribs_sums, program_of, program_sums
from gpusel._trial.importance.fused_check import fused_fault, warn_of
from gpusel._trial.learners.base import BoosterView, best_rounds

_BLOCK_CELLS = 2**25
_CUDF_BLOCK_CELLS = 2**27


def mean_abs_shap(
    model: xgboost.XGBModel | xgboost.Booster,
    X: Any,
    device: str = "auto",
    *,
    sample_weight: Any = None,
    outputs: str = "sum",
    n_jobs: int | None = None,
) -> NDArray[np.float64]:
    """Mean absolute SHAP value of each column, without building the rows x columns matrix.

    The values are those of XGBoost's ``pred_contribs``. Linear boosters, dropout, categorical
    splits, trees deeper than 64 and sparse input go to ``pred_contribs`` itself, in row chunks.

    Parameters
    ----------
    model : fitted XGBoost estimator or Booster
        An estimator that stopped early is cut back to its best round, as its ``predict`` is.
    X : array or frame of shape (n_rows, n_columns)
        On the host or the GPU, with the columns that the model was trained on.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
    sample_weight : array of shape (n_rows,), optional
        Weights of the mean.
    outputs : {"sum", "max"}, default="sum"
        With several classes or targets: add their magnitudes, or take each row's largest.
    n_jobs : int, optional
        CPU threads; all by default.

    Returns
    -------
    ndarray of shape (n_columns,)
    """
    if outputs not in ("sum", "max"):
        raise ValueError(f'outputs must be "sum" or "max", not {outputs!r}')
    view, source, row_max = _view_of(model), Source(X), outputs == "max"
    _check_columns(view.booster, source)
    weights = read_weights(sample_weight, source.n_rows)
    data = source.data.to_pandas() if isinstance(source.data, nw.DataFrame) else source.data
    numeric = not source.is_frame or all(dtype.kind in "biuf" for dtype in data.dtypes)
    program = program_of(view.booster) if numeric and not sparse.issparse(data) else None
    n_cells = source.n_rows * source.n_columns
    backend = choose_backend(device, data, n_cells, n_jobs, for_xgboost=program is None)

    if program is not None and warn_of(fused_fault(backend)):
        program = None
    if program is None:
        booster = view.booster.copy()
        booster.set_param({"device": backend.name, "nthread": backend.n_threads})
        types = None if source.is_frame else booster.feature_types
        view = BoosterView(booster, view.missing, types)

    parts = []
    for span, rows in _row_blocks(data.tocsr() if sparse.issparse(data) else data, source):
        weighted = None if weights is None else weights[span]
        with on_device(source.device):
            if program is not None and source.is_frame:
                rows = frame_values(rows, np.float32, np.nan)
            elif program is None and f"cuda:{source.device}" != backend.name:
                rows = to_host(rows)  # XGBoost cannot move a matrix between GPUs
        with backend.activated():
            parts.append(
                despite_a_fork(contribs_sums, view, rows, weighted, row_max)
                if program is None
                else program_sums(program, rows, weighted, view.missing, row_max, backend)
            )
    return np.sum([part.sums for part in parts], axis=0) / sum(part.weight for part in parts)


def _view_of(model: Any) -> BoosterView:
    if isinstance(model, xgboost.Booster):
        return BoosterView(model, np.nan)
    if not isinstance(model, xgboost.XGBModel):
        raise TypeError(
            f"model must be an XGBoost estimator or Booster, not {type(model).__name__}"
        )
    missing = np.nan if model.missing is None else float(model.missing)
    return BoosterView(best_rounds(model.get_booster()), missing)


def _check_columns(booster: xgboost.Booster, source: Source) -> None:
    if source.n_rows == 0:
        raise ValueError("X has no rows.")
    if source.n_columns != booster.num_features():
        raise ValueError(
            f"X has {source.n_columns} columns, but the model was trained on "
            f"{booster.num_features()}."
        )
    if source.is_frame and booster.feature_names:
        for name, trained in zip(source.names, booster.feature_names, strict=True):
            # XGBoost joins the levels of a name with spaces.
            if (" ".join(map(str, name)) if isinstance(name, tuple) else str(name)) != trained:
                raise ValueError(f"X has column {name!r} where the model has {trained!r}.")


def _row_blocks(data: Any, source: Source) -> Iterator[tuple[slice, Any]]:
    # cuDF's work for each slice of each column is in Python, so its blocks are few and large.
    step = max(1, (_CUDF_BLOCK_CELLS if is_cudf(data) else _BLOCK_CELLS) // source.n_columns)
    for first in range(0, source.n_rows, step):
        span = slice(first, first + step)
        with on_device(source.device):
            rows = data if step >= source.n_rows else getattr(data, "iloc", data)[span]
        yield span, rows
