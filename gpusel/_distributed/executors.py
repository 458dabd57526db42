"""Picks the executor for a table and a client."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from gpusel._distributed.client import connected, is_dask
from gpusel._distributed.spread_rows.executor import SpreadRows, refuse_what_needs_whole_rows
from gpusel._distributed.spread_rows.partitions import Partitions
from gpusel._distributed.spread_trials import SpreadTrials
from gpusel._run.executor import Executor
from gpusel._run.settings import FitData, Settings


@contextmanager
def open_executor(spec: Settings, client: Any, data: FitData) -> Iterator[Executor]:
    with ExitStack() as stack:
        executor: Executor
        if is_dask(data.X):
            refuse_what_needs_whole_rows(spec, data)
            client = stack.enter_context(connected(client))
            partitions = Partitions.of(client, data.X, data.y, data.sample_weight)
            executor = stack.enter_context(closing(SpreadRows(spec, partitions, data.X.shape[1])))
        elif client is None:
            executor = Executor(spec, data)
        else:
            executor = SpreadTrials(spec, data)
            executor.join(spec, stack.enter_context(connected(client)))
        with executor.backend.activated():
            yield executor
