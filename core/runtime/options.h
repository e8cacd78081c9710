// The options of a communicator.

#ifndef TREECOMM_CORE_RUNTIME_OPTIONS_H_
#define TREECOMM_CORE_RUNTIME_OPTIONS_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/time/time.h"
#include "treecomm/core/call/trace.h"

namespace treecomm {

// How long one call may wait. Unset means the communicator's timeout, and
// absl::InfiniteDuration() means for ever.
using Timeout = std::optional<absl::Duration>;

struct CommunicatorOptions {
  absl::Duration timeout = absl::Minutes(10);
  // The most that a call uses beside its inputs and results. A call that could
  // need more takes more rounds. At least 4 KiB, and the same on every rank.
  int64_t staging_bytes = int64_t{64} << 20;
  // If set, records every call and its phases.
  std::shared_ptr<Trace> trace = {};
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_RUNTIME_OPTIONS_H_
