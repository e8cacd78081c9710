#include "treecomm/sim/launch.h"

#include <algorithm>
#include <exception>
#include <numeric>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "treecomm/backends/host/host_device.h"
#include "treecomm/backends/host/system.h"
#include "treecomm/core/base/rank_list.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/sim/cluster.h"
#include "treecomm/sim/fault_injector.h"
#include "treecomm/sim/hollow_device.h"
#include "treecomm/sim/instrumented.h"
#include "treecomm/sim/system.h"
#include "treecomm/sim/thread_transport.h"

namespace treecomm::internal {
namespace {

using RankFunction = absl::FunctionRef<absl::Status(BareRank&)>;

absl::Status Validate(int ranks, const SimOptions& options) {
  if (ranks < 1 || ranks > kMaxSimulatedRanks) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the simulator runs 1 to ", kMaxSimulatedRanks, " ranks, not ", ranks));
  }
  if (options.traits.direct_bytes < 1) {
    return absl::InvalidArgumentError("direct_bytes must be positive");
  }
  if (options.traits.ranks_per_node < 1) {
    return absl::InvalidArgumentError("ranks_per_node must be positive");
  }
  if ((options.traits.summable_dtypes & SimTraits::Bit(DType::kBool)) != 0) {
    return absl::InvalidArgumentError("a transport cannot sum bools");
  }
  TC_RETURN_IF_ERROR(options.cost_model.Validate());
  return FaultInjector::Validate(ranks, options);
}

absl::Status CallAndCatch(RankFunction fn, BareRank& rank) {
  try {
    return fn(rank);
  } catch (const std::exception& exception) {
    return absl::InternalError(
        absl::StrCat("an exception was thrown: ", exception.what()));
  } catch (...) {
    return absl::InternalError("an exception was thrown");
  }
}

void AwaitWorkers(Cluster& cluster, RankState& rank, Lock& lock) {
  while (!rank.workers.empty()) {
    cluster.AwaitProgress(rank.thread, *rank.workers.back(), lock);
  }
}

// Tells those that wait for `rank` that it has returned `status`. A success
// first lets its asynchronous calls finish, and a failure ends them.
void Retire(Cluster& cluster, int rank, const absl::Status& status) {
  Lock lock = cluster.Acquire();
  RankState& state = cluster.rank(rank);
  if (status.ok()) AwaitWorkers(cluster, state, lock);
  state.returned = true;
  CloseReason reason = {absl::StatusCode::kDeadlineExceeded,
                        absl::StrCat("rank ", rank, " has returned")};
  if (!status.ok() && cluster.rank(rank).failures.empty()) {
    cluster.NoteFailure(rank, status, /*released=*/false);
    absl::StrAppend(&reason.cause, " ", status.ToString());
  } else if (!status.ok()) {
    // Its message quotes another's, and a chain of them would grow unbounded.
    absl::StrAppend(&reason.cause, " ",
                    absl::StatusCodeToString(status.code()));
  }
  cluster.LeaveAll(rank, reason);
  AwaitWorkers(cluster, state, lock);
}

// The failure that made a rank return the error `result`: the first that it
// quotes, or else the first of all. Any others were survived, or came of it.
const Failure& FailureBehind(const absl::Status& result,
                             const RankState& rank) {
  for (const Failure& failure : rank.failures) {
    if (absl::StrContains(result.message(), failure.error.message())) {
      return failure;
    }
  }
  return rank.failures.front();
}

absl::Status RootCause(const Cluster& cluster,
                       absl::Span<const absl::Status> results,
                       const SimOptions& options) {
  const auto order = [&](int rank) {
    const Failure& failure = FailureBehind(results[rank], cluster.rank(rank));
    return std::pair(failure.released, failure.place);
  };
  int first = -1;
  for (int rank = 0; rank < cluster.size(); ++rank) {
    if (!results[rank].ok() && (first < 0 || order(rank) < order(first))) {
      first = rank;
    }
  }
  if (first < 0) return absl::OkStatus();
  const absl::Status& cause = results[first];
  std::vector<int> alike;
  for (int rank = 0; rank < cluster.size(); ++rank) {
    if (results[rank] == cause) alike.push_back(rank);
  }
  std::string text = absl::StrCat(RankList(alike), ": ", cause.message());
  if (options.seed.has_value()) {
    absl::StrAppend(&text, "\nTo replay, set ", kSeedVariable, "=",
                    *options.seed, " or SimOptions::seed = ", *options.seed);
  }
  absl::Status status(cause.code(), text);
  cause.ForEachPayload([&](std::string_view url, const absl::Cord& payload) {
    status.SetPayload(url, payload);
  });
  return status;
}

std::shared_ptr<Cluster> MakeCluster(int ranks, const SimOptions& options,
                                     Memory memory) {
  const TransportTraits traits = {
      .name = "sim",
      .direct_bytes = options.traits.direct_bytes,
      .summable_dtypes = options.traits.summable_dtypes,
      .has_all_gather = options.traits.has_all_gather,
      .audits = options.audit,
      .can_average = options.traits.can_average,
      .has_reduce_scatter = options.traits.has_reduce_scatter,
      .wants_few_transfers = options.traits.wants_few_transfers,
      .reduces_by_levels = options.traits.reduces_by_levels};
  const bool seeded = options.seed.has_value();
  auto cluster = std::make_shared<Cluster>(
      ranks, options.traits.ranks_per_node, traits,
      options.spin && !seeded && ranks <= UsableCores().count,
      memory == Memory::kHollow);
  cluster->set_scheduler(
      seeded ? MakeSeededScheduler(*cluster, *options.seed)
             : MakeFreeScheduler(*cluster, options.thread_grace));
  return cluster;
}

// `instruments` is null in a plain run, which then pays nothing for them.
// `devices`, unless null, receives each rank's without its instruments.
std::vector<BareRank> MakeRanks(const std::shared_ptr<Cluster>& cluster,
                                const std::shared_ptr<Instruments>& instruments,
                                std::vector<std::shared_ptr<Device>>* devices) {
  std::vector<int> everyone(cluster->size());
  std::iota(everyone.begin(), everyone.end(), 0);
  const auto world = std::make_shared<Group>(everyone, /*is_world=*/true);
  std::vector<BareRank> ranks(everyone.size());
  const Lock lock = cluster->Acquire();
  for (int rank : everyone) {
    auto transport = std::make_unique<ThreadTransport>(cluster, world, rank);
    auto device = cluster->hollow() ? std::make_shared<HollowDevice>()
                                    : CreateHostDevice();
    if (devices != nullptr) devices->push_back(device);
    if (instruments == nullptr) {
      ranks[rank] = {std::move(transport), std::move(device)};
    } else {
      ranks[rank] = {Instrument(std::move(transport), instruments),
                     Instrument(std::move(device), rank, instruments)};
    }
  }
  return ranks;
}

// Runs `body` on a thread for each rank, or on none.
absl::Status RunThreads(Cluster& cluster, absl::FunctionRef<void(int)> body) {
  absl::Status started;
  std::vector<std::thread> threads;
  threads.reserve(cluster.size());
  // Holding the mutex keeps the threads back until all exist.
  Lock gate = cluster.Acquire();
  try {
    for (int rank = 0; rank < cluster.size(); ++rank) {
      cluster.rank(rank).thread.rank = rank;
      cluster.scheduler().Add(cluster.rank(rank).thread);
      threads.emplace_back([&, rank] {
        SimThread& self = cluster.rank(rank).thread;
        Lock lock = cluster.Acquire();
        if (!started.ok()) return;
        cluster.BeginThread(self, lock);
        lock.unlock();
        body(rank);
        lock.lock();
        cluster.scheduler().End(self);
      });
    }
  } catch (const std::system_error& error) {
    started = absl::ResourceExhaustedError(
        absl::StrCat("cannot start a thread for rank ", threads.size(), " of ",
                     cluster.size(), ": ", error.what()));
  }
  if (started.ok()) cluster.scheduler().Supervise(gate);
  gate.unlock();
  for (std::thread& thread : threads) thread.join();
  return started;
}

}  // namespace

