"""A whole run."""

from contextlib import nullcontext
from dataclasses import replace

from gpusel._log import RunLog
from gpusel._plan import Verdict
from gpusel._run.cautions import cautions
from gpusel._run.checkpoint import Checkpoint, open_checkpoint
from gpusel._run.executor import Executor, Runner, run_here
from gpusel._run.loop import progress_bar, run_rule
from gpusel._run.prepare import prepare
from gpusel._run.result import Result
from gpusel._run.setup import Setup
from gpusel._run.spec import CheckpointPath, Earlier, RunSpec
from gpusel._run.tabulate import duplicates_once_settled, path_table, tabulate


def select(
    spec: RunSpec,
    executor: Executor,
    path: CheckpointPath,
    started: float,
    earlier: Earlier | None = None,
) -> Result:
    log, device = RunLog(executor.backend.synchronize, started), executor.device.name
    earlier_runs = int(earlier is not None and earlier.reasons is not None)
    with nullcontext() if path is None else open_checkpoint(path, earlier_runs) as checkpoint:
        setup = prepare(spec, executor, checkpoint, earlier)
        verdict = run_method(setup, log, device, executor.runner, checkpoint)
    with log.stage("decide"):
        tables = tabulate(verdict, setup)
        once_settled = duplicates_once_settled(verdict, setup)
        warnings = list(cautions(verdict, *tables[:2], setup, executor.source))
    explainer = min(log.explainers - {setup.spec.explainer}, default=setup.spec.explainer)
    return Result(
        spec.name,
        spec.method.threshold_name,
        dict(spec.given),
        setup.table.names,
        *tables,
        stop_reason=verdict.stop_reason,
        task=executor.rows.task,
        device=device,
        n_workers=executor.n_workers,
        explainer=explainer if spec.importance == "shap" else None,
        seed=setup.seeds.entropy,
        timings=log.seconds,
        duration=log.elapsed,
        warnings=warnings,
        duplicates_once_settled=once_settled,
        path=path_table(verdict, setup),
    )


def run_method(
    setup: Setup,
    log: RunLog,
    device: str,
    runner: Runner = run_here,
    checkpoint: Checkpoint | None = None,
) -> Verdict:
    spec, title = setup.spec, f"{setup.spec.name} on {device}"
    rule, screening = spec.method.start(setup.inputs())
    allowed = None if spec.max_duration is None else spec.max_duration - log.elapsed
    with runner(setup, rule, log) as run, progress_bar(spec.progress, title, rule, allowed) as show:
        setup.table.backend.synchronize()
        log.seconds["prepare"] = log.elapsed
        verdict = run_rule(rule, run, log, spec.max_duration, checkpoint, show)
    return replace(verdict, screening=screening)
