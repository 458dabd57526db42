// Fused TreeSHAP: weighted sums of absolute SHAP values, one tile of rows at a time.
// gpusel/_backend/shap_program.py explains the steps; the CPU twin is cpu_shap.py beside it.
//
// Every cell has one writer and every sum a fixed order, so results repeat exactly.

typedef long long i64;

constexpr int POINTS = 3;
constexpr int LANES = 256;
enum Kind { ROOT, DOWN, UP, BOTTOM };

struct Step {
  int kind, feature, slot, children, first_side, n_levels;
  float low, threshold, high, left_share, missing_lean;
  float left_value, right_value, left_is_split, right_is_split;
  float known[POINTS], slope[POINTS];
};

// CuPy compiles with -ftz=true, so comparisons take denormals for 0. Their bits still tell.
__device__ int signed_size(float value) {
  const int bits = __float_as_int(value);
  return bits < 0 ? -(bits & 0x7fffffff) : bits;
}

__device__ bool is_below(float a, float b) {
  return a < b || (a == b && signed_size(a) < signed_size(b));
}

template <typename Cell>
__device__ float lean_of(const Step& step, Cell cell, float missing, const unsigned char* sides) {
  float value = (float)cell;
  if (value != value || (value == missing && signed_size(value) == signed_size(missing)))
    return step.missing_lean;
  if (step.n_levels) {
    const int level = value >= 0 && value < step.n_levels ? (int)value : step.n_levels;
    value = sides[step.first_side + level];
  }
  const bool has_high = step.high == step.high;
  if (is_below(value, step.low) || (has_high && !is_below(value, step.high))) return 0.0f;
  return (is_below(value, step.threshold) ? 1.0f : 0.0f) - step.left_share;
}

// One thread adds one output's SHAP values of one row to `phi` (used features x tile rows).
// All threads take the same step at once, so branches on its kind never diverge.
template <typename Cell, int MAX_DEPTH>
__device__ void explain_rows(const Cell* table, i64 n_rows, i64 row_stride, i64 column_stride,
                             float missing, const int* features, const Step* steps, i64 n_steps,
                             const unsigned char* sides, float* phi) {
  const i64 row = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n_rows) return;
  const Cell* cells = table + row * row_stride;
  float stack[2 * MAX_DEPTH][POINTS + 1];

  for (i64 index = 0; index < n_steps; ++index) {
    const Step step = steps[index];
    float* own = stack[step.slot];
    if (step.kind == ROOT) {
      for (int q = 0; q < POINTS; ++q) own[q] = step.known[q];
      continue;
    }
    const float lean =
        step.kind == UP
            ? own[POINTS]
            : lean_of(step, cells[features[step.feature] * column_stride], missing, sides);
    if (step.kind == DOWN) {
      own[POINTS] = lean;
      for (int q = 0; q < POINTS; ++q) {
        const float reach_left = own[q] * (step.left_share + lean * step.known[q]);
        stack[step.children][q] = step.left_is_split * reach_left + step.left_value;
        stack[step.children + 1][q] =
            step.right_is_split * (own[q] - reach_left) + step.right_value;
      }
      continue;
    }
    float effect = 0.0f;
    for (int q = 0; q < POINTS; ++q) {
      const float right = step.kind == UP ? stack[step.children + 1][q] : step.right_value;
      const float gap = (step.kind == UP ? stack[step.children][q] : step.left_value) - right;
      effect += step.slope[q] * own[q] * gap;
      own[q] = right + (step.left_share + lean * step.known[q]) * gap;
    }
    phi[step.feature * n_rows + row] += lean * effect;
  }
}

#define EXPORT(NAME, Cell, MAX_DEPTH)                                                            \
  extern "C" __global__ void explain_rows_##NAME##_##MAX_DEPTH(                                  \
      const Cell* table, i64 n_rows, i64 row_stride, i64 column_stride, float missing,           \
      const int* features, const Step* steps, i64 n_steps, const unsigned char* sides,           \
      float* phi) {                                                                              \
    explain_rows<Cell, MAX_DEPTH>(table, n_rows, row_stride, column_stride, missing, features,   \
                                  steps, n_steps, sides, phi);                                   \
  }

// The driver reserves a stack for every resident thread, so shallow trees get a small one.
EXPORT(uint8, unsigned char, 12)
EXPORT(uint8, unsigned char, 64)
EXPORT(float32, float, 12)
EXPORT(float32, float, 64)

// Joins one output's `phi` to the earlier outputs' `magnitude`, and clears it for the next.
extern "C" __global__ void join_output(float* phi, float* magnitude, i64 n_cells, i64 row_max) {
  const i64 cell = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (cell >= n_cells) return;
  const float size = phi[cell] < 0.0f ? -phi[cell] : phi[cell];
  if (!row_max) magnitude[cell] += size;
  else if (size > magnitude[cell]) magnitude[cell] = size;
  phi[cell] = 0.0f;
}

// Adds a tile to `lanes` (used features x LANES) and clears it. `weights` may be null.
extern "C" __global__ void sum_tile(float* tile, i64 n_features, i64 n_rows,
                                    const float* weights, double* lanes) {
  const i64 lane = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (lane >= n_features * LANES) return;
  float* cells = tile + lane / LANES * n_rows;
  double sum = 0.0;
  for (i64 row = lane % LANES; row < n_rows; row += LANES) {
    const float size = cells[row] < 0.0f ? -cells[row] : cells[row];
    sum += weights ? size * weights[row] : size;
    cells[row] = 0.0f;
  }
  lanes[lane] += sum;
}

extern "C" __global__ void sum_lanes(const double* lanes, i64 n_features, double* sums) {
  const i64 feature = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (feature >= n_features) return;
  double sum = 0.0;
  for (int lane = 0; lane < LANES; ++lane) sum += lanes[feature * LANES + lane];
  sums[feature] = sum;
}
