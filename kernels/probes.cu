// Real columns, shadows and uniform probes, written straight into a design matrix.
// The CPU twin, which gives the same bits, is gpusel/_backend/cpu_probes.py.
//
// Both matrices are columns x rows: writes coalesce, and a shadow's scattered reads stay inside
// one column, which the L2 cache can hold.

typedef long long i64;
typedef unsigned int u32;
typedef unsigned long long u64;

constexpr int ROUND_PAIRS = 3;

__device__ u32 scramble(u32 value, u32 key) {
  u32 bits = (value ^ key) * 0x9e3779b1u;
  bits ^= bits >> 15;
  bits *= 0x85ebca6bu;
  return bits ^ (bits >> 13);
}

// A Feistel network on a grid of 2^low_bits x n_high cells, repeated until it lands on a row.
__device__ u32 permuted(u32 row, u32 n_rows, int low_bits, u32 n_high, const u32* keys) {
  const u32 low_mask = (1u << low_bits) - 1;
  do {
    u32 low = row & low_mask, high = row >> low_bits;
    for (int pair = 0; pair < ROUND_PAIRS; ++pair) {
      low = (low + scramble(high, keys[2 * pair])) & low_mask;
      high += ((scramble(low, keys[2 * pair + 1]) >> 16) * n_high) >> 16;
      if (high >= n_high) high -= n_high;
    }
    row = (high << low_bits) | low;
  } while (row >= n_rows);
  return row;
}

// The table is seen through `view_rows`, and `rows` and the shuffle number the rows of that view.
// Either may be null, meaning every row in order. So may `keys`, meaning no shuffle.
template <typename Cell>
__device__ void gather_columns(Cell* design, i64 n_design_rows, const Cell* table, i64 n_table_rows,
                               const int* view_rows, i64 n_view_rows, const int* slots,
                               const int* sources, i64 n_columns, const int* rows, const u32* keys,
                               i64 low_bits, i64 n_high) {
  const i64 at = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= n_design_rows) return;
  const u32 row = rows ? rows[at] : at;
  for (i64 column = blockIdx.y; column < n_columns; column += gridDim.y) {
    u32 from = row;
    if (keys) from = permuted(from, n_view_rows, low_bits, n_high, keys + column * 2 * ROUND_PAIRS);
    if (view_rows) from = view_rows[from];
    design[slots[column] * n_design_rows + at] = table[sources[column] * n_table_rows + from];
  }
}

// The first `count` numbers of a permutation of those below `n_numbers`.
extern "C" __global__ void distinct_numbers(int* numbers, i64 count, i64 n_numbers,
                                            const u32* keys, i64 low_bits, i64 n_high) {
  const i64 at = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) numbers[at] = permuted(at, n_numbers, low_bits, n_high, keys);
}

// One of `n_values` (at most 2^24) equally likely values, `first + level * step`, for each row.
template <typename Cell>
__device__ void uniform_column(Cell* column, i64 n_design_rows, const int* rows, const u32* keys,
                               i64 n_values, double first, double step) {
  const i64 at = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= n_design_rows) return;
  const u32 bits = scramble(scramble(rows ? rows[at] : at, keys[0]), keys[1]);
  column[at] = (Cell)(first + (double)(((u64)bits * n_values) >> 32) * step);
}

#define EXPORT(NAME, Cell)                                                                       \
  extern "C" __global__ void gather_columns_##NAME(                                              \
      Cell* design, i64 n_design_rows, const Cell* table, i64 n_table_rows,                      \
      const int* view_rows, i64 n_view_rows, const int* slots, const int* sources,               \
      i64 n_columns, const int* rows, const u32* keys, i64 low_bits, i64 n_high) {               \
    gather_columns(design, n_design_rows, table, n_table_rows, view_rows, n_view_rows, slots,    \
                   sources, n_columns, rows, keys, low_bits, n_high);                            \
  }                                                                                              \
  extern "C" __global__ void uniform_column_##NAME(Cell* column, i64 n_design_rows,              \
                                                   const int* rows, const u32* keys,             \
                                                   i64 n_values, double first, double step) {    \
    uniform_column(column, n_design_rows, rows, keys, n_values, first, step);                    \
  }

EXPORT(uint8, unsigned char)
EXPORT(int32, int)
EXPORT(float32, float)
EXPORT(float64, double)
