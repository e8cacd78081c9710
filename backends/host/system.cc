#include "treecomm/backends/host/system.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <cstddef>
#include <fstream>
#include <thread>

#include "treecomm/core/base/bytes.h"
#include "treecomm/core/base/fingerprint.h"

namespace treecomm::internal {

Cores UsableCores() {
#ifdef __linux__
  if (cpu_set_t set = {}; sched_getaffinity(0, sizeof(set), &set) == 0) {
    const auto* bytes = reinterpret_cast<const std::byte*>(&set);
    int64_t count = CPU_COUNT(&set);
    // A container's quota. Without one, the first word is "max".
    std::ifstream limit("/sys/fs/cgroup/cpu.max");
    if (int64_t quota = 0, period = 0; limit >> quota >> period && period > 0) {
      count = std::min(count, CeilDiv(quota, period));
    }
    return {FingerprintOf({bytes, sizeof(set)}).low, static_cast<int>(count)};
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

absl::Status ForkedError() {
  return absl::AbortedError(
      "this process was forked, and the communicator is its parent's");
}

}  // namespace treecomm::internal
