"""MinimalSet's rule: backward elimination, with every set cross-validated on the same folds.

The *path* is a list of stages, each with fewer units than the one before. A unit's *rise* is how
far the held-out loss rises without it, and the units with the smallest rises go first. A *size*
always counts columns, with the kept ones. Units go in *batches*: a unit by itself, or with all the
partners that it would leave as orphans. docs/methods/minimal.md describes the method.
"""

from collections.abc import Iterator
from itertools import chain, compress

import numpy as np

from gpusel._findings import MODEL, REJECTED, SELECTED, TENTATIVE, Evidence, Finding, Step
from gpusel._methods.base import Inputs
from gpusel._methods.knapsack import best_that_fit
from gpusel._methods.path_size import auto_tolerances, last_within, optimism, paired_errors
from gpusel._methods.redundancy import Redundancy
from gpusel._methods.stage import OneMore, Stage
from gpusel._methods.step_sizes import next_size
from gpusel._plan import Outcome, Plan, history_row
from gpusel._table.units import NO_UNIT
from gpusel._trial.scoring import NO_FOLD_SCORED
from gpusel._types import Floats, Ints, Mask
from gpusel._words import in_words, quoted

# The most blocks, or sets of partners, that get a warning for being too wide. It changes no answer.
_MAX_WARNED_OF = 3


