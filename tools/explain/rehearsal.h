// Runs one rank's side of an unchecked operation alone, and takes notes of what
// it asks of its transport and device.

#ifndef TREECOMM_TOOLS_EXPLAIN_REHEARSAL_H_
#define TREECOMM_TOOLS_EXPLAIN_REHEARSAL_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/tools/explain/explain.h"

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

struct Notes {
  Timeline timeline;
  std::vector<int64_t> received;  // By sender.
  int64_t live_bytes = 0;
  int64_t peak_bytes = 0;
};

// `options` and `notes` must outlive the communicator and its tensors.
absl::StatusOr<Communicator> Rehearse(int rank, const ExplainOptions& options,
                                      Notes& notes);

// When the last rank is done, if each batch starts once all its peers are
// there.
absl::StatusOr<absl::Duration> PlayTogether(
    absl::Span<const Timeline> timelines);

}  // namespace treecomm::explain

#endif  // TREECOMM_TOOLS_EXPLAIN_REHEARSAL_H_
