"""The rise in loss when a column's SHAP value is taken out of each row's prediction."""

from collections.abc import Callable

import numpy as np

from gpusel._backend.containers import array_module, to_host
from gpusel._models.link import Link
from gpusel._models.reweighing import MAX_COLUMNS, Reweighing
from gpusel._models.shap_sums import Explain, in_chunks
from gpusel._types import Array, Floats, Ints, Mask

_LARGEST_SHIFT = 30  # of a logarithm, within float32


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
    """The columns with one leader are taken out together, and share their rise equally.

    Given which column `stays` in any case, a few others may make up for one another.
    """
    _, firsts, block_of, widths = np.unique(leaders, True, True, True)
    sums, reweighing = np.zeros(len(leaders)), None
    if stays is not None and len(leaders) <= MAX_COLUMNS and link is not Link.ORDER:
        reweighing = Reweighing(link, block_of)
    for chunk, values in in_chunks(explain, matrix):
        xp = array_module(values)
        p, y, w, added = (
            xp.asarray(to_host(each) if xp is np else each, np.float32)
            for each in (predicted[chunk], truth[chunk], weights[chunk], linear_part(chunk))
        )
        phi = values[:, -p.shape[1] :].astype(np.float32)  # of a pair of classes, the second
        if reweighing:
            reweighing.add(xp.concatenate([phi, 0 * phi + added], axis=2), p, y, w)
        phi = phi + added
        for block in np.flatnonzero(widths > 1):
            members = xp.asarray(np.flatnonzero(block_of == block))
            phi[:, :, members] = phi[:, :, members].sum(axis=2, keepdims=True)
        rises = _rises(phi, p[:, :, None], y[:, :, None], link)
        sums += to_host((rises * w[:, None]).sum(axis=0, dtype=np.float64))
    if reweighing and stays is not None:
        sums = np.where(stays, sums, reweighing.costs(stays[firsts])[block_of])
    return sums / widths[block_of] / float(weights.sum())


def _rises(phi: Array, predicted: Array, truth: Array, link: Link) -> Array:
    xp = array_module(phi)
    if link is Link.ORDER:
        return (phi * truth).sum(axis=1)
    if link is Link.IDENTITY:
        return (phi * (truth - predicted + phi / 2)).sum(axis=1)
    phi = xp.minimum(xp.maximum(phi, -_LARGEST_SHIFT), _LARGEST_SHIFT)
    growth = predicted * xp.expm1(0 - phi)
    if link is Link.SOFTMAX:
        growth = growth.sum(axis=1, keepdims=True)
    if link is not Link.LOG:
        growth = xp.log1p(xp.maximum(growth, 1e-7 - 1))
    return growth.sum(axis=1) + (truth * phi).sum(axis=1)
