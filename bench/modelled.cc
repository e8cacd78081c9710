// Compares treecomm with the usual PyTorch recipes on a modelled H100 cluster.
//
//   tools/bazel run //bench:modelled -- --ranks=8,64,1024
//
// Nothing here is measured. Both sides run at full size on the simulator, in
// virtual time and on hollow devices, where bytes are counted and never moved.
//
// Each has two times. "On the stream" charges neither side for the host, which
// runs ahead in a training step. "From idle" adds treecomm's round of control,
// and each wait of a recipe for a size that it must read.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "treecomm/bench/harness/flat.h"
#include "treecomm/bench/workloads/values.h"
#include "treecomm/bench/workloads/workload.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/protocol/slot.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/sim/launch.h"

ABSL_FLAG(std::vector<std::string>, ranks,
          std::vector<std::string>({"8", "64", "1024"}), "Numbers of GPUs.");
ABSL_FLAG(std::vector<std::string>, workloads, {}, "Names. By default, all.");

namespace treecomm::bench {
namespace {

// What one rank's side of a comparison has to work with.
struct Rank {
  // A kernel that reads `bytes` and writes as many.
  absl::Status Kernel(int64_t bytes) const {
    CopyBatch batch;
    batch.Add(memory, memory, bytes);
    return comm.device().Run(batch);
  }
  // For what the host must read before it goes on.
  absl::Status OnHost(const Action& action) const {
    TC_RETURN_IF_ERROR(action());
    return comm.Synchronize();
  }
  absl::Status BroadcastOnHost(int64_t bytes) const {
    return OnHost(flat.Broadcast(memory, bytes));
  }
  Action EvenAllGather(int64_t bytes) const {
    return flat.AllGather(memory, std::vector<int64_t>(comm.size(), bytes));
  }

