"""Turns a source's values into byte codes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpusel._backend.base import MISSING_KEY, Backend, Cuts
from gpusel._backend.containers import to_host, widened
from gpusel._readers.base import Block, Reader
from gpusel._readers.columns import LEVEL_BINS, Kind
from gpusel._target.target import Target
from gpusel._types import Array, Ints

CUT_SAMPLE_ROWS = 2**16


class Encoding(NamedTuple):
    """How a learner wants its columns."""

    bins: int | None  # None asks for real values
    missing: float = np.nan  # a number that stands for a missing value
    level_bins: int = LEVEL_BINS
    keeps_originals: bool = False


def binned_blocks(
    source: Reader,
    rows: Target | None,
    encodings: Sequence[Encoding],
    backend: Backend,
    codes: Array,
    slots: Ints,
    cuts: Cuts | None = None,
) -> Iterator[tuple[Block, int, list[Cuts]]]:
    """Writes ``codes[slots]`` by the first encoding. Gives each block, its first row, and its cuts
    by every encoding. Those depend on nothing of `rows` but their weights of 0.
    """
    kept, weighed = (None, None) if rows is None else (rows.source_rows, rows.weighted_rows)
    spans = source.row_spans(codes.shape[1])
    sample = _cut_sample(source.n_rows if weighed is None else len(weighed))
    is_sampled, known = sample is not None, cuts and [Cuts(*map(backend.asarray, cuts))]
    if not known and len(slots) and (len(spans) > 1 or kept is not None):
        picked = slice(None) if sample is None else sample
        sampled = source.blocks(picked if weighed is None else weighed[picked])
        known = _joined_cuts(sampled, encodings, is_sampled, backend)
    picked = slice(None) if sample is None or known else backend.asarray(sample)

    for span in spans:
        for block in source.blocks(span if kept is None else kept[span]):
            values = values_on(backend, block, encodings[0])
            if known:
                own = [Cuts(*(field[block.span] for field in each)) for each in known]
            else:
                own = _cuts(values[picked], block, encodings, is_sampled, backend)
            backend.apply_cuts(values, own[0], codes, slots[block.positions], span.start)
            yield block, span.start, own


def cuts_of(sample: Reader, encoding: Encoding, backend: Backend) -> Cuts:
    """Cuts, on the host, for a table of which `sample` holds some rows."""
    return Cuts(*map(to_host, _joined_cuts(sample.blocks(), [encoding], True, backend)[0]))


def values_on(backend: Backend, block: Block, encoding: Encoding) -> Array:
    """With the model's marker of missing numbers blanked."""
    values = backend.asarray(block.values)
    if np.isnan(encoding.missing):
        return values
    if values.dtype.kind == "i":
        marked, blank = values == encoding.missing, values.dtype.type(MISSING_KEY)
    else:
        marker, blank = values.dtype.type(encoding.missing), values.dtype.type(np.nan)
        marked = widened(values) == float(marker)
    is_number = backend.asarray(np.equal(block.kinds, Kind.NUMBER))
    return backend.xp.where(marked & is_number, blank, values)


def _joined_cuts(
    blocks: Iterable[Block], encodings: Sequence[Encoding], open_ended: bool, backend: Backend
) -> list[Cuts]:
    by_block = [
        _cuts(values_on(backend, block, encodings[0]), block, encodings, open_ended, backend)
        for block in blocks
    ]
    return [
        Cuts(*map(backend.xp.concatenate, zip(*parts, strict=True)))
        for parts in zip(*by_block, strict=True)
    ]


def _cuts(
    sample: Array, block: Block, encodings: Sequence[Encoding], open_ended: bool, backend: Backend
) -> list[Cuts]:
    is_number = np.equal(block.kinds, Kind.NUMBER)
    return [
        backend.find_cuts(sample, np.where(is_number, each.bins or 0, each.level_bins), open_ended)
        for each in encodings
    ]


def _cut_sample(n_rows: int) -> Ints | None:
    """Random rows, as evenly spaced ones could keep step with a period. The seed is fixed."""
    if n_rows <= CUT_SAMPLE_ROWS:
        return None
    return np.sort(np.random.default_rng(0).choice(n_rows, CUT_SAMPLE_ROWS, replace=False))
