"""Stores each finished trial, and decides what a later fit takes over. See docs/checkpoints.md."""

import hashlib
import json
import os
import zlib
from collections.abc import Collection, Iterator, Mapping, Set
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import portalocker

from gpusel._backend.containers import to_host
from gpusel._plan import GENERATOR_VERSION, Outcome, Plan
from gpusel._run.settings import Settings

FORMAT_VERSION = 2
# Raise this with any change to the plans that a rule makes of the same outcomes and settings.
RULE_VERSION = 3
_MAGIC = b'{"format":"gpusel-checkpoint",'
# These change how long a run goes on, or how it is shown, but no trial's outcome.
_FREE = {"n_trials", "max_trials", "max_rounds", "max_duration", "rough_fix", "early_stopping"}
_FREE |= {"n_jobs", "progress", "client", "device", "random_state", "max_features", "tolerance"}
_FREE |= {"screen"}  # its own run is checked, and so are the columns that it leaves
_ADDED = {"screens": False, "shortlist": False, "keep": None, "blocks": None, "by_margin": False}
_FREE_IN_A_MODEL = {"n_jobs", "nthread", "thread_count", "verbose", "verbosity", "device"}


class CheckpointError(ValueError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"Checkpoint {path} {reason}. It was left untouched.")

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return ValueError, self.args


@contextmanager
def open_checkpoint(path: str | os.PathLike[str], earlier_runs: int = 0) -> Iterator["Checkpoint"]:
    """The lock is the operating system's, so it ends with the process, however that ends."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"checkpoint must be a file's path, not {path!r}")
    with open(path, "a+b", buffering=0) as file:
        try:
            portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
        except portalocker.LockException as error:
            raise CheckpointError(Path(path), "is being written by another run") from error
        yield Checkpoint(Path(path), file, earlier_runs)


class Checkpoint:
    """One run of a file, in which a minimal set's run follows that of its screen."""

    def __init__(self, path: Path, file: BinaryIO, earlier_runs: int) -> None:
        self.path, self._file = path, file
        file.seek(0)
        if not _MAGIC.startswith(file.read(len(_MAGIC))):
            raise CheckpointError(path, "is not a gpusel checkpoint, or its start is damaged")
        file.seek(0)
        *lines, torn = file.read().split(b"\n")
        # A kill or a full disk can cut the last line short, but never adds to a whole one.
        if _decoded(torn[:-1]) is not None:
            raise CheckpointError(path, f"is damaged in line {len(lines) + 1}")
        self._length = sum(len(line) + 1 for line in lines)
        records = [_decoded(line) for line in lines]
        if None in records:
            raise CheckpointError(path, f"is damaged in line {records.index(None) + 1}")
        headers = [at for at, record in enumerate(records) if "format" in record]
        first, end = [*headers, len(lines), len(lines)][earlier_runs:][:2]
        self._start = sum(len(line) + 1 for line in lines[:first])
        self.is_last, records = end == len(lines), records[first:end]
        self.header: dict[str, Any] | None = records[0] if records else None
        if self.header is not None and self.header["version"] > FORMAT_VERSION:
            raise CheckpointError(path, "was written by a later gpusel: upgrade to resume it")
        self.trials = [self._trial(record, index) for index, record in enumerate(records[1:])]

    @property
    def is_of_older_rule(self) -> bool:
        """Then its trials count as they are, whatever today's rule would have asked for."""
        return bool(self.trials and self.header and self.header.get("rule", 1) < RULE_VERSION)

    def start(self, header: dict[str, Any]) -> None:
        self._length = self._start
        self._append({"format": "gpusel-checkpoint", **header})

    def outcome_of(self, plan: Plan) -> Outcome | None:
        if plan.index >= len(self.trials):
            return None
        stored, outcome = self.trials[plan.index]
        if stored != plan:
            reason = f"holds other columns in trial {plan.index + 1} than these settings call for"
            raise CheckpointError(self.path, reason)
        return outcome

    def add(self, plan: Plan, outcome: Outcome) -> None:
        scores = {
            "importances": outcome.real.tolist(),
            "probe_importances": outcome.probes.tolist(),
            **({} if plan.fold is None else {"fold": plan.fold}),
            **({} if outcome.score is None else {"score": outcome.score}),
            **({} if outcome.failure is None else {"failure": outcome.failure}),
        }
        self._append(
            {"index": plan.index, "columns": plan.columns, "probes": plan.probes, **scores}
        )

    def _trial(self, record: Any, index: int) -> tuple[Plan, Outcome]:
        if record.get("index") != index:
            raise CheckpointError(
                self.path, f"is damaged: trial {index + 1} is missing or out of place"
            )
        plan = Plan(index, tuple(record["columns"]), tuple(record["probes"]), record.get("fold"))
        real, probes = np.array(record["importances"]), np.array(record["probe_importances"])
        return plan, Outcome(real, probes, record.get("score"), record.get("failure"))

    def _append(self, record: dict[str, Any]) -> None:
        if not self.is_last:
            raise CheckpointError(self.path, "goes on with a minimal set, so its screen is final")
        text = json.dumps(record, separators=(",", ":")).encode()
        line = rest = b"%s\t%08x\n" % (text, zlib.crc32(text))
        try:
            self._file.truncate(self._length)
            while rest:
                rest = rest[self._file.write(rest) :]
            os.fsync(self._file.fileno())
        except OSError as error:
            message = f"{error.strerror}. The trials stored so far are kept in the checkpoint"
            raise OSError(error.errno, message, str(self.path)) from error
        self._length += len(line)


def _decoded(line: bytes) -> Any:
    text, _, checksum = line.rpartition(b"\t")
    return json.loads(text) if text and checksum == b"%08x" % zlib.crc32(text) else None


def settled_choices(
    spec: Settings,
    choices: dict[str, Any],
    data: dict[str, str],
    device: str,
    checkpoint: Checkpoint,
) -> dict[str, Any]:
    """Start a new checkpoint with `choices`, or return those that an existing one was run with."""
    given = {name: _described(value) for name, value in spec.settings.items() if name not in _FREE}
    header = {
        "version": spec.method.checkpoint_format,
        "generator": GENERATOR_VERSION,
        "rule": RULE_VERSION,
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
    if checkpoint.is_of_older_rule and spec.method.takes_older_plans and not checkpoint.is_last:
        fixed["n_trials"] = len(checkpoint.trials)  # a minimal set's run follows them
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
    if stored["generator"] > GENERATOR_VERSION or stored.get("rule", 1) > RULE_VERSION:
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
    """A checkpoint of generator 1 may hold `{}` in place of a collection's digest."""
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
