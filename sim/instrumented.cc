#include "treecomm/sim/instrumented.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal {
namespace {

// Stops short of kNever.
int64_t Later(int64_t time, absl::Duration by) {
  return time + std::clamp<int64_t>(absl::ToInt64Nanoseconds(by), 0,
                                    kNever - 1 - time);
}

std::string Injected(const Fault& fault) {
  return absl::StrCat("injected fault: ", fault.ToString());
}

class InstrumentedTransport final : public Transport {
 public:
  InstrumentedTransport(std::unique_ptr<ThreadTransport> inner,
                        std::shared_ptr<Instruments> instruments)
      : instruments_(std::move(instruments)),
        inner_(std::move(inner)),
        cluster_(*instruments_->cluster),
        self_(inner_->endpoint()),
        state_(cluster_.rank(self_.world_rank)),
        seeded_(instruments_->seed.has_value()) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }
  TransportTraits traits() const override { return inner_->traits(); }
  std::vector<int> nodes() const override { return inner_->nodes(); }
  int world_rank() const override { return inner_->world_rank(); }
  int64_t Now() const override {
    return seeded_ ? state_.clock.load() : inner_->Now();
  }

  absl::Status ExchangeSlots(const CallInfo& call, Bytes mine, size_t capacity,
                             absl::Span<Bytes> all) override {
    TC_RETURN_IF_ERROR(Enter(call));
    if (!seeded_) return inner_->ExchangeSlots(call, mine, capacity, all);
    int64_t& met_at = self_.group->slots_met_at[++slot_rounds_ % 2];
    met_at = std::max(met_at, Now());
    const absl::Status status =
        inner_->ExchangeSlots(call, mine, capacity, all);
    if (status.ok()) AdvanceTo(met_at);
    return Exit(call, status, [&] {
      // A host sends only the used part of a slot, and a GPU all of it.
      size_t used = 0;
      for (Bytes slot : all) used += slot.size();
      return GatherOnHostTime(model().has_host_control() ? used / size()
                                                         : capacity);
    });
  }

  absl::Status ExchangeOnHost(const CallInfo& call,
                              absl::Span<const Transfer> batch) override {
    TC_RETURN_IF_ERROR(Enter(call));
    return Exit(call, inner_->ExchangeOnHost(call, batch),
                [&] { return ControlTime(batch); });
  }

  absl::Status Enqueue(const CallInfo& call,
                       absl::Span<const Transfer> batch) override {
    TC_RETURN_IF_ERROR(Enter(call));
    return Exit(call, inner_->Enqueue(call, batch),
                [&] { return BatchTime(batch); });
  }

  absl::Status Synchronize(const CallInfo& call) override {
    TC_RETURN_IF_ERROR(Enter(call));
    return Exit(call, inner_->Synchronize(call),
                [&] { return model().host_wait; });
  }

  absl::StatusOr<std::unique_ptr<Transport>> Split(
      const CallInfo& call, absl::Span<const int> members) override {
    TC_RETURN_IF_ERROR(Enter(call));
    auto child = inner_->SplitThreads(call, members);
    TC_RETURN_IF_ERROR(Exit(call, child.status(),
                            [&] { return GatherOnHostTime(sizeof(int)); }));
    if (*child == nullptr) return nullptr;
    return Instrument(*std::move(child), instruments_);
  }

  void Abort(const absl::Status& reason) override { inner_->Abort(reason); }
  std::unique_ptr<Worker> CreateWorker() override {
    return inner_->CreateWorker();
  }

 private:
  const CostModel& model() const { return instruments_->model; }

  absl::Duration BatchTime(absl::Span<const Transfer> batch) const {
    return model().BatchTime(self_.group->world_ranks, rank(), batch);
  }

  absl::Duration ControlTime(absl::Span<const Transfer> batch) const {
    return model().ControlTime(self_.group->world_ranks, rank(), batch);
  }

  absl::Duration GatherOnHostTime(size_t bytes) const {
    return ControlTime({{.kind = Transfer::Kind::kAllGather,
                         .bytes = static_cast<int64_t>(bytes)}});
  }

