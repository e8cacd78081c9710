// Collectives on whole trees of tensors. This header is the public API, with
// everything that it includes outside the namespace treecomm::internal.
//
//   absl::StatusOr<Tree> mean = AllReduce(
//       comm, Tree::Dict({{"loss", loss}}), {.op = ReduceOp::kMean});
//
// Every rank of a communicator calls the same collectives in the same order.
// Ranks that disagree, or one with bad input, get the same error on every rank,
// and the communicator stays usable.
//
// Inputs are never written. Results are contiguous and on the communicator's
// device; host tensors given to a GPU communicator are uploaded. On a GPU, OK
// means enqueued. Submit makes any call asynchronous.
//
// Options that operations share:
//
//   out      Receive into these tensors, which may be strided, and return them.
//            They are matched with the result by key, and must have its dtypes
//            and shapes and be on the communicator's device. Where the result
//            has a plain value, `out` has any plain value. An `out` leaf may be
//            exactly the input leaf at its path; other overlaps are errors,
//            but for the ties that broadcast.h describes.
//            Each rank decides for itself whether to give one.
//   copy     A result that is a contiguous part of this rank's own input shares
//            its memory, unless this is set.
//   check    If false, skips the agreement. The tree then holds only tensors
//            and nulls, all ranks must pass false, and only the simulator
//            notices ranks that disagree. Elsewhere bad input closes the
//            communicator.
//   timeout  For this call alone. Past it the communicator closes.

#ifndef TREECOMM_CORE_TREECOMM_H_
#define TREECOMM_CORE_TREECOMM_H_

// IWYU pragma: begin_exports
#include "treecomm/core/base/limits.h"
#include "treecomm/core/ops/all_to_all.h"
#include "treecomm/core/ops/barrier.h"
#include "treecomm/core/ops/broadcast.h"
#include "treecomm/core/ops/call_sharded.h"
#include "treecomm/core/ops/concat.h"
#include "treecomm/core/ops/gather.h"
#include "treecomm/core/ops/lists.h"
#include "treecomm/core/ops/parts.h"
#include "treecomm/core/ops/reduce.h"
#include "treecomm/core/ops/relocate.h"
#include "treecomm/core/ops/reshard.h"
#include "treecomm/core/ops/send_recv.h"
#include "treecomm/core/ops/sequence.h"
#include "treecomm/core/ops/split.h"
#include "treecomm/core/ops/transfer.h"
#include "treecomm/core/ops/ulysses.h"
#include "treecomm/core/runtime/async.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/runtime/prepared.h"
#include "treecomm/core/tensor/dlpack.h"
#include "treecomm/core/tensor/tensor.h"
#include "treecomm/core/tree/tree.h"
#include "treecomm/core/tree/tree_builder.h"
#include "treecomm/core/tree/tree_node.h"
// IWYU pragma: end_exports

#endif  // TREECOMM_CORE_TREECOMM_H_
