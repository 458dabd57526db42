"""The parts of their docstrings that selectors share."""

SHARED_PARAMETERS = """model : estimator, optional
        The model to train. It is cloned and given a new seed in each trial, which is one round of
        training and measuring importances. By default gpusel uses its own XGBoost learner.
    task : {"auto", "classification", "regression", "count", "survival", "ranking"}, default="auto"
        The kind of target. With "auto", an exposure means counts, and a scikit-survival array means
        survival. Failing that, the kind of `model` decides. Without a model, text or at most 20
        whole numbers are classes. A target that looks like another kind gets a warning.
    importance : {"shap", "model", "permutation"} or callable, default="shap"
        How a column's importance is measured. "shap" is its mean absolute SHAP value. "model" is
        the model's own importance, and is the default of `Boruta`. "permutation" is the rise in
        squared error (for classes, in the Brier score) when the column is shuffled. A function is
        called as ``f(fitted_model, X, y, *, sample_weight)``, and returns a score for each column.
    explainer : {"auto", "fused", "xgboost", "cuml", "shap"}, default="auto"
        What computes the SHAP values: gpusel's own fused kernel, or the library of that name.
    explain_rows : int, "auto" or None, default="auto"
        The most rows on which a trial measures importances. None means all rows. "auto" is 50,000,
        but 8,000 for trees of libraries other than XGBoost, and 2,000 with the shap library.
    train_rows : int, "auto" or None, default="auto"
        The most rows on which a trial trains. None means all rows. "auto" is 65,536 with a
        shortlist; without one it is 250,000 for gpusel's own learner, and all rows for other
        models. Each trial draws a new sample. Half of it is reserved for classes that would
        otherwise get too few rows, and the other rows get more weight to make up for that.
    cv : splitter, list or generator of splits, int or float, optional
        How rows are held out. An int is a number of folds, and a float is the share to hold out.
        Each trial trains on the next split, and measures importances on its held-out rows. A
        splitter that shuffles gets a new seed for each further pass. `MinimalSet` and
        `ConditionalFDR` default to 5 folds. Otherwise, `PowerShap` and models that stop early hold
        out 0.2 by default, and all others use every row.
    time_ordered : bool, default=False
        Whether the rows are in time order. If so, shadow columns and splits keep neighbouring rows
        together. Unless `fit` is given `periods`, twenty equal stretches of rows serve as periods.
    screens : bool or "auto", default="auto"
        Whether to run the screens, which test columns directly, alone and in combinations, without
        trees. They find columns that the model passes over, and they make `alpha` or `fdr` hold
        for all the evidence together. With False, the model's own verdict is the result. "auto" is
        True with any model, unless an option of Boruta's published rule is set.
    shortlist : bool or "auto", default="auto"
        Whether the trials hold only the columns for which the screens found some evidence. The
        others are tested against a model's residuals. "auto" uses a shortlist where it saves time
        and the model allows it. True needs `screens`.
    max_order : int or "auto", default="auto"
        The most columns that are searched together for an interaction, from 1 to 8. With a number,
        every combination up to that size is searched, so 1 searches none. "auto" goes as high as
        the device's budget allows. A number above 1 needs `screens`.
    keep : list of names, optional
        Columns (positions, for an array) that stay in the model and are always selected. Their
        proxies still count as relevant. To test what adds to them, use `ConditionalFDR`.
    blocks : mapping, optional
        Maps the name of a block to its columns, such as the dummies of one variable. All columns
        of a block get the same decision.
    max_features : int, optional
        The most columns to select, taken in order of `rank`. Kept columns count towards it. A
        block, or a set of columns that act mainly together, is left out whole if it does not fit.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where the fit runs. "cuda" raises an error if the fit cannot run on a GPU.
    random_state : int or NumPy generator, optional
        A seed fixes the result exactly, for one kind of device and one version of XGBoost. On
        CUDA, that holds only with the fused explainer.
    n_jobs : int, optional
        The number of CPU threads. By default it is the model's own setting, or else all. On a
        table of up to 8 million cells, gpusel's own learner runs its trials side by side. With 1
        it runs them in turn, and the result is the same.
    max_duration : float, optional
        The number of seconds after which no further trial or conditional test starts.
    client : Dask client, cluster or scheduler address, optional
        Spreads the trials over the workers. If X is a Dask collection, its rows stay spread.
    progress : bool, optional
        Whether to show a progress bar on standard error. By default it shows in a terminal or a
        notebook."""

