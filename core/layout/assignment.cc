#include "treecomm/core/layout/assignment.h"

#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/layout/layout_data.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

// Applies one Layouts to a tree.
class Resolver {
 public:
  explicit Resolver(const Tree& tree)
      : tree_(tree),
        structure_(TreeAccess::structure(tree)),
        found_(tree.leaves().size()) {}

  absl::StatusOr<std::vector<std::optional<Layout>>> Run(
      const Layouts& layouts) && {
    TC_RETURN_IF_ERROR(layouts.data().status);
    TC_RETURN_IF_ERROR(Visit(layouts.data(), 0));
    return std::move(found_);
  }

 private:
  absl::Status Visit(const LayoutsData& layouts, uint32_t node) {
    if (layouts.layout || layouts.function) AssignSubtree(layouts, node);
    const Node& here = structure_.nodes()[node];
    // A null stands for any subtree.
    if (here.kind == NodeKind::kLeaf && here.type.kind == Leaf::Kind::kNull) {
      return absl::OkStatus();
    }
    for (const auto& [key, below] : layouts.children) {
      path_.push_back(key);
      const std::optional<uint32_t> child = structure_.FindChild(node, key);
      if (!child) {
        return absl::InvalidArgumentError(
            absl::StrCat("the layouts name ", PathToString(path_),
                         ", which is not in the tree"));
      }
      TC_RETURN_IF_ERROR(Visit(below.data(), *child));
      path_.pop_back();
    }
    return absl::OkStatus();
  }

  void AssignSubtree(const LayoutsData& layouts, uint32_t node) {
    const Node& here = structure_.nodes()[node];
    if (here.kind != NodeKind::kLeaf) {
      for (uint32_t child : structure_.Children(node)) {
        path_.push_back(structure_.nodes()[child].key);
        AssignSubtree(layouts, child);
        path_.pop_back();
      }
    } else if (const auto* tensor =
                   tree_.leaves()[here.first_leaf].get_if<Tensor>()) {
      found_[here.first_leaf] =
          layouts.function
              ? layouts.function(path_, tensor->dtype(), tensor->ndim())
              : layouts.layout;
    }
  }

  const Tree& tree_;
  const Structure& structure_;
  std::vector<std::optional<Layout>> found_;
  Path path_;
};

absl::Status CheckSuits(const Layout& layout, const Tensor& tensor, int ranks) {
  TC_RETURN_IF_ERROR(ShardingDims(layout, tensor.ndim()).status());
  TC_RETURN_IF_ERROR(CheckWithin(layout.mesh(), ranks));
  return CheckPartials(layout, tensor.dtype());
}

}  // namespace

absl::StatusOr<Assignment> Assignment::Of(const Tree& tree, const Layouts& src,
                                          const Layouts& dst, int ranks,
                                          const Layout* fallback) {
  TC_ASSIGN_OR_RETURN(auto sources, Resolver(tree).Run(src));
  TC_ASSIGN_OR_RETURN(auto destinations, Resolver(tree).Run(dst));
  Assignment assignment;
  assignment.leaves.resize(tree.leaves().size());
  ByteWriter canonical;
  absl::flat_hash_set<std::tuple<Fingerprint, DType, int>> checked;
  for (LeafRef ref : IndexOf(tree).tensors) {
    std::optional<Layout>& from = sources[ref.index];
    std::optional<Layout>& to = destinations[ref.index];
    if (!to && fallback != nullptr) to = *fallback;
    canonical.Fixed(from && to);
    const Tensor& tensor = TensorAt(tree, ref);
    for (const std::optional<Layout>* side : {&from, &to}) {
      if (!*side) continue;
      const Layout& layout = **side;
      const Fingerprint& fingerprint = layout.data().fingerprint;
      absl::Status status = layout.status();
      if (from && to) canonical.Fixed(fingerprint);
      if (!from || !to) {
        status.Update(CheckWithin(layout.mesh(), ranks));
      } else if (checked.emplace(fingerprint, tensor.dtype(), tensor.ndim())
                     .second) {
        status = CheckSuits(layout, tensor, ranks);
      }
      if (status.ok()) continue;
      return Annotate(
          absl::StrCat("the ", side == &from ? "source" : "destination",
                       " layout at ", NameOfLeaf(tree, ref.index)),
          status);
    }
    if (!from || !to) continue;
    assignment.leaves[ref.index] = Ends{*std::move(from), *std::move(to)};
  }
  assignment.fingerprint = FingerprintOf(canonical.bytes());
  return assignment;
}

Fingerprint AssignmentKey(const Tree& tree) {
  ByteWriter canonical;
  canonical.Fixed(IndexOf(tree).fingerprint);
  for (LeafRef ref : IndexOf(tree).tensors)
    canonical.Varint(TensorAt(tree, ref).ndim());
  return FingerprintOf(canonical.bytes());
}

}  // namespace treecomm::internal
