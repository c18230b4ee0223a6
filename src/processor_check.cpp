// A program built for one processor would die of an illegal instruction on an older one. This
// runs before anything else, on the baseline instruction set, and says so in words.

#if defined(__x86_64__) && defined(__AVX__)

#include <unistd.h>

namespace {

__attribute__((constructor(101), target("arch=x86-64"))) void check_processor() {
  __builtin_cpu_init();
  bool supported = __builtin_cpu_supports("avx");
#ifdef __AVX2__
  supported = supported && __builtin_cpu_supports("avx2");
#endif
#ifdef __FMA__
  supported = supported && __builtin_cpu_supports("fma");
#endif
#ifdef __AVX512VL__
  supported = supported && __builtin_cpu_supports("avx512vl");
#endif
#ifdef __AVX512VBMI2__
  supported = supported && __builtin_cpu_supports("avx512vbmi2");
#endif
  if (supported) return;
  static constexpr char text[] =
      "costate: this program was built for vector instructions that this processor lacks. Build "
      "it here, or configure it with -DCOSTATE_NATIVE=OFF.\n";
  [[maybe_unused]] const auto written = write(STDERR_FILENO, text, sizeof text - 1);
  _exit(1);
}

}  // namespace

#endif
