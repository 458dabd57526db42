"""The gini: Somers' D of a column's bins for the target, with the bins in the order of effect.

Histograms end in columns x slots. Their terms are those of `Responses`.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from gpusel._backend.fine_cuts import COARSEST_GRID
from gpusel._measures.responses import Responses
from gpusel._measures.sample import Histograms
from gpusel._screens.tails import TINY
from gpusel._types import Floats, Ints, Mask

# The rest are judgements, which `benchmarks.periods` guards.

# A period's own variance is blended with that of so many ordinary events, as a few can agree by
# chance.
_PRIOR_EVENTS = 2
# Bins that are put in order by their own rows give noise a z-score of about the root of their
# number. An effect is clear if it has this much more.
_CLEAR_MARGIN = 2
# A view that is far fainter than the clearest could not make up for its loss, and only adds noise.
_MIN_SHARE_OF_CLEAREST = 0.25
# The chance that any column of a steady table is taken to act in opposite ways, early and late.
_OPPOSITION_LEVEL = 0.005
# In telling which of two opposite ways is the usual one, the first period counts so many times as
# much as the last. So a column that turned halfway has reversed, and not recovered.
_WEIGHT_OF_FIRST_PERIOD = 2


class PeriodGinis(NamedTuple):
    """Ginis by period, in some *views* of each column, such as one for each output.

    Attributes
    ----------
    gini, variance : arrays of periods x views x columns
    null_variance : array of the same shape
        The largest variance that is plausible if the period is like the others, or has no effect.
    information : array of the same shape
        The period's weight. It is 0 where no gini can be measured.
    clarity : array of 1 x views x columns
        The z-score of the usual effect, less what it needs to be clear.
    """

    gini: Floats
    variance: Floats
    null_variance: Floats
    information: Floats
    clarity: Floats


def overall_ginis(terms: Floats, responses: Responses) -> Floats:
    """Return outputs x columns of ginis, given the `Histograms.overall` of these responses."""
    order = np.argsort(terms[:, 1] / (terms[:, 0] + TINY), kind="stable")
    terms = _in_order(terms, order[:, None])
    return _somers_d(terms, _ranks(terms), responses.kernel)


def period_ginis(
    histograms: Histograms, within: list[Responses], is_usual: Mask, spans: Floats, n_columns: int
) -> PeriodGinis:
    """Return each period's gini, with the bins in the order of their usual effect.

    `is_usual` is periods x columns, and tells in which periods that effect is measured. `spans`
    tells for each column how many rows count as one. `n_columns` is that of the table.
    """
    kernels = np.array([responses.kernel for responses in within])
    centring = np.array([responses.centring for responses in within])[..., None]
    information = np.array([responses.information for responses in within])[..., None]
    n_bins = histograms.shares.any(axis=0).sum(axis=-1)

    weights = information * is_usual[:, None]
    effects, signs = _usual_effects(histograms, weights, spans, n_bins, n_columns)
    order = np.argsort(effects, kind="stable")
    terms = _in_order(histograms.terms, order[:, None])
    squares = _in_order(histograms.squares, order)
    ranks = _ranks(terms)
    gini = _somers_d(terms, ranks, kernels)

    # These three variances are those of one unit of information. The first is a sandwich estimate,
    # which for two classes is close to DeLong's.
    squared_ranks = ranks[:, :, 0] ** 2
    linear_gini = (ranks[:, :, 0] * terms[:, :, 1]).sum(axis=-1)
    own = information * ((squares * squared_ranks).sum(axis=-1) - centring * linear_gini**2).clip(0)
    total_information = information.sum(axis=0) + TINY
    usual = (information * own).sum(axis=0) / total_information
    without_effect = (terms[:, :, 0] * squared_ranks).sum(axis=-1)

    ordinary = np.maximum(usual, without_effect)
    blended = (information * own + _PRIOR_EVENTS * ordinary) / (information + _PRIOR_EVENTS)
    per_unit = spans / (information + TINY)

    null_error = ((weights * without_effect).sum(axis=0) * spans) ** 0.5 + TINY
    z_scores = (signs * weights * gini).sum(axis=0) / null_error
    tilt = np.linspace(_WEIGHT_OF_FIRST_PERIOD, 1, len(within))[:, None, None]
    is_upside_down = (tilt * weights * gini).sum(axis=0) < 0
    return PeriodGinis(
        gini=np.where(is_upside_down, -gini, gini),
        variance=blended * per_unit,
        null_variance=np.maximum(own, ordinary) * per_unit,
        information=np.broadcast_to(information, gini.shape),
        clarity=(z_scores - n_bins**0.5 - _CLEAR_MARGIN)[None],
    )


def by_own_ranks(histograms: Histograms) -> Histograms:
    """Return the fine histograms of numbers in each period's own bins of equal weight.

    Those are the same whatever the period's units. A fine bin that straddles a cut is shared out.
    """
    ends = histograms.shares[..., :-1].cumsum(axis=-1)
    cuts = ends[..., -1:] * np.linspace(0, 1, COARSEST_GRID + 1)
    slot_of_cut = (ends[..., None, :-1] < cuts[..., None]).sum(axis=-1)
    sizes = np.take_along_axis(histograms.shares, slot_of_cut, axis=-1)
    share_above = (np.take_along_axis(ends, slot_of_cut, axis=-1) - cuts) / (sizes + TINY)

    def rebinned(sums: Floats) -> Floats:
        inner_axes = tuple(range(1, sums.ndim - 2))
        slots = np.expand_dims(slot_of_cut, inner_axes)
        above = np.take_along_axis(sums, slots, axis=-1) * np.expand_dims(share_above, inner_axes)
        below_cuts = np.take_along_axis(sums.cumsum(axis=-1), slots, axis=-1) - above
        return np.concatenate([np.diff(below_cuts), sums[..., -1:]], axis=-1)

    return histograms._replace(
        shares=rebinned(histograms.shares),
        terms=rebinned(histograms.terms),
        squares=rebinned(histograms.squares),
    )


def best_view(views: PeriodGinis, is_usable: Mask) -> PeriodGinis:
    """Return for each period the best of the views that show a clear effect, without that axis.

    So a column fails only where it fails in every view. `is_usable` has the shape of the ginis.
    A period in which the clearest view cannot be measured tells nothing.
    """
    clearest = views.clarity.argmax(axis=1, keepdims=True)
    clarity = views.clarity.max(axis=1, keepdims=True)
    is_clear = views.clarity >= np.minimum(clarity, _MIN_SHARE_OF_CLEAREST * clarity)
    # Ginis differ by at most 2, so these steps put usable views first, and then the clear ones.
    best = (views.gini + 3 * is_clear + 6 * is_usable).argmax(axis=1, keepdims=True)

    def of_view(values: Floats, view: Ints = best) -> Floats:
        return np.take_along_axis(values, view, axis=1)[:, 0]

    return PeriodGinis(
        gini=of_view(views.gini),
        variance=of_view(views.variance),
        null_variance=of_view(views.null_variance),
        information=np.minimum(of_view(views.information), of_view(views.information, clearest)),
        clarity=clarity[:, 0],
    )


def _in_order(sums: Floats, order: Ints) -> Floats:
    """Return what `np.take_along_axis` does for the slots, faster, as the periods share `order`."""
    of_a_period = sums.shape[-order.ndim :]
    places = np.arange(0, math.prod(of_a_period), sums.shape[-1]).reshape(*of_a_period[:-1], 1)
    return sums.reshape(*sums.shape[: -order.ndim], -1).take(places + order, axis=-1)


def _ranks(terms: Floats) -> Floats:
    """Return for each slot the sum of the slots before it, less that of those after it."""
    slots = np.arange(terms.shape[-1], dtype=float)
    return terms @ np.sign(slots - slots[:, None])


def _somers_d(terms: Floats, ranks: Floats, kernel: Floats) -> Floats:
    """Return Somers' D of slots that are in order. `ranks` are the `_ranks` of the `terms`."""
    weighted = kernel @ terms.reshape(*terms.shape[:-2], -1)
    return np.einsum("...tcs,...tcs->...c", ranks, weighted.reshape(terms.shape))


