"""What release 0.1.0 stored and promised still holds."""

import json
import pickle
import shutil

import pandas as pd
import pytest
import xgboost

from gpusel._backend.containers import to_host
from gpusel._checkpoint import open_checkpoint
from tests.release import cases

EXPECTED = json.loads((cases.FOLDER / "expected.json").read_text())
pytestmark = [
    pytest.mark.full_learner,
    pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning"),
]


def stored(name):
    return pickle.loads((cases.FOLDER / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", cases.SELECTORS)
def test_a_half_finished_checkpoint_resumes_to_the_releases_result(name, tmp_path):
    path = shutil.copy(cases.FOLDER / f"{name}.jsonl", tmp_path)
    resumed, released = cases.fit_selector(name, cases.WHOLE, path), stored(name)
    # Another XGBoost samples other rows and columns, so only the stored trials are the same.
    same = cases.WHOLE if xgboost.__version__ == EXPECTED["xgboost"] else cases.HALF
    pd.testing.assert_frame_equal(resumed.history_[:same], released.history_[:same], rtol=1e-5)
    assert resumed.selected_[:2] == released.selected_ == ["a", "b"]
    assert same == cases.HALF or resumed.results_["decision"].equals(released.results_["decision"])


@pytest.mark.parametrize("case", cases.SEEDED)
def test_generator_1_gives_the_same_cuts_layouts_probes_splits_and_samples(device, case, tmp_path):
    path = tmp_path / "run.jsonl"
    with open_checkpoint(
        shutil.copy(cases.FOLDER / f"seeded-{case.replace(' ', '-')}.jsonl", tmp_path)
    ) as released:
        header = released.header | {"device": device.name.partition(":")[0]}
    with open_checkpoint(path) as checkpoint:
        checkpoint.start(header)
    cases.fit_seeded(case, path, resumed=False, device=device.name)
    with cases.digests_of_matrices(to_host) as digests:
        cases.fit_seeded(case, path, resumed=True, device=device.name)
    assert digests == EXPECTED["digests"][case]
