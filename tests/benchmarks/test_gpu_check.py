import json
import sys
from itertools import count

import numpy as np
import pytest
import xgboost

from benchmarks import gpu_check
from benchmarks.gpu_bench import Bench
from benchmarks.gpu_steps import step_named
from gpusel._backend.cuda import CudaBackend
from gpusel._models import shap_sums
from gpusel._models.linear_start import LinearStart

pytestmark = pytest.mark.filterwarnings("ignore")


def wrong_shap(patch):
    right = CudaBackend.shap_sums
    patch.setattr(CudaBackend, "shap_sums", lambda *arguments: right(*arguments) * 1.01)
    patch.setattr(shap_sums, "_faults", {"cpu": None})


def unshuffled_shadows(patch):
    right = CudaBackend.gather_columns
    patch.setattr(
        CudaBackend,
        "gather_columns",
        lambda *arguments: right(*arguments[:6], None, *arguments[7:]),
    )


def scrambled_columns(patch):
    right = CudaBackend.gather_columns

    def gather(self, design, slots, table, sources, *rest):
        right(self, design, slots, table, sources[::-1], *rest)

    patch.setattr(CudaBackend, "gather_columns", gather)


def unrepeatable_training(patch):
    right = xgboost.train
    seeds = count()

    def train(params, *arguments, **options):
        return right(params | {"seed": next(seeds), "subsample": 0.1}, *arguments, **options)

    patch.setattr(xgboost, "train", train)


def unlearnt_labels(patch):
    right = xgboost.train
    patch.setattr(
        xgboost,
        "train",
        lambda params, *rest, **more: right(params | {"gamma": 1e9}, *rest, **more),
    )
    patch.setattr(LinearStart, "margins", lambda own, rows: 0 * rows[:, None].astype(np.float32))


def empty_histograms(patch):
    right = CudaBackend.bin_sums
    patch.setattr(CudaBackend, "bin_sums", lambda self, codes, *rest: right(self, codes * 0, *rest))


def empty_products(patch):
    right = CudaBackend.bin_product
    patch.setattr(CudaBackend, "bin_product", lambda self, values: right(self, values * 0))


def a_lost_word(patch):
    right = CudaBackend.parity_sums

    def parity_sums(self, bits, weights, *rest):
        return right(self, bits[:, 1:].copy(), weights[:, 1:].copy(), *rest)

    patch.setattr(CudaBackend, "parity_sums", parity_sums)


def wrong_statistics(patch):
    right = CudaBackend.best_partners
    patch.setattr(
        CudaBackend, "best_partners", lambda own, sums, *rest: right(own, sums + 1, *rest)
    )


def a_lost_cut(patch):
    right = CudaBackend.apply_cuts

    def apply_cuts(self, values, cuts, *rest):
        right(self, values, cuts._replace(counts=cuts.counts - 1), *rest)

    patch.setattr(CudaBackend, "apply_cuts", apply_cuts)


def other_cuts(patch):
    shifts = count()
    patch.setattr(xgboost.DMatrix, "get_quantile_cut", lambda _: (0, np.arange(3) + next(shifts)))


def leaking_memory(patch):
    readings = count(step=2**25)
    patch.setattr(Bench, "used_memory", lambda _: next(readings))


STEPS = {  # a figure that each must give, and a fault that it must notice
    "environment": ("gpu", wrong_shap),
    "binning": ("float64, F order", a_lost_cut),
    "histograms": ("crowded bins s", empty_histograms),
    "big_tables": ("aim of 5 s", scrambled_columns),
    "reference_cuts": ("pred_contribs, GPU against CPU, categories", other_cuts),
    "repeatable": ("largest gap between seeded fits", unrepeatable_training),
    "one_fit_each": ("ShadowFDR", scrambled_columns),
    "selectors": ("PowerShap", wrong_shap),
    "shap_speed": ("ratio", wrong_shap),
    "usual_way": ("ratio, fused", scrambled_columns),
    "shadow_bandwidth": ("share of copy bandwidth", unshuffled_shadows),
    "all_pairs": ("aim of 1 s", a_lost_word),
    "all_triples": ("aim of 10 s", wrong_statistics),
    "many_targets": ("aim of 30 s", empty_products),
    "screens": ("seconds of the screens", empty_histograms),
    "first_fit": ("second s", scrambled_columns),
    "held_table": ("half its rows", scrambled_columns),
    "shortlist": ("shortlist=True", scrambled_columns),
    "minimal_set": ("fits", scrambled_columns),
    "periods": ("aim of 1.3 times", empty_histograms),
    "evaluation": ("seconds", unlearnt_labels),
    "conditional": ("given the others", scrambled_columns),
    **{step: ("stages", scrambled_columns) for step in gpu_check.STEPS if step.endswith("_target")},
    "column_sampling": ("colsample_bylevel", scrambled_columns),
    "complete_row": ("90% missing", unrepeatable_training),
    "padded_bins": ("padded", scrambled_columns),
    "training_options": ("with the async pool s", unrepeatable_training),
    "crossover": ("200000 x 250", scrambled_columns),
    "tall_memory": ("peak, table included, over the table", scrambled_columns),
    "host_table_memory": ("peak GiB", scrambled_columns),
    "repeated_fits": ("GiB after 8 fits", leaking_memory),
}


