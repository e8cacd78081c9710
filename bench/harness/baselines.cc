#include "treecomm/bench/harness/baselines.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/bench/harness/with_mpi.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::bench {
namespace {

int64_t Sum(Flat::Sizes sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
}

void AddTo(std::vector<int64_t>& totals, Flat::Sizes sizes) {
  totals.resize(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) totals[i] += sizes[i];
}

Action InTurn(std::vector<Action> actions) {
  if (actions.size() == 1) return std::move(actions[0]);
  return [actions = std::move(actions)] {
    for (const Action& action : actions) TC_RETURN_IF_ERROR(action());
    return absl::OkStatus();
  };
}

// Memory whose pages are distinct and have been written.
absl::StatusOr<Buffer> AllocateWarm(Device& device, int64_t bytes) {
  // 0x3c3c and 0x3c3c3c3c are ordinary numbers in every float type.
  const std::vector<std::byte> filler(1 << 20, std::byte{0x3c});
  TC_ASSIGN_OR_RETURN(Buffer buffer,
                      device.Allocate(std::max<int64_t>(bytes, 1)));
  for (int64_t at = 0; at < bytes; at += std::ssize(filler)) {
    const int64_t count = std::min<int64_t>(std::ssize(filler), bytes - at);
    CopyBatch batch;
    batch.Add(filler.data(), buffer.get() + at, count);
    TC_RETURN_IF_ERROR(device.Upload(batch, buffer.get() + at, count));
  }
  return buffer;
}

// Turns traffic into calls, on successive parts of three buffers.
class Binder {
 public:
  Binder(Communicator& comm, const Job& job, const Baselines& baselines)
      : comm_(comm),
        job_(job),
        flat_(*baselines.backend),
        input_(baselines.buffers[0].get()),
        output_(baselines.buffers[1].get()),
        scratch_(baselines.buffers[2].get()) {}

  // The room that each buffer needs.
  static int64_t Extent(const Traffic& traffic) {
    return std::max({traffic.bytes, Sum(traffic.parts), Sum(traffic.received)});
  }

  Action Bind(const Traffic& traffic) {
    std::vector<Action> steps;
    switch (job_.pattern) {
      case Pattern::kBroadcast:
        steps = {flat_.Broadcast(output_, traffic.bytes)};
        break;
      case Pattern::kAllGather:
        AddCopy(output_ + OwnOffset(traffic.parts), traffic.copied, steps);
        steps.push_back(flat_.AllGather(output_, traffic.parts));
        break;
      case Pattern::kAllToAll:
        AddCopy(scratch_, traffic.copied, steps);
        steps.push_back(
            flat_.AllToAll(scratch_, traffic.parts, output_, traffic.received));
        break;
      case Pattern::kAllReduce:
        steps = {AllReduce(traffic.bytes)};
        break;
      case Pattern::kReduceScatter:
        steps = {ReduceScatter(traffic.parts, output_)};
        break;
    }
    // The next leaf uses the same scratch, as a loop over leaves would.
    input_ += Extent(traffic);
    output_ += Extent(traffic);
    return InTurn(std::move(steps));
  }

 private:
  int64_t OwnOffset(Flat::Sizes parts) const {
    return Sum(parts.first(comm_.rank()));
  }

  void AddCopy(std::byte* dst, int64_t bytes, std::vector<Action>& steps) {
    CopyBatch batch;
    batch.Add(input_, dst, bytes);
    if (batch.empty()) return;
    steps.push_back(
        [&device = comm_.device(), batch] { return device.Run(batch); });
  }

  Action AllReduce(int64_t bytes) {
    if (flat_.CanSum(job_.dtype)) {
      return flat_.AllReduce(job_.dtype, input_, output_, bytes);
    }
    const int64_t unit = DTypeSize(job_.dtype);
    std::vector<int64_t> parts;
    for (int rank = 0; rank < comm_.size(); ++rank) {
      parts.push_back((bytes / unit + rank) / comm_.size() * unit);
    }
    return InTurn({ReduceScatter(parts, output_ + OwnOffset(parts)),
                   flat_.AllGather(output_, parts)});
  }

  // A backend that cannot sum the dtype moves the parts to treecomm's kernel.
  Action ReduceScatter(Flat::Sizes parts, std::byte* dst) {
    if (flat_.CanSum(job_.dtype)) {
      return flat_.ReduceScatter(job_.dtype, input_, parts, dst);
    }
    const int64_t own = parts[comm_.rank()];
    std::vector<ReduceSource> sources;
    for (int rank = 0; rank < comm_.size(); ++rank) {
      sources.push_back({scratch_ + rank * own, 1});
    }
    sources[comm_.rank()].data = input_ + OwnOffset(parts);
    ReduceBatch batch;
    batch.Add(job_.dtype, ReduceOp::kSum, own / DTypeSize(job_.dtype), sources,
              dst);
    return InTurn({flat_.AllToAll(input_, parts, scratch_,
                                  std::vector<int64_t>(comm_.size(), own)),
                   [&device = comm_.device(), batch] {
                     return batch.empty() ? absl::OkStatus()
                                          : device.Run(batch);
                   }});
  }

  Communicator& comm_;
  const Job& job_;
  Flat& flat_;
  const std::byte* input_;
  std::byte* output_;
  std::byte* const scratch_;
};

}  // namespace

Traffic TotalTraffic(const Job& job) {
  Traffic total;
  for (const Traffic& leaf : job.leaves) {
    total.bytes += leaf.bytes;
    total.copied += leaf.copied;
    AddTo(total.parts, leaf.parts);
    AddTo(total.received, leaf.received);
  }
  return total;
}

absl::StatusOr<Baselines> CreateBaselines(Communicator& comm, const Job& job) {
  const Traffic total = TotalTraffic(job);
  int64_t extent = 0;
  for (const Traffic& leaf : job.leaves) extent += Binder::Extent(leaf);

  Baselines baselines;
  if (comm.backend() == "mpi") {
    TC_ASSIGN_OR_RETURN(baselines.backend, CreateMpiFlat(comm.size(), extent));
  } else if (comm.backend() == "nccl") {
    TC_ASSIGN_OR_RETURN(baselines.backend, CreateNcclFlat(comm));
  } else {
    baselines.backend = CreateTransportFlat(comm);
  }
  const bool sums = job.pattern == Pattern::kAllReduce ||
                    job.pattern == Pattern::kReduceScatter;
  int64_t scratch = job.pattern == Pattern::kAllToAll ? extent : 0;
  if (sums && !baselines.backend->CanSum(job.dtype)) {
    // This rank's part from every rank.
    scratch = comm.size() * (total.parts.empty()
                                 ? extent / comm.size() + DTypeSize(job.dtype)
                                 : total.parts[comm.rank()]);
  }
  for (const int64_t bytes :
       {sums || total.copied > 0 ? extent : 0, extent, scratch}) {
    TC_ASSIGN_OR_RETURN(baselines.buffers.emplace_back(),
                        AllocateWarm(comm.device(), bytes));
  }

  baselines.flat = Binder(comm, job, baselines).Bind(total);
  Binder binder(comm, job, baselines);
  std::vector<Action> leaves;
  for (const Traffic& leaf : job.leaves) leaves.push_back(binder.Bind(leaf));
  baselines.leaf_by_leaf = InTurn(std::move(leaves));
  return baselines;
}

}  // namespace treecomm::bench
