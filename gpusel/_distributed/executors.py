"""Picks the executor for a table and a client."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gpusel._backend.containers import is_dask
from gpusel._distributed.client import connected
from gpusel._distributed.spread_rows.executor import SpreadRows, refuse_what_needs_whole_rows
from gpusel._distributed.spread_rows.partitions import Partitions
from gpusel._distributed.spread_trials import SpreadTrials
from gpusel._run.data import FitData
from gpusel._run.executor import Executor
from gpusel._run.settings import Settings


@contextmanager
def open_executor(settings: Settings, client: Any, data: FitData) -> Iterator[Executor]:
    """Give the executor of a run, with its backend active, and release the cluster afterwards.

    A Dask table has its rows spread over the workers. Any other table has its trials spread if
    there is a client, and runs in this process if there is none.
    """
    with ExitStack() as stack:
        executor: Executor
        if is_dask(data.X):
            refuse_what_needs_whole_rows(settings, data)
            client = stack.enter_context(connected(client))
            partitions = Partitions.of(client, data.X, data.y, data.sample_weight)
            executor = SpreadRows(settings, partitions, n_columns=data.X.shape[1])
            stack.callback(executor.close)
        elif client is None:
            executor = Executor(settings, data)
        else:
            executor = SpreadTrials(settings, data)
            client = stack.enter_context(connected(client))
            executor.join(settings, client)

        with executor.backend.activated():
            yield executor
