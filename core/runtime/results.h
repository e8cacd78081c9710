// Gives results their memory, and fills those that need no other rank. Any
// error here is fatal to the communicator.

#ifndef TREECOMM_CORE_RUNTIME_RESULTS_H_
#define TREECOMM_CORE_RUNTIME_RESULTS_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/base/bytes.h"
#include "treecomm/core/runtime/call.h"
#include "treecomm/core/runtime/input.h"
#include "treecomm/core/tree/schema.h"

namespace treecomm::internal {

// Puts the tensors of a matching `out` in place of those of `result`. Without
// one, its specs get one new block between them, and the rest stay.
absl::Status GiveMemory(Call& call, Schema& result, const Tree* out);

// Binds the specs of `schema` to the payload itself, for as long as that lasts.
// Unlike the rest, its error leaves the communicator open.
absl::Status ViewPayload(Schema& schema, ByteSpan payload);

// Copies the tensors of `result` to a matching `out`, whose own take their
// place.
absl::Status CopyToOut(Call& call, Tree& result, const Tree& out);

// Fills `result` from the payload that came in a slot.
absl::Status Unpack(Call& call, Schema& result, ByteSpan payload,
                    const Tree* out);

// The tree of a notice that has its payload. It is quicker than decoding and
// unpacking if the last such tree of that structure had the same shapes.
absl::StatusOr<Tree> UnpackShown(Call& call, const Notice& notice);

// The result for a tree that stays on its rank.
absl::StatusOr<Tree> Keep(Call& call, const Input& input, const Tree* out,
                          bool copy);

// The same for a tree on the device.
absl::StatusOr<Tree> Keep(Call& call, const Tree& tree, const Tree* out,
                          bool copy);

// With a copy of each tensor that is also one of `out`, and so must be set
// aside before anything is received. Both trees are on the device.
absl::StatusOr<Tree> SetAside(Call& call, const Tree& tree, const Tree& out);

// With its host tensors on the device. Others stay as they are.
absl::StatusOr<Tree> Upload(Call& call, Tree tree);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_RUNTIME_RESULTS_H_
