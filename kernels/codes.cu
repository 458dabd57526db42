// Keys and byte codes of a table's values. The CPU twin is gpusel/_backend/cpu_codes.py.
//
// Values arrive as their bit patterns and are compared as integers: that is exact for every
// dtype, and CuPy's flush-to-zero cannot merge float32 denormals.
//
// A block takes a panel of the values, tile by tile. It reads a tile in the order of memory, and
// writes the results column by column. Between the two they wait in shared memory, so reads and
// writes are both coalesced, for C order and for Fortran order.

typedef long long i64;

constexpr i64 MISSING_KEY = -0x7fffffffffffffffLL - 1;
constexpr int MISSING_CODE = 255;
constexpr int CUTS_PER_COLUMN = 256;
constexpr int TREE_LEVELS = 8;

// The first three are also in gpusel/_backend/cuda_codes.py.
constexpr int THREADS = 256;
constexpr int PANEL_ROWS = 1024;
constexpr int PANEL_BYTES = 128;  // A cache line of each row of a C-ordered table.
constexpr int TILE_ROWS = 128;

// Rows x columns values, with any strides. `infinity` is the bits of +inf, or 0 for integers.
template <typename Bits>
struct Values {
  static constexpr int PANEL_COLUMNS = PANEL_BYTES / sizeof(Bits);
  static constexpr Bits LARGEST_KEY = sizeof(Bits) == 4 ? 0x7fffffffLL : 0x7fffffffffffffffLL;
  static constexpr Bits MISSING = -LARGEST_KEY - 1;

  const Bits* bits;
  i64 n_columns, n_rows, row_stride, column_stride, infinity;

  __device__ bool is_by_rows() const {
    return (row_stride < 0 ? -row_stride : row_stride) >
           (column_stride < 0 ? -column_stride : column_stride);
  }

  // The number of columns in the panel that starts at column `left`.
  __device__ int width(i64 left) const {
    return n_columns - left < PANEL_COLUMNS ? n_columns - left : PANEL_COLUMNS;
  }

  // An integer that sorts as the value does.
  __device__ Bits key(i64 row, i64 column) const {
    const Bits own = bits[row * row_stride + column * column_stride];
    if (infinity == 0) return own;
    const Bits magnitude = own & LARGEST_KEY;
    if (magnitude > (Bits)infinity) return MISSING;
    return own < 0 ? -magnitude : magnitude;
  }
};

// Writes `convert(key, place)` to `output_of(place)[row]` for each cell of this block's panel.
// `place` counts columns from `left`. All threads must call it, and it ends with a barrier.
template <typename Result, typename Bits, typename Convert, typename OutputOf>
__device__ void convert_panel(const Values<Bits>& values, i64 left, Convert convert,
                              OutputOf output_of) {
  constexpr int COLUMNS = Values<Bits>::PANEL_COLUMNS;
  constexpr int PADDING = sizeof(Result) < 4 ? 4 : 1;  // It starts each column in another bank.
  __shared__ Result tile[COLUMNS][TILE_ROWS + PADDING];

  const bool by_rows = values.is_by_rows();
  const int width = values.width(left);
  const i64 first_row = (i64)blockIdx.x * PANEL_ROWS;
  for (i64 top = first_row; top < first_row + PANEL_ROWS && top < values.n_rows; top += TILE_ROWS) {
    const int height = values.n_rows - top < TILE_ROWS ? values.n_rows - top : TILE_ROWS;
    for (unsigned cell = threadIdx.x; cell < COLUMNS * TILE_ROWS; cell += THREADS) {
      const int place = by_rows ? cell % COLUMNS : cell / TILE_ROWS;
      const int row = by_rows ? cell / COLUMNS : cell % TILE_ROWS;
      if (place < width && row < height)
        tile[place][row] = convert(values.key(top + row, left + place), place);
    }
    __syncthreads();
    for (unsigned cell = threadIdx.x; cell < (unsigned)width * TILE_ROWS; cell += THREADS) {
      const int place = cell / TILE_ROWS;
      const int row = cell % TILE_ROWS;
      if (row < height) output_of(place)[top + row] = tile[place][row];
    }
    __syncthreads();
  }
}