  Communicator& comm;
  Flat& flat;
  std::byte* memory;  // Any hollow address will do.
  const Tree& input;
  const Job& job;  // Rank 0's. Empty for a comparison that has `parts`.
};

absl::Status TreeBroadcast(const Rank& rank) {
  return Broadcast(rank.comm, rank.input).status();
}
template <Summation kSummation>
absl::Status TreeMean(const Rank& rank) {
  return AllReduce(rank.comm, rank.input,
                   {.op = ReduceOp::kMean, .summation = kSummation})
      .status();
}
absl::Status TreeGather(const Rank& rank) {
  return AllGather(rank.comm, rank.input).status();
}

// An object with the paths and dtypes, which is its size and then its bytes.
// Then for each dtype a table of shapes and one concatenated buffer.
absl::Status NestedBroadcast(const Rank& rank) {
  struct Bucket {
    int64_t leaves = 0;
    int64_t table_bytes = 0;
    int64_t bytes = 0;
  };
  std::map<DType, Bucket> buckets;
  int64_t object_bytes = 0;
  for (const Path& path : rank.input.paths()) {
    object_bytes += static_cast<int64_t>(PathToString(path).size()) + 1;
  }
  for (const Leaf& leaf : rank.input.leaves()) {
    Bucket& bucket = buckets[TensorOf(leaf).dtype()];
    ++bucket.leaves;
    bucket.table_bytes += int64_t{8} * (1 + TensorOf(leaf).ndim());
    bucket.bytes += TensorOf(leaf).num_bytes();
  }
  TC_RETURN_IF_ERROR(rank.BroadcastOnHost(8));
  TC_RETURN_IF_ERROR(rank.BroadcastOnHost(object_bytes));
  for (const auto& [dtype, bucket] : buckets) {
    TC_RETURN_IF_ERROR(rank.BroadcastOnHost(bucket.table_bytes));
    if (rank.comm.rank() == 0 && bucket.leaves > 1) {
      TC_RETURN_IF_ERROR(rank.Kernel(bucket.bytes));
    }
    TC_RETURN_IF_ERROR(rank.flat.Broadcast(rank.memory, bucket.bytes)());
  }
  return absl::OkStatus();
}

absl::Status ShapeThenData(const Rank& rank) {
  const Tensor& tensor = TensorOf(rank.input.leaves()[0]);
  TC_RETURN_IF_ERROR(rank.BroadcastOnHost(int64_t{8} * tensor.ndim()));
  return rank.flat.Broadcast(rank.memory, tensor.num_bytes())();
}

// Stack, all-reduce in the tensors' own dtype, divide.
absl::Status DictReduce(const Rank& rank) {
  int64_t bytes = 0;
  for (const Traffic& leaf : rank.job.leaves) bytes += leaf.bytes;
  TC_RETURN_IF_ERROR(rank.Kernel(bytes));
  TC_RETURN_IF_ERROR(
      rank.flat.AllReduce(rank.job.dtype, rank.memory, rank.memory, bytes)());
  return rank.Kernel(bytes);
}

// For each tensor: barrier, all-gather the shapes, pad to the largest, and
// all-gather. Trimming makes views, and is free.
absl::Status RaggedGather(const Rank& rank) {
  for (size_t i = 0; i < rank.job.leaves.size(); ++i) {
    const Tensor& mine = TensorOf(rank.input.leaves()[i]);
    const int64_t largest = std::ranges::max(rank.job.leaves[i].parts);
    TC_RETURN_IF_ERROR(rank.OnHost(
        rank.flat.AllReduce(DType::kF32, rank.memory, rank.memory, 4)));
    TC_RETURN_IF_ERROR(
        rank.OnHost(rank.EvenAllGather(int64_t{8} * mine.ndim())));
    if (mine.num_bytes() < largest) TC_RETURN_IF_ERROR(rank.Kernel(largest));
    TC_RETURN_IF_ERROR(rank.EvenAllGather(largest)());
  }
  return absl::OkStatus();
}

constexpr int64_t kSequenceRows = 16385;
constexpr int64_t kQkvRows = 4097;

Tree SequenceWhole(const Communicator&) {
  return Tree::Tuple({Spec(DType::kBF16, {kSequenceRows, 1024}),
                      Spec(DType::kBF16, {kSequenceRows, 128}),
                      Spec(DType::kI64, {kSequenceRows})});
}

absl::Status TreeSequence(const Rank& rank) {
  TC_ASSIGN_OR_RETURN(const Dispatched part, Dispatch(rank.comm, rank.input));
  return Undispatch(rank.comm, part.local, part.split).status();
}

// Slicing is free. Then an uneven all-gather for each leaf.
absl::Status SliceAndGather(const Rank& rank) {
  const auto split = SequenceSplit::Balanced(kSequenceRows, rank.comm.size());
  for (const Leaf& leaf : rank.input.leaves()) {
    std::vector<int64_t> parts(split.sizes().begin(), split.sizes().end());
    for (int64_t& part : parts)
      part *= TensorOf(leaf).num_bytes() / kSequenceRows;
    TC_RETURN_IF_ERROR(rank.flat.AllGather(rank.memory, parts)());
  }
  return absl::OkStatus();
}

Tree QkvRows(const Communicator& comm) {
  const int64_t rows =
      SequenceSplit::Balanced(kQkvRows, comm.size()).sizes()[comm.rank()];
  const Tree kv = Spec(DType::kBF16, {rows, 8, 128});
  return Tree::Tuple({Spec(DType::kBF16, {rows, 32, 128}), kv, kv});
}

absl::Status TreeSeqToHeads(const Rank& rank) {
  return SeqToHeads(rank.comm, rank.input,
                    SequenceSplit::Balanced(kQkvRows, rank.comm.size()))
      .status();
}

// For each tensor: put each rank's columns together, and all-to-all.
template <int64_t kRows>
absl::Status PackAndExchange(const Rank& rank) {
  const int ranks = rank.comm.size();
  const auto split = SequenceSplit::Balanced(kRows, ranks);
  for (const Leaf& leaf : rank.input.leaves()) {
    const Tensor& mine = TensorOf(leaf);
    std::vector<int64_t> received(split.sizes().begin(), split.sizes().end());
    for (int64_t& part : received)
      part *= mine.num_bytes() / mine.shape()[0] / ranks;
    const std::vector<int64_t> sent(ranks, received[rank.comm.rank()]);
    TC_RETURN_IF_ERROR(rank.Kernel(mine.num_bytes()));
    TC_RETURN_IF_ERROR(
        rank.flat.AllToAll(rank.memory, sent, rank.memory, received)());
  }
  return absl::OkStatus();
}

// `kCount` square f32 tensors on a line of all ranks. Shapes are declared,
// since a DTensor knows its own.
template <int kCount, int64_t kSide>
struct Squares {
  static Tree WithRows(int64_t rows) {
    return Tree::List(
        std::vector<Tree>(kCount, Spec(DType::kF32, {rows, kSide})));
  }
  static Tree Whole(const Communicator&) { return WithRows(kSide); }
  static Tree Rows(const Communicator& comm) {
    return WithRows(internal::ChunkPart(kSide, comm.size(), comm.rank()).size);
  }

