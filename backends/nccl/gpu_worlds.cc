#include "treecomm/backends/nccl/gpu_worlds.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/backends/nccl/nccl_transport.h"
#include "treecomm/backends/nccl/startup.h"
#include "treecomm/core/base/mutex.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/runtime/state.h"

namespace treecomm::internal::gpu {
namespace {

// How long after one rank's failure the others may take to end by themselves.
constexpr std::chrono::seconds kGrace(2);

// A run's own timeout may be meant for quick calls, and too short for a start.
CallInfo WorldCall(const RunOptions& options) {
  return StartCall(
      std::max(options.communicator.timeout, CommunicatorOptions().timeout));
}

absl::StatusOr<int> CountRanks(const World& world, const RunOptions& options) {
  if (options.ranks < 0 || options.ranks > world.max_ranks()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "cannot run ", options.ranks, " ranks: the NCCL backend has ",
        world.max_ranks(), " here"));
  }
  return options.ranks == 0 ? world.default_ranks() : options.ranks;
}

absl::Status NameRank(int rank, const absl::Status& status) {
  return Annotate(absl::StrCat("rank ", rank), status);
}

// Runs one rank. `report` gets the result before anything is torn down, and
// `comm` is reset unless it can serve again.
void RunRank(std::shared_ptr<WatchedComm>& comm, World::RankFunction function,
             const CommunicatorOptions& options,
             absl::FunctionRef<void(const absl::Status&)> report,
             std::unique_ptr<Transport> control = nullptr) {
  const GpuScope scope(*comm->device()->vendor().cuda, comm->device()->gpu());
  absl::Status status = scope.status();
  {
    absl::StatusOr<Communicator> communicator =
        MakeCommunicator(comm, options, std::move(control));
    status.Update(communicator.status());
    std::weak_ptr<CommunicatorState> state;
    if (status.ok()) {
      state = CommunicatorAccess::state(*communicator);
      status = function(*communicator);
    }
    // A failure after the function's last call is one that it has not seen.
    const std::shared_ptr<CommunicatorState> alive = state.lock();
    const bool unseen =
        alive != nullptr && !alive->resources.transport.closed();
    if (status.ok() && (unseen || comm->status().ok())) {
      status = comm->Await(StartCall(options.timeout));
    }
    report(NameRank(comm->rank(), status));
  }
  // The function may have kept the communicator, or something prepared on it.
  if (!status.ok() || !comm->status().ok() || comm.use_count() > 1)
    comm.reset();
}

// Calls a function on a thread per rank, and keeps the first error.
class Threads {
 public:
  void Report(const absl::Status& status) {
    const MutexLock lock(mutex_);
    first_error_.Update(status);
  }

  // After an error and then `grace`, aborts the communicators and their splits.
  absl::Status Run(std::vector<std::shared_ptr<WatchedComm>>& comms,
                   std::chrono::seconds grace,
                   absl::FunctionRef<void(int)> function) {
    const std::vector<std::weak_ptr<WatchedComm>> weak(comms.begin(),
                                                       comms.end());
    {
      const MutexLock lock(mutex_);
      running_ = comms.size();
    }
    std::vector<std::thread> threads;
    for (int rank = 0; rank < static_cast<int>(comms.size()); ++rank) {
      threads.emplace_back([&, rank] {
        function(rank);
        const MutexLock lock(mutex_);
        --running_;
      });
    }
    const absl::Status reason = AwaitThreads(grace);
    for (size_t rank = 0; !reason.ok() && rank < weak.size(); ++rank) {
      if (auto comm = weak[rank].lock()) comm->FailFamily(reason);
    }
    for (std::thread& thread : threads) thread.join();
    const MutexLock lock(mutex_);
    return first_error_;
  }

