// Matches the leaves of several trees by key, or says where they differ.

#ifndef TREECOMM_CORE_TREE_ALIGN_H_
#define TREECOMM_CORE_TREE_ALIGN_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/tree/structure.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm::internal {

// The first place, in canonical order, at which trees differ.
struct Difference {
  // For trees that are one per rank, a FailedPrecondition: "ranks disagree at
  // ["aux"]: ranks 0-2 have f32[], rank 3 has no such key".
  absl::Status AmongRanks() const;

  Path path;
  std::vector<std::string> facts;  // What each tree has there.
};

// "f32[2,3]", "a double" or "null": a leaf without its value.
std::string DescribeType(const Leaf& leaf);

using Describe = absl::FunctionRef<std::string(const Leaf&)>;

enum class Absence : uint8_t {
  kNone,  // Every tree has every key.
  kNull,  // A null stands for any leaf or subtree.
  kKeys,  // That too, and a dict may lack keys.
};

// The union of the trees' structures, and each tree's part in it.
class Alignment {
 public:
  // Keys are in the order of tree `lead`, or of the first tree that has their
  // dict, and the keys that it lacks follow, sorted.
  static std::variant<Alignment, Difference> Of(
      absl::Span<const Tree> trees, size_t lead, Absence absence,
      Describe describe = DescribeType);

  // Its leaf types are those of the leading tree at each place.
  const StructurePtr& structure() const { return structure_; }

  // What a tree has at a leaf of the union. Null if it is absent there.
  const Leaf* At(uint32_t leaf, size_t tree) const;
  // Its index among that tree's leaves, or -1.
  int32_t IndexAt(uint32_t leaf, size_t tree) const;

  // The difference that `describe` sees at a leaf of the union. It describes an
  // absent leaf as nothing.
  Difference DifferenceAt(uint32_t leaf, Describe describe) const;

 private:
  class Walk;

  absl::Span<const Tree> trees_;
  Absence absence_ = Absence::kNone;
  StructurePtr structure_;
  // Trees of one structure share a column. Empty with a single column.
  std::vector<uint32_t> column_of_;
  size_t num_columns_ = 1;
  std::vector<int32_t> leaf_in_;  // By leaf, then column. -1 if absent.
};

// Where trees differ in keys, nesting, or what `describe` says of a leaf.
std::optional<Difference> FindDifference(absl::Span<const Tree> trees,
                                         Describe describe);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_TREE_ALIGN_H_
