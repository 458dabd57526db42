"""A whole run."""

from contextlib import nullcontext

from gpusel._log import RunLog
from gpusel._plan import Evidence
from gpusel._run.checkpoint import Checkpoint, open_checkpoint
from gpusel._run.decide import decide, needed_p_values
from gpusel._run.executor import Executor, run_here
from gpusel._run.loop import progress_bar, run_rule
from gpusel._run.prepare import prepare
from gpusel._run.result import Result
from gpusel._run.setup import Setup
from gpusel._run.spec import RunSpec
from gpusel._run.tabulate import tabulate
from gpusel._screens.stages import screen
from gpusel._types import Floats


def select(spec: RunSpec, executor: Executor, started: float) -> Result:
    log, path = RunLog(executor.backend.synchronize, started), spec.checkpoint
    earlier_runs = int(spec.earlier_reasons is not None)
    with nullcontext() if path is None else open_checkpoint(path, earlier_runs) as checkpoint:
        setup = prepare(spec, executor, checkpoint)
        screens = run_screens(setup)
        evidence = run_trials(setup, screens, log, executor, checkpoint)
    with log.stage("decide"):
        results = decide(evidence, screens, setup)
    return tabulate(results, evidence, setup, executor, log)


def run_screens(setup: Setup) -> dict[str, Floats]:
    """Each screen's p-values of the tested units. A block's allows for its width."""
    if not (setup.spec.screens and setup.spec.method.error_level(True)):
        return {}
    return {
        name: setup.units.reduced(found, lambda members: min(members.min() * len(members), 1))
        for name, found in screen(setup.table, setup.structure, setup.seeds).items()
    }


def run_trials(
    setup: Setup,
    screens: dict[str, Floats],
    log: RunLog,
    executor: Executor | None = None,
    checkpoint: Checkpoint | None = None,
) -> Evidence:
    """Without an `executor`, in this process."""
    spec, backend, level = setup.spec, setup.table.backend, setup.spec.method.error_level(True)
    rule = spec.method.start(
        setup.inputs(needed_p_values(level, screens) if level and screens else None)
    )
    if checkpoint and checkpoint.is_of_older_rule and spec.method.takes_older_plans:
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
