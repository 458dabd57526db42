// Runs a CUDA kernel on the host, one thread after another. That is faithful for gpusel's kernels,
// which use no shared memory, barriers or atomics.
#include <cmath>
#include <cstddef>
#include <cstring>
#include <type_traits>
#include <utility>

#define __global__
#define __device__

inline int __float_as_int(float value) {
  int bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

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
static Dim threadIdx, blockIdx, blockDim, gridDim;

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
void run_thread(void (*kernel)(Args...), void** values, std::index_sequence<At...>) {
  kernel(*static_cast<Args*>(values[At])...);
}

// Backwards, so that a kernel which leans on the order of its threads gives itself away.
template <typename... Args>
void run_grid(void (*kernel)(Args...), unsigned x, unsigned y, unsigned threads, void** values) {
  const Flushing flushing;
  gridDim = {x, y};
  blockDim = {threads, 1};
  for (blockIdx.y = y; blockIdx.y--;)
    for (blockIdx.x = x; blockIdx.x--;)
      for (threadIdx.x = threads; threadIdx.x--;)
        run_thread(kernel, values, std::index_sequence_for<Args...>{});
}

#define HOST_ENTRY(kernel)                                                                  \
  extern "C" const char* signature_##kernel() { return signature_of(kernel); }              \
  extern "C" void launch_##kernel(unsigned x, unsigned y, unsigned threads, void** values) { \
    run_grid(kernel, x, y, threads, values);                                                \
  }
