// Runs one rank's side of an unchecked operation alone, and records what it
// asks of its transport and device.

#ifndef TREECOMM_EXPLAIN_DRY_RUN_H_
#define TREECOMM_EXPLAIN_DRY_RUN_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/explain/options.h"

namespace treecomm::explain {

// A rank's work, in modelled time.
struct Timeline {
  // A batch, and the kernels between it and the one before.
  struct Step {
    absl::Duration kernels;
    absl::Duration batch;
    std::vector<int> peers;  // Sorted. All ranks, for a collective.
  };

  std::vector<Step> steps;
  absl::Duration last_kernels;
};

struct DryRunLog {
  Timeline timeline;
  std::vector<int64_t> received;  // By sender.
  int64_t live_bytes = 0;
  int64_t peak_bytes = 0;
};

// A communicator for `rank` that moves no data, and writes to `log`. `options`
// and `log` must outlive it and its tensors.
absl::StatusOr<Communicator> CreateDryRun(int rank,
                                          const ExplainOptions& options,
                                          DryRunLog& log);

// When the last rank is done, if each batch starts once all its peers are
// there.
absl::StatusOr<absl::Duration> ModelledFinishTime(
    absl::Span<const Timeline> timelines);

}  // namespace treecomm::explain

#endif  // TREECOMM_EXPLAIN_DRY_RUN_H_
