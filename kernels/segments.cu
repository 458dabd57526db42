// Finds points that lie on the segment between two others. The CPU twin is
// gpusel/_backend/cpu_segments.py, and `Backend.segment_ends` gives the contract.
//
// Points are columns x rows. Each probe has a thread for each lane.

typedef long long i64;
typedef unsigned long long u64;

constexpr double MIN_LENGTH = 8;
constexpr double MAX_MEAN_SQUARE = 0.5;

// The differences of the points from one probe.
struct Offsets {
  const double* points;
  i64 n_columns;
  i64 n_rows;
  const double* tolerances;
  i64 probe;

  __device__ double raw(i64 column, i64 row) const {
    return points[column * n_rows + row] - points[column * n_rows + probe];
  }

  __device__ double at(i64 column, i64 row) const { return raw(column, row) / tolerances[column]; }

  // Whether the probe lies between two rows, within the tolerances.
  __device__ bool lies_between(i64 near, i64 far) const {
    double squared_length = 0;
    double projection = 0;
    i64 n_moving = 0;
    for (i64 column = 0; column < n_columns; ++column) {
      const double step = at(column, far) - at(column, near);
      squared_length += step * step;
      projection -= step * at(column, near);
      n_moving += step * step >= MIN_LENGTH * MIN_LENGTH;
    }
    const double share = projection / squared_length;
    const double margin = MIN_LENGTH * MIN_LENGTH / squared_length;
    const bool is_inside = share > 0 && share < 1 && (1 - share) * (1 - share) >= margin;
    if (n_moving < 2 || !is_inside) return false;

    double misfit = 0;
    for (i64 column = 0; column < n_columns; ++column) {
      const double error = (1 - share) * at(column, near) + share * at(column, far);
      misfit += error * error;
    }
    return misfit <= MAX_MEAN_SQUARE * n_columns;
  }
};

// `probes` holds each probe's row, and the first and the stop of the rows that it is compared
// with. `ends` comes as zeros, and gets one more than each end: the far one in the high half.
extern "C" __global__ void segment_ends(const double* points, i64 n_columns, i64 n_rows,
                                        const double* tolerances, const double* spreads,
                                        const int* probes, i64 n_probes, i64 n_lanes, u64* ends) {
  const i64 thread = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  const i64 place = thread / n_lanes;
  if (place >= n_probes) return;
  const Offsets offsets = {points, n_columns, n_rows, tolerances, probes[3 * place]};
  const i64 first = probes[3 * place + 1];
  const i64 stop = probes[3 * place + 2];

  i64 near = -1;
  double least_distance = 1e300;
  for (i64 row = first + thread % n_lanes; row < stop; row += n_lanes) {
    double distance = 0;
    double squared_length = 0;
    for (i64 column = 0; column < n_columns; ++column) {
      const double in_spreads = offsets.raw(column, row) / spreads[column];
      distance += in_spreads * in_spreads;
      squared_length += offsets.at(column, row) * offsets.at(column, row);
    }
    if (distance < least_distance && squared_length >= MIN_LENGTH * MIN_LENGTH) {
      least_distance = distance;
      near = row;
    }
  }
  if (near < 0) return;

  // The first two columns rule out nearly every row, by the area of its triangle.
  const double near_x = offsets.raw(0, near);
  const double near_y = offsets.raw(1, near);
  const double slack = 2 * MAX_MEAN_SQUARE * n_columns;
  const double slack_x = slack * tolerances[1] * tolerances[1];
  const double slack_y = slack * tolerances[0] * tolerances[0];
  for (i64 far = stop - 1; far >= first; --far) {
    const double far_x = offsets.raw(0, far);
    const double far_y = offsets.raw(1, far);
    const double area = near_x * far_y - near_y * far_x;
    const double step_x = far_x - near_x;
    const double step_y = far_y - near_y;
    const bool is_flat = area * area <= slack_x * step_x * step_x + slack_y * step_y * step_y;
    if (is_flat && offsets.lies_between(near, far)) {
      atomicMax(ends + place, (u64)(far + 1) << 32 | (u64)(near + 1));
      return;
    }
  }
}
