"""The settings of gpusel's own learner."""

from typing import Any

# Every number from here on changes answers, and checkpoints store the dictionaries. They are
# tabulated in docs/methods/selection.md, under "gpusel's own learner". No derivation or recorded
# experiment fixes any one of them: they are judgements, and the comments say what each trades off.
# Benchmarks guard them as a whole: `benchmarks.quality` and `benchmarks.trust` for what is
# selected, and `benchmarks.scores` for held-out scores, on real tables that no constant was set on.

# The most rows that a trial trains on under train_rows="auto". It bounds a trial's time and
# memory, at the price of the faintest effects in a taller table.
AUTO_TRAIN_ROWS = 250_000

# However few rows there are, a column's histograms take XGBoost about as long as this many rows do.
# So estimates of a model's cost count at least so many rows.
HISTOGRAM_ROWS = 2048

# Finer bins and deeper trees resolve more detail, but need more rows if they are not to fit noise.
_MIN_ROWS_FOR_FINE_BINS = 10_000
_MIN_ROWS_FOR_DEEP_TREES = 1_000

# A model has trees for each class or output, so this bounds the time of a trial beside the screens.
_MAX_OUTPUTS = 10

# XGBoost's own default.
_DEFAULT_DEPTH = 6

# Budgets of time for `thorough_boosting`. Up to so many cells it trains many slow rounds.
_MAX_THOROUGH_CELLS = 2**24
# Within both of these it also averages several pairs of models.
_MAX_CELLS_FOR_SEVERAL_PAIRS = 2**21
_MAX_ROWS_FOR_SEVERAL_PAIRS = 3_000


def default_settings(n_rows: int, boosting: dict[str, Any]) -> dict[str, Any]:
    """Return the own learner's settings: a method's `boosting`, over those that all share."""
    return {
        "max_depth": _DEFAULT_DEPTH,
        # Few bins are quick, and give a noise column few cuts to be lucky with.
        "max_bin": 32 if n_rows >= _MIN_ROWS_FOR_FINE_BINS else 16,
        "importance_type": "total_gain",
        "enable_categorical": False,
        "max_outputs": _MAX_OUTPUTS,
        **boosting,
    }


def predictive_boosting(n_rows: int, depth: int) -> dict[str, Any]:
    """Return the settings of a model whose predictions count, and not only its ranking of columns.

    A small table gets shorter steps and shallow trees, whatever `depth` is.
    """
    is_small = n_rows < _MIN_ROWS_FOR_DEEP_TREES
    return {
        # Trees are poor at sums of small or collinear effects, which a ridge fit takes first.
        "linear_start": True,
        # Few and long steps bound the time, at some cost in accuracy.
        "n_estimators": 60,
        "early_stopping_rounds": 4,
        "learning_rate": 0.12 if is_small else 0.25,
        "max_depth": 3 if is_small else depth,
        "max_bin": 128 if n_rows >= _MIN_ROWS_FOR_FINE_BINS else 32,
        # Cuts in the tails and around frequent values let the trees use what the screens find.
        "landmarks": True,
        # The least sum of a leaf's hessians. In log loss, that takes 6 rows or more.
        "min_child_weight": 1.5,
        # Columns are sampled at each node, so that every copy of a signal gets its turn.
        "colsample_bynode": 0.5,
    }


def path_boosting(n_rows: int) -> dict[str, Any]:
    """Return the settings for the many fits that a minimal set compares with one another."""
    settings = predictive_boosting(n_rows, _DEFAULT_DEPTH)
    if n_rows >= _MIN_ROWS_FOR_DEEP_TREES:
        # Longer steps on all columns need fewer rounds, and rank the sets as well. Only a tall
        # table has the detail for many of them.
        n_rounds = 50 if n_rows >= _MIN_ROWS_FOR_FINE_BINS else 20
        settings |= {"n_estimators": n_rounds, "learning_rate": 0.3, "colsample_bynode": 1}
    return settings


def thorough_boosting(n_rows: int, n_columns: int) -> dict[str, Any]:
    """Return the settings for the few fits whose scores users see, which may take longer.

    On a large table, those of `predictive_boosting` have to do.
    """
    settings = predictive_boosting(n_rows, _DEFAULT_DEPTH)
    n_cells = max(n_rows, HISTOGRAM_ROWS) * n_columns
    if n_cells > _MAX_THOROUGH_CELLS:
        return settings

    is_small = n_rows <= _MAX_ROWS_FOR_SEVERAL_PAIRS and n_cells <= _MAX_CELLS_FOR_SEVERAL_PAIRS
    return settings | {
        "n_pairs": 3 if is_small else 1,
        # Many short steps trade time for accuracy.
        "n_estimators": 300,
        "early_stopping_rounds": 8,
        "learning_rate": 0.1,
        # Each tree may be deeper and finer, as sampling rows and columns lowers the variance.
        "max_depth": 7,
        "max_bin": 128,
        "min_child_weight": 0.25,
        "subsample": 0.7,
        "colsample_bynode": 0.3,
    }
