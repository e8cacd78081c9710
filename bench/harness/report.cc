#include "treecomm/bench/harness/report.h"

#include <cstddef>
#include <cstdint>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "benchmark/benchmark.h"

namespace treecomm::bench {

void Report::StartTable(const std::string& header) {
  if (header == header_) return;
  header_ = header;
  std::cout << "\nBackend: " << backend_ << "\n" << header << std::endl;
}

void Report::Add(const Measurement& m) {
  const auto gb_per_second = [&](const Timing& timing) {
    return static_cast<double>(m.bytes) / timing.seconds / 1e9;
  };
  const auto over_flat = [&](const Timing& timing) {
    return timing.seconds / m.flat.seconds;
  };
  const auto add = [&](std::string_view variant, const Timing& timing) -> Entry& {
    return entries_.emplace_back(Entry{
        absl::StrCat(m.name, "/", variant, "/", backend_, "/ranks:", m.ranks),
        timing,
        {{"leaves", m.leaves},
         {"bytes", m.bytes},
         {"algbw", gb_per_second(timing)},
         {"busbw", gb_per_second(timing) * m.bus_factor},
         {"over_flat", over_flat(timing)}}});
  };
  Entry& checked = add("treecomm", m.treecomm);
  checked.counters["rounds"] = static_cast<double>(m.rounds);
  if (m.staging_share) checked.counters["staging_share"] = *m.staging_share;
  if (m.prepared) add("prepared", *m.prepared);
  add("flat", m.flat);
  add("leaf_by_leaf", m.leaf_by_leaf);

  StartTable(
      "                                                        time   algbw   "
      "busbw       flat  ------- over flat --------  staging\n"
      "workload               ranks leaves      bytes rounds     us    GB/s    "
      "GB/s         us  treecomm prepared  by leaf of bound");
  std::cout << absl::StrFormat(
                   "%-22s %5d %6d %10d %2d %10.2f %7.2f %7.2f %10.2f %9.2f %8s "
                   "%8.2f %8s",
                   m.name.substr(0, m.name.find('/')), m.ranks, m.leaves, m.bytes,
                   m.rounds, m.treecomm.seconds * 1e6, gb_per_second(m.treecomm),
                   gb_per_second(m.treecomm) * m.bus_factor, m.flat.seconds * 1e6,
                   over_flat(m.treecomm),
                   m.prepared ? absl::StrFormat("%.2f", over_flat(*m.prepared))
                              : "-",
                   over_flat(m.leaf_by_leaf),
                   m.staging_share
                       ? absl::StrFormat("%.0f%%", *m.staging_share * 100)
                       : "-")
            << std::endl;
}

void Report::AddScaling(std::string_view operation, int ranks,
                        absl::Span<const int64_t> leaves,
                        absl::Span<const Timing> timings) {
  StartTable("operation    ranks  leaves     time us  over the row above");
  for (size_t i = 0; i < leaves.size(); ++i) {
    Entry& entry = entries_.emplace_back(
        Entry{absl::StrCat("scaling/", operation, "/leaves:", leaves[i], "/",
                           backend_, "/ranks:", ranks),
              timings[i],
              {{"leaves", leaves[i]}}});
    std::cout << absl::StrFormat("%-12s %5d %7d %11.2f", operation, ranks,
                                 leaves[i], timings[i].seconds * 1e6);
    if (i > 0) {
      const double growth = timings[i].seconds / timings[i - 1].seconds;
      entry.counters["growth"] = growth;
      std::cout << absl::StrFormat(" %19.2f", growth);
    }
    std::cout << std::endl;
  }
}

// Google Benchmark's runner cannot keep processes in step, so only its writer
// is used.
void Report::WriteJson(std::ostream& out) const {
  std::vector<benchmark::BenchmarkReporter::Run> runs;
  for (const Entry& entry : entries_) {
    benchmark::BenchmarkReporter::Run& run = runs.emplace_back();
    run.run_name.function_name = entry.name;
    run.family_index = std::ssize(runs) - 1;
    run.per_family_instance_index = 0;
    run.repetitions = 1;
    run.repetition_index = 0;
    run.iterations = entry.timing.samples;
    run.time_unit = benchmark::kMicrosecond;
    run.real_accumulated_time = run.cpu_accumulated_time =
        entry.timing.seconds * static_cast<double>(entry.timing.samples);
    for (const auto& [name, value] : entry.counters) run.counters[name] = value;
  }
  benchmark::JSONReporter reporter;
  reporter.SetOutputStream(&out);
  reporter.ReportContext(benchmark::BenchmarkReporter::Context());
  reporter.ReportRuns(runs);
  reporter.Finalize();
}

}  // namespace treecomm::bench
