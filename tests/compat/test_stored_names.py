"""The names of classes in the pickles of earlier releases lead to the plain selectors."""

import pickle
import subprocess
import sys

import pytest

import gpusel
from tests.release import cases
from tests.release.test_release import stored_runs


@pytest.mark.parametrize("release", cases.RELEASES)
def test_a_stored_stand_in_holds_a_plain_selector_and_is_stored_again_as_one(release):
    stored = pickle.loads(stored_runs(cases.FOLDER / release)["others.pickle"])
    assert type(stored["BorutaShap"]._selector) is gpusel.BorutaShap
    assert type(stored["PowerShap"]._selector) is gpusel.PowerShap
    assert b"Classic" not in pickle.dumps([stored["BorutaShap"], stored["PowerShap"]])


def test_a_stored_name_is_found_by_a_process_that_has_not_imported_gpusel():
    pickled_class = b"cgpusel.compat._classic\nClassicBoruta\n."
    program = f"import pickle; print(pickle.loads({pickled_class!r}).__name__)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "BorutaShap\n"
