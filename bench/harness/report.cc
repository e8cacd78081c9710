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
namespace {

struct Column {
  int width;
  // The two lines of its heading.
  std::string_view top;
  std::string_view bottom;
  std::string value;
};

}  // namespace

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
  const auto add = [&](std::string_view variant,
                       const Timing& timing) -> Entry& {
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
  if (m.memory) {
    checked.counters["peak_bytes"] = static_cast<double>(m.memory->peak_bytes);
    checked.counters["staging_share"] = m.memory->staging_share;
  }
  if (m.prepared) add("prepared", *m.prepared);
  add("flat", m.flat);
  add("leaf_by_leaf", m.leaf_by_leaf);

  const auto fixed = [](double value) {
    return absl::StrFormat("%.2f", value);
  };
  const Column columns[] = {
      {5, "", "ranks", absl::StrCat(m.ranks)},
      {6, "", "leaves", absl::StrCat(m.leaves)},
      {10, "", "bytes", absl::StrCat(m.bytes)},
      {6, "", "rounds", absl::StrCat(m.rounds)},
      {10, "time", "us", fixed(m.treecomm.seconds * 1e6)},
      {7, "algbw", "GB/s", fixed(gb_per_second(m.treecomm))},
      {7, "busbw", "GB/s", fixed(gb_per_second(m.treecomm) * m.bus_factor)},
      {10, "flat", "us", fixed(m.flat.seconds * 1e6)},
      {8, "treecomm", "/ flat", fixed(over_flat(m.treecomm))},
      {8, "prepared", "/ flat",
       m.prepared ? fixed(over_flat(*m.prepared)) : "-"},
      {8, "by leaf", "/ flat", fixed(over_flat(m.leaf_by_leaf))},
      {8, "peak", "MB", m.memory ? fixed(m.memory->peak_bytes / 1e6) : "-"},
      {8, "staging", "/ bound",
       m.memory ? fixed(m.memory->staging_share) : "-"}};
  std::string top = absl::StrFormat("%-15s", "");
  std::string bottom = absl::StrFormat("%-15s", "workload");
  std::string row =
      absl::StrFormat("%-15s", m.name.substr(0, m.name.find('/')));
  for (const Column& column : columns) {
    absl::StrAppendFormat(&top, " %*s", column.width, column.top);
    absl::StrAppendFormat(&bottom, " %*s", column.width, column.bottom);
    absl::StrAppendFormat(&row, " %*s", column.width, column.value);
  }
  StartTable(absl::StrCat(top, "\n", bottom));
  std::cout << row << std::endl;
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
