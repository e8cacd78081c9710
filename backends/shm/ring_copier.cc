#include "treecomm/backends/shm/ring_copier.h"

#include <chrono>
#include <cstring>

#include "treecomm/backends/host/kernels.h"

namespace treecomm::internal::shm {
namespace {

// Ordinary stores are kinder to the reader, so they may cost the writer this
// many times as much.
constexpr double kMostCostRatio = 2.5;
// In chunks. A trial of ordinary stores is dear when they are the wrong kind.
// Primes, so that trials move around the ring.
constexpr int kTrialPeriodIfOrdinary = 17;
constexpr int kTrialPeriodIfStreaming = 127;
constexpr int kTrialPeriodIfInDoubt = 3;

void CopyPlainly(p2p::Source from, int64_t bytes, std::byte* to) {
  if (from.scattered != nullptr) {
    from.scattered->Read(from.offset, bytes, to);
  } else if (bytes > 0) {
    std::memcpy(to, from.data, bytes);
  }
}

}  // namespace

void StoreChooser::Advance(double cost) {
  if (until_trial_ > 0) {
    if (--until_trial_ == 0) usual_cost_ = cost;
    return;
  }
  const double ordinary = streams_ ? cost : usual_cost_;
  const double streaming = streams_ ? usual_cost_ : cost;
  const bool should_stream = ordinary > kMostCostRatio * streaming;
  // One page fault or interrupt can sway one trial.
  votes_ = should_stream == streams_ ? 0 : votes_ + 1;
  if (votes_ == 2) {
    streams_ = should_stream;
    votes_ = 0;
  }
  until_trial_ = (votes_ > 0 ? kTrialPeriodIfInDoubt
                  : streams_ ? kTrialPeriodIfStreaming
                             : kTrialPeriodIfOrdinary) -
                 1;
}

bool RingCopier::Copy(p2p::Source from, int64_t bytes, std::byte* to,
                      std::vector<std::byte>& buffer) {
  if (!kHostCanStream || bytes < kLeastStreamedBytes) {
    CopyPlainly(from, bytes, to);
    return false;
  }
  const bool streams = chooser_.streams_next();
  const bool is_timed = chooser_.times_next();
  if (from.scattered != nullptr && (streams || is_timed)) {
    if (std::ssize(buffer) < bytes) buffer.resize(bytes);
    CopyPlainly(from, bytes, buffer.data());
    from = buffer.data();
  }
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = is_timed ? Clock::now() : Clock::time_point();
  streams ? StreamOnHost(from.data, to, bytes) : CopyPlainly(from, bytes, to);
  const std::chrono::duration<double> time =
      is_timed ? Clock::now() - start : Clock::duration();
  chooser_.Advance(time.count() / static_cast<double>(bytes));
  return streams;
}

}  // namespace treecomm::internal::shm
