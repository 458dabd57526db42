// The search of combinations of splits. gpusel/_backend/base.py says what is computed. The CPU
// twins, which give the same bits, are cpu_split_loops.py, cpu_parity_loops.py and
// cpu_partner_loops.py in the same folder.

typedef long long i64;
typedef unsigned int u32;
typedef unsigned long long u64;

constexpr int N_CODES = 256;

// As in cuda_combinations.py. A block of SIDE x SIDE threads sums TILE prefixes x TILE splits.
constexpr int SIDE = 16;
constexpr int TILE = 64;
constexpr int SEARCHING_THREADS = 32;  // For each prefix.
constexpr int INDEX_BITS = 32;
constexpr u64 LAST_INDEX = (1ull << INDEX_BITS) - 1;

constexpr int SHARE = TILE / SIDE;  // A thread holds SHARE x SHARE pairs of sums in registers.
constexpr int STEP_WORDS = 2 * SIDE;  // Those of a tile take 33 kB of shared memory.

constexpr double MIN_STATISTIC = 0x1p-126;  // A smaller float32 is a denormal, which CuPy flushes.
constexpr float LEFT_OUT = -1;

// Each thread writes one byte of a word, which is 8 rows, for all splits of its bundles. `bytes` is
// splits x words x 8, and the other arrays of the bundles are those of `Bundles`.
extern "C" __global__ void pack_splits(const unsigned char* table, i64 n_table_rows,
                                       const int* rows, const int* borders, i64 n_words,
                                       const int* sources, const int* bundle_borders,
                                       const unsigned char* masks, i64 n_bundles, const int* slots,
                                       unsigned char* bytes) {
  const i64 byte = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (byte >= n_words * 8) return;
  const i64 first = borders[byte / 8] + byte % 8 * 8;
  const i64 n_left = borders[byte / 8 + 1] - first;
  int own_rows[8];
#pragma unroll
  for (int bit = 0; bit < 8; ++bit) own_rows[bit] = bit < n_left ? rows[first + bit] : 0;

  for (i64 bundle = blockIdx.y; bundle < n_bundles; bundle += gridDim.y) {
    const unsigned char* codes = table + sources[bundle] * n_table_rows;
    u64 sides = 0;  // A byte for each row, with a bit for each split.
#pragma unroll
    for (int bit = 0; bit < 8; ++bit) {
      if (bit < n_left) sides |= (u64)masks[bundle * N_CODES + codes[own_rows[bit]]] << 8 * bit;
    }
    for (int split = bundle_borders[bundle]; split < bundle_borders[bundle + 1]; ++split) {
      // The product moves the lowest bit of every byte into the highest byte.
      const u64 gathered = (sides & 0x0101010101010101ull) * 0x0102040810204080ull;
      bytes[slots[split] * n_words * 8 + byte] = gathered >> 56;
      sides >>= 1;
    }
  }
}

// A block sums one tile over one span of the words. The tiles of some prefixes begin at the lowest
// of their starts, so that hardly any work goes to the splits before it. The blocks of one span
// follow each other, so that its words stay in the L2 cache.
//
// `sums` is 2 x prefixes x the splits from starts[0] on, and zero.
extern "C" __global__ void __launch_bounds__(SIDE* SIDE, 2)
    parity_sums(const u64* bits, i64 n_splits, i64 n_words, const int* weights, const int* prefixes,
                i64 n_prefixes, i64 prefix_length, const int* starts, i64 span_words, u64* sums) {
  // The padding spreads the words of one split over the banks.
  __shared__ u64 prefix_words[STEP_WORDS][TILE + 1];
  __shared__ u64 split_words[STEP_WORDS][TILE + 1];
  __shared__ int word_weights[STEP_WORDS][2];

  const i64 width = n_splits - starts[0];
  const u32 n_tiles_across = (width + TILE - 1) / TILE;
  const i64 first_prefix = (i64)(blockIdx.x / n_tiles_across) * TILE;
  const i64 first_split = starts[first_prefix] + (i64)(blockIdx.x % n_tiles_across) * TILE;
  if (first_split >= n_splits) return;
  const int across = threadIdx.x % SIDE;
  const int down = threadIdx.x / SIDE;
  const bool has_sums = first_prefix + down < n_prefixes && first_split + across < n_splits;

  i64 totals[SHARE][SHARE][2] = {};
  const i64 span_end = (blockIdx.y + 1) * span_words;
  const i64 end = span_end < n_words ? span_end : n_words;
  for (i64 first_word = blockIdx.y * span_words; first_word < end; first_word += STEP_WORDS) {
    const int n_step_words = end - first_word < STEP_WORDS ? end - first_word : STEP_WORDS;

    // Neighbouring threads read neighbouring words. Places past the last prefix or split get 0.
#pragma unroll 1
    for (int word = across; word < n_step_words; word += SIDE) {
      const u64* by_split = bits + first_word + word;
#pragma unroll 1
      for (int place = down; place < TILE; place += SIDE) {
        const i64 prefix = first_prefix + place;
        const i64 split = first_split + place;
        split_words[word][place] = split < n_splits ? by_split[split * n_words] : 0;
        u64 parity = 0;
#pragma unroll 1
        for (int member = 0; member < prefix_length && prefix < n_prefixes; ++member) {
          parity ^= by_split[prefixes[prefix * prefix_length + member] * n_words];
        }
        prefix_words[word][place] = parity;
      }
      if (down < 2) word_weights[word][down] = weights[down * n_words + first_word + word];
    }
    __syncthreads();

    // Counting bits is the slowest instruction here, so the multiplications hide behind it.
#pragma unroll 1
    for (int word = 0; word < n_step_words && has_sums; ++word) {
#pragma unroll
      for (int row = 0; row < SHARE; ++row) {
        const u64 parity = prefix_words[word][down + row * SIDE];
#pragma unroll
        for (int column = 0; column < SHARE; ++column) {
          const int count = __popcll(parity ^ split_words[word][across + column * SIDE]);
          totals[row][column][0] += (i64)count * word_weights[word][0];
          totals[row][column][1] += (i64)count * word_weights[word][1];
        }
      }
    }
    if (first_word + STEP_WORDS < end) __syncthreads();
  }

#pragma unroll
  for (int row = 0; row < SHARE; ++row) {
    const i64 prefix = first_prefix + down + row * SIDE;
    const i64 start = prefix < n_prefixes ? starts[prefix] : n_splits;
#pragma unroll
    for (int column = 0; column < SHARE; ++column) {
      const i64 split = first_split + across + column * SIDE;
      if (split < start || split >= n_splits) continue;
      u64* sum = sums + prefix * width + width - (n_splits - split);
      atomicAdd(sum, (u64)totals[row][column][0]);
      atomicAdd(sum + n_prefixes * width, (u64)totals[row][column][1]);
    }
  }
}

