// Broadcasts a checkpoint, averages metrics and gathers ragged results.
//
//   tools/bazel run //examples:quickstart
//
// By default the ranks are threads. The same code runs on every backend.

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <numeric>
#include <vector>

#include "absl/strings/str_join.h"
#include "treecomm/backends/world.h"
#include "treecomm/core/treecomm.h"

namespace {

using treecomm::Communicator;
using treecomm::DType;
using treecomm::ReduceOp;
using treecomm::Tensor;
using treecomm::Tree;

// The last rank speaks for all of them.
template <typename T>
void Show(const Communicator& comm, const char* title, const T& result) {
  if (comm.rank() != comm.size() - 1) return;
  std::cout << title << "\n  " << result << "\n";
}

// Only rank 0 has the checkpoint. Keys, dtypes and shapes travel with it.
absl::Status ShareCheckpoint(Communicator& comm) {
  Tree checkpoint;
  if (comm.rank() == 0) {
    checkpoint = Tree::Dict({
        {"step", 1200},
        {"embedding", Tensor::Zeros(DType::kBF16, {1000, 64}).value()},
        {"head", Tree::Dict({{"bias", Tensor::Of<float>({0.5, -0.5})}})},
    });
  }
  absl::StatusOr<Tree> mine = Broadcast(comm, checkpoint);
  if (!mine.ok()) return mine.status();
  Show(comm, "Broadcast from rank 0 to ranks that knew nothing of it:", *mine);
  return absl::OkStatus();
}

// One call for the whole tree, with another op for a part of it.
absl::Status AverageMetrics(Communicator& comm) {
  Tree metrics = Tree::Dict({{"loss", 1.0 + comm.rank()}, {"tokens", 512}});
  absl::StatusOr<Tree> total = AllReduce(
      comm, metrics,
      {.op = ReduceOp::kMean, .subtree_ops = {{{"tokens"}, ReduceOp::kSum}}});
  if (!total.ok()) return total.status();
  Show(comm, "The mean loss, and the sum of the tokens:", *total);
  return absl::OkStatus();
}

// Rank r has r results, so rank 0 has none. Nothing is padded.
absl::Status GatherResults(Communicator& comm) {
  std::vector<int64_t> ids(comm.rank());
  std::iota(ids.begin(), ids.end(), 10 * comm.rank());
  absl::StatusOr<Tree> all =
      AllGatherConcat(comm, Tree::Dict({{"ids", Tensor::Of(ids)}}));
  if (all.ok()) all = ToHost(comm, *all);  // They may be on a GPU.
  if (!all.ok()) return all.status();
  ids = (*all)["ids"].as<Tensor>().value().ToVector<int64_t>().value();
  Show(comm, "Ragged results, joined in rank order:", absl::StrJoin(ids, " "));
  return absl::OkStatus();
}

// Rank 1 misspells a key. Every rank gets the error, and can carry on.
absl::Status Disagree(Communicator& comm) {
  Tree metrics = Tree::Dict({{comm.rank() == 1 ? "lost" : "loss", 0.25}});
  Show(comm, "Ranks that disagree get an error, not a hang:",
       AllReduce(comm, metrics).status());
  return Barrier(comm);
}

absl::Status RunRank(Communicator& comm) {
  absl::Status status = ShareCheckpoint(comm);
  if (status.ok()) status = AverageMetrics(comm);
  if (status.ok()) status = GatherResults(comm);
  if (status.ok() && comm.size() > 1) status = Disagree(comm);
  return status;
}

}  // namespace

int main() {
  auto world = treecomm::OpenWorld();
  absl::Status status = world.status();
  if (status.ok()) {
    const int ranks = std::min(4, (*world)->max_ranks());
    status = (*world)->Run(RunRank, {.ranks = ranks});
  }
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