class EliminationRule:
    """Builds the path stage by stage, and selects the smallest set on it that is good enough.

    `n_features`, `max_features` and `tolerance` are the parameters of `MinimalSet`.
    """

    def __init__(
        self,
        inputs: Inputs,
        *,
        n_features: int | None,
        max_features: int | None,
        tolerance: float | str,
    ) -> None:
        units = inputs.units
        self._units = units
        self._names = inputs.table.names
        self._n_features = n_features
        self._max_features = max_features
        self._tolerance = tolerance
        self._n_folds = inputs.n_splits()
        self._has_periods = inputs.target.periods is not None
        self._n_rows = inputs.table.n_rows
        self._relevant_units = units.of_column[[] if inputs.relevant is None else inputs.relevant]
        self._redundancy = Redundancy(inputs.table, units)
        self._has_worn_out_columns = inputs.has_worn_out_columns
        self._is_shown = inputs.is_shown
        self._partners = inputs.partners
        self._unit_of_partner = {
            column: int(units.of_column[column]) for column in inputs.partners.columns
        }

        # A set's size is the sum of its units' widths and the kept columns, so kept units have 0.
        self._n_kept_columns = int(units.kept.sum())
        self._widths = np.bincount(units.of_column[units.of_column != NO_UNIT])
        self._widths[units.n_tested :] = 0

        # The selection has at most `_max_size` columns, and the path ends at `_min_size`.
        n_columns = len(units.of_column)
        self._max_size = min(n_features or n_columns, max_features or n_columns, n_columns)
        self._min_size = self._max_size if n_features else 0

        self._stages: list[Stage] = []
        self._n_pending = 0  # The folds that the last stage has yet to meet.
        self._n_fits = 0
        self._one_more: OneMore | None = None  # It is scored once the path has ended.
        self._duplicates: list[int] = []
        self._failure_warning: str | None = None
        if len(units):
            self._begin_stage(np.arange(len(units)), removed=[])

    def next_plan(self, ahead: int = 0) -> Plan | None:
        n_pending = self._one_more.n_pending if self._one_more else self._n_pending
        if ahead >= n_pending:
            return None
        stage = self._one_more.stage if self._one_more else self._stages[-1]
        columns = self._units.columns_of(stage.active)
        return Plan(self._n_fits + ahead, columns, probes=(), fold=len(stage.scores) + ahead)

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        if self._one_more:
            self._n_fits += 1
            self._one_more.observe(outcome)
            return
        if not self._n_pending:  # Imposed plans may go on past the end of the path.
            return
        self._n_fits += 1
        if outcome.score is None and outcome.failure is None:  # A stored fit that is on no path.
            return
        if outcome.failure is not None:
            self._abandon_last_stage(outcome.failure)
            return

        stage = self._stages[-1]
        units = self._units
        unit_of_column = units.of_column[units.usable[list(plan.columns)]]
        if plan.imposed:
            stage.impose(unit_of_column)
        rises = np.zeros(len(units))
        np.add.at(rises, unit_of_column, outcome.real)
        stage.rises.append(history_row(rises[stage.active], tuple(stage.active), len(units)))
        stage.scores.append(outcome.score)

        self._n_pending -= 1
        if not self._n_pending:
            self._take_next_step()
        if not self._n_pending and self._is_shown and not plan.imposed:
            self._one_more = self._next_single_unit()

    def progress(self) -> tuple[Ints, int]:
        votes = np.full(len(self._units), REJECTED)
        if self._stages:
            votes[self._stages[-1].active] = TENTATIVE
        if not self._n_pending:
            return votes, self._n_fits + (self._one_more.n_pending if self._one_more else 0)

        n_fits = self._n_fits + self._n_pending
        size = self._size(self._stages[-1].active)
        while size > max(self._min_size, self._n_kept_columns, 1):
            size = self._next_size(size)
            n_fits += self._n_folds
        return votes, n_fits

    def evidence(self) -> Evidence:
        n_units = len(self._units)
        rises_by_fit = [rises for stage in self._stages for rises in stage.rises]
        history = np.reshape(rises_by_fit, (len(rises_by_fit), n_units))

        votes = np.full(n_units, REJECTED)
        lifetimes = np.full(n_units, n_units + 1)  # Kept units outlive all others.
        path: list[Step] = []
        if self._stages:
            removal_order = [unit for stage in self._stages for unit in stage.removed]
            removal_order += self._cheapest_first()
            lifetimes[removal_order] = np.arange(1, len(removal_order) + 1)
            path, chosen = self._path_and_choice()
            votes[self._within_max_size(chosen.active, removal_order)] = SELECTED

        selected_size = self._size(np.flatnonzero(votes == SELECTED))
        is_duplicate = np.isin(np.arange(n_units), self._duplicates)
        return Evidence(
            finding=Finding(MODEL, np.full(n_units, np.nan), share=0, votes=votes),
            history=history,
            thresholds=np.zeros(len(history)),
            figures={},
            stop_reason="max_duration" if self._n_pending else "decided",
            warnings=list(self._warnings(selected_size)),
            reasons=np.where(is_duplicate, "duplicate", ""),
            lifetimes=lifetimes,
            path=path,
            next_addition=self._one_more.addition() if self._one_more else None,
        )

    # Building the path.

    def _begin_stage(self, active: Ints, removed: list[int]) -> None:
        """Add a stage of the `active` units less their exact copies, and queue its folds."""
        # The last copies go first, and only as many as the path can spare.
        copies = self._redundancy.copies(active)[::-1]
        n_spare_columns = self._size(active) - self._min_size
        n_spare_copies = (self._widths[copies].cumsum() <= n_spare_columns).sum()
        copies = copies[:n_spare_copies]
        self._duplicates += copies

        self._stages.append(Stage(np.setdiff1d(active, copies), removed + copies))
        self._n_pending = self._n_folds

    def _take_next_step(self) -> None:
        """Begin a stage without the cheapest units of the last one, unless the path ends there."""
        active = self._stages[-1].active
        order = self._cheapest_first()
        removed = self._units_to_remove(active, order, self._next_size(self._size(active)))
        if removed:
            self._begin_stage(np.setdiff1d(active, removed), removed)

    def _abandon_last_stage(self, failure: str) -> None:
        """End the path before the last stage, on which the user's model cannot be fitted."""
        failed_size = self._size(self._stages.pop().active)
        self._n_pending = 0
        self._failure_warning = (
            f"The path ends at {self._size(self._stages[-1].active)} columns, as the model cannot "
            f"be fitted on {failed_size}: {failure}"
        )

    def _size(self, active: Ints) -> int:
        """Return the number of columns in a set of units, with all the kept columns."""
        return int(self._widths[active].sum()) + self._n_kept_columns

    def _next_size(self, size: int) -> int:
        """Return the size after the next step, in which kept columns do not count."""
        n_kept = self._n_kept_columns
        return max(next_size(size - n_kept) + n_kept, self._min_size)

    def _cheapest_first(self) -> list[int]:
        """Return the tested units of the last stage, in the order in which they should go.

        A unit on which the folds disagree is not surely cheap, so its mean rise counts with its
        standard error added. Over periods it is merely unsteady, and gets no such credit. Where
        units differ in width or go together, the most valuable set that fits the limit comes last.
        """
        # If time cut the last stage short, the stage before it makes up the number of folds.
        active = self._stages[-1].active
        recent_rises = [rises for stage in self._stages[-2:] for rises in stage.rises]
        by_fold = np.array(recent_rises[-self._n_folds :])[:, active]
        errors = by_fold.std(axis=0) / max(len(by_fold) - 1, 1) ** 0.5  # 0 for a single fold.
        if self._has_periods:
            errors[:] = 0
        cost_of = dict(self._redundancy.cheapest_first(active, by_fold.mean(axis=0) + errors))
        batches = self._batches(list(cost_of))

        has_wide_batches = self._widths.max() > 1 or len(batches) < len(cost_of)
        if has_wide_batches and self._size(active) > self._max_size:
            goes_last = self._best_within_limit(batches, cost_of)
            batches = [batches[index] for index in np.argsort(goes_last, kind="stable")]
        return list(chain.from_iterable(batches))

    def _best_within_limit(self, batches: list[list[int]], cost_of: dict[int, float]) -> Mask:
        """Return which batches make the most valuable set that fits the limit, without orphans."""
        room = self._max_size - self._n_kept_columns
        values = np.array([sum(cost_of[unit] for unit in batch) for batch in batches])
        widths = np.array([self._widths[batch].sum() for batch in batches], int)
        while True:
            is_taken = best_that_fit(values, widths, room, prefer_full=self._min_size > 0)
            orphans = self._orphans(set(chain.from_iterable(compress(batches, is_taken))))
            if not orphans:
                return is_taken
            widths[[not orphans.isdisjoint(batch) for batch in batches]] = room + 1

    def _batches(self, order: list[int]) -> list[list[int]]:
        """Divide all the tested units of a set into batches, which can go in turn.

        A unit waits for the turn in `order` of the last partner that would have to go with it. So
        partners stay as long as the model leans on any one of them.
        """
        have_partners = set(self._unit_of_partner.values())
        remaining = have_partners.intersection(order)
        waiting: list[int] = []
        batches = []
        for unit in order:
            if unit not in have_partners:
                batches.append([unit])
                continue
            waiting.append(unit)
            while batch := self._first_free_batch(waiting, remaining):
                batches.append([member for member in waiting if member in batch])
                waiting = [member for member in waiting if member not in batch]
                remaining -= batch
        return batches

    def _first_free_batch(self, waiting: list[int], remaining: set[int]) -> set[int]:
        """Return the first waiting unit whose orphans all wait too, with those; or an empty set."""
        for unit in waiting:
            batch = {unit}
            while orphans := self._orphans(remaining - batch):
                batch |= orphans
            if batch.issubset(waiting):
                return batch
        return set()

    def _orphans(self, active: set[int]) -> set[int]:
        """Return the tested units of `active` that hold an orphan. Kept units are always there."""
        n_tested = self._units.n_tested
        unit_of = self._unit_of_partner
        present = {column for column, unit in unit_of.items() if unit in active or unit >= n_tested}
        orphans = {unit_of[column] for column in self._partners.orphans(present)}
        return {unit for unit in orphans if unit < n_tested}

    def _units_to_remove(
        self, active: Ints, order: list[int], size: int, min_units_left: int = 1
    ) -> list[int]:
        """Return the units of the fewest first batches that bring `active` down to `size`."""
        removed: list[int] = []
        size_left = self._size(active)
        for batch in self._batches(order):
            if size_left <= size or len(active) - len(removed) - len(batch) < min_units_left:
                break
            removed += batch
            size_left -= int(self._widths[batch].sum())
        return removed

    # Choosing from the path.

    def _path_and_choice(self) -> tuple[list[Step], Stage]:
        """Return a step for each stage that has met every fold, and the chosen stage."""
        stages = [stage for stage in self._stages if len(stage.scores) == self._n_folds]
        if not stages:
            return [], self._stages[0]

        # Sizes are compared only on the folds that gave all of them a score.
        scores = np.array([stage.scores for stage in stages])
        scores = scores[:, np.isfinite(scores).all(axis=0)]
        if not scores.size:
            raise ValueError(NO_FOLD_SCORED)
        mean_scores = scores.mean(axis=1)

        # The stages from `first` on are within `max_features`. If none is, the last must do.
        sizes = np.array([self._size(stage.active) for stage in stages])
        largest_allowed = max(self._max_features or sizes[0], sizes[-1])
        first = int((sizes > largest_allowed).sum())
        errors = paired_errors(scores, best=first + int(mean_scores[first:].argmax()))
        chosen = self._smallest_good_stage(stages[first:], mean_scores[first:], errors[first:])

        path = [
            Step(int(size), float(score), float(error), stage.removed)
            for stage, size, score, error in zip(stages, sizes, mean_scores, errors, strict=True)
        ]
        return path, chosen

    def _next_single_unit(self) -> OneMore | None:
        """Return the chosen set with the best unit it lacks, if the path adds several there."""
        _, chosen = self._path_and_choice()
        lacking = [unit for unit in reversed(chosen.removed) if unit not in self._duplicates]
        if len(lacking) < 2:
            return None
        can_come_alone = (unit for unit in lacking if not self._orphans({*chosen.active, unit}))
        unit = next(can_come_alone, None)
        return None if unit is None else OneMore(chosen, unit)

    def _smallest_good_stage(
        self, stages: list[Stage], mean_scores: Floats, errors: Floats
    ) -> Stage:
        """Return the last stage within `tolerance` of the best; with `n_features`, the very last.

        `mean_scores` and `errors` have one value for each of the `stages`.
        """
        if self._min_size:
            return stages[-1]
        if not isinstance(self._tolerance, str):
            return stages[last_within(mean_scores, self._tolerance)]
        if self._tolerance == "1se":
            return stages[last_within(mean_scores, errors)]

        relevant_sets = [np.intersect1d(stage.active, self._relevant_units) for stage in stages]
        sizes = np.array([self._redundancy.effective_size(units) for units in relevant_sets])
        corrected_scores = mean_scores - optimism(mean_scores, sizes, self._n_rows)
        return stages[last_within(corrected_scores, auto_tolerances(mean_scores, errors))]

    def _within_max_size(self, chosen: Ints, removal_order: list[int]) -> Ints:
        """Return the `chosen` units, less the cheapest if the path ended above the size limit."""
        order = np.array(removal_order, int)[np.isin(removal_order, chosen)].tolist()
        excess = self._units_to_remove(chosen, order, self._max_size, min_units_left=0)
        return np.setdiff1d(chosen, excess)

    def _warnings(self, selected_size: int) -> Iterator[str]:
        """Yield a sentence for each way in which the selection falls short of what was asked."""
        units = self._units
        if self._failure_warning:
            yield self._failure_warning

        room = self._max_size - self._n_kept_columns
        if room:
            for unit in np.flatnonzero(self._widths > room)[:_MAX_WARNED_OF]:
                block = units.blocks[units.usable[units.members[unit][0]]]
                width = self._widths[unit]
                yield f"Block {quoted(block)} has {width} columns, but there is room for {room}."
            for members in self._pure_sets_wider_than(room)[:_MAX_WARNED_OF]:
                names = in_words([quoted(self._names[column]) for column in members])
                yield f"{names} act mainly together, but there is room for {room}."

        if selected_size < self._min_size:
            if self._size(np.arange(len(units))) >= self._min_size:
                whole = "blocks or sets of partners" if self._partners.sets else "blocks"
                cause = f"no good choice of whole {whole} comes closer"
            elif self._has_worn_out_columns:
                cause = "no more both passed and still work"
            elif not units.in_a_unit[units.usable].all():
                cause = "no more passed the screen. Pass screen=None to choose among more"
            else:
                cause = "no other column varies"
            yield f"n_features={self._n_features} selects only {selected_size}, as {cause}."

        if self._n_pending:
            yield "max_duration cut the elimination short: a smaller set may do as well."

    def _pure_sets_wider_than(self, room: int) -> list[tuple[int, ...]]:
        """Return the members of each pure set in which more than `room` columns are not kept."""
        return [
            found.members
            for found in self._partners.sets
            if found.is_pure and (~self._units.kept[list(found.members)]).sum() > room
        ]
