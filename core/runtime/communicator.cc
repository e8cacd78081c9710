#include "treecomm/core/runtime/communicator.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/core/runtime/call.h"
#include "treecomm/core/runtime/state.h"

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
  return Communicator(std::make_shared<internal::CommunicatorState>(
                          std::move(transport), std::move(device), bounded),
                      /*borrowed=*/false);
}

Communicator& Communicator::operator=(Communicator&& other) noexcept {
  Communicator old(std::move(other));
  std::swap(state_, old.state_);
  std::swap(borrowed_, old.borrowed_);
  return *this;
}

Communicator::~Communicator() {
  if (state_ != nullptr && !borrowed_) state_->tasks.AwaitAll().IgnoreError();
}

int Communicator::rank() const { return state_->resources.topology.rank; }

int Communicator::size() const { return state_->resources.topology.size; }

std::string_view Communicator::backend() const {
  return state_->resources.topology.traits.name;
}

std::vector<int> Communicator::neighbours() const {
  const std::vector<int>& nodes = state_->resources.topology.nodes;
  std::vector<int> neighbours;
  for (int peer = 0; peer < std::ssize(nodes); ++peer) {
    if (peer != rank() && nodes[peer] == nodes[rank()]) {
      neighbours.push_back(peer);
    }
  }
  return neighbours;
}

Location Communicator::location() const { return state_->resources.location; }

Device& Communicator::device() const { return *state_->resources.device; }

const CommunicatorOptions& Communicator::options() const {
  return state_->options;
}

void Communicator::set_timeout(absl::Duration timeout) {
  state_->tasks.AwaitAll().IgnoreError();
  state_->options.timeout = timeout;
}

Stats Communicator::stats() const {
  return state_->resources.transport.stats();
}

uint32_t internal::CommunicatorAccess::LatestCollective(
    const Communicator& comm) {
  return static_cast<uint32_t>(comm.state_->protocol.sequence);
}

uint32_t internal::CommunicatorAccess::LatestSent(const Communicator& comm,
                                                  int dst) {
  return static_cast<uint32_t>(comm.state_->protocol.pairs[dst].sends);
}

uint32_t internal::CommunicatorAccess::LatestReceived(const Communicator& comm,
                                                      int src) {
  return comm.state_->protocol.pairs[src].latest_received;
}

std::string Communicator::History() const { return state_->history.ToString(); }

absl::Status Communicator::status() const {
  return state_->resources.transport.status();
}

void Communicator::Abort(std::string_view reason) {
  state_->resources.transport.Close(absl::AbortedError(reason)).IgnoreError();
}

absl::Status Communicator::Synchronize(Timeout timeout, CallSite site) {
  return internal::RunCall(*state_,
                           {internal::Operation::kSynchronize, timeout, site},
                           [](internal::Call& call) {
                             return call.transport().Synchronize(call.info());
                           });
}

}  // namespace treecomm
