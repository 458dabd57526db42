"""Runs a rule on scripted importances, with no table or model."""

import json
from pathlib import Path

import numpy as np

from gpusel._log import RunLog
from gpusel._plan import Outcome
from gpusel._run.loop import run_rule

GOLDEN = json.loads(Path(__file__).with_name("golden.json").read_text())


def run_script(rule, real, probes, max_duration=None):
    """Run the rule to its end, and return its evidence and the plans that it made.

    `real(index)` gives every column's importance in a trial. `probes(plan)` gives those of the
    probes, which are repeated if they are too few.
    """
    plans = []

    def trial(plan):
        plans.append(plan)
        importances = np.asarray(real(plan.index), float)[list(plan.columns)]
        probe_importances = np.resize(np.asarray(probes(plan), float), len(plan.probes))
        return Outcome(importances, probe_importances)

    evidence = run_rule(rule, trial, RunLog(synchronize=lambda: None), max_duration)
    return evidence, plans


def letters(evidence):
    """Return one letter for each column's vote: Confirmed (selected), Tentative or Rejected."""
    return "".join("CTR"[decision] for decision in evidence.finding.votes)
