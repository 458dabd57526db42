"""What a run found: all that a selector keeps, and that the display needs. All is on the host."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpusel._findings import FORCED
from gpusel._methods.partners import Partners, PartnerSet
from gpusel._stats import half_width
from gpusel._trial.scoring import score_name
from gpusel._types import Floats, Mask

Row = Mapping[Any, Any]  # One row of `Result.ranked`.

# The columns of `interactions_`, with their types. A result also keeps the fields of `PartnerSet`.
SHOWN_INTERACTION_FIELDS = {
    "columns": object,
    "order": int,
    "strength": float,
    "p_value": float,
    "adjusted_p_value": float,
}
INTERACTION_FIELDS = SHOWN_INTERACTION_FIELDS | {"is_pure": bool, "seats": object}


class Wording(NamedTuple):
    """A method's own sentences.

    Attributes
    ----------
    how : str
        How the method decides, for a reader who does not know it.
    reason : callable
        Returns what decided on one column, given the result, the column's row, and its importances
        in the trials that it took part in.
    threshold_name : str
        What a plot calls the threshold of each trial.
    level_name : str
        The parameter that holds the error level.
    if_nothing : str
        What to try if nothing was selected.
    claim : (str, str)
        What is said of the selected columns, in the singular and in the plural.
    importance : str
        What the importance means.
    measure : {"importance", "gain", "path"}
        What is shown: the importances in the trials, each column's gain in the score, or the scores
        along a path of elimination.
    """

    how: str
    reason: Callable[["Result", Row, Floats], str]
    threshold_name: str
    level_name: str = "alpha"
    if_nothing: str = "ShadowFDR, which finds weaker signals"
    claim: tuple[str, str] = ("carries clear information", "carry clear information")
    importance: str = "How much the model relied on the column, over the trials."
    measure: str = "importance"


class Form(Enum):
    """How a field of a result is laid out in JSON. `_selectors/forms.py` writes and reads each."""

    VALUE = auto()  # Numbers and text, or a list or mapping of them.
    VALUE_OR_TEXT = auto()  # The same, or else the text of its `repr`.
    VALUES_OR_TEXTS = auto()  # A list of those.
    LONG_INTEGER = auto()
    COLUMN_NAMES = auto()
    TABLE = auto()  # A frame whose index means nothing.
    TABLE_BY_COLUMN = auto()  # A frame with a row for each column of X.
    TABLE_BY_SIZE = auto()  # A frame with a row for each number of columns.
    LEADERS = auto()  # For each column of X, the name of its best near-duplicate.
    P_VALUES = auto()  # One for each column of X.
    THRESHOLDS = auto()  # One for each trial.
    HISTORY = auto()  # Importances, trials x columns.


class Storage(NamedTuple):
    """Where a field of a result is kept.

    Attributes
    ----------
    attribute : str
        The attribute of a fitted selector.
    key : str
        The key in a saved selection.
    form : Form
        The layout under that key.
    name_columns : tuple of str
        The columns of a table that hold names, or lists, which may be of any type.
    always_an_attribute, always_a_key : bool
        Whether the attribute, or the key, is there even if the field is None.
    """

    attribute: str
    key: str
    form: Form = Form.VALUE
    name_columns: tuple[str, ...] = ()
    always_an_attribute: bool = True
    always_a_key: bool = True


def _stored(attribute: str, key: str, form: Form = Form.VALUE, **options: Any) -> dict[str, Any]:
    """Return the metadata of a field that a selector keeps. The arguments are `Storage`'s."""
    return {"storage": Storage(attribute, key, form, **options)}


