"""The file that stores each finished trial. docs/reference/stored-files.md gives its format."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import portalocker

from gpusel._migrations.checkpoints import upgrade_run
from gpusel._plan import Outcome, Plan

FORMAT_VERSION = 2
# Raise this with any change to the plans that a rule makes of the same outcomes and settings.
RULE_VERSION = 5
LATER_RELEASE = "was written by a later gpusel: upgrade to resume it"
_MAGIC = b'{"format":"gpusel-checkpoint",'

CheckpointPath = str | os.PathLike[str] | None


class CheckpointError(ValueError):
    """A checkpoint cannot be used for this fit."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"Checkpoint {path} {reason}. It was left untouched.")

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return ValueError, self.args


@contextmanager
def open_checkpoint(path: str | os.PathLike[str], earlier_runs: int = 0) -> Iterator["Checkpoint"]:
    """Lock the file, and yield the run in it that follows `earlier_runs` others.

    The lock is the operating system's, so it ends with the process, however that ends.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"checkpoint must be a file's path, not {path!r}")
    with open(path, "a+b", buffering=0) as file:
        try:
            portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
        except portalocker.LockException as error:
            raise CheckpointError(Path(path), "is being written by another run") from error
        yield Checkpoint(Path(path), file, earlier_runs)


class Checkpoint:
    """One run of a file. A minimal set's run follows that of its screen.

    Attributes
    ----------
    header : dict or None
        What the run began with; None if it has not begun.
    trials : list of (Plan, Outcome)
        Those that were stored when the file was opened.
    limits : dict
        Settings that hold for this run, whatever the user asks for.
    draws : class or None
        What this run draws its random rows with, unless that is the usual `Draws`.
    """

    def __init__(self, path: Path, file: BinaryIO, earlier_runs: int) -> None:
        self.path = path
        self._file = file
        lines, records = self._read()

        starts = [number for number, record in enumerate(records) if "format" in record]
        borders = [*starts, len(lines), len(lines)]
        first = borders[earlier_runs]
        end = borders[earlier_runs + 1]
        self._is_final = end < len(lines)
        self._start = _size_of(lines[:first])
        self._length = _size_of(lines)

        self.header: dict[str, Any] | None = None
        self.trials: list[tuple[Plan, Outcome]] = []
        self.limits: dict[str, Any] = {}
        self.draws: Any = None
        if first < end:
            self._load(records[first], records[first + 1 : end])

    @property
    def imposed_plans(self) -> list[Plan]:
        """The stored plans that count as they are, whatever the rule would have asked for."""
        return [plan for plan, _ in self.trials if plan.imposed]

    def start(self, header: dict[str, Any]) -> None:
        """Begin this run afresh, in place of any header without trials."""
        self._length = self._start
        self.draws = None
        self._append({"format": "gpusel-checkpoint", **header})

    def outcome_of(self, plan: Plan) -> Outcome | None:
        """Return the stored outcome of a plan, or None if it has not been run."""
        if plan.index >= len(self.trials):
            return None
        stored_plan, outcome = self.trials[plan.index]
        if stored_plan != plan:
            reason = f"holds other columns in trial {plan.index + 1} than these settings call for"
            raise CheckpointError(self.path, reason)
        return outcome

    def add(self, plan: Plan, outcome: Outcome) -> None:
        """Store a finished trial, and return once it is on the disk."""
        record = {
            "index": plan.index,
            "columns": plan.columns,
            "probes": plan.probes,
            "importances": outcome.real.tolist(),
            "probe_importances": outcome.probes.tolist(),
            "fold": plan.fold,
            "score": outcome.score,
            "failure": outcome.failure,
        }
        self._append({name: value for name, value in record.items() if value is not None})

    def _read(self) -> tuple[list[bytes], list[dict[str, Any]]]:
        """Return the file's whole lines, and the record that each holds."""
        self._file.seek(0)
        if not _MAGIC.startswith(self._file.read(len(_MAGIC))):
            raise CheckpointError(self.path, "is not a gpusel checkpoint, or its start is damaged")
        self._file.seek(0)
        *lines, unfinished = self._file.read().split(b"\n")
        # A kill or a full disk can cut the last line short, but never adds to a whole one.
        if _decoded(unfinished[:-1]) is not None:
            raise CheckpointError(self.path, f"is damaged in line {len(lines) + 1}")
        records = [_decoded(line) for line in lines]
        if None in records:
            raise CheckpointError(self.path, f"is damaged in line {records.index(None) + 1}")
        return lines, records

    def _load(self, header: dict[str, Any], trials: list[dict[str, Any]]) -> None:
        if header["version"] > FORMAT_VERSION:
            raise CheckpointError(self.path, LATER_RELEASE)
        stored = upgrade_run(header, trials, self._is_final)
        self.header = stored.header
        self.limits = stored.limits
        self.draws = stored.draws
        self.trials = [self._trial(record, index) for index, record in enumerate(stored.trials)]

    def _trial(self, record: dict[str, Any], index: int) -> tuple[Plan, Outcome]:
        if record.get("index") != index:
            reason = f"is damaged: trial {index + 1} is missing or out of place"
            raise CheckpointError(self.path, reason)
        plan = Plan(
            index=index,
            columns=tuple(record["columns"]),
            probes=tuple(record["probes"]),
            fold=record.get("fold"),
            imposed=record.get("imposed", False),
        )
        outcome = Outcome(
            real=np.array(record["importances"]),
            probes=np.array(record["probe_importances"]),
            score=record.get("score"),
            failure=record.get("failure"),
        )
        return plan, outcome

    def _append(self, record: dict[str, Any]) -> None:
        if self._is_final:
            raise CheckpointError(self.path, "goes on with a minimal set, so its screen is final")
        text = json.dumps(record, separators=(",", ":")).encode()
        line = b"%s\t%08x\n" % (text, zlib.crc32(text))
        try:
            self._file.truncate(self._length)
            n_written = 0
            while n_written < len(line):
                n_written += self._file.write(line[n_written:])
            os.fsync(self._file.fileno())
        except OSError as error:
            message = f"{error.strerror}. The trials stored so far are kept in the checkpoint"
            raise OSError(error.errno, message, str(self.path)) from error
        self._length += len(line)


def _size_of(lines: list[bytes]) -> int:
    return sum(len(line) + 1 for line in lines)


def _decoded(line: bytes) -> Any:
    """Return the record in a line, or None if its checksum does not match."""
    text, _, checksum = line.rpartition(b"\t")
    return json.loads(text) if text and checksum == b"%08x" % zlib.crc32(text) else None
