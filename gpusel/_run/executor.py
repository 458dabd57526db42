"""Where a run's table is held and its trials run. This executor is the caller's own process."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from gpusel._backend.base import Backend, Device
from gpusel._backend.devices import choose_backend
from gpusel._backend.host import despite_a_fork, thread_pool
from gpusel._log import Report, RunLog
from gpusel._models.libraries import library_of
from gpusel._models.libraries.xgboost import XGBOOST
from gpusel._models.shap_sums import fused_fault
from gpusel._models.training import Training, device_for
from gpusel._plan import Outcome, Plan, Rule, Screened
from gpusel._run.settings import FitData, Settings
from gpusel._run.setup import Setup
from gpusel._table.binned import BinnedTable, build_table
from gpusel._table.binning import Encoding
from gpusel._trial.trials import reported_trial
from gpusel._types import Ints

RunTrial = Callable[[Plan], Outcome]
_BYTES_PER_ROW = 32  # XGBoost's labels, gradients, predictions and row positions


def run_here(setup: Setup, rule: Rule, log: RunLog) -> AbstractContextManager[RunTrial]:
    return side_by_side(setup, rule, log) if setup.suits_threads() else in_turn(setup, log)


class Executor:
    n_workers = 0
    sampled_rows: Ints | None = None  # their numbers, if this process holds only some

    def __init__(self, spec: Settings, data: FitData) -> None:
        self.data = data.read(spec)
        self.source, self.rows, self.n_rows = data.source, self.data.rows, len(self.data.rows)
        self.backend = self._local_backend(spec)  # holds the table
        self.device: Device = self.backend  # runs the trials

    def fingerprint(self) -> dict[str, str]:
        return self.data.fingerprint

    def fused_fault(self) -> str | None:
        return fused_fault(self.backend)

    def table(self, spec: Settings, training: Training, columns: Ints | None = None) -> BinnedTable:
        """Only `columns` will be read from it, if they are given."""
        check_memory((self.n_rows, self.source.n_columns), spec, training.encoding, self.device)
        rows = training.rescaled(self.rows)
        return build_table(self.source, rows, training.encoding, self.backend, columns=columns)

    def screen(self, setup: Setup) -> Screened:
        return setup.screen()

    def runner(self, setup: Setup, rule: Rule, log: RunLog) -> AbstractContextManager[RunTrial]:
        return run_here(setup, rule, log)

    def repeats(self, setup: Setup, work: Callable[[Setup, int], Any], count: int) -> Iterator[Any]:
        return (work(setup, repeat) for repeat in range(count))

    def _local_backend(self, spec: Settings) -> Backend:
        model, source = spec.model, self.source
        return choose_backend(
            device_for(model, spec.device, spec.explainer, source),
            source.data,
            source.n_rows * source.n_columns,
            spec.n_threads,
            for_xgboost=library_of(model) is XGBOOST,
        )


def check_memory(
    shape: tuple[int, int], spec: Settings, encoding: Encoding, device: Device
) -> None:
    """Counts only what is certain to be needed, so nothing that would fit is refused."""
    n_rows, n_columns = shape
    trained = min(n_rows, spec.row_limits[0] or n_rows)
    width = n_columns + (n_columns if spec.method.shadows_every_column else 1)
    width = 1 if spec.screens and spec.shortlist else width
    cell = 1 if encoding.bins else 4
    table = n_rows * n_columns * cell
    # The design matrix, and the model's own copy of it, which a GPU packs into half the bits.
    trial = trained * (width * (cell + 0.5) + _BYTES_PER_ROW)
    free = device.free_bytes()
    if table + trial > free:
        advice = (
            "Pass fewer rows or columns" if table > free else "Lower train_rows, pass fewer columns"
        )
        other = "" if device.name == "cpu" else ', or use device="cpu"'
        raise MemoryError(
            f"Selecting among {n_rows:,} rows x {n_columns:,} columns needs at least "
            f"{(table + trial) / 2**30:,.1f} GiB on {device.name}, but {free / 2**30:,.1f} GiB "
            f"are free. {advice}{other}."
        )


@contextmanager
def in_turn(setup: Setup, log: RunLog) -> Iterator[RunTrial]:
    trials, adjusted = setup.trials(), setup.spec.method.adjusted
    with setup.within_n_jobs():
        yield lambda plan: despite_a_fork(adjusted(trials, plan).run, plan, log)


@contextmanager
def side_by_side(setup: Setup, rule: Rule, log: RunLog) -> Iterator[Callable[[Plan], Outcome]]:
    n_threads, own_trials = setup.threads()
    started: dict[Plan, Future[Report]] = {}

    def in_thread(plan: Plan) -> Report:
        return reported_trial(own_trials(), plan)

    def run(plan: Plan) -> Outcome:
        # One more waits its turn, for the thread that finishes before the oldest trial does.
        coming = list(filter(None, map(rule.next_plan, range(n_threads + 1))))
        for mistaken in started.keys() - coming:
            started.pop(mistaken).cancel()
        for each in coming:
            if each not in started:
                started[each] = pool.submit(in_thread, each)
        return log.add(started.pop(plan).result())

    with thread_pool(n_threads) as pool:
        yield run
