#include "treecomm/bench/workloads/workload.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"

namespace treecomm::bench {

absl::StatusOr<std::vector<Workload>> FindWorkloads(
    absl::Span<const std::string> names) {
  std::vector<Workload> all;
  for (auto* list : {BroadcastWorkloads, MeanWorkloads, GatherWorkloads,
                     RedistributeWorkloads}) {
    for (const Workload& workload : list()) all.push_back(workload);
  }
  std::vector<Workload> found;
  for (const std::string& name : names) {
    const auto match = std::ranges::find(all, name, &Workload::name);
    if (match != all.end()) {
      found.push_back(*match);
    } else if (name == "all") {
      found.insert(found.end(), all.begin(), all.end());
    } else {
      std::string message = absl::StrCat("no workload '", name, "'; give all");
      for (const Workload& one : all) absl::StrAppend(&message, ", ", one.name);
      return absl::InvalidArgumentError(message);
    }
  }
  return found;
}

}  // namespace treecomm::bench
