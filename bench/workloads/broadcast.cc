// Workloads in which rank 0 broadcasts a tree.

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "treecomm/bench/workloads/values.h"
#include "treecomm/bench/workloads/workload.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::bench {
namespace {

constexpr int64_t kSequenceLength = 2048;

// The other ranks pass a tree like `others`.
absl::StatusOr<Job> BroadcastJob(Communicator& comm, const Tree& spec,
                                 const Tree& others = Tree()) {
  Job job = {.pattern = Pattern::kBroadcast};
  if (const Tree& mine = comm.rank() == 0 ? spec : others; !mine.is_null()) {
    TC_ASSIGN_OR_RETURN(const Tree values, RandomBits(mine, comm.rank()));
    TC_ASSIGN_OR_RETURN(job.input, InDeviceMemory(comm, values));
  }
  job.run = [&comm, input = job.input](Trees* results) {
    return Deliver(Broadcast(comm, input), results);
  };
  job.prepare = [&comm, input = job.input] {
    return PrepareBroadcast(comm, input);
  };
  job.expected = [spec]() -> absl::StatusOr<Trees> {
    TC_ASSIGN_OR_RETURN(Tree tree, RandomBits(spec, 0));
    return Trees{std::move(tree)};
  };
  for (const Leaf& leaf : spec.leaves()) {
    job.leaves.push_back({.bytes = TensorOf(leaf).num_bytes()});
  }
  return job;
}

Tree VlmSpec(int64_t length, int shrink) {
  const int64_t side = Shrunk(336, shrink);
  return Tree::Dict({
      {"text", Tree::Dict({{"ids", Spec(DType::kI64, {4, length})},
                           {"labels", Spec(DType::kI64, {4, length})},
                           {"positions", Spec(DType::kI64, {4, length})},
                           {"weights", Spec(DType::kF32, {4, length})},
                           {"mask", Spec(DType::kBool, {4, length})}})},
      {"media",
       Tree::Dict({
           {"image",
            Tree::Dict({{"pixels", Spec(DType::kBF16, {4, 3, side, side})},
                        {"grid", Spec(DType::kI64, {4, 3})},
                        {"tiles", Spec(DType::kI32, {4})}})},
           {"audio", Tree::Dict({{"mel", Spec(DType::kF32,
                                              {4, 128, Shrunk(300, shrink)})},
                                 {"frames", Spec(DType::kI32, {4})}})},
       })},
      {"meta", Tree::Dict({{"sample", Spec(DType::kI64, {4})},
                           {"weight", Spec(DType::kF32, {4})}})},
  });
}

absl::StatusOr<Job> VlmBatch(Communicator& comm, int shrink) {
  return BroadcastJob(comm, VlmSpec(kSequenceLength, shrink));
}

// A tree like `spec` on the first elements of each tensor of `larger`.
absl::StatusOr<Tree> ViewLike(const Tree& spec, const Tree& larger) {
  size_t index = 0;
  return MapTensors(spec, [&](const Tensor& like) -> absl::StatusOr<Tensor> {
    const Tensor& whole = TensorOf(larger.leaves()[index++]);
    TC_ASSIGN_OR_RETURN(const Tensor flat,
                        whole.Reshape({whole.num_elements()}));
    TC_ASSIGN_OR_RETURN(const Tensor part,
                        flat.Slice(0, 0, like.num_elements()));
    return part.Reshape(like.shape());
  });
}

// The lengths are those around vlm_batch's, in a scattered order, and too many
// for any cache of shapes. The baselines move the mean length.
absl::StatusOr<Job> VlmVarying(Communicator& comm, int shrink) {
  const int64_t count = Shrunk(2048, shrink);
  const int64_t shortest = kSequenceLength - count / 2;
  TC_ASSIGN_OR_RETURN(const Job longest,
                      BroadcastJob(comm, VlmSpec(shortest + count, shrink)));
  Trees batches(1);
  if (comm.rank() == 0) {
    batches.resize(count);
    for (int64_t i = 0; i < count; ++i) {
      TC_ASSIGN_OR_RETURN(batches[i],
                          ViewLike(VlmSpec(shortest + i * 1259 % count, shrink),
                                   longest.input));
    }
  }
  TC_ASSIGN_OR_RETURN(Job job, VlmBatch(comm, shrink));
  job.input = longest.input;
  job.run = [&comm, batches, step = size_t{0}](Trees* results) mutable {
    return Deliver(Broadcast(comm, batches[step++ % batches.size()]), results);
  };
  job.prepare = nullptr;
  job.expected = [=]() -> absl::StatusOr<Trees> {
    TC_ASSIGN_OR_RETURN(Tree first, RandomBits(VlmSpec(shortest, shrink), 0));
    return Trees{std::move(first)};
  };
  return job;
}

absl::StatusOr<Job> TinyTree(Communicator& comm, int /*shrink*/) {
  constexpr DType kDTypes[] = {DType::kF32, DType::kI64, DType::kBF16,
                               DType::kI32};
  std::vector<std::pair<Key, Tree>> fields;
  for (size_t i = 0; i < 8; ++i) {
    fields.emplace_back(absl::StrCat("field", i),
                        Spec(kDTypes[i % std::size(kDTypes)], {16}));
  }
  std::vector<std::pair<Key, Tree>> groups;
  for (int i = 0; i < 8; ++i) {
    groups.emplace_back(absl::StrCat("group", i), Tree::Dict(fields));
  }
  return BroadcastJob(comm, Tree::Dict(std::move(groups)));
}

absl::StatusOr<Job> StateDict(Communicator& comm, int shrink) {
  return BroadcastJob(comm, StateDictSpec(shrink));
}

absl::StatusOr<Job> ShapeCheck(Communicator& comm, int shrink) {
  const int64_t length = Shrunk(512, shrink);
  return BroadcastJob(comm, Spec(DType::kF32, {16, length, 64}),
                      Spec(DType::kF32, {8, length, 64}));
}

}  // namespace

std::vector<Workload> BroadcastWorkloads() {
  return {{"vlm_batch", VlmBatch},
          {"vlm_varying", VlmVarying},
          {"tiny_tree", TinyTree},
          {"state_dict", StateDict},
          {"shape_check", ShapeCheck}};
}

absl::StatusOr<Job> BroadcastOfSize(Communicator& comm, int64_t leaves,
                                    int64_t bytes) {
  return BroadcastJob(comm, VectorsSpec(leaves, bytes));
}

}  // namespace treecomm::bench
