// One rank's end of a group of ranks: it posts messages, waits for them until a
// deadline, and ends cleanly whatever goes wrong.
//
//   absl::Status status = group->Call([&] {
//     group->Receive(left, Lane::kPairwise, in, bytes);
//     group->Send(right, Lane::kPairwise, out, bytes);
//     return group->WaitForAll(deadline);
//   });
//
// An end that closes sends the others a Notice, from which each can tell
// whether its own call can still finish.

#ifndef TREECOMM_BACKENDS_MPI_GROUP_H_
#define TREECOMM_BACKENDS_MPI_GROUP_H_

#include <mpi.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/backends/mpi/channel.h"
#include "treecomm/backends/mpi/router.h"
#include "treecomm/core/backend/call_info.h"

namespace treecomm::internal::mpi {

class Group final : public Channel::Member {
 public:
  // An end that has an address, but no members yet.
  static absl::StatusOr<std::shared_ptr<Group>> Create(
      std::shared_ptr<Channel> channel);
  explicit Group(std::shared_ptr<Channel> channel);

  // Called once, before any Call. `members` includes this end.
  void SetMembers(std::vector<Address> members);

  const std::shared_ptr<Channel>& channel() const { return channel_; }
  Address address() const { return address_; }
  int rank() const { return rank_; }
  int size() const { return static_cast<int>(members_.size()); }

  // Runs `body`, which posts messages and waits for all of them. An error
  // closes the group.
  absl::Status Call(absl::FunctionRef<absl::Status()> body);

  // For the body of a Call. An error in posting shows at the next wait. A
  // receive is an error unless it gets `bytes`, or with `received` at most
  // that.
  void Send(int peer, Lane lane, const std::byte* src, int bytes);
  void Receive(int peer, Lane lane, std::byte* dst, int bytes,
               int* received = nullptr);
  // `index` counts the messages posted since the last WaitForAll.
  absl::Status WaitFor(size_t index, const Deadline& deadline);
  // Afterwards no peer needs this rank to call MPI again.
  absl::Status WaitForAll(const Deadline& deadline);
  // An error if a rank has closed its end without completing this call. A rank
  // that comes late would not notice: what it needs may be waiting for it.
  absl::Status CheckPeers();

  // From any thread.
  void Abort(const absl::Status& reason);
  void Leave(const absl::Status& why) override;
  void Deliver(const Notice& notice) override;

 private:
  struct Posted {
    MPI_Request request;
    int peer;
    int bytes;
    int* received;
    bool is_receive;
  };

  struct Peer {
    int64_t posted = 0;     // Messages, both ways.
    int64_t completed = 0;  // Those of them in calls that succeeded.
    bool is_large = false;  // Whether it is in `large_peers_`.
  };

  Posted& NewMessage(int peer, int bytes, bool is_receive, int* received);
  // Whether the message has ended. Sets `error_` if it ended badly.
  bool Test(Posted& message);
  absl::Status WaitPatiently(size_t index, const Deadline& deadline);
  // The ranks with which a message is unfinished, in order.
  std::vector<int> AwaitedRanks();
  // What a call reports when `notice` ends it. Needs `news_mutex_`.
  absl::Status Describe(const Notice& notice);
  // The same if any rank has failed, and else OK.
  absl::Status PeerFailure();

  // Makes this and later calls fail. The first reason stays.
  void Stop(const absl::Status& reason, absl::StatusCode cause);
  absl::Status StopReason();
  // Tells the other ranks, and cancels what it can. Needs `call_mutex_`.
  void Close();
  std::vector<Notice> WriteNotices();
  void CancelReceives();

  const std::shared_ptr<Channel> channel_;
  const std::thread::id creator_ = std::this_thread::get_id();
  Address address_ = {};
  int rank_ = 0;
  std::vector<Address> members_;

  std::mutex call_mutex_;  // Held for a whole call.
  std::vector<Peer> peers_;
  std::vector<int> peers_in_call_;
  std::vector<int> large_peers_;  // Those that WaitForAll confirms with.
  std::vector<Posted> posted_;
  int64_t posted_bytes_ = 0;
  int64_t unreceived_ = 0;  // Sends less receives.
  absl::Status error_;
  bool closed_ = false;

  std::mutex news_mutex_;  // For what other threads have to say.
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> has_notices_ = false;
  absl::Status stop_reason_;
  absl::StatusCode cause_ = absl::StatusCode::kOk;
  std::vector<Notice> notices_;
};

}  // namespace treecomm::internal::mpi

#endif  // TREECOMM_BACKENDS_MPI_GROUP_H_
