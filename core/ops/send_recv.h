// Moves a tree from one rank to another. No other rank takes part.
//
//   absl::StatusOr<Tree> from_left = SendRecv(comm, kv, right, left);
//
// Send waits for its Recv, so a ring needs SendRecv. Bad input on either side
// is an error on both, and so are two ranks that both send or both receive.
// treecomm.h describes the options that operations share.

#ifndef TREECOMM_CORE_OPS_SEND_RECV_H_
#define TREECOMM_CORE_OPS_SEND_RECV_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/runtime/prepared.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm {

struct SendOptions {
  Timeout timeout = {};
};

struct RecvOptions {
  const Tree* out = nullptr;
  // For a SendRecv of a rank with itself.
  bool copy = false;
  Timeout timeout = {};
};

absl::Status Send(Communicator& comm, const Tree& tree, int dst,
                  const SendOptions& options = {}, CallSite site = {});

absl::StatusOr<Tree> Recv(Communicator& comm, int src,
                          const RecvOptions& options = {}, CallSite site = {});

// Both at once. This rank's bad input fails both peers; a peer's bad input
// fails this call, though the exchange with the other peer still completes.
// Neither peer may need this call's data to reach its own matching call.
// `dst` and `src` may both be this rank, as in a ring of one.
absl::StatusOr<Tree> SendRecv(Communicator& comm, const Tree& tree, int dst,
                              int src, const RecvOptions& options = {},
                              CallSite site = {});

// Each peer must prepare its side too, with a PrepareSendRecv of its own.
absl::StatusOr<Prepared> PrepareSendRecv(Communicator& comm, const Tree& tree,
                                         int dst, int src,
                                         const RecvOptions& options = {},
                                         CallSite site = {});

}  // namespace treecomm

#endif  // TREECOMM_CORE_OPS_SEND_RECV_H_
