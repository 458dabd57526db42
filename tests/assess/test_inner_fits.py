"""A fit that the user never sees works out no effects."""

import pytest

from gpusel import BorutaShap, MinimalSet, evaluate, stability
from gpusel._run import describe
from tests.tables import make_frame, quick

X, Y = make_frame()
SELECTOR_OPTIONS = {BorutaShap: {}, MinimalSet: {"cv": 2}}


@pytest.fixture
def effects_calls(monkeypatch):
    """Return a list that gets an entry whenever a fit works out its effects."""
    calls = []
    effect_table = describe.effect_table

    def recording(*arguments, **keywords):
        calls.append(1)
        return effect_table(*arguments, **keywords)

    monkeypatch.setattr(describe, "effect_table", recording)
    return calls


@pytest.mark.parametrize("kind", SELECTOR_OPTIONS)
def test_the_refits_of_evaluate_work_out_no_effects(kind, effects_calls):
    evaluation = evaluate(quick(kind, **SELECTOR_OPTIONS[kind]), X, Y, cv=2)
    assert evaluation.folds["n_selected"].min() > 0
    assert not effects_calls


@pytest.mark.parametrize("kind", SELECTOR_OPTIONS)
def test_the_refits_of_stability_work_out_no_effects(kind, effects_calls):
    result = stability(quick(kind, **SELECTOR_OPTIONS[kind]), X, Y, n_repeats=2)
    assert result.frequency["a"] == 1
    assert not effects_calls


@pytest.mark.parametrize("screen", [None, "auto", quick()], ids=["none", "auto", "given"])
def test_a_minimal_set_works_out_effects_once_and_not_in_its_screen(screen, effects_calls):
    quick(MinimalSet, screen=screen, cv=2).fit(X, Y)
    assert len(effects_calls) == 1