  void AdvanceTo(int64_t time) { state_.clock = std::max(Now(), time); }

  absl::Status Enter(const CallInfo& call) {
    // A closed transport may belong to a run that is over.
    if (self_.closed) return self_.error;
    if (seeded_) {
      if (cluster_.ThisThread(world_rank()) == nullptr) {
        return Fail(absl::FailedPreconditionError(
            "in a seeded run, only a rank's own thread may call treecomm"));
      }
      SetDeadline(call);
    }
    for (const Fault& fault : instruments_->faults.NextCall(world_rank())) {
      Suffer(fault);
    }
    return self_.closed ? self_.error : absl::OkStatus();
  }

  // The transport calls of one operation share a deadline.
  void SetDeadline(const CallInfo& call) {
    if (call.deadline.when() == last_call_.deadline.when() &&
        call.sequence == last_call_.sequence &&
        call.operation == last_call_.operation) {
      return;
    }
    last_call_ = call;
    self_.deadline_at = call.deadline.is_never()
                            ? kNever
                            : Later(Now(), call.deadline.timeout());
  }

  void Suffer(const Fault& fault) {
    const absl::Status error = absl::AbortedError(Injected(fault));
    if (fault.kind == Fault::Kind::kFailCall) {
      Fail(error).IgnoreError();  // Enter returns it.
    } else if (fault.kind == Fault::Kind::kKill) {
      const Lock lock = cluster_.Acquire();
      while (!state_.endpoints.empty()) {
        cluster_.Fail(*state_.endpoints.back(), error, "died");
      }
    } else if (seeded_) {
      instruments_->Spend(world_rank(), fault.delay);
      Lock lock = cluster_.Acquire();
      cluster_.scheduler().Yield(*cluster_.ThisThread(world_rank()), lock);
    } else {
      absl::SleepFor(fault.delay);
    }
  }

  absl::Status Fail(const absl::Status& error) {
    const Lock lock = cluster_.Acquire();
    cluster_.Fail(self_, error, "failed");
    return self_.error;
  }

  // Charges the call to the clock, and gives other ranks a turn.
  absl::Status Exit(const CallInfo& call, absl::Status status,
                    absl::FunctionRef<absl::Duration()> cost) {
    if (!seeded_) return status;
    const int64_t entered = Now();
    Lock lock = cluster_.Acquire();
    AdvanceTo(self_.met_at);
    if (status.ok()) instruments_->Spend(world_rank(), cost());
    if (status.ok() && Now() > self_.deadline_at) {
      state_.clock = std::max(entered, self_.deadline_at);
      status = absl::DeadlineExceededError(absl::StrCat(
          "time ran out after ", absl::FormatDuration(call.deadline.timeout()),
          " of modelled time, in a transfer"));
      cluster_.Fail(self_, status, "failed");
    }
    cluster_.scheduler().Yield(*cluster_.ThisThread(world_rank()), lock);
    return status;
  }

  const std::shared_ptr<Instruments> instruments_;
  const std::unique_ptr<ThreadTransport> inner_;
  Cluster& cluster_;
  Endpoint& self_;
  RankState& state_;
  const bool seeded_;
  uint64_t slot_rounds_ = 0;
  CallInfo last_call_;
};

// Charges kernels to one rank's clock.
struct Meter {
  void Charge(int64_t bytes) const {
    instruments->Spend(rank, instruments->model.KernelTime(bytes));
  }

  std::shared_ptr<Instruments> instruments;
  int rank;
};

class InstrumentedBatch final : public PreparedBatch {
 public:
  InstrumentedBatch(std::unique_ptr<PreparedBatch> inner, Meter meter,
                    int64_t bytes)
      : inner_(std::move(inner)), meter_(std::move(meter)), bytes_(bytes) {}

  absl::Status Run() override {
    meter_.Charge(bytes_);
    return inner_->Run();
  }

 private:
  const std::unique_ptr<PreparedBatch> inner_;
  const Meter meter_;
  const int64_t bytes_;
};

class InstrumentedDevice final : public Device {
 public:
  InstrumentedDevice(std::shared_ptr<Device> inner, Meter meter)
      : inner_(std::move(inner)), meter_(std::move(meter)) {}

