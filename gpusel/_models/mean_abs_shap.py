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

from gpusel._backend.base import Backend
from gpusel._backend.containers import is_cudf, on_device, to_host
from gpusel._backend.devices import choose_backend
from gpusel._backend.host import run_fork_safe
from gpusel._models.explainers import by_output
from gpusel._models.float32_trees import compile_estimator
from gpusel._models.learner import BoosterView, best_rounds
from gpusel._models.libraries import has_tree_parser, library_of, trained_step
from gpusel._models.shap_sums import (
    TreeModel,
    chunked_sums,
    compile_booster,
    contribs_sums,
    fused_fault,
    warn_of_fault,
)
from gpusel._readers.base import Reader
from gpusel._readers.columns import with_decimals_as_floats
from gpusel._readers.labels import labels_of
from gpusel._readers.memory import MemoryReader
from gpusel._target.per_row import read_weights

# The cells that are converted at a time. These bound memory, and change only the rounding of sums.
_BLOCK_CELLS = 2**25
_CUDF_BLOCK_CELLS = 2**27  # cuDF slices each column in Python, so its blocks are few and large

# The first rows of a sparse table that are made dense, to see whether float32 suits its columns.
# This is a judgement: a wide table takes much memory when dense, and fewer rows show less.
_SPARSE_SAMPLE_ROWS = 256


def mean_abs_shap(
    model: Any,
    X: Any,
    device: str = "auto",
    *,
    sample_weight: Any = None,
    outputs: str = "sum",
    n_jobs: int | None = None,
) -> NDArray[np.float64]:
    """Return each column's mean absolute SHAP value in a trained model.

    It never builds the rows x columns matrix of SHAP values. The result agrees with each library's
    own SHAP values to 1e-5 of the largest. That includes splits on categories, and each library's
    rules for missing values, infinities and the rounding of large integers.

    Parameters
    ----------
    model : fitted trees of XGBoost, LightGBM, CatBoost, cuML or scikit-learn
        An estimator that stopped early is cut back to its best round, as its ``predict`` is.
    X : array or frame of shape (n_rows, n_columns)
        The columns that the model was trained on, in main memory or on the GPU. Decimal columns
        are read as numbers.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where to compute. "auto" takes the GPU that holds ``X``, or a GPU for a large table.
    sample_weight : array of shape (n_rows,), optional
        The rows' weights in the mean.
    outputs : {"sum", "max"}, default="sum"
        With several classes or targets, whether to add their magnitudes or take each row's largest.
    n_jobs : int, optional
        The number of CPU threads. By default all are used.

    Returns
    -------
    ndarray of shape (n_columns,)
        The importances, on the scale of the model's SHAP values: log odds for a boosted classifier.

    Notes
    -----
    These cases are passed to the model's own library, a chunk of rows at a time, which is slower:

    - linear boosters, linear leaves and dropout weights
    - XGBoost's sparse input
    - CatBoost's categories, asymmetric trees and infinite borders
    - forests that predict several columns of classes
    - trees deeper than 64, and models of over about 16 million steps (a few million nodes)

    Trees with vector leaves need XGBoost 3.2 or later. XGBoost 3.0 does not store the levels of
    categories, so with it a frame's categories must be in the same order as in training.

    Examples
    --------
    The target depends strongly on column 2, weakly on column 0, and not at all on column 1.

    >>> import numpy as np
    >>> import xgboost
    >>> from gpusel import mean_abs_shap
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> y = X[:, 0] + 3 * X[:, 2]
    >>> model = xgboost.XGBRegressor(n_estimators=20, max_depth=3).fit(X, y)
    >>> importances = mean_abs_shap(model, X)
    >>> importances.shape
    (3,)
    >>> np.argsort(-importances).tolist()  # the most important column first
    [2, 0, 1]
    """
    if outputs not in ("sum", "max"):
        raise ValueError(f'outputs must be "sum" or "max", not {outputs!r}')
    row_max = outputs == "max"
    view = _booster_view(model)
    is_xgboost = view is not None

    reader = MemoryReader(X)
    n_trained, trained_names = library_of(model).trained_columns(view.booster if view else model)
    _check_columns(reader, n_trained, trained_names)
    reader.check_order("sample_weight", labels_of(sample_weight))
    weights = read_weights(sample_weight, reader.n_rows)
    table = reader.data.to_pandas() if isinstance(reader.data, nw.DataFrame) else reader.data
    if sparse.issparse(table):
        table = table.tocsr()
    elif reader.is_frame:
        with on_device(reader.device):
            table = with_decimals_as_floats(table)

    # The fused kernel does the work if it can take the model, and if it works on the device.
    tree_model = _tree_model(model, view, table, reader)
    n_cells = reader.n_rows * reader.n_columns
    xgboost_explains = is_xgboost and tree_model is None
    backend = choose_backend(device, table, n_cells, n_jobs, for_xgboost=xgboost_explains)
    if tree_model is not None and warn_of_fault(fused_fault(backend)):
        tree_model = None
    if tree_model is None and view is not None:
        view = _copy_to_backend(view, backend, is_frame=reader.is_frame)

    block_sums = []
    for span, block in _row_blocks(table, reader):
        block_weights = None if weights is None else weights[span]
        with on_device(reader.device):
            if sparse.issparse(block) and not is_xgboost:
                block = block.toarray()
            if tree_model is not None:
                block = tree_model.cells_of(block)
            elif f"cuda:{reader.device}" != backend.name:
                block = to_host(block)  # XGBoost cannot move a matrix between GPUs

        with backend.activated():
            if tree_model is not None:
                sums = tree_model.sums_of_cells(block, block_weights, row_max, backend)
            elif view is not None:
                sums = run_fork_safe(contribs_sums, view, block, block_weights, row_max)
            else:
                trained = trained_step(model)
                explain = partial(by_output, library_of(trained).shap_values(trained))
                sums = chunked_sums(explain, block, block_weights, row_max)
        block_sums.append(sums)

    total_weight = sum(part.weight for part in block_sums)
    return np.sum([part.sums for part in block_sums], axis=0) / total_weight


