// Fibres: functions with stacks of their own, which take turns with their caller on one thread.
// ucontext starts a fibre. Later switches use _longjmp, as swapcontext makes a system call each time.
#include <setjmp.h>
#include <ucontext.h>

#include <cstddef>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
// Only AddressSanitizer must be told which stack is in use.
static void __sanitizer_start_switch_fiber(void**, const void*, std::size_t) {}
static void __sanitizer_finish_switch_fiber(void*, const void**, std::size_t*) {}
static void __asan_unpoison_memory_region(const void*, std::size_t) {}
#endif

namespace {

class Fibre {
 public:
  // Runs the fibre until it yields. A new fibre starts in `body`, which must never return.
  void resume(void (*body)()) {
    void* fake_stack;
    running = this;
    __sanitizer_start_switch_fiber(&fake_stack, stack(), STACK_BYTES);
    if (!_setjmp(caller)) {
      if (is_started) _longjmp(place, 1);
      start(body);
    }
    __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
    running = nullptr;
  }

  // Goes back to the caller of `resume`.
  void yield() {
    void* fake_stack;
    __sanitizer_start_switch_fiber(&fake_stack, caller_stack, caller_stack_bytes);
    if (!_setjmp(place)) _longjmp(caller, 1);
    __sanitizer_finish_switch_fiber(fake_stack, &caller_stack, &caller_stack_bytes);
  }

  // Makes the next `resume` start afresh.
  void abandon() { is_started = false; }

  static inline Fibre* running;

 private:
  // No power of two, so that the stacks do not compete for the same cache lines.
  static constexpr std::size_t STACK_BYTES = 128 * 1024 + 320;

  char* stack() { return memory ? memory : memory = new char[STACK_BYTES]; }

  // It never returns, so it must leave none of the sanitizer's marks on the caller's stack.
  __attribute__((no_sanitize_address)) void start(void (*body)()) {
    static ucontext_t context;
    static void (*first_call)();
    first_call = body;
    is_started = true;
    __asan_unpoison_memory_region(stack(), STACK_BYTES);
    getcontext(&context);
    context.uc_stack = {stack(), 0, STACK_BYTES};
    void (*enter)() = [] {
      __sanitizer_finish_switch_fiber(nullptr, &caller_stack, &caller_stack_bytes);
      first_call();
    };
    makecontext(&context, enter, 0);
    setcontext(&context);
  }

  static inline jmp_buf caller;
  static inline const void* caller_stack;
  static inline std::size_t caller_stack_bytes;
  jmp_buf place;
  char* memory;
  bool is_started;
};

}  // namespace
