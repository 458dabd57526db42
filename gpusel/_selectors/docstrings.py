"""The parts of their docstrings that all selectors share."""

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
        reweighted; None is all. "auto" is 250,000 for gpusel's own learner, and all for others.
    cv : splitter, int or float, optional
        A splitter, a number of folds or a held-out share. Each trial trains on the next split
        and explains its held-out rows.
    time_ordered : bool, default=False
        The rows are in time order: shadows and splits keep runs of neighbouring rows together.
    screens : bool or "auto", default="auto"
        Also test each column, and each pair, without trees, so that those which the model can do
        without are found too, and hold the chance of selecting any noise to a budget. False gives
        the model's own verdict. "auto" is True for gpusel's own learner, and False for others.
    keep : list of names, optional
        Columns (positions, for an array) that never leave the model, and are always selected.
    blocks : mapping, optional
        From a block's name to its columns, such as a variable's dummies. They get one decision.
    max_features : int, optional
        Keep at most this many selected columns, by `rank`.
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
        ``decision``, ``importance``, ``rank``, ``p_value``, ``found_by`` and the method's other
        figures.
    history_ : DataFrame of shape (n_trials_, n_columns)
        Importances; NaN once a column is dropped.
    threshold_history_ : Series of length n_trials_
        Each trial's threshold.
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
