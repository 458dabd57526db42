"""Where a fit runs. This one is the caller's own process; `clusters` has the others."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from gpusel._backend.base import Backend, Device
from gpusel._backend.choice import choose_backend
from gpusel._importance.fused_check import fused_fault
from gpusel._learners.choice import Training, device_for
from gpusel._learners.families import Family, family_of
from gpusel._plan import Outcome, Plan, Rule
from gpusel._selectors.memory import check_memory
from gpusel._table.fingerprint import fingerprint
from gpusel._table.rows import Rows
from gpusel._table.source import Source
from gpusel._table.table import Table, build_table
from gpusel._timings import Timings

if TYPE_CHECKING:
    from gpusel._selectors.base import Selector
    from gpusel._selectors.fitting import Setup


RunsTrials = AbstractContextManager[Callable[[Plan], Outcome]]
Runner = Callable[["Setup", Rule, Timings], RunsTrials]


def run_here(setup: "Setup", _: Rule, timings: Timings) -> RunsTrials:
    return nullcontext(partial(setup.selector._run_trial, setup.trials(), timings=timings))


def threads_of(selector: "Selector") -> int | None:
    return selector.n_jobs or getattr(selector.model, "n_jobs", None) or None


class Venue:
    n_workers = 0

    def __init__(self, selector: "Selector", source: Source, rows: Rows) -> None:
        self.source, self.rows, self.n_rows = source, rows, len(rows)
        self.backend = self._local_backend(selector)  # holds the table
        self.device: Device = self.backend  # runs the trials

    def fingerprint(self) -> dict[str, str]:
        return fingerprint(self.source, self.rows)

    def table(self, selector: "Selector", training: Training) -> Table:
        shape = self.n_rows, self.source.n_columns
        width = selector._least_width(shape[1])
        check_memory(shape, selector.train_rows, width, training.encoding, self.device)
        return build_table(
            self.source, training.rescaled(self.rows), training.encoding, self.backend
        )

    def fused_fault(self) -> str | None:
        return fused_fault(self.backend)

    def runner(self, setup: "Setup", rule: Rule, timings: Timings) -> RunsTrials:
        return run_here(setup, rule, timings)

    def repeats(
        self, setup: "Setup", work: Callable[["Setup", int], Any], count: int
    ) -> Iterator[Any]:
        return (work(setup, repeat) for repeat in range(count))

    def _local_backend(self, selector: "Selector") -> Backend:
        model, source = selector.model, self.source
        return choose_backend(
            device_for(model, selector.device, selector.explainer, source),
            source.data,
            source.n_rows * source.n_columns,
            threads_of(selector),
            for_xgboost=model is None or family_of(model) is Family.XGBOOST,
        )
