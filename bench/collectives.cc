// Times treecomm's operations beside the backend's own flat calls.
//
//   collectives --backend=mpi --workloads=tiny_tree,metrics
//   collectives --sweep=broadcast --bytes=4,1M,1G --leaves=1,1000
//   collectives --scaling=broadcast,mean,all_gather
//
// Under a launcher every process takes the same flags, and rank 0 reports.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "benchmark/benchmark.h"
#include "treecomm/backends/world.h"
#include "treecomm/bench/harness/backend.h"
#include "treecomm/bench/harness/measure.h"
#include "treecomm/bench/harness/report.h"
#include "treecomm/bench/workloads/workload.h"
#include "treecomm/core/base/status_macros.h"

using Words = std::vector<std::string>;

ABSL_FLAG(std::string, backend, "",
          "sim, shm, mpi or nccl. By default the one that the build chose.");
ABSL_FLAG(Words, ranks, {},
          "Rank counts. By default all processes or GPUs, and 2 on sim.");
ABSL_FLAG(Words, workloads, {},
          "Names, or all, which is the default without --sweep and --scaling.");
ABSL_FLAG(Words, sweep, {},
          "Operations to run at each pair of --bytes and --leaves: broadcast, "
          "mean, all_gather, reshard.");
ABSL_FLAG(Words, bytes,
          Words({"4", "64", "1K", "16K", "256K", "4M", "64M", "1G"}),
          "The sizes of a sweep's trees. K, M and G are powers of 1024.");
ABSL_FLAG(Words, leaves, Words({"1", "10", "100", "1000", "10000", "100000"}),
          "The leaf counts of --sweep and --scaling.");
ABSL_FLAG(Words, scaling, {},
          "Operations to time at each of --leaves, with 64 bytes a leaf.");
ABSL_FLAG(double, seconds, treecomm::bench::TimingOptions().seconds,
          "The time to spend on the samples of one row.");
ABSL_FLAG(int, turns, treecomm::bench::TimingOptions().turns,
          "How often the variants of a row take turns.");
ABSL_FLAG(int, shrink, 1, "Divides the large dims of the workloads.");
ABSL_FLAG(std::string, json, "", "A file for Google Benchmark's JSON.");

namespace treecomm::bench {
namespace {

struct Operation {
  std::string_view name;
  absl::StatusOr<Job> (*build)(Communicator&, int64_t leaves, int64_t bytes);
};

constexpr Operation kOperations[] = {{"broadcast", BroadcastOfSize},
                                     {"mean", MeanOfSize},
                                     {"all_gather", GatherOfSize},
                                     {"reshard", ReshardOfSize}};

struct Settings {
  std::vector<int64_t> ranks;
  std::vector<Workload> workloads;
  std::vector<Operation> scaling;
  std::vector<int64_t> leaves;
  TimingOptions timing;
  int shrink;
};

absl::StatusOr<std::vector<int64_t>> ParseCounts(const absl::Flag<Words>& flag,
                                                 int64_t limit) {
  std::vector<int64_t> counts;
  for (const std::string& word : absl::GetFlag(flag)) {
    std::string_view digits = word;
    const size_t suffix =
        word.empty() ? word.npos : std::string_view("KMG").find(word.back());
    const int shift = suffix == word.npos ? 0 : 10 * (suffix + 1);
    if (shift > 0) digits.remove_suffix(1);
    int64_t count = 0;
    if (!absl::SimpleAtoi(digits, &count) || count < 1 ||
        count > limit >> shift) {
      return absl::InvalidArgumentError(
          absl::StrCat("--", flag.Name(), " takes numbers from 1 to ", limit,
                       ", not '", word, "'"));
    }
    counts.push_back(count << shift);
  }
  return counts;
}

absl::StatusOr<std::vector<Operation>> ParseOperations(
    const absl::Flag<Words>& flag) {
  std::vector<Operation> operations;
  for (const std::string& word : absl::GetFlag(flag)) {
    const Operation* match =
        std::ranges::find(kOperations, word, &Operation::name);
    if (match == std::end(kOperations)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--", flag.Name(),
          " takes broadcast, mean, all_gather and reshard, not '", word, "'"));
    }
    operations.push_back(*match);
  }
  return operations;
}

