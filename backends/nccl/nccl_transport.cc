#include "treecomm/backends/nccl/nccl_transport.h"

#include <cstring>
#include <utility>
#include <vector>

#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::gpu {
namespace {

// NCCL copies with wide accesses only at this alignment.
int64_t Padded(int64_t bytes) { return (bytes + 15) / 16 * 16; }

// NCCL's all-gather is a ring, and its all-reduce has a tree. Past this many
// ranks, it is faster to add up buffers that are zero but for one slot each.
constexpr int kMostRanksOnARing = 16;

}  // namespace

NcclTransport::NcclTransport(std::shared_ptr<WatchedComm> comm, int world_rank,
                             std::unique_ptr<Transport> control)
    : comm_(std::move(comm)),
      world_rank_(world_rank),
      control_(std::move(control)) {
  if (control_ == nullptr) return;
  comm_->OnFailure(
      [this](const absl::Status& reason) { control_->Abort(reason); });
}

NcclTransport::~NcclTransport() {
  comm_->OnFailure(nullptr);
  if (comm_->status().ok()) return;
  comm_->Abandon(std::make_shared<Staging>(std::move(slots_)));
}

TransportTraits NcclTransport::traits() const {
  TransportTraits traits = {
      .name = "nccl",
      .direct_bytes = int64_t{1} << 20,
      .has_all_gather = true,
      .has_reduce_scatter = true,
      .wants_few_transfers = true,
      .reduces_by_levels = true,
      .one_dtype_per_block = comm_->device()->one_dtype_per_block()};
  for (DType dtype :
       {DType::kI8, DType::kU8, DType::kI32, DType::kU32, DType::kI64,
        DType::kU64, DType::kF16, DType::kBF16, DType::kF32, DType::kF64}) {
    traits.summable_dtypes |= 1U << static_cast<int>(dtype);
  }
  return traits;
}

absl::Status NcclTransport::CloseOnError(const absl::Status& status) {
  return status.ok() ? status : comm_->Fail(status);
}

absl::StatusOr<NcclTransport::Staging> NcclTransport::AllocateStaging(
    int64_t bytes) {
  TC_ASSIGN_OR_RETURN(Buffer host, comm_->device()->AllocatePinned(bytes));
  TC_ASSIGN_OR_RETURN(Buffer device, comm_->device()->Allocate(bytes));
  return Staging{std::move(host), std::move(device)};
}

absl::Status NcclTransport::ExchangeSlots(const CallInfo& call, Bytes mine,
                                          size_t capacity,
                                          absl::Span<Bytes> all) {
  TC_RETURN_IF_ERROR(comm_->Check());
  return CloseOnError(control_ != nullptr
                          ? control_->ExchangeSlots(call, mine, capacity, all)
                          : SlotsOverNccl(call, mine, capacity, all));
}

absl::Status NcclTransport::SlotsOverNccl(const CallInfo& call, Bytes mine,
                                          size_t capacity,
                                          absl::Span<Bytes> all) {
  const auto slot_bytes = static_cast<int64_t>(capacity);
  const int64_t all_bytes = slot_bytes * size();
  if (slots_.host == nullptr) {
    TC_ASSIGN_OR_RETURN(slots_, AllocateStaging(all_bytes + slot_bytes));
  }
  std::byte* host = slots_.host.get();
  std::byte* outgoing = size() == 1 ? host : host + all_bytes;
  std::memmove(outgoing, mine.data(), mine.size());
  for (int r = 0; r < size(); ++r) all[r] = {host + r * slot_bytes, capacity};
  if (size() == 1) return absl::OkStatus();

  GpuDevice& device = *comm_->device();
  std::byte* gathered = slots_.device.get();
  std::byte* own = gathered + rank() * slot_bytes;
  Transfer transfer = {
      Transfer::Kind::kAllGather, DType::kU8, 0, slot_bytes, own, gathered};
  if (size() > kMostRanksOnARing) {
    std::memset(host, 0, all_bytes);
    std::memcpy(host + rank() * slot_bytes, outgoing, mine.size());
    TC_RETURN_IF_ERROR(
        device.Memcpy(gathered, host, all_bytes, Direction::kToDevice));
    transfer = {Transfer::Kind::kAllReduce,
                DType::kU32,
                0,
                all_bytes,
                gathered,
                gathered};
  } else {
    TC_RETURN_IF_ERROR(device.Memcpy(own, outgoing,
                                     static_cast<int64_t>(mine.size()),
                                     Direction::kToDevice));
  }
  TC_RETURN_IF_ERROR(comm_->Launch(call, {transfer}));
  TC_RETURN_IF_ERROR(
      device.Memcpy(host, gathered, all_bytes, Direction::kToHost));
  return comm_->Await(call);
}

