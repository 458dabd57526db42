"""Picks the executor for a table and a client."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from gpusel._distributed.client import connected, is_dask
from gpusel._distributed.spread_rows.executor import SpreadRows, refuse_what_needs_whole_rows
from gpusel._distributed.spread_rows.partitions import Partitions
from gpusel._distributed.spread_trials import SpreadTrials
from gpusel._run.data import FitData
from gpusel._run.executor import Executor
from gpusel._run.settings import Settings


@contextmanager
def open_executor(settings: Settings, client: Any, data: FitData) -> Iterator[Executor]:
    with ExitStack() as stack:
        executor: Executor
        if is_dask(data.X):
            refuse_what_needs_whole_rows(settings, data)
            client = stack.enter_context(connected(client))
            partitions = Partitions.of(client, data.X, data.y, data.sample_weight)
            executor = stack.enter_context(
                closing(SpreadRows(settings, partitions, data.X.shape[1]))
            )
        elif client is None:
            executor = Executor(settings, data)
        else:
            executor = SpreadTrials(settings, data)
            executor.join(settings, stack.enter_context(connected(client)))
        with executor.backend.activated():
            yield executor
