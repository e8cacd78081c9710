#include "treecomm/backends/gloo/connections.h"

#include <chrono>
#include <climits>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "treecomm/backends/gloo/exit_guard.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::gloo {
namespace {

using Request = GlooLibrary::Request;

// A group deals tags over its network interfaces, and a timeout closes the
// connections of only one. Multiples of this all get the first of up to eight.
constexpr int kTagStep = 840;
constexpr int GlooTag(p2p::Tag tag) { return static_cast<int>(tag) * kTagStep; }
constexpr int kUnansweredTag = p2p::kNumTags * kTagStep;
constexpr int kCauseTag = kUnansweredTag + kTagStep;
constexpr int kReceiptTag = kCauseTag + kTagStep;

// Gloo ends the process if a message is longer than its receive, as it may be
// where unchecked ranks disagree. So the tag of a payload tells its size, and
// such ends never meet. There are too few tags for all sizes: a large payload
// goes as a multiple of kSizeUnit, and a rest.
constexpr int kSmallSizes = 512 << 10;
constexpr int kSizeUnit = 8 << 10;
constexpr int kSizeCodes = kSmallSizes + INT_MAX / kSizeUnit + 1;
constexpr int kFirstSizedTag = kReceiptTag + kTagStep;
static_assert(kFirstSizedTag +
                  int64_t{p2p::kNumTags - static_cast<int>(p2p::Tag::kData)} *
                      kSizeCodes * kTagStep <=
              INT_MAX);

// Calls `add(gloo_tag, offset, bytes)` for each part of a message.
template <typename Add>
void ForEachPart(p2p::Tag tag, int bytes, Add add) {
  const int kind = static_cast<int>(tag) - static_cast<int>(p2p::Tag::kData);
  if (kind < 0) return add(GlooTag(tag), 0, bytes);
  const auto tag_of = [&](int code) {
    return kFirstSizedTag + (kind * kSizeCodes + code) * kTagStep;
  };
  if (bytes < kSmallSizes) return add(tag_of(bytes), 0, bytes);
  const int rest = bytes % kSizeUnit;
  add(tag_of(kSmallSizes + bytes / kSizeUnit), 0, bytes - rest);
  if (rest > 0) add(tag_of(rest), bytes - rest, rest);
}

// Less than this arrives in one piece, or else has not begun.
constexpr int64_t kLeastCaughtBytes = 16 << 10;
constexpr absl::Duration kProbePeriod = absl::Milliseconds(200);
// A peer may leave once its message has ended, which takes a moment to show.
constexpr int kFailedProbesToGiveUp = 3;
// A send ends once the kernel has its bytes. If the sender then closed, a probe
// would reset the connection, and lose those still on their way. So the sender
// of a message that may be slow waits for a receipt.
constexpr int kLeastConfirmedBytes = 4 << 20;
// A cause may have to queue behind a large message.
constexpr absl::Duration kTimeToTell = absl::Milliseconds(100);

}  // namespace

absl::StatusOr<std::shared_ptr<Connections>> Connections::Open(
    const std::shared_ptr<GlooLibrary>& library, std::string_view name,
    int rank, int size, const Deadline& deadline,
    const std::function<bool()>& cancelled,
    const std::function<void()>& cancel) {
  auto self = std::make_shared<Connections>(library, rank, size);
  self->waiter_ =
      std::make_shared<Waiter>(library, [weak = std::weak_ptr(self)] {
        if (const auto alive = weak.lock()) alive->Close(ProcessExits());
      });
  absl::Status status = ProcessExits();
  ExitGuard::Get().Run(cancel, [&] {
    library->WithLock([&] {
      absl::StatusOr<std::unique_ptr<GlooLibrary::Group>> group =
          library->Connect(name, rank, size, TimeLeft(deadline), cancelled);
      status = group.status();
      if (!group.ok()) return;
      self->group_ = *std::move(group);
      status = self->ListenForCauses();
    });
  });
  if (status.ok()) return self;
  if (deadline.Passed()) {
    return absl::DeadlineExceededError(absl::StrCat(
        "not every rank connected within ",
        absl::FormatDuration(deadline.timeout()), ": ", status.message()));
  }
  return absl::AbortedError(
      absl::StrCat("cannot connect the ranks: ", status.message()));
}

