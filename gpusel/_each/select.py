"""`select_each`: which columns matter for each of many targets, at one false discovery rate."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from tqdm.auto import tqdm

from gpusel._backend.devices import check_device, choose_backend
from gpusel._distributed.client import check_client, connected
from gpusel._distributed.spread_targets import SpreadTargets
from gpusel._each.associations import Associations
from gpusel._each.inputs import Inputs
from gpusel._each.pairs import Pairs
from gpusel._each.targets import Block, Targets
from gpusel._log import is_watched
from gpusel._run.choices import entropy_of
from gpusel._run.data import with_source_read
from gpusel._screens.pairs.rounds import Found, PairTests
from gpusel._selectors import params
from gpusel._warnings import recording_warnings, warn
from gpusel._words import counted, quoted

_BAR_FORMAT = "{desc} |{bar:10}| {n} of {total} targets, {remaining} left"
_MAX_NAMED = 5  # Skipped targets in a warning.

# To device="auto", so many targets are as much work as one fit on the same table.
_TARGETS_PER_FIT = 100


def select_each(
    X: Any,
    Y: Any = None,
    *,
    fdr: float = 0.1,
    given: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    time_ordered: bool = False,
    device: str = "auto",
    random_state: Any = None,
    n_jobs: int | None = None,
    client: Any = None,
    progress: bool | None = None,
) -> Associations:
    """Find the columns of `X` that matter for each column of `Y`, in one pass over all of them.

    Every pair of a column and a target is tested for a trend, a curve, and an effect of the
    column's extremes or of a single value. One false discovery rate covers all the selected pairs.
    No model is trained, so columns that act only together are not found.

    Parameters
    ----------
    X : array, frame or Table of shape (n_rows, n_columns)
        The candidate columns, in main memory or on the GPU, dense or sparse.
    Y : array, frame or Table of shape (n_rows, n_targets), optional
        Numbers are quantities or counts, and text and unordered categories are classes. Each target
        may be missing in rows of its own. One that cannot be used is named and skipped. Without
        `Y`, each column of `X` is a target of the others.
    fdr : float, default=0.1
        The accepted share of false pairs among all that are selected.
    given : table of shape (n_rows, n_covariates), or names of columns of X, optional
        Covariates, such as age or batch, which are regressed out of the columns and the targets.
    sample_weight : array of shape (n_rows,), optional
        The rows' weights. Rows of weight 0 are left out.
    groups : array of shape (n_rows,), optional
        Labels for rows that belong together, such as the cells of one donor.
    time_ordered : bool, default=False
        Whether the rows are in time order, so that neighbours may be alike.
    device : str, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" takes a GPU for a large job.
    random_state : int or Generator, optional
        The seed. It is used only to measure how alike the rows are within groups or over time.
    n_jobs : int, optional
        The number of CPU threads. By default all are used.
    client : Dask client, cluster or address, optional
        Spreads blocks of targets over its workers. Each holds the whole of `X` as byte codes.
    progress : bool, optional
        Whether to show a bar. By default it shows in a terminal or a notebook.

    Returns
    -------
    Associations

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import gpusel
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.normal(size=(500, 4)), columns=["a", "b", "c", "d"])
    >>> Y = pd.DataFrame({"line": X["a"], "curve": X["b"] ** 2, "noise": 0.0})
    >>> Y += rng.normal(size=Y.shape)
    >>> gpusel.select_each(X, Y, fdr=0.01).selected
    {'line': ['a'], 'curve': ['b'], 'noise': []}
    """
    started = time.perf_counter()
    params.check_range("fdr", fdr, 0, 1)
    params.check_flag("time_ordered", time_ordered)
    check_device(device)
    params.check_random_state(random_state)
    params.check_n_jobs(n_jobs)
    check_client(client)
    params.check_flag("progress", progress, None)

    own_device = device if client is None else "auto"  # The workers' device may not be here.
    with recording_warnings() as messages, ExitStack() as stack:
        Y = None if Y is X else with_source_read(Y, None, own_device, n_jobs)
        X = with_source_read(X, None, own_device, n_jobs)
        inputs = Inputs(X, Y, given, sample_weight, groups)
        reader = inputs.reader
        n_cells = reader.n_rows * reader.n_columns * (1 + inputs.n_targets // _TARGETS_PER_FIT)
        spread = None
        if client is not None:
            spread = SpreadTargets(stack.enter_context(connected(client)), device, n_cells, n_jobs)
            n_cells = 0  # The table is only binned here, wherever it is.
        backend = choose_backend(own_device, reader.data, n_cells, n_jobs, for_xgboost=False)
        stack.enter_context(backend.activated())

        tests, targets = inputs.prepare(backend, fdr, time_ordered, entropy_of(random_state))
        place = backend.name if spread is None else spread.place
        pairs = Pairs(fdr)
        is_shown = is_watched() if progress is None else progress
        with tqdm(
            desc=f"select_each on {place}",
            total=len(targets.positions),
            disable=not is_shown,
            leave=False,
            bar_format=_BAR_FORMAT,
        ) as bar:
            for block, found in _tested_blocks(tests, targets, spread):
                targets.note_unusable(block, found, has_covariates=tests.given is not None)
                pairs.add(block, found)
                bar.update(len(pairs.tested_targets | targets.skipped.keys()) - bar.n)

        links = pairs.associations(tests, targets, place, time.perf_counter() - started)
        _warn_of_skipped(links)
        if not (time_ordered or tests.groupings) and (n_drifting := pairs.n_drifting(tests)):
            warn(
                f"In {counted(n_drifting, 'selected pair')}, both the column and the target are "
                "alike in neighbouring rows. If the rows are in time order, that makes noise look "
                "relevant: pass time_ordered=True. If they are only sorted, nothing is wrong."
            )
    links.warnings.extend(messages)
    return links


def _tested_blocks(
    tests: PairTests, targets: Targets, spread: SpreadTargets | None
) -> Iterator[tuple[Block, Found]]:
    """Yield each block of outputs with its tests, from this process or from workers."""
    backend = tests.table.backend
    if spread is None:
        yield from tests.test_all(targets.blocks(tests.outputs_per_block(), backend))
    else:
        max_outputs = spread.outputs_per_block(tests, len(targets.positions))
        yield from spread.test(tests, targets.blocks(max_outputs, backend))


def _warn_of_skipped(links: Associations) -> None:
    reasons = [f"{quoted(name)}, as {reason}" for name, reason in links.skipped.items()]
    if not reasons:
        return
    named = "; ".join(reasons[:_MAX_NAMED])
    if len(reasons) > _MAX_NAMED:
        named += f"; and {len(reasons) - _MAX_NAMED:,} more"
    warn(f"{counted(len(reasons), 'target was', 'targets were')} skipped: {named}.")
