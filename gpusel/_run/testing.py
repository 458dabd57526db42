"""Runs a setup's tests: first the screens, and then the trials on what those leave open."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpusel._findings import SELECTED, AfterScreens, Evidence, Finding, Rule, Screened
from gpusel._log import RunLog
from gpusel._run.checkpoint import Checkpoint
from gpusel._run.decide import decide
from gpusel._run.loop import progress_bar, run_rule
from gpusel._run.runner import Runner
from gpusel._run.setup import Setup
from gpusel._screens.shortlist import listed
from gpusel._stats import ErrorLevel
from gpusel._types import Floats


class Tests(NamedTuple):
    """All that the tests of one setup have shown."""

    setup: Setup
    screened: Screened | None  # Its findings are of the tested units.
    evidence: Evidence  # Of the trials.

    @property
    def findings(self) -> list[Finding]:
        """Those of the trials, if they give any, and then those of the screens."""
        of_trials = list(filter(None, [self.evidence.finding, self.evidence.requirement]))
        return of_trials + ([] if self.screened is None else self.screened.findings)

    @property
    def level(self) -> ErrorLevel | None:
        """The error level that the findings are to be held to."""
        return self.setup.choices.method.error_level()


def run_tests(
    setup: Setup,
    runner: Runner,
    log: RunLog,
    checkpoint: Checkpoint | None = None,
    progress: bool | None = False,
    is_shown: bool = False,
) -> Tests:
    """Run the screens, where the method has any, and then the trials. Neither decides.

    If the result `is_shown`, a method may add trials that only serve to describe it.
    """
    screened = None
    if setup.choices.screens and setup.choices.method.error_level() is not None:
        deadline = log.deadline(setup.settings.max_duration)
        search = setup.search._replace(deadline=deadline, progress=progress)
        screened = _of_units(runner.screen(replace(setup, search=search)), setup)
        setup = _after_screens(setup, screened, checkpoint)
    rule = setup.choices.method.start(setup.inputs()._replace(is_shown=is_shown))
    return Tests(setup, screened, _run_trials(rule, setup, runner, log, checkpoint, progress))


def _of_units(screened: Screened, setup: Setup) -> Screened:
    """Turn the findings on columns into those on units, with the screens' share of the level."""

    def of_block(p_values: Floats) -> float:
        return min(float(p_values.min()) * len(p_values), 1)  # Bonferroni's, for its width.

    screens_share = 1 - setup.choices.method.trials_share
    findings = [
        replace(
            finding,
            p_values=setup.units.to_units(finding.p_values, of_block),
            share=finding.share * screens_share,
            votes=None if finding.votes is None else setup.units.to_units(finding.votes, min),
        )
        for finding in screened.findings
    ]
    return screened._replace(findings=findings)


def _after_screens(setup: Setup, screened: Screened, checkpoint: Checkpoint | None) -> Setup:
    """Return the setup for the trials: which units they hold, and on how many rows."""
    method = setup.choices.method
    by_screens = decide(screened.findings, method.error_level())
    selected = by_screens.decisions == SELECTED
    in_trials = np.ones(len(selected), bool)
    if checkpoint is not None and checkpoint.trials:
        # A run keeps the list that it began with, which its first trial holds.
        first_plan, _ = checkpoint.trials[0]
        columns = setup.units.usable[list(first_plan.columns)]
        in_trials = np.isin(np.arange(len(selected)), setup.units.of_column[columns])
    elif screened.shortlisted and len(selected):
        in_trials = listed(screened.p_values) | selected

    row_limits = setup.row_limits
    if setup.choices.lowers_train_rows:
        fewer_rows = method.train_rows_after_screens(screened, selected)
        row_limits = row_limits._replace(train=fewer_rows or row_limits.train)
    after = AfterScreens(selected, by_screens.cutoff, in_trials, screened.modelled, screened.gains)
    return replace(setup, screened=after, row_limits=row_limits)


def _run_trials(
    rule: Rule,
    setup: Setup,
    runner: Runner,
    log: RunLog,
    checkpoint: Checkpoint | None,
    progress: bool | None,
) -> Evidence:
    settings = setup.settings
    if checkpoint is not None:
        _impose_stored_trials(rule, checkpoint, setup)

    seconds_left = None if settings.max_duration is None else settings.max_duration - log.elapsed
    title = f"{settings.name} on {runner.device_of(setup)}"
    bar = progress_bar(progress, title, rule, seconds_left)
    with runner.running(setup, rule, log) as run_trial, bar as show:
        setup.table.backend.synchronize()
        log.seconds["prepare"] = log.elapsed
        return run_rule(rule, run_trial, log, settings.max_duration, checkpoint, show)


def _impose_stored_trials(rule: Rule, checkpoint: Checkpoint, setup: Setup) -> None:
    """Hand the rule the stored trials as they are, where it might not ask for the very same.

    That is so after screens too: their last digits may differ on another number of workers, and
    the plans with them. Any other stored trial is checked against the rule's plan as it comes up.
    """
    method = setup.choices.method
    may_differ = bool(checkpoint.imposed_plans) or setup.screened is not None
    if method.accepts_imposed_plans and may_differ:
        for plan, outcome in checkpoint.trials[: method.trial_limit()]:
            rule.observe(plan, outcome)
