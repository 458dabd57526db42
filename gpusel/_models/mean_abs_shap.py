"""`mean_abs_shap`: the fused kernel for a model that the user trained."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import xgboost
from numpy.typing import NDArray
from scipy import sparse
from sklearn.pipeline import Pipeline

from gpusel._backend.containers import is_cudf, on_device, to_host
from gpusel._backend.devices import choose_backend
from gpusel._backend.host import despite_a_fork
from gpusel._models.explainers import by_output, of_model
from gpusel._models.learner import BoosterView, best_rounds
from gpusel._models.libraries import has_reader, library_of
from gpusel._models.shap_sums import (
    TreeModel,
    chunked_sums,
    contribs_sums,
    fused_fault,
    of_booster,
    warn_of,
)
from gpusel._readers.base import Reader
from gpusel._readers.memory import MemoryReader
from gpusel._target.per_row import read_weights

_BLOCK_CELLS = 2**25
_CUDF_BLOCK_CELLS = 2**27
_SPARSE_ROWS = 256


def mean_abs_shap(
    model: Any,
    X: Any,
    device: str = "auto",
    *,
    sample_weight: Any = None,
    outputs: str = "sum",
    n_jobs: int | None = None,
) -> NDArray[np.float64]:
    """Mean absolute SHAP value of each column, without building the rows x columns matrix.

    The values are those of the library's own TreeSHAP. Linear models, dropout, trees deeper than
    64, CatBoost's categories and XGBoost's sparse input go to that itself, in row chunks.

    Parameters
    ----------
    model : fitted trees of XGBoost, LightGBM, CatBoost or scikit-learn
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
    view, source, row_max = _view_of(model), MemoryReader(X), outputs == "max"
    _check_columns(*library_of(model).trained_columns(view.booster if view else model), source)
    weights = read_weights(sample_weight, source.n_rows)
    data = source.data.to_pandas() if isinstance(source.data, nw.DataFrame) else source.data
    if sparse.issparse(data):
        data = data.tocsr()
    trees, is_xgboost = _tree_model(model, view, data, source), view is not None
    n_cells = source.n_rows * source.n_columns
    backend = choose_backend(device, data, n_cells, n_jobs, for_xgboost=is_xgboost and not trees)

    if trees is not None and warn_of(fused_fault(backend)):
        trees = None
    if trees is None and view is not None:
        booster = view.booster.copy()
        booster.set_param({"device": backend.name, "nthread": backend.n_threads})
        types = None if source.is_frame else booster.feature_types
        view = BoosterView(booster, view.missing, types)

    parts = []
    for span, rows in _row_blocks(data, source):
        weighted = None if weights is None else weights[span]
        with on_device(source.device):
            rows = rows.toarray() if sparse.issparse(rows) and not is_xgboost else rows
            if trees is not None:
                rows = trees.cells_of(rows)
            elif f"cuda:{source.device}" != backend.name:
                rows = to_host(rows)  # XGBoost cannot move a matrix between GPUs
        with backend.activated():
            if trees is not None:
                parts.append(trees.sums_of_cells(rows, weighted, row_max, backend))
            elif view is not None:
                parts.append(despite_a_fork(contribs_sums, view, rows, weighted, row_max))
            else:
                explain = partial(by_output, library_of(model).shap_values(model))
                parts.append(chunked_sums(explain, rows, weighted, row_max))
    return np.sum([part.sums for part in parts], axis=0) / sum(part.weight for part in parts)


def _tree_model(
    model: Any, view: BoosterView | None, data: Any, source: Reader
) -> TreeModel | None:
    if view is None:
        with on_device(source.device):
            return of_model(model, data[:_SPARSE_ROWS].toarray() if sparse.issparse(data) else data)
    kinds = data.dtypes if source.is_frame else ()
    is_plain = all(str(each) == "category" or each.kind in "biuf" for each in kinds)
    return of_booster(view) if is_plain and not sparse.issparse(data) else None


def _view_of(model: Any) -> BoosterView | None:
    if isinstance(model, xgboost.Booster):
        return BoosterView(model, np.nan)
    if isinstance(model, xgboost.XGBModel):
        missing = np.nan if model.missing is None else float(model.missing)
        return BoosterView(best_rounds(model.get_booster()), missing)
    if isinstance(model, Pipeline) or not has_reader(model):
        raise TypeError(
            "model must be an XGBoost estimator or Booster, or trees of LightGBM, CatBoost or "
            f"scikit-learn, not {type(model).__name__}"
        )
    return None


def _check_columns(n_trained: int, trained_names: Any, source: Reader) -> None:
    if source.n_rows == 0:
        raise ValueError("X has no rows.")
    if source.n_columns != n_trained:
        raise ValueError(
            f"X has {source.n_columns} columns, but the model was trained on {n_trained}."
        )
    if source.is_frame and trained_names is not None:
        for name, trained in zip(source.names, trained_names, strict=True):
            # XGBoost joins the levels of a name with spaces, and LightGBM replaces spaces.
            text = " ".join(map(str, name)) if isinstance(name, tuple) else str(name)
            if trained not in (text, text.replace(" ", "_")):
                raise ValueError(f"X has column {name!r} where the model has {trained!r}.")


def _row_blocks(data: Any, source: Reader) -> Iterator[tuple[slice, Any]]:
    # cuDF's work for each slice of each column is in Python, so its blocks are few and large.
    step = max(1, (_CUDF_BLOCK_CELLS if is_cudf(data) else _BLOCK_CELLS) // source.n_columns)
    for first in range(0, source.n_rows, step):
        span = slice(first, first + step)
        with on_device(source.device):
            rows = data if step >= source.n_rows else getattr(data, "iloc", data)[span]
        yield span, rows
