"""All that trials are made from, in a form that can travel to a worker."""

from dataclasses import dataclass, replace

from gpusel._backend.base import Backend
from gpusel._methods.base import Inputs
from gpusel._models.importance import Importance
from gpusel._models.libraries import stops_early
from gpusel._models.training import Training
from gpusel._plan import AfterScreens, Seeds
from gpusel._probes.design import DesignWriter
from gpusel._probes.structure import Structure, measure_structure
from gpusel._run.spec import RunSpec
from gpusel._screens.nuisance import only_nuisance
from gpusel._screens.stages import screen
from gpusel._table.fit_table import FitTable
from gpusel._table.units import Units
from gpusel._trial.rows import HELD_OUT_SHARE, RowSampler, Splitter
from gpusel._trial.trials import Trials
from gpusel._types import Floats, Mask


@dataclass(frozen=True)
class Setup:
    spec: RunSpec  # with each "auto" replaced by what it came to
    training: Training
    seeds: Seeds
    table: FitTable
    structure: Structure
    units: Units
    set_aside: Mask  # columns that drive only a nuisance, such as the censoring
    screened: AfterScreens | None = None

    @classmethod
    def of(cls, spec: RunSpec, training: Training, seeds: Seeds, table: FitTable) -> "Setup":
        bins, screens = training.encoding.bins, bool(spec.screens)
        structure = measure_structure(table, spec.time_ordered, bins, screens)
        earlier, reasons = spec.earlier, spec.earlier_reasons
        set_aside = only_nuisance(table, seeds) if reasons is None else reasons == "nuisance"
        units = Units.of(table, spec.keep, spec.blocks, earlier.passed if earlier else ~set_aside)
        return cls(spec, training, seeds, table, structure, units, set_aside)

    def on(self, backend: Backend) -> "Setup":
        """For another process, which shows no progress and keeps no checkpoint."""
        spec = replace(
            self.spec,
            given={"train_rows": self.spec.given.get("train_rows")},
            progress=False,
            checkpoint=None,
        )
        return replace(self, spec=spec, table=self.table.on(backend))

    def screen(self) -> tuple[dict[str, Floats], bool]:
        return screen(self.table, self.structure, self.seeds, self.spec.shortlist)

    def inputs(self) -> Inputs:
        parts = self.table, self.structure, self.units, self.seeds
        return Inputs(*parts, lambda: self.splitter().n_splits, self.screened)

    def splitter(self) -> Splitter:
        spec, table, cv = self.spec, self.table, self.spec.cv
        if cv is None and (stops_early(self.training.model) or spec.method.explains_held_out_rows):
            cv = HELD_OUT_SHARE
        stratify = spec.method.stratify
        return Splitter(table.rows, cv, stratify, spec.time_ordered, self.seeds, table.backend)

    def trials(self) -> Trials:
        spec, method, table, seeds = self.spec, self.spec.method, self.table, self.seeds
        leaders, bins = (
            self.units.leaders(self.structure.flexibilities),
            self.training.encoding.bins,
        )
        return method.trials(
            table,
            self.training.learner(table, spec.n_jobs),
            Importance(spec.importance, spec.explainer, method.takes_row_max),
            self.splitter(),
            RowSampler(table.rows, table.backend),
            DesignWriter(table, self.structure, leaders, method.shadows, bins, seeds),
            seeds,
            *spec.row_limits,
            stops_early(self.training.model),
        )
