#include "treecomm/core/call/call_context.h"

#include "absl/strings/str_cat.h"

namespace treecomm::internal {

RankResources::RankResources(std::unique_ptr<Transport> transport_in,
                             std::shared_ptr<Device> device_in,
                             int64_t staging_bytes,
                             std::shared_ptr<Trace> trace_in)
    : device(std::move(device_in)),
      transport(std::move(transport_in)),
      topology{transport.unguarded().rank(), transport.unguarded().size(),
               staging_bytes, transport.unguarded().traits(),
               transport.unguarded().nodes()},
      location(device->location()),
      trace(std::move(trace_in)) {}

absl::Status CallContext::NotARank(std::string_view role, int rank) const {
  return absl::InvalidArgumentError(absl::StrCat(
      role, " ", rank, " is not a rank of this communicator of ", size()));
}

absl::Status CallContext::CloseFor(const absl::Status& error) const {
  const bool local =
      operation_ == Operation::kToHost || operation_ == Operation::kToDevice;
  if (local && absl::IsResourceExhausted(error)) return error;
  return transport().Check(error);
}

absl::StatusOr<Buffer> CallContext::Allocate(int64_t bytes) const {
  if (bytes == 0) return Buffer();
  return Fatal(device().Allocate(bytes));
}

void CallContext::Phase::Begin() {
  if (!call_.location().is_host()) call_.device().BeginRange(name_);
  if (call_.resources_.trace != nullptr) begin_ = call_.transport().Now();
}

void CallContext::Phase::End() {
  if (!call_.location().is_host()) call_.device().EndRange();
  if (Trace* trace = call_.resources_.trace.get()) {
    GuardedTransport& transport = call_.transport();
    trace->Add(transport.world_rank(), name_, sequence_, begin_,
               transport.Now());
  }
}

}  // namespace treecomm::internal