@dataclass(frozen=True, kw_only=True)
class Result:
    """What a run found.

    To add a field, declare it here with its storage, and fill it in `describe`. A selector then
    keeps, pickles, saves and loads it. In files that were stored without it, it is None.
    Fields that are public attributes of a selector are described in `_selectors/docstrings.py`.
    """

    # These three come from the selector itself.
    method: str  # The name of its class.
    wording: Wording
    settings: dict[str, Any]

    names: list[Hashable] = field(metadata=_stored("_names", "columns", Form.COLUMN_NAMES))
    stop_reason: str = field(metadata=_stored("stop_reason_", "stop_reason"))
    task: str = field(metadata=_stored("task_", "task"))
    device: str = field(metadata=_stored("device_", "device"))
    n_workers: int = field(metadata=_stored("n_workers_", "n_workers"))
    explainer: str | None = field(metadata=_stored("explainer_", "explainer"))
    seed: int = field(metadata=_stored("seed_", "seed", Form.LONG_INTEGER))
    timings: dict[str, float] = field(metadata=_stored("timings_", "timings"))
    duration: float = field(metadata=_stored("duration_", "duration"))
    warnings: list[str] = field(metadata=_stored("warnings_", "warnings"))
    results: pd.DataFrame = field(
        metadata=_stored(
            "results_",
            "results",
            Form.TABLE_BY_COLUMN,
            name_columns=("duplicate_of", "block", "twin", "over_time"),
        )
    )
    max_order: int = field(metadata=_stored("max_order_", "max_order"))
    # The sets of columns that act together. A selector shows part of it as `interactions_`.
    interactions: pd.DataFrame = field(
        metadata=_stored(
            "_interactions", "interactions", Form.TABLE, name_columns=("columns", "seats")
        )
    )
    # Only a method that eliminates columns step by step has a path.
    path: pd.DataFrame | None = field(
        default=None,
        metadata=_stored(
            "path_",
            "path",
            Form.TABLE_BY_SIZE,
            name_columns=("removed",),
            always_an_attribute=False,
        ),
    )
    # One row, with the columns of the unit that would be `added` next and its `gain`. It is only
    # there if the path's own step adds several units at once.
    next_addition: pd.DataFrame | None = field(
        default=None,
        metadata=_stored(
            "_next_addition",
            "next_addition",
            Form.TABLE,
            name_columns=("added",),
            always_a_key=False,
        ),
    )
    # What `duplicate_of` becomes after a rough fix, if there are tentative columns to settle.
    duplicates_once_settled: "pd.Series[Any] | None" = field(
        default=None,
        metadata=_stored("_duplicates_once_settled", "duplicates_once_settled", Form.LEADERS),
    )
    # The p-values that decided, unless those are the ones in `results`. `ranked` shows them.
    deciding_p_values: "pd.Series[float] | None" = field(
        default=None,
        metadata=_stored(
            "_deciding_p_values", "deciding_p_values", Form.P_VALUES, always_a_key=False
        ),
    )
    target_name: Any = field(
        default=None, metadata=_stored("target_name_", "target_name", Form.VALUE_OR_TEXT)
    )
    n_rows: int | None = field(default=None, metadata=_stored("n_rows_", "n_rows"))
    # Which rows were left out, or tested as groups, though the caller had not asked for it.
    rows_note: str | None = field(
        default=None, metadata=_stored("_rows_note", "rows_note", always_a_key=False)
    )
    # The columns that served as the target or another argument. `transform` passes over them.
    named_columns: list[Hashable] | None = field(
        default=None, metadata=_stored("_named_columns", "named_columns", always_a_key=False)
    )
    # The file that X was read from.
    file: str | None = field(default=None, metadata=_stored("_file", "file"))
    # The target's mean by a column's values, with a row for each column, output and band.
    effects: pd.DataFrame | None = field(
        default=None,
        metadata=_stored("_effects", "effects", Form.TABLE, name_columns=("label", "kind")),
    )
    # Words such as "in a sample of 32,768 rows", unless those means are plain ones of all rows.
    effect_basis: str | None = field(
        default=None, metadata=_stored("_effect_basis", "effect_basis", always_a_key=False)
    )
    # Whether the first output is the first of two classes. Correlations are with the second.
    describes_first_class: bool | None = field(
        default=None,
        metadata=_stored("_describes_first_class", "describes_first_class", always_a_key=False),
    )
    # What each output of `effects` is the mean of.
    output_names: list[str] | None = field(
        default=None, metadata=_stored("_output_names", "output_names")
    )
    # The target's mean by two columns' values, with a row for each pair that can be drawn.
    pair_effects: pd.DataFrame | None = field(
        default=None,
        metadata=_stored(
            "_pair_effects",
            "pair_effects",
            Form.TABLE,
            name_columns=("output_name", "first_labels", "second_labels", "means"),
        ),
    )
    # What `by_output_` calls each class or target.
    output_labels: list[Any] | None = field(
        default=None, metadata=_stored("_output_labels", "output_labels", Form.VALUES_OR_TEXTS)
    )
    # With several outputs, each one's test of the selected and tentative columns, by position.
    output_tests: pd.DataFrame | None = field(
        default=None, metadata=_stored("_output_tests", "output_tests", Form.TABLE)
    )
    # The periods in time order, if there are any.
    period_labels: list[Any] | None = field(
        default=None, metadata=_stored("_period_labels", "period_labels", Form.VALUES_OR_TEXTS)
    )
    # A row for each period of each column that passed the tests, or failed in one, by position.
    period_table: pd.DataFrame | None = field(
        default=None, metadata=_stored("_period_table", "period_table", Form.TABLE)
    )
    threshold_history: "pd.Series[float]" = field(
        metadata=_stored("threshold_history_", "thresholds", Form.THRESHOLDS)
    )
    history: pd.DataFrame = field(metadata=_stored("history_", "history", Form.HISTORY))

    @property
    def has_rate(self) -> bool:
        """Whether adjusted p-values decided."""
        return self.path is None and bool(self.results["adjusted_p_value"].notna().any())

    @property
    def score_name(self) -> str:
        """The name of the score that a path or the gains are measured in."""
        return score_name(self.settings.get("scoring"), self.task)

    @property
    def has_screens(self) -> bool:
        return "screen_p_value" in self.results

    @property
    def partners(self) -> Partners:
        """The listed sets, by their columns' positions."""
        return partners_in(self.interactions)

    @property
    def ranked(self) -> pd.DataFrame:
        """The results as they are shown: best first, with `position` and `has_partners` added."""
        positions = np.arange(len(self.results))
        has_partners = np.isin(positions, list(self.partners.columns))
        results = self.results.assign(position=positions, has_partners=has_partners)
        if self.deciding_p_values is not None:
            results["p_value"] = self.deciding_p_values.to_numpy()
        return results.sort_values("rank")


