"""A whole run, from the caller's data to a result."""

from gpusel._run.decide import decide
from gpusel._run.describe import describe
from gpusel._run.prepare import bin_table, prepare, read_target
from gpusel._run.result import Result
from gpusel._run.run import Details, Run
from gpusel._run.testing import run_tests


def fit(run: Run) -> Result:
    """Select columns. Every selector's fit is this function, with its own method in the run."""
    table = bin_table(run)
    target = read_target(run)
    setup = prepare(run, table, target)
    is_shown = Details.EFFECTS in run.details
    tests = run_tests(setup, run.executor, run.log, run.checkpoint, run.settings.progress, is_shown)
    decisions = decide(tests.findings, tests.level)
    return describe(run, tests, decisions)