SHARED_ATTRIBUTES = """selected_, tentative_, rejected_ : list
        The names (positions, for an array) of the columns with each decision, in input order.
    support_ : ndarray of shape (n_columns,)
        True for each selected column.
    results_ : DataFrame of n_columns rows
        Each column's ``decision``, ``importance``, ``rank``, ``p_value``, ``adjusted_p_value`` and
        other figures. The manual describes them all in :doc:`/reference/results`.
    interactions_ : DataFrame
        A row for each set of columns that acts together beyond what its parts do, strongest first.
        It holds ``columns``, ``order``, ``strength``, ``p_value`` and ``adjusted_p_value``.
    by_output_ : DataFrame
        A row for each selected ``column`` and each ``output``, which is a class against the rest or
        one of several targets. It tells whether the column is ``selected`` for that output, with a
        ``p_value``, an ``adjusted_p_value``, and a ``correlation`` that gives the direction.
    by_period_ : DataFrame
        A row for each selected ``column`` and each ``period``. It holds the number of ``rows``, the
        share that is ``missing``, the ``gini`` with its standard error ``gini_se``, and the ``psi``
        against the earlier periods. It is empty without periods.
    max_order_ : int
        The largest size at which every combination of columns was searched, or 1 if none was.
    history_ : DataFrame of shape (n_trials_, n_columns)
        Each trial's importances. They are NaN for a column that was dropped or off the shortlist.
    threshold_history_ : Series of length n_trials_
        Each trial's highest threshold. For `PowerShap`, the importance of the random column.
    target_name_ : name, list of names or None
        The name of the target, if it has one.
    n_rows_, n_trials_ : int
        The numbers of rows that were used, and of trials that were run.
    stop_reason_ : str
        Why the run ended: "decided", "undecidable" (through `early_stopping`), or the name of the
        limit that it reached, which is "n_trials", "max_trials", "max_rounds" or "max_duration".
    task_, device_, explainer_ : str
        What was chosen for these parameters. `explainer_` is None unless the importance is SHAP.
    seed_ : int
        Pass this as `random_state` to repeat the run, even if it was given no seed.
    warnings_ : list of str
        The messages of all warnings that the fit gave.
    timings_ : dict
        The seconds spent in "prepare" (which includes the screens), "probes", "matrix", "train",
        "explain" and "decide". Trials that ran side by side or on workers are added up.
    duration_ : float
        The seconds from the start of `fit` to its end.
    n_workers_ : int
        The number of Dask workers that the fit began with, or 0 without a cluster."""

BORUTA_PARAMETERS = """n_trials : int, default=100
        The most trials to run. The run ends sooner once every column is decided.
    alpha : float, default=0.05
        With `screens`, the accepted chance that any noise column is selected. Without them, it is
        the level of the test on hits, which is not an error rate because trials share their rows.
    percentile : float or "auto", default="auto"
        The percentile of the shadows' importances that a column must beat to score a hit. "auto"
        is 100. This is an option of the published rule: see the Notes.
    rough_fix : bool, default=False
        Whether to settle the tentative columns at the end. One is then selected if its median
        importance is above its median threshold.
    test : {"auto", "binomial", "t"}, default="auto"
        In the published rule, "binomial" tests the number of hits, and "t" runs a paired t-test of
        the importances against the thresholds. "auto" is "binomial".
    correction : {"auto", "two-step", "bonferroni", "bonferroni-active", "none"}, default="auto"
        How the published rule allows for testing many columns. "auto" is "two-step".
    shadows : {"auto", "independent", "joint"}, default="auto"
        Whether each column is shuffled by itself, or all with one permutation. "auto" is "joint"
        where screens run beside your own model or importance, which might favour collinear noise.
    shadow_pool : {"sampled", "all", "active"}, default="sampled"
        Which columns get a shadow. With "all", every column has one in every trial. "sampled" does
        the same up to 64 columns, and beyond that estimates the same threshold from a sample.
        "active" is the classic rule, which shadows only the columns that are not yet rejected. Its
        threshold sinks as columns leave, so lucky noise gets in.
    null_guard : bool or "auto", default="auto"
        In the published rule, whether to select nothing until some column's mean importance is far
        above its thresholds. That keeps a target without signal from selecting its luckiest
        column. "auto" is True.
    early_rejection : bool or "auto", default="auto"
        Whether to reject a column once its mean importance is below a bar that rises with the
        trials. "auto" is True for tables of more than 64 columns or 20,000 rows.
    early_stopping : bool or "auto", default="auto"
        Whether to stop once no tentative column is likely to be selected in the remaining trials.
        "auto" is True for the same tables.
    by_margin : bool, default=True
        Whether those two options may act from the second trial, and not only from the eighth."""

PUBLISHED_RULE = """Only Boruta's published rule reads `percentile`, `test`, `correction` and
    `null_guard`. Setting any of them to a value other than "auto" chooses that rule, with any
    model. This holds even for the value that "auto" stands for, so a search over
    ``percentile=[90, 95, 100]`` compares like with like.

    The published rule runs no screens. Combining it with ``screens=True``, ``shortlist=True`` or a
    `max_order` above 1 raises ValueError. Its result has no error rate, and says so."""


def fill_placeholders(docstring: str) -> str:
    """Return a selector's docstring with the shared parts in place of their placeholders."""
    docstring = docstring.replace("{parameters}", SHARED_PARAMETERS)
    docstring = docstring.replace("{boruta}", BORUTA_PARAMETERS)
    docstring = docstring.replace("{published_rule}", PUBLISHED_RULE)
    return docstring.replace("{attributes}", SHARED_ATTRIBUTES)
