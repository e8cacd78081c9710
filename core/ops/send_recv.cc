#include "treecomm/core/ops/send_recv.h"

#include <optional>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/protocol/handshake.h"
#include "treecomm/core/runtime/driver.h"
#include "treecomm/core/runtime/results.h"

namespace treecomm {
namespace internal {
namespace {

// A send, a receive or both. Only the two ends take part, so a handshake takes
// the place of the agreement.
struct PairOperation {
  absl::Status Run() {
    const bool with_itself = dst == call.rank() && src == call.rank();
    if (!with_itself) {
      CheckPeer("dst", request.dst);
      CheckPeer("src", request.src);
    }
    if (request.status.ok()) request.status = CheckTrees(with_itself);
    if (with_itself || (!request.dst && !request.src)) {
      TC_RETURN_IF_ERROR(
          Annotate(absl::StrCat("rank ", call.rank()), request.status));
      call.state().protocol.pairs[call.rank()].latest_received =
          static_cast<uint32_t>(call.info().sequence);
      call.work().SetOuts(OneOrNone(options.out));
      TC_RETURN_IF_ERROR(AddInputAsResult(call, options.copy));
      return call.FinishWork();
    }
    // Twice, if the one peer sends and receives in separate calls.
    while (request.dst || request.src) {
      Handshake handshake(call, call.state().protocol, request);
      TC_RETURN_IF_ERROR(handshake.Run());
      TC_RETURN_IF_ERROR(Bind(handshake, call.work()));
      TC_RETURN_IF_ERROR(call.FinishWork());
      TC_RETURN_IF_ERROR(handshake.error());
      if (call.prepares()) {
        call.prepared()->pairing = {*dst, *src,
                                    handshake.sent().header.sequence,
                                    handshake.received().header.sequence};
      }
      if (handshake.sends()) request.dst.reset();
      if (handshake.receives()) {
        call.state().protocol.pairs[*request.src].latest_received =
            handshake.received().header.sequence;
        request.src.reset();
      }
    }
    return absl::OkStatus();
  }

  // Notes the error of a peer that is out of range, and forgets that peer,
  // since no handshake can reach it.
  void CheckPeer(std::string_view role, std::optional<int>& peer) {
    if (!peer) return;
    absl::Status status = call.CheckRank(role, *peer);
    if (*peer == call.rank()) {
      status = absl::InvalidArgumentError(
          absl::StrCat(role,
                       " is this rank itself, which needs a SendRecv with "
                       "itself on both sides"));
    }
    if (!status.ok()) peer.reset();
    request.status.Update(status);
  }

  absl::Status CheckTrees(bool with_itself) {
    if (tree != nullptr) TC_RETURN_IF_ERROR(call.ReadInput(*tree));
    TC_RETURN_IF_ERROR(CheckOut(options.out, tree, call.location(), &in_place));
    return with_itself ? MatchOwnOut(*tree, options.out) : absl::OkStatus();
  }

  absl::Status Bind(const Handshake& handshake, Work& work) {
    const auto has_payload = [](const IncomingSlot& slot) {
      return slot.header.has(Header::kHasPayload);
    };
    // The two directions share the staging.
    const auto rounds = [&](bool of_send) {
      const IncomingSlot& slot =
          of_send ? handshake.sent() : handshake.received();
      return RoundsFor(2 * slot.header.payload_bytes, call.topology(),
                       handshake.uncut(of_send));
    };
    const bool sends_now = handshake.sends() && !has_payload(handshake.sent());
    const bool sends_later = request.dst && !handshake.sends();
    if (source == nullptr &&
        (sends_now || (sends_later && in_place && handshake.receives()))) {
      TC_ASSIGN_OR_RETURN(source, work.OnDevice(call, *tree));
      if (in_place) {
        TC_ASSIGN_OR_RETURN(source, work.SetAside(call, *source, *options.out));
      }
      // The next handshake must pack from the copy.
      if (sends_later) TC_RETURN_IF_ERROR(call.ReadInput(*source));
    }
    if (sends_now) {
      PlanSend(work.Read(*source), *dst, rounds(/*of_send=*/true),
               call.topology(), work.plan());
    }
    if (!handshake.receives()) return absl::OkStatus();
    // A call whose send fails leaves `out` as it was.
    if (handshake.error().ok()) work.SetOuts(OneOrNone(options.out));
    TC_RETURN_IF_ERROR(AddReceivedResult(call, handshake.received()));
    if (has_payload(handshake.received())) return absl::OkStatus();
    PlanRecv(work.Write(work.results()[0]), *src, rounds(/*of_send=*/false),
             call.topology(), work.plan());
    return absl::OkStatus();
  }

  Call& call;
  const Tree* const tree;  // Null without a send.
  const std::optional<int> dst;
  const std::optional<int> src;
  const RecvOptions& options;
  // What is left to do.
  Handshake::Request request = {absl::OkStatus(), dst, &call.input(), src,
                                options.out};
  bool in_place = false;         // Whether `out` has a tensor of `tree`.
  const Tree* source = nullptr;  // What is sent, on the device.
};

template <typename Result>
absl::StatusOr<Result> RunPair(Communicator& comm, Operation operation,
                               const Tree* tree, std::optional<int> dst,
                               std::optional<int> src,
                               const RecvOptions& options, CallSite site) {
  CallSpec spec = SpecOf(operation, options, site);
  spec.peer = dst.value_or(src.value_or(-1));
  return RunForResult<Result>(comm, spec, [&](Call& call) {
    return PairOperation{call, tree, dst, src, options}.Run();
  });
}

}  // namespace
}  // namespace internal

using internal::Operation;
using internal::RunPair;

absl::Status Send(Communicator& comm, const Tree& tree, int dst,
                  const SendOptions& options, CallSite site) {
  return RunPair<Tree>(comm, Operation::kSend, &tree, dst, std::nullopt,
                       {.timeout = options.timeout}, site)
      .status();
}

absl::StatusOr<Tree> Recv(Communicator& comm, int src,
                          const RecvOptions& options, CallSite site) {
  return RunPair<Tree>(comm, Operation::kRecv, nullptr, std::nullopt, src,
                       options, site);
}

absl::StatusOr<Tree> SendRecv(Communicator& comm, const Tree& tree, int dst,
                              int src, const RecvOptions& options,
                              CallSite site) {
  return RunPair<Tree>(comm, Operation::kSendRecv, &tree, dst, src, options,
                       site);
}

absl::StatusOr<Prepared> PrepareSendRecv(Communicator& comm, const Tree& tree,
                                         int dst, int src,
                                         const RecvOptions& options,
                                         CallSite site) {
  return RunPair<Prepared>(comm, Operation::kSendRecv, &tree, dst, src, options,
                           site);
}

}  // namespace treecomm
