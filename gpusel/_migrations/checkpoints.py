"""Upgrades one run of a checkpoint. docs/reference/stored-files.md gives the formats."""

from collections import defaultdict
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from gpusel._probes.draws import Draws
from gpusel._stats import standard_error
from gpusel._types import Array

Record = dict[str, Any]

# Since this rule, columns are screened, and a minimal set's path is made, as they are today.
_TODAYS_RULE = 5

# By how many standard errors a rival had to lead in a race of the rules before it.
_WINNING_STANDARD_ERRORS = 1.5

# Settings that earlier releases lacked, at the values that come closest to what those did.
_ADDED_SETTINGS = {
    "screens": False,
    "shortlist": False,
    "max_order": "auto",
    "keep": None,
    "blocks": None,
    "by_margin": False,
}


# The options that now choose Boruta's published rule. They used to be allowed beside screens.
_HIT_TEST_OPTIONS = ("percentile", "test", "correction", "null_guard")


class StoredRun(NamedTuple):
    """One run of a checkpoint, in today's form."""

    header: Record
    trials: list[Record]
    limits: dict[str, Any]  # Settings that hold for it, whatever the user asks for.
    draws: type[Draws] | None  # What it draws its random rows with, unless that is `Draws`.


def upgrade_run(header: Record, trials: list[Record], is_final: bool) -> StoredRun:
    """Return a stored run in today's form. It `is_final` if another run follows it in the file."""
    header = {"rule": 1, **header}
    added = {name: was for name, was in _ADDED_SETTINGS.items() if name not in header["settings"]}
    header["settings"] = _with_unknown_digests(header["settings"] | added)
    header["left_at_default"] = [*header["left_at_default"], *added]
    # Up to 0.2.0, trials on some of a table's rows had the cuts of all, and a clipped target.
    header["choices"] = {"cuts_again": False, "keeps_extremes": False} | header["choices"]
    # A path that began without a thought for partners goes on so, or its stored sets would differ.
    header["choices"] = {"keeps_partners": False} | header["choices"]
    if "balances_targets" not in header["choices"]:
        header = _from_before_screens_for_every_model(header)
    # Its stored trials had all rows, in folds that knew of no panel, and so must its further ones.
    header["choices"] = {"finds_dependent_rows": False} | header["choices"]
    # Likewise, a user's model got numbered levels.
    header["choices"] = {"gives_categories": False} | header["choices"]
    # Its path may hold columns that have faded.
    header["choices"] = {"drops_worn_out": False} | header["choices"]
    draws = _HostDraws if header["generator"] == 1 else None

    if header["rule"] < _TODAYS_RULE:
        if header["selector"] == "MinimalSet":
            trials = _without_scores_of_lost_races(trials)
        trials = [trial | {"imposed": True} for trial in trials]

    # Today's rule might ask a finished screen for more trials. PowerShap's has not changed.
    limits = {}
    is_finished_screen = is_final and trials and header["selector"] != "PowerShap"
    if header["rule"] < _TODAYS_RULE and is_finished_screen:
        limits["n_trials"] = len(trials)
    return StoredRun(header, trials, limits, draws)


def _without_scores_of_lost_races(trials: list[Record]) -> list[Record]:
    """Return a minimal set's trials, of which only those of the sets on its path have a score.

    In a race, the first set of a size met rivals of that size, and only the winner stayed.
    """
    upgraded = []
    for _, of_one_size in groupby(trials, lambda trial: len(trial["columns"])):
        fits = list(of_one_size)
        winner = _winner(fits)
        unscored = {"score": None, "failure": None}
        upgraded += [fit if fit["columns"] == winner else fit | unscored for fit in fits]
    return upgraded


def _winner(fits: list[Record]) -> list[int]:
    """Return the columns of the best rival that clearly led on all folds, or else the first set."""
    scores_of: dict[tuple[int, ...], list[float]] = defaultdict(list)
    for fit in fits:
        scores_of[tuple(fit["columns"])].append(fit.get("score", np.nan))

    first, *rivals = scores_of
    first_scores = np.array(scores_of[first], float)
    is_scored = np.isfinite(first_scores)
    clear_leads = {first: 0.0}
    for rival in rivals:
        if len(scores_of[rival]) == len(first_scores):
            leads = (scores_of[rival] - first_scores)[is_scored]
            error = standard_error(leads) if len(leads) > 1 else 0
            if leads.mean() > _WINNING_STANDARD_ERRORS * error:
                clear_leads[rival] = float(leads.mean())
    return list(max(clear_leads, key=clear_leads.__getitem__))


def _from_before_screens_for_every_model(header: Record) -> Record:
    """Return the header of a run from when a user's model had no screens by default."""
    settings = header["settings"]
    choices = {
        "balances_targets": False,
        "shadows_active": False,
        "lowers_train_rows": settings["model"] is None and settings["train_rows"] == "auto",
    } | header["choices"]

    # The call may now spell out what "auto" came to, as one that wants the same rule again must.
    had_screens = choices.get("screens", settings["screens"])
    if not had_screens:
        settings = settings | {"screens": False}
    # It may also leave out the options that selected nothing, as one with screens=True must.
    unused = [name for name in _HIT_TEST_OPTIONS if had_screens and name in settings]
    left_at_default = [*header["left_at_default"], *unused]
    return header | {"settings": settings, "choices": choices, "left_at_default": left_at_default}


class _UnknownDigest(dict[str, Any]):
    """The first release stored `{}` in place of a collection's digest. It matches any."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) or other == {}

    def __ne__(self, other: object) -> bool:
        return not self == other


def _with_unknown_digests(setting: Any) -> Any:
    if isinstance(setting, list):
        return [_with_unknown_digests(entry) for entry in setting]
    if not isinstance(setting, dict):
        return setting
    if not setting:
        return _UnknownDigest()
    return {name: _with_unknown_digests(entry) for name, entry in setting.items()}


class _HostDraws(Draws):
    """Generator 1 drew splits, samples and the shadows of groups with NumPy, on the host."""

    def distinct(self, count: int, below: int) -> Array:
        return self._backend.asarray(self.rng.choice(below, count, replace=False), np.int32)

    def permutation(self, count: int) -> Array:
        return self._backend.asarray(self.rng.permutation(count), np.int32)

    def coins(self, count: int) -> Array:
        return self._backend.asarray(self.rng.random(count) < 0.5)
