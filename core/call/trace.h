// A timeline of calls, for Perfetto or chrome://tracing.
//
//   auto trace = std::make_shared<Trace>();
//   ... run with CommunicatorOptions{.trace = trace} ...
//   absl::Status saved = trace->Write("trace.json");
//
// Each rank has a track, with a span for every call and for its phases: agree,
// pack, move, reduce and unpack. On a GPU the spans show the enqueueing. Ranks
// may share a Trace, which is thread-safe.

#ifndef TREECOMM_CORE_CALL_TRACE_H_
#define TREECOMM_CORE_CALL_TRACE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace treecomm {

class Trace {
 public:
  // Each rank's spans past the limit are counted, and not kept.
  explicit Trace(size_t max_spans_per_rank = 1'000'000)
      : max_spans_(max_spans_per_rank) {}

  // Times are in nanoseconds. `name` is of static lifetime, and `sequence` is
  // shown unless it is zero.
  void Add(int rank, std::string_view name, uint64_t sequence, int64_t begin,
           int64_t end);

  // Chrome's trace event format.
  std::string ToJson() const;
  absl::Status Write(const std::string& path) const;

 private:
  struct Span {
    std::string_view name;
    uint64_t sequence;
    int64_t begin;
    int64_t end;
  };
  struct Track {
    std::vector<Span> spans;
    int64_t dropped = 0;
  };

  const size_t max_spans_;
  mutable absl::Mutex mutex_;
  std::map<int, Track> tracks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_CALL_TRACE_H_
