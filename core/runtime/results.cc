#include "treecomm/core/runtime/results.h"

#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/plan/packing.h"
#include "treecomm/core/runtime/piece_view.h"
#include "treecomm/core/runtime/stencil.h"
#include "treecomm/core/tree/structure_codec.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

// The specs of a schema, laid out in one block.
class Specs {
 public:
  Specs(Schema& schema, int64_t direct_bytes)
      : leaves_(TreeAccess::leaves(schema).data()),
        tensors_(IndexOf(schema).tensors) {
    BlockLayout layout(direct_bytes);
    for (LeafRef ref : tensors_) {
      const Tensor& tensor = TensorAt(leaves_, ref);
      if (IsSpec(tensor)) layout.Count(tensor.num_bytes());
    }
    bytes_ = layout.Finish();
    layout_ = layout;
  }

  int64_t bytes() const { return bytes_; }

  [[gnu::flatten]] void Bind(std::byte* block, Location location,
                             const std::shared_ptr<const void>& owner) const {
    BlockLayout layout = layout_;
    const Leaf* const leaves = leaves_;
    for (LeafRef ref : tensors_) {
      auto& tensor = const_cast<Tensor&>(TensorAt(leaves, ref));
      if (!IsSpec(tensor)) continue;
      TensorAccess::Bind(tensor, block + layout.Place(tensor.num_bytes()),
                         location, owner);
    }
  }

  absl::StatusOr<Buffer> BindToNewBlock(Call& call) {
    absl::StatusOr<Buffer> block = call.Allocate(bytes_);
    if (block.ok()) Bind(block->get(), call.location(), *block);
    return block;
  }

 private:
  static bool IsSpec(const Tensor& tensor) {
    return tensor.location().kind == Location::Kind::kNowhere;
  }

  Leaf* leaves_;
  absl::Span<const LeafRef> tensors_;
  BlockLayout layout_;
  int64_t bytes_;
};

// Between trees that match as an `out` does.
absl::Status CopyTensors(Call& call, const Tree& from, const Tree& to) {
  std::vector<const Tensor*> inputs;
  std::vector<const Tensor*> outputs;
  AppendTensors(from, inputs);
  AppendTensors(to, outputs);
  Plan plan;
  for (uint32_t i = 0; i < inputs.size(); ++i) {
    const int64_t bytes = inputs[i]->num_bytes();
    if (bytes == 0 || inputs[i]->data() == outputs[i]->data()) continue;
    plan.moves.push_back({{Space::kInput, i, Piece::kWhole, 0, bytes},
                          {Space::kOutput, i, Piece::kWhole, 0, bytes}});
  }
  return call.context().executor.Run(call, plan, {inputs, outputs});
}

absl::Status CopyPayload(Call& call, ByteSpan payload, std::byte* block) {
  if (payload.empty()) return absl::OkStatus();
  const Call::Phase phase(call, "unpack");
  if (call.location().is_host()) {
    std::memcpy(block, payload.data(), payload.size());
    return absl::OkStatus();
  }
  CopyBatch batch;
  batch.Add(payload.data(), block, std::ssize(payload));
  return call.Fatal(call.device().Upload(batch, block, std::ssize(payload)));
}

// The latest tree of one structure that came in a slot.
struct ShownTree {
  static absl::StatusOr<ShownTree> Of(const Notice& notice) {
    TC_ASSIGN_OR_RETURN(Schema schema, notice.DecodeSchema());
    const absl::Span<const LeafRef> tensors = IndexOf(schema).tensors;
    PackedLayout layout;
    for (LeafRef ref : tensors) layout.Count(TensorAt(schema, ref).num_bytes());
    const int64_t bytes = layout.Finish();
    std::vector<int64_t> offsets;
    offsets.reserve(tensors.size());
    for (LeafRef ref : tensors) {
      offsets.push_back(layout.Place(TensorAt(schema, ref).num_bytes()));
    }
    // The kept tree would keep their text alive.
    for (LeafRef ref : IndexOf(schema).values) {
      TreeAccess::leaves(schema)[ref.index] = Leaf();
    }
    return ShownTree{std::string(AsText(notice.parts[Part::kShapes].bytes())),
                     bytes, Stencil(std::move(schema), offsets)};
  }

  int64_t Footprint() const { return FootprintOf(stencil.schema()); }

  std::string shapes;
  int64_t payload_bytes;
  Stencil stencil;
};

}  // namespace

absl::Status GiveMemory(Call& call, Schema& result, const Tree* out) {
  if (out == nullptr) {
    return Specs(result, call.topology().traits.direct_bytes)
        .BindToNewBlock(call)
        .status();
  }
  const std::vector<LeafRef>& from = IndexOf(*out).tensors;
  const std::vector<LeafRef>& to = IndexOf(result).tensors;
  for (size_t i = 0; i < to.size(); ++i) {
    TensorAt(result, to[i]) = TensorAt(*out, from[i]);
  }
  return absl::OkStatus();
}

absl::Status CopyToOut(Call& call, Tree& result, const Tree& out) {
  TC_RETURN_IF_ERROR(CopyTensors(call, result, out));
  return GiveMemory(call, result, &out);
}

