// The floating-point mode in which every rank reduces.

#ifndef TREECOMM_CORE_BASE_FLOAT_MODE_H_
#define TREECOMM_CORE_BASE_FLOAT_MODE_H_

#include <cstdint>

namespace treecomm::internal {

// Keeps subnormals and rounds to nearest within its scope. A library built with
// -ffast-math, or torch.set_flush_denormal, may have told the thread otherwise,
// and this rank's bits would then differ from the others'.
class DefaultFloatMode {
 public:
  DefaultFloatMode() : saved_(Read()) {
    if ((saved_ & kOddModes) != 0) Write(saved_ & ~kOddModes);
  }
  ~DefaultFloatMode() {
    if ((saved_ & kOddModes) != 0) Write(saved_);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kOddModes = 0xe040;  // FZ, RC and DAZ.
  static uint64_t Read() { return __builtin_ia32_stmxcsr(); }
  static void Write(uint64_t mode) {
    __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode));
  }
#elif defined(__aarch64__)
  static constexpr uint64_t kOddModes = 0x1c00000;  // FZ and RMode.
  static uint64_t Read() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void Write(uint64_t mode) {
    asm volatile("msr fpcr, %0" : : "r"(mode) : "memory");
  }
#else
  static constexpr uint64_t kOddModes = 0;
  static uint64_t Read() { return 0; }
  static void Write(uint64_t /*mode*/) {}
#endif

  const uint64_t saved_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_BASE_FLOAT_MODE_H_
