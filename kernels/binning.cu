// The cuts of a table's columns. The CPU twin is gpusel/_backend/cpu_binning.py, and
// gpusel/_backend/fine_cuts.py explains the fine cuts, their marks and the numbers below.
//
// Values arrive as the keys that kernels/codes.cu makes: integers that sort as the values do. Each
// column is sorted, so its missing values come first. A *rank* numbers its distinct values, from 0.
//
// Whether there is a cut just below a value depends only on that value and its neighbours. So every
// rank has a thread, and so has the place after the last, which is for a cut above all values.
// Arrays by rank are therefore columns x (rows + 1).

typedef long long i64;

constexpr i64 LARGEST_KEY = 0x7fffffffffffffffLL;
constexpr i64 MISSING_KEY = -LARGEST_KEY - 1;
constexpr int CUTS_PER_COLUMN = 256;

constexpr int FINE = 255;
constexpr int COARSEST_GRID = 16;
constexpr int FINEST_GRID = 128;
constexpr int EVERY_GRID = 16 + 32 + 64 + 128;
constexpr int LANDMARK = 1;
constexpr int ONE_VALUE = 2;

constexpr int TAIL_GROWTH = 3;
constexpr int TAIL_DIVISOR = 24;
constexpr int OUTERMOST_VALUES = 9;
constexpr int MAX_SPIKES = 8;
constexpr int MIN_REPEATS = 3;

__device__ i64 thread_number() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

// Flags the first of each value. A running sum of the flags gives `values_so_far`: 0 for a missing
// value, and one more than the rank for any other.
extern "C" __global__ void flag_values(const i64* keys, i64 n_cells, i64 n_rows, int* flags) {
  const i64 cell = thread_number();
  if (cell < n_cells) flags[cell] = keys[cell] != (cell % n_rows ? keys[cell - 1] : MISSING_KEY);
}

// Lists the first row of each distinct value, and then the row after the last.
extern "C" __global__ void list_starts(const int* values_so_far, i64 n_cells, i64 n_rows,
                                       int* all_starts, int* n_distinct) {
  const i64 cell = thread_number();
  if (cell >= n_cells) return;
  const i64 column = cell / n_rows;
  const i64 row = cell % n_rows;
  int* starts = all_starts + column * (n_rows + 1);
  const int so_far = values_so_far[cell];
  if (so_far != (row ? values_so_far[cell - 1] : 0)) starts[so_far - 1] = row;
  if (row == n_rows - 1) {
    starts[so_far] = n_rows;
    n_distinct[column] = so_far;
  }
}

// The distinct values of one column.
struct Values {
  const int* starts;
  i64 n_distinct;

  __device__ i64 count(i64 rank) const { return starts[rank + 1] - starts[rank]; }

  // Which of `n_bins` even bins holds a value, by the mean of its two mid-ranks: among the rows and
  // among the distinct values. All is in whole numbers, so that no rounding can move a cut.
  __device__ i64 even_bin(i64 rank, i64 n_bins) const {
    const i64 n_present = starts[n_distinct] - starts[0];
    const i64 among_rows = (i64)starts[rank] + starts[rank + 1] - 2 * (i64)starts[0];
    const i64 position = among_rows * n_distinct + (2 * rank + 1) * n_present;
    return position * n_bins / (4 * n_present * n_distinct);
  }

  __device__ bool is_even_cut(i64 rank, i64 n_bins, bool open_ended) const {
    if (rank == 0 || rank == n_distinct) return open_ended && n_distinct + 2 <= n_bins;
    return n_distinct <= n_bins || even_bin(rank - 1, n_bins) != even_bin(rank, n_bins);
  }

  __device__ bool is_tail_cut(i64 rank, bool open_ended) const {
    i64 depth = open_ended ? 1 : TAIL_GROWTH;
    for (; depth * TAIL_DIVISOR <= n_distinct; depth *= TAIL_GROWTH)
      if (rank == depth || rank == n_distinct - depth) return true;
    return false;
  }

  __device__ bool is_outermost(i64 rank) const {
    return rank < OUTERMOST_VALUES || rank >= n_distinct - OUTERMOST_VALUES;
  }

