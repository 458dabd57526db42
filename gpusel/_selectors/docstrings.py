"""The parts of their docstrings that selectors share."""

SHARED_PARAMETERS = """model : estimator, optional
        None is gpusel's own XGBoost learner. Any other is cloned, and seeded afresh in each trial.
    task : {"auto", "classification", "regression", "count", "survival", "ranking"}, default="auto"
        An exposure means counts, and a scikit-survival array survival. Else a given model's kind
        decides; otherwise text, or at most 20 whole numbers, are classes.
    importance : {"shap", "model", "permutation"} or callable
        A function gets ``(fitted_model, X, y, *, sample_weight)``, with the probes among the
        columns of ``X`` in any order, and returns one score per column, larger being better.
    explainer : {"auto", "fused", "xgboost", "cuml", "shap"}, default="auto"
        What computes SHAP values.
    explain_rows : int, "auto" or None, default="auto"
        Most rows explained in a trial; None is all.
    train_rows : int, "auto" or None, default="auto"
        Most rows trained on in a trial, drawn afresh each time with the rare classes kept and
        reweighted; None is all. "auto" is 65,536 with a shortlist; otherwise 250,000 for gpusel's
        own learner, and all for others.
    cv : splitter, int or float, optional
        A splitter, a number of folds or a held-out share. Each trial trains on the next split
        and explains its held-out rows.
    time_ordered : bool, default=False
        The rows are in time order: shadows and splits keep runs of neighbouring rows together.
        Without `periods` in ``fit``, twenty equal stretches of the rows stand in for them.
    screens : bool or "auto", default="auto"
        Also test each column, alone and with others, without trees, so that those which the model
        passes over are found too, and hold all the evidence to `alpha` or `fdr`. False gives
        the model's own verdict. "auto" is True with any model, unless an option of Boruta's
        published rule is set.
    shortlist : bool or "auto", default="auto"
        Trials hold only the columns with some evidence from the screens, and the others are tested
        against a model's residuals. "auto" does so where it pays.
    max_order : int or "auto", default="auto"
        The most columns that the screens search together, from 1 to 8. A number searches every
        combination up to that order, and 1 none. "auto" goes as high as the device's budget allows.
    keep : list of names, optional
        Columns (positions, for an array) that never leave the model, and are always selected.
        The others are not tested given these: `ConditionalFDR` does that.
    blocks : mapping, optional
        From a block's name to its columns, such as a variable's dummies. They get one decision.
    max_features : int, optional
        Keep at most this many selected columns, by `rank`. A block, or a set of columns that act
        mainly together, comes in whole or not at all.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        "cuda" raises where it cannot be honoured.
    random_state : int or NumPy generator, optional
    n_jobs : int, optional
        CPU threads; by default the model's own setting, or all.
    max_duration : float, optional
        Seconds after which no further trial starts.
    client : Dask client, cluster or scheduler address, optional
        Spreads the trials over its workers or, if X is a Dask collection, the rows.
    progress : bool, optional
        Show a progress bar; by default, in a terminal or a notebook."""