  static absl::Status Move(const Rank& rank, const Placement& src,
                           const Placement& dst,
                           Summation summation = Summation::kDefault) {
    const Mesh line({rank.comm.size()}, {});
    const Tree global = Whole(rank.comm);
    return Reshard(rank.comm, rank.input, Layout(line, {src}),
                   Layout(line, {dst}),
                   {.global = &global, .summation = summation})
        .status();
  }
  static absl::Status ToColumns(const Rank& rank) {
    return Move(rank, Shard{0}, Shard{1});
  }
  static absl::Status ToAll(const Rank& rank) {
    return Move(rank, Shard{0}, Replicate());
  }
  template <Summation kSummation>
  static absl::Status SumToRows(const Rank& rank) {
    return Move(rank, Partial(), Shard{0}, kSummation);
  }

  // An all-gather of padded rows for each tensor. A reduce-scatter costs the
  // same.
  static absl::Status OneByOne(const Rank& rank) {
    const int64_t bytes =
        internal::CeilDiv(kSide, rank.comm.size()) * kSide * 4;
    for (int i = 0; i < kCount; ++i)
      TC_RETURN_IF_ERROR(rank.EvenAllGather(bytes)());
    return absl::OkStatus();
  }
};
using Matrix = Squares<1, 2048>;
using Shards = Squares<64, 256>;

struct Comparison {
  const char* workload;
  const char* variant;
  absl::Status (*treecomm)(const Rank&);
  absl::Status (*recipe)(const Rank&);
  // A rank's input, as specs. If null, the workload's job has it.
  Tree (*parts)(const Communicator&) = nullptr;
  // If set, the recipe needs a number of ranks that divides it.
  int divided = 0;
};

constexpr Comparison kComparisons[] = {
    {"vlm_batch", "", TreeBroadcast, NestedBroadcast},
    {"tiny_tree", "", TreeBroadcast, NestedBroadcast},
    {"state_dict", "", TreeBroadcast, NestedBroadcast},
    {"shape_check", "", TreeBroadcast, ShapeThenData},
    {"metrics", "", TreeMean<Summation::kDefault>, DictReduce},
    {"metrics", ", any order", TreeMean<Summation::kAnyOrder>, DictReduce},
    {"gradients", "", TreeMean<Summation::kDefault>, DictReduce},
    {"gradients", ", fast halves", TreeMean<Summation::kFastHalves>,
     DictReduce},
    {"detections", "", TreeGather, RaggedGather},
    {"features", "", TreeGather, RaggedGather},
    {"sequence", "", TreeSequence, SliceAndGather, SequenceWhole},
    {"qkv", "", TreeSeqToHeads, PackAndExchange<kQkvRows>, QkvRows, 8},
    {"rows_to_columns", "", Matrix::ToColumns, PackAndExchange<2048>,
     Matrix::Rows, 2048},
    {"rows_to_all", "", Matrix::ToAll, Matrix::OneByOne, Matrix::Rows},
    {"partial_to_rows", "", Matrix::SumToRows<Summation::kDefault>,
     Matrix::OneByOne, Matrix::Whole},
    {"partial_to_rows", ", any order", Matrix::SumToRows<Summation::kAnyOrder>,
     Matrix::OneByOne, Matrix::Whole},
    {"many_shards", "", Shards::ToAll, Shards::OneByOne, Shards::Rows},
};

// The largest over the ranks.
struct Cost {
  int64_t nanoseconds = 0;
  int64_t rounds = 0;
  int64_t control_bytes = 0;
};

struct Row {
  std::string Cells() const {
    const double ours = static_cast<double>(treecomm.nanoseconds) / 1e3;
    const double theirs = static_cast<double>(recipe.nanoseconds) / 1e3;
    return absl::StrFormat("%.0f / %.0f | %.2f", ours, theirs, theirs / ours);
  }

