// first_broadcast FILE.safetensors: times a new communicator's broadcast of a
// checkpoint that was just mapped, so that the result lands in fresh pages. It
// takes turns with a memcpy of as many bytes from warm memory into fresh huge
// pages, on the receiving rank.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "treecomm/backends/world.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/tools/safetensors/file.h"

namespace treecomm {
namespace {

constexpr int kTurns = 9;

// Until the last rank is done.
absl::StatusOr<double> Seconds(Communicator& comm,
                               absl::FunctionRef<absl::Status()> action) {
  TC_RETURN_IF_ERROR(Barrier(comm));
  const auto start = std::chrono::steady_clock::now();
  TC_RETURN_IF_ERROR(action());
  TC_RETURN_IF_ERROR(Barrier(comm));
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
      .count();
}

struct Samples {
  int64_t bytes = 0;
  std::vector<double> broadcast;
  std::vector<double> copy;
};

absl::Status TakeTurn(Communicator& comm, const char* path, bool copy_first,
                      Samples& samples) {
  if (!comm.location().is_host()) {
    return absl::InvalidArgumentError("this is for backends in host memory");
  }
  TC_ASSIGN_OR_RETURN(const Tree file, safetensors::MapFile(path));
  int64_t bytes = 0;
  for (const Leaf& leaf : file.leaves()) {
    bytes += leaf.get_if<Tensor>()->num_bytes();
  }
  const std::vector<char> warm(comm.rank() == 1 ? bytes : 0, 1);
  // Both are kept, so that neither gets the other's pages.
  absl::StatusOr<Tree> result;
  Buffer fresh;
  const auto broadcast = [&] {
    return (result = Broadcast(comm, file)).status();
  };
  const auto copy = [&]() -> absl::Status {
    if (warm.empty()) return absl::OkStatus();
    TC_ASSIGN_OR_RETURN(fresh, comm.device().Allocate(bytes));
    std::memcpy(fresh.get(), warm.data(), bytes);
    return absl::OkStatus();
  };
  for (const bool copies : {copy_first, !copy_first}) {
    TC_ASSIGN_OR_RETURN(const double seconds, copies
                                                  ? Seconds(comm, copy)
                                                  : Seconds(comm, broadcast));
    if (comm.rank() != 0) continue;
    samples.bytes = bytes;
    (copies ? samples.copy : samples.broadcast).push_back(seconds);
  }
  return absl::OkStatus();
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

absl::Status Main(const char* path) {
  TC_ASSIGN_OR_RETURN(const std::unique_ptr<World> world, OpenWorld());
  Samples samples;
  for (int turn = 0; turn < kTurns; ++turn) {
    const auto take_turn = [&](Communicator& comm) {
      return TakeTurn(comm, path, turn % 2 == 1, samples);
    };
    TC_RETURN_IF_ERROR(world->Run(take_turn, {.ranks = 2}));
  }
  if (!world->has_rank_zero()) return absl::OkStatus();
  const double gigabytes = static_cast<double>(samples.bytes) / 1e9;
  const double broadcast = Median(samples.broadcast);
  const double copy = Median(samples.copy);
  absl::PrintF(
      "%s: broadcast %.2f GB/s, memcpy %.2f GB/s, ratio of times %.2f\n",
      world->backend(), gigabytes / broadcast, gigabytes / copy,
      broadcast / copy);
  return absl::OkStatus();
}

}  // namespace
}  // namespace treecomm

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 2 ? treecomm::Main(argv[1])
                : absl::InvalidArgumentError("give one .safetensors file");
  if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.message());
  return status.ok() ? 0 : 1;
}
