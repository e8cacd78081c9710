#include "treecomm/core/exec/memory.h"

#include <cstdint>
#include <cstring>
#include <iterator>
#include <memory>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/exec/box_view.h"
#include "treecomm/core/plan/packing.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

bool IsSpec(const Tensor& tensor) {
  return tensor.location().kind == Location::Kind::kNowhere;
}

struct Block {
  Buffer memory;
  int64_t bytes;
};

// Bit d stands for the DType of number d.
constexpr uint32_t kAllDTypes = ~0U;

bool IsAmong(DType dtype, uint32_t dtypes) {
  return (dtypes >> static_cast<int>(dtype) & 1) != 0;
}

// Calls `visit` with the dtypes of each block that the tree's specs need.
template <typename Visit>
absl::Status ForEachBlock(CallContext& call, const Tree& tree, Visit visit) {
  if (!call.topology().traits.one_dtype_per_block) return visit(kAllDTypes);
  for (uint32_t left = DTypesOf(tree); left != 0; left &= left - 1) {
    TC_RETURN_IF_ERROR(visit(left & -left));
  }
  return absl::OkStatus();
}

// Gives the specs of those dtypes one block.
[[gnu::flatten]] absl::StatusOr<Block> BindSpecs(CallContext& call, Tree& tree,
                                                 uint32_t dtypes) {
  const auto is_wanted = [&](const Tensor& tensor) {
    return IsSpec(tensor) && IsAmong(tensor.dtype(), dtypes);
  };
  Leaf* const leaves = TreeAccess::leaves(tree).data();
  const absl::Span<const LeafRef> tensors = IndexOf(tree).tensors;
  BlockLayout layout(call.topology().traits.direct_bytes);
  for (LeafRef ref : tensors) {
    const Tensor& tensor = TensorAt(leaves, ref);
    if (is_wanted(tensor)) layout.Count(tensor.num_bytes());
  }
  const int64_t bytes = layout.Finish();
  TC_ASSIGN_OR_RETURN(Buffer block, call.Allocate(bytes));
  const std::shared_ptr<const void> owner = block;
  const Location location = call.location();
  for (LeafRef ref : tensors) {
    auto& tensor = const_cast<Tensor&>(TensorAt(leaves, ref));
    if (!is_wanted(tensor)) continue;
    TensorAccess::Bind(tensor, block.get() + layout.Place(tensor.num_bytes()),
                       location, owner);
  }
  return Block{std::move(block), bytes};
}

}  // namespace

uint32_t DTypesOf(const Tree& tree) {
  uint32_t dtypes = 0;
  for (LeafRef ref : IndexOf(tree).tensors) {
    dtypes |= 1U << static_cast<int>(ref.type.dtype);
  }
  return dtypes;
}

absl::Status AllocateSpecs(CallContext& call, Tree& tree) {
  return ForEachBlock(call, tree, [&](uint32_t dtypes) {
    return BindSpecs(call, tree, dtypes).status();
  });
}

absl::StatusOr<Tree> Upload(CallContext& call, Tree tree) {
  if (call.location().is_host()) return tree;
  std::vector<std::pair<Tensor, const Tensor*>> copies;
  for (LeafRef ref : IndexOf(tree).tensors) {
    Tensor& tensor = TensorAt(tree, ref);
    if (!tensor.location().is_host()) continue;
    copies.emplace_back(std::exchange(tensor, TensorAccess::SpecOf(tensor)),
                        &tensor);
  }
  if (copies.empty()) return tree;
  const auto upload = [&](uint32_t dtypes) -> absl::Status {
    TC_ASSIGN_OR_RETURN(const Block block, BindSpecs(call, tree, dtypes));
    CopyBatch batch;
    for (const auto& [from, to] : copies) {
      if (!IsAmong(from.dtype(), dtypes)) continue;
      BoxView(from, nullptr)
          .Pack(0, from.num_bytes(), TensorAccess::data(*to), batch);
    }
    if (batch.empty()) return absl::OkStatus();
    const CallContext::Phase phase(call, "upload");
    return call.Fatal(
        call.device().Upload(batch, block.memory.get(), block.bytes));
  };
  TC_RETURN_IF_ERROR(ForEachBlock(call, tree, upload));
  return tree;
}

absl::StatusOr<Buffer> UploadBytes(CallContext& call, ByteSpan bytes) {
  TC_ASSIGN_OR_RETURN(Buffer block, call.Allocate(std::ssize(bytes)));
  if (bytes.empty()) return block;
  const CallContext::Phase phase(call, "unpack");
  if (call.location().is_host()) {
    std::memcpy(block.get(), bytes.data(), bytes.size());
    return block;
  }
  CopyBatch batch;
  batch.Add(bytes.data(), block.get(), std::ssize(bytes));
  TC_RETURN_IF_ERROR(
      call.Fatal(call.device().Upload(batch, block.get(), std::ssize(bytes))));
  return block;
}

}  // namespace treecomm::internal