  Cost treecomm;
  Cost recipe;
};

// This rank's input, on its device. Parts of a job's all-gather differ from
// rank 0's in their first dim.
absl::StatusOr<Tree> InputLike(const Tree& image, const Job& job,
                               Communicator& comm) {
  size_t index = 0;
  return MapTensors(image, [&](const Tensor& like) -> absl::StatusOr<Tensor> {
    std::vector<int64_t> shape(like.shape().begin(), like.shape().end());
    int64_t bytes = like.num_bytes();
    if (job.pattern == Pattern::kAllGather) {
      bytes = job.leaves[index++].parts[comm.rank()];
      shape[0] = shape[0] * bytes / like.num_bytes();
    }
    TC_ASSIGN_OR_RETURN(const Buffer buffer, comm.device().Allocate(bytes));
    return Tensor::Wrap(buffer.get(), like.dtype(), shape,
                        {.location = comm.location(), .owner = buffer});
  });
}

// Charges `side` to `cost`, from a moment that is the same on all ranks.
absl::Status Model(const Rank& rank, const Transport& clock,
                   absl::Status (*side)(const Rank&), Cost& cost) {
  TC_RETURN_IF_ERROR(Barrier(rank.comm));
  const int64_t start = clock.Now();
  const Stats before = rank.comm.stats();
  TC_RETURN_IF_ERROR(side(rank));
  const Stats used = rank.comm.stats() - before;
  cost = {std::max(cost.nanoseconds, clock.Now() - start),
          std::max(cost.rounds, used.rounds),
          std::max(cost.control_bytes, used.control_bytes)};
  return absl::OkStatus();
}

absl::StatusOr<Row> Compare(const Comparison& comparison, int ranks,
                            const CostModel& model) {
  // Seeded ranks take turns, so they can share these.
  Job job;
  Row row;
  const auto fn = [&](internal::BareRank& bare) -> absl::Status {
    const Transport& clock = *bare.transport;
    TC_ASSIGN_OR_RETURN(
        Communicator comm,
        Communicator::Create(std::move(bare.transport), bare.device));
    // A job fills host memory with values, which there is room to do once.
    if (comm.rank() == 0 && comparison.parts == nullptr) {
      TC_ASSIGN_OR_RETURN(const std::vector<Workload> workloads,
                          FindWorkloads({comparison.workload}));
      TC_ASSIGN_OR_RETURN(job, workloads[0].build(comm, /*shrink=*/1));
    }
    TC_RETURN_IF_ERROR(Barrier(comm));
    TC_ASSIGN_OR_RETURN(const Tree input, InputLike(comparison.parts != nullptr
                                                        ? comparison.parts(comm)
                                                        : job.input,
                                                    job, comm));
    TC_ASSIGN_OR_RETURN(const Buffer memory, comm.device().Allocate(1));
    const std::unique_ptr<Flat> flat = CreateTransportFlat(comm);
    const Rank rank = {comm, *flat, memory.get(), input, job};
    TC_RETURN_IF_ERROR(comparison.treecomm(rank));  // Warms the caches.
    TC_RETURN_IF_ERROR(Model(rank, clock, comparison.treecomm, row.treecomm));
    return Model(rank, clock, comparison.recipe, row.recipe);
  };
  TC_RETURN_IF_ERROR(internal::Launch(ranks, fn,
                                      {.audit = false,
                                       .traits = SimTraits::Nccl(),
                                       .seed = 0,
                                       .cost_model = model},
                                      internal::Memory::kHollow));
  return row;
}

absl::Status PrintTable(int ranks, const std::vector<std::string>& only) {
  const size_t slot = internal::SlotCapacity(ranks);
  absl::PrintF(
      "\nModelled, not measured: %d H100s. Slots have %d bytes, %d in all.\n"
      "Times are treecomm's / the recipe's.\n\n"
      "| Workload | On the stream, us | Speed-up | From idle, us | Speed-up | "
      "Rounds | Control bytes |\n|---|--:|--:|--:|--:|--:|--:|\n",
      ranks, slot, slot * ranks);
  for (const Comparison& comparison : kComparisons) {
    if (comparison.divided % ranks != 0) continue;
    if (!only.empty() && std::ranges::count(only, comparison.workload) == 0)
      continue;
    constexpr CostModel kModel = CostModel::H100();
    TC_ASSIGN_OR_RETURN(const Row busy,
                        Compare(comparison, ranks, kModel.OnStream()));
    TC_ASSIGN_OR_RETURN(const Row idle, Compare(comparison, ranks, kModel));
    absl::PrintF("| `%s`%s | %s | %s | %d | %d |\n", comparison.workload,
                 comparison.variant, busy.Cells(), idle.Cells(),
                 idle.treecomm.rounds, idle.treecomm.control_bytes);
    std::fflush(stdout);
  }
  return absl::OkStatus();
}

absl::Status Main() {
  const std::vector<std::string> only = absl::GetFlag(FLAGS_workloads);
  for (const std::string& name : only) {
    if (std::ranges::count(kComparisons, name, &Comparison::workload) == 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("no comparison is named '", name, "'"));
    }
  }
  for (const std::string& text : absl::GetFlag(FLAGS_ranks)) {
    int ranks = 0;
    if (!absl::SimpleAtoi(text, &ranks) || ranks < 2) {
      return absl::InvalidArgumentError(
          absl::StrCat("--ranks has '", text, "'; give numbers from 2"));
    }
    TC_RETURN_IF_ERROR(PrintTable(ranks, only));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace treecomm::bench

int main(int argc, char** argv) {
  absl::ParseCommandLine(argc, argv);
  const absl::Status status = treecomm::bench::Main();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