Connections::Connections(std::shared_ptr<GlooLibrary> library, int rank,
                         int size)
    : library_(std::move(library)),
      rank_(rank),
      size_(size),
      causes_(std::make_shared<std::vector<Cause>>(size)),
      receipts_(size) {}

Connections::~Connections() {
  waiter_->Stop();
  group_.reset();  // Before the receives that are still posted on it.
}

// Nobody waits for these. A cause arrives before its connection closes.
absl::Status Connections::ListenForCauses() {
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    auto* const text = reinterpret_cast<std::byte*>((*causes_)[peer].text);
    TC_ASSIGN_OR_RETURN(
        cause_requests_.emplace_back(),
        group_->Receive(peer, kCauseTag, text, p2p::kMaxCauseBytes, causes_));
  }
  return absl::OkStatus();
}

size_t Connections::Send(int peer, p2p::Tag tag, const std::byte* src,
                         int bytes) {
  ForEachPart(tag, bytes, [&](int sized_tag, int offset, int size) {
    messages_.push_back({peer, sized_tag, src + offset, nullptr, size});
  });
  const size_t with_this = count();
  if (tag != p2p::Tag::kSlots && bytes >= kLeastConfirmedBytes) {
    messages_.push_back({peer, kReceiptTag, nullptr, &receipts_[peer], 1});
  }
  return with_this;
}

size_t Connections::Receive(int peer, p2p::Tag tag, std::byte* dst, int bytes,
                            int* received) {
  ForEachPart(tag, bytes, [&](int sized_tag, int offset, int size) {
    messages_.push_back({peer, sized_tag, nullptr, dst + offset, size});
  });
  if (received != nullptr) *received = bytes;
  if (tag != p2p::Tag::kSlots && bytes >= kLeastConfirmedBytes) {
    owed_receipts_.push_back(peer);
    count_to_confirm_ = count();
  }
  return count();
}

void Connections::SendReceipts() {
  for (const int peer : owed_receipts_) {
    messages_.push_back({peer, kReceiptTag, &receipts_[rank_], nullptr, 1});
  }
  owed_receipts_.clear();
  count_to_confirm_ = 0;
}

void Connections::Clear() {
  first_number_ += messages_.size();
  messages_.clear();
  posted_ = 0;
}

void Connections::Post(const Deadline& deadline) {
  if (posted_ == messages_.size()) return;
  const bool entered = ExitGuard::Get().Run(nullptr, [&] {
    library_->WithLock([&] {
      for (; posted_ < messages_.size() && !HasFailed(); ++posted_) {
        const auto& [peer, tag, src, dst, bytes] = messages_[posted_];
        absl::StatusOr<std::unique_ptr<Request>> request =
            src != nullptr ? group_->Send(peer, tag, src, bytes)
                           : group_->Receive(peer, tag, dst, bytes, nullptr);
        if (!request.ok()) return FailFor(peer, request.status());
        waiter_->Add(*std::move(request), deadline);
      }
    });
  });
  if (!entered) Close(ProcessExits());
}

void Connections::Start(const Deadline& deadline) {
  Post(deadline);
  has_thread_ = waiter_->HandOver();
  next_probe_ = Deadline::After(kProbePeriod).when();
}

bool Connections::HasEnded(size_t count) {
  if (!has_thread_) waiter_->WaitHere(first_number_ + count);
  if (Deadline::Clock::now() >= next_probe_) {
    Probe();
    next_probe_ = Deadline::After(kProbePeriod).when();
  }
  return waiter_->HasEnded(first_number_ + count);
}

