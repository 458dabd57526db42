"""The host build of the kernels gives shared memory and barriers their meaning on a GPU."""

import numpy as np
import pytest

from tests.doubles import host_kernels

SOURCE = """
template <int N>
__device__ void reverse_in_tile(int* values, bool waits) {
  __shared__ int tile[N];
  int* own = values + blockIdx.x * N + threadIdx.x;
  tile[threadIdx.x] = *own;
  if (waits) __syncthreads();
  *own = tile[N - 1 - threadIdx.x];
}

extern "C" __global__ void reverse(int* values, long long waits) {
  reverse_in_tile<64>(values, waits);
}

extern "C" __global__ void __launch_bounds__(64) count(int* totals, long long clears) {
  __shared__ int total;
  if (clears && threadIdx.x == 0) total = 0;
  __syncthreads();
  atomicAdd(&total, 1);
  __syncthreads();
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
}

extern "C" __global__ void stray(int* values, long long thread) {
  if (threadIdx.x != thread) __syncthreads();
  else if (values[0]) __syncthreads();
}
"""


def run(kernel, values, option):
    values = np.array(values, np.int32)
    library = host_kernels.build(SOURCE)
    host_kernels.launch(library, kernel, (2, 1), (64,), (values, np.int64(option)))
    return values.tolist()


def test_threads_see_each_others_writes_only_after_a_barrier():
    reversed_tiles = np.arange(128).reshape(2, 64)[:, ::-1].ravel().tolist()
    assert run("reverse", range(128), True) == reversed_tiles
    assert run("reverse", range(128), False) != reversed_tiles


def test_shared_memory_starts_as_garbage_in_each_block():
    assert run("count", [0, 0], True) == [64, 64]
    first, second = run("count", [0, 0], False)
    assert first == second < 0


@pytest.mark.parametrize("thread", [0, 30, 63])
@pytest.mark.parametrize("waits_elsewhere", [0, 1])
def test_a_barrier_that_a_thread_misses_is_reported(thread, waits_elsewhere):
    with pytest.raises(AssertionError, match="barrier that not all threads"):
        run("stray", [waits_elsewhere], thread)
    assert run("count", [0, 0], True) == [64, 64]
