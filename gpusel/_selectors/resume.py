"""Decides whether a checkpoint belongs to a fit, and what the fit takes over from it."""

import hashlib
import inspect
import json
from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from gpusel._checkpoint import Checkpoint, CheckpointError
from gpusel._plan import GENERATOR_VERSION

# These change how long a run goes on, or how it is shown, but no trial's outcome.
_FREE = {"n_trials", "max_trials", "max_rounds", "max_duration", "rough_fix", "early_stopping"}
_FREE |= {"n_jobs", "progress", "client", "device", "random_state", "max_features"}
_FREE_IN_A_MODEL = {"n_jobs", "nthread", "thread_count", "verbose", "verbosity", "device"}


def settled_choices(
    selector: Any,
    choices: dict[str, Any],
    data: dict[str, str],
    device: str,
    checkpoint: Checkpoint,
) -> dict[str, Any]:
    """Start a new checkpoint with `choices`, or return those that an existing one was run with."""
    given = {
        name: value for name, value in selector.get_params(deep=False).items() if name not in _FREE
    }
    defaults = inspect.signature(type(selector)).parameters
    header = {
        "generator": GENERATOR_VERSION,
        "selector": type(selector).__name__,
        "device": device.partition(":")[0],
        "data": data,
        "settings": {name: _described(value) for name, value in given.items()},
        "left_at_default": [
            name for name, value in given.items() if _described(value) == defaults[name].default
        ],
        "choices": choices,
    }
    stored = checkpoint.header
    if stored is None:
        checkpoint.start(header)
        return choices
    if reason := _mismatch(stored, json.loads(json.dumps(header)), selector.random_state):
        raise CheckpointError(checkpoint.path, reason)
    # A default may have changed since: the run goes on as it began.
    earlier_defaults = {name: stored["settings"][name] for name in stored["left_at_default"]}
    fixed = {name: value for name, value in stored["choices"].items() if name not in _FREE}
    return choices | earlier_defaults | fixed | {"generator": stored["generator"]}


def _mismatch(stored: dict[str, Any], now: dict[str, Any], random_state: Any) -> str | None:
    if stored["generator"] > GENERATOR_VERSION:
        return "was written by a later gpusel: upgrade to resume it"
    for part in ("selector", "device"):
        if stored[part] != now[part]:
            return f"was made with {part} {stored[part]}, not {now[part]}"
    if other := [part for part, digest in stored["data"].items() if now["data"][part] != digest]:
        return f"is of other data: it differs in the {' and the '.join(other)}"
    if isinstance(random_state, Integral) and random_state != stored["choices"]["entropy"]:
        return f"was made with random_state={stored['choices']['entropy']}, not {random_state}"
    for name, value in stored["settings"].items():
        always_default = name in stored["left_at_default"] and name in now["left_at_default"]
        if value != now["settings"].get(name) and not always_default:
            return f"was made with {name}={value!r}, not {now['settings'].get(name)!r}"
    return None


def _described(value: Any) -> Any:
    """A setting as JSON that is the same in every process."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value if value == value else "nan"
    if isinstance(value, np.ndarray):
        return hashlib.sha256(repr(value.tolist()).encode()).hexdigest()
    if isinstance(value, Mapping):
        return {str(name): _described(entry) for name, entry in value.items() if entry is not None}
    if isinstance(value, list | tuple):
        return [_described(entry) for entry in value]
    if isinstance(value, partial):
        return _described([value.func, value.args, value.keywords])
    if hasattr(value, "__qualname__"):
        return value.__qualname__
    parts = value.get_params() if hasattr(value, "get_params") else getattr(value, "__dict__", {})
    kept = {
        name: part
        for name, part in parts.items()
        if name.rpartition("__")[2] not in _FREE_IN_A_MODEL and not name.startswith("_")
    }
    return {type(value).__name__: _described(kept)}
