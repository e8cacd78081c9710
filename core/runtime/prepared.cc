#include "treecomm/core/runtime/prepared.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/protocol/agreement.h"
#include "treecomm/core/runtime/call.h"

namespace treecomm {
namespace internal {
namespace {

// Checks that the source runs the SendRecv that it prepared with this one. Only
// the receiver can tell, so a mismatch closes the communicator.
absl::Status AuditPair(Call& call, const PreparedState::Pairing& pairing) {
  constexpr int64_t kBytes = sizeof(uint32_t);
  const auto numbers = std::make_shared<std::array<uint32_t, 2>>();
  (*numbers)[0] = pairing.own_number;
  auto* const bytes = reinterpret_cast<std::byte*>(numbers->data());
  const Transfer batch[] = {
      {Transfer::Kind::kSend, DType::kU8, pairing.dst, kBytes, bytes},
      {Transfer::Kind::kRecv, DType::kU8, pairing.src, kBytes, nullptr,
       bytes + kBytes}};
  TC_RETURN_IF_ERROR(call.transport().ExchangeOnHost(call.info(), batch,
                                                     numbers,
                                                     /*counted=*/false));
  if ((*numbers)[1] == pairing.src_number) return absl::OkStatus();
  return call.transport().Close(absl::FailedPreconditionError(
      absl::StrCat("ranks disagree on what they run: rank ", call.rank(),
                   " expects PrepareSendRecv #", pairing.src_number,
                   " of rank ", pairing.src, ", which runs #", (*numbers)[1])));
}

// Checks that all ranks run the same Prepared.
absl::Status Audit(Call& call, const PreparedState& prepared) {
  if (prepared.pairing) return AuditPair(call, *prepared.pairing);
  if (!prepared.collective) return absl::OkStatus();
  Proposal proposal;
  proposal.options.Add("what they run", prepared.origin);
  return Agreement(call, call.state().protocol, proposal).Reach();
}

}  // namespace
}  // namespace internal

Prepared::Prepared(std::shared_ptr<internal::PreparedState> state)
    : state_(std::move(state)) {}

absl::Status Prepared::Run(Timeout timeout, CallSite site) {
  if (state_ == nullptr) {
    return absl::FailedPreconditionError("Run: the Prepared was moved from");
  }
  using internal::Operation;
  return internal::RunCall(
      *state_->communicator,
      {state_->collective ? Operation::kRun : Operation::kRunPair, timeout,
       site,
       /*check=*/false, state_->pairing ? state_->pairing->dst : -1,
       state_.get()},
      [&](internal::Call& call) {
        if (call.topology().traits.audits)
          TC_RETURN_IF_ERROR(internal::Audit(call, *state_));
        return state_->recording.Run(call);
      });
}

absl::Span<const Tree> Prepared::results() const {
  if (state_ == nullptr) return {};
  return state_->results;
}

const Tree& Prepared::result() const {
  static const Tree* const kNull = new Tree();
  return results().empty() ? *kNull : results()[0];
}

}  // namespace treecomm
