// The cuts of a table's columns. The CPU twin is gpusel/_backend/cpu_binning.py.
//
// Values arrive as the keys that kernels/codes.cu makes: integers that sort as the values do.

typedef long long i64;

constexpr i64 MISSING_KEY = -0x7fffffffffffffffLL - 1;
constexpr int CUTS_PER_COLUMN = 256;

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
