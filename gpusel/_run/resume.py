"""Decides whether a checkpoint belongs to a fit, and what the fit takes over from it."""

import hashlib
import json
from collections.abc import Collection, Mapping, Set
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._plan import GENERATOR_VERSION
from gpusel._run.checkpoint import Checkpoint, CheckpointError
from gpusel._run.spec import RunSpec

# These change how long a run goes on, or how it is shown, but no trial's outcome.
_FREE = {"n_trials", "max_trials", "max_rounds", "max_duration", "rough_fix", "early_stopping"}
_FREE |= {"n_jobs", "progress", "client", "device", "random_state", "max_features", "tolerance"}
_FREE |= {"screen"}  # its own run is checked, and so are the columns that it leaves
_ADDED = {"screens": False, "keep": None, "blocks": None, "by_margin": False}
_FREE_IN_A_MODEL = {"n_jobs", "nthread", "thread_count", "verbose", "verbosity", "device"}


def settled_choices(
    spec: RunSpec,
    choices: dict[str, Any],
    data: dict[str, str],
    device: str,
    checkpoint: Checkpoint,
) -> dict[str, Any]:
    """Start a new checkpoint with `choices`, or return those that an existing one was run with."""
    given = {name: _described(value) for name, value in spec.given.items() if name not in _FREE}
    header = {
        "version": spec.method.checkpoint_format,
        "generator": GENERATOR_VERSION,
        "selector": spec.name,
        "device": device.partition(":")[0],
        "data": data,
        "settings": given,
        "left_at_default": [name for name in given if given[name] == spec.defaults[name]],
        "choices": choices,
    }
    stored = checkpoint.header
    reason = stored and _mismatch(stored, json.loads(json.dumps(header)), spec.random_state)
    if stored is None or (reason and not checkpoint.trials):
        checkpoint.start(header)
        return choices
    if reason:
        raise CheckpointError(checkpoint.path, reason)
    # A default may have changed since: the run goes on as it began.
    earlier_defaults = {name: stored["settings"][name] for name in stored["left_at_default"]}
    fixed = {name: value for name, value in stored["choices"].items() if name not in _FREE}
    return (
        choices
        | _unknown_to(stored)
        | earlier_defaults
        | fixed
        | {"generator": stored["generator"]}
    )


def _unknown_to(stored: dict[str, Any]) -> dict[str, Any]:
    """The later settings, at the values that give the rule which the checkpoint began with."""
    return {name: was for name, was in _ADDED.items() if name not in stored["settings"]}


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
    for name, value in (stored["settings"] | _unknown_to(stored)).items():
        was_default = name in stored["left_at_default"] or name not in stored["settings"]
        always_default = was_default and name in now["left_at_default"]
        if not _same(value, now["settings"].get(name, value)) and not always_default:
            return f"was made with {name}={value!r}, not {now['settings'].get(name)!r}"
    return None


def _same(stored: Any, now: Any) -> bool:
    """Release 0.1.0 stored `{}` in place of a collection's digest."""
    if isinstance(stored, dict) and isinstance(now, dict) and stored.keys() == now.keys():
        return all(_same(stored[name], now[name]) for name in stored)
    if isinstance(stored, list) and isinstance(now, list) and len(stored) == len(now):
        return all(map(_same, stored, now))
    return stored == now or (stored == {} and isinstance(now, str))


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
    if isinstance(value, Collection) and not hasattr(value, "get_params"):
        entries = value.to_dict() if hasattr(value, "to_dict") else to_host(value)
        listed = list(map(repr, entries.items() if isinstance(entries, dict) else entries))
        order = sorted(listed) if isinstance(value, Set) else listed
        return {type(value).__name__: _described(np.array(order))}
    parts = value.get_params() if hasattr(value, "get_params") else getattr(value, "__dict__", {})
    kept = {
        name: part
        for name, part in parts.items()
        if name.rpartition("__")[2] not in _FREE_IN_A_MODEL and not name.startswith("_")
    }
    return {type(value).__name__: _described(kept)}
