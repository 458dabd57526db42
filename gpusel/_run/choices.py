"""What each "auto" among the settings comes to, on this table or in this checkpoint."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpusel._methods.base import Method
from gpusel._models.column_settings import needs_all_columns
from gpusel._models.explainers import check_explainer, choose_explainer
from gpusel._models.importance import auto_explain_rows
from gpusel._models.libraries import adapt_to_target, best_of_search
from gpusel._models.own_learner import default_settings
from gpusel._models.shap_sums import warn_of_fault
from gpusel._models.training import Training, own_training, plan_training, scored_training
from gpusel._plan import Seeds
from gpusel._run.checkpoint import Checkpoint
from gpusel._run.resume import start_or_resume
from gpusel._run.settings import Settings, fields_in
from gpusel._target.target import Target
from gpusel._words import in_words

# A shortlist is considered only for a table past both of these. Among few columns the trees find
# what no screen does, and gpusel's own learner gains no time on a small table. Both values are
# judgements, and `benchmarks.quality` guards them. A user's model does gain there: LightGBM's
# defaults took 3.3 s in place of 7.9 s on 1,000 x 40.
_MAX_COLUMNS_WITHOUT_SHORTLIST = 32
_MAX_CELLS_WITHOUT_SHORTLIST = 2**18


class RowLimits(NamedTuple):
    """The most rows that a trial trains on, and that it explains. None is all."""

    train: int | None
    explain: int | None


@dataclass(frozen=True, kw_only=True)
class Choices:
    """All that shapes a run's trials, with no "auto" left. Nothing changes it afterwards."""

    seeds: Seeds
    method: Method
    training: Training
    importance: str | Callable[..., Any]
    explainer: str
    row_limits: RowLimits
    cv: Any
    cuts_again: bool  # Where rows that are left out leave a column few bins.
    drops_worn_out: bool  # Whether columns that have faded or reversed are no candidates.
    finds_dependent_rows: bool  # Whether panels and oversampling are sought, beside copies.
    keeps_extremes: bool  # Whether the target stays unclipped where a column explains it.
    keeps_partners: bool  # Whether an elimination removes the columns of a pure set together.
    lowers_train_rows: bool  # Whether trials get fewer rows where the screens make that enough.
    screens: bool
    shortlist: bool | str  # This one stays "auto" where it may pay. The screens then tell.


class Site(Protocol):
    """What choosing must know of the data, and of where the trials will run."""

    target: Target
    n_rows: int
    n_columns: int

    @property
    def holds_all_rows(self) -> bool: ...

    @property
    def device_name(self) -> str: ...

    def fingerprint(self) -> dict[str, str]: ...

    def fused_fault(self) -> str | None: ...


def choose(
    settings: Settings, site: Site, checkpoint: Checkpoint | None = None, seed: int | None = None
) -> Choices:
    """Settle every "auto". A checkpoint that is resumed keeps the choices that it began with.

    A `seed` takes the place of the settings' `random_state`.
    """
    _check_screens_can_run(settings)
    random_state = settings.random_state if seed is None else seed
    chosen = _automatic(settings, site, random_state)
    if checkpoint is not None:
        data = site.fingerprint()
        chosen = start_or_resume(checkpoint, settings, chosen, random_state, data, site.device_name)
    chosen |= settings.method.fixed
    method = replace(settings.method, **fields_in(chosen, settings.method))
    values = vars(settings) | chosen

    screens = bool(values["screens"])
    importance = values["importance"]
    needs_real_values = callable(importance) or method.needs_real_values()
    if settings.model is None:
        training = own_training(site.target.task, chosen["learner"], needs_real_values, screens)
    else:
        model = adapt_to_target(settings.model, site.target)
        if chosen["gives_categories"]:
            training = scored_training(model, needs_real_values, method.is_faithful)
        else:
            training = plan_training(model, needs_real_values)
        training = replace(training, balances_targets=chosen["balances_targets"])
    if not site.holds_all_rows:  # Each shard would fit a linear start, or draw classes, of its own.
        training = replace(training, linear_start=False, max_outputs=None)

    explainer = values["explainer"]
    is_fused = importance == "shap" and explainer == "fused"
    if is_fused and (not training.grows_plain_trees() or warn_of_fault(site.fused_fault())):
        explainer = "xgboost"

    cv = values["cv"]
    return Choices(
        seeds=Seeds(chosen["entropy"], None if checkpoint is None else checkpoint.draws),
        method=method,
        training=training,
        importance=importance,
        explainer=explainer,
        row_limits=RowLimits(values["train_rows"], values["explain_rows"]),
        cv=list(cv) if isinstance(cv, Iterable) else cv,
        cuts_again=chosen["cuts_again"],
        drops_worn_out=chosen["drops_worn_out"],
        finds_dependent_rows=chosen["finds_dependent_rows"],
        keeps_extremes=chosen["keeps_extremes"] and site.holds_all_rows,
        keeps_partners=chosen["keeps_partners"],
        lowers_train_rows=chosen["lowers_train_rows"],
        screens=screens,
        shortlist=values["shortlist"],
    )


