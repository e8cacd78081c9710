#include "treecomm/core/runtime/prepared.h"

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/runtime/agreement.h"
#include "treecomm/core/runtime/call.h"
#include "treecomm/core/runtime/program.h"

namespace treecomm {
namespace internal {

struct PreparedState {
  std::shared_ptr<Context> context;
  Program program;
  std::vector<Tree> results;
  bool collective = true;
  uint64_t runs = 0;   // Of a pair.
  std::string origin;  // "PrepareAllReduce #3"
};

absl::StatusOr<Prepared> PrepareCall(
    Communicator& comm, const CallSpec& spec,
    absl::FunctionRef<absl::StatusOr<std::vector<Tree>>(Call&)> body) {
  auto state = std::make_unique<PreparedState>();
  state->context = CommunicatorAccess::context(comm);
  state->collective = IsCollective(spec.operation);
  const auto record = [&](Call& call) {
    state->origin = call.info().ToString();
    return body(call);
  };
  TC_ASSIGN_OR_RETURN(state->results,
                      RunCall(*state->context, spec, record, &state->program));
  return Prepared(std::move(state));
}

absl::StatusOr<Prepared> PrepareOneTreeCall(
    Communicator& comm, const CallSpec& spec,
    absl::FunctionRef<absl::StatusOr<Tree>(Call&)> body) {
  return PrepareCall(comm, spec,
                     [&](Call& call) -> absl::StatusOr<std::vector<Tree>> {
                       std::vector<Tree> results(1);
                       TC_ASSIGN_OR_RETURN(results[0], body(call));
                       return results;
                     });
}

namespace {

// Only the receiver can tell, so a mismatch closes the communicator.
absl::Status AuditPair(Call& call, const Program::Pairing& pairing) {
  constexpr int64_t kBytes = sizeof(uint32_t);
  const auto numbers = std::make_shared<std::array<uint32_t, 2>>();
  (*numbers)[0] = pairing.own_number;
  auto* const bytes = reinterpret_cast<std::byte*>(numbers->data());
  const Transfer batch[] = {
      {Transfer::Kind::kSend, DType::kU8, pairing.dst, kBytes, bytes},
      {Transfer::Kind::kRecv, DType::kU8, pairing.src, kBytes, nullptr,
       bytes + kBytes}};
  Link& link = call.link();
  if (absl::Status status =
          link.Check(link.transport().ExchangeOnHost(call.info(), batch));
      !status.ok()) {
    link.transport().Abandon(numbers);
    return status;
  }
  if ((*numbers)[1] == pairing.src_number) return absl::OkStatus();
  return link.Close(absl::FailedPreconditionError(
      absl::StrCat("ranks disagree on what they run: rank ", call.rank(),
                   " expects PrepareSendRecv #", pairing.src_number,
                   " of rank ", pairing.src, ", which runs #", (*numbers)[1])));
}

absl::Status RunProgram(Call& call, const PreparedState& state) {
  if (state.collective && call.topology().traits.audits) {
    Proposal proposal;
    proposal.terms.Add("what they run", state.origin);
    TC_RETURN_IF_ERROR(Agreement(call).Reach(proposal));
  }
  if (state.program.pairing && call.topology().traits.audits) {
    TC_RETURN_IF_ERROR(AuditPair(call, *state.program.pairing));
  }
  for (const Program::Step& step : state.program.steps) {
    const Call::Phase phase(call, step.phase);
    absl::Status status =
        step.batch != nullptr
            ? call.link().Check(step.batch->Run())
            : call.link().Enqueue(call.info(), step.transfers);
    if (!status.ok()) {
      call.link().transport().Abandon(state.program.owners);
      return status;
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace internal

Prepared::Prepared(std::unique_ptr<internal::PreparedState> state)
    : state_(std::move(state)) {}

Prepared::Prepared(Prepared&&) noexcept = default;

Prepared& Prepared::operator=(Prepared&& other) noexcept {
  Prepared old(std::move(*this));
  state_ = std::move(other.state_);
  return *this;
}

Prepared::~Prepared() {
  // The last run may still be on the stream.
  if (state_ != nullptr && !state_->context->location.is_host()) {
    state_->context->device->Retain(state_->program.owners);
  }
}

absl::Status Prepared::Run(Timeout timeout, CallSite site) {
  if (state_ == nullptr) {
    return absl::FailedPreconditionError("Run: the Prepared was moved from");
  }
  using internal::Operation;
  const Operation operation =
      state_->collective ? Operation::kRun : Operation::kRunPair;
  const auto& pairing = state_->program.pairing;
  return internal::RunCall(*state_->context,
                           {operation, timeout, site, /*check=*/false,
                            pairing ? pairing->dst : -1, &state_->runs},
                           [&](internal::Call& call) {
                             return internal::RunProgram(call, *state_);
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