// The values become columns x rows `keys`.
template <typename Bits>
__device__ void order_keys(const Values<Bits>& values, i64* keys) {
  constexpr i64 COLUMNS = Values<Bits>::PANEL_COLUMNS;
  for (i64 left = blockIdx.y * COLUMNS; left < values.n_columns; left += gridDim.y * COLUMNS) {
    const auto widen = [](Bits key, int) {
      return key == Values<Bits>::MISSING ? MISSING_KEY : key;
    };
    const auto keys_of = [&](int place) { return keys + (left + place) * values.n_rows; };
    convert_panel<i64>(values, left, widen, keys_of);
  }
}

// `codes` is table columns x `n_table_rows`.
//
// A bin's top is the largest key in it, so a key's code is the number of tops below it. Each
// column's tops form a binary tree in shared memory, where node n has the children 2n and 2n + 1.
// Every search takes the same steps, so no warp diverges.
template <typename Bits>
__device__ void apply_cuts(const Values<Bits>& values, const i64* cuts, const int* n_cuts,
                           const int* positions, unsigned char* codes, i64 n_table_rows) {
  constexpr i64 COLUMNS = Values<Bits>::PANEL_COLUMNS;
  __shared__ Bits tops[COLUMNS * CUTS_PER_COLUMN];

  // What the threads of a warp read together must lie in different banks. That is a node of each
  // column if they read along a row, and nodes on one level of one tree if they read down a column.
  const int node_stride = values.is_by_rows() ? COLUMNS : 1;
  const int tree_stride = values.is_by_rows() ? 1 : CUTS_PER_COLUMN;

  // Each thread copies one node of every tree, but node 0 is unused. Node n lies between the codes
  // that its two children lead to, so its cut is just below the lowest code under child 2n + 1.
  static_assert(THREADS == CUTS_PER_COLUMN, "each thread copies one node");
  int leaf = 2 * threadIdx.x + 1;
  while (leaf < CUTS_PER_COLUMN) leaf *= 2;
  const int cut = leaf - CUTS_PER_COLUMN - 1;

  for (i64 left = blockIdx.y * COLUMNS; left < values.n_columns; left += gridDim.y * COLUMNS) {
    for (int place = 0; place < values.width(left) && threadIdx.x > 0; ++place) {
      const i64 column = left + place;
      tops[place * tree_stride + threadIdx.x * node_stride] =
          cut < n_cuts[column] ? cuts[column * CUTS_PER_COLUMN + cut] - 1
                               : Values<Bits>::LARGEST_KEY;
    }
    __syncthreads();

    const auto search = [&](Bits key, int place) {
      const Bits* tree = tops + place * tree_stride;
      int node = 1;
      for (int level = 0; level < TREE_LEVELS; ++level)
        node = 2 * node + (tree[node * node_stride] < key);
      return key == Values<Bits>::MISSING ? MISSING_CODE : node - CUTS_PER_COLUMN;
    };
    const auto codes_of = [&](int place) { return codes + positions[left + place] * n_table_rows; };
    convert_panel<unsigned char>(values, left, search, codes_of);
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

#define EXPORT(BYTES, Bits)                                                                     \
  extern "C" __global__ void __launch_bounds__(THREADS)                                         \
      order_keys_##BYTES(const Bits* bits, i64 n_columns, i64 n_rows, i64 row_stride,           \
                         i64 column_stride, i64 infinity, i64* keys) {                          \
    order_keys<Bits>({bits, n_columns, n_rows, row_stride, column_stride, infinity}, keys);     \
  }                                                                                             \
  extern "C" __global__ void __launch_bounds__(THREADS)                                         \
      apply_cuts_##BYTES(const Bits* bits, i64 n_columns, i64 n_rows, i64 row_stride,           \
                         i64 column_stride, i64 infinity, const i64* cuts, const int* n_cuts,   \
                         const int* positions, unsigned char* codes, i64 n_table_rows) {        \
    apply_cuts<Bits>({bits, n_columns, n_rows, row_stride, column_stride, infinity}, cuts,      \
                     n_cuts, positions, codes, n_table_rows);                                   \
  }

EXPORT(4, int)
EXPORT(8, i64)