SHARED_ATTRIBUTES = """selected_, tentative_, rejected_ : list
        Column names (positions, for an array) in input order.
    support_ : ndarray of shape (n_columns,)
        Mask of `selected_`.
    results_ : DataFrame of n_columns rows
        ``decision``, ``importance``, ``rank``, ``p_value``, ``adjusted_p_value``, ``found_by``,
        ``correlation``, ``gini``, ``information_value``, ``possible_leak`` and the method's other
        figures. With periods, also ``psi`` and ``over_time``, which is "steady", "unsteady",
        "faded" or "reversed".
    interactions_ : DataFrame
        A row for each set of columns that acts together beyond what its parts do, strongest first:
        ``columns``, ``order``, ``strength``, ``p_value`` and ``adjusted_p_value``.
    by_output_ : DataFrame
        A row for each selected ``column`` and each ``output``, which is a class against the rest or
        one of several targets: whether it is ``selected`` for that output, its ``p_value`` and
        ``adjusted_p_value``, and the ``correlation`` that gives the direction.
    by_period_ : DataFrame
        A row for each selected ``column`` and each ``period``: its ``rows``, the share that is
        ``missing``, the ``gini`` with its ``gini_se``, and the ``psi`` against the earlier periods.
    max_order_ : int
        The highest order at which every combination was searched; 1 if none was.
    history_ : DataFrame of shape (n_trials_, n_columns)
        Importances; NaN once a column is dropped.
    threshold_history_ : Series of length n_trials_
        Each trial's threshold.
    target_name_, n_rows_ : name or None, and int
        The target's name (a list, for several columns), and the rows that were used.
    n_trials_ : int
    stop_reason_ : str
        "decided", "undecidable", "n_trials", "max_trials", "max_rounds" or "max_duration".
    task_, device_, explainer_ : str
        What "auto" came to; `explainer_` is None unless the importance is SHAP.
    seed_ : int
        The `random_state` that repeats the run, also if none was given.
    warnings_ : list of str
        All that the fit warned of.
    timings_ : dict
        Seconds spent in prepare, probes, matrix, train, explain and decide; with trials spread,
        summed over the workers.
    duration_ : float
        Seconds from the start of `fit` to its end.
    n_workers_ : int
        The Dask workers that the fit began with; 0 without a cluster."""

BORUTA_PARAMETERS = """n_trials : int, default=100
        Most trials; the run ends sooner once every column is decided.
    alpha : float, default=0.05
        With `screens`, the chance that any noise column is selected. Without them, the level of
        the test on hits, which is no error rate, as trials share their rows.
    percentile : float or "auto", default="auto"
        The percentile of the shadows' importances that a column must beat for a hit; "auto" is 100.
        Setting this, `test`, `correction` or `null_guard` to any other value than "auto" chooses
        the published rule, which runs no screens and has no error rate.
    rough_fix : bool, default=False
        Settle tentative columns by their median importance against the median threshold.
    test : {"auto", "binomial", "t"}, default="auto"
        In the published rule: test the hits, as "auto" does, or run a paired t-test of importances
        against thresholds.
    correction : {"auto", "two-step", "bonferroni", "bonferroni-active", "none"}, default="auto"
        How that test allows for many columns; "auto" is "two-step".
    shadows : {"auto", "independent", "joint"}, default="auto"
        Shuffle each column alone, or all with one permutation. "auto" is "joint" where screens run
        beside a user's model or importance, which might favour collinear noise.
    shadow_pool : {"sampled", "all", "active"}, default="sampled"
        "all" shadows every column in every trial. "sampled" does so up to 64 columns, and beyond
        that estimates the same threshold from a sample. "active" is the classic rule, under which
        the threshold sinks as columns are rejected, and lucky noise gets in.
    null_guard : bool or "auto", default="auto"
        In the published rule: confirm nothing until some column's mean importance is far above its
        thresholds, which keeps a target without signal from selecting its luckiest column. "auto"
        is True.
    early_rejection : bool or "auto", default="auto"
        Reject a column once its mean importance is below a rising bar. "auto" does so on tables
        of more than 64 columns or 20,000 rows.
    early_stopping : bool or "auto", default="auto"
        Stop once no tentative column is likely to be confirmed in the trials left.
        "auto" does so on the same tables.
    by_margin : bool, default=True
        Let those two act from the second trial, and not only from the eighth."""


def fill_placeholders(docstring: str) -> str:
    """Return a selector's docstring with the shared parts in place of their placeholders."""
    docstring = docstring.replace("{parameters}", SHARED_PARAMETERS)
    docstring = docstring.replace("{boruta}", BORUTA_PARAMETERS)
    return docstring.replace("{attributes}", SHARED_ATTRIBUTES)
