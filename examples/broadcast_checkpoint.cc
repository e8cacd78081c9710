// Broadcasts a .safetensors file from rank 0 to ranks that know nothing of it,
// and verifies every rank's copy.
//
//   tools/bazel run //examples:broadcast_checkpoint -- model.safetensors

#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "treecomm/backends/world.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/tools/safetensors/file.h"
#include "xxhash.h"

namespace treecomm {
namespace {

constexpr std::string_view kUsage =
    "usage: broadcast_checkpoint FILE.safetensors [--ranks=N]\n";

struct Arguments {
  std::string path;
  int ranks = 0;  // The backend's default.
  bool help = false;
};

absl::StatusOr<Arguments> ParseArguments(int argc, char** argv) {
  Arguments arguments;
  for (int i = 1; i < argc; ++i) {
    std::string_view word = argv[i];
    if (word == "--help" || word == "-h") return Arguments{.help = true};
    if (word == "--ranks" || absl::StartsWith(word, "--ranks=")) {
      if (!absl::ConsumePrefix(&word, "--ranks=")) {
        word = i + 1 < argc ? argv[++i] : "";
      }
      if (!absl::SimpleAtoi(word, &arguments.ranks) || arguments.ranks < 1) {
        return absl::InvalidArgumentError(absl::StrCat(
            "--ranks needs a positive whole number, not \"", word, "\""));
      }
    } else if (absl::StartsWith(word, "-")) {
      return absl::InvalidArgumentError(absl::StrCat("unknown flag ", word));
    } else if (arguments.path.empty()) {
      arguments.path = word;
    } else {
      return absl::InvalidArgumentError(absl::StrCat(
          "expected one file, but got ", arguments.path, " and ", word));
    }
  }
  if (arguments.path.empty())
    return absl::InvalidArgumentError("no file given");
  // `bazel run` leaves the user's directory, and says which it was.
  const char* directory = std::getenv("BUILD_WORKING_DIRECTORY");
  if (directory != nullptr && arguments.path[0] != '/') {
    arguments.path = absl::StrCat(directory, "/", arguments.path);
  }
  return arguments;
}

int64_t CountBytes(const Tree& checkpoint) {
  int64_t bytes = 0;
  for (const Leaf& leaf : checkpoint.leaves()) {
    bytes += leaf.get_if<Tensor>()->num_bytes();
  }
  return bytes;
}

// Simulated ranks keep all their copies on this machine. Rank 0 needs none.
absl::Status CheckCopiesFit(const Tree& checkpoint, int ranks) {
  const double needed =
      static_cast<double>(CountBytes(checkpoint)) * (ranks - 1);
  const double memory = static_cast<double>(sysconf(_SC_PHYS_PAGES)) *
                        static_cast<double>(sysconf(_SC_PAGESIZE));
  if (memory <= 0 || needed <= memory) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "%d simulated ranks need %.1f GB for their copies, and this machine has "
      "%.1f GB; use fewer ranks",
      ranks, needed / 1e9, memory / 1e9));
}

// Each tensor becomes a line of text with its dtype, its shape and a hash.
Tree Digest(const Tree& on_host) {
  std::vector<Leaf> lines;
  for (const Leaf& leaf : on_host.leaves()) {
    const Tensor& tensor = *leaf.get_if<Tensor>();
    lines.emplace_back(absl::StrCat(
        tensor.ToString(), " ",
        absl::Hex(XXH3_64bits(tensor.data(), tensor.num_bytes()))));
  }
  return on_host.WithLeaves(std::move(lines));
}

// Rank 0 compares every rank's copy with the file.
absl::Status Verify(Communicator& comm, const Tree& copy, const Tree& file) {
  TC_ASSIGN_OR_RETURN(Tree on_host, ToHost(comm, copy));
  TC_ASSIGN_OR_RETURN(std::vector<Tree> digests, Gather(comm, Digest(on_host)));
  if (comm.rank() != 0) return absl::OkStatus();
  const Tree expected = Digest(file);
  const std::vector<Key> keys = expected.keys();
  for (int rank = 0; rank < comm.size(); ++rank) {
    if (digests[rank].keys() != keys) {
      return absl::DataLossError(
          absl::StrCat("the copy on rank ", rank, " has other keys"));
    }
    for (size_t i = 0; i < keys.size(); ++i) {
      if (*digests[rank].leaves()[i].get_if<std::string>() !=
          *expected.leaves()[i].get_if<std::string>()) {
        return absl::DataLossError(absl::StrCat(
            "the copy on rank ", rank, " differs at ", keys[i].ToString()));
      }
    }
  }
  return absl::OkStatus();
}

