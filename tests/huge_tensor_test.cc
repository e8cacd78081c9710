// Moves one tensor of more than 2^31 elements between two ranks, by a
// broadcast, a send and a sum. It needs about 7 GiB.

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "treecomm/backends/world.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/treecomm.h"

namespace treecomm {
namespace {

constexpr int64_t kElements = (int64_t{1} << 31) + 12'345;

// The period is a prime, so an offset that wraps at a power of two shows.
uint8_t ValueAt(int64_t index, int factor) {
  return static_cast<uint8_t>(index % 251 * factor);
}

absl::Status Check(Communicator& comm, const absl::StatusOr<Tree>& result,
                   int factor) {
  TC_RETURN_IF_ERROR(result.status());
  TC_ASSIGN_OR_RETURN(const Tree on_host, ToHost(comm, *result));
  TC_ASSIGN_OR_RETURN(const Tensor tensor, on_host.as<Tensor>());
  if (tensor.dtype() != DType::kU8 || tensor.num_elements() != kElements) {
    return absl::InternalError(absl::StrCat("got ", tensor.ToString()));
  }
  const auto* values = static_cast<const uint8_t*>(tensor.data());
  for (int64_t i = 0; i < kElements; ++i) {
    if (values[i] != ValueAt(i, factor)) {
      return absl::InternalError(absl::StrCat("element ", i, " is wrong"));
    }
  }
  return absl::OkStatus();
}

absl::Status RunRank(Communicator& comm) {
  Tree tree;
  if (comm.rank() == 0) {
    TC_ASSIGN_OR_RETURN(const Tensor tensor,
                        Tensor::Zeros(DType::kU8, {kElements}));
    auto* values = static_cast<uint8_t*>(tensor.mutable_data());
    for (int64_t i = 0; i < kElements; ++i) values[i] = ValueAt(i, 1);
    tree = tensor;
  }
  TC_ASSIGN_OR_RETURN(tree, Broadcast(comm, tree));
  TC_RETURN_IF_ERROR(Check(comm, tree, 1));
  TC_RETURN_IF_ERROR(comm.rank() == 1 ? Send(comm, tree, 0)
                                      : Check(comm, Recv(comm, 1), 1));
  return Check(comm, AllReduce(comm, tree, {.out = &tree}), 2);
}

absl::Status Main() {
  TC_ASSIGN_OR_RETURN(const std::unique_ptr<World> world, OpenWorld());
  return world->Run(RunRank, {.ranks = 2});
}

}  // namespace
}  // namespace treecomm

int main() {
  const absl::Status status = treecomm::Main();
  std::cout << status << std::endl;
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