  Location location() const override { return inner_->location(); }
  bool can_cast() const override { return inner_->can_cast(); }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    const std::vector<Fault> faults =
        meter_.instruments->faults.NextAllocation(meter_.rank);
    if (faults.empty()) return inner_->Allocate(bytes);
    return absl::ResourceExhaustedError(Injected(faults.front()));
  }

  void ReleaseUnusedMemory() override { inner_->ReleaseUnusedMemory(); }

  absl::Status Run(const CopyBatch& batch) override { return RunAny(batch); }
  absl::Status Run(const ReduceBatch& batch) override { return RunAny(batch); }

  absl::StatusOr<std::unique_ptr<PreparedBatch>> Prepare(
      const CopyBatch& batch) override {
    return PrepareAny(batch);
  }
  absl::StatusOr<std::unique_ptr<PreparedBatch>> Prepare(
      const ReduceBatch& batch) override {
    return PrepareAny(batch);
  }

  absl::Status Upload(const CopyBatch& batch, std::byte* block,
                      int64_t bytes) override {
    return inner_->Upload(batch, block, bytes);
  }
  absl::Status Download(const std::byte* src, std::byte* host_dst,
                        int64_t bytes) override {
    return inner_->Download(src, host_dst, bytes);
  }
  void Retain(std::shared_ptr<const void> memory) override {
    inner_->Retain(std::move(memory));
  }

 private:
  template <typename AnyBatch>
  absl::Status RunAny(const AnyBatch& batch) {
    meter_.Charge(KernelBytes(batch));
    return inner_->Run(batch);
  }

  template <typename AnyBatch>
  absl::StatusOr<std::unique_ptr<PreparedBatch>> PrepareAny(
      const AnyBatch& batch) {
    TC_ASSIGN_OR_RETURN(std::unique_ptr<PreparedBatch> prepared,
                        inner_->Prepare(batch));
    return std::make_unique<InstrumentedBatch>(std::move(prepared), meter_,
                                               KernelBytes(batch));
  }

  const std::shared_ptr<Device> inner_;
  const Meter meter_;
};

}  // namespace

int64_t KernelBytes(const CopyBatch& batch) {
  int64_t total = 0;
  for (const Copy& copy : batch.copies()) {
    int64_t bytes = 2 * copy.run_bytes;
    for (const CopyDim& dim : batch.dims(copy)) bytes *= dim.size;
    total += bytes;
  }
  for (const Cast& cast : batch.casts()) {
    int64_t bytes = cast.count * (DTypeSize(cast.from) + DTypeSize(cast.to));
    for (const CopyDim& dim : batch.dims(cast)) bytes *= dim.size;
    total += bytes;
  }
  return total;
}

int64_t KernelBytes(const ReduceBatch& batch) {
  int64_t total = 0;
  for (const Reduction& reduction : batch.reductions()) {
    total +=
        reduction.count * (DTypeSize(reduction.dtype) * reduction.num_sources +
                           DTypeSize(reduction.result));
  }
  return total;
}

void Instruments::Spend(int rank, absl::Duration time) {
  if (!seed.has_value()) return;
  std::atomic<int64_t>& clock = cluster->rank(rank).clock;
  clock = Later(clock, time);
}

SimReport Instruments::Report() {
  SimReport report = {.seed = seed};
  for (int rank = 0; rank < cluster->size(); ++rank) {
    report.modelled_time =
        std::max(report.modelled_time,
                 absl::Nanoseconds(cluster->rank(rank).clock.load()));
  }
  faults.Report(report);
  return report;
}

std::unique_ptr<Transport> Instrument(
    std::unique_ptr<ThreadTransport> transport,
    std::shared_ptr<Instruments> instruments) {
  return std::make_unique<InstrumentedTransport>(std::move(transport),
                                                 std::move(instruments));
}

std::shared_ptr<Device> Instrument(std::shared_ptr<Device> device, int rank,
                                   std::shared_ptr<Instruments> instruments) {
  return std::make_shared<InstrumentedDevice>(
      std::move(device), Meter{std::move(instruments), rank});
}

}  // namespace treecomm::internal
