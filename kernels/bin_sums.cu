// Sums of values over each bin of each column. The CPU twin is gpusel/_backend/cpu_binning.py.
//
// A thread owns one value's histogram over one chunk of rows, so no atomics are needed and the
// order of every sum is fixed. Neighbouring threads read neighbouring values of the same row.

typedef long long i64;

// `sums` is columns x chunks x slots x values, and zero. Codes past the last slot count in it.
extern "C" __global__ void bin_sums(const unsigned char* codes, i64 n_columns, i64 n_rows,
                                    const float* values, i64 n_values, i64 n_slots, i64 n_chunks,
                                    double* sums) {
  const i64 at = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= n_columns * n_chunks * n_values) return;
  const i64 value = at % n_values, histogram = at / n_values;
  const i64 chunk = histogram % n_chunks, end = n_rows * (chunk + 1) / n_chunks;
  const unsigned char* column = codes + histogram / n_chunks * n_rows;
  double* own = sums + histogram * n_slots * n_values + value;
  for (i64 row = n_rows * chunk / n_chunks; row < end; ++row) {
    const i64 slot = column[row] < n_slots ? column[row] : n_slots - 1;
    own[slot * n_values] += values[row * n_values + value];
  }
}