// Gloo refuses a receive from a peer whose connection has closed. Otherwise
// this leaves a few bytes in its tables.
void Connections::Probe() {
  const size_t number = waiter_->finished();
  if (number - first_number_ >= posted_) return;
  const Message& message = messages_[number - first_number_];
  // Gloo itself ends a receive that has not begun. Those may be waited for
  // long.
  const bool may_be_caught =
      message.src != nullptr || (message.tag != GlooTag(p2p::Tag::kSlots) &&
                                 message.bytes >= kLeastCaughtBytes);
  if (!may_be_caught) return;
  ExitGuard::Get().Run(nullptr, [&] {
    library_->WithLock([&] {
      std::byte unused;
      const absl::Status status =
          group_->Receive(message.peer, kUnansweredTag, &unused, 1, nullptr)
              .status();
      if (status.ok() || waiter_->finished() != number) return;
      if (std::exchange(suspect_, number) != number) failed_probes_ = 0;
      if (++failed_probes_ == kFailedProbesToGiveUp)
        FailFor(message.peer, status);
    });
  });
}

absl::Status Connections::Wait(size_t count, const Deadline& deadline) {
  Start(deadline);
  while (!HasEnded(count)) {
    waiter_->AwaitThread(first_number_ + count, kProbePeriod);
  }
  return Result(count, deadline);
}

absl::Status Connections::Result(size_t count, const Deadline& deadline) const {
  TC_RETURN_IF_ERROR(error_);
  const size_t next = waiter_->finished() - first_number_;
  if (next >= count && !HasFailed()) return absl::OkStatus();
  TC_RETURN_IF_ERROR(closing_.status());
  const int peer = messages_[next].peer;
  if (deadline.Passed()) return p2p::WaitedTooLong(deadline, {peer});
  return ErrorFor(peer, waiter_->status());
}

void Connections::FailFor(int peer, const absl::Status& from_gloo) {
  error_ = closing_.is_set() ? closing_.status() : ErrorFor(peer, from_gloo);
  waiter_->Fail(error_);
}

absl::Status Connections::ErrorFor(int peer,
                                   const absl::Status& from_gloo) const {
  const std::string_view cause = (*causes_)[peer].text;
  if (!cause.empty()) return p2p::PeerError(cause);
  return p2p::PeerError(absl::StrCat("the exchange with rank ", peer,
                                     " failed: ", from_gloo.message()));
}

void Connections::Close(const absl::Status& error) {
  closing_.Set(error);
  waiter_->Fail(error);
  // Within the library, Python may run a signal handler that aborts.
  if (closing_thread_ == std::this_thread::get_id()) return;
  const MutexLock lock(close_mutex_);
  if (closed_) return;
  closing_thread_ = std::this_thread::get_id();
  ExitGuard::Get().Run(nullptr, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    library_->WithLock([&] { Disconnect(error); });
    closed_ = true;
  });
  closing_thread_ = std::thread::id();
}

// With the library's lock.
void Connections::Disconnect(const absl::Status& error) {
  const std::string cause = p2p::CauseForPeers(error, rank_);
  std::vector<std::unique_ptr<Request>> told;
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    absl::StatusOr<std::unique_ptr<Request>> request = group_->Send(
        peer, kCauseTag, reinterpret_cast<const std::byte*>(cause.data()),
        static_cast<int>(cause.size()));
    if (request.ok()) told.push_back(*std::move(request));
  }
  const Deadline soon = Deadline::After(kTimeToTell);
  for (const auto& request : told) request->Wait(TimeLeft(soon)).IgnoreError();

  // A receive that times out closes all connections. One from a peer that has
  // closed fails without that effect, so every peer is tried.
  std::byte unused;
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    const absl::StatusOr<std::unique_ptr<Request>> request =
        group_->Receive(peer, kUnansweredTag, &unused, 1, nullptr);
    if (request.ok()) {
      (*request)->Wait(std::chrono::milliseconds(1)).IgnoreError();
    }
  }
}

}  // namespace treecomm::internal::gloo
