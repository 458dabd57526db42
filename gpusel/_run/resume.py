"""Decides whether a checkpoint is of this very run, and what the run then takes over from it."""

import hashlib
import json
from collections.abc import Collection, Mapping, Set
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._plan import GENERATOR_VERSION
from gpusel._run.checkpoint import LATER_RELEASE, RULE_VERSION, Checkpoint, CheckpointError
from gpusel._run.settings import Settings

_MAY_CHANGE = {
    # These change how long a run goes on.
    "n_trials",
    "max_trials",
    "max_rounds",
    "max_duration",
    "early_stopping",
    # These act once the trials are done.
    "rough_fix",
    "max_features",
    "tolerance",
    # These change no outcome.
    "n_jobs",
    "progress",
    # These are checked in other ways. A screen's own run is, and so are the columns that it leaves.
    "device",
    "random_state",
    "screen",
}
_MAY_CHANGE_IN_A_MODEL = {"n_jobs", "nthread", "thread_count", "verbose", "verbosity", "device"}


def start_or_resume(
    checkpoint: Checkpoint,
    settings: Settings,
    chosen: dict[str, Any],
    random_state: Any,
    data: dict[str, str],
    device: str,
) -> dict[str, Any]:
    """Start a new checkpoint with what was `chosen`, or return what a stored run began with.

    `data` holds the digests of the data. A stored run of other data or settings raises ValueError.
    """
    described = {
        name: _described(value)
        for name, value in settings.parameters.items()
        if name not in _MAY_CHANGE
    }
    header = {
        "version": settings.method.checkpoint_format,
        "generator": GENERATOR_VERSION,
        "rule": RULE_VERSION,
        "selector": settings.name,
        "device": device.partition(":")[0],
        "data": data,
        "settings": described,
        "left_at_default": [
            name for name, value in described.items() if value == settings.defaults[name]
        ],
        "choices": chosen,
    }
    stored = checkpoint.header
    mismatch = stored and _mismatch(stored, json.loads(json.dumps(header)), random_state)
    if stored is None or (mismatch and not checkpoint.trials):
        checkpoint.start(header)
        return chosen
    if mismatch:
        raise CheckpointError(checkpoint.path, mismatch)

    # A default may have changed since. The run goes on as it began.
    defaults = {name: stored["settings"][name] for name in stored["left_at_default"]}
    choices = {name: value for name, value in stored["choices"].items() if name not in _MAY_CHANGE}
    return chosen | defaults | choices | checkpoint.limits


def _mismatch(stored: dict[str, Any], now: dict[str, Any], random_state: Any) -> str | None:
    """Return why a stored header is not that of this run, or None if it is."""
    if stored["generator"] > GENERATOR_VERSION or stored["rule"] > RULE_VERSION:
        return LATER_RELEASE
    for part in ("selector", "device"):
        if stored[part] != now[part]:
            return f"was made with {part} {stored[part]}, not {now[part]}"

    parts = stored["data"] | now["data"]
    other_data = [part for part in parts if now["data"].get(part) != stored["data"].get(part)]
    if other_data:
        return f"is of other data: it differs in the {' and the '.join(other_data)}"

    seed = stored["choices"]["entropy"]
    if isinstance(random_state, Integral) and random_state != seed:
        return f"was made with random_state={seed}, not {random_state}"

    for name, value in stored["settings"].items():
        is_default_in_both = name in stored["left_at_default"] and name in now["left_at_default"]
        if value != now["settings"].get(name, value) and not is_default_in_both:
            return f"was made with {name}={value!r}, not {now['settings'].get(name)!r}"
    return None


def _described(value: Any) -> Any:
    """Return a setting as JSON that is the same in every process."""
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
    if isinstance(value, Collection) and not hasattr(value, "get_params"):
        return {type(value).__name__: _digest_of_collection(value)}

    parts = value.get_params() if hasattr(value, "get_params") else getattr(value, "__dict__", {})
    telling_parts = {
        name: part
        for name, part in parts.items()
        if name.rpartition("__")[2] not in _MAY_CHANGE_IN_A_MODEL and not name.startswith("_")
    }
    return {type(value).__name__: _described(telling_parts)}


def _digest_of_collection(collection: Any) -> str:
    entries = collection.to_dict() if hasattr(collection, "to_dict") else to_host(collection)
    texts = [repr(entry) for entry in (entries.items() if isinstance(entries, dict) else entries)]
    return _described(np.array(sorted(texts) if isinstance(collection, Set) else texts))