 private:
  // OK if all ended, and otherwise why the rest are to be aborted.
  absl::Status AwaitThreads(std::chrono::seconds grace) {
    const MutexLock lock(mutex_);
    mutex_.Await(absl::Condition(this, &Threads::EndedOrFailed));
    return mutex_.AwaitWithTimeout(absl::Condition(this, &Threads::Ended),
                                   absl::FromChrono(grace))
               ? absl::OkStatus()
               : absl::AbortedError(first_error_.message());
  }
  bool Ended() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return running_ == 0;
  }
  bool EndedOrFailed() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return Ended() || !first_error_.ok();
  }

  absl::Mutex mutex_;
  size_t running_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status first_error_ ABSL_GUARDED_BY(mutex_);
};

class ThreadWorld final : public World {
 public:
  explicit ThreadWorld(std::vector<std::shared_ptr<GpuDevice>> devices)
      : devices_(std::move(devices)) {}

  std::string_view backend() const override { return "nccl"; }
  int default_ranks() const override { return max_ranks(); }
  int max_ranks() const override { return static_cast<int>(devices_.size()); }
  bool has_rank_zero() const override { return true; }

  absl::Status Run(RankFunction function, const RunOptions& options) override {
    TC_ASSIGN_OR_RETURN(const int ranks, CountRanks(*this, options));
    Comms comms = std::exchange(idle_[ranks], {});
    const auto usable = [](const auto& comm) {
      return comm != nullptr && comm->status().ok();
    };
    if (comms.empty() || !std::all_of(comms.begin(), comms.end(), usable)) {
      comms.clear();
      TC_ASSIGN_OR_RETURN(comms, Start(ranks, WorldCall(options)));
    }
    Threads threads;
    const absl::Status status = threads.Run(comms, kGrace, [&](int rank) {
      RunRank(comms[rank], function, options.communicator,
              [&](const absl::Status& result) { threads.Report(result); });
    });
    if (std::all_of(comms.begin(), comms.end(), usable)) {
      idle_[ranks] = std::move(comms);
    }
    return status;
  }

 private:
  using Comms = std::vector<std::shared_ptr<WatchedComm>>;

  absl::StatusOr<Comms> Start(int ranks, const CallInfo& call) {
    const Vendor& vendor = devices_[0]->vendor();
    const GpuScope scope(*vendor.cuda, devices_[0]->gpu());
    TC_ASSIGN_OR_RETURN(const UniqueId id, vendor.nccl->GetUniqueId());
    Comms comms;
    for (int rank = 0; rank < ranks; ++rank) {
      comms.push_back(
          std::make_shared<WatchedComm>(devices_[rank], rank, ranks));
    }
    Threads threads;
    TC_RETURN_IF_ERROR(
        Annotate("starting NCCL", threads.Run(comms, {}, [&](int rank) {
          threads.Report(NameRank(rank, comms[rank]->Init(call, id)));
        })));
    return comms;
  }

  const std::vector<std::shared_ptr<GpuDevice>> devices_;
  std::map<int, Comms> idle_;  // By their size.
};

class ProcessWorld final : public World {
 public:
  // `control` may be null.
  ProcessWorld(std::shared_ptr<WatchedComm> everyone,
               std::unique_ptr<Transport> control)
      : everyone_(std::move(everyone)),
        control_(std::move(control)),
        meeting_(everyone_, everyone_->rank()) {}

  std::string_view backend() const override { return "nccl"; }
  int default_ranks() const override { return max_ranks(); }
  int max_ranks() const override { return everyone_->size(); }
  bool has_rank_zero() const override { return everyone_->rank() == 0; }