// A product that the compiler may not fuse with a sum, which would round differently from the CPU.
__device__ double times(double first, double second) { return __dmul_rn(first, second); }

// The largest key names the largest statistic, and among equal ones the lowest index. A key of 0
// stands for no combination.
__device__ u64 key_of(float statistic, i64 index) {
  if (statistic == LEFT_OUT) return 0;
  return (u64)__float_as_int(statistic) << INDEX_BITS | (LAST_INDEX - index);
}

// A thread tests one split with every gridDim.y-th prefix, and raises that split's key. It fills
// `statistics`, which is laid out as one half of `sums`, from each prefix's start up to the last
// split. `terms` is 4 x splits, from `split_terms`.
extern "C" __global__ void test_combinations(const i64* sums, i64 n_prefixes, i64 n_splits,
                                             const int* starts, const i64* split_sums,
                                             const double* terms, double squares, double floor,
                                             const int* prefix_columns, i64 prefix_length,
                                             const int* split_columns, float* statistics,
                                             u64* split_keys) {
  const i64 width = n_splits - starts[0];
  const i64 place = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (place >= width - 1) return;
  const i64 split = starts[0] + place;
  const int column = split_columns[split];
  const i64 split_sum = split_sums[split];
  const i64 split_squares = split_sums[n_splits + split];
  const double b = terms[split];
  const double centred = terms[n_splits + split];
  const double spread = terms[2 * n_splits + split];
  const double independent = terms[3 * n_splits + split];

  u64 best = 0;
  for (i64 prefix = blockIdx.y; prefix < n_prefixes && starts[prefix] <= split;
       prefix += gridDim.y) {
    const i64* own_sums = sums + prefix * width;
    const i64* own_squares = own_sums + n_prefixes * width;
    const i64 prefix_sum = own_sums[width - 1];
    const i64 prefix_squares = own_squares[width - 1];
    const double a = prefix_squares / squares;
    const double both = times(0.5, prefix_sum + split_sum - own_sums[place]);
    const double both_squares = times(0.5, prefix_squares + split_squares - own_squares[place]);

    const double total = both - times(b, prefix_sum) - times(a, centred);
    const double inside = times(1 - (b + b), both_squares) + times(times(b, b), prefix_squares);
    const double variance = times(1 - (a + a), inside) + times(times(a, a), spread);
    const double least = times(times(a, 1 - a), independent);
    const double ratio = times(total, total) / ((variance > least ? variance : least) + floor);

    float statistic = ratio >= MIN_STATISTIC ? (float)ratio : 0;
    for (int member = 0; member < prefix_length; ++member) {
      if (prefix_columns[prefix * prefix_length + member] == column) statistic = LEFT_OUT;
    }
    statistics[prefix * width + place] = statistic;
    const u64 key = key_of(statistic, prefix);
    if (key > best) best = key;
  }
  if (best) atomicMax(split_keys + split, best);
}

// Raises each prefix's key to that of its largest statistic.
extern "C" __global__ void best_of_prefixes(const float* statistics, i64 n_prefixes, i64 n_splits,
                                            const int* starts, u64* prefix_keys) {
  const i64 thread = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  const i64 prefix = thread / SEARCHING_THREADS;
  if (prefix >= n_prefixes) return;
  const i64 first = starts[0];
  const float* own = statistics + prefix * (n_splits - first);
  u64 best = 0;
  for (i64 split = starts[prefix] + thread % SEARCHING_THREADS; split < n_splits - 1;
       split += SEARCHING_THREADS) {
    const u64 key = key_of(own[split - first], split);
    if (key > best) best = key;
  }
  if (best) atomicMax(prefix_keys + prefix, best);
}