def _booster_view(model: Any) -> BoosterView | None:
    """Return an XGBoost model's booster, or None for another library's trees. Refuse the rest."""
    if isinstance(model, xgboost.Booster):
        return BoosterView(model, np.nan)
    if isinstance(model, xgboost.XGBModel):
        missing = np.nan if model.missing is None else float(model.missing)
        return BoosterView(best_rounds(model.get_booster()), missing)
    if isinstance(model, Pipeline) or not has_tree_parser(model):
        raise TypeError(
            "model must be an XGBoost estimator or Booster, or trees of LightGBM, CatBoost, "
            f"cuML or scikit-learn, not {type(model).__name__}"
        )
    return None


def _check_columns(reader: Reader, n_trained: int, trained_names: Any) -> None:
    """Raise a ValueError unless the table has rows, and the columns that the model knows."""
    if reader.n_rows == 0:
        raise ValueError("X has no rows.")
    if reader.n_columns != n_trained:
        raise ValueError(
            f"X has {reader.n_columns} columns, but the model was trained on {n_trained}."
        )
    if not reader.is_frame or trained_names is None:
        return

    for name, trained_name in zip(reader.names, trained_names, strict=True):
        # XGBoost joins the levels of a name with spaces, and LightGBM replaces spaces.
        text = " ".join(map(str, name)) if isinstance(name, tuple) else str(name)
        if trained_name not in (text, text.replace(" ", "_")):
            raise ValueError(f"X has column {name!r} where the model has {trained_name!r}.")


def _tree_model(
    model: Any, view: BoosterView | None, table: Any, reader: Reader
) -> TreeModel | None:
    """Return the model ready for the fused kernel, or None if that cannot take it on this table."""
    if view is None:
        with on_device(reader.device):
            dense = table[:_SPARSE_SAMPLE_ROWS].toarray() if sparse.issparse(table) else table
            return compile_estimator(model, dense)

    dtypes = table.dtypes if reader.is_frame else ()
    has_plain_columns = all(str(dtype) == "category" or dtype.kind in "biuf" for dtype in dtypes)
    if sparse.issparse(table) or not has_plain_columns:
        return None
    return compile_booster(view)


def _copy_to_backend(view: BoosterView, backend: Backend, *, is_frame: bool) -> BoosterView:
    """Return a copy of the booster that runs on the backend, so that the user's stays as it is."""
    booster = view.booster.copy()
    booster.set_param({"device": backend.name, "nthread": backend.n_threads})
    feature_types = None if is_frame else booster.feature_types  # a frame has its own types
    return BoosterView(booster, view.missing, feature_types)


def _row_blocks(table: Any, reader: Reader) -> Iterator[tuple[slice, Any]]:
    """Yield each block of rows as a slice, with that part of the table."""
    block_cells = _CUDF_BLOCK_CELLS if is_cudf(table) else _BLOCK_CELLS
    block_rows = max(1, block_cells // reader.n_columns)
    for first in range(0, reader.n_rows, block_rows):
        span = slice(first, first + block_rows)
        with on_device(reader.device):
            block = table if block_rows >= reader.n_rows else getattr(table, "iloc", table)[span]
        yield span, block
