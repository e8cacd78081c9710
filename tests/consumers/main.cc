// A program of another project: two simulated ranks average a loss. It uses
// Abseil itself, and passes Abseil types to and from treecomm.

#include <iostream>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/sim/simulator.h"

namespace {

absl::Status AverageLoss(treecomm::Communicator& comm) {
  absl::StatusOr<treecomm::Tree> mean = treecomm::AllReduce(
      comm, treecomm::Tree::Dict({{"loss", 1.0 + comm.rank()}}),
      {.op = treecomm::ReduceOp::kMean});
  if (!mean.ok()) return mean.status();
  const absl::StatusOr<double> loss = (*mean)["loss"].as<double>();
  if (!loss.ok()) return loss.status();
  if (*loss != 1.5) {
    return absl::InternalError(absl::StrCat("mean loss is ", *loss));
  }
  return absl::OkStatus();
}

}  // namespace

int main() {
  const absl::Status status = treecomm::Simulate(2, AverageLoss);
  std::cout << "AllReduce on 2 ranks: " << status << "\n";
  return status.ok() ? 0 : 1;
}
