// The p2p::Channel on MPI: one rank's end of a group of ranks. It uses
// nonblocking sends and receives alone, which unlike MPI's collectives can be
// given up when a deadline passes.
//
// An end that closes sends the others a CloseMessage, from which each can tell
// whether its own call can still finish.

#ifndef TREECOMM_BACKENDS_MPI_GROUP_H_
#define TREECOMM_BACKENDS_MPI_GROUP_H_

#include <mpi.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/backends/mpi/private_comm.h"
#include "treecomm/backends/p2p/channel.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/base/mutex.h"

namespace treecomm::internal::mpi {

class Group final : public PrivateComm::Member {
 public:
  // An end that has an address, but no members yet.
  static absl::StatusOr<std::shared_ptr<p2p::Channel>> Create(
      const std::shared_ptr<PrivateComm>& comm, const p2p::Tuning& tuning);
  Group(std::shared_ptr<PrivateComm> comm, const p2p::Tuning& tuning);

  p2p::Address address() const override { return address_; }
  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(members_.size()); }
  p2p::Tuning tuning() const override { return tuning_; }
  bool allows_any_thread() const override { return comm_->is_thread_safe(); }

  absl::StatusOr<std::shared_ptr<p2p::Channel>> CreateChild() override;
  absl::Status Connect(absl::Span<const p2p::Address> all,
                       absl::Span<const int> members,
                       const Deadline& deadline) override;

  absl::Status Call(absl::FunctionRef<absl::Status()> body) override;
  void Send(int peer, p2p::Tag tag, p2p::Source src, int bytes) override
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(call_mutex_);
  void Receive(int peer, p2p::Tag tag, p2p::Destination dst, int bytes,
               int* received) override
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(call_mutex_);
  absl::Status WaitFor(size_t index, const Deadline& deadline) override
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(call_mutex_);
  absl::Status WaitForAll(const Deadline& deadline) override
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(call_mutex_);
  absl::Status CheckPeers() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(call_mutex_);

  void Abort(const absl::Status& reason) override;
  void Abandon(std::shared_ptr<const void> memory) override;
  // These two also from any thread.
  void Leave(const absl::Status& reason) override;
  void OnPeerClosed(const CloseMessage& message) override;

 private:
  struct Posted {
    MPI_Request request;
    int peer;
    int bytes;
    int* received;
    bool is_receive;
  };

  struct Peer {
    int64_t posted = 0;       // Messages, both ways.
    int64_t completed = 0;    // Those of them in calls that succeeded.
    bool to_confirm = false;  // Whether it is in `peers_to_confirm_`.
  };

  Posted& NewMessage(int peer, int bytes, bool is_receive, int* received)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(call_mutex_);
  // Whether the message has ended. Sets `error_` if it ended badly.
  bool Test(Posted& message) ABSL_EXCLUSIVE_LOCKS_REQUIRED(call_mutex_);
  absl::Status WaitWithBackoff(size_t index, const Deadline& deadline)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(call_mutex_);
  // The ranks with which a message is unfinished, in order.
  std::vector<int> AwaitedRanks() ABSL_EXCLUSIVE_LOCKS_REQUIRED(call_mutex_);
  // What a call reports when `message` ends it.
  absl::Status Describe(const CloseMessage& message)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(call_mutex_, state_mutex_);
  // The same if any rank has failed, and else OK.
  absl::Status PeerFailure() ABSL_EXCLUSIVE_LOCKS_REQUIRED(call_mutex_);

  // Makes this and later calls fail. The first reason stays.
  void Stop(const absl::Status& reason, absl::StatusCode cause);
  absl::Status StopReason();
  // Tells the other ranks, and cancels what it can.
  void Close() ABSL_EXCLUSIVE_LOCKS_REQUIRED(call_mutex_);
  std::vector<CloseMessage> WriteCloseMessages()
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(call_mutex_);
  void CancelReceives() ABSL_EXCLUSIVE_LOCKS_REQUIRED(call_mutex_);

  const std::shared_ptr<PrivateComm> comm_;
  const p2p::Tuning tuning_;
  const std::thread::id creator_ = std::this_thread::get_id();
  p2p::Address address_ = {};
  int rank_ = 0;
  std::vector<p2p::Address> members_;

  absl::Mutex call_mutex_;  // Held for a whole call.
  std::vector<Peer> peers_ ABSL_GUARDED_BY(call_mutex_);
  std::vector<int> peers_in_call_ ABSL_GUARDED_BY(call_mutex_);
  std::vector<int> peers_to_confirm_ ABSL_GUARDED_BY(call_mutex_);
  std::vector<Posted> posted_ ABSL_GUARDED_BY(call_mutex_);
  int64_t posted_bytes_ ABSL_GUARDED_BY(call_mutex_) = 0;
  // Sends less receives.
  int64_t unreceived_ ABSL_GUARDED_BY(call_mutex_) = 0;
  absl::Status error_ ABSL_GUARDED_BY(call_mutex_);
  bool closed_ ABSL_GUARDED_BY(call_mutex_) = false;

  // For what other threads change during a call.
  absl::Mutex state_mutex_ ABSL_ACQUIRED_AFTER(call_mutex_);
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> has_closed_peers_ = false;
  absl::Status stop_reason_ ABSL_GUARDED_BY(state_mutex_);
  absl::StatusCode cause_ ABSL_GUARDED_BY(state_mutex_) = absl::StatusCode::kOk;
  std::vector<CloseMessage> closed_peers_ ABSL_GUARDED_BY(state_mutex_);
};

}  // namespace treecomm::internal::mpi

#endif  // TREECOMM_BACKENDS_MPI_GROUP_H_
