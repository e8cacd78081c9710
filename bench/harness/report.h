// Prints measurements as they come, and keeps them for Google Benchmark's JSON.

#ifndef TREECOMM_BENCH_HARNESS_REPORT_H_
#define TREECOMM_BENCH_HARNESS_REPORT_H_

#include <cstdint>
#include <map>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "treecomm/bench/harness/measure.h"
#include "treecomm/bench/harness/timing.h"

namespace treecomm::bench {

class Report {
 public:
  explicit Report(std::string_view backend) : backend_(backend) {}

  void Add(const Measurement& measurement);
  // `timings` has an entry for each of the growing counts in `leaves`.
  void AddScaling(std::string_view operation, int ranks,
                  absl::Span<const int64_t> leaves,
                  absl::Span<const Timing> timings);

  // A benchmark's time is its median, and its iterations are the samples.
  void WriteJson(std::ostream& out) const;

 private:
  struct Entry {
    std::string name;
    Timing timing;
    std::map<std::string, double> counters;
  };

  // Prints `header` unless it heads the table that is being printed.
  void StartTable(const std::string& header);

  const std::string backend_;
  std::string header_;
  std::vector<Entry> entries_;
};

}  // namespace treecomm::bench

#endif  // TREECOMM_BENCH_HARNESS_REPORT_H_
