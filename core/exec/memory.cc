#include "treecomm/core/exec/memory.h"

#include <cstdint>
#include <cstring>
#include <iterator>
#include <memory>
#include <utility>

#include "absl/container/fixed_array.h"
#include "absl/container/flat_hash_map.h"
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

// A block, with the tensors that were just placed in it.
struct Block {
  Buffer memory;
  int64_t bytes;
  absl::Span<Tensor* const> tensors;
};

// Bit d stands for the DType of number d.
constexpr uint32_t kAllDTypes = ~0U;

bool IsAmong(DType dtype, uint32_t dtypes) {
  return (dtypes >> static_cast<int>(dtype) & 1) != 0;
}

// Calls `visit` with each set of dtypes whose tensors may share blocks.
template <typename Visit>
absl::Status ForEachDTypeSet(CallContext& call, const Tree& tree, Visit visit) {
  if (!call.topology().traits.one_dtype_per_block) return visit(kAllDTypes);
  for (uint32_t left = DTypesOf(tree); left != 0; left &= left - 1) {
    TC_RETURN_IF_ERROR(visit(left & -left));
  }
  return absl::OkStatus();
}

// Gives the specs of those dtypes memory, and calls `visit` with each Block.
template <typename Visit>
[[gnu::flatten]] absl::Status BindSpecs(CallContext& call, Tree& tree,
                                        uint32_t dtypes, Visit visit) {
  const TransportTraits& traits = call.topology().traits;
  const Location location = call.location();
  Leaf* const leaves = TreeAccess::leaves(tree).data();
  const auto for_each_spec = [&](auto take) {
    for (LeafRef ref : IndexOf(tree).tensors) {
      auto& tensor = const_cast<Tensor&>(TensorAt(leaves, ref));
      if (IsSpec(tensor) && IsAmong(tensor.dtype(), dtypes)) take(tensor);
    }
  };

  // A counting sort into the order of packing.
  uint32_t next[kNumPackClasses] = {};
  for_each_spec([&](Tensor& tensor) {
    if (tensor.num_bytes() == 0)
      return TensorAccess::Bind(tensor, nullptr, location, nullptr);
    ++next[PackClass(tensor.num_bytes(), traits.direct_bytes)];
  });
  uint32_t count = 0;
  for (uint32_t& start : next) count += std::exchange(start, count);
  absl::FixedArray<Tensor*, 128> order(count);
  for_each_spec([&](Tensor& tensor) {
    order[next[PackClass(tensor.num_bytes(), traits.direct_bytes)]++] = &tensor;
  });

  const auto start_of = [&](int64_t end, int64_t bytes) {
    return bytes < traits.direct_bytes ? end : AlignUp(end, kLargeAlignment);
  };
  const auto bind = [&](absl::Span<Tensor* const> tensors,
                        int64_t bytes) -> absl::Status {
    TC_ASSIGN_OR_RETURN(Buffer block, call.Allocate(bytes));
    const std::shared_ptr<const void> owner = block;
    int64_t end = 0;
    for (Tensor* tensor : tensors) {
      const int64_t start = start_of(end, tensor->num_bytes());
      TensorAccess::Bind(*tensor, block.get() + start, location, owner);
      end = start + tensor->num_bytes();
    }
    return visit(Block{std::move(block), bytes, tensors});
  };
  BlockCutter cutter;
  uint32_t first = 0;
  int64_t end = 0;
  for (uint32_t i = 0; i < count; ++i) {
    const int64_t bytes = order[i]->num_bytes();
    if (cutter.StartsBlock(bytes)) [[unlikely]] {
      TC_RETURN_IF_ERROR(bind({&order[first], i - first}, end));
      first = i;
      end = 0;
    }
    end = start_of(end, bytes) + bytes;
  }
  return count > 0 ? bind({&order[first], count - first}, end)
                   : absl::OkStatus();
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
  return ForEachDTypeSet(call, tree, [&](uint32_t dtypes) {
    return BindSpecs(call, tree, dtypes,
                     [](const Block&) { return absl::OkStatus(); });
  });
}

absl::StatusOr<Tree> Upload(CallContext& call, Tree tree) {
  if (call.location().is_host()) return tree;
  absl::flat_hash_map<const Tensor*, Tensor> sources;
  for (LeafRef ref : IndexOf(tree).tensors) {
    Tensor& tensor = TensorAt(tree, ref);
    if (!tensor.location().is_host()) continue;
    sources[&tensor] = std::exchange(tensor, TensorAccess::SpecOf(tensor));
  }
  if (sources.empty()) return tree;
  const auto upload = [&](const Block& block) {
    CopyBatch batch;
    for (const Tensor* to : block.tensors) {
      if (const auto from = sources.find(to); from != sources.end()) {
        BoxView(from->second, nullptr)
            .Pack(0, to->num_bytes(), TensorAccess::data(*to), batch);
      }
    }
    const CallContext::Phase phase(call, "upload");
    return call.Fatal(
        call.device().Upload(batch, block.memory.get(), block.bytes));
  };
  TC_RETURN_IF_ERROR(ForEachDTypeSet(call, tree, [&](uint32_t dtypes) {
    return BindSpecs(call, tree, dtypes, upload);
  }));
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
