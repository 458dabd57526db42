"""Runs a rule on scripted importances, with no table or model."""

import json
from pathlib import Path

import numpy as np

from gpusel._log import RunLog
from gpusel._plan import Outcome
from gpusel._run.loop import run_rule

GOLDEN = json.loads(Path(__file__).with_name("golden.json").read_text())


def run_script(rule, real, probes, max_duration=None):
    """`real(index)` gives every column's importance, and `probes(plan)` those of the probes."""
    plans = []

    def trial(plan):
        plans.append(plan)
        scores = np.asarray(real(plan.index), float)[list(plan.columns)]
        return Outcome(scores, np.resize(np.asarray(probes(plan), float), len(plan.probes)))

    return run_rule(rule, trial, RunLog(lambda: None), max_duration), plans


def letters(evidence):
    return "".join("CTR"[decision] for decision in evidence.finding.votes)
