// Keys and byte codes of a table's values. The CPU twin is gpusel/_backend/cpu_codes.py.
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
