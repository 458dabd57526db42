"""Which sets of columns are listed as acting together, and how limits on the size treat them."""

import pickle
from contextlib import contextmanager
from functools import cache
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Ridge

from gpusel import BorutaShap, ConditionalFDR, MinimalSet, ShadowFDR, evaluate
from gpusel._findings import Interaction
from gpusel._methods.partners import Partners, PartnerSet
from gpusel._run.checkpoint import open_checkpoint
from gpusel._run.settle import settle
from gpusel._run.setup import Setup
from gpusel._selectors.base import result_of
from tests.methods.test_minimal_choice import script  # noqa: F401
from tests.release.test_release import stored
from tests.selectors.test_saving import reloaded
from tests.tables import make_frame, quick

pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")
LETTERS = "abcdefg"
TYPES = {
    "columns": object,
    "order": int,
    "strength": float,
    "p_value": float,
    "adjusted_p_value": float,
}


@contextmanager
def screens_finding(*sets, adjusted=1e-6):
    """Make the screens report these sets of letters. Those in capitals are not pure."""
    screen = Setup.screen
    found = [
        Interaction(tuple(map(LETTERS.index, each.lower())), 0.5, 1e-9, adjusted, each.islower())
        for each in sets
    ]
    with mock.patch.object(
        Setup, "screen", lambda *given: screen(*given)._replace(interactions=tuple(found))
    ):
        yield


def product_table():
    """Of its columns, a and b act only together, c by itself, and d is a near-copy of a."""
    X, _ = make_frame(n_columns=6)
    y = 2 * X["a"] * X["b"] + 2 * X["c"] + 0.3 * X.pop("f")
    return X.assign(d=X["a"] + X["d"] / 50), y.rename("y")


@cache
def fitted(kind=BorutaShap, **options):
    """The pair is imposed, as the search may list either copy."""
    with screens_finding("ab"):
        return quick(kind, **options).fit(*product_table())


def test_a_pair_is_listed_by_name_and_both_copies_have_its_partner():
    selector = quick(n_trials=2).fit(*product_table())
    assert all("together with 'b'" in selector.explain(name) for name in "ad")
    assert selector.interactions_.dtypes.to_dict() == TYPES
    assert selector.interactions_["columns"][0] in [("a", "b"), ("b", "d")]
    assert set(selector.interactions_["order"]) == {2}
    assert selector.max_order_ >= 2


def test_a_minimal_set_searches_to_its_order_and_keeps_a_parity_whole(rng):
    X = rng.integers(2, size=(300, 5))
    y = X[:, :3].sum(axis=1) % 2
    whole = quick(MinimalSet, cv=2, max_order=3).fit(X, y)
    assert whole.max_order_ == 3
    assert whole.interactions_["columns"].tolist() == [(0, 1, 2)]
    assert whole.selected_ == [0, 1, 2]

    too_small = quick(MinimalSet, cv=2, max_order=3, n_features=2).fit(X, y)
    assert too_small.selected_ == []
    assert "None of 5 columns is chosen" in too_small.summary()
    assert "belong together exceed the limit" in too_small.summary()


def test_a_set_is_listed_only_within_the_level_and_with_all_its_columns_selected():
    X, y = make_frame(n_columns=5)
    with screens_finding("ab", "ae", "bd", adjusted=0.07):
        assert quick(n_trials=2).fit(X, y).interactions_.empty
        capped = quick(ShadowFDR, n_trials=2, keep=["d"], max_features=1).fit(X, y)
    assert capped.selected_ == ["d"]
    assert capped.interactions_["columns"].tolist() == [("a", "b"), ("b", "d")]


