// Reads what node_encoding.h writes, from a peer that may have sent anything.

#ifndef TREECOMM_CORE_TREE_STRUCTURE_DECODING_H_
#define TREECOMM_CORE_TREE_STRUCTURE_DECODING_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "treecomm/core/base/bytes.h"
#include "treecomm/core/tree/structure.h"

namespace treecomm::internal {

// Checks `bytes`, and the limits, before anything is sized by them.
absl::StatusOr<StructurePtr> DecodeStructure(ByteSpan bytes);

// The error for bytes that no rank would send.
absl::Status Malformed(std::string_view what);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_TREE_STRUCTURE_DECODING_H_
