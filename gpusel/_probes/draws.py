"""Random choices among rows, made on the device, and the same on both backends."""

import numpy as np

from gpusel._backend.base import Backend, UniformValues, draw_keys
from gpusel._plan import Purpose, Seeds
from gpusel._types import Array


class Draws:
    """The host draws only keys, so its work does not grow with the rows."""

    def __init__(self, backend: Backend, rng: np.random.Generator) -> None:
        self._backend, self.rng = backend, rng

    def distinct(self, count: int, below: int) -> Array:
        """`count` different int32 numbers, in random order."""
        return self._backend.distinct_numbers(count, below, draw_keys(self.rng, 1)[0])

    def permutation(self, count: int) -> Array:
        return self.distinct(count, count)

    def coins(self, count: int) -> Array:
        tosses = self._backend.xp.empty(count, np.uint8)
        self._backend.uniform_column(
            tosses, None, draw_keys(self.rng, 1)[0, :2], UniformValues(2, 0, 1)
        )
        return tosses == 1


class _HostDraws(Draws):
    """Generator 1, for the checkpoints that name it."""

    def distinct(self, count: int, below: int) -> Array:
        return self._backend.asarray(self.rng.choice(below, count, replace=False), np.int32)

    def permutation(self, count: int) -> Array:
        return self._backend.asarray(self.rng.permutation(count), np.int32)

    def coins(self, count: int) -> Array:
        return self._backend.asarray(self.rng.random(count) < 0.5)


def draws_for(backend: Backend, seeds: Seeds, index: int, purpose: Purpose) -> Draws:
    return (_HostDraws if seeds.generator == 1 else Draws)(backend, seeds.rng(index, purpose))
