// Sends and receives between the ranks of one communicator. This is all that a
// point-to-point backend implements: transport.h builds a Transport on it.
//
//   absl::Status status = channel.Call([&] {
//     channel.Receive(left, Tag::kData, in, bytes, /*received=*/nullptr);
//     channel.Send(right, Tag::kData, out, bytes);
//     return channel.WaitForAll(deadline);
//   });
//
// One thread calls a channel at a time; only Abort may come from another.
// Different channels, a parent and its child too, may be called at once. Errors
// are as for Transport.

#ifndef TREECOMM_BACKENDS_P2P_CHANNEL_H_
#define TREECOMM_BACKENDS_P2P_CHANNEL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/backends/p2p/tuning.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm::internal::p2p {

// Between two ranks, the sends of one tag meet its receives in order.
enum class Tag : uint8_t { kSlots, kControl, kData, kFanOut, kRelay };
inline constexpr int kNumTags = 5;

// Names one rank's channel among all that descend from the same first one.
struct Address {
  int32_t rank;  // Before any split.
  int32_t id;    // Chosen by that rank, and never used again.
};

// Where a message's bytes are: at `data`, or from `offset` on in `scattered`.
// Only a channel whose tuning has `takes_scattered` is given the second kind.
template <typename Byte>
struct Place {
  // NOLINTNEXTLINE(google-explicit-constructor): most places are pointers.
  Place(Byte* start = nullptr, const ScatteredBytes* pieces = nullptr,
        int64_t skipped = 0)
      : data(start), scattered(pieces), offset(skipped) {}

  Place operator+(int64_t bytes) const {
    return scattered != nullptr ? Place(nullptr, scattered, offset + bytes)
                                : Place(data + bytes);
  }

  Byte* data;
  const ScatteredBytes* scattered;
  int64_t offset;
};
using Source = Place<const std::byte>;
using Destination = Place<std::byte>;

class Channel {
 public:
  virtual ~Channel() = default;

  virtual Address address() const = 0;
  // These four are set by Connect. `nodes` is as in Transport.
  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual Tuning tuning() const = 0;
  virtual std::vector<int> nodes() const { return {}; }

  // Whether calls may come from a thread that the program knows nothing of.
  virtual bool allows_any_thread() const = 0;

  // A new channel that has an address, but is not connected yet. Local.
  virtual absl::StatusOr<std::shared_ptr<Channel>> CreateChild() = 0;

  // Called once, before any Call. `all` has the address of the new channel of
  // each of the parent's ranks. `members` lists the indices of those that form
  // this one, in their new order, or is empty if this rank joins none.
  virtual absl::Status Connect(absl::Span<const Address> all,
                               absl::Span<const int> members,
                               const Deadline& deadline) = 0;

  // Runs `body`, which posts messages and waits for all of them. An error
  // closes the channel, and a closed channel does not run `body`.
  virtual absl::Status Call(absl::FunctionRef<absl::Status()> body) = 0;

  // For the body of a Call. These two do not wait, and an error in them shows
  // at the next wait. The message is `bytes` long, unless `received` is set: it
  // may then be shorter, and once it has been waited for, `*received` is its
  // length, or `bytes` if the channel cannot tell.
  virtual void Send(int peer, Tag tag, Source src, int bytes) = 0;
  virtual void Receive(int peer, Tag tag, Destination dst, int bytes,
                       int* received) = 0;

  // For the body of a Call. `index` counts the messages posted since the last
  // WaitForAll, and may repeat. After WaitForAll, no peer needs anything more
  // of this rank to finish these messages.
  virtual absl::Status WaitFor(size_t index, const Deadline& deadline) = 0;
  virtual absl::Status WaitForAll(const Deadline& deadline) = 0;

  // For the body of a Call: an error if a rank is known to have closed without
  // completing this call. Where sends are buffered, a rank that comes late
  // would not notice otherwise.
  virtual absl::Status CheckPeers() { return absl::OkStatus(); }

  // As in Transport. Abort also ends a Connect.
  virtual void Abort(const absl::Status& reason) = 0;
  virtual void Abandon(std::shared_ptr<const void> memory) = 0;

  // Closes the channel in good order, if it is open. Calls that this rank has
  // completed still succeed on the others. Later calls here return `reason`.
  virtual void Leave(const absl::Status& reason) = 0;
};

}  // namespace treecomm::internal::p2p

#endif  // TREECOMM_BACKENDS_P2P_CHANNEL_H_
