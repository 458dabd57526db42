"""What is said and drawn of columns that act together."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks import targets
from gpusel import MinimalSet
from gpusel._display.page import report_page
from gpusel._display.reasons import explain
from gpusel._display.summary import listing, summarise
from gpusel._selectors.base import result_of
from tests.display.test_showing import ODD_NAMES, Figure
from tests.release.test_release import stored
from tests.selectors.test_interactions import fitted, product_table
from tests.tables import quick

pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")


def heat_map(selector, first, second):
    """Return what is drawn, with a row for each bin of `second`, and the colour bar's title."""
    ax = Figure().subplots()
    assert selector.plot_interaction(first, second, ax=ax) is ax
    assert (ax.get_xlabel(), ax.get_ylabel()) == (str(first), str(second))
    (mesh,) = ax.collections
    means = pd.DataFrame(
        mesh.get_array().filled(np.nan),
        index=[label.get_text() for label in ax.get_yticklabels()],
        columns=[label.get_text() for label in ax.get_xticklabels()],
    )
    return means, mesh.colorbar.ax.get_ylabel().replace("\n", " ")


@pytest.mark.parametrize("found_by", ["model", "spread", "pair", "triple"])
def test_half_a_pair_names_its_partner_and_no_direction_whatever_found_it(found_by):
    result = result_of(fitted())
    results = result.results.copy()
    results.loc[["a", "b"], "found_by"] = found_by
    results.loc[["c", "d"], "found_by"] = ["model", found_by]
    effects = result.effects.assign(mean=100 * result.effects["value"])
    result = replace(result, results=results, effects=effects)

    assert "together with 'b'" in explain(result, "a")
    assert "rises" not in explain(result, "a")
    assert "the mean y rises" in explain(result, "c")
    assert re.search(r"Acting together, strongest first: .*a and b", summarise(result))
    assert re.search(r" a  \(acts with b\)", listing(result))
    said = [summarise(result), *(explain(result, name) for name in result.names)]
    assert "without" not in " ".join(said)


def test_the_report_lists_and_draws_a_pair_with_names_as_text():
    result = result_of(fitted(MinimalSet, cv=2, max_features=1))
    names = [*ODD_NAMES[:2], *result.names[2:]]
    sets = result.interactions[:1].assign(columns=[tuple(names[:2])], seats=[((0,), (1,))])
    page = report_page(replace(result, names=names, interactions=sets))

    section = re.search("Which columns act together.*?<h2>", page, re.DOTALL)[0]
    assert section.count("<svg") == 1
    assert "&lt;img src=x" in section
    assert not re.search("<img|<image|does without", page)
    assert re.search(r"but left out</h3>((?!<h3>).)*>b</a></li>", page, re.DOTALL)


def test_a_heat_map_has_the_weighted_means_by_name_and_in_real_units(device, rng):
    X = pd.DataFrame(
        {
            "income": np.round(5e4 + 1e4 * rng.normal(size=1000)),
            "shift": rng.choice(["day", "night", "rare"], 1000, p=[0.5, 0.49, 0.01]),
        }
    )
    y = 1e9 + (X["income"] / 1000 - 50) * np.where(X["shift"] == "day", 1, -1)
    X.loc[:99, "income"] = np.nan
    weights = rng.uniform(1, 3, 1000)
    selector = quick(n_trials=1, keep=list(X), device=device.name, screens=False)
    selector.fit(device.put_frame(X), y.rename("pay"), weights)

    means, title = heat_map(selector, "income", "shift")

    assert title == "mean pay"
    assert sorted(means.index) == ["day", "night", "rare"]
    assert means.loc["rare"].isna().all()
    missing = (X["shift"] == "day") & X["income"].isna()
    expected = np.average(y[missing], weights=weights[missing])
    assert means.pop("(missing)")["day"] == pytest.approx(expected, abs=1e-4)
    assert len(means.columns) == 6
    for label, mean in means.loc["night"].items():
        rows = (X["shift"] == "night") & X["income"].between(*map(float, label.split("to")))
        assert mean == pytest.approx(np.average(y[rows], weights=weights[rows]), abs=1e-4)
    assert heat_map(selector, "shift", "income")[0].T.drop(columns="(missing)").equals(means)


def test_of_several_targets_a_heat_map_shows_the_one_with_the_interaction():
    X, y = product_table()
    Y = pd.DataFrame({"sum": 1000 * (X["a"] + X["b"]), "product": y})
    selector = quick(n_trials=1).fit(X.drop(columns="d"), Y)
    assert heat_map(selector, "b", "a")[1] == "mean product"


@pytest.mark.parametrize("case_name", list(targets.CASES)[::3])
def test_each_kind_of_target_has_a_heat_map(case_name):
    case = targets.CASES[case_name](0, 400)
    X = pd.DataFrame(case.X).iloc[:, :2].set_axis(["a", "b"], axis=1)
    selector = quick(n_trials=1, screens=False, keep=["a", "b"], task=case.task)
    means, title = heat_map(selector.fit(X, case.y, **case.per_row), "a", "b")
    assert title in result_of(selector).output_names
    assert np.nanstd(means) > 0


def test_a_pair_that_cannot_be_drawn_gets_those_that_can():
    with pytest.raises(ValueError, match=r"stored for 'a' and 'e'.*that is .*\('a', 'b'\)"):
        fitted().plot_interaction("a", "e")
    with pytest.raises(ValueError, match="second names 'z', which is no column"):
        fitted().plot_interaction("a", "z")
    with pytest.raises(ValueError, match="both 'a'"):
        fitted().plot_interaction("a", "a")
    with pytest.raises(ValueError, match="Fit it again"):
        stored("Boruta").plot_interaction("a", "b")