def _runs_screens(settings: Settings) -> bool:
    """Tell whether screens run. They do, unless the user asks for a rule that has none."""
    if settings.screens == "auto":
        return not settings.method.options_against_screens()
    return bool(settings.screens)


def _check_screens_can_run(settings: Settings) -> None:
    """Refuse a setting that needs screens, beside one that rules them out."""
    options = settings.method.options_against_screens()
    if settings.method.error_level() is None or (_runs_screens(settings) and not options):
        return

    needs_screens = {
        "screens=True": settings.screens != "auto" and bool(settings.screens),
        "shortlist=True": settings.shortlist != "auto" and bool(settings.shortlist),
        f"max_order={settings.max_order}": settings.max_order not in ("auto", 1),
    }
    setting = next((name for name, is_set in needs_screens.items() if is_set), None)
    if setting is None:
        return
    if not options:
        raise ValueError(f"{setting} needs screens=True: the screens make the list and the search.")
    named = in_words([f"{name}={value!r}" for name, value in options.items()])
    raise ValueError(
        f"{setting} cannot go with {named}: such an option chooses Boruta's published rule, which "
        f"has no screens. Leave out {setting} for that rule, or {in_words(list(options))} for a "
        "result with an error rate."
    )


def _automatic(settings: Settings, site: Site, random_state: Any) -> dict[str, Any]:
    """Return the value of each setting that is "auto", the seed, and the own learner's settings.

    A checkpoint stores these, so they must be plain JSON.
    """
    method = settings.method
    is_own_learner = settings.model is None
    explained_model = best_of_search(settings.model)
    explainer = choose_explainer(settings.explainer, explained_model)
    if settings.importance == "shap":
        check_explainer(explainer, explained_model, site.target)

    chosen = {"entropy": entropy_of(random_state), "explainer": explainer}
    chosen |= {"cuts_again": True, "keeps_extremes": True, "keeps_partners": True}
    chosen["balances_targets"] = method.balances_targets
    # ConditionalFDR, which never has a shortlist, refits a user's model on all rows.
    may_sample = is_own_learner or bool(settings.shortlist)
    chosen["lowers_train_rows"] = settings.train_rows == "auto" and may_sample
    chosen["finds_dependent_rows"] = True
    chosen["drops_worn_out"] = method.looks_ahead
    chosen["gives_categories"] = method.scores_the_model
    if is_own_learner:
        boosting = method.boosting(site.n_rows, site.n_columns)
        chosen["learner"] = default_settings(site.n_rows, boosting)

    # A user's importances may favour some noise, as a linear model's do collinear columns. Their
    # p-values hold only against the columns' own shadows, with their correlations kept.
    screens = _runs_screens(settings)
    mirrors_columns = screens and (not is_own_learner or callable(settings.importance))
    chosen["shadows_active"] = mirrors_columns

    if is_own_learner:
        may_shortlist = site.n_rows * site.n_columns > _MAX_CELLS_WITHOUT_SHORTLIST
    else:
        may_shortlist = not needs_all_columns(settings.model)
    may_shortlist &= site.n_columns > _MAX_COLUMNS_WITHOUT_SHORTLIST
    if_auto = {
        "explain_rows": auto_explain_rows(settings.importance, explainer, explained_model),
        "train_rows": method.train_rows() if is_own_learner else None,
        "screens": screens,
        "shadows": "joint" if mirrors_columns else "independent",
        "shortlist": "auto" if may_shortlist else False,
        **method.automatic(site.n_rows, site.n_columns),
    }
    asked = vars(method) | vars(settings)
    return chosen | {name: value for name, value in if_auto.items() if asked[name] == "auto"}


def entropy_of(random_state: Any) -> int:
    """Return the number behind all of a fit's seeds. NumPy's global generator is never touched."""
    source: Any = np.random.default_rng() if random_state is None else random_state
    return int.from_bytes(source.bytes(16)) if hasattr(source, "bytes") else int(source)