  // A value's count less that of its rarer neighbour, with the rank in the low bits to break ties.
  // It is 0 for a value that cannot be a spike.
  __device__ i64 spike_score(i64 rank) const {
    if (is_outermost(rank) || count(rank) < MIN_REPEATS) return 0;
    const i64 rarer = count(rank - 1) < count(rank + 1) ? count(rank - 1) : count(rank + 1);
    return count(rank) > rarer ? ((count(rank) - rarer) << 32) + rank : 0;
  }

  __device__ bool has_own_bin(i64 rank, i64 lowest_spike_score) const {
    if (is_outermost(rank)) return count(rank) >= MIN_REPEATS;
    const i64 score = spike_score(rank);
    return score > 0 && score >= lowest_spike_score;
  }
};

extern "C" __global__ void score_spikes(const int* all_starts, const int* n_distinct, i64 n_columns,
                                        i64 n_rows, i64* scores) {
  const i64 at = thread_number();
  const i64 column = at / (n_rows + 1);
  if (column >= n_columns) return;
  const Values values = {all_starts + column * (n_rows + 1), n_distinct[column]};
  scores[at] = values.spike_score(at % (n_rows + 1));
}

// Gives each rank the mark of the cut just below it, or 0. Each column's `scores` are sorted.
extern "C" __global__ void mark_cuts(const int* all_starts, const int* n_distinct, i64 n_columns,
                                     i64 n_rows, const i64* keys, const i64* scores,
                                     const int* max_bins, i64 open_ended, unsigned char* marks,
                                     int* is_cut) {
  const i64 at = thread_number();
  const i64 column = at / (n_rows + 1);
  const i64 rank = at % (n_rows + 1);
  if (column >= n_columns) return;
  const Values values = {all_starts + column * (n_rows + 1), n_distinct[column]};
  const bool has_room_above = keys[(column + 1) * n_rows - 1] < LARGEST_KEY;
  const bool can_be_cut = rank < values.n_distinct || (rank == values.n_distinct && has_room_above);

  int mark = 0;
  if (values.n_distinct > 0 && can_be_cut) {
    if (max_bins[column] != FINE) {
      mark = values.is_even_cut(rank, max_bins[column], open_ended) ? EVERY_GRID : 0;
    } else {
      for (int grid = FINEST_GRID; grid >= COARSEST_GRID; grid /= 2) {
        if (!values.is_even_cut(rank, grid, open_ended)) break;
        mark |= grid;
      }
      const i64 last_score = (column + 1) * (n_rows + 1) - 1;
      const i64 lowest_score = n_rows < MAX_SPIKES ? 0 : scores[last_score - (MAX_SPIKES - 1)];
      const bool is_inner = 0 < rank && rank < values.n_distinct;
      if (is_inner && (values.is_tail_cut(rank, open_ended) ||
                       values.has_own_bin(rank - 1, lowest_score) ||
                       values.has_own_bin(rank, lowest_score)))
        mark |= LANDMARK;
    }
  }
  marks[at] = mark;
  is_cut[at] = mark != 0;
}

// The first rank of each bin writes that bin's edge and mark. `bins` is the running sum of
// `is_cut`, and the four outputs come as zeros.
extern "C" __global__ void list_cuts(const int* all_starts, const int* n_distinct, i64 n_columns,
                                     i64 n_rows, const i64* all_keys, const unsigned char* marks,
                                     const int* bins, i64 open_ended, i64* edges, int* n_cuts,
                                     unsigned char* bin_marks, int* n_repeated) {
  const i64 at = thread_number();
  const i64 column = at / (n_rows + 1);
  const i64 rank = at % (n_rows + 1);
  if (column >= n_columns) return;
  if (rank == n_rows) n_cuts[column] = bins[at];
  const Values values = {all_starts + column * (n_rows + 1), n_distinct[column]};
  const bool is_value = rank < values.n_distinct;
  if (is_value && values.count(rank) > 1) atomicAdd(n_repeated + column, 1);
  if (rank > 0 && marks[at] == 0) return;

  const i64* keys = all_keys + column * n_rows;
  const i64 bin = column * CUTS_PER_COLUMN + bins[at];
  if (marks[at]) edges[bin - 1] = is_value ? keys[values.starts[rank]] : keys[n_rows - 1] + 1;

  const bool is_alone = is_value && (rank + 1 == values.n_distinct || marks[at + 1]);
  const bool has_one_value = is_alone && (!open_ended || values.count(rank) >= MIN_REPEATS);
  bin_marks[bin] = marks[at] | (has_one_value ? ONE_VALUE : 0);
}
