// From codes to sums and to values. The CPU twin is gpusel/_backend/cpu_histograms.py.

typedef long long i64;

// The slot of a code. `recoding` is columns x 256, or null. Codes past the last slot count in it.
__device__ i64 slot_of(i64 code, const unsigned char* recoding, i64 column, i64 n_slots) {
  if (recoding) code = recoding[column * 256 + code];
  return code < n_slots ? code : n_slots - 1;
}

// A thread owns one histogram over every so many rows, so no atomics are needed and the order of
// every sum is fixed. Neighbouring threads read neighbouring rows.
//
// `values` is n_values x n_rows. `maps` is n_maps x n_rows, or null for the table's rows in order.
// `sums` is maps x columns x values x slots x lanes, and zero.
extern "C" __global__ void bin_sums(const unsigned char* table, i64 n_table_rows,
                                    const int* sources, i64 n_columns, const int* maps, i64 n_maps,
                                    const unsigned char* recoding, const float* values,
                                    i64 n_values, i64 n_rows, i64 n_slots, i64 n_lanes,
                                    double* sums) {
  const i64 at = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= n_maps * n_columns * n_values * n_lanes) return;
  const i64 lane = at % n_lanes, histogram = at / n_lanes, column = histogram / n_values;
  const unsigned char* codes = table + sources[column % n_columns] * n_table_rows;
  const int* rows = maps ? maps + column / n_columns * n_rows : nullptr;
  const float* added = values + histogram % n_values * n_rows;
  double* own = sums + histogram * n_slots * n_lanes + lane;
  for (i64 row = lane; row < n_rows; row += n_lanes) {
    const i64 code = codes[rows ? rows[row] : row];
    own[slot_of(code, recoding, column % n_columns, n_slots) * n_lanes] += added[row];
  }
}

// `by_slot` is columns x slots. Each column's values go to the row of `values` that `places` names.
extern "C" __global__ void look_up(const unsigned char* table, i64 n_table_rows, const int* rows,
                                   i64 n_rows, const int* sources, i64 n_columns,
                                   const unsigned char* recoding, const float* by_slot, i64 n_slots,
                                   const int* places, float* values) {
  const i64 at = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= n_rows) return;
  for (i64 column = blockIdx.y; column < n_columns; column += gridDim.y) {
    const i64 code = table[sources[column] * n_table_rows + rows[at]];
    const i64 slot = slot_of(code, recoding, column, n_slots);
    values[places[column] * n_rows + at] = by_slot[column * n_slots + slot];
  }
}

// `largest` has one size for each run of `n_rows` values.
extern "C" __global__ void signed_roots(const float* values, i64 n_values, i64 n_rows,
                                        const float* largest, unsigned char* codes) {
  const i64 at = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= n_values) return;
  const float share = values[at] / largest[at / n_rows];
  codes[at] = (unsigned char)((share < 0 ? -sqrtf(-share) : sqrtf(share)) * 127 + 127.5f);
}