  absl::Status Run(RankFunction function, const RunOptions& options) override {
    TC_ASSIGN_OR_RETURN(const int ranks, CountRanks(*this, options));
    // A process that sat out the last run cannot tell how long that takes.
    const CallInfo call =
        sat_out_ ? StartCall(absl::InfiniteDuration()) : WorldCall(options);
    TC_RETURN_IF_ERROR(NameRank(everyone_->rank(),
                                Annotate("starting a run", Meet(call, ranks))));
    sat_out_ = everyone_->rank() >= ranks;
    std::unique_ptr<Transport> control;
    if (control_ != nullptr) {
      TC_ASSIGN_OR_RETURN(control, control_->Split(call, MembersOfRun(ranks)));
    }
    absl::Status status;
    if (!sat_out_) {
      RunRank(
          idle_[ranks], function, options.communicator,
          [&](const absl::Status& result) { status = result; },
          std::move(control));
    }
    return status;
  }

 private:
  std::vector<int> MembersOfRun(int ranks) const {
    std::vector<int> members(everyone_->rank() < ranks ? ranks : 0);
    std::iota(members.begin(), members.end(), 0);
    return members;
  }

  // Leaves a usable communicator in `idle_[ranks]` on the first `ranks` ranks.
  absl::Status Meet(const CallInfo& call, int ranks) {
    std::shared_ptr<WatchedComm>& comm = idle_[ranks];
    struct Slot {
      int32_t ranks;
      int32_t usable;
    };
    const Slot mine = {ranks, comm != nullptr && comm->status().ok()};
    std::vector<Transport::Bytes> all(max_ranks());
    TC_RETURN_IF_ERROR(meeting_.ExchangeSlots(
        call, {reinterpret_cast<const std::byte*>(&mine), sizeof(mine)}, 16,
        absl::MakeSpan(all)));
    bool reuse = true;
    for (int rank = 0; rank < max_ranks(); ++rank) {
      Slot slot;
      std::memcpy(&slot, all[rank].data(), sizeof(slot));
      if (slot.ranks != ranks) {
        return absl::FailedPreconditionError(
            absl::StrCat("this process asks for ", ranks, " ranks, and rank ",
                         rank, " for ", slot.ranks));
      }
      reuse &= rank >= ranks || slot.usable != 0;
    }
    if (reuse) return absl::OkStatus();
    comm.reset();
    TC_ASSIGN_OR_RETURN(comm, everyone_->Split(call, MembersOfRun(ranks)));
    return absl::OkStatus();
  }

  // No run uses these, so no run can close them.
  const std::shared_ptr<WatchedComm> everyone_;
  const std::unique_ptr<Transport> control_;
  NcclTransport meeting_;
  std::map<int, std::shared_ptr<WatchedComm>> idle_;  // By their size.
  bool sat_out_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<World>> OpenThreadWorld(
    absl::Span<const int> gpus, const NcclOptions& options) {
  TC_ASSIGN_OR_RETURN(const Platform platform, Platform::Open());
  std::vector<int> all(platform.system.gpus);
  std::iota(all.begin(), all.end(), 0);
  if (gpus.empty()) gpus = all;

  std::vector<std::shared_ptr<GpuDevice>> devices;
  for (const int gpu : gpus) {
    if (std::count(gpus.begin(), gpus.end(), gpu) > 1) {
      return absl::InvalidArgumentError(absl::StrCat(
          "GPU ", gpu, " is named twice, but NCCL needs one for each rank"));
    }
    std::vector<int> peers;
    for (const int other : all) {
      if (other != gpu && std::count(gpus.begin(), gpus.end(), other) != 0) {
        peers.push_back(other);
      }
    }
    TC_ASSIGN_OR_RETURN(devices.emplace_back(),
                        platform.OpenDevice(gpu, options, peers));
  }
  return std::make_unique<ThreadWorld>(std::move(devices));
}

absl::StatusOr<std::unique_ptr<World>> OpenProcessWorld(
    const LaunchedRank& self) {
  TC_ASSIGN_OR_RETURN(auto everyone, JoinLaunched(self, {}));
  TC_ASSIGN_OR_RETURN(auto control,
                      OpenHostControl(everyone, CommunicatorOptions().timeout));
  return std::make_unique<ProcessWorld>(std::move(everyone),
                                        std::move(control));
}

}  // namespace treecomm::internal::gpu
