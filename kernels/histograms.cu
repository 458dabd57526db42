// From codes to sums and to values. The CPU twin, which gives the same bits, is
// gpusel/_backend/cpu_histogram_loops.py.
//
// Sums are integers, in the format that gpusel/_backend/fixed_point.py describes, so atomics may add
// them in any order. The float32 values are read as their `bits`, vectors x rows, so that it does
// not matter whether the compiler flushes denormals.

typedef long long i64;
typedef unsigned int u32;
typedef unsigned long long u64;

constexpr int N_CODES = 256;

// As in fixed_point.py.
constexpr int FRACTION_BITS = 23;
constexpr int SUM_BITS = 62;
constexpr int BOUND_BITS = 31;

// As in cuda_histograms.py. The bins of a block's columns take 16 kB of shared memory.
constexpr int BLOCK_THREADS = 256;
constexpr int BLOCK_COLUMNS = 8;

// The slot of a code. `recoding` is columns x codes, or null. Codes past the last slot count in it.
__device__ i64 slot_of(i64 code, const unsigned char* recoding, i64 column, i64 n_slots) {
  if (recoding) code = recoding[column * N_CODES + code];
  return code < n_slots ? code : n_slots - 1;
}

__device__ int exponent_of(int bits) {
  const int field = (bits >> FRACTION_BITS) & 255;
  return field ? field : 1;
}

// Raises each vector's entry in `largest` to its largest exponent.
extern "C" __global__ void largest_exponents(const int* bits, i64 n_vectors, i64 n_rows,
                                             u64* largest) {
  const i64 first_row = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (first_row >= n_rows) return;
  for (i64 vector = blockIdx.y; vector < n_vectors; vector += gridDim.y) {
    int own_largest = 0;
    for (i64 row = first_row; row < n_rows; row += (i64)gridDim.x * blockDim.x) {
      const int exponent = exponent_of(bits[vector * n_rows + row]);
      if (exponent > own_largest) own_largest = exponent;
    }
    atomicMax(largest + vector, (u64)own_largest);
  }
}

// Adds the bounds of each vector's values to its entry in `totals`.
extern "C" __global__ void bound_sums(const int* bits, i64 n_vectors, i64 n_rows,
                                      const u64* largest, u64* totals) {
  const i64 first_row = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (first_row >= n_rows) return;
  for (i64 vector = blockIdx.y; vector < n_vectors; vector += gridDim.y) {
    const int offset = BOUND_BITS - (int)largest[vector];
    u64 total = 0;
    for (i64 row = first_row; row < n_rows; row += (i64)gridDim.x * blockDim.x) {
      const int shift = exponent_of(bits[vector * n_rows + row]) + offset;
      total += 1ull << (shift > 0 ? shift : 0);
    }
    atomicAdd(totals + vector, total);
  }
}

// A value in whole units, in two's complement. A half is rounded away from zero.
__device__ u64 in_units(int bits, int ceiling) {
  const int exponent = exponent_of(bits);
  const u64 significand = (bits & 0x7fffffff) - ((exponent - 1) << FRACTION_BITS);
  const u64 at_ceiling = significand << (SUM_BITS - FRACTION_BITS - 1);
  const int shift = ceiling - exponent - 1;
  const u64 halves = shift < 64 ? at_ceiling >> shift : 0;
  const u64 size = (halves + 1) >> 1;
  return bits < 0 ? 0 - size : size;
}

// Adds `term` to a sum that is held as two words, because an atomic addition of 64 bits to shared
// memory is a loop of compare-and-swap. Whichever thread wraps the low word round adds the carry.
__device__ void add_in_two_words(u32* low, u32* high, u64 term) {
  const u32 low_term = (u32)term;
  u32 high_term = (u32)(term >> 32);
  if (low_term) {  // A count has none.
    const u32 low_sum = atomicAdd(low, low_term) + low_term;
    high_term += low_sum < low_term;
  }
  if (high_term) atomicAdd(high, high_term);
}

// A block adds up one vector over one span of one map's rows, for BLOCK_COLUMNS columns, by code
// and in shared memory. It then adds those bins to their slots in `sums`. Neighbouring threads read
// neighbouring rows, and neighbouring blocks read the same codes, which the L2 cache then holds.
//
// `maps` is maps x rows, or null for the table's rows in order. `sums` is maps x columns x vectors
// x slots, and zero.
extern "C" __global__ void __launch_bounds__(BLOCK_THREADS)
    bin_sums(const unsigned char* table, i64 n_table_rows, const int* sources, i64 n_columns,
             const int* maps, const unsigned char* recoding, const int* bits, const int* ceilings,
             i64 n_vectors, i64 n_rows, i64 n_spans, i64 n_slots, u64* sums) {
  __shared__ u32 low[BLOCK_COLUMNS][N_CODES];
  __shared__ u32 high[BLOCK_COLUMNS][N_CODES];

  const i64 n_groups = (n_columns + BLOCK_COLUMNS - 1) / BLOCK_COLUMNS;
  const i64 vector = blockIdx.x % n_vectors;
  const i64 first_column = blockIdx.x / n_vectors % n_groups * BLOCK_COLUMNS;
  const i64 span = blockIdx.x / n_vectors / n_groups % n_spans;
  const i64 map = blockIdx.x / n_vectors / n_groups / n_spans;
  const i64 n_columns_left = n_columns - first_column;
  const int width = n_columns_left < BLOCK_COLUMNS ? n_columns_left : BLOCK_COLUMNS;

  for (int place = 0; place < width; ++place) {
    for (int code = threadIdx.x; code < N_CODES; code += BLOCK_THREADS) {
      low[place][code] = 0;
      high[place][code] = 0;
    }
  }
  __syncthreads();

  // Places past the last column repeat it, so that a row's codes are all read without a branch.
  const unsigned char* columns[BLOCK_COLUMNS];
#pragma unroll
  for (int place = 0; place < BLOCK_COLUMNS; ++place) {
    const i64 column = first_column + (place < width ? place : width - 1);
    columns[place] = table + sources[column] * n_table_rows;
  }

  // The spans take turns, in runs of one row for each thread.
  const int ceiling = ceilings[vector];
  for (i64 at = span * BLOCK_THREADS + threadIdx.x; at < n_rows; at += n_spans * BLOCK_THREADS) {
    const i64 row = maps ? maps[map * n_rows + at] : at;
    const u64 term = in_units(bits[vector * n_rows + at], ceiling);
    int codes[BLOCK_COLUMNS];
#pragma unroll
    for (int place = 0; place < BLOCK_COLUMNS; ++place) codes[place] = columns[place][row];
#pragma unroll
    for (int place = 0; place < BLOCK_COLUMNS; ++place) {
      const int code = codes[place];
      if (place < width) add_in_two_words(&low[place][code], &high[place][code], term);
    }
  }
  __syncthreads();

  for (int place = 0; place < width; ++place) {
    const i64 column = first_column + place;
    u64* by_slot = sums + ((map * n_columns + column) * n_vectors + vector) * n_slots;
    for (int code = threadIdx.x; code < N_CODES; code += BLOCK_THREADS) {
      const u64 sum = (u64)high[place][code] << 32 | low[place][code];
      if (sum) atomicAdd(by_slot + slot_of(code, recoding, column, n_slots), sum);
    }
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