def _usual_effects(
    histograms: Histograms, weights: Floats, spans: Floats, n_bins: Ints, n_columns: int
) -> tuple[Floats, Floats]:
    """Return each bin's effect within the periods, and the sign with which each period counts.

    The effects are outputs x columns x slots. The signs are periods x outputs x columns, like the
    `weights`. If the late half of the periods clearly opposes the early half, it counts
    negatively, or the two would cancel out.
    """
    is_late = weights.cumsum(axis=0) - weights / 2 > weights.sum(axis=0) / 2
    halves = np.array([~is_late, is_late]) * weights

    def by_half(sums: Floats, factors: Floats = halves) -> Floats:
        return np.einsum("hpoc,pocs->hocs", factors, sums)

    early, late = by_half(histograms.terms[:, :, 1])
    sizes = by_half(histograms.terms[:, :, 0]).sum(axis=0)
    variances = np.maximum(sizes, by_half(histograms.squares, halves**2).sum(axis=0)) + TINY
    statistics = ((early - late) ** 2 / variances).sum(axis=-1) / spans
    p_values = special.chdtrc(np.maximum(n_bins - 1, 1), statistics)
    is_opposed = (early * late / variances).sum(axis=-1) < 0
    is_opposed &= p_values * n_columns * len(p_values) < _OPPOSITION_LEVEL

    late_sign = np.where(is_opposed, -1, 1)
    return (early + late_sign[..., None] * late) / (sizes + TINY), np.where(is_late, late_sign, 1)
