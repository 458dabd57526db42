"""A whole run."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from gpusel._log import RunLog
from gpusel._plan import AfterScreens, Evidence
from gpusel._run.checkpoint import Checkpoint, open_checkpoint
from gpusel._run.decide import decide, needed_p_values
from gpusel._run.describe import tabulate
from gpusel._run.executor import Executor, run_here
from gpusel._run.loop import progress_bar, run_rule
from gpusel._run.prepare import prepare
from gpusel._run.result import Result
from gpusel._run.settings import Settings
from gpusel._run.setup import Setup
from gpusel._screens.stages import listed
from gpusel._types import Floats


def select(spec: Settings, executor: Executor, started: float) -> Result:
    log, path = RunLog(executor.backend.synchronize, started), spec.checkpoint
    earlier_runs = int(spec.earlier_reasons is not None)
    with nullcontext() if path is None else open_checkpoint(path, earlier_runs) as checkpoint:
        setup = prepare(spec, executor, checkpoint)
        screens, setup = run_screens(setup, executor)
        evidence = run_trials(setup, log, executor, checkpoint)
    with log.stage("decide"):
        results = decide(evidence, screens, setup)
    return tabulate(results, evidence, setup, executor, log)


def run_screens(setup: Setup, executor: Executor | None = None) -> tuple[dict[str, Floats], Setup]:
    """Each screen's p-values of the tested units, and what that leaves to the trials."""
    spec, level = setup.spec, setup.spec.method.error_level(True)
    if not (spec.screens and level):
        return {}, setup
    screened = executor.screen(setup) if executor else setup.screen()
    screens = {  # a block's p-value allows for its width
        name: setup.units.reduced(found, lambda members: min(members.min() * len(members), 1))
        for name, found in screened.p_values.items()
    }
    needed = needed_p_values(level, screens)
    held = np.ones(len(needed), bool)
    if screened.shortlisted and len(needed):
        held = listed(np.min(list(screens.values()), axis=0)) | (needed == 1)
    if spec.settings.get("train_rows") == "auto" and spec.model is None:
        spec = replace(
            spec, train_rows=spec.method.rows_after_screens(screened, needed) or spec.train_rows
        )
    return screens, replace(setup, spec=spec, screened=AfterScreens(needed, held, screened))


def run_trials(
    setup: Setup,
    log: RunLog,
    executor: Executor | None = None,
    checkpoint: Checkpoint | None = None,
) -> Evidence:
    """Without an `executor`, in this process."""
    spec, backend, rule = setup.spec, setup.table.backend, setup.spec.method.start(setup.inputs())
    # The screens' last digits may differ on another number of workers, and the plans with them.
    if (
        checkpoint
        and spec.method.takes_older_plans
        and (checkpoint.is_of_older_rule or setup.screened)
    ):
        most = spec.value_of("n_trials")
        for plan, outcome in checkpoint.trials[: None if isinstance(most, str) else most]:
            rule.observe(plan, outcome)
    runner, device = (executor.runner, executor.device) if executor else (run_here, backend)
    allowed = None if spec.max_duration is None else spec.max_duration - log.elapsed
    bar = progress_bar(spec.progress, f"{spec.name} on {device.name}", rule, allowed)
    with runner(setup, rule, log) as run, bar as show:
        backend.synchronize()
        log.seconds["prepare"] = log.elapsed
        return run_rule(rule, run, log, spec.max_duration, checkpoint, show)
