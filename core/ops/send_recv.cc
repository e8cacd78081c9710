#include "treecomm/core/ops/send_recv.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/plan/stream.h"
#include "treecomm/core/runtime/call.h"
#include "treecomm/core/runtime/exchange.h"
#include "treecomm/core/runtime/handshake.h"
#include "treecomm/core/runtime/out.h"
#include "treecomm/core/runtime/results.h"

namespace treecomm {
namespace internal {
namespace {

// A send, a receive or both. `tree` is null without a send.
class PairCall {
 public:
  PairCall(Call& call, const Tree* tree, std::optional<int> dst,
           std::optional<int> src, const RecvOptions& options)
      : call_(call),
        tree_(tree),
        options_(options),
        input_(call.context().input) {
    request_ = {absl::OkStatus(), dst, &input_, src, options.out};
  }

  absl::StatusOr<Tree> Run() {
    const bool with_itself =
        request_.dst == call_.rank() && request_.src == call_.rank();
    if (!with_itself) {
      CheckPeer("dst", request_.dst);
      CheckPeer("src", request_.src);
    }
    if (request_.verdict.ok()) request_.verdict = CheckTrees(with_itself);
    if (with_itself || (!request_.dst && !request_.src)) {
      TC_RETURN_IF_ERROR(
          Annotate(absl::StrCat("rank ", call_.rank()), request_.verdict));
      return Keep(call_, input_, options_.out, options_.copy);
    }
    while (request_.dst || request_.src) {
      Handshake handshake(call_, request_);
      TC_RETURN_IF_ERROR(handshake.Run());
      TC_RETURN_IF_ERROR(MoveData(handshake));
      TC_RETURN_IF_ERROR(handshake.refusal());
      if (call_.prepares()) {
        call_.program()->pairing = {request_.dst.value_or(0),
                                    request_.src.value_or(0),
                                    handshake.sent().header.sequence,
                                    handshake.received().header.sequence};
      }
      if (handshake.sends()) request_.dst.reset();
      if (handshake.receives()) request_.src.reset();
    }
    return std::move(result_);
  }

 private:
  // Drops a peer that cannot be told.
  void CheckPeer(std::string_view role, std::optional<int>& peer) {
    if (!peer) return;
    absl::Status status = call_.CheckRank(role, *peer);
    if (*peer == call_.rank()) {
      status = absl::InvalidArgumentError(
          absl::StrCat(role,
                       " is this rank itself, which needs a SendRecv with "
                       "itself on both sides"));
    }
    if (!status.ok()) peer.reset();
    request_.verdict.Update(status);
  }

  absl::Status CheckTrees(bool with_itself) {
    if (tree_ != nullptr)
      TC_RETURN_IF_ERROR(input_.Read(*tree_, call_.input_rules()));
    TC_RETURN_IF_ERROR(
        CheckOut(options_.out, tree_, call_.location(), &in_place_));
    if (!with_itself || options_.out == nullptr) return absl::OkStatus();
    return MatchOwnOut(*tree_, *options_.out);
  }

  // The two directions share the staging.
  RoundSpan RoundsOf(const Notice& notice) const {
    return RoundsFor(2 * notice.header.payload_bytes, call_.topology());
  }

  // Sets aside what is still to be sent before a receive can overwrite it.
  absl::Status PrepareSource(const Handshake& handshake) {
    const bool sent =
        handshake.sends() && handshake.sent().header.has(Header::kHasPayload);
    const bool needed =
        handshake.sends() || (in_place_ && handshake.receives());
    if (!request_.dst || sent || !needed || source_) return absl::OkStatus();
    TC_ASSIGN_OR_RETURN(source_, Upload(call_, *tree_));
    if (!in_place_) return absl::OkStatus();
    TC_ASSIGN_OR_RETURN(source_, SetAside(call_, *source_, *options_.out));
    return handshake.sends() ? absl::OkStatus()
                             : input_.Read(*source_, call_.input_rules());
  }

  absl::Status MoveData(Handshake& handshake) {
    TC_RETURN_IF_ERROR(PrepareSource(handshake));
    const bool arrived = handshake.receives() &&
                         handshake.received().header.has(Header::kHasPayload);
    if (handshake.receives()) {
      // A call that fails in its other half leaves `out` as it was.
      const Tree* out = handshake.refusal().ok() ? options_.out : nullptr;
      result_ = std::move(handshake.incoming());
      TC_RETURN_IF_ERROR(
          arrived ? Unpack(call_, result_, handshake.received().payload(), out)
                  : GiveMemory(call_, result_, out));
    }
    Exchange exchange(call_);
    if (handshake.sends() &&
        !handshake.sent().header.has(Header::kHasPayload) && source_) {
      PlanSend(exchange.Read(*source_), request_.dst.value_or(0),
               RoundsOf(handshake.sent()), call_.topology(), exchange.plan());
    }
    if (handshake.receives() && !arrived) {
      PlanRecv(exchange.Write(result_), request_.src.value_or(0),
               RoundsOf(handshake.received()), call_.topology(),
               exchange.plan());
    }
    return exchange.Run();
  }

  Call& call_;
  const Tree* const tree_;
  const RecvOptions& options_;
  Input& input_;
  Handshake::Request request_;
  bool in_place_ = false;
  std::optional<Tree> source_;  // On the device.
  Tree result_;
};

}  // namespace
}  // namespace internal

using internal::Call;
using internal::Operation;
using internal::PairCall;

absl::Status Send(Communicator& comm, const Tree& tree, int dst,
                  const SendOptions& options, CallSite site) {
  return internal::RunCall(
      comm, {Operation::kSend, options.timeout, site, true, dst},
      [&](Call& call) {
        return PairCall(call, &tree, dst, std::nullopt, {}).Run().status();
      });
}

absl::StatusOr<Tree> Recv(Communicator& comm, int src,
                          const RecvOptions& options, CallSite site) {
  return internal::RunCall(
      comm, {Operation::kRecv, options.timeout, site, true, src},
      [&](Call& call) {
        return PairCall(call, nullptr, std::nullopt, src, options).Run();
      });
}

absl::StatusOr<Tree> SendRecv(Communicator& comm, const Tree& tree, int dst,
                              int src, const RecvOptions& options,
                              CallSite site) {
  return internal::RunCall(
      comm, {Operation::kSendRecv, options.timeout, site, true, dst},
      [&](Call& call) {
        return PairCall(call, &tree, dst, src, options).Run();
      });
}

absl::StatusOr<Prepared> PrepareSendRecv(Communicator& comm, const Tree& tree,
                                         int dst, int src,
                                         const RecvOptions& options,
                                         CallSite site) {
  return internal::PrepareOneTreeCall(
      comm, {Operation::kSendRecv, options.timeout, site, true, dst},
      [&](Call& call) {
        return PairCall(call, &tree, dst, src, options).Run();
      });
}

}  // namespace treecomm
