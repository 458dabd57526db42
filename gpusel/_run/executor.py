"""Where a run's table is held and its trials run. This executor is the caller's own process."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from gpusel._backend.base import Backend, Device
from gpusel._backend.devices import choose_backend
from gpusel._backend.forks import despite_a_fork
from gpusel._log import RunLog
from gpusel._models.fused_check import fused_fault
from gpusel._models.libraries.families import Family, family_of, task_of
from gpusel._models.placement import device_for
from gpusel._models.training import Training
from gpusel._plan import Outcome, Plan, Rule
from gpusel._run.memory import check_memory
from gpusel._run.setup import Setup
from gpusel._run.spec import RunSpec
from gpusel._run.threads import side_by_side, suits_threads
from gpusel._table.fingerprint import fingerprint
from gpusel._table.source import Source
from gpusel._table.table import Table, build_table
from gpusel._table.targets.reading import read_rows
from gpusel._types import Ints

RunTrial = Callable[[Plan], Outcome]
Runner = Callable[[Setup, Rule, RunLog], AbstractContextManager[RunTrial]]


def run_here(setup: Setup, rule: Rule, log: RunLog) -> AbstractContextManager[RunTrial]:
    if suits_threads(setup):
        return side_by_side(setup, rule, log)
    trials, adjusted = setup.trials(), setup.spec.method.adjusted
    return nullcontext(lambda plan: despite_a_fork(adjusted(trials, plan).run, plan, log))


class Executor:
    n_workers = 0
    sampled_rows: Ints | None = None  # their numbers, if this process holds only some

    def __init__(
        self, spec: RunSpec, source: Source, y: Any, weights: Any, groups: Any, *known: Any
    ) -> None:
        """`known` are the exposure and the offset."""
        source.check_not_empty()
        model_task = None if spec.model is None else task_of(spec.model)
        self.rows = read_rows(y, weights, groups, source.n_rows, spec.task, model_task, *known)
        self.source, self.n_rows = source, len(self.rows)
        self.backend = self._local_backend(spec)  # holds the table
        self.device: Device = self.backend  # runs the trials

    def fingerprint(self) -> dict[str, str]:
        return fingerprint(self.source, self.rows)

    def fused_fault(self) -> str | None:
        return fused_fault(self.backend)

    def table(self, spec: RunSpec, training: Training) -> Table:
        check_memory((self.n_rows, self.source.n_columns), spec, training.encoding, self.device)
        rows = training.rescaled(self.rows)
        return build_table(self.source, rows, training.encoding, self.backend)

    def runner(self, setup: Setup, rule: Rule, log: RunLog) -> AbstractContextManager[RunTrial]:
        return run_here(setup, rule, log)

    def repeats(self, setup: Setup, work: Callable[[Setup, int], Any], count: int) -> Iterator[Any]:
        return (work(setup, repeat) for repeat in range(count))

    def _local_backend(self, spec: RunSpec) -> Backend:
        model, source = spec.model, self.source
        return choose_backend(
            device_for(model, spec.device, spec.explainer, source),
            source.data,
            source.n_rows * source.n_columns,
            spec.n_threads,
            for_xgboost=model is None or family_of(model) is Family.XGBOOST,
        )
