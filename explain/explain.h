// Says what a Reshard would cost, without moving data.
//
//   absl::StatusOr<Explanation> plan = Explain(
//       *Tensor::Spec(DType::kBF16, {4096, 4096}), *ParseLayout("8:S0"),
//       *ParseLayout("8:S1"));
//   std::cout << Report(*plan);  // report.h
//
// It calls Reshard itself for one rank after another, on a device with no
// memory and a transport that only records what it is given. The result is a
// plain value that refers to none of the arguments. Any thread may call it.

#ifndef TREECOMM_EXPLAIN_EXPLAIN_H_
#define TREECOMM_EXPLAIN_EXPLAIN_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "treecomm/core/layout/layouts.h"
#include "treecomm/core/runtime/stats.h"
#include "treecomm/core/tree/tree.h"
#include "treecomm/explain/options.h"

namespace treecomm::explain {

// The cost of a call with declared shapes and contiguous inputs. The agreement
// is not counted.
struct Explanation {
  // The tensors that move between one pair of layouts.
  struct Group {
    Layout src;
    Layout dst;
    std::string first;  // Its path, dtype and shape.
    int64_t tensors = 0;
    int64_t bytes = 0;  // Of the whole tensors.
  };

  struct Rank {
    int64_t peak_bytes() const {
      return source_bytes + result_bytes + staging_bytes;
    }

    Stats stats;
    // No plan can have it receive less: what it needs and does not hold. A
    // Partial source holds nothing, and a Partial destination needs nothing.
    int64_t lower_bound = 0;
    int64_t source_bytes = 0;
    // Without results that share their input's memory.
    int64_t result_bytes = 0;
    int64_t staging_bytes = 0;
  };

  // The most that one rank takes part in.
  int64_t rounds() const;

  ExplainOptions options;  // With `ranks` filled in.
  std::vector<Group> groups;
  std::vector<Rank> ranks;
  // Bytes by sender, and then by receiver. A broadcast counts for each
  // receiver.
  std::vector<std::vector<int64_t>> traffic;
  // Until the last rank is done, by `options.cost_model`.
  absl::Duration modelled_time;
};

// `global` has the whole tensors, or a Tensor::Spec of each. Leaves that lack a
// layout on either side stay where they are, and are left out.
absl::StatusOr<Explanation> Explain(const Tree& global, const Layouts& src,
                                    const Layouts& dst,
                                    const ExplainOptions& options = {});

}  // namespace treecomm::explain

#endif  // TREECOMM_EXPLAIN_EXPLAIN_H_
