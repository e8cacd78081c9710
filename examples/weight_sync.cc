// Sends a model's weights from four trainers, under FSDP over tensor
// parallelism, to two inference servers. It agrees once, and then only moves
// data, into the tensors that the servers already have.
//
//   tools/bazel run //examples:weight_sync

#include <iostream>

#include "treecomm/core/treecomm.h"
#include "treecomm/examples/support.h"

namespace {

using example::Numbers;
using treecomm::Communicator;
using treecomm::DType;
using treecomm::Layout;
using treecomm::Layouts;
using treecomm::Mesh;
using treecomm::Path;
using treecomm::Prepared;
using treecomm::Replicate;
using treecomm::Shard;
using treecomm::Stats;
using treecomm::Tree;

Tree WeightsAt(int step) {
  return Tree::Dict(
      {{"embedding", Numbers({101, 16}, step)},
       {"mlp", Tree::Dict({{"weight", Numbers({64, 16}, step + 1)},
                           {"bias", Numbers({64}, step + 2)}})}});
}

absl::Status RunRank(Communicator& comm) {
  const Mesh trainers({2, 2}, {0, 1, 2, 3}, {"dp", "tp"});
  const Mesh servers({2}, {4, 5});
  // Rows are split by tp first, and each part again by dp.
  const Layout training(trainers, {Shard{0}, Shard{0}}, {{0, {1, 0}}});
  const Layouts serving([&](const Path&, DType, int ndim) {
    return ndim == 2 ? Layout(servers, {Shard{1}})
                     : Layout(servers, {Replicate{}});
  });

  // A rank outside a mesh gets placeholders.
  const absl::StatusOr<Tree> trained = Distribute(comm, WeightsAt(0), training);
  if (!trained.ok()) return trained.status();
  const absl::StatusOr<Tree> served = Distribute(comm, WeightsAt(0), serving);
  if (!served.ok()) return served.status();

  absl::StatusOr<Prepared> sync =
      PrepareReshard(comm, *trained, training, serving, {.out = &*served});
  if (!sync.ok()) return sync.status();

  for (int step = 1; step <= 3; ++step) {
    // Stands for an optimizer, which writes the trainers' tensors in place.
    absl::Status status =
        Distribute(comm, WeightsAt(step), training, {.out = &*trained})
            .status();
    const Stats before = comm.stats();
    if (status.ok()) status = sync->Run();
    if (!status.ok()) return status;
    const Stats cost = comm.stats() - before;

    const absl::StatusOr<Tree> all = Collect(comm, *served, serving);
    if (!all.ok()) return all.status();
    status = example::ExpectSame(comm, *all, WeightsAt(step));
    if (!status.ok()) return status;
    if (comm.rank() != 4) continue;
    std::cout << "step " << step << ": the servers match; this one received "
              << cost.bytes_received << " bytes in " << cost.rounds
              << " round(s), and " << cost.control_bytes << " of metadata\n";
  }
  return absl::OkStatus();
}

}  // namespace

int main() { return example::Main(6, RunRank); }