@pytest.mark.parametrize("step", [step for step in gpu_check.STEPS if step not in gpu_check.TESTS])
def test_each_step_gives_its_figures_and_notices_a_fault(double, monkeypatch, step):
    figure, break_something = STEPS[step]
    figures = json.loads(json.dumps(list(step_named(step)(Bench(scale=0)))))
    assert any(figure in each for each in figures)
    break_something(monkeypatch)
    with pytest.raises(
        AssertionError, match=r"differ|noise above|fused|shuffle|changes|grows|little|screens miss"
    ):
        list(step_named(step)(Bench(scale=0)))


def run_check(monkeypatch, tmp_path, commands):
    monkeypatch.setattr(gpu_check, "command_for", lambda step, *_: commands[step])
    assert gpu_check.main(["--output", str(tmp_path / "results.json"), "--steps", *commands]) == 1
    return json.loads((tmp_path / "results.json").read_text())


def test_it_goes_on_after_a_failure_and_writes_as_it_goes(monkeypatch, tmp_path):
    programs = {
        "environment": """print('RESULT {"gpu": "some"}'); raise ValueError('broken')""",
        "reference_cuts": "import ctypes; ctypes.string_at(0)",
        "shap_speed": f"import json; print(*json.load(open({str(tmp_path / 'results.json')!r})))",
    }
    commands = {step: [sys.executable, "-c", program] for step, program in programs.items()}
    failed, crashed, passed = run_check(monkeypatch, tmp_path, commands).values()
    assert [each["status"] for each in (failed, crashed, passed)] == ["failed", "failed", "passed"]
    assert (failed["gpu"], failed["output"][-1]) == ("some", "ValueError: broken")
    assert "in string_at" in "".join(crashed["output"])
    assert passed["output"] == ["environment reference_cuts"]


def test_a_time_out_keeps_the_tracebacks_and_skipped_tests_are_no_pass(monkeypatch, tmp_path):
    (tmp_path / "test_some.py").write_text(
        "import os, signal, time, pytest\n"
        "pytestmark = pytest.mark.gpu\n"
        "def test_skips(): pytest.skip()\n"
        "def test_fails(): raise KeyError('first')\n"
        "def test_hangs(): open(__file__ + '.hangs', 'w'); time.sleep(600)\n"
    )

    class AtTheHang(gpu_check.threading.Timer):
        def run(self):
            while not (tmp_path / "test_some.py.hangs").exists():
                if self.finished.wait(0.02):
                    return
            super().run()

    monkeypatch.setattr(gpu_check.threading, "Timer", AtTheHang)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    for step, test in (("other_tests", "::test_skips"), ("kernel_tests", "")):
        monkeypatch.setitem(gpu_check.TESTS, step, [f"{tmp_path}/test_some.py{test}"])
    monkeypatch.setitem(gpu_check.STEPS, "kernel_tests", 0.01)
    commands = {step: gpu_check.command_for(step, 1, False) for step in reversed(gpu_check.TESTS)}
    skipped, hung = run_check(monkeypatch, tmp_path, commands).values()
    assert (skipped["status"], hung["status"]) == ("failed", "timed out")
    assert "KeyError: 'first'" in "".join(hung["output"])
    assert "in test_hangs" in "".join(hung["output"])
