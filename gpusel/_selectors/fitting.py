"""From a selector's parameters and the caller's data to trials that are ready to run."""

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gpusel._backend.base import Backend
from gpusel._backend.choice import choose_backend
from gpusel._checkpoint import Checkpoint
from gpusel._engine import Trials
from gpusel._importance.explainers import choose_explainer
from gpusel._importance.measure import Importance, auto_explain_rows
from gpusel._learners.choice import Training, device_for, plan_training
from gpusel._learners.default import (
    AUTO_TRAIN_ROWS,
    default_model,
    default_settings,
    with_standard_target,
)
from gpusel._learners.families import Family, family_of, stops_early
from gpusel._plan import Seeds
from gpusel._probes import DesignWriter
from gpusel._selectors.memory import check_memory
from gpusel._selectors.params import draw_entropy
from gpusel._selectors.resume import settled_choices
from gpusel._splits import Splitter
from gpusel._structure import measure_structure
from gpusel._table.fingerprint import fingerprint
from gpusel._table.rows import Rows
from gpusel._table.source import Source
from gpusel._table.table import Table, build_table

if TYPE_CHECKING:
    from gpusel._selectors.base import Selector

HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class Setup:
    selector: "Selector"  # a copy, with each "auto" replaced by what it came to
    training: Training
    seeds: Seeds
    table: Table

    def trials(self) -> Trials:
        selector, table, seeds = self.selector, self.table, self.seeds
        early, cv = stops_early(self.training.model), selector.cv
        if cv is None and (early or selector._explains_held_out_rows):
            cv = HELD_OUT_SHARE
        structure = measure_structure(table, selector.time_ordered, self.training.encoding.bins)
        shadows, stratify = (
            getattr(selector, "shadows", "joint"),
            getattr(selector, "stratify", None),
        )
        return Trials(
            table,
            structure.levels[table.usable],
            self.training.learner(table, selector.n_jobs),
            Importance(selector.importance, selector.explainer, selector._takes_row_max),
            Splitter(table.rows, cv, stratify, selector.time_ordered, seeds),
            DesignWriter(table, structure, shadows, self.training.encoding.bins, seeds),
            seeds,
            selector.train_rows,
            selector.explain_rows,
            early,
        )


def backend_for(selector: "Selector", source: Source) -> Backend:
    model, n_jobs = selector.model, selector.n_jobs
    return choose_backend(
        device_for(model, selector.device, selector.explainer),
        source.data,
        source.n_rows * source.n_columns,
        n_jobs or getattr(model, "n_jobs", None) or None,
        for_xgboost=model is None or family_of(model) is Family.XGBOOST,
    )


def set_up(
    selector: "Selector",
    source: Source,
    rows: Rows,
    backend: Backend,
    checkpoint: Checkpoint | None,
) -> Setup:
    choices = _choices(selector, rows, source.n_columns, backend)
    if checkpoint is not None:
        choices = settled_choices(
            selector, choices, fingerprint(source, rows), backend.name, checkpoint
        )
    settled = copy.copy(selector)
    for name in choices.keys() & selector.get_params(deep=False).keys():
        setattr(settled, name, choices[name])

    model = selector.model
    if model is None:
        model, rows = default_model(rows.task, choices["learner"]), with_standard_target(rows)
    training = plan_training(model, selector._needs_real_values())
    shape = len(rows), source.n_columns
    check_memory(
        shape, settled.train_rows, settled._least_width(shape[1]), training.encoding, backend
    )
    table = build_table(source, rows, training.encoding, backend)
    return Setup(settled, training, Seeds(choices["entropy"]), table)


def _choices(selector: "Selector", rows: Rows, n_columns: int, backend: Backend) -> dict[str, Any]:
    """All that the parameters leave open. A checkpoint stores it, so it must be plain JSON."""
    own_model = selector.model is None
    explainer = choose_explainer(selector.explainer, selector.model, backend)
    choices = {"entropy": draw_entropy(selector.random_state), "explainer": explainer}
    if own_model:
        choices["learner"] = default_settings(rows, n_columns, selector._aim)
    automatic = {
        "explain_rows": auto_explain_rows(selector.importance, explainer),
        "train_rows": AUTO_TRAIN_ROWS if own_model else None,
        **selector._automatic(len(rows), n_columns),
    }
    return choices | {
        name: value for name, value in automatic.items() if getattr(selector, name) == "auto"
    }
