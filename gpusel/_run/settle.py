"""Applies the user's own wishes to the decisions: `keep`, the rough fix and `max_features`."""

from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpusel._findings import DECISION_NAMES, FORCED, MODEL, REJECTED, SELECTED, TENTATIVE
from gpusel._methods.partners import Partners, Seat
from gpusel._stats import medians
from gpusel._types import Floats, Ints, Mask


def settle(
    results: pd.DataFrame,
    history: Floats,
    rough_fix: bool,
    max_features: int | None,
    lifetimes: Ints | None = None,
    partners: Partners | None = None,
    is_worn_out: Mask | None = None,
) -> pd.DataFrame:
    """Return `results` with their final decisions, importances and ranks.

    `history` holds the importances, trials x columns. `lifetimes` tell how long each column lasted
    in an elimination. `partners` are the sets that act together. A column that `is_worn_out` gives
    way to all others, unless it is kept. Results that are settled already can be settled again with
    other wishes.
    """
    reasons = results["reason"].to_numpy(object)
    found_by = results["found_by"].to_numpy(object)
    p_values = results["p_value"].to_numpy()
    is_kept = np.isin(reasons, FORCED)
    was_cut = reasons == "max_features"
    decisions = results["decision"].map(DECISION_NAMES.index).to_numpy()
    decisions = np.where(is_kept | was_cut, SELECTED, decisions)
    gives_way = np.zeros(len(results), bool)
    if is_worn_out is not None and lifetimes is None:  # An elimination has its own order.
        gives_way = is_worn_out & ~is_kept

    if rough_fix:
        is_tentative = decisions == TENTATIVE
        beats_shadows = medians(history) > results["threshold"].to_numpy()
        decisions[is_tentative & beats_shadows] = SELECTED
        decisions[is_tentative & ~beats_shadows] = REJECTED
        found_by = np.where(is_tentative, MODEL, found_by)

    is_cut = np.zeros(len(results), bool)
    if max_features is not None:
        ranks = _ranking(history, decisions, lifetimes, p_values, gives_way)["rank"]
        blocks = results["block"].factorize()[0]
        contenders = (decisions == SELECTED) & ~is_kept
        duplicates = results["duplicate_of"].factorize()[0]
        places = _Places(contenders, gives_way, ranks, blocks, duplicates, partners or Partners())
        is_cut = places.left_over(max_features, is_kept)
        decisions[is_cut] = REJECTED

    # A selected column that has no finder counts as found by the model.
    found_by = np.where(found_by == "", MODEL, found_by)
    found_by = np.where(decisions == SELECTED, found_by, "")
    found_by = np.where(is_kept, reasons, found_by)
    reasons = np.select([is_cut, was_cut], ["max_features", ""], reasons)
    return results.assign(
        **_ranking(history, decisions, lifetimes, p_values, gives_way),
        reason=reasons.astype(str),
        found_by=found_by.astype(str),
    )


class _Places(NamedTuple):
    """Gives a limited number of places to the contenders, by rank.

    A near-duplicate of a column that has a place waits until all others have had their turn, but
    for those that give way.
    """

    contenders: Mask
    gives_way: Mask
    ranks: Ints
    blocks: Ints  # The number of each column's block, or a negative one.
    duplicates: Ints  # Likewise, of its group of near-duplicates.
    partners: Partners

    def left_over(self, n_places: int, is_kept: Mask) -> Mask:
        """Return the contenders that find no place beside the kept columns and the better ones."""
        placed = set(np.flatnonzero(is_kept).tolist())
        best_first = np.flatnonzero(self.contenders)[np.argsort(self.ranks[self.contenders])]
        for is_last_resort, takes_duplicates in product((False, True), repeat=2):
            for column in best_first[self.gives_way[best_first] == is_last_resort].tolist():
                if column in placed or len(placed) >= n_places:
                    continue
                if takes_duplicates or not self._repeats(column, placed):
                    party = self._party(column, placed)
                    if len(placed) + len(party) <= n_places:
                        placed |= party
        return self.contenders & ~np.isin(np.arange(len(self.contenders)), list(placed))

    def _repeats(self, column: int, placed: set[int]) -> bool:
        group = self.duplicates[column]
        return bool(group >= 0 and group in self.duplicates[list(placed)])

    def _party(self, column: int, placed: set[int]) -> set[int]:
        """Return the column with all that must come in with it: whole blocks, and partners.

        An orphan completes the set that takes the fewest places, or of several the strongest.
        """
        party = self._block_of(column)
        placed_partners = placed & self.partners.columns
        while orphans := self.partners.orphans(placed_partners | party) & party:
            ways = self.partners.empty_seats(min(orphans), placed_partners | party)
            party |= min(map(self._to_fill, ways), key=len)
        return party

    def _to_fill(self, seats: list[Seat]) -> set[int]:
        """Return the best contender for each of these seats, with the rest of its block."""
        best = [
            min(seat, key=lambda column: (not self.contenders[column], self.ranks[column]))
            for seat in seats
        ]
        return set(chain.from_iterable(map(self._block_of, best)))

    def _block_of(self, column: int) -> set[int]:
        if self.blocks[column] < 0:
            return {column}
        return set(np.flatnonzero(self.blocks == self.blocks[column]).tolist())


def _ranking(
    history: Floats, decisions: Ints, lifetimes: Ints | None, p_values: Floats, gives_way: Mask
) -> dict[str, Any]:
    """Return each column's `decision`, `importance` and `rank`.

    Importances grow as other columns are dropped, so a mean over a longer life would be too high.
    Each is therefore taken over the trials that all columns with the same decision took part in.
    Columns that were in no trial follow the others, by their p-values, and those that give way
    come last.
    """
    importance = np.zeros(len(decisions))
    took_part = np.isfinite(history).any(axis=0)
    for decision in np.unique(decisions[took_part]):
        columns = took_part & (decisions == decision)
        shared_trials = np.isfinite(history[:, columns]).all(axis=1)
        importance[columns] = history[np.ix_(shared_trials, columns)].mean(axis=0)

    earliness = ~took_part if lifetimes is None else -lifetimes
    best_first = np.lexsort((p_values, -importance, earliness, gives_way, decisions))
    rank = np.empty(len(decisions), np.int64)
    rank[best_first] = np.arange(1, len(decisions) + 1)
    return {"decision": np.array(DECISION_NAMES)[decisions], "importance": importance, "rank": rank}
