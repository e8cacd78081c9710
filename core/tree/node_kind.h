// What a place in a tree holds.

#ifndef TREECOMM_CORE_TREE_NODE_KIND_H_
#define TREECOMM_CORE_TREE_NODE_KIND_H_

#include <cstdint>
#include <string_view>

namespace treecomm {

// The numbers are part of the wire format.
enum class NodeKind : uint8_t { kDict, kList, kTuple, kLeaf };

constexpr std::string_view NodeKindName(NodeKind kind) {
  constexpr std::string_view kNames[] = {"dict", "list", "tuple", "leaf"};
  return kNames[static_cast<int>(kind)];
}

}  // namespace treecomm

#endif  // TREECOMM_CORE_TREE_NODE_KIND_H_
