#include "treecomm/core/runtime/communicator.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/runtime/call.h"
#include "treecomm/core/runtime/context.h"

namespace treecomm {

absl::StatusOr<Communicator> Communicator::Create(
    std::unique_ptr<Transport> transport, std::shared_ptr<Device> device,
    const CommunicatorOptions& options) {
  constexpr int64_t kMinStagingBytes = 4096;
  if (transport == nullptr || device == nullptr) {
    return absl::InvalidArgumentError(
        "a communicator needs a transport and a device");
  }
  if (transport->rank() < 0 || transport->rank() >= transport->size()) {
    return absl::InvalidArgumentError(absl::StrCat("the transport has rank ",
                                                   transport->rank(), " of ",
                                                   transport->size()));
  }
  if (options.staging_bytes < kMinStagingBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("staging_bytes is ", options.staging_bytes,
                     ", but must be at least ", kMinStagingBytes));
  }
  CommunicatorOptions bounded = options;
  // No call could use more, and plans may add to it without overflow.
  bounded.staging_bytes = std::min(options.staging_bytes, int64_t{1} << 60);
  return Communicator(std::make_shared<internal::Context>(
      std::move(transport), std::move(device), std::move(bounded)));
}

Communicator::Communicator(std::shared_ptr<internal::Context> context)
    : context_(std::move(context)) {}

int Communicator::rank() const { return context_->topology.rank; }

int Communicator::size() const { return context_->topology.size; }

std::string_view Communicator::backend() const {
  return context_->topology.traits.name;
}

Location Communicator::location() const { return context_->location; }

Device& Communicator::device() const { return *context_->device; }

const CommunicatorOptions& Communicator::options() const {
  return context_->options;
}

void Communicator::set_timeout(absl::Duration timeout) {
  context_->options.timeout = timeout;
}

Stats Communicator::stats() const { return context_->link.stats(); }

std::string Communicator::History() const {
  return context_->history.ToString();
}

absl::Status Communicator::status() const { return context_->link.status(); }

void Communicator::Abort(std::string_view reason) {
  context_->link.Close(absl::AbortedError(reason)).IgnoreError();
}

absl::Status Communicator::Synchronize(Timeout timeout, CallSite site) {
  return internal::RunCall(
      *this, {internal::Operation::kSynchronize, timeout, site},
      [](internal::Call& call) { return call.Synchronize(); });
}

}  // namespace treecomm
