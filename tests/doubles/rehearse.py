"""Runs a step of `benchmarks.gpu_check` on the stand-ins, with tiny tables and no RAPIDS."""

import sys

import pytest

from benchmarks import gpu_steps
from tests.doubles.install import install_libraries, pretend_xgboost_has_a_gpu

if __name__ == "__main__":
    with pytest.MonkeyPatch.context() as patch:
        install_libraries(patch, rapids=False)
        pretend_xgboost_has_a_gpu(patch)
        gpu_steps.main(sys.argv[1], scale=0)