absl::Status ViewPayload(Schema& schema, ByteSpan payload) {
  Specs specs(schema, kPackEverything);
  if (specs.bytes() != std::ssize(payload)) return Malformed("payload");
  specs.Bind(const_cast<std::byte*>(payload.data()), Location::Host(), nullptr);
  return absl::OkStatus();
}

absl::Status Unpack(Call& call, Schema& result, ByteSpan payload,
                    const Tree* out) {
  Specs specs(result, kPackEverything);
  const int64_t bytes = specs.bytes();
  if (bytes != std::ssize(payload)) return call.Fatal(Malformed("payload"));
  TC_ASSIGN_OR_RETURN(const Buffer block, specs.BindToNewBlock(call));
  TC_RETURN_IF_ERROR(CopyPayload(call, payload, block.get()));
  return out != nullptr ? CopyToOut(call, result, *out) : absl::OkStatus();
}

absl::StatusOr<Tree> UnpackShown(Call& call, const Notice& notice) {
  const Part& structure = notice.parts[Part::kStructure];
  if (structure.entry == nullptr) return call.Fatal(Malformed("slot"));
  TC_ASSIGN_OR_RETURN(
      ShownTree * shown,
      call.Fatal(call.context().Memo<ShownTree>(
          structure.key, [&] { return ShownTree::Of(notice); })));
  if (shown->shapes != AsText(notice.parts[Part::kShapes].bytes())) {
    TC_ASSIGN_OR_RETURN(*shown, call.Fatal(ShownTree::Of(notice)));
  }
  if (shown->payload_bytes != notice.header.payload_bytes) {
    return call.Fatal(Malformed("payload"));
  }
  TC_ASSIGN_OR_RETURN(const Buffer block, call.Allocate(shown->payload_bytes));
  TC_RETURN_IF_ERROR(CopyPayload(call, notice.payload(), block.get()));
  Tree result = shown->stencil.Fill(block, call.location());
  TC_RETURN_IF_ERROR(
      call.Fatal(DecodeValues(notice.parts[Part::kValues].bytes(), result)));
  return result;
}

absl::StatusOr<Tree> Keep(Call& call, const Input& input, const Tree* out,
                          bool copy) {
  if (!input.all_on_device()) {
    TC_ASSIGN_OR_RETURN(Tree uploaded, Upload(call, input.tree()));
    return Keep(call, uploaded, out, copy && !input.all_on_host());
  }
  if (input.all_contiguous() && out == nullptr && !copy) return input.tree();
  return Keep(call, input.tree(), out, copy);
}

absl::StatusOr<Tree> Keep(Call& call, const Tree& tree, const Tree* out,
                          bool copy) {
  Tree result = tree;
  for (LeafRef ref : IndexOf(result).tensors) {
    Tensor& tensor = TensorAt(result, ref);
    if (copy || !tensor.is_contiguous()) tensor = TensorAccess::SpecOf(tensor);
  }
  TC_RETURN_IF_ERROR(GiveMemory(call, result, out));
  TC_RETURN_IF_ERROR(CopyTensors(call, tree, result));
  return result;
}

absl::StatusOr<Tree> SetAside(Call& call, const Tree& tree, const Tree& out) {
  absl::flat_hash_set<const void*> written;
  for (LeafRef ref : IndexOf(out).tensors) {
    const Tensor& tensor = TensorAt(out, ref);
    if (tensor.num_bytes() > 0) written.insert(tensor.data());
  }
  Tree safe = tree;
  for (LeafRef ref : IndexOf(safe).tensors) {
    Tensor& tensor = TensorAt(safe, ref);
    if (written.contains(tensor.data())) tensor = TensorAccess::SpecOf(tensor);
  }
  TC_RETURN_IF_ERROR(GiveMemory(call, safe, nullptr));
  TC_RETURN_IF_ERROR(CopyTensors(call, tree, safe));
  return safe;
}

absl::StatusOr<Tree> Upload(Call& call, Tree tree) {
  if (call.location().is_host()) return tree;
  std::vector<std::pair<Tensor, const Tensor*>> copies;
  for (LeafRef ref : IndexOf(tree).tensors) {
    Tensor& tensor = TensorAt(tree, ref);
    if (!tensor.location().is_host()) continue;
    copies.emplace_back(std::exchange(tensor, TensorAccess::SpecOf(tensor)),
                        &tensor);
  }
  if (copies.empty()) return tree;
  Specs specs(tree, call.topology().traits.direct_bytes);
  TC_ASSIGN_OR_RETURN(const Buffer block, specs.BindToNewBlock(call));
  CopyBatch batch;
  for (const auto& [from, to] : copies) {
    BoxView(from, nullptr)
        .Pack(0, from.num_bytes(), TensorAccess::data(*to), batch);
  }
  if (batch.empty()) return tree;
  const Call::Phase phase(call, "upload");
  TC_RETURN_IF_ERROR(
      call.Fatal(call.device().Upload(batch, block.get(), specs.bytes())));
  return tree;
}

}  // namespace treecomm::internal