def test_without_a_search_the_list_is_empty_but_has_its_columns(tmp_path):
    unscreened = quick(n_trials=1, screens=False, max_order=1).fit(*make_frame())
    for selector in (unscreened, reloaded(unscreened, tmp_path), stored("Boruta")):
        assert selector.max_order_ == 1
        assert selector.interactions_.empty
        assert selector.interactions_.dtypes.to_dict() == TYPES
        assert result_of(selector).interactions.equals(result_of(unscreened).interactions)
    assert stored("Boruta").max_order == "auto"


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        *[(BorutaShap(max_order=bad), "from 1 to 8 or 'auto'") for bad in (0, 9, 2.0, True, None)],
        (BorutaShap(max_order=2, screens=False), "needs screens=True"),
        (BorutaShap(Ridge(), max_order=2, screens=False), "needs screens=True"),
        (ConditionalFDR(max_order=2), "searches no combinations"),
        (MinimalSet(max_order=2, screens=False), "needs screens=True"),
        (MinimalSet(max_order=2, screen=ConditionalFDR()), "searches no combinations"),
        (MinimalSet(max_order=2, screen=None), "as the screen"),
        (MinimalSet(max_order=2, screen=SelectKBest()), "as the screen"),
    ],
)
def test_an_order_that_cannot_be_searched_is_refused(selector, message):
    with pytest.raises(ValueError, match=f"max_order.*{message}"):
        selector.fit(*make_frame("regression"))


def test_sets_and_heat_maps_are_saved_with_names_of_any_type(tmp_path):
    X, y = product_table()
    X.columns = pd.Index([("a", 1), 7, np.nan, "d", "e"], object, tupleize_cols=False)
    selector = quick(n_trials=2).fit(X.drop(columns="d"), y)
    assert selector.interactions_["columns"].tolist() == [(("a", 1), 7)]
    for copy in (reloaded(selector, tmp_path), pickle.loads(pickle.dumps(selector))):
        pd.testing.assert_frame_equal(copy.interactions_, selector.interactions_)
        pd.testing.assert_frame_equal(copy._interactions, selector._interactions)
        pd.testing.assert_frame_equal(copy._pair_effects, selector._pair_effects)
        assert copy.max_order_ == selector.max_order_
        assert "together with ('a', 1)" in copy.explain(7)


def partners_of(*sets):
    """Each set lists its seats, such as "ad b". One in capitals is not pure."""
    return Partners(
        PartnerSet(
            tuple(tuple(map(LETTERS.index, seat)) for seat in each.lower().split()), each.islower()
        )
        for each in sets
    )


@pytest.mark.parametrize(
    ("sets", "limit", "options", "expected"),
    [
        (["a e"], 1, {}, "b"),
        (["a e"], 2, {}, "ae"),
        (["b e"], 2, {}, "ac"),
        (["A E"], 1, {}, "a"),
        (["a d e"], 2, {}, "bc"),
        (["b e", "a e"], 2, {}, "ae"),
        (["a d e", "a c"], 2, {}, "ac"),
        (["a e", "A B"], 2, {}, "ae"),
        (["A B", "a e"], 2, {}, "ab"),
        (["d ea"], 2, {}, "ad"),
        (["a e"], 2, {"keep": "e"}, "ae"),
        (["a e"], 1, {"keep": "e"}, "e"),
        (["a e"], 2, {"block": "de"}, "bc"),
        (["a e", "c d"], 4, {"block": "de"}, "acde"),
    ],
)
def test_max_features_takes_a_pure_set_whole_or_not_at_all(sets, limit, options, expected):
    """The columns rank in the order of their letters."""
    names = list("abcde")
    results = pd.DataFrame({"decision": "selected", "found_by": "", "p_value": 0.0}, names)
    results["reason"] = np.where(results.index == options.get("keep"), "keep", "")
    results["block"] = np.where(results.index.isin(list(options.get("block", ""))), "B", None)
    history = np.array([[5.0, 4, 3, 2, 1]])
    settled = settle(
        results.assign(duplicate_of=None), history, False, limit, partners=partners_of(*sets)
    )
    assert "".join(settled.query("decision == 'selected'").index) == expected
    assert settle(settled, history, False, limit, partners=partners_of(*sets)).equals(settled)


def test_a_loaded_selector_keeps_a_pair_whole_in_a_rough_fix(tmp_path):
    loaded = reloaded(fitted(), tmp_path)
    selections = [
        set(loaded.set_params(max_features=limit).apply_rough_fix().selected_)
        for limit in (1, 2, 3)
    ]
    assert selections[0] == {"c"}
    assert selections[2] in ({"a", "b", "c"}, {"b", "c", "d"})
    assert len(selections[1] - {"c"}) in (0, 2)
    assert "mainly together with 'b'" in loaded.explain("a")
    assert loaded.interactions_.equals(fitted().interactions_)


