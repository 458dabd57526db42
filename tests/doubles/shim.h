// Runs a CUDA kernel on the host, block after block, with shared memory, barriers and integer
// atomics. It has no warp-level functions and no float atomics, so a kernel with one does not build.
//
// Blocks and threads run backwards, so that a kernel which leans on their order gives itself away.
// A block's last thread, its leader, runs on the caller's stack. If it meets no barrier, so do the
// others, one after another. Otherwise each of them is a fibre, which runs from barrier to barrier.
#include <math.h>

#include <cstddef>
#include <cstring>
#include <type_traits>
#include <utility>

#include "fibres.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __syncthreads() wait_at_barrier(__COUNTER__ + 1)

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) int4 { int x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };

inline int __float_as_int(float value) {
  int bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

inline int __popcll(unsigned long long word) { return __builtin_popcountll(word); }

// A volatile product cannot be fused with a sum.
inline double __dmul_rn(double first, double second) {
  const volatile double product = first * second;
  return product;
}

// Threads take turns only at barriers, so plain operations are atomic.
#define ATOMICS(T)                                                                              \
  inline T atomicAdd(T* at, T value) { return std::exchange(*at, *at + value); }                \
  inline T atomicOr(T* at, T value) { return std::exchange(*at, *at | value); }                 \
  inline T atomicMin(T* at, T value) { return std::exchange(*at, value < *at ? value : +*at); } \
  inline T atomicMax(T* at, T value) { return std::exchange(*at, value > *at ? value : +*at); }
ATOMICS(int)
ATOMICS(unsigned)
ATOMICS(unsigned long long)

namespace {

// Takes denormals for 0 while it lives, as CuPy's -ftz=true does.
struct Flushing {
#ifdef __x86_64__
  const unsigned usual = __builtin_ia32_stmxcsr();
  Flushing() { __builtin_ia32_ldmxcsr(usual | 0x8040); }
  ~Flushing() { __builtin_ia32_ldmxcsr(usual); }
#else
  const unsigned usual = __builtin_aarch64_get_fpcr();
  Flushing() { __builtin_aarch64_set_fpcr(usual | 1 << 24); }
  ~Flushing() { __builtin_aarch64_set_fpcr(usual); }
#endif
};

struct Dim { unsigned x, y; };
Dim threadIdx, blockIdx, blockDim, gridDim;

constexpr int MAX_THREADS = 1024;
constexpr int KERNEL_END = 0;  // Barriers are numbered from 1.

void (*run_thread)();  // Calls the kernel with its arguments.
void** argument_values;
long long n_blocks_started;
bool has_met_barrier;  // In this block.
Fibre fibres[MAX_THREADS];
int reached_by_fibre;  // The barrier at which the latest fibre yielded.

struct MissedBarrier {};

void run_threads_for_ever() {
  for (;;) {
    run_thread();
    reached_by_fibre = KERNEL_END;
    Fibre::running->yield();
  }
}

// Runs all threads but the leader up to where the leader is, and checks that they get there.
void catch_up(int barrier) {
  const unsigned leader = blockDim.x - 1;
  if (threadIdx.x != leader) throw MissedBarrier();  // The leader has ended without a barrier.
  while (threadIdx.x--) {
    fibres[threadIdx.x].resume(run_threads_for_ever);
    if (reached_by_fibre != barrier) throw MissedBarrier();
  }
  threadIdx.x = leader;
}

[[maybe_unused]] void wait_at_barrier(int barrier) {
  has_met_barrier = true;
  if (!Fibre::running) return catch_up(barrier);
  reached_by_fibre = barrier;
  Fibre::running->yield();
}

// host_kernels.py makes each __shared__ variable static, and puts this after it.
#define START_AS_GARBAGE(variable)                                              \
  static long long block_of_##variable;                                         \
  if (std::exchange(block_of_##variable, n_blocks_started) != n_blocks_started) \
    std::memset((void*)&variable, 0xa5, sizeof variable);

template <typename T>
constexpr char type_code() {
  if (std::is_pointer_v<T>) return 'P';
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? 'f' : 'd';
  return sizeof(T) == 8 ? 'l' : 'i';
}

template <typename... Args>
const char* signature_of(void (*)(Args...)) {
  static const char codes[] = {type_code<Args>()..., 0};
  return codes;
}

template <typename... Args, std::size_t... At>
void call_with(void (*kernel)(Args...), std::index_sequence<At...>) {
  kernel(*static_cast<Args*>(argument_values[At])...);
}

template <typename... Args>
void call(void (*kernel)(Args...)) {
  call_with(kernel, std::index_sequence_for<Args...>{});
}

void run_block() {
  ++n_blocks_started;
  has_met_barrier = false;
  threadIdx.x = blockDim.x - 1;
  run_thread();
  if (has_met_barrier) return catch_up(KERNEL_END);
  while (threadIdx.x--) run_thread();
}

// Returns whether the threads of each block all met at the same barriers.
bool run_grid(void (*thread)(), unsigned x, unsigned y, unsigned threads, void** values) {
  const Flushing flushing;
  run_thread = thread;
  argument_values = values;
  gridDim = {x, y};
  blockDim = {threads, 1};
  try {
    for (blockIdx.y = y; blockIdx.y--;)
      for (blockIdx.x = x; blockIdx.x--;) run_block();
  } catch (MissedBarrier) {
    for (Fibre& fibre : fibres) fibre.abandon();
    return false;
  }
  return true;
}

}  // namespace

#define HOST_ENTRY(kernel)                                                                  \
  extern "C" const char* signature_##kernel() { return signature_of(kernel); }              \
  extern "C" int launch_##kernel(unsigned x, unsigned y, unsigned threads, void** values) { \
    return run_grid([] { call(kernel); }, x, y, threads, values);                           \
  }
