// Fills the boxes that ranks want from those that ranks have. Neither side
// knows how the other is laid out. (`Transfer` is a transport's message.)
//
//   TransferParts(comm, weights, {}, {.cast = true});  // A trainer.
//   TransferParts(comm, {}, fused, {.cast = true});    // A server.
//
// Parts match by name, and wanted tensors are written in place. Before that,
// every rank gets an error that names the tensor and the box if a wanted
// element has no source, if ranks give one name different shapes, or as the
// options say.
//
// A rank receives only what it lacks, once for each dtype that it wants it in.
// Replicas share the sending, and are taken to be equal. Where their dtypes
// differ, a rank reads its own, or else one of the widest. What several ranks
// of a node want crosses to that node once.
//
// One tensor may be wanted under several names, as a tied weight is. It gets
// the first of them that some rank has, and the others are not compared with
// it. A wanted part may also be exactly one that the rank has under any of its
// names, and is then left alone. Other overlaps with wanted memory are errors.

#ifndef TREECOMM_CORE_OPS_TRANSFER_H_
#define TREECOMM_CORE_OPS_TRANSFER_H_

#include <cstdint>
#include <functional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/ops/parts.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/runtime/prepared.h"

namespace treecomm {

// What to do about an element that some rank has, and none wants.
enum class Unused : uint8_t { kError, kIgnore };

struct TransferOptions {
  // Converts between f64, f32, f16, bf16, f8e4m3fn and f8e5m2, on whichever
  // side then sends fewer bytes. copy_batch.h has the rounding. Without it,
  // differing dtypes are an error. All ranks pass the same, as for `unused`.
  bool cast = false;
  Unused unused = Unused::kError;
  // It is an error if an element of these tensors is in no part that this rank
  // wants.
  Parts fills = {};
  // Is told the bytes that this rank has sent, received and copied: at the
  // start of the transfer or of a Run, and after each round. On a GPU they have
  // been enqueued. An error from it closes the communicator.
  std::function<absl::Status(int64_t done, int64_t total)> progress = {};
  Timeout timeout = {};
};

absl::Status TransferParts(Communicator& comm, const Parts& have,
                           const Parts& want,
                           const TransferOptions& options = {},
                           CallSite site = {});

// The result is null.
absl::StatusOr<Prepared> PrepareTransfer(Communicator& comm, const Parts& have,
                                         const Parts& want,
                                         const TransferOptions& options = {},
                                         CallSite site = {});

}  // namespace treecomm

#endif  // TREECOMM_CORE_OPS_TRANSFER_H_
