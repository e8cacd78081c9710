// What backends for host memory need from the operating system and the
// processor.

#ifndef TREECOMM_BACKENDS_HOST_SYSTEM_H_
#define TREECOMM_BACKENDS_HOST_SYSTEM_H_

#include <cstdint>

#include "absl/status/status.h"

namespace treecomm::internal {

// The cores that a thread may run on.
struct Cores {
  uint64_t name;  // Equal for threads of one machine that have the same ones.
  int count;      // Less, if a container's quota allows no more.
};
Cores UsableCores();

// A number that changes in the child of a fork, from the first call on.
int ForkGeneration();
// What such a child gets from its parent's communicator.
absl::Status ForkedError();

// For each turn of a loop that spins.
inline void RelaxCpu() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace treecomm::internal

#endif  // TREECOMM_BACKENDS_HOST_SYSTEM_H_
