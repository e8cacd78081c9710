#include "treecomm/backends/shm/endpoint.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/backends/host/system.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::shm {
namespace {

using Clock = Deadline::Clock;
using State = Flags::State;

// With nothing to do, a rank spins, then offers its core between looks, and
// then sleeps. It stays awake for longer than a wake-up takes, or two ranks
// would take turns to wait for each other to wake.
constexpr int kLooksPerReading = 16;
constexpr Clock::duration kSpin = std::chrono::microseconds(10);
constexpr Clock::duration kAwake = std::chrono::milliseconds(1);

int FindSelf(const Node& node, absl::Span<const Endpoint::Member> members) {
  return static_cast<int>(
      std::ranges::find(members, node.index(), &Endpoint::Member::node_index) -
      members.begin());
}

std::vector<int> RanksOf(absl::Span<const Endpoint::Member> members) {
  std::vector<int> ranks;
  for (const Endpoint::Member& member : members) ranks.push_back(member.rank);
  return ranks;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Endpoint>> Endpoint::Open(
    std::shared_ptr<Node> node, std::vector<Member> members, int32_t id) {
  const int size = static_cast<int>(members.size());
  TC_ASSIGN_OR_RETURN(
      std::shared_ptr<std::byte> memory,
      node->MapRegion(members[0].node_index, id, Region::Bytes(size), size));
  return std::make_shared<Endpoint>(std::move(node), std::move(members),
                                    Region(std::move(memory), size));
}

Endpoint::Endpoint(std::shared_ptr<Node> node, std::vector<Member> members,
                   Region region, Clock::duration check_period)
    : node_(std::move(node)),
      members_(std::move(members)),
      region_(std::move(region)),
      self_(FindSelf(*node_, members_)),
      index_of_(members_.back().rank + 1, -1),
      flags_(region_.flags(self_)),
      spins_(!node_->IsOversubscribed()),
      check_period_(check_period),
      mailbox_(region_, self_, RanksOf(members_)) {
  for (int index = 0; index < std::ssize(members_); ++index) {
    index_of_[members_[index].rank] = index;
  }
}

absl::Status Endpoint::Call(absl::FunctionRef<absl::Status()> body) {
  TC_RETURN_IF_ERROR(stop_.status());
  flags_.in_call.store(true, std::memory_order_release);
  absl::Status status = body();
  if (!status.ok()) Fail(status);
  awaits_slots_ = false;
  flags_.in_call.store(false, std::memory_order_release);
  return status;
}

void Endpoint::Close(State state, const absl::Status& reason) {
  if (!stop_.Set(reason)) return;
  p2p::CauseForPeers(reason, members_[self_].rank)
      .copy(flags_.cause, sizeof(flags_.cause));
  flags_.state.store(state);
  for (int index = 0; index < std::ssize(members_); ++index) {
    region_.flags(index).Wake();
  }
}

absl::Status Endpoint::WaitFor(size_t index, const Deadline& deadline) {
  return WaitUntil([&] { return IsFinished(index); }, deadline);
}

absl::Status Endpoint::WaitForAll(const Deadline& deadline) {
  TC_RETURN_IF_ERROR(WaitUntil([&] { return AllFinished(); }, deadline));
  mailbox_.Clear();
  return awaits_slots_ ? absl::OkStatus() : CheckReaders();
}

// A rank that only sends would otherwise go on until its ring is full.
absl::Status Endpoint::CheckReaders() {
  const Clock::time_point now = Clock::now();
  if (now < next_reader_check_) return absl::OkStatus();
  next_reader_check_ = now + check_period_;
  for (int index = 0; index < std::ssize(members_); ++index) {
    if (index == self_) continue;
    const bool is_dead = !node_->IsAlive(members_[index].node_index);
    const State state = region_.flags(index).state.load();
    if (state == State::kOpen && !is_dead) continue;
    const RingCounts& counts = *region_.ring(self_, index).counts;
    if (counts.read.load() != counts.written.load())
      return ErrorFor(index, state);
  }
  return absl::OkStatus();
}

absl::Status Endpoint::WaitUntil(absl::FunctionRef<bool()> done,
                                 const Deadline& deadline) {
  Clock::time_point last_moved;
  Clock::time_point next_check;
  for (bool first = true;; first = false) {
    bool moved = mailbox_.Progress();
    const int looks = spins_ ? kLooksPerReading : 0;
    for (int i = 0; i < looks && !moved && !done(); ++i) {
      RelaxCpu();
      moved = mailbox_.Progress();
    }
    if (done()) return absl::OkStatus();
    TC_RETURN_IF_ERROR(mailbox_.error());
    TC_RETURN_IF_ERROR(stop_.status());

    const Clock::time_point now = Clock::now();
    if (moved || first) last_moved = now;
    if (first) next_check = now + check_period_;
    const bool is_late = now >= deadline.when() && !AllFinished();
    if (now >= next_check || is_late) {
      TC_RETURN_IF_ERROR(CheckWait(done, /*also_deaths=*/true));
      next_check = now + check_period_;
      if (done()) return absl::OkStatus();
      if (is_late && !AllFinished()) {
        return p2p::WaitedTooLong(deadline, AwaitedRanks());
      }
    }
    if (moved) continue;
    if (spins_ && !AllFinished() && now - last_moved < kAwake) {
      if (now - last_moved >= kSpin) std::this_thread::yield();
      continue;
    }

    // From this store on, whatever could end the wait also wakes this rank.
    flags_.sleep.store(mailbox_.AwaitsRoom() ? Flags::kAlsoAwaitsRoom
                                             : Flags::kAwaitsRecords);
    const absl::Status status = CheckWait(done, /*also_deaths=*/false);
    const uint32_t sleep = flags_.sleep.load();
    if (mailbox_.Progress()) {
      last_moved = now;
    } else if (status.ok() && sleep != Flags::kAwake && !done() &&
               !stop_.is_set()) {
      const Clock::time_point end =
          AllFinished() ? next_check : std::min(next_check, deadline.when());
      FutexWait(flags_.sleep, sleep, std::max(end - now, Clock::duration()));
    }
    flags_.sleep.store(Flags::kAwake);
    TC_RETURN_IF_ERROR(status);
  }
}

absl::Status Endpoint::CheckWait(absl::FunctionRef<bool()> done,
                                 bool also_deaths) {
  for (int index = 0; index < std::ssize(members_); ++index) {
    if (index == self_) continue;
    const Flags& peer = region_.flags(index);
    // In this order, since a rank closes its channels before its Node.
    const bool is_dead =
        also_deaths && !node_->IsAlive(members_[index].node_index);
    const State state = peer.state.load();
    if (state == State::kOpen && !is_dead) continue;
    // What it wrote before it went still counts.
    while (mailbox_.Awaits(index) && mailbox_.Progress()) {
    }
    if (done()) break;
    TC_RETURN_IF_ERROR(mailbox_.error());
    // A rank may go once it has done its part, while the others carry on.
    const bool fails_others =
        awaits_slots_ ? HasMissedSlots(index)
                      : state == State::kFailed || peer.in_call.load();
    if (fails_others || mailbox_.Awaits(index)) return ErrorFor(index, state);
  }
  return absl::OkStatus();
}

absl::Status Endpoint::CheckPeers() {
  for (int index = 0; index < std::ssize(members_); ++index) {
    const State state = region_.flags(index).state.load();
    if (index != self_ && state != State::kOpen && HasMissedSlots(index)) {
      return ErrorFor(index, state);
    }
  }
  flags_.slot_exchanges.store(flags_.slot_exchanges.load() + 1,
                              std::memory_order_release);
  return absl::OkStatus();
}

bool Endpoint::HasMissedSlots(int index) const {
  return region_.flags(index).slot_exchanges.load() <=
         flags_.slot_exchanges.load();
}

absl::Status Endpoint::ErrorFor(int index, State state) const {
  if (state == State::kOpen) {
    return p2p::PeerError(absl::StrCat("the process of rank ",
                                       members_[index].rank, " has ended"));
  }
  const auto& cause = region_.flags(index).cause;
  return p2p::PeerError(std::string(cause, std::ranges::find(cause, '\0')));
}

std::vector<int> Endpoint::AwaitedRanks() const {
  std::vector<int> ranks;
  for (int index = 0; index < std::ssize(members_); ++index) {
    if (mailbox_.Awaits(index)) ranks.push_back(members_[index].rank);
  }
  return ranks;
}

}  // namespace treecomm::internal::shm
