"""From a selector's parameters and the caller's data to trials that are ready to run."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from gpusel._checkpoint import Checkpoint
from gpusel._engine import Trials
from gpusel._importance.explainers import check_explainer, choose_explainer
from gpusel._importance.fused_check import warn_of
from gpusel._importance.measure import Importance, auto_explain_rows
from gpusel._learners.choice import Training, plan_training
from gpusel._learners.default import (
    AUTO_TRAIN_ROWS,
    default_model,
    default_settings,
)
from gpusel._learners.families import stops_early
from gpusel._plan import GENERATOR_VERSION, Seeds
from gpusel._probes import DesignWriter
from gpusel._samples import RowSampler
from gpusel._selectors.params import draw_entropy
from gpusel._selectors.resume import settled_choices
from gpusel._selectors.venue import Venue
from gpusel._splits import Splitter
from gpusel._structure import Structure, measure_structure
from gpusel._table.table import Table
from gpusel._types import Ints

if TYPE_CHECKING:
    from gpusel._selectors.base import Selector

HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class Setup:
    selector: "Selector"  # a copy, with each "auto" replaced by what it came to
    training: Training
    seeds: Seeds
    table: Table
    structure: Structure

    @classmethod
    def of(cls, selector: "Selector", training: Training, seeds: Seeds, table: Table) -> "Setup":
        structure = measure_structure(table, selector.time_ordered, training.encoding.bins)
        return cls(selector, training, seeds, table, structure)

    def on_rows(self, kept: Ints, seeds: Seeds) -> "Setup":
        return Setup.of(self.selector, self.training, seeds, self.table.subset(kept))

    def trials(self) -> Trials:
        selector, table, seeds = self.selector, self.table, self.seeds
        early, cv = stops_early(self.training.model), selector.cv
        if cv is None and (early or selector._explains_held_out_rows):
            cv = HELD_OUT_SHARE
        shadows, stratify = (
            getattr(selector, "shadows", "joint"),
            getattr(selector, "stratify", None),
        )
        return Trials(
            table,
            self.training.learner(table, selector.n_jobs),
            Importance(selector.importance, selector.explainer, selector._takes_row_max),
            Splitter(table.rows, cv, stratify, selector.time_ordered, seeds, table.backend),
            RowSampler(table.rows, table.backend),
            DesignWriter(table, self.structure, shadows, self.training.encoding.bins, seeds),
            seeds,
            selector.train_rows,
            selector.explain_rows,
            early,
        )


def set_up(selector: "Selector", venue: Venue, checkpoint: Checkpoint | None) -> Setup:
    choices = _choices(selector, venue)
    if checkpoint is not None:
        choices = settled_choices(
            selector, choices, venue.fingerprint(), venue.device.name, checkpoint
        )
    fused = (selector.importance, choices["explainer"]) == ("shap", "fused")
    if fused and warn_of(venue.fused_fault()):
        choices["explainer"] = "xgboost"
    settled = copy.copy(selector)
    for name in choices.keys() & selector.get_params(deep=False).keys():
        setattr(settled, name, choices[name])
    if isinstance(selector.cv, Iterable):
        settled.cv = list(selector.cv)

    own_model = selector.model is None
    model = default_model(venue.rows.task, choices["learner"]) if own_model else selector.model
    training = replace(plan_training(model, selector._needs_real_values()), is_own=own_model)
    seeds = Seeds(choices["entropy"], choices.get("generator", GENERATOR_VERSION))
    return Setup.of(settled, training, seeds, venue.table(settled, training))


def _choices(selector: "Selector", venue: Venue) -> dict[str, Any]:
    """All that the parameters leave open. A checkpoint stores it, so it must be plain JSON."""
    shape = venue.n_rows, venue.source.n_columns
    own_model = selector.model is None
    explainer = choose_explainer(selector.explainer, selector.model)
    if selector.importance == "shap":
        check_explainer(explainer, selector.model, venue.rows)
    choices = {"entropy": draw_entropy(selector.random_state), "explainer": explainer}
    if own_model:
        choices["learner"] = default_settings(venue.rows.task, *shape, selector._aim)
    automatic = {
        "explain_rows": auto_explain_rows(selector.importance, explainer),
        "train_rows": AUTO_TRAIN_ROWS if own_model else None,
        **selector._automatic(*shape),
    }
    return choices | {
        name: value for name, value in automatic.items() if getattr(selector, name) == "auto"
    }
