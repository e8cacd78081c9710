// The options of an NcclStandIn, and what it counts for each GPU.

#ifndef TREECOMM_BACKENDS_NCCL_STAND_IN_OPTIONS_H_
#define TREECOMM_BACKENDS_NCCL_STAND_IN_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace treecomm {

struct NcclStandInOptions {
  enum class Schedule : uint8_t {
    kRandom,  // Any call may let some work run.
    kLazy,    // Work runs only while the host waits for the GPU.
    kEager,   // Work runs as soon as it can.
  };

  int gpus = 8;
  int64_t memory_bytes = int64_t{4} << 30;  // Of each.
  Schedule schedule = Schedule::kRandom;
  // Fixes the stand-in's choices, but not how the threads interleave.
  uint64_t seed = 0;
  // Whether waiting for a rank that has gone is an error, as over a network, or
  // lasts until the deadline, as over NVLink.
  bool notices_dead_peers = true;
  // As in NcclSystem. Zero means that it is not installed.
  int driver_version = 13000;
  int nccl_version = 22809;
  // How long the backend waits for a teardown that a live graph holds up.
  absl::Duration close_patience = absl::Seconds(10);
};

struct NcclStandInCounters {
  int64_t host_waits = 0;   // For the GPU.
  int64_t allocations = 0;  // Of device or pinned memory, and of events.
  int64_t unfinished = 0;   // What is on its streams now.
  // Trims of a pool that may have kept freed memory, since the host had not
  // synchronized with the free.
  int64_t early_trims = 0;
  // By the vendor's name, as in "cudaLaunchKernel".
  std::map<std::string, int64_t, std::less<>> calls;
  // The latest NVTX ranges, as in "AllReduce/pack".
  std::vector<std::string> ranges;
};

}  // namespace treecomm

#endif  // TREECOMM_BACKENDS_NCCL_STAND_IN_OPTIONS_H_
