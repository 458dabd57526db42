"""Stores each finished trial, so that a run can go on. docs/checkpoints.md gives the format."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import portalocker

from gpusel._plan import Outcome, Plan

FORMAT_VERSION = 2
_MAGIC = b'{"format":"gpusel-checkpoint",'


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
        self._is_last, records = end == len(lines), records[first:end]
        self.header: dict[str, Any] | None = records[0] if records else None
        if self.header is not None and self.header["version"] > FORMAT_VERSION:
            raise CheckpointError(path, "was written by a later gpusel: upgrade to resume it")
        self.trials = [self._trial(record, index) for index, record in enumerate(records[1:])]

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
            **({} if outcome.score is None else {"score": outcome.score}),
        }
        self._append(
            {"index": plan.index, "columns": plan.columns, "probes": plan.probes, **scores}
        )

    def _trial(self, record: Any, index: int) -> tuple[Plan, Outcome]:
        if record.get("index") != index:
            raise CheckpointError(
                self.path, f"is damaged: trial {index + 1} is missing or out of place"
            )
        plan = Plan(index, tuple(record["columns"]), tuple(record["probes"]))
        real, probes = np.array(record["importances"]), np.array(record["probe_importances"])
        return plan, Outcome(real, probes, record.get("score"))

    def _append(self, record: dict[str, Any]) -> None:
        if not self._is_last:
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
