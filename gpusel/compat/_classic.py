"""gpusel's selectors with their own improvements switched off, as the originals decide."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpusel._engine import Trials
from gpusel._plan import Outcome, Plan, Rule, Seeds
from gpusel._selectors.boruta import BorutaShap
from gpusel._timings import Timings
from gpusel._types import Ints

CLASSIC: dict[str, Any] = {
    "shadow_pool": "active",
    "shadows": "independent",
    "null_guard": False,
    "early_rejection": False,
    "early_stopping": False,
    "train_rows": None,
    "explain_rows": None,
}


class Recorded:
    """Keeps every trial, and lets a stand-in adjust each one or bring its own rule."""

    adjust: Callable[[Trials, Plan], Trials] | None = None
    make_rule: Callable[[Rule, int], Rule] | None = None
    past: list[tuple[Ints, Ints, Outcome]]  # the table's columns and probe sources of each trial

    def _rule(self, levels: Ints, seeds: Seeds) -> Rule:
        # In the originals, every column faces every shadow.
        rule = super()._rule(np.zeros_like(levels), seeds)  # type: ignore[misc]
        return self.make_rule(rule, len(levels)) if self.make_rule else rule

    def _run_trial(self, trials: Trials, plan: Plan, timings: Timings) -> Outcome:
        outcome = (self.adjust(trials, plan) if self.adjust else trials).run(plan, timings)
        usable = trials.table.usable
        self.past.append((usable[list(plan.columns)], usable[list(plan.probes)], outcome))
        return outcome

    def run(self, X: Any, y: Any, **options: Any) -> None:
        self.past = []
        try:
            self.fit(X, y, **options)  # type: ignore[attr-defined]
        finally:
            self.adjust = self.make_rule = None  # closures would keep the fit from being pickled


class ClassicBoruta(Recorded, BorutaShap):  # type: ignore[misc]
    pass


def copy_input_names(selector: Any, stand_in: Any) -> None:
    vars(stand_in).pop("feature_names_in_", None)
    for name in {"n_features_in_", "feature_names_in_"} & vars(selector).keys():
        setattr(stand_in, name, getattr(selector, name))


class LabelledSplits:
    """Gives a splitter the caller's own stratification labels in place of the target."""

    def __init__(self, splitter: Any, labels: Any) -> None:
        self.splitter, self.labels = splitter, np.asarray(labels)
        if hasattr(splitter, "random_state"):
            self.random_state = splitter.random_state

    def split(self, X: Any, _: Any, groups: Any) -> Iterator[tuple[Ints, Ints]]:
        if hasattr(self, "random_state"):
            self.splitter.random_state = self.random_state
        return self.splitter.split(X, self.labels, groups)
