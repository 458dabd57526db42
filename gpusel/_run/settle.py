"""Applies the user's own wishes to the decisions: `keep`, the rough fix and `max_features`."""

from typing import Any

import numpy as np
import pandas as pd

from gpusel._findings import DECISION_NAMES, FORCED, MODEL, REJECTED, SELECTED, TENTATIVE
from gpusel._stats import medians
from gpusel._types import Floats, Ints, Mask


def settle(
    results: pd.DataFrame,
    history: Floats,
    rough_fix: bool,
    max_features: int | None,
    lifetimes: Ints | None = None,
) -> pd.DataFrame:
    """Return `results` with their final decisions, importances and ranks.

    `history` holds the importances, trials x columns. `lifetimes` tell how long each column lasted
    in an elimination. Results that are settled already can be settled again with other wishes.
    """
    reasons = results["reason"].to_numpy(object)
    found_by = results["found_by"].to_numpy(object)
    p_values = results["p_value"].to_numpy()
    is_kept = np.isin(reasons, FORCED)
    was_cut = reasons == "max_features"
    decisions = results["decision"].map(DECISION_NAMES.index).to_numpy()
    decisions = np.where(is_kept | was_cut, SELECTED, decisions)

    if rough_fix:
        is_tentative = decisions == TENTATIVE
        beats_shadows = medians(history) > results["threshold"].to_numpy()
        decisions[is_tentative & beats_shadows] = SELECTED
        decisions[is_tentative & ~beats_shadows] = REJECTED
        found_by = np.where(is_tentative, MODEL, found_by)

    is_cut = np.zeros(len(results), bool)
    if max_features is not None:
        ranks = _ranking(history, decisions, lifetimes, p_values)["rank"]
        blocks = results["block"].factorize()[0]
        contenders = (decisions == SELECTED) & ~is_kept
        is_cut = _without_room(contenders, ranks, blocks, max_features - int(is_kept.sum()))
        decisions[is_cut] = REJECTED

    # A selected column that has no finder counts as found by the model.
    found_by = np.where(found_by == "", MODEL, found_by)
    found_by = np.where(decisions == SELECTED, found_by, "")
    found_by = np.where(is_kept, reasons, found_by)
    reasons = np.select([is_cut, was_cut], ["max_features", ""], reasons)
    return results.assign(
        **_ranking(history, decisions, lifetimes, p_values),
        reason=reasons.astype(str),
        found_by=found_by.astype(str),
    )


def _without_room(contenders: Mask, ranks: Ints, blocks: Ints, room: int) -> Mask:
    """Fill `room` places with contenders by rank, and return those that are left over.

    `blocks` numbers each column's block, or is negative. A block comes in whole or not at all.
    """
    is_left_over = contenders.copy()
    for column in np.flatnonzero(contenders)[np.argsort(ranks[contenders])]:
        unit = [column] if blocks[column] < 0 else np.flatnonzero(blocks == blocks[column])
        if is_left_over[column] and len(unit) <= room:
            is_left_over[unit] = False
            room -= len(unit)
    return is_left_over


def _ranking(
    history: Floats, decisions: Ints, lifetimes: Ints | None, p_values: Floats
) -> dict[str, Any]:
    """Return each column's `decision`, `importance` and `rank`.

    Importances grow as other columns are dropped, so a mean over a longer life would be too high.
    Each is therefore taken over the trials that all columns with the same decision took part in.
    Columns that were in no trial rank last, by their p-values.
    """
    importance = np.zeros(len(decisions))
    took_part = np.isfinite(history).any(axis=0)
    for decision in np.unique(decisions[took_part]):
        columns = took_part & (decisions == decision)
        shared_trials = np.isfinite(history[:, columns]).all(axis=1)
        importance[columns] = history[np.ix_(shared_trials, columns)].mean(axis=0)

    earliness = ~took_part if lifetimes is None else -lifetimes
    best_first = np.lexsort((p_values, -importance, earliness, decisions))
    rank = np.empty(len(decisions), np.int64)
    rank[best_first] = np.arange(1, len(decisions) + 1)
    return {"decision": np.array(DECISION_NAMES)[decisions], "importance": importance, "rank": rank}