absl::Status NcclTransport::ExchangeOnHost(const CallInfo& call,
                                           absl::Span<const Transfer> batch) {
  TC_RETURN_IF_ERROR(comm_->Check());
  return CloseOnError(control_ != nullptr
                          ? control_->ExchangeOnHost(call, batch)
                          : BatchOverNccl(call, batch));
}

absl::Status NcclTransport::BatchOverNccl(const CallInfo& call,
                                          absl::Span<const Transfer> batch) {
  int64_t out_bytes = 0;
  int64_t in_bytes = 0;
  for (const Transfer& transfer : batch) {
    (transfer.src != nullptr ? out_bytes : in_bytes) += Padded(transfer.bytes);
  }
  TC_ASSIGN_OR_RETURN(Staging staging, AllocateStaging(out_bytes + in_bytes));
  std::byte* host = staging.host.get();
  std::byte* memory = staging.device.get();

  // What goes out lies before what comes in.
  std::vector<Transfer> staged(batch.begin(), batch.end());
  int64_t out = 0;
  int64_t in = out_bytes;
  for (Transfer& transfer : staged) {
    if (transfer.src != nullptr) {
      std::memcpy(host + out, transfer.src, transfer.bytes);
      transfer.src = memory + std::exchange(out, out + Padded(transfer.bytes));
    } else {
      transfer.dst = memory + std::exchange(in, in + Padded(transfer.bytes));
    }
  }

  GpuDevice& device = *comm_->device();
  absl::Status moved = [&] {
    TC_RETURN_IF_ERROR(
        device.Memcpy(memory, host, out_bytes, Direction::kToDevice));
    TC_RETURN_IF_ERROR(comm_->Launch(call, staged));
    TC_RETURN_IF_ERROR(device.Memcpy(host + out_bytes, memory + out_bytes,
                                     in_bytes, Direction::kToHost));
    return comm_->Await(call, Peers(batch));
  }();
  if (!moved.ok()) {
    comm_->Abandon(std::make_shared<Staging>(std::move(staging)));
    return moved;
  }
  for (size_t i = 0; i < batch.size(); ++i) {
    if (batch[i].src != nullptr) continue;
    std::memcpy(batch[i].dst, host + (staged[i].dst - memory), batch[i].bytes);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Transport>> NcclTransport::Split(
    const CallInfo& call, absl::Span<const int> members) {
  TC_RETURN_IF_ERROR(comm_->status());
  absl::StatusOr<std::unique_ptr<Transport>> control = nullptr;
  if (control_ != nullptr) control = control_->Split(call, members);
  TC_RETURN_IF_ERROR(CloseOnError(control.status()));
  TC_ASSIGN_OR_RETURN(std::shared_ptr<WatchedComm> comm,
                      comm_->Split(call, members));
  if (comm == nullptr) return nullptr;
  return std::make_unique<NcclTransport>(std::move(comm), world_rank_,
                                         *std::move(control));
}

void NcclTransport::Abort(const absl::Status& reason) {
  comm_->Fail(absl::AbortedError(reason.message())).IgnoreError();
}

void NcclTransport::Abandon(std::shared_ptr<const void> memory) {
  if (control_ != nullptr) control_->Abandon(memory);
  comm_->Abandon(std::move(memory));
}

}  // namespace treecomm::internal::gpu
