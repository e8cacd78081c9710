#include "treecomm/backends/host/system.h"

#include <pthread.h>
#include <sched.h>

#include <cstddef>
#include <thread>

#include "treecomm/core/base/fingerprint.h"

namespace treecomm::internal {

Cores UsableCores() {
#ifdef __linux__
  if (cpu_set_t set = {}; sched_getaffinity(0, sizeof(set), &set) == 0) {
    const auto* bytes = reinterpret_cast<const std::byte*>(&set);
    return {FingerprintOf({bytes, sizeof(set)}).low, CPU_COUNT(&set)};
  }
#endif
  return {0, static_cast<int>(std::thread::hardware_concurrency())};
}

int ForkGeneration() {
  static int generation = 0;
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation;
}

}  // namespace treecomm::internal
