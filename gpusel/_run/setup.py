"""All that trials are made from, in a form that can travel to a worker."""

from dataclasses import dataclass, replace

from gpusel._backend.base import Backend
from gpusel._plan import Seeds
from gpusel._run.spec import RunSpec
from gpusel._table.table import Table
from gpusel._trial.importance.measure import Importance
from gpusel._trial.learners.families import stops_early
from gpusel._trial.learners.training import Training
from gpusel._trial.probes import DesignWriter
from gpusel._trial.samples import RowSampler
from gpusel._trial.splits import Splitter
from gpusel._trial.structure import Structure, measure_structure
from gpusel._trial.trials import Trials

HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class Setup:
    spec: RunSpec  # with each "auto" replaced by what it came to
    training: Training
    seeds: Seeds
    table: Table
    structure: Structure

    @classmethod
    def of(cls, spec: RunSpec, training: Training, seeds: Seeds, table: Table) -> "Setup":
        structure = measure_structure(
            table, spec.time_ordered, training.encoding.bins, bool(spec.screens)
        )
        return cls(spec, training, seeds, table, structure)

    def on(self, backend: Backend) -> "Setup":
        """For another process, which shows no progress and keeps no checkpoint."""
        spec = replace(self.spec, given={}, progress=False)
        return replace(self, spec=spec, table=self.table.on(backend))

    def trials(self) -> Trials:
        spec, method, table, seeds = self.spec, self.spec.method, self.table, self.seeds
        early, cv = stops_early(self.training.model), spec.cv
        if cv is None and (early or method.explains_held_out_rows):
            cv = HELD_OUT_SHARE
        return Trials(
            table,
            self.training.learner(table, spec.n_jobs),
            Importance(spec.importance, spec.explainer, method.takes_row_max),
            Splitter(table.rows, cv, method.stratify, spec.time_ordered, seeds, table.backend),
            RowSampler(table.rows, table.backend),
            DesignWriter(table, self.structure, method.shadows, self.training.encoding.bins, seeds),
            seeds,
            spec.train_rows,
            spec.explain_rows,
            early,
        )