absl::Status Launch(int ranks, RankFunction fn, const SimOptions& options,
                    Memory memory) {
  TC_RETURN_IF_ERROR(Validate(ranks, options));
  const std::shared_ptr<Cluster> cluster = MakeCluster(ranks, options, memory);
  std::shared_ptr<Instruments> instruments;
  if (options.seed.has_value() || !options.faults.empty() ||
      options.report != nullptr) {
    instruments = std::make_shared<Instruments>(cluster, options);
  }
  std::vector<std::shared_ptr<Device>> devices;
  std::vector<BareRank> bare = MakeRanks(
      cluster, instruments, options.report != nullptr ? &devices : nullptr);
  std::vector<absl::Status> results(ranks);
  TC_RETURN_IF_ERROR(RunThreads(*cluster, [&](int rank) {
    BareRank mine = std::move(bare[rank]);
    results[rank] = CallAndCatch(fn, mine);
    Retire(*cluster, rank, results[rank]);
  }));
  if (options.report != nullptr) {
    *options.report = instruments->Report();
    for (const std::shared_ptr<Device>& device : devices) {
      // A hollow device has no memory.
      options.report->bytes_in_use.push_back(
          GetHostMemoryStats(*device).value_or(HostMemoryStats()).bytes_in_use);
    }
  }
  return RootCause(*cluster, results, options);
}

}  // namespace treecomm::internal
