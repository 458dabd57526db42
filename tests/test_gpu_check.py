import json
import sys
from functools import partial

import pytest
import xgboost

import gpusel
from benchmarks import gpu_check
from benchmarks.gpu_steps import Steps


@pytest.mark.parametrize("step", [step for step in gpu_check.STEPS if step != "gpu_tests"])
@pytest.mark.filterwarnings("ignore")
def test_each_step_runs_against_the_double(double, monkeypatch, step):
    table = Steps._table
    monkeypatch.setattr(
        Steps, "_table", lambda self, n_rows, width: table(self, n_rows, min(width, 21))
    )
    monkeypatch.setattr(xgboost, "config_context", lambda **_: xgboost.config.config_context())
    # The double's SHAP is slow, and these tables are too small for every column to be decided.
    monkeypatch.setattr(gpusel, "BorutaShap", partial(gpusel.BorutaShap, n_trials=8))
    figures = list(getattr(Steps(scale=0), step)())
    assert figures
    assert json.loads(json.dumps(figures)) == figures


def test_it_goes_on_after_a_failure_and_writes_as_it_goes(monkeypatch, tmp_path):
    output = tmp_path / "results.json"
    programs = {
        "environment": """print('RESULT {"gpu": "some"}'); raise ValueError('broken')""",
        "reference_cuts": "import time; time.sleep(60)",
        "gpu_tests": "print('9 skipped')",
        "shap_speed": f"import json; print(*json.load(open({str(output)!r})))",
    }
    monkeypatch.setattr(
        gpu_check, "command_for", lambda step, _: [sys.executable, "-c", programs[step]]
    )
    monkeypatch.setitem(gpu_check.STEPS, "reference_cuts", 0.2)
    assert gpu_check.main(["--output", str(output), "--steps", *programs]) == 1
    results = json.loads(output.read_text())
    assert [result["status"] for result in results.values()] == [
        "failed",
        "timed out",
        "skipped",
        "passed",
    ]
    assert (results["environment"]["gpu"], results["environment"]["output"][-1]) == (
        "some",
        "ValueError: broken",
    )
    assert results["shap_speed"]["output"] == ["environment reference_cuts gpu_tests"]
