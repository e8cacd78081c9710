// Transfers of whole models from 64 trainers, which have rows in f32, to 8
// engines of 8 ranks, which want tensor-parallel parts in bf16.
//
//   tools/bazel run //bench:large_transfers
//
// The ranks are simulated, on hollow devices. The CPU time to prepare is
// measured. The time to run is modelled, on nodes of eight H100s.

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/sim/launch.h"

ABSL_FLAG(int, leaves, 45'000, "Of the larger mixture of experts.");
ABSL_FLAG(int, layers, 80, "Of the dense model.");

namespace treecomm::bench {
namespace {

constexpr int kTrainers = 64;
constexpr int kEngines = 8;
constexpr int kRanksOfEngine = 8;

struct Weight {
  std::string name;
  Dims shape;
  Placement served;  // Within an engine.
};

// With the sizes of DeepSeek-V3's experts, of which it has 45,000 matrices.
std::vector<Weight> MixtureOfExperts(int leaves) {
  std::vector<Weight> model;
  for (int i = 0; i < leaves; ++i) {
    const bool is_down = i % 3 == 2;
    model.push_back(
        {absl::StrCat("model.layers.", i / 768, ".mlp.experts.", i / 3 % 256,
                      is_down      ? ".down"
                      : i % 3 == 0 ? ".gate"
                                   : ".up",
                      "_proj.weight"),
         is_down ? Dims{7168, 2048} : Dims{2048, 7168},
         Shard{is_down ? 1 : 0}});
  }
  return model;
}

// Llama 3 70B, if it has 80 layers.
std::vector<Weight> Dense(int layers) {
  constexpr int64_t kWidth = 8192;
  const Weight layer[] = {
      {"q", {kWidth, kWidth}, Shard{0}},    {"k", {1024, kWidth}, Shard{0}},
      {"v", {1024, kWidth}, Shard{0}},      {"o", {kWidth, kWidth}, Shard{1}},
      {"gate", {28'672, kWidth}, Shard{0}}, {"up", {28'672, kWidth}, Shard{0}},
      {"down", {kWidth, 28'672}, Shard{1}}, {"norm1", {kWidth}, Replicate()},
      {"norm2", {kWidth}, Replicate()}};
  std::vector<Weight> model = {{"embed", {128'256, kWidth}, Shard{0}},
                               {"head", {128'256, kWidth}, Shard{0}},
                               {"norm", {kWidth}, Replicate()}};
  for (int i = 0; i < layers; ++i) {
    for (const Weight& weight : layer) {
      absl::StrAppend(&model.emplace_back(weight).name, i);
    }
  }
  return model;
}

// Adds the bytes of this rank's parts to `bytes`.
absl::StatusOr<Parts> PartsOf(const std::vector<Weight>& model,
                              Communicator& comm, int64_t& bytes) {
  const bool trains = comm.rank() < kTrainers;
  const DType dtype = trains ? DType::kF32 : DType::kBF16;
  const Mesh mesh({trains ? kTrainers : kRanksOfEngine});
  const int rank = comm.rank() % mesh.size();
  Parts parts;
  for (const Weight& weight : model) {
    const Layout layout(mesh, {trains ? Shard{0} : weight.served});
    TC_ASSIGN_OR_RETURN(const auto box, layout.BoxOf(weight.shape, rank));
    if (!box) continue;
    const Dims& shape = box->shape;
    TC_ASSIGN_OR_RETURN(const Tensor spec, Tensor::Spec(dtype, shape));
    TC_ASSIGN_OR_RETURN(const Buffer memory,
                        comm.device().Allocate(spec.num_bytes()));
    TC_ASSIGN_OR_RETURN(Tensor tensor,
                        Tensor::Wrap(memory.get(), dtype, shape,
                                     {.location = comm.location()}));
    bytes += tensor.num_bytes();
    parts.Add({weight.name}, std::move(tensor), layout, rank, weight.shape);
  }
  return parts;
}

double SecondsOfThisThread() {
  timespec time = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) +
         1e-9 * static_cast<double>(time.tv_nsec);
}

struct Figures {
  double seconds_to_prepare = 0;  // Of the rank that takes longest.
  double modelled_seconds = 0;
  int64_t bytes_of_a_server = 0;
};

absl::StatusOr<Figures> Measure(const std::vector<Weight>& model, bool runs) {
  Figures figures;  // Seeded ranks take turns, so they can share it.
  const auto fn = [&](internal::BareRank& bare) -> absl::Status {
    const Transport& clock = *bare.transport;
    TC_ASSIGN_OR_RETURN(
        Communicator comm,
        Communicator::Create(std::move(bare.transport), bare.device));
    const bool trains = comm.rank() < kTrainers;
    int64_t bytes = 0;
    TC_ASSIGN_OR_RETURN(const Parts own, PartsOf(model, comm, bytes));
    const Parts none;
    const double before = SecondsOfThisThread();
    TC_ASSIGN_OR_RETURN(Prepared prepared,
                        PrepareTransfer(comm, trains ? own : none,
                                        trains ? none : own, {.cast = true}));
    figures.seconds_to_prepare =
        std::max(figures.seconds_to_prepare, SecondsOfThisThread() - before);
    if (!runs) return absl::OkStatus();

    TC_RETURN_IF_ERROR(Barrier(comm));
    const int64_t start = clock.Now();
    const Stats earlier = comm.stats();
    TC_RETURN_IF_ERROR(prepared.Run());
    figures.modelled_seconds =
        std::max(figures.modelled_seconds,
                 1e-9 * static_cast<double>(clock.Now() - start));
    if (trains) return absl::OkStatus();
    figures.bytes_of_a_server = bytes;
    const int64_t received = (comm.stats() - earlier).bytes_received;
    if (received == bytes) return absl::OkStatus();
    return absl::InternalError(absl::StrCat("a server received ", received,
                                            " bytes, and not ", bytes));
  };
  TC_RETURN_IF_ERROR(
      internal::Launch(kTrainers + kEngines * kRanksOfEngine, fn,
                       {.audit = false, .traits = SimTraits::Nccl(), .seed = 1},
                       internal::Memory::kHollow));
  return figures;
}

absl::Status Report() {
  const int leaves = absl::GetFlag(FLAGS_leaves);
  TC_ASSIGN_OR_RETURN(const Figures few,
                      Measure(MixtureOfExperts(leaves / 10), false));
  TC_ASSIGN_OR_RETURN(const Figures many,
                      Measure(MixtureOfExperts(leaves), false));
  absl::PrintF(
      "CPU to prepare, on the slowest rank: %.3f s for %d leaves, %.3f s for "
      "%d (target 2 s for 45000): %.1fx (target 12x)\n",
      few.seconds_to_prepare, leaves / 10, many.seconds_to_prepare, leaves,
      many.seconds_to_prepare / few.seconds_to_prepare);

  TC_ASSIGN_OR_RETURN(const Figures dense,
                      Measure(Dense(absl::GetFlag(FLAGS_layers)), true));
  const double least = static_cast<double>(dense.bytes_of_a_server) /
                       CostModel::H100().between_nodes.bytes_per_second;
  absl::PrintF(
      "The dense model, modelled: %.3f s, where the links between nodes allow "
      "%.3f s: %.2fx (target 1.3x)\n",
      dense.modelled_seconds, least, dense.modelled_seconds / least);
  return absl::OkStatus();
}

}  // namespace
}  // namespace treecomm::bench

int main(int argc, char** argv) {
  absl::ParseCommandLine(argc, argv);
  const absl::Status status = treecomm::bench::Report();
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
