// One rank's Gloo group, and the messages that are under way on it.
//
// One thread calls it at a time, without the library's lock. Only Close may
// come from another.

#ifndef TREECOMM_BACKENDS_GLOO_CONNECTIONS_H_
#define TREECOMM_BACKENDS_GLOO_CONNECTIONS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/backends/gloo/gloo_library.h"
#include "treecomm/backends/gloo/waiter.h"
#include "treecomm/backends/p2p/channel.h"
#include "treecomm/backends/p2p/closing.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/base/mutex.h"

namespace treecomm::internal::gloo {

class Connections {
 public:
  // As GlooLibrary::Connect. `cancel` makes `cancelled` true.
  static absl::StatusOr<std::shared_ptr<Connections>> Open(
      const std::shared_ptr<GlooLibrary>& library, std::string_view name,
      int rank, int size, const Deadline& deadline,
      const std::function<bool()>& cancelled,
      const std::function<void()>& cancel);
  Connections(std::shared_ptr<GlooLibrary> library, int rank, int size);
  ~Connections();

  // As in p2p::Channel. They return how many messages there are with this one.
  size_t Send(int peer, p2p::Tag tag, const std::byte* src, int bytes);
  size_t Receive(int peer, p2p::Tag tag, std::byte* dst, int bytes,
                 int* received);
  size_t count() const { return messages_.size(); }
  // Once this many have finished, SendReceipts is due. It adds messages.
  size_t count_to_confirm() const { return count_to_confirm_; }
  void SendReceipts();
  // Once all are finished: starts the count over.
  void Clear();

  // Waits for the first `count` messages.
  absl::Status Wait(size_t count, const Deadline& deadline);

  // The same in parts, for a thread that has other things to do meanwhile. It
  // calls HasEnded after each call of `wake`, and several times a second.
  void SetWake(std::function<void()> wake) {
    waiter_->SetWake(std::move(wake));
  }
  void Start(const Deadline& deadline);
  bool HasEnded(size_t count);
  bool HasFailed() const { return waiter_->HasEnded(SIZE_MAX); }
  absl::Status Result(size_t count, const Deadline& deadline) const;

  // Ends all waits, and tells the peers why. Once it has returned, Gloo touches
  // no memory of a message.
  void Close(const absl::Status& error);

 private:
  struct Message {
    int peer;
    int tag;
    const std::byte* src;  // Null for a receive.
    std::byte* dst;
    int bytes;
  };
  // Room for what a peer says as it closes. A zero ends it.
  struct Cause {
    char text[p2p::kMaxCauseBytes + 1];
  };

  absl::Status ListenForCauses();
  void Post(const Deadline& deadline);
  void Probe();
  void Disconnect(const absl::Status& error);
  void FailFor(int peer, const absl::Status& from_gloo);
  absl::Status ErrorFor(int peer, const absl::Status& from_gloo) const;

  const std::shared_ptr<GlooLibrary> library_;
  const int rank_;
  const int size_;
  std::unique_ptr<GlooLibrary::Group> group_;
  std::shared_ptr<Waiter> waiter_;
  const std::shared_ptr<std::vector<Cause>> causes_;  // By peer.
  std::vector<std::unique_ptr<GlooLibrary::Request>> cause_requests_;

  std::vector<std::byte> receipts_;  // By peer. Their contents mean nothing.
  std::vector<int> owed_receipts_;
  size_t count_to_confirm_ = 0;

  std::vector<Message> messages_;
  size_t posted_ = 0;        // Of `messages_`.
  size_t first_number_ = 0;  // In the waiter, of the first of them.
  bool has_thread_ = false;  // Whether the waiter's thread has them.
  Deadline::Clock::time_point next_probe_;
  size_t suspect_ = SIZE_MAX;  // The number at which a probe last failed,
  int failed_probes_ = 0;      // and how often.
  absl::Status error_;         // Of a post or a probe.

  p2p::StopFlag closing_;
  std::atomic<std::thread::id> closing_thread_;
  absl::Mutex close_mutex_;
  bool closed_ ABSL_GUARDED_BY(close_mutex_) = false;
};

}  // namespace treecomm::internal::gloo

#endif  // TREECOMM_BACKENDS_GLOO_CONNECTIONS_H_
