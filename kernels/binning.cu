// Byte codes for a table's columns. The CPU twin is gpusel/_backend/cpu_binning.py.
//
// Values arrive as their bit patterns and are compared as integers: that is exact for every
// dtype, and CuPy's flush-to-zero cannot merge float32 denormals.

typedef long long i64;

constexpr i64 MISSING_KEY = -0x7fffffffffffffffLL - 1;
constexpr int MISSING_CODE = 255;
constexpr int CUTS_PER_COLUMN = 256;

// `infinity` is the bit pattern of +inf, or 0 for integers.
template <typename Bits>
__device__ i64 order_key(Bits bits, i64 infinity) {
  if (infinity == 0) return bits;
  const i64 magnitude = bits & (sizeof(Bits) == 4 ? 0x7fffffffLL : 0x7fffffffffffffffLL);
  if (magnitude > infinity) return MISSING_KEY;
  return bits < 0 ? -magnitude : magnitude;
}

// One thread walks one sorted column of `sample` (columns x rows).
template <typename Bits>
__device__ void find_cuts(const Bits* sample, i64 n_columns, i64 n_rows, i64 infinity,
                          const int* max_bins, i64 open_ended, i64* all_cuts, int* n_cuts) {
  const i64 column = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (column >= n_columns) return;
  const Bits* sorted = sample + column * n_rows;
  i64* cuts = all_cuts + column * CUTS_PER_COLUMN;
  const i64 bins = max_bins[column];

  i64 present = 0, distinct = 0, last = MISSING_KEY;
  for (i64 row = 0; row < n_rows; ++row) {
    const i64 key = order_key(sorted[row], infinity);
    if (key == MISSING_KEY) continue;
    ++present;
    distinct += key != last;
    last = key;
  }

  const bool edge_bins = open_ended && distinct > 0 && distinct + 2 <= bins;
  const i64 bin_width = 4 * present * distinct;
  i64 row = 0, below = 0, rank = 0, bin_end = 0;
  int count = 0;
  while (row < n_rows) {
    const i64 key = order_key(sorted[row], infinity);
    const i64 first = row;
    while (row < n_rows && order_key(sorted[row], infinity) == key) ++row;
    if (key == MISSING_KEY) continue;
    const i64 tied = row - first;
    const i64 position = ((2 * below + tied) * distinct + (2 * rank + 1) * present) * bins;
    if (distinct <= bins || position >= bin_end) {
      if (rank > 0 || edge_bins) cuts[count++] = key;
      bin_end = (position / bin_width + 1) * bin_width;
    }
    below += tied;
    ++rank;
  }
  if (edge_bins && last < 0x7fffffffffffffffLL) cuts[count++] = last + 1;
  n_cuts[column] = count;
}

// `values` is rows x columns with any strides; `codes` is table columns x rows.
template <typename Bits>
__device__ void apply_cuts(const Bits* values, i64 n_columns, i64 n_rows, i64 row_stride,
                           i64 column_stride, i64 infinity, const i64* all_cuts,
                           const int* n_cuts, const int* positions, unsigned char* codes) {
  const i64 row = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n_rows) return;
  for (i64 column = blockIdx.y; column < n_columns; column += gridDim.y) {
    const i64 key = order_key(values[row * row_stride + column * column_stride], infinity);
    const i64* cuts = all_cuts + column * CUTS_PER_COLUMN;
    int low = 0, high = n_cuts[column];
    while (low < high) {
      const int middle = (low + high) / 2;
      if (cuts[middle] <= key) low = middle + 1;
      else high = middle;
    }
    codes[positions[column] * n_rows + row] = key == MISSING_KEY ? MISSING_CODE : low;
  }
}

#define EXPORT(BYTES, Bits)                                                                      \
  extern "C" __global__ void find_cuts_##BYTES(const Bits* sample, i64 n_columns, i64 n_rows,    \
                                               i64 infinity, const int* max_bins,                \
                                               i64 open_ended, i64* cuts, int* n_cuts) {         \
    find_cuts(sample, n_columns, n_rows, infinity, max_bins, open_ended, cuts, n_cuts);          \
  }                                                                                              \
  extern "C" __global__ void apply_cuts_##BYTES(                                                 \
      const Bits* values, i64 n_columns, i64 n_rows, i64 row_stride, i64 column_stride,          \
      i64 infinity, const i64* cuts, const int* n_cuts, const int* positions,                    \
      unsigned char* codes) {                                                                    \
    apply_cuts(values, n_columns, n_rows, row_stride, column_stride, infinity, cuts, n_cuts,     \
               positions, codes);                                                                \
  }

EXPORT(4, int)
EXPORT(8, i64)