@pytest.mark.parametrize(
    ("sets", "options", "path", "expected"),
    [
        (["ad"], {}, ["abcde", "acde", "ade", "e"], "abcde"),
        (["ae"], {}, ["abcde", "acde", "ade", "ae"], "abcde"),
        (["AE"], {}, ["abcde", "bcde", "cde", "de", "e"], "abcde"),
        (["ab", "ae"], {}, ["abcde", "acde", "ade", "ae"], "abcde"),
        (["ae"], {"keep": ["a"]}, ["abcde", "acde", "ade", "ae", "a"], "abcde"),
        (["ae"], {"max_features": 1}, ["abcde", "acde", "ade", "d"], "d"),
        (["bce"], {"n_features": 2}, ["abcde", "ad"], "ad"),
        (["ac"], {"n_features": 3}, ["abcde", "bde"], "bde"),
        (["ad", "ae"], {"n_features": 2}, ["abcde", "acde", "ade", "ae"], "ae"),
    ],
)
def test_a_path_never_holds_half_a_pure_set(sets, options, path, expected, script):  # noqa: F811
    """Later letters have the larger rises, and more columns always score better."""
    plans = script(lambda columns, _: 0.5 + len(columns) / 20)
    X, _ = make_frame(n_rows=200, n_columns=5)
    selector = quick(MinimalSet, screen=BorutaShap(n_trials=1), cv=2, **options)
    with screens_finding(*sets):
        selector.fit(X, X.sum(axis=1))

    assert ["".join(fit.dropna().index) for _, fit in selector.history_[::2].iterrows()] == path
    assert "".join(selector.selected_) == expected
    assert len(selector.interactions_) == len(sets)
    partners = result_of(selector).partners
    kept = {0} if "keep" in options else set()
    assert not any(partners.orphans(set(plan.columns)) - kept for plan in plans)


def test_a_minimal_set_keeps_a_pair_with_one_of_two_copies_or_says_why_not():
    whole = fitted(MinimalSet, cv=2, n_features=3)
    assert whole.selected_ in (["a", "b", "c"], ["b", "c", "d"])
    assert whole.interactions_.equals(fitted().interactions_)
    assert whole.max_order_ == fitted().max_order_

    single = fitted(MinimalSet, cv=2, max_features=1)
    assert single.selected_ == ["c"]
    assert any("act mainly together, but there is room for 1" in text for text in single.warnings_)
    assert "which act mainly together" in single.summary()
    assert "fail to learn" not in single.summary()


def test_inner_fits_keep_a_pair_whole_too():
    X, y = product_table()
    folds = evaluate(quick(n_trials=2, max_features=2), X.drop(columns="d"), y, cv=2).folds
    assert all(("a" in selected) == ("b" in selected) for selected in folds["selected"])


def test_a_checkpoint_holds_its_order_and_an_older_one_its_path(tmp_path, script):  # noqa: F811
    script(lambda columns, _: 0.5 + len(columns) / 20)
    X, _ = make_frame(n_rows=200, n_columns=3)
    data = (X, X.sum(axis=1))
    selector = quick(MinimalSet, screen=BorutaShap(n_trials=1), cv=2)
    with screens_finding():
        path = selector.fit(*data, checkpoint=tmp_path / "new").path_
    assert path.index.tolist() == [3, 2, 1]

    for run in (0, 1):
        with open_checkpoint(tmp_path / "new", run) as new:
            header = new.header | {"rule": 4}
            del header["choices"]["keeps_partners"], header["settings"]["max_order"]
            header["left_at_default"].remove("max_order")
            with open_checkpoint(tmp_path / "old", run) as old:
                old.start(header)
                for trial in new.trials:
                    old.add(*trial)
    before = (tmp_path / "old").read_bytes()
    with screens_finding("ac"):
        assert selector.fit(*data, checkpoint=tmp_path / "old").path_.equals(path)
    assert (tmp_path / "old").read_bytes() == before
    with pytest.raises(ValueError, match="was made with max_order='auto', not 2"):
        selector.set_params(max_order=2).fit(*data, checkpoint=tmp_path / "new")
