// What a backend is told about the call that it serves.

#ifndef TREECOMM_CORE_BACKEND_CALL_INFO_H_
#define TREECOMM_CORE_BACKEND_CALL_INFO_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/time/time.h"

namespace treecomm {

// The source line of a call. As a default argument it takes the caller's.
class CallSite {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): `= {}` must work.
  CallSite(const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : file_(file), line_(line) {}

  const char* file() const { return file_; }
  int line() const { return line_; }

  // For a binding's autograd: the number of the call whose gradients this one
  // moves, or zero. In a checked collective, ranks that differ in it get an
  // error.
  uint32_t backward_of() const { return backward_of_; }
  void set_backward_of(uint32_t call) { backward_of_ = call; }

 private:
  const char* file_;
  int line_;
  uint32_t backward_of_ = 0;
};

// A moment on the monotonic clock, or never.
class Deadline {
 public:
  using Clock = std::chrono::steady_clock;

  // Never.
  Deadline() = default;
  static Deadline After(absl::Duration timeout);

  bool is_never() const { return when_ == Clock::time_point::max(); }
  bool Passed() const { return !is_never() && Clock::now() >= when_; }
  Clock::time_point when() const { return when_; }
  // How long the call was given, for messages.
  absl::Duration timeout() const { return timeout_; }

 private:
  Clock::time_point when_ = Clock::time_point::max();
  absl::Duration timeout_ = absl::InfiniteDuration();
};

struct CallInfo {
  // "AllReduce #41"
  std::string ToString() const;

  std::string_view operation = {};  // Of static lifetime.
  // Counts a communicator's collectives, or a pair's sends, from 1.
  uint64_t sequence = 0;
  CallSite site = {};
  Deadline deadline = {};
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_BACKEND_CALL_INFO_H_
