// Fused TreeSHAP: weighted sums of absolute SHAP values, one tile of rows at a time.
// gpusel/_backend/shap_program.py explains the method, the steps and their terms. The CPU twin is
// cpu_shap.py beside it.
//
// Every cell has one writer and every sum a fixed order, so results repeat exactly.

typedef long long i64;

constexpr int POINTS = 3;   // quadrature points in one pass
constexpr int LANES = 256;  // partial sums for each feature, each with a thread of its own
enum Kind { ROOT, DOWN, UP, BOTTOM };

// This mirrors `STEP` in shap_program.py, which describes each field.
struct Step {
  int kind;
  int feature;
  int slot;
  int left_slot;
  int first_side;
  int n_levels;
  float low;
  float threshold;
  float high;
  float left_share;
  float missing_lean;
  float left_value;
  float right_value;
  float left_is_split;
  float right_is_split;
  float known[POINTS];
  float slope[POINTS];
};

// Returns an integer that sorts as `value` does. CuPy compiles with -ftz=true, so comparisons of
// floats take denormals for 0, but their bits still tell them apart.
__device__ int signed_size(float value) {
  const int bits = __float_as_int(value);
  return bits < 0 ? -(bits & 0x7fffffff) : bits;
}

// Returns whether a < b, also where denormals are compared.
__device__ bool is_below(float a, float b) {
  return a < b || (a == b && signed_size(a) < signed_size(b));
}

// Returns how much knowing `cell` changes the probability of going left at the step's split.
template <typename Cell>
__device__ float lean_of(const Step& step, Cell cell, float missing, const unsigned char* sides) {
  float value = (float)cell;
  if (value != value || (value == missing && signed_size(value) == signed_size(missing))) {
    return step.missing_lean;
  }

  if (step.n_levels) {  // a categorical split compares the side of the row's level
    const int level = value >= 0 && value < step.n_levels ? (int)value : step.n_levels;
    value = sides[step.first_side + level];
  }

  const bool has_high = step.high == step.high;  // a NaN bound excludes nothing
  if (is_below(value, step.low) || (has_high && !is_below(value, step.high))) {
    return 0.0f;  // the row fails an earlier split on this feature
  }
  return (is_below(value, step.threshold) ? 1.0f : 0.0f) - step.left_share;
}

// Each thread adds one output's SHAP values of one row to `phi` (used features x tile rows).
// All threads take the same step at once, so branches on its kind never diverge.
template <typename Cell, int MAX_DEPTH>
__device__ void explain_rows(const Cell* table, i64 n_rows, i64 row_stride, i64 column_stride,
                             float missing, const int* features, const Step* steps, i64 n_steps,
                             const unsigned char* sides, float* phi) {
  const i64 row = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n_rows) return;
  const Cell* cells = table + row * row_stride;
  // A slot holds a reach or an expectation for each point, and then the row's lean at its split.
  float stack[2 * MAX_DEPTH][POINTS + 1];

  for (i64 index = 0; index < n_steps; ++index) {
    const Step step = steps[index];
    float* slot = stack[step.slot];
    if (step.kind == ROOT) {
      for (int point = 0; point < POINTS; ++point) slot[point] = step.known[point];
      continue;
    }

    const bool is_up = step.kind == UP;
    const float lean =
        is_up ? slot[POINTS]
              : lean_of(step, cells[features[step.feature] * column_stride], missing, sides);

    if (step.kind == DOWN) {
      slot[POINTS] = lean;
      for (int point = 0; point < POINTS; ++point) {
        const float reach_left = slot[point] * (step.left_share + lean * step.known[point]);
        stack[step.left_slot][point] = step.left_is_split * reach_left + step.left_value;
        stack[step.left_slot + 1][point] =
            step.right_is_split * (slot[point] - reach_left) + step.right_value;
      }
      continue;
    }

    // UP finds its children's expectations on the stack. BOTTOM has its two leaves' values.
    float integral = 0.0f;
    for (int point = 0; point < POINTS; ++point) {
      const float right = is_up ? stack[step.left_slot + 1][point] : step.right_value;
      const float left = is_up ? stack[step.left_slot][point] : step.left_value;
      const float difference = left - right;
      integral += step.slope[point] * slot[point] * difference;
      slot[point] = right + (step.left_share + lean * step.known[point]) * difference;
    }
    phi[step.feature * n_rows + row] += lean * integral;
  }
}

// Defines the kernel explain_rows_<NAME>_<MAX_DEPTH>.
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

// Merges one output's `phi` into the earlier outputs' `magnitude`, and clears it for the next.
// Magnitudes are added up, or with `row_max` the largest is kept.
extern "C" __global__ void join_output(float* phi, float* magnitude, i64 n_cells, i64 row_max) {
  const i64 cell = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (cell >= n_cells) return;

  const float absolute = phi[cell] < 0.0f ? -phi[cell] : phi[cell];
  if (!row_max) {
    magnitude[cell] += absolute;
  } else if (absolute > magnitude[cell]) {
    magnitude[cell] = absolute;
  }
  phi[cell] = 0.0f;
}

// Adds the weighted absolute values of `tile` (used features x rows) to `lanes` (used features x
// LANES), and clears the tile. A lane takes every LANES-th row. `weights` may be null.
extern "C" __global__ void sum_tile(float* tile, i64 n_features, i64 n_rows,
                                    const float* weights, double* lanes) {
  const i64 lane = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (lane >= n_features * LANES) return;

  float* cells = tile + lane / LANES * n_rows;
  double sum = 0.0;
  for (i64 row = lane % LANES; row < n_rows; row += LANES) {
    const float absolute = cells[row] < 0.0f ? -cells[row] : cells[row];
    sum += weights ? absolute * weights[row] : absolute;
    cells[row] = 0.0f;
  }
  lanes[lane] += sum;
}

// Adds up each feature's lanes, in a fixed order.
extern "C" __global__ void sum_lanes(const double* lanes, i64 n_features, double* sums) {
  const i64 feature = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (feature >= n_features) return;
  double sum = 0.0;
  for (int lane = 0; lane < LANES; ++lane) sum += lanes[feature * LANES + lane];
  sums[feature] = sum;
}
