#include "treecomm/explain/dry_run.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "treecomm/core/base/status_macros.h"
#include "treecomm/sim/hollow_device.h"
#include "treecomm/sim/instrumented.h"

namespace treecomm::explain {
namespace {

using Kind = Transfer::Kind;

class RecordingDevice final : public internal::HollowDevice {
 public:
  RecordingDevice(const CostModel& model, DryRunLog& log)
      : model_(model), log_(log) {}

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    TC_ASSIGN_OR_RETURN(const Buffer hollow, HollowDevice::Allocate(bytes));
    log_.live_bytes += bytes;
    log_.peak_bytes = std::max(log_.peak_bytes, log_.live_bytes);
    return Buffer(hollow.get(), [&live = log_.live_bytes, bytes](std::byte*) {
      live -= bytes;
    });
  }

  absl::Status Run(const CopyBatch& batch) override {
    return Charge(internal::KernelBytes(batch));
  }
  absl::Status Run(const ReduceBatch& batch) override {
    return Charge(internal::KernelBytes(batch));
  }

 private:
  absl::Status Charge(int64_t bytes) {
    log_.timeline.last_kernels += model_.KernelTime(bytes);
    return absl::OkStatus();
  }

  const CostModel& model_;
  DryRunLog& log_;
};

class RecordingTransport final : public Transport {
 public:
  RecordingTransport(int rank, const ExplainOptions& options, DryRunLog& log)
      : rank_(rank), options_(options), log_(log), all_(options.ranks) {
    std::iota(all_.begin(), all_.end(), 0);
    log_.received.assign(options.ranks, 0);
  }

  int rank() const override { return rank_; }
  int size() const override { return options_.ranks; }
  TransportTraits traits() const override {
    // A backend's own sum would have no senders to name.
    return {.name = "explain",
            .direct_bytes = options_.traits.direct_bytes,
            .has_all_gather = options_.traits.has_all_gather};
  }

  absl::Status Enqueue(const CallInfo&,
                       absl::Span<const Transfer> batch) override {
    std::vector<bool> meets(size());
    bool collective = false;
    for (const Transfer& transfer : batch) {
      meets[transfer.peer] = true;
      collective |=
          transfer.kind != Kind::kSend && transfer.kind != Kind::kRecv;
      if (transfer.kind == Kind::kAllGather) {
        for (int64_t& bytes : log_.received) bytes += transfer.bytes;
        log_.received[rank_] = 0;
      } else if (transfer.dst != nullptr) {
        log_.received[transfer.peer] += transfer.bytes;
      }
    }
    Timeline::Step& step = log_.timeline.steps.emplace_back();
    step.kernels = std::exchange(log_.timeline.last_kernels, {});
    step.batch = options_.cost_model.BatchTime(all_, rank_, batch);
    for (const int peer : all_) {
      if (collective || meets[peer]) step.peers.push_back(peer);
    }
    return absl::OkStatus();
  }

  absl::Status ExchangeSlots(const CallInfo&, Bytes, size_t,
                             absl::Span<Bytes>) override {
    return Alone();
  }
  absl::Status ExchangeOnHost(const CallInfo&,
                              absl::Span<const Transfer>) override {
    return Alone();
  }
  absl::StatusOr<std::unique_ptr<Transport>> Split(
      const CallInfo&, absl::Span<const int>) override {
    return Alone();
  }
  absl::Status Synchronize(const CallInfo&) override {
    return absl::OkStatus();
  }
  void Abort(const absl::Status&) override {}

 private:
  static absl::Status Alone() {
    return absl::AbortedError("a rank that runs alone cannot hear from others");
  }

  const int rank_;
  const ExplainOptions& options_;
  DryRunLog& log_;
  std::vector<int> all_;
};

// `steps` has each rank's next one, or null. Drops those that must wait for a
// peer to finish another first.
void DropBlockedSteps(std::vector<const Timeline::Step*>& steps) {
  for (bool dropped = true; std::exchange(dropped, false);) {
    for (size_t rank = 0; rank < steps.size(); ++rank) {
      const auto is_elsewhere = [&](int peer) {
        return steps[peer] == nullptr ||
               !std::ranges::binary_search(steps[peer]->peers,
                                           static_cast<int>(rank));
      };
      if (steps[rank] != nullptr &&
          std::ranges::any_of(steps[rank]->peers, is_elsewhere)) {
        steps[rank] = nullptr;
        dropped = true;
      }
    }
  }
}

}  // namespace

absl::StatusOr<Communicator> CreateDryRun(int rank,
                                          const ExplainOptions& options,
                                          DryRunLog& log) {
  return Communicator::Create(
      std::make_unique<RecordingTransport>(rank, options, log),
      std::make_shared<RecordingDevice>(options.cost_model, log),
      {.staging_bytes = options.staging_bytes});
}

absl::StatusOr<absl::Duration> ModelledFinishTime(
    absl::Span<const Timeline> timelines) {
  const size_t ranks = timelines.size();
  std::vector<size_t> done(ranks);
  std::vector<absl::Duration> clocks(ranks);
  std::vector<absl::Duration> arrivals(ranks);
  std::vector<const Timeline::Step*> next(ranks);
  for (bool moved = true; std::exchange(moved, false);) {
    for (size_t rank = 0; rank < ranks; ++rank) {
      const std::vector<Timeline::Step>& steps = timelines[rank].steps;
      next[rank] = done[rank] < steps.size() ? &steps[done[rank]] : nullptr;
      if (next[rank] != nullptr)
        arrivals[rank] = clocks[rank] + next[rank]->kernels;
    }
    DropBlockedSteps(next);
    for (size_t rank = 0; rank < ranks; ++rank) {
      if (next[rank] == nullptr) continue;
      absl::Duration start = arrivals[rank];
      for (const int peer : next[rank]->peers)
        start = std::max(start, arrivals[peer]);
      clocks[rank] = start + next[rank]->batch;
      ++done[rank];
      moved = true;
    }
  }
  absl::Duration end;
  for (size_t rank = 0; rank < ranks; ++rank) {
    if (done[rank] < timelines[rank].steps.size()) {
      return absl::InternalError("the plans of the ranks do not meet");
    }
    end = std::max(end, clocks[rank] + timelines[rank].last_kernels);
  }
  return end;
}

}  // namespace treecomm::explain
