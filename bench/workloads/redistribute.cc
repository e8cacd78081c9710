// Workloads in which ranks hold parts of a tree, and get other parts or all.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "treecomm/bench/workloads/values.h"
#include "treecomm/bench/workloads/workload.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/layout/interval.h"

namespace treecomm::bench {
namespace {

using internal::BalancedPart;
using internal::ChunkPart;

// The run of a dim of this length that one of the ranks has.
using Rule =
    std::function<Interval(int64_t length, int64_t ranks, int64_t rank)>;

// Views of this rank's part of each tensor.
absl::StatusOr<Tree> PartOf(const Communicator& comm, const Tree& whole,
                            int dim, const Rule& rule) {
  return MapTensors(whole, [&](const Tensor& tensor) {
    const Interval part = rule(tensor.shape()[dim], comm.size(), comm.rank());
    return tensor.Slice(dim, part.start, part.size);
  });
}

// This rank's rows of the values of `spec`, in tensors of their own.
absl::StatusOr<Tree> OwnRows(Communicator& comm, const Tree& spec,
                             const Rule& rows) {
  TC_ASSIGN_OR_RETURN(const Tree whole, RandomBits(spec, 0));
  TC_ASSIGN_OR_RETURN(const Tree views, PartOf(comm, whole, 0, rows));
  TC_ASSIGN_OR_RETURN(
      const Tree copies, MapTensors(views, [](const Tensor& view) {
        absl::StatusOr<Tensor> copy = Tensor::Zeros(view.dtype(), view.shape());
        if (copy.ok() && view.num_bytes() > 0) {
          std::memcpy(copy->mutable_data(), view.data(), view.num_bytes());
        }
        return copy;
      }));
  return InDeviceMemory(comm, copies);
}

absl::StatusOr<Trees> OneTree(absl::StatusOr<Tree> tree) {
  TC_RETURN_IF_ERROR(tree.status());
  return Trees{*std::move(tree)};
}

Traffic RowTraffic(const Tensor& whole, int ranks, const Rule& rows) {
  Traffic traffic = {.bytes = whole.num_bytes()};
  const int64_t length = whole.shape()[0];
  for (int rank = 0; rank < ranks; ++rank) {
    traffic.parts.push_back(whole.num_bytes() / length *
                            rows(length, ranks, rank).size);
  }
  return traffic;
}

// The two functions below give a job all but its input and its calls.

// From rows to the whole. A rank copies its own rows, unless they are all.
Job RowsToWhole(Communicator& comm, const Tree& spec, const Rule& rows) {
  Job job = {.pattern = Pattern::kAllGather};
  job.expected = [spec] { return OneTree(RandomBits(spec, 0)); };
  for (const Leaf& leaf : spec.leaves()) {
    Traffic traffic = RowTraffic(TensorOf(leaf), comm.size(), rows);
    const int64_t own = traffic.parts[comm.rank()];
    traffic.copied = own == traffic.bytes ? 0 : own;
    job.leaves.push_back(std::move(traffic));
  }
  return job;
}

// From parts of dim 0 to parts of dim 1. What goes to any one rank is strided
// in the input and contiguous in the result, so each byte is copied once.
Job RowsToColumns(Communicator& comm, const Tree& spec, const Rule& rows,
                  const Rule& columns) {
  Job job = {.pattern = Pattern::kAllToAll};
  job.expected = [&comm, spec, columns]() -> absl::StatusOr<Trees> {
    TC_ASSIGN_OR_RETURN(const Tree whole, RandomBits(spec, 0));
    return OneTree(PartOf(comm, whole, 1, columns));
  };
  const int ranks = comm.size();
  for (const Leaf& leaf : spec.leaves()) {
    const Tensor& whole = TensorOf(leaf);
    const int64_t height = whole.shape()[0];
    const int64_t width = whole.shape()[1];
    const int64_t cell = whole.num_bytes() / height / width;
    const auto block = [&](int from, int to) {
      return rows(height, ranks, from).size * columns(width, ranks, to).size *
             cell;
    };
    Traffic traffic = {.bytes = rows(height, ranks, comm.rank()).size * width *
                                cell};
    traffic.copied = ranks == 1 ? 0 : traffic.bytes;
    for (int peer = 0; peer < ranks; ++peer) {
      traffic.parts.push_back(block(comm.rank(), peer));
      traffic.received.push_back(block(peer, comm.rank()));
    }
    job.leaves.push_back(std::move(traffic));
  }
  return job;
}

absl::StatusOr<Job> Sequence(Communicator& comm, int shrink) {
  const int64_t length = Shrunk(16385, shrink);
  const Tree spec = Tree::Dict({{"hidden", Spec(DType::kBF16, {length, 1024})},
                                {"rope", Spec(DType::kBF16, {length, 128})},
                                {"positions", Spec(DType::kI64, {length})}});
  Job job = RowsToWhole(comm, spec, BalancedPart);
  TC_ASSIGN_OR_RETURN(const Tree whole, RandomBits(spec, 0));
  TC_ASSIGN_OR_RETURN(job.input, InDeviceMemory(comm, whole));
  job.run = [&comm, input = job.input](Trees* results) -> absl::Status {
    TC_ASSIGN_OR_RETURN(const Dispatched part, Dispatch(comm, input));
    return Deliver(Undispatch(comm, part.local, part.split), results);
  };
  job.prepare = [&comm, input = job.input]() -> absl::StatusOr<Prepared> {
    TC_ASSIGN_OR_RETURN(const Dispatched part, Dispatch(comm, input));
    return PrepareUndispatch(comm, part.local, part.split);
  };
  return job;
}

// How SeqToHeads deals out heads that come in this many groups.
Rule HeadsInGroups(int64_t groups) {
  return [groups](int64_t heads, int64_t ranks, int64_t rank) -> Interval {
    const int64_t each = heads / groups;
    if (ranks <= groups) {
      const Interval part = BalancedPart(groups, ranks, rank);
      return {part.start * each, part.size * each};
    }
    const int64_t run = ranks / groups;
    const Interval part =
        each == 1 ? Interval{0, 1} : BalancedPart(each, run, rank % run);
    return {rank / run * each + part.start, part.size};
  };
}

absl::StatusOr<Job> Qkv(Communicator& comm, int shrink) {
  const int64_t length = Shrunk(4097, shrink);
  // More ranks than KV heads must be a multiple of them.
  const int64_t groups = comm.size() % 8 == 0 ? 8 : std::max(8, comm.size());
  const Tree spec =
      Tree::Dict({{"q", Spec(DType::kBF16, {length, 4 * groups, 128})},
                  {"k", Spec(DType::kBF16, {length, groups, 128})},
                  {"v", Spec(DType::kBF16, {length, groups, 128})}});
  Job job = RowsToColumns(comm, spec, BalancedPart, HeadsInGroups(groups));
  TC_ASSIGN_OR_RETURN(job.input, OwnRows(comm, spec, BalancedPart));
  const SequenceSplit split = SequenceSplit::Balanced(length, comm.size());
  job.run = [&comm, input = job.input, split](Trees* results) {
    return Deliver(SeqToHeads(comm, input, split), results);
  };
  job.prepare = [&comm, input = job.input, split] {
    return PrepareSeqToHeads(comm, input, split);
  };
  return job;
}

// Completes a job with a Reshard over all ranks, which works out global shapes.
Job WithReshard(Communicator& comm, Job job, const Tree& input,
                const Placement& from, const Placement& to) {
  const Mesh line({comm.size()});
  const Layouts src = Layout(line, {from});
  const Layouts dst = Layout(line, {to});
  job.input = input;
  job.run = [&comm, input, src, dst](Trees* results) {
    return Deliver(Reshard(comm, input, src, dst), results);
  };
  job.prepare = [&comm, input, src, dst] {
    return PrepareReshard(comm, input, src, dst);
  };
  return job;
}

absl::StatusOr<Job> Replicating(Communicator& comm, const Tree& spec) {
  TC_ASSIGN_OR_RETURN(const Tree input, OwnRows(comm, spec, ChunkPart));
  return WithReshard(comm, RowsToWhole(comm, spec, ChunkPart), input, Shard{0},
                     Replicate{});
}

Tree SquareSpec(int64_t side, int shrink) {
  return Spec(DType::kF32, {Shrunk(side, shrink), Shrunk(side, shrink)});
}

absl::StatusOr<Job> MatrixToColumns(Communicator& comm, int shrink) {
  const Tree spec = SquareSpec(2048, shrink);
  TC_ASSIGN_OR_RETURN(const Tree input, OwnRows(comm, spec, ChunkPart));
  return WithReshard(comm, RowsToColumns(comm, spec, ChunkPart, ChunkPart),
                     input, Shard{0}, Shard{1});
}

absl::StatusOr<Job> MatrixToAll(Communicator& comm, int shrink) {
  return Replicating(comm, SquareSpec(2048, shrink));
}

absl::StatusOr<Job> PartialToRows(Communicator& comm, int shrink) {
  const Tree spec = SquareSpec(2048, shrink);
  Job job = {.pattern = Pattern::kReduceScatter, .dtype = DType::kF32};
  job.leaves = {RowTraffic(TensorOf(spec.leaves()[0]), comm.size(), ChunkPart)};
  job.expected = [&comm, spec]() -> absl::StatusOr<Trees> {
    TC_ASSIGN_OR_RETURN(const Tree sum, Multiples(spec, comm.size()));
    return OneTree(PartOf(comm, sum, 0, ChunkPart));
  };
  TC_ASSIGN_OR_RETURN(const Tree values,
                      Summands(spec, comm.rank(), comm.size()));
  TC_ASSIGN_OR_RETURN(const Tree input, InDeviceMemory(comm, values));
  return WithReshard(comm, std::move(job), input, Partial{}, Shard{0});
}

absl::StatusOr<Job> ManyShards(Communicator& comm, int shrink) {
  std::vector<std::pair<Key, Tree>> items;
  for (int i = 0; i < 64; ++i) {
    items.emplace_back(absl::StrCat("weight", i), SquareSpec(256, shrink));
  }
  return Replicating(comm, Tree::Dict(std::move(items)));
}

}  // namespace

std::vector<Workload> RedistributeWorkloads() {
  return {{"sequence", Sequence},
          {"qkv", Qkv},
          {"rows_to_columns", MatrixToColumns},
          {"rows_to_all", MatrixToAll},
          {"partial_to_rows", PartialToRows},
          {"many_shards", ManyShards}};
}

absl::StatusOr<Job> ReshardOfSize(Communicator& comm, int64_t leaves,
                                  int64_t bytes) {
  return Replicating(comm, VectorsSpec(leaves, bytes));
}

}  // namespace treecomm::bench
