"""With many classes or outputs, each trial beside the screens learns a random summary of them."""

import numpy as np
import pytest
from scipy.special import softmax

from gpusel import BorutaShap
from gpusel._models.binned import BinnedLearner
from gpusel._target.reading import read_target


def summary_of(y, rng, task="classification", offset=None):
    target = read_target(y, None, None, len(y), task, None, offset=offset)
    return target, target.kind.with_fewer_outputs(target, 10, rng)


def test_every_quantity_is_in_one_sum_and_the_scale_stays(rng):
    _, summary = summary_of(np.eye(25), rng, "regression")
    assert summary.values.shape == (25, 10)
    assert (np.count_nonzero(summary.values, axis=1) == 1).all()
    np.testing.assert_allclose((summary.values**2).sum(axis=0), 1)


def test_a_few_large_classes_stand_against_the_rest_which_share_their_offsets(rng):
    y = np.append(np.repeat(np.arange(9), 1000), np.arange(9, 30))
    target, summary = summary_of(y, rng, offset=rng.normal(size=(len(y), 30)))
    assert np.bincount(summary.values[:, 0]).tolist() == [1000] * 9 + [21]
    rest = softmax(target.offset, axis=1)[:, 9:].sum(axis=1)
    np.testing.assert_allclose(softmax(summary.offset, axis=1)[:, -1], rest)


@pytest.mark.parametrize(("n_outputs", "n_classes"), [(40, 2), (40, 3), (2, 30), (4, 3)])
def test_several_outputs_of_classes_share_the_budget(n_outputs, n_classes, rng):
    _, summary = summary_of(rng.integers(n_classes, size=(500, n_outputs)), rng)
    assert summary.values.shape[1] == min(n_outputs, 10)
    assert summary.n_predicted <= 10


@pytest.fixture
def learnt(monkeypatch):
    """The target of each model that is trained."""
    targets = []
    fit = BinnedLearner.fit
    monkeypatch.setattr(
        BinnedLearner, "fit", lambda self, *rest: targets.append(self._target) or fit(self, *rest)
    )
    return targets


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_each_trial_learns_its_own_summary_and_the_signal_leads(task, learnt, device, rng):
    X = rng.normal(size=(600, 4))
    if task == "classification":
        y = rng.integers(40, size=600)
        X[:, 2] += 3 * rng.normal(size=40)[y]
    else:
        y = np.outer(X[:, 2], rng.normal(size=40)) + rng.normal(size=(600, 40))
    selector = BorutaShap(n_trials=2, task=task, random_state=0).fit(device.put(X), y)
    assert selector.selected_ == [2]
    assert selector.history_.mean().argmax() == 2
    assert [target.n_predicted for target in learnt] == [10, 10]
    assert not np.array_equal(learnt[0].values, learnt[1].values)


@pytest.mark.parametrize(("n_outputs", "screens"), [(10, True), (12, False)])
def test_few_outputs_and_trials_without_screens_keep_the_target(n_outputs, screens, learnt, rng):
    X = rng.normal(size=(100, 2))
    y = X[:, :1] + rng.normal(size=(100, n_outputs))
    BorutaShap(n_trials=1, screens=screens, random_state=0).fit(X, y)
    standardised = (y - np.median(y, axis=0)) / y.std(axis=0)
    np.testing.assert_allclose(learnt[0].values, standardised, atol=1e-12)
