"""One run of one selector: what was asked, what was chosen, and where it happens."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import Flag, auto

from gpusel._log import RunLog
from gpusel._run.checkpoint import Checkpoint, CheckpointPath, open_checkpoint
from gpusel._run.choices import Choices, choose
from gpusel._run.executor import Executor
from gpusel._run.settings import Settings
from gpusel._run.setup import Candidates
from gpusel._table.units import named_columns


class Details(Flag):
    """What a result holds beside its decisions. An inner fit leaves out what nobody will see."""

    NONE = 0
    WARNINGS = auto()
    MEASURES = auto()  # The correlation, the gini and the information value.
    EFFECTS = auto()  # And the groups of near-duplicates, and the tests by output.
    ALL = WARNINGS | MEASURES | EFFECTS


@dataclass(frozen=True, kw_only=True)
class Run:
    """Every selector's fit is one run, and that of a minimal set after a screen is two."""

    settings: Settings
    choices: Choices
    executor: Executor
    log: RunLog
    checkpoint: Checkpoint | None
    candidates: Candidates | None  # What an earlier run left to this one.
    details: Details


@contextmanager
def open_run(
    settings: Settings,
    executor: Executor,
    *,
    checkpoint_path: CheckpointPath = None,
    candidates: Candidates | None = None,
    details: Details = Details.ALL,
    started: float | None = None,
) -> Iterator[Run]:
    """Open the checkpoint, if there is one, and settle the choices.

    `started` is the time on `time.perf_counter` from which the run's duration counts.
    """
    log = RunLog(executor.backend.synchronize, started)
    with ExitStack() as stack:
        checkpoint = None
        if checkpoint_path is not None:
            follows_a_run = candidates is not None and candidates.reasons is not None
            checkpoint = stack.enter_context(open_checkpoint(checkpoint_path, int(follows_a_run)))
        _check_room_for_kept_columns(settings, executor)
        seed = None if candidates is None else candidates.seed
        yield Run(
            settings=settings,
            choices=choose(settings, executor, checkpoint, seed),
            executor=executor,
            log=log,
            checkpoint=checkpoint,
            candidates=candidates,
            details=details,
        )


def _check_room_for_kept_columns(settings: Settings, executor: Executor) -> None:
    names = executor.reader.names
    n_kept = named_columns(names, settings.keep, settings.blocks, settings.given_columns).kept.sum()
    limits = {
        "max_features": settings.max_features,
        "n_features": getattr(settings.method, "n_features", None),
    }
    for name, limit in limits.items():
        if limit is not None and n_kept > limit:
            holders = "keep holds" if settings.given_columns is None else "given and keep hold"
            raise ValueError(f"{holders} {n_kept} columns, more than {name}={limit}.")