// The time runs until the last rank has its copy.
absl::Status BroadcastOnce(Communicator& comm, const Tree& file,
                           std::string_view title) {
  TC_RETURN_IF_ERROR(Barrier(comm));
  const Stats before = comm.stats();
  const auto start = std::chrono::steady_clock::now();
  TC_ASSIGN_OR_RETURN(Tree copy, Broadcast(comm, file));
  const int64_t rounds = (comm.stats() - before).rounds;
  TC_RETURN_IF_ERROR(comm.Synchronize());
  TC_RETURN_IF_ERROR(Barrier(comm));
  const std::chrono::duration<double> time =
      std::chrono::steady_clock::now() - start;

  TC_RETURN_IF_ERROR(Verify(comm, copy, file));
  if (comm.rank() != 0) return absl::OkStatus();
  absl::PrintF("%s %d round(s), %.1f ms", title, rounds, time.count() * 1e3);
  if (comm.size() > 1) {
    absl::PrintF(", %.2f GB/s to each rank",
                 static_cast<double>(CountBytes(file)) / time.count() / 1e9);
  }
  absl::PrintF("\n");
  return absl::OkStatus();
}

// `file` is null except on rank 0, where it is null if it could not be read.
absl::Status RunRank(Communicator& comm, const Tree& file) {
  TC_ASSIGN_OR_RETURN(Tree readable, Broadcast(comm, !file.is_null()));
  if (!readable.as<bool>().value_or(false)) return absl::OkStatus();
  if (comm.rank() == 0) {
    absl::PrintF("%d leaves, %d bytes, %d rank(s) on %s\n",
                 file.leaves().size(), CountBytes(file), comm.size(),
                 comm.backend());
  }
  // The first time also reads the file, sends the keys and touches new pages.
  TC_RETURN_IF_ERROR(BroadcastOnce(comm, file, "first broadcast: "));
  TC_RETURN_IF_ERROR(BroadcastOnce(comm, file, "second broadcast:"));
  if (comm.rank() == 0) absl::PrintF("every rank's copy matches the file\n");
  return absl::OkStatus();
}

absl::Status Run(const Arguments& arguments) {
  TC_ASSIGN_OR_RETURN(std::unique_ptr<World> world, OpenWorld());
  const int ranks =
      arguments.ranks > 0 ? arguments.ranks : world->default_ranks();
  if (ranks > world->max_ranks()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--ranks is ", ranks, ", but ", world->backend(),
                     " has at most ", world->max_ranks(), " here"));
  }
  absl::StatusOr<Tree> file = Tree();
  if (world->has_rank_zero()) file = safetensors::MapFile(arguments.path);
  if (file.ok() && world->backend() == "sim") {
    TC_RETURN_IF_ERROR(CheckCopiesFit(*file, ranks));
  }
  // Other processes are waiting, so the ranks run even without a file.
  TC_RETURN_IF_ERROR(world->Run(
      [&](Communicator& comm) {
        return RunRank(comm, comm.rank() == 0 && file.ok() ? *file : Tree());
      },
      {.ranks = ranks}));
  return file.status();
}

}  // namespace
}  // namespace treecomm

int main(int argc, char** argv) {
  const auto arguments = treecomm::ParseArguments(argc, argv);
  if (!arguments.ok()) {
    std::cerr << "error: " << arguments.status().message() << "\n"
              << treecomm::kUsage;
    return 2;
  }
  if (arguments->help) {
    std::cout << treecomm::kUsage;
    return 0;
  }
  const absl::Status status = treecomm::Run(*arguments);
  if (!status.ok()) std::cerr << "error: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