STORED_FIELDS: dict[str, Storage] = {
    declared.name: declared.metadata["storage"] for declared in fields(Result) if declared.metadata
}


def partners_in(interactions: pd.DataFrame) -> Partners:
    """Return the sets of a table like `Result.interactions`."""
    return Partners(map(PartnerSet, interactions["seats"], interactions["is_pure"]))


def column_index(names: list[Hashable]) -> "pd.Index[Any]":
    """Return the index of `results_`, in which a tuple is one name."""
    return pd.Index(names, name="column", tupleize_cols=False)


def trial_index(n_trials: int) -> pd.RangeIndex:
    """Return the index of `history_`, which counts from 1."""
    return pd.RangeIndex(1, n_trials + 1, name="trial")


def may_have_duplicates(results: pd.DataFrame) -> "pd.Series[bool]":
    """Return the columns that are selected, or that may have been left out for a duplicate."""
    was_left_out = results["reason"].isin(["max_features", "duplicate"])
    return (results["decision"] == "selected") | was_left_out


def spare_duplicates(results: pd.DataFrame) -> Mask:
    """Return which selected columns can be left out because a near-duplicate stands for them.

    A column that is kept, given or in a block always stays, and stands for its group. In any other
    group, the best column does.
    """
    must_stay = results["reason"].isin(FORCED).to_numpy() | results["block"].notna().to_numpy()
    leaders = results["duplicate_of"].where(results["decision"] == "selected")
    groups = leaders.factorize()[0]  # Negative for a column that is in none.
    preferred_first = np.lexsort((results["rank"].to_numpy(), ~must_stay))
    _, first_of_each_group = np.unique(groups[preferred_first], return_index=True)
    stands_for_group = np.isin(np.arange(len(results)), preferred_first[first_of_each_group])
    return (groups >= 0) & ~must_stay & ~stands_for_group


def with_frequencies(result: Result, frequency: "pd.Series[float]") -> Result:
    """Return `result` with the share of repeats that selected each column."""
    if not frequency.index.equals(result.results.index):
        raise ValueError("stability is of other columns than the selector was fitted on.")
    return replace(result, results=result.results.assign(frequency=frequency.to_numpy()))


@dataclass(frozen=True)
class Comparison:
    """Held-out scores of the selected columns and of all columns, with a row for each fold."""

    folds: pd.DataFrame
    score_name: str
    n_columns: int
    held_out_per_trained: float | None = None  # The ratio of those rows, over the folds.
    falls_with_time: bool = False

    @property
    def score_all(self) -> float:
        """The mean score with all columns."""
        return float(self.folds["score_all"].mean())

    @property
    def score_selected(self) -> float:
        """The mean score with the columns that each fold selected."""
        return float(self.folds["score_selected"].mean())

    @property
    def score_kept(self) -> float | None:
        """The mean score with only the kept or given columns, if there are any."""
        return float(self.folds["score_kept"].mean()) if "score_kept" in self.folds else None

    @property
    def difference(self) -> float:
        """The mean of the selected columns' score minus that of all columns."""
        return float(self.folds["difference"].mean())

    @property
    def difference_se(self) -> float:
        """The standard error of `difference`, as if the folds were independent."""
        return float(self.folds["difference"].std() / self.folds["difference"].count() ** 0.5)

    @property
    def difference_interval(self) -> tuple[float, float]:
        """The 95% interval of `difference`, which allows for the rows that the folds share."""
        n_folds = int(self.folds["difference"].count())
        margin = float(half_width(self.difference_se, n_folds, self.held_out_per_trained))
        return self.difference - margin, self.difference + margin
