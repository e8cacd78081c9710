#include "treecomm/core/ops/relocate.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/exec/memory.h"
#include "treecomm/core/plan/packing.h"
#include "treecomm/core/runtime/call.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm {
namespace internal {
namespace {

// Whether some tensor is at `from`. Fails for one that is in neither place.
absl::StatusOr<bool> HasTensorsAt(const Tree& tree, Location from,
                                  Location to) {
  TC_RETURN_IF_ERROR(tree.status());
  bool found = false;
  for (LeafRef ref : IndexOf(tree).tensors) {
    const Location location = TensorAt(tree, ref).location();
    if (location == to) continue;
    if (location != from) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the leaf at ", NameOfLeaf(tree, ref.index), " is on ",
          location.ToString(),
          ", which is neither the host nor the communicator's device"));
    }
    found = true;
  }
  return found;
}

// Packs the device's tensors into one block, and copies that.
absl::StatusOr<Tree> Download(Call& call, Tree tree) {
  std::vector<Tensor*> tensors;
  PackedLayout layout;
  for (LeafRef ref : IndexOf(tree).tensors) {
    Tensor& tensor = TensorAt(tree, ref);
    if (tensor.location().is_host()) continue;
    tensors.push_back(&tensor);
    layout.Count(tensor.num_bytes());
  }
  const int64_t bytes = layout.Finish();
  const std::shared_ptr<std::byte[]> host(new (std::nothrow) std::byte[bytes]);
  if (host == nullptr) {
    return absl::ResourceExhaustedError(
        absl::StrCat("out of host memory for ", bytes, " bytes"));
  }
  TC_ASSIGN_OR_RETURN(const Buffer block, call.Allocate(bytes));
  Tensor flat(TensorAccess::unchecked(), DType::kU8, {bytes}, bytes);
  TensorAccess::Bind(flat, block.get(), call.location(), block);

  Plan plan;
  std::vector<int64_t> offsets;
  for (uint32_t i = 0; i < tensors.size(); ++i) {
    const int64_t size = tensors[i]->num_bytes();
    offsets.push_back(layout.Place(size));
    if (size == 0) continue;
    plan.moves.push_back(
        {{Space::kInput, i, Piece::kWhole, 0, size},
         {Space::kOutput, 0, Piece::kWhole, offsets.back(), size}});
  }
  TC_RETURN_IF_ERROR(
      call.state().executor.Run(call, {{&plan, tensors, {&flat}}}));
  TC_RETURN_IF_ERROR(call.transport().Synchronize(call.info()));
  if (bytes > 0) {
    TC_RETURN_IF_ERROR(
        call.Fatal(call.device().Download(block.get(), host.get(), bytes)));
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    *tensors[i] = TensorAccess::SpecOf(*tensors[i]);
    TensorAccess::Bind(*tensors[i], host.get() + offsets[i], Location::Host(),
                       host);
  }
  return tree;
}

}  // namespace
}  // namespace internal

using internal::Call;
using internal::CommunicatorAccess;
using internal::Operation;

absl::StatusOr<Tree> ToHost(Communicator& comm, const Tree& tree,
                            const ToHostOptions& options, CallSite site) {
  const absl::StatusOr<bool> moves =
      internal::HasTensorsAt(tree, comm.location(), Location::Host());
  if (!moves.ok()) return internal::Annotate("ToHost", moves.status());
  if (!*moves) return tree;
  return internal::RunCall(
      *CommunicatorAccess::state(comm),
      {Operation::kToHost, options.timeout, site},
      [&](Call& call) { return internal::Download(call, tree); });
}

absl::StatusOr<Tree> ToDevice(Communicator& comm, const Tree& tree,
                              CallSite site) {
  const absl::StatusOr<bool> moves =
      internal::HasTensorsAt(tree, Location::Host(), comm.location());
  if (!moves.ok()) return internal::Annotate("ToDevice", moves.status());
  if (!*moves) return tree;
  return internal::RunCall(*CommunicatorAccess::state(comm),
                           {Operation::kToDevice, {}, site},
                           [&](Call& call) { return Upload(call, tree); });
}

}  // namespace treecomm
