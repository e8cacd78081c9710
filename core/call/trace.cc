#include "treecomm/core/call/trace.h"

#include <cerrno>
#include <cstdio>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/mutex.h"

namespace treecomm {
namespace {

// Exact, where a double would round the clock's nanoseconds.
std::string Microseconds(int64_t nanoseconds) {
  return absl::StrCat(nanoseconds / 1000, ".",
                      absl::Dec(nanoseconds % 1000, absl::kZeroPad3));
}

std::string JsonEscape(std::string_view text) {
  std::string escaped;
  for (char c : text) {
    if (c == '"' || c == '\\' || static_cast<unsigned char>(c) < 0x20) {
      absl::StrAppend(&escaped, "\\u", absl::Hex(c, absl::kZeroPad4));
    } else {
      escaped += c;
    }
  }
  return escaped;
}

}  // namespace

void Trace::Add(int rank, std::string_view name, uint64_t sequence,
                int64_t begin, int64_t end) {
  const internal::MutexLock lock(mutex_);
  Track& track = tracks_[rank];
  if (track.spans.size() < max_spans_) {
    track.spans.push_back({name, sequence, begin, end});
  } else {
    ++track.dropped;
  }
}

std::string Trace::ToJson() const {
  const internal::MutexLock lock(mutex_);
  std::string json = R"({"displayTimeUnit":"ns","traceEvents":[)";
  std::string_view separator = "\n";
  for (const auto& [rank, track] : tracks_) {
    const std::string where = absl::StrCat(R"("pid":0,"tid":)", rank);
    absl::StrAppend(&json, separator, R"({"ph":"M","name":"thread_name",)",
                    where, R"(,"args":{"name":"rank )", rank);
    if (track.dropped > 0) {
      absl::StrAppend(&json, " (", track.dropped, " spans dropped)");
    }
    json += R"("}})";
    separator = ",\n";
    for (const Span& span : track.spans) {
      absl::StrAppend(&json, separator, R"({"ph":"X","name":")",
                      JsonEscape(span.name), R"(",)", where, R"(,"ts":)",
                      Microseconds(span.begin), R"(,"dur":)",
                      Microseconds(span.end - span.begin));
      if (span.sequence != 0) {
        absl::StrAppend(&json, R"(,"args":{"sequence":)", span.sequence, "}");
      }
      json += "}";
    }
  }
  return json + "\n]}\n";
}

absl::Status Trace::Write(const std::string& path) const {
  const std::string json = ToJson();
  std::FILE* file = std::fopen(path.c_str(), "w");
  bool written = file != nullptr &&
                 std::fwrite(json.data(), 1, json.size(), file) == json.size();
  if (file != nullptr && std::fclose(file) != 0) written = false;
  if (written) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write the trace to " + path);
}

}  // namespace treecomm
