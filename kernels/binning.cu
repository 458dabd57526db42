// Byte codes for a table's columns. The CPU twin is gpusel/_backend/cpu_binning.py.
//
// Values arrive as their bit patterns and are compared as integers: that is exact for every
// dtype, and CuPy's flush-to-zero cannot merge float32 denormals.

typedef long long i64;

constexpr i64 MISSING_KEY = -0x7fffffffffffffffLL - 1;
constexpr int MISSING_CODE = 255;
constexpr int CUTS_PER_COLUMN = 256;

// A thread takes neighbouring columns of its row, so that it uses the whole cache line that it
// fetches from a C-ordered table. Neighbouring threads write neighbouring rows.
constexpr i64 COLUMNS_PER_THREAD = 32;

__device__ i64 first_column() { return blockIdx.y * COLUMNS_PER_THREAD; }

__device__ i64 next_column(i64 column) {
  const bool ends_a_run = (column + 1) % COLUMNS_PER_THREAD == 0;
  return column + 1 + ends_a_run * (gridDim.y - 1) * COLUMNS_PER_THREAD;
}

// `infinity` is the bit pattern of +inf, or 0 for integers.
template <typename Bits>
__device__ i64 order_key(Bits bits, i64 infinity) {
  if (infinity == 0) return bits;
  const i64 magnitude = bits & (sizeof(Bits) == 4 ? 0x7fffffffLL : 0x7fffffffffffffffLL);
  if (magnitude > infinity) return MISSING_KEY;
  return bits < 0 ? -magnitude : magnitude;
}

// Rows x columns `values`, with any strides, become columns x rows `keys`.
template <typename Bits>
__device__ void order_keys(const Bits* values, i64 n_columns, i64 n_rows, i64 row_stride,
                           i64 column_stride, i64 infinity, i64* keys) {
  const i64 row = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n_rows) return;
  for (i64 column = first_column(); column < n_columns; column = next_column(column))
    keys[column * n_rows + row] =
        order_key(values[row * row_stride + column * column_stride], infinity);
}

// Marks the first of each value in sorted columns. A running sum of the marks gives `ranks`: 0 for
// a missing value, and from 1 up for the others.
extern "C" __global__ void mark_values(const i64* keys, i64 n_cells, i64 n_rows, int* marks) {
  const i64 cell = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (cell < n_cells) marks[cell] = keys[cell] != (cell % n_rows ? keys[cell - 1] : MISSING_KEY);
}

// The first row of a column's distinct value number `value`, counted from 0.
__device__ i64 first_row_of(const int* ranks, i64 n_rows, i64 value) {
  i64 low = 0, high = n_rows;
  while (low < high) {
    const i64 middle = (low + high) / 2;
    if (ranks[middle] <= value) low = middle + 1;
    else high = middle;
  }
  return low;
}

// One thread searches for the first value in one bin or above it, and leaves its key in `cuts`.
extern "C" __global__ void find_bin_starts(const i64* keys, const int* all_ranks, i64 n_columns,
                                           i64 n_rows, const int* max_bins, i64* cuts) {
  const i64 at = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  const i64 column = at / CUTS_PER_COLUMN, bin = at % CUTS_PER_COLUMN;
  if (column >= n_columns) return;
  const int* ranks = all_ranks + column * n_rows;
  const i64 bins = max_bins[column], distinct = ranks[n_rows - 1];
  const i64 n_missing = first_row_of(ranks, n_rows, 0), present = n_rows - n_missing;

  i64 low = distinct <= bins ? bin : 0, high = distinct <= bins ? bin : distinct;
  while (low < high) {
    const i64 value = (low + high) / 2;
    const i64 twice_middle_row =
        first_row_of(ranks, n_rows, value) + first_row_of(ranks, n_rows, value + 1) - 2 * n_missing;
    const i64 position = (twice_middle_row * distinct + (2 * value + 1) * present) * bins;
    if (position < bin * 4 * present * distinct) low = value + 1;
    else high = value;
  }
  cuts[at] =
      low < distinct ? keys[column * n_rows + first_row_of(ranks, n_rows, low)] : MISSING_KEY;
}

// One thread closes the gaps that empty bins leave in one column's starts.
extern "C" __global__ void list_cuts(const int* ranks, i64 n_columns, i64 n_rows,
                                     const int* max_bins, i64 open_ended, i64* all_cuts,
                                     int* n_cuts) {
  const i64 column = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (column >= n_columns) return;
  i64* cuts = all_cuts + column * CUTS_PER_COLUMN;
  const i64 distinct = ranks[(column + 1) * n_rows - 1];
  const bool edge_bins = open_ended && distinct > 0 && distinct + 2 <= max_bins[column];

  i64 last = edge_bins ? MISSING_KEY : cuts[0];
  int count = 0;
  for (int bin = 0; bin < CUTS_PER_COLUMN; ++bin) {
    const i64 start = cuts[bin];
    cuts[bin] = 0;
    if (start > last) cuts[count++] = last = start;
  }
  if (edge_bins && last < 0x7fffffffffffffffLL) cuts[count++] = last + 1;
  n_cuts[column] = count;
}

// `values` is rows x columns with any strides; `codes` is table columns x `n_table_rows`.
template <typename Bits>
__device__ void apply_cuts(const Bits* values, i64 n_columns, i64 n_rows, i64 row_stride,
                           i64 column_stride, i64 infinity, const i64* all_cuts,
                           const int* n_cuts, const int* positions, unsigned char* codes,
                           i64 n_table_rows) {
  const i64 row = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n_rows) return;
  for (i64 column = first_column(); column < n_columns; column = next_column(column)) {
    const i64 key = order_key(values[row * row_stride + column * column_stride], infinity);
    const i64* cuts = all_cuts + column * CUTS_PER_COLUMN;
    int low = 0, high = n_cuts[column];
    while (low < high) {
      const int middle = (low + high) / 2;
      if (cuts[middle] <= key) low = middle + 1;
      else high = middle;
    }
    codes[positions[column] * n_table_rows + row] = key == MISSING_KEY ? MISSING_CODE : low;
  }
}

// Replaces the codes of some slots in place. `recoding` is those slots x 256.
extern "C" __global__ void recode(unsigned char* codes, i64 n_rows, const int* slots, i64 n_columns,
                                  const unsigned char* recoding) {
  const i64 row = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n_rows) return;
  for (i64 column = blockIdx.y; column < n_columns; column += gridDim.y) {
    unsigned char* cell = codes + slots[column] * n_rows + row;
    *cell = recoding[column * 256 + *cell];
  }
}

#define EXPORT(BYTES, Bits)                                                                      \
  extern "C" __global__ void order_keys_##BYTES(const Bits* values, i64 n_columns, i64 n_rows,   \
                                                i64 row_stride, i64 column_stride, i64 infinity, \
                                                i64* keys) {                                     \
    order_keys(values, n_columns, n_rows, row_stride, column_stride, infinity, keys);            \
  }                                                                                              \
  extern "C" __global__ void apply_cuts_##BYTES(                                                 \
      const Bits* values, i64 n_columns, i64 n_rows, i64 row_stride, i64 column_stride,          \
      i64 infinity, const i64* cuts, const int* n_cuts, const int* positions,                    \
      unsigned char* codes, i64 n_table_rows) {                                                  \
    apply_cuts(values, n_columns, n_rows, row_stride, column_stride, infinity, cuts, n_cuts,     \
               positions, codes, n_table_rows);                                                  \
  }

EXPORT(4, int)
EXPORT(8, i64)
