"""The splits of the rows that trials get, and the samples that are drawn from them."""

import numpy as np
import pytest
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    PredefinedSplit,
    ShuffleSplit,
    TimeSeriesSplit,
)

from gpusel._backend.containers import to_host
from gpusel._backend.cpu import CpuBackend
from gpusel._plan import Seeds
from gpusel._probes.draws import Draws
from gpusel._table.row_set import RowSet
from gpusel._target.reading import read_target
from gpusel._trial.samples import RowSampler
from gpusel._trial.splits import Splitter

CPU = CpuBackend(1)
Y = np.repeat([0, 1, 2], [189, 10, 1])  # A common class, a rare one, and one of a single row.
GROUPS = np.arange(200) % 25


def splitter(cv, y=Y, groups=None, weights=None, stratify=None, time_ordered=False, backend=CPU):
    target = read_target(y, weights, groups, len(y), "auto", None)
    return Splitter(target, cv, stratify, time_ordered, Seeds(0), backend)


def sample_of(rows, max_rows, seed=0, y=Y, backend=CPU):
    sampler = RowSampler(read_target(y, None, None, len(y), "auto", None), backend)
    return sampler.sample(rows, max_rows, Draws(backend, np.random.default_rng(seed)))


def held_out(splits, index):
    _, rows = splits.split(index)
    return tuple(rows.indices)


@pytest.mark.parametrize("time_ordered", [False, True])
@pytest.mark.parametrize("groups", [None, GROUPS], ids=["rows", "groups"])
@pytest.mark.parametrize("stratify", [None, False])
@pytest.mark.parametrize("cv", [0.2, 5])
def test_own_splits_are_fresh_whole_and_train_on_every_class(cv, stratify, groups, time_ordered):
    splits = splitter(cv, groups=groups, stratify=stratify, time_ordered=time_ordered)
    for index in range(15):
        train, test = (part.indices for part in splits.split(index))
        assert sorted([*train, *test]) == list(range(200))
        assert 29 <= len(test) <= 41
        assert set(Y[train]) == {0, 1, 2}
        if groups is not None:
            assert not set(groups[train]) & set(groups[test])
        elif time_ordered:
            assert (np.diff(test) > 1).sum() <= 4
        elif stratify is None:
            assert (Y[test] == 1).sum() == 2
    assert len({held_out(splits, index) for index in range(15)}) >= 13


def test_folds_cover_every_row_once_in_a_pass():
    splits = splitter(4, y=np.linspace(0, 1, 200))
    second_pass = [row for index in range(4, 8) for row in held_out(splits, index)]
    assert sorted(second_pass) == list(range(200))


@pytest.mark.parametrize(
    ("cv", "n_distinct"),
    [
        (KFold(3), 3),
        (KFold(3, shuffle=True), 9),
        (ShuffleSplit(2, random_state=4), 9),
        (GroupKFold(3), 3),
        (TimeSeriesSplit(3), 3),
        (list(KFold(2).split(Y)), 2),
    ],
)
def test_a_callers_splitter_cycles_and_is_left_unchanged(cv, n_distinct):
    before = repr(cv)
    groups = GROUPS if isinstance(cv, GroupKFold) else None
    splits = splitter(cv, groups=groups)
    forwards = [held_out(splits, index) for index in range(9)]
    assert len(set(forwards)) == n_distinct
    assert [held_out(splits, index) for index in reversed(range(9))] == forwards[::-1]
    assert repr(cv) == before


def test_a_callers_rows_keep_their_meaning_when_some_have_no_weight():
    first_ten_held_out = PredefinedSplit(np.where(np.arange(200) < 10, 0, -1))
    splits = splitter(first_ten_held_out, weights=np.arange(200) >= 5)
    # The fit drops the first five rows, and numbers the others from 0.
    assert held_out(splits, 0) == (0, 1, 2, 3, 4)


@pytest.mark.parametrize("weights", [None, 1 + Y], ids=["plain", "weighted"])
def test_a_row_sample_keeps_rare_classes_at_their_true_weight(weights):
    all_rows, _ = splitter(None, weights=weights).split(0)
    sample = sample_of(all_rows, 60)
    assert len(set(sample.indices)) == 60
    assert np.bincount(Y[sample.indices]).tolist() == [49, 10, 1]
    class_totals = np.bincount(Y, None if weights is None else weights / weights.mean())
    assert np.bincount(Y[sample.indices], sample.weights) == pytest.approx(class_totals)


def test_a_sample_stays_within_the_rows_it_is_drawn_from():
    odd = RowSet(np.arange(1, 200, 2), None)
    assert (sample_of(odd, 30).indices % 2).all()
    assert sample_of(odd, 100) is odd


def test_every_row_is_sampled_and_held_out_as_often_as_any_other():
    y = np.arange(200) % 2
    splits = splitter(0.2, y=y)
    sampled = [sample_of(RowSet(None, None), 40, seed, y).indices for seed in range(300)]
    for drawn in (sampled, [held_out(splits, index) for index in range(300)]):
        counts = np.bincount(np.ravel(drawn))
        # Each row's count is binomial, and a drawn row's neighbour is no likelier to be drawn.
        assert counts.std() == pytest.approx(np.sqrt(300 * 0.2 * 0.8), rel=0.15)
        assert np.mean(np.diff(drawn) == 1) == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("time_ordered", [False, True])
@pytest.mark.parametrize("groups", [None, GROUPS], ids=["rows", "groups"])
@pytest.mark.parametrize("cv", [0.3, 4])
def test_both_backends_draw_the_same_rows(cuda, cv, groups, time_ordered):
    def drawn(backend):
        options = {"weights": 1 + np.arange(200) % 3, "time_ordered": time_ordered}
        train, test = splitter(cv, groups=groups, backend=backend, **options).split(5)
        row_sets = [train, test, sample_of(train, 50, backend=backend)]
        return [to_host(array) for rows in row_sets for array in (rows.indices, rows.weights)]

    for on_gpu, on_cpu in zip(drawn(cuda.backend), drawn(CPU), strict=True):
        np.testing.assert_array_equal(on_gpu, on_cpu, strict=True)


def test_a_quantity_cannot_be_stratified():
    with pytest.raises(ValueError, match="stratify"):
        splitter(0.2, y=np.linspace(0, 1, 200), stratify=True)
