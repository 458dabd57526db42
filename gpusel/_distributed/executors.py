"""Picks the executor for a table and a client."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from gpusel._distributed.client import connected, is_dask
from gpusel._distributed.spread_rows.executor import SpreadRows, refuse_what_needs_whole_rows
from gpusel._distributed.spread_rows.partitions import Partitions
from gpusel._distributed.spread_trials import SpreadTrials
from gpusel._run.executor import Executor
from gpusel._run.spec import RunSpec
from gpusel._table.source import Source


@contextmanager
def open_executor(
    spec: RunSpec, client: Any, X: Any, y: Any, weights: Any, groups: Any, *known: Any
) -> Iterator[Executor]:
    with ExitStack() as stack:
        executor: Executor
        if is_dask(X):
            refuse_what_needs_whole_rows(spec, groups, *known)
            partitions = Partitions.of(stack.enter_context(connected(client)), X, y, weights)
            executor = stack.enter_context(closing(SpreadRows(spec, partitions, X.shape[1])))
        elif client is None:
            executor = Executor(spec, Source(X), y, weights, groups, *known)
        else:
            executor = SpreadTrials(spec, Source(X), y, weights, groups, *known)
            executor.join(spec, stack.enter_context(connected(client)))
        with executor.backend.activated():
            yield executor
