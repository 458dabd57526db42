"""LightGBM, whose trees are read from its text dump, up to the best round."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from gpusel._backend.containers import array_module
from gpusel._models.libraries.base import (
    Boosting,
    LabelLimits,
    Read,
    as_array,
    joined,
    leaves_verbosity_open,
    set_bits,
    with_level_numbers,
)
from gpusel._types import Array

_ON_LEVELS, _DEFAULT_LEFT = 1, 2  # bits of `decision_type`; the next two say what is missing
_NOTHING_IS_MISSING, _ZERO_IS_MISSING = 0, 1
_ZERO = 1e-35
_DEFAULT_GAINS = 31


class LightGBM(Boosting):
    package, offset_keyword, poisson, cuml_explains = "lightgbm", "init_score", "poisson", True
    early_stopping = (*Boosting.early_stopping, "early_stopping", "n_iter_no_change")

    def label_limits(self, given: dict[str, Any]) -> LabelLimits:
        gains = given.get("label_gain") or range(_DEFAULT_GAINS)
        n_gains = len(gains.split(",") if isinstance(gains, str) else gains)
        return LabelLimits(n_gains - 1, "a longer label_gain")

    def trial_settings(self, model: Any, seed: int, n_threads: int | None) -> dict[str, Any]:
        quiet = {"verbose": -1} if leaves_verbosity_open(model) else {}
        return super().trial_settings(model, seed, n_threads) | quiet

    def watch_keywords(
        self, model: Any, X: Any, y: Any, levels: Sequence[int], about: dict[str, Any]
    ) -> dict[str, Any]:
        keywords = super().watch_keywords(model, X, y, levels, about)
        if has_fit_parameter(model, "eval_X"):
            keywords |= {"eval_set": None, "eval_X": X, "eval_y": y}
        return keywords

    def trained_columns(self, model: Any) -> tuple[int, Any]:
        names = getattr(model, "booster_", model).feature_name()
        return len(names), None if names[0] == "Column_0" else names

    def read(self, model: Any) -> Read | None:
        """None for trees with linear leaves."""
        booster = getattr(model, "booster_", model)
        blocks = booster.model_to_string().partition("end of trees")[0].split("\nTree=")[1:]
        nodes, sets, zero_is_missing, n_nodes = [], {}, set[int](), 0
        for block in blocks:
            lines = dict(line.split("=") for line in block.splitlines() if "=" in line)
            if lines.get("is_linear") == "1":
                return None
            nodes.append(_nodes(lines))
            kinds, (_, _, features, thresholds, *_) = (
                _numbers(lines, "decision_type", int),
                nodes[-1],
            )
            zero_is_missing.update(features[np.flatnonzero(kinds >> 2 & 3 == _ZERO_IS_MISSING)])
            borders, words = (
                _numbers(lines, f"cat_{name}", int) for name in ("boundaries", "threshold")
            )
            for node in np.flatnonzero(kinds & _ON_LEVELS):
                at = int(thresholds[node])
                sets[int(n_nodes + node)] = set_bits(words[borders[at] : borders[at + 1]])
            n_nodes += len(features)

        def numbers_of(X: Any) -> Array:
            values = as_array(with_level_numbers(X, booster.pandas_categorical))
            if values.dtype.kind != "f":  # as it reads an array, though not a frame
                values = values.astype(np.float32)
            if not zero_is_missing:
                return values
            xp = array_module(values)
            blanked = xp.asarray(np.isin(np.arange(values.shape[1]), list(zero_is_missing)))
            return xp.where(blanked & (xp.abs(values) <= _ZERO), np.nan, values)

        outputs = [tree % booster.num_model_per_iteration() for tree in range(len(nodes))]
        return Read(joined(outputs, nodes), False, sets, numbers_of)


def _nodes(lines: dict[str, str]) -> list[Any]:
    """The splits, then the leaves, which LightGBM numbers -1, -2, ..."""
    kinds, thresholds = _numbers(lines, "decision_type", int), _numbers(lines, "threshold", float)
    values = _numbers(lines, "leaf_value", float)
    none = np.full(len(values), -1)
    left, right = (_numbers(lines, f"{side}_child", int) for side in ("left", "right"))
    counts = [_numbers(lines, f"{part}_count", float) for part in ("internal", "leaf")]
    like_zero = kinds >> 2 & 3 == _NOTHING_IS_MISSING
    missing_goes_left = np.where(like_zero, thresholds >= 0, kinds & _DEFAULT_LEFT > 0)
    return [
        *(np.append(np.where(side < 0, len(kinds) + ~side, side), none) for side in (left, right)),
        np.append(_numbers(lines, "split_feature", int), 0 * none),
        np.append(thresholds, values),
        np.append(missing_goes_left & (kinds & _ON_LEVELS == 0), 0 * none),
        np.concatenate(counts) if len(kinds) else np.ones(1),
    ]


def _numbers(lines: dict[str, str], name: str, kind: type) -> Any:
    return np.array(lines.get(name, "").split(), kind)
