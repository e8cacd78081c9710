#include "treecomm/core/runtime/results.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/exec/memory.h"
#include "treecomm/core/exec/result_layout.h"
#include "treecomm/core/plan/packing.h"
#include "treecomm/core/tree/structure_decoding.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

// Where the tensors of one structure lie in a payload, for its latest shapes.
struct PayloadLayout {
  static absl::StatusOr<PayloadLayout> Of(const IncomingSlot& slot) {
    TC_ASSIGN_OR_RETURN(Schema schema, slot.DecodeSchema());
    const absl::Span<const LeafRef> tensors = IndexOf(schema).tensors;
    PackedLayout layout;
    for (LeafRef ref : tensors) layout.Count(TensorAt(schema, ref).num_bytes());
    const int64_t bytes = layout.Finish();
    std::vector<int64_t> offsets;
    offsets.reserve(tensors.size());
    for (LeafRef ref : tensors) {
      offsets.push_back(layout.Place(TensorAt(schema, ref).num_bytes()));
    }
    // The cache would keep their text alive.
    for (LeafRef ref : IndexOf(schema).values) {
      TreeAccess::leaves(schema)[ref.index] = Leaf();
    }
    return PayloadLayout{std::string(AsText(slot.parts[Part::kShapes].bytes())),
                         bytes, ResultLayout(std::move(schema), offsets)};
  }

  int64_t Footprint() const { return result.Footprint(); }

  std::string shapes;
  int64_t bytes;
  ResultLayout result;
};

}  // namespace

absl::StatusOr<Tree> Unpack(Call& call, const IncomingSlot& slot, bool copy) {
  const Part& structure = slot.parts[Part::kStructure];
  if (structure.entry == nullptr) return call.Fatal(Malformed("slot"));
  const auto make = [&] { return PayloadLayout::Of(slot); };
  TC_ASSIGN_OR_RETURN(
      PayloadLayout * layout,
      call.Fatal(call.Cached<PayloadLayout>(structure.key, make)));
  if (layout->shapes != AsText(slot.parts[Part::kShapes].bytes())) {
    TC_ASSIGN_OR_RETURN(*layout, call.Fatal(make()));
  }
  if (layout->bytes != slot.header.payload_bytes) {
    return call.Fatal(Malformed("payload"));
  }
  Buffer block(Buffer(), const_cast<std::byte*>(slot.payload_data));
  const bool whole = copy && !NeedsSeveralBlocks(call, layout->result.schema());
  if (whole) {
    TC_ASSIGN_OR_RETURN(block, UploadBytes(call, slot.payload()));
  }
  Tree tree =
      layout->result.Fill(block, whole ? call.location() : Location::Host());
  TC_RETURN_IF_ERROR(
      call.Fatal(DecodeValues(slot.parts[Part::kValues].bytes(), tree)));
  if (copy && !whole) return Upload(call, std::move(tree));
  return tree;
}

absl::Status AddReceivedResult(Call& call, const IncomingSlot& slot) {
  if (slot.header.has(Header::kHasPayload)) {
    TC_ASSIGN_OR_RETURN(Tree tree, Unpack(call, slot));
    call.work().AddAllocatedResult(std::move(tree));
  } else {
    TC_ASSIGN_OR_RETURN(Schema schema, call.Fatal(slot.DecodeSchema()));
    call.work().AddResult(std::move(schema));
  }
  return absl::OkStatus();
}

absl::Status AddInputAsResult(Call& call, bool copy) {
  const EncodedTree& input = call.input();
  Work& work = call.work();
  if (!input.all_on_device()) {
    TC_ASSIGN_OR_RETURN(const Tree* uploaded,
                        work.OnDevice(call, input.tree()));
    // Uploading has copied the host's tensors already.
    work.AddLocalResult(*uploaded, copy && !input.all_on_host());
  } else if (input.all_contiguous() && !copy && !work.has_outs()) {
    work.AddAllocatedResult(input.tree());
  } else {
    work.AddLocalResult(input.tree(), copy);
  }
  return absl::OkStatus();
}

}  // namespace treecomm::internal
