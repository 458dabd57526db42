"""Settles what a specification leaves open, and has the table built."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from gpusel._models.explainers import check_explainer, choose_explainer
from gpusel._models.importance import auto_explain_rows
from gpusel._models.libraries import searched, suited_to
from gpusel._models.shap_sums import warn_of
from gpusel._models.training import (
    Training,
    default_settings,
    own_training,
    plan_training,
)
from gpusel._plan import GENERATOR_VERSION, Seeds
from gpusel._readers.base import SourceChangedError
from gpusel._repairs.levels import with_levels_encoded, with_many_levels
from gpusel._run.checkpoint import Checkpoint, settled_choices
from gpusel._run.executor import Executor
from gpusel._run.second_look import is_doubtful, widened_if_better
from gpusel._run.settings import Settings
from gpusel._run.setup import Setup
from gpusel._table.binned import BinnedTable, with_numbers
from gpusel._table.units import named_columns
from gpusel._target import REGRESSION
from gpusel._target.quantities import range_without_outliers
from gpusel._warnings import warn
from gpusel._words import counted

# Among few columns the trees find what no screen does, and a small table gains nothing.
_MAX_COLUMNS_WITHOUT_LIST, _MAX_CELLS_WITHOUT_LIST = 32, 2**18


def prepare(
    spec: Settings, executor: Executor, checkpoint: Checkpoint | None = None, repairs: bool = True
) -> Setup:
    kept, blocks, _ = named_columns(
        executor.source.names, spec.keep, spec.blocks, spec.given_columns
    )
    for limit in ("max_features", "n_features"):
        if (most := spec.value_of(limit)) and kept.sum() > most:
            holders = "keep holds" if spec.given_columns is None else "given and keep hold"
            raise ValueError(f"{holders} {kept.sum()} columns, more than {limit}={most}.")
    choices = _choices(spec, executor)
    if checkpoint is not None:
        data, device = executor.fingerprint(), executor.device.name
        choices = settled_choices(spec, choices, data, device, checkpoint)
    spec = spec.with_values(choices | spec.method.fixed)
    if spec.shortlist is True and not spec.screens and spec.method.error_level(True):
        raise ValueError("shortlist=True needs screens=True: the screens make the list.")
    spec = replace(spec, cv=list(spec.cv)) if isinstance(spec.cv, Iterable) else spec

    real = callable(spec.importance) or spec.method.needs_real_values()
    if spec.model is None:
        training = own_training(executor.rows.task, choices["learner"], real, bool(spec.screens))
    else:
        training = plan_training(suited_to(spec.model, executor.rows), real)
    wanted, in_doubt = np.ones(len(kept), bool), None
    if (earlier := spec.earlier) is None or earlier.reasons is None:
        table = executor.table(spec, training)
    elif checkpoint and checkpoint.is_of_older_rule:  # its first run may have passed others
        table, passed = executor.table(spec, training), earlier.passed.copy()
        passed[table.usable[list(checkpoint.trials[0][0].columns)]] = True
        spec = replace(spec, earlier=earlier._replace(passed=passed))
    elif is_doubtful(earlier, executor.n_rows):
        table, in_doubt = executor.table(spec, training), earlier
    else:
        wanted = kept | np.isin(blocks, blocks[earlier.passed])
        table = executor.table(spec, training, np.flatnonzero(wanted))
        empty = np.where(wanted, table.empty, earlier.reasons == "empty")
        constant = empty | np.where(wanted, table.constant, earlier.reasons == "constant")
        table = replace(table, empty=empty, constant=constant)
    table = repaired(table, spec, training, executor) if repairs else grouped(table, spec, executor)
    if executor.sampled_rows is not None:  # each shard would fit a start of its own
        training = replace(training, linear_start=False)
    elif training.linear_start or spec.method.tests_need_numbers:
        try:
            table = with_numbers(table, executor.source, wanted)
        except SourceChangedError:
            warn(
                "The Table's source has changed or gone, so the model's linear part gets ranks "
                "in place of values. The result may differ from that of the source."
            )
    fused = (spec.importance, spec.explainer) == ("shap", "fused")
    if fused and (not training.grows_plain_trees() or warn_of(executor.fused_fault())):
        spec = replace(spec, explainer="xgboost")
    seeds = Seeds(choices["entropy"], choices.get("generator", GENERATOR_VERSION))
    setup = Setup.of(spec, training, seeds, table)
    return widened_if_better(setup, in_doubt) if in_doubt and training.linear_start else setup


def _choices(spec: Settings, executor: Executor) -> dict[str, Any]:
    """A checkpoint stores these, so they must be plain JSON."""
    shape = executor.n_rows, executor.source.n_columns
    explained = searched(spec.model)
    explainer = choose_explainer(spec.explainer, explained)
    if spec.importance == "shap":
        check_explainer(explainer, explained, executor.rows)
    choices = {"entropy": _entropy(spec.random_state), "explainer": explainer}
    if spec.model is None:
        choices["learner"] = default_settings(shape[0], spec.method.boosting(*shape))
    is_large = (
        shape[1] > _MAX_COLUMNS_WITHOUT_LIST and shape[0] * shape[1] > _MAX_CELLS_WITHOUT_LIST
    )
    automatic = {
        "explain_rows": auto_explain_rows(spec.importance, explainer, explained),
        "train_rows": spec.method.train_rows() if spec.model is None else None,
        "screens": spec.model is None,
        "shortlist": "auto" if spec.model is None and is_large else False,
        **spec.method.automatic(*shape),
    }
    return choices | {name: automatic[name] for name in automatic if spec.value_of(name) == "auto"}


def _entropy(random_state: Any) -> int:
    """The number behind all of a fit's seeds. NumPy's global generator is never touched."""
    source: Any = np.random.default_rng() if random_state is None else random_state
    return int.from_bytes(source.bytes(16)) if hasattr(source, "bytes") else int(source)


def repaired(
    table: BinnedTable, spec: Settings, training: Training, executor: Executor
) -> BinnedTable:
    if table.rows.task == REGRESSION:
        _warn_of_outliers(executor, training.clips)
    repairs = spec.screens and executor.sampled_rows is None
    if (by_copies := grouped(table, spec, executor)) is not table:
        groups = by_copies.rows.groups
        assert groups is not None
        remedy = (
            "Each set of copies is treated as one group."
            if repairs
            else "They make noise look relevant: drop the copies, or mark them with groups=."
        )
        warn(
            f"{1 - (groups.max() + 1) / len(groups):.1%} of the rows are copies of other rows, as "
            f"after oversampling. {remedy}"
        )
        table = by_copies if repairs else table
    encodes = repairs and training.is_own and training.encoding.bins
    if encodes or (repairs and spec.method.tests_need_numbers):
        table = with_many_levels(table, executor.source, training.encoding)
    return with_levels_encoded(table, training.encoding, spec.time_ordered) if encodes else table


def grouped(table: BinnedTable, spec: Settings, executor: Executor) -> BinnedTable:
    """With copies of a row as one group, if there are enough to matter."""
    independent = table.rows.groups is None and not spec.time_ordered
    if not independent or (groups := executor.data.copy_groups(table)) is None:
        return table
    return replace(table, rows=replace(table.rows, groups=groups, are_copies=True))


def _warn_of_outliers(executor: Executor, clips: bool) -> None:
    target, (low, high) = executor.rows.values, range_without_outliers(executor.rows.values)
    beyond = np.maximum(low - target, target - high) / (high - low)
    if n_outliers := (beyond > 0).any(axis=1).sum():
        at, output = np.unravel_index(beyond.argmax(), beyond.shape)
        numbers = (
            executor.rows.source_rows if executor.sampled_rows is None else executor.sampled_rows
        )
        effect = "is clipped to that range for selection" if clips else "can hide every signal"
        warn(
            f"The target is {target[at, output]:g} in row {at if numbers is None else numbers[at]} "
            f"(counting from 0), far beyond the usual {low[output]:.4g} to {high[output]:.4g}. "
            f"Such a value {effect}; {counted(n_outliers, 'row has', 'rows have')} one."
        )
