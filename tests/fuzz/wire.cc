// The wire codec. An input is either a slot, then its deferred parts; or a
// structure, shapes and values, so that mutations need not mend any sizes.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/protocol/slot.h"
#include "treecomm/core/tree/structure_decoding.h"
#include "treecomm/core/tree/tree_access.h"
#include "treecomm/tests/fuzz/target.h"

namespace treecomm::fuzz {
namespace {

using internal::AsBytes;
using internal::AsText;
using internal::ByteSpan;
using internal::ByteWriter;
using internal::Header;
using internal::IncomingSlot;
using internal::Part;
using internal::SchemaCache;
using internal::TreeAccess;
using model::Random;

constexpr std::string_view kSeparator = "<||>";

Tree RandomLeaf(Random& random) {
  switch (random.Below(9)) {
    case 0:
      return {};
    case 1:
      return random.OneIn(2);
    case 2:
      return static_cast<int64_t>(random.Next());
    case 3:
      return random.Fraction();
    case 4:
      return std::string(random.Pick({0, 3, 130}), 's');
    case 5:
      return Bytes{std::string(random.Below(4), '\0')};
    default:
      Dims shape(random.Below(4));
      for (int64_t& size : shape) size = random.Pick({0, 1, 2, 127, 128, 300});
      return *Tensor::Spec(static_cast<DType>(random.Below(kNumDTypes)), shape);
  }
}

Tree RandomTree(Random& random, int depth) {
  if (depth == 0 || random.OneIn(4)) return RandomLeaf(random);
  std::vector<Tree> children(random.Below(4));
  for (Tree& child : children) child = RandomTree(random, depth - 1);
  if (random.OneIn(3)) return Tree::List(std::move(children));
  if (random.OneIn(3)) return Tree::Tuple(std::move(children)).WithTag("Pair");
  std::vector<std::pair<Key, Tree>> items;
  for (const int i : random.Permutation(children.size())) {
    items.emplace_back(random.OneIn(3) ? Key(i - 1) : Key(std::string(i, 'k')),
                       children[i]);
  }
  return Tree::Dict(std::move(items));
}

// A tree on the wire.
struct Encoded {
  explicit Encoded(const Tree& tree)
      : structure(TreeAccess::shared_structure(tree)) {
    internal::EncodeShapes(tree, shapes);
    internal::EncodeValues(tree, values);
  }

  std::string Joined() const {
    return absl::StrCat(structure->index().encoding, kSeparator,
                        AsText(shapes.bytes()), kSeparator,
                        AsText(values.bytes()));
  }

  // As a slot, and the parts that it defers.
  std::string Sent(const Header& header, size_t capacity) const {
    const internal::OutgoingSlot outgoing = {.header = header,
                                             .structure = &structure,
                                             .shapes = shapes.bytes(),
                                             .values = values.bytes(),
                                             .offers_payload = true};
    ByteWriter out;
    if (std::byte* payload =
            internal::WriteSlot(outgoing, SchemaCache(1, 1), capacity, out)) {
      std::fill_n(payload, header.payload_bytes, std::byte{7});
    }
    std::string sent(AsText(out.bytes()));
    IncomingSlot incoming;
    if (sent.size() > capacity || !incoming.Read(out.bytes()).ok()) return "";
    for (int i = 0; i < Part::kCount; ++i) {
      if (incoming.parts[i].mode == Part::Mode::kDeferred) {
        sent += AsText(outgoing.part(i));
      }
    }
    return sent;
  }

  internal::StructurePtr structure;
  ByteWriter shapes;
  ByteWriter values;
};

std::string Generate(Random& random) {
  Tree tree = RandomTree(random, 4);
  for (int i = random.OneIn(50) ? kMaxDepth - 4 : 0; i > 0; --i) {
    tree = Tree::List({tree});
  }
  if (random.OneIn(2)) return "t" + Encoded(tree).Joined();
  Header header;
  header.flags = random.OneIn(2) ? Header::kHasOut : 0;
  header.payload_bytes = random.Pick({0, 5, 100'000});
  return "s" + Encoded(tree).Sent(header, random.Pick({128, 2048}));
}

absl::StatusOr<Tree> Receive(ByteSpan bytes) {
  IncomingSlot incoming;
  TC_RETURN_IF_ERROR(incoming.Read(bytes));
  TC_PROPERTY(incoming.control_bytes <= std::ssize(bytes));
  bytes.remove_prefix(incoming.control_bytes);
  if (incoming.payload_data != nullptr) {
    TC_PROPERTY(incoming.payload_data == bytes.data());
    TC_PROPERTY(incoming.payload().size() <= bytes.size());
    bytes.remove_prefix(incoming.payload().size());
  }
  for (Part& part : incoming.parts) {
    TC_PROPERTY(part.size <= kMaxMetadataBytes);
    if (part.mode != Part::Mode::kDeferred) continue;
    if (part.size > bytes.size()) return absl::AbortedError("never arrives");
    part.data = bytes.data();
    bytes.remove_prefix(part.size);
  }
  SchemaCache cache(4, 1 << 20);
  TC_RETURN_IF_ERROR(incoming.Resolve(cache, nullptr));
  TC_PROPERTY(!OperationName(incoming.header.operation, false).empty());
  if (incoming.header.error != 0) {
    return absl::AbortedError(incoming.status().ToString());
  }
  return incoming.DecodeSchema();
}

absl::StatusOr<Tree> Decode(std::string_view joined) {
  // Each in memory of its own, so that a read past its end is seen.
  std::vector<std::vector<std::byte>> parts;
  for (const std::string_view part :
       absl::StrSplit(joined, absl::MaxSplits(kSeparator, 2))) {
    parts.emplace_back(AsBytes(part).begin(), AsBytes(part).end());
  }
  parts.resize(3);
  TC_ASSIGN_OR_RETURN(internal::StructurePtr structure,
                      internal::DecodeStructure(parts[0]));
  return internal::DecodeSchema(std::move(structure), parts[1], parts[2]);
}

absl::StatusOr<bool> Check(std::string_view input) {
  if (input.empty()) return false;
  const absl::StatusOr<Tree> tree = input[0] % 2 == 's' % 2
                                        ? Receive(AsBytes(input.substr(1)))
                                        : Decode(input.substr(1));
  if (absl::IsInternal(tree.status())) return tree.status();
  if (!tree.ok()) return false;

  // It is a tree that a caller could have built.
  TC_PROPERTY(tree->status().ok());
  TC_PROPERTY(tree->paths().size() == tree->leaves().size());
  for (const Leaf& leaf : tree->leaves()) {
    if (const Tensor* tensor = leaf.get_if<Tensor>()) {
      const absl::StatusOr<Tensor> spec =
          Tensor::Spec(tensor->dtype(), tensor->shape());
      TC_PROPERTY(spec.ok() && spec->num_bytes() == tensor->num_bytes());
    }
  }

  // It survives another trip, in a slot that is small or large.
  const Encoded encoded(*tree);
  const absl::StatusOr<Tree> again =
      Receive(AsBytes(encoded.Sent({}, input.size() % 2 == 0 ? 128 : 2048)));
  TC_PROPERTY(again.ok());
  TC_PROPERTY(Encoded(*again).Joined() == encoded.Joined());
  TC_PROPERTY(again->ToString() == tree->ToString());
  return true;
}

}  // namespace

const Target kWire = {Generate, Check};

}  // namespace treecomm::fuzz