// A workload for each pair of sizes that gives every leaf an element.
absl::Status AddSweep(Settings& settings) {
  TC_ASSIGN_OR_RETURN(const std::vector<Operation> operations,
                      ParseOperations(FLAGS_sweep));
  TC_ASSIGN_OR_RETURN(const std::vector<int64_t> sizes,
                      ParseCounts(FLAGS_bytes, kMaxPayloadBytes));
  for (const Operation& operation : operations) {
    for (const int64_t leaves : settings.leaves) {
      for (const int64_t bytes : sizes) {
        if (bytes < 4 * leaves) continue;
        settings.workloads.push_back(
            {absl::StrCat(operation.name, "/leaves:", leaves, "/bytes:", bytes),
             [=](Communicator& comm, int /*shrink*/) {
               return operation.build(comm, leaves, bytes);
             }});
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Settings> ReadFlags() {
  Settings settings = {.timing = {.seconds = absl::GetFlag(FLAGS_seconds),
                                  .turns = absl::GetFlag(FLAGS_turns)},
                       .shrink = absl::GetFlag(FLAGS_shrink)};
  if (!(settings.timing.seconds >= 0) || settings.timing.turns < 1 ||
      settings.shrink < 1) {
    return absl::InvalidArgumentError(
        "--turns and --shrink must be positive, and --seconds not negative");
  }
  TC_ASSIGN_OR_RETURN(settings.ranks, ParseCounts(FLAGS_ranks, 1 << 30));
  TC_ASSIGN_OR_RETURN(settings.leaves, ParseCounts(FLAGS_leaves, kMaxLeaves));
  TC_ASSIGN_OR_RETURN(settings.scaling, ParseOperations(FLAGS_scaling));
  Words names = absl::GetFlag(FLAGS_workloads);
  if (names.empty() && settings.scaling.empty() &&
      absl::GetFlag(FLAGS_sweep).empty()) {
    names = {"all"};
  }
  TC_ASSIGN_OR_RETURN(settings.workloads, FindWorkloads(names));
  TC_RETURN_IF_ERROR(AddSweep(settings));
  if (settings.workloads.empty() &&
      (settings.scaling.empty() || settings.leaves.empty())) {
    return absl::InvalidArgumentError(
        "nothing to run: a tree needs a leaf, and a leaf 4 bytes");
  }
  return settings;
}

absl::Status RunWorkload(Communicator& comm, const Workload& workload,
                         const Settings& settings, Report& report) {
  TC_ASSIGN_OR_RETURN(const Job job, workload.build(comm, settings.shrink));
  TC_ASSIGN_OR_RETURN(Measurement measurement,
                      Measure(comm, job, settings.timing));
  measurement.name = workload.name;
  if (comm.rank() == 0) report.Add(measurement);
  return absl::OkStatus();
}

absl::Status RunScaling(Communicator& comm, const Operation& operation,
                        const Settings& settings, Report& report) {
  std::vector<Action> actions;
  for (const int64_t leaves : settings.leaves) {
    TC_ASSIGN_OR_RETURN(const Job job,
                        operation.build(comm, leaves, 64 * leaves));
    TC_RETURN_IF_ERROR(CheckFirstCall(comm, job));
    actions.emplace_back([run = job.run] { return run(nullptr); });
  }
  TC_ASSIGN_OR_RETURN(const std::vector<Timing> timings,
                      TimeInTurns(comm, actions, settings.timing));
  if (comm.rank() == 0) {
    report.AddScaling(operation.name, comm.size(), settings.leaves, timings);
  }
  return absl::OkStatus();
}

// Each row has a communicator of its own, so that none warms another's caches.
absl::Status RunAll(World& world, int ranks, const Settings& settings,
                    Report& report) {
  const auto run_row = [&](std::string_view name, World::RankFunction row) {
    const absl::Status status = world.Run(row, {.ranks = ranks});
    return absl::Status(status.code(),
                        absl::StrCat(name, ": ", status.message()));
  };
  for (const Workload& workload : settings.workloads) {
    TC_RETURN_IF_ERROR(run_row(workload.name, [&](Communicator& comm) {
      return RunWorkload(comm, workload, settings, report);
    }));
  }
  for (const Operation& operation : settings.scaling) {
    TC_RETURN_IF_ERROR(run_row(operation.name, [&](Communicator& comm) {
      return RunScaling(comm, operation, settings, report);
    }));
  }
  return absl::OkStatus();
}

absl::Status Main() {
  TC_ASSIGN_OR_RETURN(Settings settings, ReadFlags());
  TC_ASSIGN_OR_RETURN(const std::unique_ptr<World> world,
                      OpenBackend(absl::GetFlag(FLAGS_backend)));
  if (settings.ranks.empty()) settings.ranks = {world->default_ranks()};

  // `bazel run` changes the directory, and says from which.
  const char* directory = std::getenv("BUILD_WORKING_DIRECTORY");
  const std::string path = absl::GetFlag(FLAGS_json);
  absl::Status unwritable =
      absl::InvalidArgumentError(absl::StrCat("cannot write ", path));
  std::ofstream json;
  if (!path.empty() && world->has_rank_zero()) {
    json.open(std::filesystem::path(directory ? directory : "") / path);
    if (!json) return unwritable;
  }

  Report report(world->backend());
  absl::Status status;
  for (const int64_t ranks : settings.ranks) {
    status = RunAll(*world, static_cast<int>(ranks), settings, report);
    if (!status.ok()) break;
  }
  // The rows before an error are worth keeping.
  if (json.is_open()) {
    report.WriteJson(json);
    if (!json.flush()) status.Update(unwritable);
  }
  return status;
}

}  // namespace
}  // namespace treecomm::bench

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage(
      "Times treecomm's operations beside the backend's own flat calls.");
  benchmark::BenchmarkReporter::Context::executable_name = argv[0];
  const std::vector<char*> rest = absl::ParseCommandLine(argc, argv);
  const absl::Status status =
      rest.size() > 1 ? absl::InvalidArgumentError(absl::StrCat(
                            "unexpected argument '", rest[1], "'; see --help"))
                      : treecomm::bench::Main();
  if (!status.ok()) std::cerr << absl::StrCat(status.message(), "\n");
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
