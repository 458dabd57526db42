"""The rise in loss when a column's SHAP value is taken out of each row's prediction."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpusel._backend.containers import array_module, to_host
from gpusel._models.link import Link
from gpusel._models.reweighing import MAX_REWEIGHED_COLUMNS, Reweighing
from gpusel._models.shap_sums import Explain, in_chunks
from gpusel._types import Array, Floats, Ints, Mask

# These keep an exponential and a logarithm finite in float32, and touch only extreme rows.
_MAX_SHAP_VALUE = 30  # on a logarithmic scale
_MIN_NORMALISER_RATIO = 1e-7  # about the precision of a float32


def loss_rises(
    explain: Explain,
    matrix: Array,
    predicted: Array,
    truth: Array,
    weights: Array,
    link: Link,
    leaders: Ints,
    linear_part: Callable[[slice], Array] = lambda _: 0,
    stays: Mask | None = None,
) -> Floats:
    """Return each column's rise in the mean loss when its SHAP values leave the margins.

    Parameters
    ----------
    explain : callable
        Gives the model's SHAP values for a chunk of the rows of `matrix`.
    matrix : array of shape (n_rows, n_columns)
    predicted, truth : arrays of shape (n_rows, n_outputs)
        The model's predictions, and the target on the same scale.
    weights : array of shape (n_rows,)
    link : Link
        The scale of the SHAP values, which also names the loss.
    leaders : array of shape (n_columns,)
        Columns with the same leader are a block. They are taken out together, and share their
        rise equally.
    linear_part : callable, optional
        Gives the SHAP values of the model's linear start, for a slice of the rows.
    stays : mask of shape (n_columns,), optional
        The columns that stay in any case. If it is given and the columns are few, the others'
        rises allow for columns that make up for one another, as `Reweighing` describes.
    """
    _, first_columns, block_of_column, block_sizes = np.unique(
        leaders, return_index=True, return_inverse=True, return_counts=True
    )
    reweighing = None
    if stays is not None and len(leaders) <= MAX_REWEIGHED_COLUMNS and link is not Link.ORDER:
        reweighing = Reweighing(link, block_of_column)

    n_outputs = predicted.shape[1]
    sums = np.zeros(len(leaders))
    for chunk, explained in in_chunks(explain, matrix):
        # An explainer may give its values on the host, though the other arrays are on a GPU.
        xp = array_module(explained)
        chunk_predicted = _as_float32(predicted[chunk], xp)
        chunk_truth = _as_float32(truth[chunk], xp)
        chunk_weights = _as_float32(weights[chunk], xp)
        linear_shap = _as_float32(linear_part(chunk), xp)
        shap = explained[:, -n_outputs:].astype(np.float32)  # of a pair of classes, the second

        if reweighing is not None:
            reweighing.add(
                # Without a linear start, `linear_shap` is a lone 0, which needs a shape.
                parts=xp.concatenate([shap, 0 * shap + linear_shap], axis=2),
                predicted=chunk_predicted,
                truth=chunk_truth,
                weights=chunk_weights,
            )

        shap = shap + linear_shap
        for block in np.flatnonzero(block_sizes > 1):
            members = xp.asarray(np.flatnonzero(block_of_column == block))
            shap[:, :, members] = shap[:, :, members].sum(axis=2, keepdims=True)

        rises = _row_rises(shap, chunk_predicted[:, :, None], chunk_truth[:, :, None], link)
        sums += to_host((rises * chunk_weights[:, None]).sum(axis=0, dtype=np.float64))

    if reweighing is not None and stays is not None:
        block_costs = reweighing.costs(stays[first_columns])
        sums = np.where(stays, sums, block_costs[block_of_column])
    return sums / block_sizes[block_of_column] / float(weights.sum())


def _as_float32(values: Array, xp: Any) -> Array:
    """Return `values` as a float32 array of the module `xp`, which is NumPy or CuPy."""
    return xp.asarray(to_host(values) if xp is np else values, np.float32)


def _row_rises(shap: Array, predicted: Array, truth: Array, link: Link) -> Array:
    """Return the exact rise in each row's loss without each SHAP value, as rows x columns.

    `shap` is rows x outputs x columns. `predicted` and `truth` are rows x outputs x 1.
    """
    if link is Link.ORDER:
        return (shap * truth).sum(axis=1)
    if link is Link.IDENTITY:
        return (shap * (truth - predicted + shap / 2)).sum(axis=1)

    # The other losses are A(margin) - truth * margin. For a rate, A is the exponential. For
    # probabilities, it is the logarithm of their normaliser, whose relative change comes first.
    xp = array_module(shap)
    shap = xp.minimum(xp.maximum(shap, -_MAX_SHAP_VALUE), _MAX_SHAP_VALUE)
    change = predicted * xp.expm1(0 - shap)
    if link is Link.SOFTMAX:
        change = change.sum(axis=1, keepdims=True)
    if link is not Link.LOG:
        change = xp.log1p(xp.maximum(change, _MIN_NORMALISER_RATIO - 1))
    return change.sum(axis=1) + (truth * shap).sum(axis=1)
