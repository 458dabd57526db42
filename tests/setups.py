"""The parts of a fit, for tests that look inside one."""

from gpusel._backend.containers import to_host
from gpusel._backend.cpu import CpuBackend
from gpusel._readers.memory import MemoryReader
from gpusel._run.data import FitData
from gpusel._run.executor import Executor
from gpusel._run.prepare import bin_table, prepare, read_target
from gpusel._run.run import open_run
from gpusel._table import binning


def setup_of(selector, X, y, sample_weight=None, groups=None):
    """Return all that the selector's tests would be made from."""
    settings = selector._settings()
    executor = Executor(settings, FitData(X, y, sample_weight, groups))
    with open_run(settings, executor) as run:
        return prepare(run, bin_table(run), read_target(run))


def binned(X, backend=None, bins=32, **encoding):
    """Return the binned table of X."""
    encoding = binning.Encoding(bins, **encoding)
    return binning.bin_table(MemoryReader(X), encoding, backend or CpuBackend(1))


def cells_of(table):
    """Return all cells of a binned table, columns x rows, on the host."""
    return to_host(table.cells.array())
