// Nested dicts, lists and tuples of tensors and plain values.
//
//   Tree batch = Tree::Dict({
//       {"ids", Tensor::Of<int64_t>({3, 1, 4})},
//       {"meta", Tree::Dict({{"step", 7}, {"tags", Tree::List({"a", "b"})}})},
//   });
//   absl::StatusOr<int64_t> step = batch["meta"]["step"].as<int64_t>();
//   absl::Status edited = batch.Set({"meta", "step"}, 8);
//
// A tree is a shared, immutable structure and a flat vector of leaves. It is a
// value: a copy can be edited on its own, though its tensors share their
// elements. Const methods may be called from several threads.
//
// A repeated key, a key that is not there, or a tree past a limit gives an
// invalid tree, whose status() says why. So does anything built from it, and an
// operation that is given one fails with that error on every rank.

#ifndef TREECOMM_CORE_TREE_TREE_H_
#define TREECOMM_CORE_TREE_TREE_H_

#include <concepts>
#include <cstddef>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/tree/leaf.h"
#include "treecomm/core/tree/node_kind.h"
#include "treecomm/core/tree/path.h"

namespace treecomm {

namespace internal {
class Structure;
struct TreeAccess;
}  // namespace internal

class Tree {
 public:
  // A bare null.
  Tree();

  Tree(const Tree& other);
  Tree(Tree&& other) noexcept = default;
  Tree& operator=(const Tree& other);
  Tree& operator=(Tree&& other) noexcept;
  ~Tree();

  // NOLINTBEGIN(google-explicit-constructor): a bare leaf is a tree.
  Tree(Leaf leaf);
  template <typename T>
    requires(!std::same_as<T, Tree> && std::convertible_to<T, Leaf>)
  Tree(T value) : Tree(Leaf(std::move(value))) {}
  // NOLINTEND(google-explicit-constructor)

  // A dict keeps the order of its keys.
  static Tree Dict(std::vector<std::pair<Key, Tree>> items = {});
  static Tree List(std::vector<Tree> items = {});
  static Tree Tuple(std::vector<Tree> items = {});

  // A tree that fails its operation with `error` on every rank: for a rank that
  // could not make its input, and must not leave the others waiting.
  static Tree Invalid(absl::Status error);

  // Not OK for an invalid tree, which otherwise acts as an empty tuple.
  const absl::Status& status() const;

  NodeKind kind() const;
  bool is_null() const;
  // The number of children, and their keys or indices in order.
  size_t size() const;
  std::vector<Key> keys() const;
  bool contains(const Key& key) const;

  // A copy of a subtree, in time that follows its size.
  Tree operator[](const Key& key) const;
  Tree At(const Path& path) const;

  // The value of a bare leaf, or an error if this is anything but a T. T is
  // bool, int64_t, double, std::string, Bytes, Opaque or Tensor.
  template <typename T>
  absl::StatusOr<T> as() const {
    const T* value =
        kind() == NodeKind::kLeaf ? leaves_[0].get_if<T>() : nullptr;
    if (value == nullptr) return NotA(Leaf(T()).kind());
    return *value;
  }

  // All leaves, depth first, and the path of each.
  absl::Span<const Leaf> leaves() const { return leaves_; }
  std::vector<Path> paths() const;
  // The same keys over other leaves, one for each. The way to edit many.
  Tree WithLeaves(std::vector<Leaf> leaves) const;

  // Replaces the subtree at `path`. The last key may also be new to its dict,
  // or be the size of its list, and then `value` is appended. Edits take time
  // that follows the whole tree's size, except for a leaf that keeps its type.
  // After an error the tree is as it was.
  absl::Status Set(const Path& path, Tree value);
  absl::Status Erase(const Path& path);

  // Text that travels with a node, and that treecomm does not read or compare.
  // Bindings keep a container's class in it. Empty by default.
  std::string_view tag() const;
  Tree WithTag(std::string_view tag) const;

  // {"ids": i64[3], "meta": {"step": 7, "tags": ["a", "b"]}}
  std::string ToString() const;
  friend std::ostream& operator<<(std::ostream& out, const Tree& tree);

 private:
  friend struct internal::TreeAccess;

  Tree(std::shared_ptr<const internal::Structure> structure,
       std::vector<Leaf> leaves);

  const internal::Structure& structure() const;
  absl::Status NotA(Leaf::Kind wanted) const;

  std::shared_ptr<const internal::Structure> structure_;
  std::vector<Leaf> leaves_;
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_TREE_TREE_H_
